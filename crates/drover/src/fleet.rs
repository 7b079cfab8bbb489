//! The commands that change the fleet itself, and those that bring a cluster back.

use std::path::Path;

use drover_api::{BACKUP, Call, STATUS};
use drover_daemon::{Backup, Newcomer, OrCannot, StateDir};
use drover_model::{
    Cordon, Error, ErrorKind, HostChange, HostName, Operation, Role, Status, listed,
};
use serde_json::json;

use crate::args::{
    ClusterLife, Consent, HostLife, LabelCommand, MaintenanceCommand, OnHost, Restoring,
    SelfUpgrade, Sparing,
};
use crate::change::{self, ask};
use crate::out::Failure;
use crate::{Session, setup};

/// The question that the user must confirm before a risky change to a host.
pub fn question(host: &HostName, change: &HostChange) -> Option<String> {
    let off = format!(
        "Is {host} really off, and will it stay off? If not, its services will run twice and can destroy their data."
    );
    let forced = "What cannot move is stopped, and data that only it has is given up.";
    Some(match change {
        HostChange::Remove { offline, force } => {
            let risks = [(*offline, &*off), (*force, forced)].into_iter().filter(|entry| entry.0);
            format!(
                "{}Remove {host} from the cluster?",
                risks.map(|entry| format!("{} ", entry.1)).collect::<String>()
            )
        }
        HostChange::Replace { offline: true, .. } => off,
        HostChange::Replace { with, .. } => {
            format!("Remove {host} from the cluster, and promote {with}?")
        }
        HostChange::Cordon { force: true, .. } => {
            format!("Take all work off {host}, even if a service is then down?")
        }
        HostChange::TestFence => {
            format!("Cut the power of {host}? A device that is wired wrongly cuts another host's.")
        }
        _ => return None,
    })
}

fn who(host: &HostName) -> String {
    let user = ["SUDO_USER", "USER"].into_iter().find_map(|text| std::env::var(text).ok());
    let id = rustix::process::geteuid();
    format!("{}@{host}", user.unwrap_or(if id.is_root() { "root".into() } else { id.to_string() }))
}

impl Consent {
    fn ask(&self, question: &str) -> Result<(), Error> {
        if self.yes || self.dry_run { Ok(()) } else { ask(question) }
    }
}

pub async fn host_life(
    session: &Session,
    state_dir: &StateDir,
    command: HostLife,
) -> Result<(), Failure> {
    let set_aside = |Sparing { on, force }, cordon| (on, HostChange::Cordon { cordon, force });
    let (OnHost { host, how }, change) = match command {
        HostLife::Rejoin { token } => {
            let name =
                drover_daemon::rejoin(state_dir, &setup::read_token(token)?).await?.peer.name;
            return conclude(session, false, format!("{name} is a member, with new certificates"));
        }
        HostLife::SetAddr { host, addresses, local: true, how } => {
            if !state_dir.host()?.peer.name.answers_to(host.as_str()) {
                return Err(ErrorKind::BadInput
                    .because(format!("this is not {host}"))
                    .help("run it there")
                    .into());
            }
            drover_daemon::readdress(state_dir, addresses.clone(), how.dry_run).await?;
            return conclude(
                session,
                how.dry_run,
                format!("{host} listens on {}", listed(addresses)),
            );
        }
        HostLife::SetAddr { host, addresses, how, .. } => {
            (OnHost { host, how }, HostChange::Addresses(addresses))
        }
        HostLife::Label(LabelCommand::Add { on, labels }) => {
            let pairs = labels.iter().map(|label| label.split_once('=').unwrap_or((label, "")));
            (
                on,
                HostChange::Label(
                    pairs.map(|(key, text)| (key.into(), Some(text.into()))).collect(),
                ),
            )
        }
        HostLife::Label(LabelCommand::Rm { on, keys }) => {
            (on, HostChange::Label(keys.into_iter().map(|key| (key, None)).collect()))
        }
        HostLife::OkToStop(on) => (on, HostChange::OkToStop),
        HostLife::Maintenance(MaintenanceCommand::Enter(enter)) => {
            set_aside(enter, Cordon::Maintenance)
        }
        HostLife::Maintenance(MaintenanceCommand::Exit(on)) => {
            (on, HostChange::Uncordon(Cordon::Maintenance))
        }
        HostLife::Drain(drain) => set_aside(drain, Cordon::Drained),
        HostLife::Undrain(on) => (on, HostChange::Uncordon(Cordon::Drained)),
        HostLife::Rm { on, offline, force } => (on, HostChange::Remove { offline, force }),
        HostLife::Promote { on, witness } => {
            (on, HostChange::Role(if witness { Role::Witness } else { Role::Control }))
        }
        HostLife::Demote(on) => (on, HostChange::Role(Role::Agent)),
        HostLife::Replace { on, with, offline } => (on, HostChange::Replace { with, offline }),
    };
    if matches!(change, HostChange::Remove { .. } | HostChange::Replace { .. })
        && state_dir.host().is_ok_and(|host_file| host_file.peer.name.answers_to(host.as_str()))
    {
        return Err(ErrorKind::Refused
            .because(format!("{host} could not follow its own removal"))
            .help("run this on another host")
            .into());
    }
    let yes = (change == HostChange::OkToStop && !(how.detach || how.dry_run))
        .then(|| format!("{host} may go down."));
    change::change(session, Operation::Host { host, change }, how).await?;
    yes.into_iter().for_each(|text| session.out.note(text));
    Ok(())
}

