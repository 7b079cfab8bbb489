//! The daemon: sets everything up, then feeds inputs to the core until it is told to stop.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use drover_api::{SOCKET, SocketPath};
use drover_core::protocol::ToGuard;
use drover_core::{Effect, Identity, Input, Key, Moment, Node, Roster};
use drover_model::{Error, ErrorKind, HostId, HostName, Receipt, Submission};
use futures_util::FutureExt;
use tokio::runtime::{Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

use crate::api::App;
use crate::effects::{self, Effects};
use crate::frame::{self, Frame};
use crate::home::{self, GUARD_SOCKET, Home, ROSTER};
use crate::links::Uplinks;
use crate::store::Records;
use crate::tls::Tls;
use crate::{OrCannot, StoreKind, guard_link, listen, receive_until, turn_now};

/// Inputs taken in one turn, so that a flood of them delays no heartbeat.
const BATCH: usize = 4096;
/// More links than a control host has.
const LINKS: u32 = 16_384;
/// A turn that takes longer is worth a warning.
const LONG_TURN: Duration = Duration::from_secs(1);

type Look = Box<dyn FnOnce(&Node, Moment) + Send>;

pub enum Message {
    Input(Input),
    Look(Look),
    Submit(Submission, oneshot::Sender<Result<Receipt, Error>>),
    Linked(HostName, HostId, mpsc::Sender<Frame>),
    Stop,
    /// Run the program anew in this process, which takes up what was staged.
    Restart,
}

/// The way to reach the core from any thread.
#[derive(Clone)]
pub struct Core(mpsc::UnboundedSender<Message>);

impl Core {
    pub fn send(&self, message: Message) {
        let _ = self.0.send(message);
    }

    pub fn input(&self, input: Input) {
        self.send(Message::Input(input));
    }

    pub async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Node, Moment) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.send(Message::Look(Box::new(move |node, now| drop(reply.send(look(node, now))))));
        answer.await.map_err(stopping)
    }

    pub async fn submit(&self, submission: Submission) -> Result<Receipt, Error> {
        let (reply, answer) = oneshot::channel();
        self.send(Message::Submit(submission, reply));
        answer.await.map_err(stopping)?
    }
}

fn stopping(_: oneshot::error::RecvError) -> Error {
    ErrorKind::Unavailable.because("the daemon is stopping")
}

/// The thread of the core and the links. Between two turns it serves every link that is ready, or
/// a busy leader's votes would wait behind those of a whole fleet, and it would be deposed.
pub fn runtime() -> Result<Runtime, Error> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.event_interval(LINKS).enable_all().build().or_cannot("start")
}

/// Call on the `runtime`.
pub async fn run(home: Home) -> Result<(), Error> {
    drover_host::share_one_heap();
    let work = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .or_cannot("start threads")?;
    let program = std::env::current_exe().or_cannot("find this program")?;
    drover_host::reap_inherited();
    let ended = serve(home, program.clone(), work.handle().clone()).await;
    work.shutdown_background();
    match ended? {
        Ending::Stopped => Ok(()),
        Ending::Restarting => Err(Command::new(&program).args(std::env::args_os().skip(1)).exec())
            .or_cannot(format_args!("run {}", program.display())),
    }
}

enum Ending {
    Stopped,
    Restarting,
}

