//! Sets a daemon up from its state folder, and starts all of its parts.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use drover_api::{SOCKET, SocketPath};
use drover_core::{Identity, Input, Node, Roster};
use drover_model::Error;
use tokio::runtime::{Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};

use super::effects::{self, Effects};
use super::turns::{Ending, drive};
use super::{guard_link, systemd};
use crate::clock::turn_now;
use crate::discovery;
use crate::errors::OrCannot;
use crate::http::{Api, listen, reopen_loopback};
use crate::inbox::{Core, Message};
use crate::links::{Uplinks, frame, sockets};
use crate::local::LocalHost;
use crate::maintenance::{LastScan, announce, backups, certificates, heap, proofs, tasks};
use crate::state_dir::{GUARD_SOCKET, ROSTER, StateDir, StoreKind, Tls, files};
use crate::store::{Records, etcd};

/// Builds the single-threaded runtime of the core.
pub fn runtime() -> Result<Runtime, Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().or_cannot("start")
}

/// Builds a runtime with one thread of its own.
fn thread_named(name: &str) -> Result<Runtime, Error> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1).thread_name(name).enable_all().build().or_cannot("start threads")
}

/// Runs the daemon. Call this on the runtime that `runtime` builds.
pub async fn run(state_dir: StateDir) -> Result<(), Error> {
    drover_host::share_one_heap();
    let work = thread_named("drover-tasks")?;
    // The links that other hosts open have this thread, so no decision keeps a heartbeat waiting.
    let links = thread_named("drover-links")?;
    let program = std::env::current_exe().or_cannot("find this program")?;
    drover_host::reap_inherited();
    let ended = serve(state_dir, program.clone(), work.handle().clone(), links.handle()).await;
    links.shutdown_background();
    work.shutdown_background();
    match ended? {
        Ending::Stopped => Ok(()),
        Ending::Restarting => Err(Command::new(&program).args(std::env::args_os().skip(1)).exec())
            .or_cannot(format_args!("run {}", program.display())),
    }
}

