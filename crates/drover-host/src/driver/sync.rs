//! A `sync`: a folder that rsync copies to the service's other hosts.
//!
//! Invariant: only a resource that has been started here, and not stopped since, sends anything.
//! Each peer has a lane of its own, so a dead one holds up no other.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;

use drover_model::{Action, Failure, HostName, Span, SyncDriver};

use super::schedule::{self, Lane, Schedule};
use super::{Driver, Presence, unsupported, volume};
use crate::failure::{OrFail, fatal, hard};
use crate::os::launch::{Setup, is_installed};
use crate::resource::{Context, Launch};

const USUAL_INTERVAL: Span = Span::seconds(300);
const USUAL_SHELL: &str = "ssh -o BatchMode=yes -o ConnectTimeout=10";
const OPTIONS: [&str; 8] = [
    "--archive",
    "--hard-links",
    "--numeric-ids",
    "--protect-args",
    // A copy that is cut short should leave the peer's folder as it was.
    "--delay-updates",
    "--delete-delay",
    // Compare times to the nanosecond, or a write just before the last copy could be missed.
    "--modify-window=-1",
    "--timeout=30",
];
/// The exit code by which rsync says that files vanished under it, as they do in a live folder.
const VANISHED: i32 = 24;

impl Driver for SyncDriver {
    fn start(&self, context: Context) -> Result<(), Failure> {
        if !is_installed("rsync") {
            return Err(hard("rsync is not installed"));
        }
        // A limit that cannot be set should fail the start, and not each copy.
        context.limited_setup()?;
        schedule::start(context)
    }

    /// It counts as started until the stop is over, so a stop that is repeated copies again.
    fn stop(&self, context: Context) -> Result<(), Failure> {
        if !schedule::is_started(context) {
            return Ok(());
        }
        lanes(self, context).for_each(|(lane, ..)| lane.forget_verdict());
        // The rest of the time is for ending the copies that hang.
        let patience = context.deadline.at_most(context.deadline.left() * 3 / 4);
        let ready = lanes(self, context).filter(|(lane, ..)| lane.kill().is_ok());
        let ready: Vec<_> = ready.collect();
        for (lane, _, address) in &ready {
            lane.begin(|setup| copy(self, context, *address, setup));
        }
        ready.iter().map(|(lane, ..)| lane.finish(patience)).fold(Ok(()), Result::and)
    }

    fn uncopied(&self, context: Context) -> BTreeMap<HostName, Failure> {
        let lanes = lanes(self, context).filter(|_| schedule::is_started(context));
        let missed = lanes.filter_map(|(lane, host, _)| {
            let unfinished = || Err(Failure::new(format!("{} did not finish", lane.name)));
            Some((host.clone(), lane.verdict().unwrap_or_else(unfinished).err()?))
        });
        missed.collect()
    }

    fn confirm_stopped(&self, _: Context) -> Result<(), Failure> {
        Ok(())
    }

    fn probe(&self, context: Context) -> Result<Presence, Failure> {
        Ok(Presence::of(schedule::is_started(context)))
    }

    fn check(&self, context: Context) -> Result<Presence, Failure> {
        if context.task.action == Action::Check && schedule::is_started(context) {
            let every = self.every.unwrap_or(USUAL_INTERVAL);
            let schedule = Schedule {
                time_zone: None,
                every,
                cron: self.cron.as_deref(),
                timeout: self.run_timeout,
            };
            let advanced = lanes(self, context).map(|(lane, _, address)| {
                lane.advance(&schedule, |setup| copy(self, context, address, setup))
            });
            // The trouble of a peer must not restart the service, or move it there.
            let advanced = advanced.fold(Ok(()), Result::and);
            advanced.map_err(|failure| Failure { inconclusive: true, ..failure })?;
        }
        self.probe(context)
    }

    fn last_run(&self, context: Context) -> Option<Result<(), Failure>> {
        if !context.task.resource.optional {
            return None;
        }
        let verdicts: Vec<_> = lanes(self, context).map(|(lane, ..)| lane.verdict()).collect();
        let has_worked = || verdicts.iter().all(Option::is_some).then_some(Ok(()));
        verdicts.iter().flatten().find(|verdict| verdict.is_err()).cloned().or_else(has_worked)
    }

    fn act(&self, context: Context) -> Result<(), Failure> {
        if context.task.action == Action::Reload { Ok(()) } else { unsupported(context) }
    }
}

fn lanes<'a>(
    spec: &'a SyncDriver,
    context: Context<'a>,
) -> impl Iterator<Item = (Lane<'a>, &'a HostName, IpAddr)> {
    let others = spec.peers.iter().filter(move |(host, _)| *host != context.site.host);
    others.map(move |(host, address): &(HostName, _)| {
        let key = host.to_string();
        let name = format!("the copy to {host}");
        (Lane { context, key, name, good_codes: &[0, VANISHED] }, host, *address)
    })
}

fn copy(
    spec: &SyncDriver,
    context: Context,
    peer: IpAddr,
    setup: Setup,
) -> Result<Launch, Failure> {
    let folder = spec.path.as_ref().ok_or_else(|| fatal("its volume is not a folder"))?;
    let data = if spec.volume.is_some() { &folder.join(volume::DATA) } else { folder };
    let path = data.display();
    // More likely a mount that is gone, or a host that never got a copy, than the user's wish.
    if fs::read_dir(data).or_cannot(format_args!("read {path}"))?.next().is_none() {
        return Err(Failure::new(format!("{path} is empty, so it is not copied to {peer}")));
    }
    let peer = if peer.is_ipv6() { format!("[{peer}]") } else { peer.to_string() };
    // rsync splits this itself. Within quotes, a doubled quote stands for one.
    let words: Vec<_> =
        spec.rsh.iter().map(|word| format!("'{}'", word.replace('\'', "''"))).collect();
    let shell = if words.is_empty() { USUAL_SHELL.to_owned() } else { words.join(" ") };
    let mut command = context.command("rsync");
    // Only a provision makes a volume.
    command.args(spec.volume.is_none().then_some("--mkpath"));
    command.args(OPTIONS).arg(format!("--rsh={shell}")).args(&spec.options);
    command.args(["--".to_owned(), format!("{path}/"), format!("{peer}:{path}/")]);
    Ok(Launch { name: "rsync".to_owned(), command, setup })
}