pub async fn cluster_life(
    session: &Session,
    state_dir: &StateDir,
    command: ClusterLife,
) -> Result<(), Failure> {
    let consent = match command {
        ClusterLife::Rotate { keys, force, how } => {
            return change::change(session, Operation::Rotate { keys, force }, how).await;
        }
        ClusterLife::MoveStore(how) => {
            return change::change(session, Operation::MoveStore, how).await;
        }
        ClusterLife::GoAlone(consent) => consent,
    };
    let name = state_dir.host()?.peer.name;
    let status = session.client.call::<Status>(&Call::get(STATUS, &())).await.ok();
    if status.as_ref().is_some_and(|status| status.cluster.removed) {
        let error =
            ErrorKind::Refused.because("this host was removed from its cluster, and runs nothing");
        return Err(error.help("stop its daemon, or use `drover host rejoin`").into());
    } else if status.is_some_and(|status| status.cluster.quorum) {
        return Err(ErrorKind::Refused
            .because("the cluster has a quorum")
            .help("`drover host rm` removes a lost host")
            .into());
    }
    let why = format!("{} had the cluster go on alone", who(&name));
    drover_daemon::go_alone(state_dir, why.clone(), true).await?;
    consent.ask("Are the other control hosts off? If they have a quorum without this one, there will be two clusters.")?;
    drover_daemon::go_alone(state_dir, why, consent.dry_run).await?;
    conclude(
        session,
        consent.dry_run,
        format!(
            "{name} is the only control host; `drover status` lists the hosts that it waits for"
        ),
    )
}

pub async fn backup(session: &Session, file: &Path) -> Result<(), Failure> {
    let path = std::path::absolute(file).or_cannot("use that file")?;
    let bad = |why| {
        ErrorKind::BadInput
            .because(format!("{} {why}", file.display()))
            .help("name a new file, or an earlier backup to replace")
    };
    if !path.parent().is_some_and(Path::is_dir) {
        return Err(bad("is in no folder that exists").into());
    } else if path.exists() && !Backup::is_at(&path) {
        return Err(bad("exists, and is not a backup").into());
    }
    let text: String = session.client.call(&Call::get(BACKUP, &())).await?;
    drover_daemon::replace_file(&path, text.as_bytes(), true)
        .or_cannot(format_args!("write {}", file.display()))?;
    session.out.show(&json!({"file": file, "bytes": text.len()}), || {
            format!("Wrote {}. It opens only with a control host's tls/secrets.key, so keep a copy of that elsewhere.\n", file.display())
        });
    Ok(())
}

pub async fn restore(
    session: &Session,
    state_dir: &StateDir,
    restoring: Restoring,
) -> Result<(), Failure> {
    let Restoring { file, key, store, name, addresses, port, consent } = restoring;
    let backup = Backup::read(state_dir, &file, key.as_deref())?;
    let store = store.map(|store| setup::store_kind(&store, false)).transpose()?;
    let host =
        backup.host(state_dir, name.map(|name| Newcomer { name, addresses, port }), store)?;
    let name = host.peer.name.clone();
    let made = backup.made;
    if backup.has_other_authority(state_dir) {
        session.out.note(crate::render::warning("the backup has another CA than this host, so each other host will need `drover host rejoin`; until then it shows as lost, and goes on running its services"));
    }
    consent.ask(&format!(
            "Go back to {made:.0}? Later changes are lost, later services stop, and any host but {} must be off.",
            listed(backup.hosts.iter().map(|peer| &peer.name))
        ))?;
    if !consent.dry_run {
        backup.restore(state_dir, host, &who(&name)).await?;
    }
    conclude(
        session,
        consent.dry_run,
        format!(
            "{name} holds the cluster as of {made:.0}; run `drover daemon` unless it runs, then `drover status`"
        ),
    )
}

pub async fn upgrade_self(session: &Session, upgrade: SelfUpgrade) -> Result<(), Failure> {
    if session.context.is_some() {
        return Err(ErrorKind::BadInput
            .because("`upgrade self` runs on one of the cluster's hosts")
            .into());
    }
    let state_dir = StateDir { dir: session.client.dir.clone(), boot: None };
    let SelfUpgrade { program, back, force, how } = upgrade;
    let own = std::env::current_exe().or_cannot("find this program")?;
    let old = || {
        let daemon =
            std::fs::read_link(format!("/proc/{}/exe", state_dir.read("daemon.pid").ok()?.trim()));
        Some(daemon.ok()?.with_added_extension("old")).filter(|path| path.exists())
    };
    let none = || {
        ErrorKind::BadInput
            .because("this host's daemon has no earlier build")
            .help("name the program to go back to")
    };
    let program = if back { old().ok_or_else(none)? } else { program.unwrap_or(own) };
    let from = state_dir.host()?.peer.name;
    let digest = drover_daemon::offer_build(&state_dir, &program, how.dry_run).await?;
    change::change(session, Operation::Install { digest, from, force }, how).await
}

fn conclude(session: &Session, dry_run: bool, outcome: String) -> Result<(), Failure> {
    session.out.show(&json!({"changed": !dry_run, "outcome": outcome}), || {
        if dry_run {
            "The checks have passed. This is a plan; nothing was changed.\n".into()
        } else {
            format!("{outcome}.\n")
        }
    });
    Ok(())
}
