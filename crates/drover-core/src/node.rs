//! The state machine of one daemon: always an agent, and on a control host a controller too.

use drover_model::{Error, ErrorKind, HostName, InstanceId, Peer, ServiceName, Status};

use crate::agent::{Agent, Serving};
use crate::control::Control;
use crate::effect::{Effect, Identity, Input};
use crate::protocol::{Memory, Moment, Roster, Turn};
use crate::query::Inspector;
use crate::recording::{Recorded, Recorder};

#[derive(Clone)]
pub struct Node {
    agent: Agent,
    control: Option<Control>,
    recorder: Option<Recorder>,
}

impl Node {
    pub fn new(me: Identity, roster: Roster, memory: Option<Memory>, now: Moment) -> Self {
        let control = (me.role.votes() && roster.incarnation <= me.incarnation.0)
            .then(|| Control::new(me.clone(), roster.settings.clone(), now));
        Self { agent: Agent::new(me, roster, memory, now), control, recorder: None }
    }

    /// Has a control host keep its recent inputs, so that its decisions can be replayed.
    pub fn recording(self) -> Self {
        Self { recorder: self.control.as_ref().map(|_| Recorder::default()), ..self }
    }

    pub fn recorded(&self) -> Option<Recorded> {
        self.recorder.as_ref().map(Recorder::recorded)
    }

    /// Takes one input. Call `advance` after one or several.
    pub fn take(&mut self, turn: &mut Turn<Effect>, input: Input) {
        match (self.agent.take(turn, input), &mut self.control) {
            (Some(input), Some(control)) => {
                self.recorder.iter_mut().for_each(|recorder| recorder.note_input(turn, &input));
                control.take(turn, input)
            }
            (Some(Input::Submit { ticket, .. }), None) => {
                let result = Err(ErrorKind::Unavailable.because("this is not a control host"));
                turn.emit(Effect::Reply { ticket, result });
            }
            _ => {}
        }
    }

    /// Does whatever the inputs and the time call for.
    pub fn advance(&mut self, turn: &mut Turn<Effect>) {
        // A controller whose store is from an earlier incarnation must decide nothing more.
        let incarnation = self.agent.roster().incarnation;
        self.control.take_if(|control| control.incarnation() < incarnation);
        if let Some(control) = &mut self.control {
            match &mut self.recorder {
                Some(recorder) => recorder.advance(turn, control),
                None => control.advance(turn),
            }
            // Control hosts must find each other even when no leader sends orders.
            if let Some(roster) = control.roster() {
                self.agent.follow(turn, roster);
            }
        }
        self.agent.advance(turn);
    }

    /// Returns false only if the cluster is known to have no member that matches the peer.
    pub fn admits(&self, is_it: impl Fn(&Peer) -> bool, name: Option<&HostName>) -> bool {
        self.control.as_ref().is_none_or(|control| control.admits(is_it, name))
    }

    pub fn roster(&self) -> &Roster {
        self.agent.roster()
    }

    /// The cluster as this host sees it, if it is a control host that has read the store.
    pub fn inspect(&self, now: Moment) -> Option<Inspector<'_>> {
        self.control.as_ref()?.inspect(now)
    }

    /// How the service is ready on this host, if it is.
    pub fn serving(&self, service: &ServiceName, now: Moment) -> Option<Serving> {
        self.agent.serving(service, now)
    }

    /// The instances that this host has orders for, or has yet to stop.
    pub fn ordered(&self) -> Vec<InstanceId> {
        self.agent.ordered()
    }

    /// For each resource that this host is to run, a check of it and its instance's restarts.
    pub fn checks_of(&self, only: Option<&ServiceName>) -> Vec<(drover_model::Task, u32)> {
        self.agent.checks_of(only)
    }

    /// The error that this host's store gave, if it is refusing writes.
    pub fn store_refusal(&self) -> Option<Error> {
        self.control.as_ref()?.store_refusal()
    }

    /// A mask for the secrets that this host knows: all on a control host, else those in its
    /// orders.
    pub fn mask(&self, now: Moment) -> drover_model::Mask {
        let stored =
            self.inspect(now).into_iter().flat_map(|cluster| cluster.specs().secret_texts());
        stored.chain(self.agent.secret_texts()).collect()
    }

    /// The instances that still run here, each with whether its stop has failed.
    pub fn left_running(&self) -> Vec<(InstanceId, bool)> {
        self.agent.left_running()
    }

    /// The warning to show if a control host has said that this host is no longer a member.
    pub fn dismissal(&self) -> Option<String> {
        let text = "this host was removed from its cluster, and runs nothing; stop its daemon, or use `drover host rejoin`";
        self.agent.is_dismissed().then(|| text.into())
    }

    /// The status of this host as its agent sees it, without asking the cluster.
    pub fn local_status(&self) -> Status {
        let mut status = self.agent.status();
        status.warnings.extend(self.dismissal());
        status.warnings.extend(self.control.as_ref().and_then(Control::store_warning));
        status
    }
}
