//! Lets one action at a time work on a resource, among all threads and processes.
//!
//! Each action has a ticket: a file named for its place in the queue, in which its children record
//! themselves. A ticket holds up later ones while its owner or one of those children runs, so it
//! covers the orphans of a daemon that was killed. A lock would not do, since a stop must get past
//! an owner that hangs.
//!
//! Invariant: once a stop has its turn, no earlier action starts another child. The stop revokes
//! their tickets by making them read-only, which each child looks at just before exec.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use drover_model::Action;

use crate::clock::{Deadline, uptime};
use crate::os::kill::kill_session;
use crate::os::output::open_for_append;
use crate::os::process::{Process, ProcessId, own_pid};

/// Holds the time at which the latest stop was asked for.
pub const LAST_STOP: &str = "last-stop";
const REVOKED: u32 = 0o400;
const TIME_TO_DIE: Duration = Duration::from_millis(500);

/// Tickets sort by their place in the queue.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    /// Nanoseconds of uptime, as is `expires`.
    issued: u128,
    owner: ProcessId,
    serial: u64,
    /// When anyone may revoke it.
    expires: u128,
    is_stop: bool,
}

impl Ticket {
    fn path(&self, queue: &Path) -> PathBuf {
        let Self { issued, owner, serial, expires, is_stop } = self;
        queue.join(format!("{issued}-{owner}-{serial}-{expires}-{is_stop}"))
    }

    fn parse(name: &str) -> Option<Self> {
        let mut parts = name.split('-');
        Some(Self {
            issued: parts.next()?.parse().ok()?,
            owner: ProcessId::parse(parts.next()?)?,
            serial: parts.next()?.parse().ok()?,
            expires: parts.next()?.parse().ok()?,
            is_stop: parts.next()?.parse().ok()?,
        })
    }
}

pub struct Turn {
    queue: PathBuf,
    ticket: Ticket,
    file: File,
    asked: u128,
    /// It ends the earlier actions that are not stops. A stop does, and so does a `Leave`.
    overtakes: bool,
}

impl Turn {
    /// Joins the queue for an action that will have ended by `last_moment`.
    pub fn join(queue: PathBuf, action: Action, last_moment: Deadline) -> io::Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let asked = last_moment.began().as_nanos();
        let ticket = Ticket {
            issued: asked,
            owner: Process::read(own_pid())?.ok_or(ErrorKind::NotFound)?.id,
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            expires: last_moment.ends().as_nanos(),
            is_stop: action.is_stop(),
        };
        let overtakes = ticket.is_stop || action == Action::Leave;
        if overtakes {
            let _ = fs::write(queue.join(LAST_STOP), asked.to_string());
        }
        let file = open_for_append(&ticket.path(&queue))?;
        let mut turn = Self { queue, ticket, file, asked, overtakes };
        // A later ticket that is here already may have gone ahead without seeing ours.
        while turn.tickets()?.iter().any(|other| *other > turn.ticket) {
            let later = Ticket { issued: uptime().as_nanos(), ..turn.ticket.clone() };
            fs::rename(turn.ticket.path(&turn.queue), later.path(&turn.queue))?;
            turn.ticket = later;
        }
        Ok(turn)
    }

    /// Waits for earlier actions, and says whether the turn came. A stop ends them instead, and
    /// waits only for other stops; its turn always comes.
    pub fn wait(&self, deadline: Deadline) -> io::Result<bool> {
        let mut pace = deadline.pace();
        while !self.is_revoked() {
            let must_go = self.ticket.is_stop && deadline.has_passed();
            let mut must_wait = false;
            for other in self.tickets()?.iter().filter(|other| **other < self.ticket) {
                let path = other.path(&self.queue);
                let overrule = must_go || (self.overtakes && !other.is_stop);
                if overrule || other.expires < uptime().as_nanos() {
                    revoke(&path)?;
                }
                if is_over(other, &path)? {
                    let _ = fs::remove_file(path);
                } else {
                    must_wait |= !overrule;
                }
            }
            if !must_wait {
                self.yield_to_later_stop()?;
                return Ok(!self.is_revoked());
            } else if !pace.again() && !self.ticket.is_stop {
                break;
            }
        }
        Ok(false)
    }

    /// Whether an earlier action was called off, and has a child that could not be killed.
    pub fn is_behind_a_hung_action(&self) -> bool {
        let mut earlier = self.tickets().into_iter().flatten().filter(|other| *other < self.ticket);
        earlier.any(|other| {
            fs::metadata(other.path(&self.queue)).is_ok_and(|file| file.permissions().readonly())
        })
    }

    pub fn is_revoked(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.permissions().readonly())
    }

    /// The ticket, for a child to use as its ledger and its permit.
    pub fn ticket(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// A thread can be slow to reach the queue, and find that its action has been called off.
    fn yield_to_later_stop(&self) -> io::Result<()> {
        let last_stop = fs::read_to_string(self.queue.join(LAST_STOP)).unwrap_or_default();
        let since_asked = self.asked + u128::from(self.overtakes)..=uptime().as_nanos();
        if !self.ticket.is_stop && last_stop.parse().is_ok_and(|at| since_asked.contains(&at)) {
            self.file.set_permissions(Permissions::from_mode(REVOKED))?;
        }
        Ok(())
    }

    fn tickets(&self) -> io::Result<Vec<Ticket>> {
        let mut tickets = Vec::new();
        for entry in fs::read_dir(&self.queue)? {
            tickets.extend(Ticket::parse(&entry?.file_name().to_string_lossy()));
        }
        Ok(tickets)
    }
}

