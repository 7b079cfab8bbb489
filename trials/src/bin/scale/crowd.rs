//! Many hosts in one process. Each joins for real, and is a real agent behind real links.
//!
//! Only their drivers, their disks and their guards are left out.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use drover_api::{Call, Client, TOKENS, Token, TokenRequest};
use drover_core::{Down, Effect, Identity, Input, Node, Revision, Roster, Up};
use drover_daemon::{Newcomer, ROSTER, StateDir, Tls, Uplinks, receive_until, turn_now};
use drover_model::{Action, Amount, Error, HostName, InstanceId, Outcome, Role, Span, Task};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::controls::PORT;
use crate::site::Site;

/// Each instance needs one of them.
const CORES: u64 = 32;

/// What the hosts have really done and heard.
#[derive(Default)]
pub struct Ledger {
    /// Where each instance runs, and since when.
    pub running: HashMap<InstanceId, (HostName, Instant)>,
    pub starts: usize,
    pub overlaps: usize,
    /// When each host that has lost power sent its last heartbeat, and what it ran.
    pub off: HashMap<HostName, (Instant, Vec<InstanceId>)>,
    pub leader: Option<(Revision, HostName)>,
    pub elections: usize,
    /// The hosts that have had orders from that leader.
    pub led: HashSet<HostName>,
    /// The hosts that some control host has asked for a whole report.
    pub asked: HashSet<HostName>,
}

impl Ledger {
    fn hear(&mut self, host: &HostName, from: &HostName, message: &Down) {
        match message {
            _ if let Some(orders) = message.orders() => {
                if self.leader.as_ref().is_none_or(|(term, _)| *term < orders.term) {
                    self.leader = Some((orders.term, from.clone()));
                    self.elections += 1;
                    self.led.clear();
                }
                self.led.insert(host.clone());
            }
            Down::Resync => _ = self.asked.insert(host.clone()),
            _ => {}
        }
    }

    fn perform(&mut self, host: &HostName, Task { action, instance, .. }: Task) -> Outcome {
        let is_here = self.running.get(&instance).is_some_and(|(other, _)| other == host);
        match action {
            Action::Start => {
                let other = self.running.insert(instance, (host.clone(), Instant::now()));
                self.overlaps += usize::from(other.is_some() && !is_here);
                self.starts += 1;
                Outcome::Up
            }
            Action::Stop if is_here => {
                self.running.remove(&instance);
                Outcome::Down(None)
            }
            _ if is_here => Outcome::Up,
            _ => Outcome::Down(None),
        }
    }
}

pub enum Blow {
    Input(Box<Input>),
    Redial,
    PowerCut,
}

pub fn name(number: usize) -> HostName {
    format!("n{number:04}").parse().expect("it is a name")
}

pub async fn join(site: Site, number: usize, control: Client) -> Result<StateDir, Error> {
    let request = TokenRequest { role: Role::Agent, valid_for: Span::seconds(600) };
    let Token { token } = control.call(&Call::post(TOKENS, &request)).await?;
    let home = StateDir { dir: format!("{}/{number}", site.folder()).into(), boot: None };
    let address = site.agent_address(number);
    let newcomer = || Newcomer { name: name(number), addresses: vec![address.into()], port: PORT };
    // All come from one address, and so meet its rate limit at each control host.
    let mut joined = drover_daemon::join(&home, &token, newcomer()).await;
    while joined.as_ref().is_err_and(|error| error.message.contains("requests a second")) {
        tokio::time::sleep(Duration::from_millis(100)).await;
        joined = drover_daemon::join(&home, &token, newcomer()).await;
    }
    joined.map(|_| home)
}

/// Starts the agent of a host that has joined.
pub fn boot(home: &StateDir, ledger: Arc<Mutex<Ledger>>) -> Result<UnboundedSender<Blow>, Error> {
    let peer = home.host()?.peer;
    let (sender, inbox) = unbounded_channel();
    let delivering = sender.clone();
    let uplinks = Uplinks::new(peer.clone(), Tls::load(home)?, move |from, message| {
        drop(delivering.send(Blow::Input(Input::Down { from, message }.into())))
    });
    let me = Identity {
        peer,
        role: Role::Agent,
        boot: "first".parse().expect("it is a name"),
        facts: [("cpu".into(), Amount::whole(CORES))].into(),
        founder: false,
        frozen: false,
        shared_store: true,
        incarnation: Default::default(),
    };
    tokio::spawn(live(me, home.load(ROSTER)?, uplinks, inbox, ledger));
    Ok(sender)
}

async fn live(
    me: Identity,
    roster: Roster,
    mut uplinks: Uplinks,
    mut inbox: UnboundedReceiver<Blow>,
    ledger: Arc<Mutex<Ledger>>,
) {
    let name = me.peer.name.clone();
    let mut last_beat = Instant::now();
    let mut inputs = Vec::new();
    uplinks.follow(Some(&roster));
    let mut node = Node::new(me, roster, None, turn_now::<()>().now);
    loop {
        let mut turn = turn_now();
        inputs.drain(..).for_each(|input| node.take(&mut turn, input));
        node.advance(&mut turn);
        for effect in turn.effects {
            match effect {
                Effect::ToControls(message) => {
                    uplinks.send(&message);
                    if let Up::Beat(_) = message {
                        last_beat = Instant::now();
                    }
                }
                Effect::Roster(roster) => uplinks.follow(Some(&roster)),
                Effect::Remember { ticket, .. } => inputs.push(Input::Remembered(Ok(ticket))),
                Effect::Perform(task) => inputs.push(Input::Performed {
                    epoch: task.epoch,
                    action: task.action,
                    outcome: ledger.lock().perform(&name, *task),
                }),
                _ => {}
            }
        }
        if !inputs.is_empty() {
            continue;
        }
        match receive_until(&mut inbox, turn.wake).await {
            Some(Blow::Input(input)) => {
                if let Input::Down { from, message } = &*input {
                    ledger.lock().hear(&name, from, message);
                }
                inputs.push(*input);
            }
            Some(Blow::Redial) => {
                uplinks.follow(None);
                uplinks.follow(Some(node.roster()));
            }
            Some(Blow::PowerCut) => break,
            None => {}
        }
    }
    let mut ledger = ledger.lock();
    let ran = ledger.running.extract_if(|_, (host, _)| *host == name).map(|(id, _)| id).collect();
    ledger.off.insert(name, (last_beat, ran));
}