async fn serve(home: Home, program: PathBuf, work: Handle) -> Result<Ending, Error> {
    home.host()?;
    let lock = home.lock("daemon")?;
    home.settle()?;
    let (host, roster): (_, Roster) = (home.host()?, home.load(ROSTER)?);
    crate::store::end_member(&home, &host.peer, &roster).await?;
    let (me, tls) = (&host.peer, Tls::load(&home)?);
    let (sender, inbox) = mpsc::unbounded_channel();
    let (core, run_dir, drivers) = (Core(sender), home.run_dir()?, home.drivers(me)?);
    let earlier_boots = std::fs::read_dir(home.run_root())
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
            .map(|kind| Records::open(&home, kind, &host, &roster, &core))
            .transpose()?
    };
    let app = Arc::new(App::new(
        home.clone(),
        host.clone(),
        tls.clone(),
        drivers.clone(),
        core.clone(),
        records.clone(),
        program.clone(),
    ));
    let roster_writer = effects::roster_writer(&work, home.clone());
    for address in me.sockets() {
        let listener = listen::bind(address).or_cannot(format_args!("listen on {address}"))?;
        tokio::spawn(listen::network(listener, app.clone(), work.clone()));
    }
    {
        let _within = work.enter();
        let listener = SocketPath::new(&home.dir, SOCKET).and_then(|path| path.listen());
        tokio::spawn(listen::local(listener.or_cannot("listen on the local socket")?, app.clone()));
        tokio::spawn(app.clone().keep_certificate_fresh());
        if host.role.votes() {
            tokio::spawn(app.clone().keep_beckoning(roster_writer.subscribe()));
            tokio::spawn(app.clone().keep_backups(roster_writer.subscribe()));
        }
    }
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signal, core) = (signal(kind).or_cannot("handle signals")?, core.clone());
        tokio::spawn(async move { signal.recv().await.map(|()| core.send(Message::Stop)) });
    }
    let (guard, to_guard) = frame::queue();
    let socket = SocketPath::new(&home.dir, GUARD_SOCKET).or_cannot("open the state folder")?;
    let guard_link = tokio::spawn(guard_link::keep(
        home.clone(),
        socket,
        program,
        to_guard,
        core.clone(),
        work.clone(),
    ));

    let memory_file = run_dir.join("agent.json");
    let memory = home::recall(&memory_file);
    let identity = Identity {
        peer: me.clone(),
        role: host.role,
        boot: home.boot()?,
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
    uplinks.follow(Some(&roster));
    tracing::info!(
        "{} runs as {}, from {}",
        me.name,
        drover_model::word(&host.role),
        home.dir.display()
    );
    let effects = Effects {
        memory: effects::memory_writer(&work, memory_file, core.clone()),
        roster: roster_writer,
        downlinks: Default::default(),
        waiting: Default::default(),
        tasks: Default::default(),
        calls: Default::default(),
        probes: Default::default(),
        state_dir: home.dir.clone(),
        host,
        app,
        core,
        work,
        drivers,
        records,
        uplinks,
        guard,
    };
    effects.work.spawn(effects::keep_sweeping(
        effects.drivers.clone(),
        effects.core.clone(),
        effects.memory.subscribe(),
    ));
    effects.work.spawn(effects::examine(
        effects.roster.subscribe(),
        roster.clone(),
        effects.core.clone(),
    ));
    let node = Node::new(identity, roster.clone(), memory, turn_now::<()>().now);
    if effects.host.role.votes() && roster.incarnation > effects.host.incarnation.0 {
        effects.work.spawn(effects.app.clone().stand_down(roster));
    }
    if let Ending::Restarting = drive(node, inbox, effects).await {
        tracing::info!("the daemon restarts; its services go on running");
        // It is released as the next program starts.
        std::mem::forget(lock);
        return Ok(Ending::Restarting);
    }
    let _ = tokio::time::timeout(Duration::from_secs(1), guard_link).await;
    let _ = std::fs::remove_file(home.path(SOCKET));
    tracing::info!("the daemon has stopped; its services go on running");
    Ok(Ending::Stopped)
}

/// The hosts whose links may have to be closed after this input.
fn members_in(input: &Input, effects: &Effects) -> Vec<HostName> {
    match input {
        Input::Stored { whole: true, .. } => effects.downlinks.keys().cloned().collect(),
        Input::Stored { records, .. } => {
            let member =
                |key: &Key| if let Key::Member(host) = key { Some(host.clone()) } else { None };
            records.iter().filter_map(|(key, ..)| member(key)).collect()
        }
        _ => Vec::new(),
    }
}

async fn drive(
    mut node: Node,
    mut inbox: mpsc::UnboundedReceiver<Message>,
    mut effects: Effects,
) -> Ending {
    let (mut tickets, mut first) = (0, None);
    loop {
        let (mut turn, mut looks) = (turn_now(), Vec::new());
        let began = turn.now;
        for message in
            first.into_iter().chain(std::iter::from_fn(|| inbox.try_recv().ok())).take(BATCH)
        {
            // A message that came during this turn must not look older than it is.
            turn.now = Moment(drover_host::uptime());
            match message {
                Message::Input(input) => {
                    let members = members_in(&input, &effects);
                    node.take(&mut turn, input);
                    for host in members {
                        let links = effects.downlinks.entry(host.clone()).or_default();
                        links.retain(|(id, _)| node.admits(|it| it.id == *id, Some(&host)));
                    }
                }
                Message::Look(look) => looks.push(look),
                Message::Submit(submission, reply) => {
                    tickets += 1;
                    effects.waiting.insert(tickets, reply);
                    node.take(&mut turn, Input::Submit { ticket: tickets, submission });
                }
                Message::Linked(host, id, link) => {
                    let links = effects.downlinks.entry(host).or_default();
                    links.retain(|(_, link)| !link.is_closed());
                    links.push((id, link));
                }
                Message::Stop => {
                    effects.perform(Effect::ToGuard(ToGuard::Leaving));
                    return Ending::Stopped;
                }
                Message::Restart => return Ending::Restarting,
            }
        }
        node.advance(&mut turn);
        turn.effects.into_iter().for_each(|effect| effects.perform(effect));
        looks.into_iter().for_each(|look| look(&node, turn.now));
        let now = Moment(drover_host::uptime());
        if now.since(began) > LONG_TURN {
            tracing::warn!("no heartbeat was heard or sent for {:.1?}", now.since(began));
        }
        // A timer would take a millisecond, and a message that waits would leave the links no turn.
        first = match turn.wake <= now || !inbox.is_empty() {
            true => tokio::task::yield_now().map(|()| None).await,
            false => receive_until(&mut inbox, turn.wake).await,
        };
    }
}