impl Drop for Turn {
    /// A child that could not be killed keeps the ticket, so that such children do not pile up.
    fn drop(&mut self) {
        let path = self.ticket.path(&self.queue);
        let _ = self.file.set_permissions(Permissions::from_mode(REVOKED));
        if running_children(&path).is_ok_and(|children| children.is_empty()) {
            let _ = fs::remove_file(path);
        }
    }
}

fn revoke(ticket: &Path) -> io::Result<()> {
    match fs::set_permissions(ticket, Permissions::from_mode(REVOKED)) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let deadline = Deadline::after(TIME_TO_DIE);
    running_children(ticket)?
        .into_iter()
        .try_for_each(|child| kill_session(child, deadline).map(drop))
}

fn is_over(ticket: &Ticket, path: &Path) -> io::Result<bool> {
    let is_revoked = fs::metadata(path).is_ok_and(|file| file.permissions().readonly());
    if !is_revoked && ticket.owner.is_running()? {
        return Ok(false);
    }
    if !running_children(path)?.is_empty() {
        return Ok(false);
    }
    // The owner may have died just after a fork, leaving a child that has yet to record itself.
    revoke(path)?;
    Ok(running_children(path)?.is_empty())
}

fn running_children(ticket: &Path) -> io::Result<Vec<ProcessId>> {
    let mut running = Vec::new();
    for child in ProcessId::listed_in(ticket)? {
        running.extend(child.is_running()?.then_some(child));
    }
    Ok(running)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn soon() -> Deadline {
        Deadline::after(Duration::from_millis(20))
    }

    fn distant() -> Deadline {
        Deadline::after(Duration::from_secs(600))
    }

    #[test]
    fn actions_go_in_order_and_a_stop_goes_past_them() {
        let queue = tempfile::tempdir().unwrap();
        let join = |action| Turn::join(queue.path().into(), action, distant()).unwrap();
        let start = join(Action::Start);
        let check = join(Action::Check);
        assert!(start.wait(soon()).unwrap());
        assert!(!check.wait(soon()).unwrap());
        assert!(!check.is_behind_a_hung_action());

        let stop = join(Action::Stop);
        let probe = join(Action::Probe);
        assert!(stop.wait(distant()).unwrap());
        assert!(start.is_revoked() && check.is_revoked());
        assert!(!probe.wait(soon()).unwrap());
        drop(stop);
        assert!(probe.wait(soon()).unwrap());
    }

    #[test]
    fn a_leave_ends_a_follow_and_is_itself_ended_by_a_stop() {
        let queue = tempfile::tempdir().unwrap();
        let join = |action| Turn::join(queue.path().into(), action, distant()).unwrap();
        let follow = join(Action::Follow);
        assert!(follow.wait(soon()).unwrap());
        let leave = join(Action::Leave);
        assert!(leave.wait(soon()).unwrap() && follow.is_revoked());
        assert!(join(Action::Stop).wait(distant()).unwrap() && leave.is_revoked());
    }

    #[test]
    fn a_start_that_arrives_after_its_own_stop_gets_no_turn() {
        let queue = tempfile::tempdir().unwrap();
        let asked_first = distant();
        drop(Turn::join(queue.path().into(), Action::Stop, distant()).unwrap());
        let start = Turn::join(queue.path().into(), Action::Start, asked_first).unwrap();
        assert!(!start.wait(soon()).unwrap());
    }
}
