//! Plans `move`, `giveback`, `rebalance` and the hand-over of a host. None of them changes a spec,
//! so none leaves a constraint behind.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Change, ChangeKind, Error, ErrorKind, HostName, InstanceId, Part, Relocation, Service,
    ServiceName, SpecId, Step, Topology, listed,
};

use super::mirrors;
use super::plan::{Plan, find_host, find_service, refused};
use super::safeguards::keep_last_copy;
use super::services::Target;
use crate::reconcile::{ServiceContext, availability, primary};
use crate::schedule::{Aim, Assignments, Drawback, Search};
use crate::snapshot::Snapshot;

/// The most moves that one job makes.
const MOST_IN_A_JOB: usize = 1000;

/// How the target of a move must compare with its source. A sicker one would be left again at once.
#[derive(PartialEq)]
enum Health {
    NoWorse,
    Better,
}

impl Target<'_> {
    pub fn relocate(
        self,
        from: Option<&HostName>,
        to: Option<&HostName>,
        force: bool,
    ) -> Result<Plan, Error> {
        if self.spec.topology == Topology::Promotable && from.is_none() {
            return Ok(self.plan(self.switch_over(to, force)?));
        } else if force {
            let mut mirrored = self.snapshot.state.specs.mirrored_volumes(self.spec);
            let why = "--force is only for a promotable service, or one with a mirrored volume";
            let host = mirrored.next().and(to).ok_or(ErrorKind::BadInput.because(why))?;
            return mirrors::force(self, host);
        }
        Ok(Plan {
            question: ask_move(self.snapshot, self.spec, from, to, Health::NoWorse)?,
            ..self.plan([])
        })
    }

    /// Does nothing if the host has recovered, or if the service has left with its colocation group.
    pub fn evacuate(self, host: &HostName) -> Result<Plan, Error> {
        let name = &self.spec.name;
        let state = self.snapshot.state;
        find_host(self.snapshot, host)?;
        if self.spec.topology == Topology::Promotable {
            let context = ServiceContext::of(self.snapshot, name);
            let is_there = state.primary_of(name).is_some_and(|grant| grant.host == *host);
            return match primary::healthier_primary(&context).filter(|_| is_there) {
                Some(next) => Ok(self.plan(self.switch_over(Some(next), false)?)),
                None => Ok(self.plan([])),
            };
        }
        let is_there = state
            .instances_of(name)
            .any(|(_, instance)| instance.assigned_host.as_ref() == Some(host));
        if !is_there || self.snapshot.drawback(name, host) == Drawback::default() {
            return Ok(self.plan([]));
        }
        Ok(Plan {
            question: ask_move(self.snapshot, self.spec, Some(host), None, Health::Better)?,
            ..self.plan([])
        })
    }

    fn switch_over(self, to: Option<&HostName>, force: bool) -> Result<Vec<Step>, Error> {
        self.ensure_wanted()?;
        to.into_iter().try_for_each(|host| find_host(self.snapshot, host))?;
        let service = &self.spec.name;
        let mut context = ServiceContext::of(self.snapshot, &self.spec.name);
        context.commanded = true;
        let primary = self.snapshot.state.primary_of(service).map(|grant| &grant.host);
        let host = match to.or_else(|| primary::successor(&context, self.spec, primary)) {
            host if host.is_some() && host == primary => return Ok(Vec::new()),
            None if force => return Err(ErrorKind::BadInput.because("--force needs --to")),
            None => {
                return Err(refused(format!("no other replica of {service} is fit for promotion"))
                    .help(format!("nothing was changed; see `drover why {service}`")));
            }
            Some(host) => host,
        };
        if let Some(unmet) = self.snapshot.refusal_as_primary(service, host) {
            return Err(refused(format!("{service} cannot be promoted on {host}: {unmet}"))
                .help(format!("change placement.primary_where, or those values on {host}")));
        }
        let has_replica = self
            .snapshot
            .state
            .grant_at(service, Part::Main, host)
            .is_some_and(|(_, grant)| self.snapshot.serves(grant));
        if let Some(why) =
            primary::unfitness(&context, self.spec, host).filter(|_| !(force && has_replica))
        {
            let help = if has_replica {
                "; --force promotes it anyway, and loses what it lacks"
            } else {
                ""
            };
            return Err(refused(format!("{service} cannot be promoted on {host}: {why}"))
                .help(format!("nothing was changed{help}")));
        }
        let instance = service.instance(0).with(Part::Primary, 0);
        Ok(vec![
            Step::Choose { service: service.clone(), host: host.clone(), force },
            Step::AwaitArrival { instance, host: host.clone() },
        ])
    }

    /// Moves instances to these hosts or, if none is named, to better hosts than they have.
    pub fn place(self, hosts: &[HostName]) -> Result<Plan, Error> {
        let snapshot = self.snapshot;
        let spec = self.spec;
        hosts.iter().try_for_each(|host| find_host(snapshot, host))?;
        let mut allocations =
            if hosts.is_empty() { snapshot.allocations() } else { snapshot.allocations().asked() };
        let spec_index = allocations.spec_index.clone();
        let service = spec_index.service(&spec.name).filter(|_| spec.topology != Topology::Span);
        let mut moves = Vec::new();
        for (slot, current) in service
            .into_iter()
            .flat_map(|service| allocations.instances(service))
            .collect::<Vec<_>>()
        {
            let name = spec_index.host_name(current);
            let mut named = hosts.iter().filter_map(|host| spec_index.host(host));
            let next = match hosts {
                // A replica that moves starts empty.
                [] if spec.topology == Topology::Promotable => None,
                [] => allocations.feasibility_of_move(slot).better_than(current),
                _ if hosts.contains(name) => None,
                _ => Some(
                    named
                        .find(|host| allocations.feasibility_of_move(slot).takes(*host))
                        .ok_or_else(|| {
                            refused(format!(
                                "none of {} can take {}",
                                listed(hosts),
                                spec_index.id(slot)
                            ))
                            .help(format!(
                                "nothing was moved; `drover why {}` has each host's refusals",
                                spec.name
                            ))
                        })?,
                ),
            };
            if let Some(next) = next {
                allocations.assign(slot, Some(next));
                moves.push((spec_index.id(slot), name, spec_index.host_name(next)));
            }
        }
        keep_last_copy(snapshot, &allocations, &spec.name)?;
        // Use a search, which moves the rest of the colocation group along.
        if let Some((_, from, to)) =
            moves.first().filter(|_| spec_index.colocated_with(&spec.name).nth(1).is_some())
        {
            return self.relocate(Some(from), Some(to), false);
        }
        let mut steps = Vec::new();
        for (id, _, to) in moves.into_iter().take(MOST_IN_A_JOB) {
            steps.extend(steps_for(snapshot, [(id, Some(to.clone()))].into())?);
        }
        if let Some(better) = primary::better_primary(&ServiceContext::of(snapshot, &spec.name))
            .filter(|_| hosts.is_empty() && steps.is_empty())
        {
            steps = self.switch_over(Some(better), false)?;
        }
        let misplaced = service
            .into_iter()
            .flat_map(|service| allocations.instances(service))
            .find(|(_, host)| !spec.prefers(spec_index.host_name(*host)));
        if let Some((slot, _)) = misplaced.filter(|_| {
            hosts.is_empty() && steps.is_empty() && spec.topology != Topology::Promotable
        }) {
            let why = allocations.feasibility_of_move(slot).explain();
            return Err(refused(format!("no better host can take {}: {why}", spec.name))
                .help("nothing was moved"));
        }
        Ok(self.plan(steps))
    }

    /// When a flex service shrinks, moves the remaining instances from overloaded hosts to the
    /// hosts of the removed ones. The service thus leaves those hosts and keeps its lowest instance
    /// numbers.
    pub fn shed(self, count: u32) -> Vec<Step> {
        let state = self.snapshot.state;
        let spec = self.spec;
        let is_strained = |host: &HostName| {
            state.host(host).is_some_and(|member| !member.conditions.short_of.is_empty())
        };
        let assigned = || {
            state
                .instances_of(&spec.name)
                .filter_map(|(id, instance)| Some((id, instance.assigned_host.as_ref()?)))
        };
        let freed = assigned().filter(|(id, host)| {
            id.number >= count
                && !is_strained(host)
                && self.snapshot.may_start_on(spec, host)
                && !spec.placement.dr_hosts.contains(host)
        });
        let strained = assigned().filter(|(id, host)| id.number < count && is_strained(host));
        let is_free = spec.topology == Topology::Flex
            && state.service_state(&spec.name).provisioned_on.is_empty()
            && state.allocations.spec_index.colocated_with(&spec.name).nth(1).is_none();
        let swaps = strained.zip(freed).take(if is_free { MOST_IN_A_JOB } else { 0 });
        swaps
            .flat_map(|((id, _), (_, host))| {
                steps_for(self.snapshot, [(id.clone(), Some(host.clone()))].into())
                    .unwrap_or_default()
            })
            .collect()
    }
}

