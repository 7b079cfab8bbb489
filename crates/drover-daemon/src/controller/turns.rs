//! Feeds inputs to the core, a batch in each turn, until the daemon is told to stop.

use std::time::Duration;

use drover_core::protocol::ToGuard;
use drover_core::{Effect, Input, Key, Moment, Node};
use drover_model::HostName;
use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::effects::Effects;
use crate::clock::{receive_until, turn_now};
use crate::inbox::Message;

/// Inputs taken in one turn, so that a flood of them delays no heartbeat.
const BATCH: usize = 4096;
/// A turn that takes longer is worth a warning.
const LONG_TURN: Duration = Duration::from_secs(1);

pub enum Ending {
    Stopped,
    Restarting,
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

pub async fn drive(
    mut node: Node,
    mut inbox: mpsc::UnboundedReceiver<Message>,
    mut effects: Effects,
) -> Ending {
    let mut tickets = 0;
    let mut first = None;
    loop {
        let mut turn = turn_now();
        let mut looks = Vec::new();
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
                        links.retain(|(id, _)| node.admits(|peer| peer.id == *id, Some(&host)));
                    }
                }
                Message::Query(query) => looks.push(query),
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
        looks.into_iter().for_each(|query| query(&node, turn.now));
        let now = Moment(drover_host::uptime());
        if now.since(began) > LONG_TURN {
            tracing::warn!("nothing was decided for {:.1?}", now.since(began));
        }
        // When work is due, only yield: a timer would take a millisecond, and taking a waiting
        // message at once would starve this host's links to the control hosts.
        first = if turn.wake <= now || !inbox.is_empty() {
            tokio::task::yield_now().map(|()| None).await
        } else {
            receive_until(&mut inbox, turn.wake).await
        };
    }
}
