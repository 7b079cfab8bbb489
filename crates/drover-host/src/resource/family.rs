//! Finds and ends all the processes of one resource.
//!
//! A cgroup is the sure way. Without one there are three clues: the session of the child that
//! started the resource, a marker in the environment, and kinship with a process found before.
//! A daemon escapes those only if it leaves its parent and its session and wipes its environment.
//!
//! A search reads the whole process table. A start skips it where the cgroup has the answer, and a
//! stop never does.

use std::io;

use drover_model::{Failure, Limits, Task};
use rustix::process::Signal;

use super::{Site, State, folder_name};
use crate::clock::Deadline;
use crate::failure::OrFail;
use crate::os::cgroup::Cgroup;
use crate::os::kill::kill_all;
use crate::os::limits;
use crate::os::process::{Process, ProcessId, kin};

pub const MARKER: &str = "DROVER_MARKER";
/// Lists the members that the last search found.
const MEMBERS: &str = "members";
/// Marks that the leader's session has not been searched since the leader ended.
const SESSION_IS_OURS: &str = "session-is-ours";

pub struct Family {
    state: State,
    /// Also the path of its cgroups.
    pub marker: String,
    pub cgroup: Option<Cgroup>,
}

impl Family {
    pub fn of(site: &Site, task: &Task) -> Self {
        let instance = folder_name(&task.instance);
        let resource = &task.resource.name;
        // The underscore keeps a resource's name apart from the kernel's own files.
        let path = format!("{}/{instance}/_{resource}", site.cgroup());
        Self { state: State::of(site, task), cgroup: Cgroup::own(&path), marker: path }
    }

    /// A ledger for the child that is about to start the resource.
    pub fn expect_leader(&self) -> io::Result<std::fs::File> {
        let ledger = self.state.leader_ledger()?;
        self.state.mark(SESSION_IS_OURS)?;
        Ok(ledger)
    }

    /// Counts a process as a member, although no clue may lead to it.
    pub fn adopt(&self, process: ProcessId) -> io::Result<()> {
        let known = self.state.read(MEMBERS).unwrap_or_default();
        self.state.write(MEMBERS, &format!("{known}{process}\n"))
    }

    /// Removes its cgroups, if they are empty.
    pub fn prune(&self, limits: &Limits) {
        self.cgroup.iter().for_each(Cgroup::prune);
        limits::prune(&self.marker, limits);
    }

    /// Whether no process of it is on record, and a cgroup that we can use confirms that it has none.
    pub fn is_known_to_be_empty(&self) -> bool {
        let is_empty = |cgroup: &Cgroup| {
            cgroup.entrance().is_some() && cgroup.pids().is_ok_and(|pids| pids.is_empty())
        };
        matches!(self.state.leader(), Ok(None))
            && !self.state.has(MEMBERS)
            && self.cgroup.as_ref().is_some_and(is_empty)
    }

    /// Whether its leader is running in its cgroup, where the leader's children then are too.
    pub fn has_leader_in_cgroup(&self) -> bool {
        let (Some(cgroup), Ok(Some(leader))) = (&self.cgroup, self.state.leader()) else {
            return false;
        };
        cgroup.pids().is_ok_and(|pids| pids.contains(&leader.pid))
    }

    /// The members that the records and the cgroup name, without a search.
    pub fn known_pids(&self, table: &[Process]) -> Vec<i32> {
        let mut recorded =
            ProcessId::listed_in(&self.state.folder().join(MEMBERS)).unwrap_or_default();
        recorded.extend(self.state.leader().ok().flatten());
        let running = table.iter().filter(|process| recorded.contains(&process.id));
        let contained = self.cgroup.iter().flat_map(|cgroup| cgroup.pids().unwrap_or_default());
        running.map(|process| process.id.pid).chain(contained).collect()
    }

    pub fn members(&self) -> Result<Vec<ProcessId>, Failure> {
        self.search().or_cannot("look for the resource's processes")
    }

    /// Asks every member to end, and waits for that until the deadline.
    pub fn terminate(&self, deadline: Deadline) -> Result<(), Failure> {
        let mut members = self.members()?;
        members.iter().for_each(|member| member.signal(Signal::TERM));
        let mut pace = deadline.pace();
        while !members.is_empty() && pace.again() {
            members = self.members()?;
        }
        Ok(())
    }

    pub fn kill(&self, deadline: Deadline) -> Result<(), Failure> {
        let left =
            kill_all(deadline, || self.search()).or_cannot("kill the resource's processes")?;
        match left.as_slice() {
            [] => Ok(()),
            left => Err(Failure::new(format!("{} survived SIGKILL", describe(left)))),
        }
    }

    fn search(&self) -> io::Result<Vec<ProcessId>> {
        let leader = self.state.leader()?;
        let known = ProcessId::listed_in(&self.state.folder().join(MEMBERS))?;
        let contained = self.cgroup.as_ref().map_or(Ok(Vec::new()), Cgroup::pids)?;
        let table = Process::all()?;

        // A session is named for its leader's pid, which a stranger can get once all have left.
        let is_stranger =
            |id: ProcessId| leader.is_some_and(|ours| ours.pid == id.pid && ours != id);
        let is_ours = self.state.has(SESSION_IS_OURS) && !table.iter().any(|p| is_stranger(p.id));
        let session = leader.filter(|_| is_ours).map(|leader| leader.pid);
        let marker = format!("{MARKER}={}", self.marker);
        let mut members = kin(&table, |process| {
            // Reading the environment of a process that hangs on a page fault hangs too.
            let may_read = !process.is_blocked || self.cgroup.is_none() || contained.is_empty();
            contained.contains(&process.id.pid)
                || known.contains(&process.id)
                || Some(process.session) == session
                || (may_read && process.carries(&marker))
        });
        if members.is_empty() {
            // One that forks and exits can slip through the table, but not out of its cgroup.
            for pid in self.cgroup.as_ref().map_or(Ok(Vec::new()), Cgroup::pids)? {
                let process = Process::read(pid)?.filter(|p| !p.is_protected() && !p.has_ended);
                members.extend(process.map(|process| process.id));
            }
        }

        let list: String = members.iter().map(|member| format!("{member}\n")).collect();
        let is_saved = members == known || self.state.write(MEMBERS, &list).is_ok();
        if is_saved && leader.is_some_and(|leader| !members.contains(&leader)) {
            self.state.forget(SESSION_IS_OURS);
        }
        Ok(members)
    }
}

/// Such as "process 12, 14".
pub fn describe(processes: &[ProcessId]) -> String {
    const NAMED: usize = 5;
    let pids: Vec<_> = processes.iter().take(NAMED).map(|id| id.pid.to_string()).collect();
    let more = if processes.len() > NAMED { " and more" } else { "" };
    format!("process {}{more}", pids.join(", "))
}