/// Builds the search for a move. Returns `None` if the instance is already on the target host.
fn ask_move(
    snapshot: Snapshot<'_>,
    spec: &Service,
    from: Option<&HostName>,
    to: Option<&HostName>,
    health: Health,
) -> Result<Option<Search>, Error> {
    let name = &spec.name;
    from.into_iter().chain(to).try_for_each(|host| find_host(snapshot, host))?;
    if spec.topology == Topology::Span {
        return Err(refused(format!(
            "{name} runs on every eligible host, so it has nowhere to move"
        )));
    }
    let mut allocations = snapshot.allocations();
    let spec_index = allocations.spec_index.clone();
    let assigned =
        spec_index.service(name).into_iter().flat_map(|service| allocations.instances(service));
    let assigned: Vec<_> = assigned
        .filter(|(_, host)| from.is_none_or(|from| from == spec_index.host_name(*host)))
        .collect();
    let hosts: BTreeSet<_> = assigned.iter().map(|(_, host)| spec_index.host_name(*host)).collect();
    let (slot, current) = match assigned.last() {
        None => {
            return Err(refused(format!("{name} has no instance there to move"))
                .help("`drover ps` shows where it runs"));
        }
        Some(_) if hosts.len() > 1 => {
            let why = format!("{name} has instances on {}", listed(hosts));
            return Err(ErrorKind::BadInput
                .because(why)
                .help("say which one to move with `--from HOST`"));
        }
        Some((_, current)) if Some(spec_index.host_name(*current)) == to => return Ok(None),
        Some(last) => *last,
    };
    allocations.standing_mut(slot.service).leaving =
        Some((current, to.and_then(|to| spec_index.host(to))));
    let Drawback { breaks_rule, sickness } = allocations.drawback(slot.service, current);
    if !breaks_rule {
        allocations.tolerate(sickness.saturating_sub((health == Health::Better).into()));
    }
    let feasibility = allocations.feasibility_of_move(slot);
    if feasibility.vacancies().next().is_none() {
        return Err(refused(format!("{name} cannot move: {}", feasibility.explain()))
            .help(format!("it stays on {}, untouched", spec_index.host_name(current))));
    }
    Ok(Some(Search { allocations, wants: [(slot, None)].into(), aim: Aim::Move }))
}

