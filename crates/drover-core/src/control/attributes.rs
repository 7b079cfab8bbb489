//! Makes the writes that are no jobs: the values that resource agents set on hosts, and commands to jobs.
//!
//! Invariant: a write is answered only once it is seen in the store, and waits behind no job, as a
//! promotion may depend on it. A host that is lost or has rebooted has no `reboot` attributes.

use std::collections::BTreeMap;

use drover_model::*;

use super::draft::{Draft, FULL_BYTES, size_of};
use super::inspect::Inspector;
use super::jobs::steered;
use super::plan::find_host;
use super::world::World;
use crate::record::{Key, Record, Slate};
use crate::{Effect, Ticket, Turn};

const LONGEST_QUEUE: usize = 10_000;
const LONGEST_NAME: usize = 512;
const LONGEST_VALUE: usize = 4096;

#[derive(Default)]
pub struct Scribe {
    queue: Vec<(Ticket, Submission)>,
}

impl Scribe {
    pub fn submit(&mut self, turn: &mut Turn<Effect>, ticket: Ticket, submission: Submission) {
        if self.queue.len() < LONGEST_QUEUE {
            return self.queue.push((ticket, submission));
        }
        let result =
            Err(ErrorKind::Unavailable.because("too many changes are waiting to be written"));
        turn.emit(Effect::Reply { ticket, result });
    }

    pub fn give_up(&mut self, turn: &mut Turn<Effect>, error: &Error) {
        for (ticket, _) in self.queue.drain(..) {
            turn.emit(Effect::Reply { ticket, result: Err(error.clone()) });
        }
    }

    pub fn advance(&mut self, turn: &mut Turn<Effect>, world: World<'_>, draft: &mut Draft<'_>) {
        self.queue.retain(|(ticket, submission)| {
            let due = match submission.operation {
                Operation::Steer { job, steering } => {
                    steered(world.view, job, steering, &submission.who)
                        .map(|it| it.map(|it| (Key::Job(job), Record::Job(it))))
                }
                _ => revised(world, submission).map(|it| {
                    it.map(|(host, it)| (Key::Attributes(host.clone()), Record::Attributes(it)))
                }),
            };
            let result = match due {
                Ok(Some((key, record))) if !submission.dry_run => {
                    if !(draft.is_full() || draft.has(&key)) {
                        draft.put(key, record);
                    }
                    return true;
                }
                outcome => outcome.map(|_| Receipt::default()),
            };
            turn.emit(Effect::Reply { ticket: *ticket, result });
            false
        });
    }
}

/// What the submission has yet to write, if anything.
fn revised<'a>(
    world: World<'_>,
    submission: &'a Submission,
) -> Result<Option<(&'a HostName, Slate)>, Error> {
    let Operation::Attribute { host, lifetime, name, value } = &submission.operation else {
        return Ok(None);
    };
    find_host(world, host)?;
    let is_plain = |text: &str, most| text.len() <= most && !text.contains(char::is_control);
    if name.is_empty()
        || !is_plain(name, LONGEST_NAME)
        || !value.iter().all(|it| is_plain(it, LONGEST_VALUE))
    {
        return Err(ErrorKind::BadInput.because("that is no usable attribute").help(format!(
            "a name has 1 to {LONGEST_NAME} bytes and a value up to {LONGEST_VALUE}, without control characters"
        )));
    } else if world.view.slates.get(host).is_some_and(|slate| slate.written_by == submission.key) {
        return Ok(None);
    }
    let mut slate = Slate { written_by: submission.key.clone(), ..world.slate(host) };
    let values = match lifetime {
        Lifetime::Forever => &mut slate.attributes.forever,
        Lifetime::Reboot if world.hearing.lost.contains(host) => &mut BTreeMap::new(),
        Lifetime::Reboot => &mut slate.attributes.reboot,
    };
    match value {
        Some(value) => values.insert(name.clone(), value.clone()),
        None => values.remove(name),
    };
    if size_of(&slate) > FULL_BYTES {
        return Err(ErrorKind::Refused
            .because(format!("the attributes of {host} would exceed {} KiB", FULL_BYTES >> 10))
            .help("remove some with `drover attribute unset`"));
    }
    Ok(Some((host, slate)))
}