async fn serve(
    state_dir: StateDir,
    program: PathBuf,
    work: Handle,
    links: &Handle,
) -> Result<Ending, Error> {
    state_dir.host()?;
    let lock = state_dir.lock("daemon")?;
    state_dir.settle()?;
    systemd::claim_scope();
    let (host, roster): (_, Roster) = (state_dir.host()?, state_dir.load(ROSTER)?);
    etcd::end_member(&state_dir, &host.peer, &roster).await?;
    let me = &host.peer;
    let tls = Tls::load(&state_dir)?;
    let (sender, inbox) = mpsc::unbounded_channel();
    let core = Core(sender);
    let run_dir = state_dir.run_dir()?;
    let drivers = state_dir.drivers(me)?;
    let earlier_boots = std::fs::read_dir(state_dir.run_root())
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    earlier_boots.filter(|dir| *dir != run_dir).for_each(|dir| drop(std::fs::remove_dir_all(dir)));
    drivers.remove_secret_files_of_earlier_boots();
    let keeper = drivers.clone();
    let thread = std::thread::Builder::new().name("drover-logs".into());
    thread.spawn(move || keeper.keep_logs()).or_cannot("start a thread")?;

    let records = {
        let _within = work.enter();
        host.store
            .as_ref()
            .map(|kind| Records::open(&state_dir, kind, &host, &roster, &core))
            .transpose()?
    };
    let local = Arc::new(LocalHost {
        state_dir: state_dir.clone(),
        host: host.clone(),
        tls: tls.clone(),
        drivers,
        core: core.clone(),
        records,
        program: program.clone(),
        reconfiguring: Default::default(),
        preferred: Default::default(),
        connections: Default::default(),
    });
    let disks = Arc::<LastScan>::default();
    let backup_trouble = watch::Sender::new(None);
    let api = Arc::new(Api::new(local.clone(), disks.clone(), backup_trouble.subscribe()));
    let roster_writer = effects::roster_writer(&work, state_dir.clone());
    for address in me.sockets() {
        let _within = links.enter();
        let listener = sockets::bind(address).or_cannot(format_args!("listen on {address}"))?;
        tokio::spawn(listen::network(listener, api.clone(), work.clone()));
    }
    {
        let _within = work.enter();
        let listener = SocketPath::new(&state_dir.dir, SOCKET).and_then(|path| path.listen());
        tokio::spawn(listen::local(listener.or_cannot("listen on the local socket")?, api.clone()));
        tokio::spawn(reopen_loopback(api.clone()));
        let settings = roster_writer.subscribe();
        tokio::spawn(discovery::keep_serving(
            api.directory.clone(),
            roster.settings.discovery,
            settings,
        ));
        tokio::spawn(certificates::keep_fresh(local.clone()));
        if host.role.votes() {
            tokio::spawn(heap::keep_trimmed());
            tokio::spawn(proofs::keep_current(local.clone(), api.proofs.clone()));
            tokio::spawn(announce::keep_announcing(local.clone(), roster_writer.subscribe()));
            tokio::spawn(backups::keep_up(
                local.clone(),
                backup_trouble,
                roster_writer.subscribe(),
            ));
        }
    }
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let mut signal = signal(kind).or_cannot("handle signals")?;
        let core = core.clone();
        tokio::spawn(async move { signal.recv().await.map(|()| core.send(Message::Stop)) });
    }
    let (guard, to_guard) = frame::queue();
    let socket =
        SocketPath::new(&state_dir.dir, GUARD_SOCKET).or_cannot("open the state folder")?;
    let guard_link = tokio::spawn(guard_link::keep(
        state_dir.clone(),
        socket,
        program,
        to_guard,
        core.clone(),
        work.clone(),
    ));

    let memory_file = run_dir.join("agent.json");
    let memory = files::recall(&memory_file);
    let identity = Identity {
        peer: me.clone(),
        role: host.role,
        boot: state_dir.boot()?,
        facts: drover_host::facts(),
        founder: roster.controls.is_empty(),
        frozen: std::fs::read_to_string("/proc/cmdline")
            .is_ok_and(|line| line.split_whitespace().any(|word| word == "drover.freeze")),
        shared_store: host.store != Some(StoreKind::Embedded),
        incarnation: host.incarnation.clone(),
    };
    let delivering = core.clone();
    let mut uplinks = Uplinks::new(me.clone(), tls, move |from, message| {
        delivering.input(Input::Down { from, message })
    });
    if host.role.votes() {
        uplinks = uplinks.served_by(links);
    }
    uplinks.follow(Some(&roster));
    tracing::info!(
        "{} runs as {}, from {}",
        me.name,
        drover_model::word(&host.role),
        state_dir.dir.display()
    );
    let effects = Effects {
        memory: effects::memory_writer(&work, memory_file, core.clone()),
        roster: roster_writer,
        downlinks: Default::default(),
        waiting: Default::default(),
        tasks: Default::default(),
        spawner: crate::spawner::Spawner::new(&work, local.drivers.clone(), local.votes()),
        calls: Default::default(),
        probes: Default::default(),
        local: local.clone(),
        disks,
        work,
        uplinks,
        guard,
    };
    effects.work.spawn(effects::keep_sweeping(
        local.drivers.clone(),
        local.core.clone(),
        effects.memory.subscribe(),
    ));
    effects.work.spawn(effects::examine(
        effects.roster.subscribe(),
        roster.clone(),
        local.core.clone(),
    ));
    let node = Node::new(identity, roster.clone(), memory, turn_now::<()>().now);
    let is_recording = std::env::var_os("DROVER_RECORDING").is_none_or(|value| value != "off");
    let node = if is_recording { node.recording() } else { node };
    if local.host.role.votes() && roster.incarnation > local.host.incarnation.0 {
        effects.work.spawn(tasks::stand_down(local.clone(), roster));
    }
    systemd::announce_readiness();
    if let Ending::Restarting = drive(node, inbox, effects).await {
        tracing::info!("the daemon restarts; its services go on running");
        // The lock stays held until the exec of the next program releases it.
        std::mem::forget(lock);
        return Ok(Ending::Restarting);
    }
    let _ = tokio::time::timeout(Duration::from_secs(1), guard_link).await;
    let _ = std::fs::remove_file(state_dir.path(SOCKET));
    tracing::info!("the daemon has stopped; its services go on running");
    Ok(Ending::Stopped)
}