/// Plans a host's hand-over. The changes are a forecast: the reconciler decides each move later.
pub fn hand_over(snapshot: Snapshot<'_>, host: &HostName) -> Result<Plan, Error> {
    find_host(snapshot, host)?;
    let mut changes = BTreeMap::new();
    for (id, _) in snapshot.state.grants_on(host).filter(|(id, _)| id.part == Part::Main) {
        let moves =
            availability::has_other_host(&ServiceContext::of(snapshot, &id.service), id, host);
        let effect = if moves { format!("move from {host}") } else { format!("stop on {host}") };
        let state = snapshot.state;
        let is_primary = state.primary_of(&id.service).is_some_and(|grant| grant.host == *host);
        let has_replica = state.grants_of(&id.service).any(|(_, grant)| grant.host != *host);
        let switch = (is_primary && has_replica).then(|| "the primary switches over".to_owned());
        changes
            .entry(&id.service)
            .or_insert_with(Vec::new)
            .extend(switch.into_iter().chain([effect]));
    }
    let boot = snapshot.detector.boot(host).or(snapshot.state.members[host].boot.as_ref()).cloned();
    let change = |(service, effects): (&ServiceName, _)| Change {
        effects,
        ..Change::new(SpecId::Service(service.clone()), ChangeKind::Keep)
    };
    let changes = changes.into_iter().map(change).collect();
    let steps = vec![Step::HandOver { host: host.clone(), boot }];
    Ok(Plan { subject: host.to_string(), steps, changes, ..Plan::default() })
}