pub fn forget_boot(world: World<'_>, host: &HostName, draft: &mut Draft<'_>) {
    if world
        .view
        .slates
        .get(host)
        .is_some_and(|it| !it.attributes.reboot.is_empty() && !world.lasts(host, it))
    {
        draft.put(Key::Attributes(host.clone()), Record::Attributes(world.slate(host)));
    }
}

impl World<'_> {
    fn boot(&self, host: &HostName) -> Option<&Boot> {
        self.hearing.contacts.get(host)?.boot.as_ref()
    }

    /// Whether its `reboot` attributes still count.
    fn lasts(&self, host: &HostName, slate: &Slate) -> bool {
        !self.hearing.lost.contains(host)
            && self.boot(host).is_none_or(|boot| slate.boot.as_ref() == Some(boot))
    }

    fn slate(&self, host: &HostName) -> Slate {
        let mut slate = self.view.slates.get(host).cloned().unwrap_or_default();
        if !self.lasts(host, &slate) {
            (slate.attributes.reboot, slate.boot) = (BTreeMap::new(), self.boot(host).cloned());
        }
        slate
    }

    pub fn score(&self, spec: &Service, host: &HostName) -> Option<i64> {
        if spec.placement.never_primary.contains(host) {
            return None;
        }
        let slate = self.view.slates.get(host)?;
        slate.score(spec, self.lasts(host, slate))
    }
}

impl Slate {
    /// The lowest score among the service's promotable resources, if each has one. As in Pacemaker, a
    /// `reboot` score hides a `forever` one for as long as it lasts.
    pub(super) fn score(&self, spec: &Service, is_same_boot: bool) -> Option<i64> {
        let promotable =
            spec.resources.iter().filter(|it| it.role == ResourceRole::Promotable && !it.disabled);
        let score = |resource: &Resource| {
            let name = score_attribute(&spec.name, resource);
            let transient = self.attributes.reboot.get(&name).filter(|_| is_same_boot);
            parse_score(transient.or(self.attributes.forever.get(&name))?)
        };
        promotable.map(score).min().flatten()
    }
}

impl Inspector<'_> {
    pub fn roll(&self) -> Roll {
        let (world, view) = (self.world, self.world.view);
        let hosts = view.hosts().map(|(name, member)| RollHost {
            name: name.clone(),
            // Offline only once its attributes are gone from the store, or a new leader could revive them.
            online: !member.lost,
            attributes: world.slate(name).attributes,
        });
        let mut resources = Vec::new();
        for (id, grant) in
            view.instances.iter().filter_map(|(id, its)| Some((id, its.grant.as_ref()?)))
        {
            for resource in grant.terms.resources.iter().filter(|_| id.part != Part::Errand) {
                let (Driver::Ocf(ocf), promotable) =
                    (&resource.driver, resource.role == ResourceRole::Promotable)
                else {
                    continue;
                };
                let is_primary =
                    view.primary_of(&id.service).is_some_and(|it| it.host == grant.host);
                let is_established = is_primary && view.established_primary(&id.service).is_some();
                resources.extend((!promotable || is_primary == (id.part == Part::Primary)).then(
                    || RollResource {
                        id: resource.agent_name(&id.service, grant.actor(id).number),
                        service: id.service.clone(),
                        agent: ocf.agent.clone(),
                        host: grant.host.clone(),
                        // Beside a primary, `pgsql` waits for values that only a promotion writes.
                        promoted: promotable.then_some(is_established),
                    },
                ));
            }
        }
        Roll { hosts: hosts.collect(), resources }
    }
}
