//! Feeds a recording to a new controller, and compares what it decides with what was decided.

use std::collections::BTreeMap;

use drover_model::{Error, ErrorKind, Event, HostName, Role, ServiceName, Spec, State, Time};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Entry, Header, Line, digest_of, fingerprint};
use crate::control::Control;
use crate::effect::{Effect, Input};
use crate::protocol::{Moment, Record, Transaction, Turn, Up};

/// A time in which a control host recorded every input.
pub struct Stretch {
    pub host: HostName,
    /// The version of Drover that made the recording.
    pub version: String,
    line: Line,
}

#[derive(Serialize, JsonSchema)]
pub struct Replay {
    pub host: HostName,
    #[schemars(with = "Time")]
    pub began: Timestamp,
    /// The transactions that came out as they did then.
    pub decisions: Vec<Decision>,
    /// When a decision came out otherwise. The replay ends there.
    #[schemars(with = "Option<Time>")]
    pub differs_at: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
pub struct Decision {
    #[schemars(with = "Time")]
    pub time: Timestamp,
    /// The last news before it.
    pub after: String,
    /// How the controller judged the services concerned, just before.
    pub because: Vec<Standing>,
    pub events: Vec<Event>,
    /// The keys that it wrote.
    pub keys: Vec<String>,
    /// The store refused it or gave no answer, as when another host was elected first.
    pub failed: bool,
}

#[derive(Clone, PartialEq, Serialize, JsonSchema)]
pub struct Standing {
    pub service: ServiceName,
    pub state: State,
    pub reason: String,
}

impl Stretch {
    pub fn read_all(text: &str) -> Result<Vec<Self>, Error> {
        let mut lines = text.lines().filter(|line| !line.trim().is_empty());
        let header = serde_json::from_str(lines.next().unwrap_or_default()).map_err(|_| {
            ErrorKind::BadInput
                .because("it is no recording")
                .help("`drover report` makes a file that has them")
        })?;
        let Header { drover_recording: version, host, digests } = header;
        let read = |(digest, number): (&String, usize)| {
            let line = lines.next().filter(|line| digest_of(line) == *digest).ok_or_else(|| {
                ErrorKind::BadInput
                    .because(format!("line {number} is damaged or missing"))
                    .help("use the file as `drover report` has made it")
            })?;
            let line = serde_json::from_str(line).map_err(|_| {
                ErrorKind::BadInput
                    .because(format!("line {number} is not what this version of Drover records"))
                    .help(format!("replay it with Drover {version}, which made it"))
            })?;
            Ok(Self { host: host.clone(), version: version.clone(), line })
        };
        digests.iter().zip(2..).map(read).collect()
    }

    pub fn began(&self) -> Timestamp {
        self.line.entries.first().map(Entry::time).unwrap_or_default().1
    }

    /// The inputs, each with its time on the host's own clock.
    pub fn inputs(&self) -> impl Iterator<Item = (Moment, &Input)> {
        self.line.entries.iter().filter_map(|entry| match entry {
            Entry::Input(now, _, input) => Some((*now, &**input)),
            Entry::Turn(..) => None,
        })
    }

    /// The hosts and the specs as they were at that moment. Each service says where it ran.
    pub fn cluster(&self, moment: Moment) -> Option<(BTreeMap<HostName, Role>, Vec<Spec>)> {
        let mut control = self.line.checkpoint.clone().resume();
        let mut last = self.line.entries.first()?.time().0;
        for entry in self.line.entries.iter().take_while(|entry| entry.time().0 <= moment) {
            last = entry.time().0;
            feed(&mut control, entry);
        }
        let cluster = control.inspect(last)?;
        let hosts =
            cluster.snapshot.state.hosts().map(|(name, member)| (name.clone(), member.role));
        Some((hosts.collect(), cluster.export()))
    }

    pub fn replay(&self) -> Replay {
        let mut control = self.line.checkpoint.clone().resume();
        let mut replay = Replay {
            host: self.host.clone(),
            began: self.began(),
            decisions: Vec::new(),
            differs_at: None,
        };
        let mut news = None;
        for entry in &self.line.entries {
            let sent = feed(&mut control, entry);
            match entry {
                Entry::Input(.., input) => {
                    if let (Input::Committed(Err(_)), Some(last)) =
                        (&**input, replay.decisions.last_mut())
                    {
                        last.failed = true;
                    }
                    news = news_in(input).or(news);
                }
                Entry::Turn(now, wall, recorded) => {
                    if sent.as_ref().map(fingerprint) != *recorded {
                        replay.differs_at = Some(*wall);
                        break;
                    }
                    let after = news.take().unwrap_or_else(|| "time has passed".into());
                    replay
                        .decisions
                        .extend(sent.map(|sent| describe(&control, (*now, *wall), after, sent)));
                }
            }
        }
        replay
    }
}

/// Returns the transaction that the controller sends. A search is run for the plan that it leaves
/// behind, and its answer is the recorded one.
fn feed(control: &mut Control, entry: &Entry) -> Option<Transaction> {
    let (now, wall) = entry.time();
    let mut turn = Turn::new(now, wall);
    match entry {
        Entry::Input(.., input) => control.take(&mut turn, (**input).clone()),
        Entry::Turn(..) => control.advance(&mut turn),
    }
    let mut sent = None;
    for effect in turn.effects {
        match effect {
            Effect::Commit(transaction) => sent = Some(transaction),
            Effect::Place { search, .. } => _ = search.run(1),
            _ => {}
        }
    }
    sent
}

fn news_in(input: &Input) -> Option<String> {
    Some(match input {
        Input::Up { from, message: Up::Report(_), .. } => format!("{from} has reported"),
        Input::Up { from, message: Up::Votes(votes), .. } if !votes.missing.is_empty() => {
            format!("{from} misses {}", drover_model::listed(&votes.missing))
        }
        Input::Up { from, message: Up::Votes(votes), .. } if votes.misses_leader.is_some() => {
            format!("{from} misses the leader")
        }
        Input::Switched { host, result: Ok(_), .. } => {
            format!("the fence agent for {host} has succeeded")
        }
        Input::Switched { host, .. } => format!("the fence agent for {host} has failed"),
        Input::Probed { .. } => "a fence device has answered".into(),
        Input::Placed { .. } => "a search for hosts has ended".into(),
        Input::Submit { submission, .. } => {
            let submission = &submission.submission;
            format!("{} has asked for {}", submission.who, submission.operation.kind())
        }
        Input::Committed(Err(_)) => "the last write has failed".into(),
        Input::Committed(Ok(_)) | Input::Stored { .. } => "the last write is stored".into(),
        _ => return None,
    })
}

fn describe(
    control: &Control,
    (now, time): (Moment, Timestamp),
    after: String,
    sent: Transaction,
) -> Decision {
    let keys = sent.write.iter().map(|(key, _)| key.to_string()).collect();
    let events = sent.write.into_iter().filter_map(|(_, record)| match record {
        Some(Record::Event(event)) => Some(event),
        _ => None,
    });
    let events: Vec<_> = events.collect();
    let services =
        std::collections::BTreeSet::from_iter(events.iter().flat_map(|event| &event.services));
    let cluster = control.inspect(now);
    let judged = services.into_iter().filter_map(|service| cluster.as_ref()?.service(service).ok());
    let because = judged.filter(|status| !status.reason.is_empty());
    let because = because.map(|status| Standing {
        service: status.name,
        state: status.state,
        reason: status.reason,
    });
    Decision { time, after, because: because.collect(), events, keys, failed: false }
}