/// Refuses a move that would lose data. The `Assign` step checks later whether it fits.
pub fn check(snapshot: Snapshot<'_>, assignments: &Assignments) -> Result<(), Error> {
    let mut allocations = snapshot.allocations();
    assignments.iter().for_each(|(id, host)| allocations.record(id, host.as_ref()));
    assignments.keys().try_for_each(|id| keep_last_copy(snapshot, &allocations, &id.service))
}

/// The steps that assign these instances at once, and wait for those that are to run.
pub fn steps_for(snapshot: Snapshot<'_>, assignments: Assignments) -> Result<Vec<Step>, Error> {
    let moves: Vec<(InstanceId, HostName)> =
        assignments.into_iter().filter_map(|(id, host)| Some((id, host?))).collect();
    let Some(((instance, host), with)) = moves.split_first() else { return Ok(Vec::new()) };
    if moves.len() > MOST_IN_A_JOB {
        return Err(refused(format!(
            "{} instances would have to move at once, and the limit is {MOST_IN_A_JOB}",
            moves.len()
        ))
        .help("change their `placement` with `drover apply` instead"));
    }
    let assign =
        Step::Assign { instance: instance.clone(), host: host.clone(), with: with.to_vec() };
    let running =
        moves.into_iter().filter(|(id, _)| !snapshot.state.unwanted.contains(&id.service));
    Ok([assign]
        .into_iter()
        .chain(running.map(|(instance, host)| Step::AwaitArrival { instance, host }))
        .collect())
}

/// The steps of a rebalance that was computed elsewhere, if each move still holds in its turn.
pub fn rebalance(snapshot: Snapshot<'_>, plan: &[Vec<Relocation>]) -> Result<Vec<Step>, Error> {
    if plan.iter().flatten().count() > MOST_IN_A_JOB {
        return Err(
            refused(format!("one job makes at most {MOST_IN_A_JOB} moves")).help("use --max-moves")
        );
    }
    let outdated = |why: String| {
        refused(format!("the plan no longer holds: {why}"))
            .help("nothing was moved; run `drover rebalance` again")
    };
    let mut allocations = snapshot.allocations();
    let mut steps = Vec::new();
    for together in plan {
        for Relocation { instance, from, .. } in together {
            let movable = find_service(snapshot, &instance.service)?.topology != Topology::Span
                && !snapshot.state.is_partly_frozen(&instance.service);
            let host =
                allocations.spec_index.slot(instance).and_then(|slot| allocations.host_of(slot));
            if !movable || host.map(|host| allocations.spec_index.host_name(host)) != Some(from) {
                return Err(outdated(format!("{instance} cannot move from {from}")));
            }
        }
        let assignments: Assignments = together
            .iter()
            .map(|relocation| (relocation.instance.clone(), Some(relocation.to.clone())))
            .collect();
        allocations.take(&assignments).map_err(outdated)?;
        assignments
            .keys()
            .try_for_each(|id| keep_last_copy(snapshot, &allocations, &id.service))?;
        steps.extend(steps_for(snapshot, assignments)?);
    }
    Ok(steps)
}
