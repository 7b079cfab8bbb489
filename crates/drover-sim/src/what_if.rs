//! Rehearses a fault or a change on a copy of a cluster.
//!
//! Starts and stops take a moment here, and so do fence devices, unless they are known to be
//! faulty. So downtimes are Drover's own share, to which a service's start and a device's time must
//! be added.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_core::protocol::{HostFailure, Key, Record, ServiceState};
use drover_model::{
    Action, Epoch, Error, ErrorKind, Failure, HostName, InstanceRole, Operation, Orchestrate,
    Resource, Role, Service, ServiceName, Span, Spec, Specs, State, Topology,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::genesis::{self, Records};
use crate::machine::boot_id;
use crate::simulation::Simulation;
use crate::{Conduct, Entry, Fault, Scenario, Step, Target};

/// The name of the witness that is added when the subject is a set of files.
const CONTROLLER: &str = "the-controller";

pub enum Subject {
    /// A live cluster's records.
    Cluster(Vec<(Key, Record)>),
    Files(Vec<Spec>),
}

pub enum Supposition {
    /// Every host of a domain loses power. The level `host` names one host.
    Lose {
        level: String,
        name: String,
    },
    /// Without a peer, the host is cut off from all others.
    Cut {
        host: HostName,
        peer: Option<HostName>,
    },
    /// The service dies where it runs, and cannot be started there again.
    Fail(ServiceName),
    Apply(Vec<Spec>),
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Forecast {
    pub services: Vec<Outlook>,
    pub timeline: Vec<Entry>,
    /// Why the specs to apply would be refused, if they would.
    pub refusals: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outlook {
    pub name: ServiceName,
    /// Where it would end up.
    pub hosts: Vec<HostName>,
    /// For a promotable service, the one among those that would be its primary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub primary: Option<HostName>,
    pub state: State,
    pub reason: String,
    /// Absent if it would stay down.
    pub downtime_seconds: Option<f64>,
}

impl Supposition {
    /// Parses suppositions. `lose` has `HOST` or `LEVEL=NAME`, and `cut` has `HOST` or `HOST,PEER`.
    pub fn all(
        lose: &[String],
        cut: &[String],
        fail: Vec<ServiceName>,
    ) -> Result<Vec<Self>, Error> {
        let lost = lose.iter().map(|text| {
            let (level, name) = text.split_once('=').unwrap_or(("host", text));
            Ok(Self::Lose { level: level.to_owned(), name: name.to_owned() })
        });
        let cut = cut.iter().map(|text| {
            let (host, peer) =
                text.split_once(',').map_or((&**text, None), |(host, peer)| (host, Some(peer)));
            Ok(Self::Cut { host: host.parse()?, peer: peer.map(str::parse).transpose()? })
        });
        let all = lost.chain(cut).chain(fail.into_iter().map(Self::Fail).map(Ok));
        all.collect::<Result<_, String>>().map_err(|why| ErrorKind::BadInput.because(why))
    }
}

pub fn what_if(subject: Subject, suppositions: Vec<Supposition>) -> Result<Forecast, Error> {
    let until = Span::seconds(0);
    let hosts = BTreeMap::new();
    let mut scenario = Scenario {
        about: String::new(),
        seed: 0,
        hosts,
        joining: Vec::new(),
        external_store: false,
        store_limits: None,
        fence: Vec::new(),
        specs: Vec::new(),
        script: Vec::new(),
        until,
        heal: false,
    };
    let mut records = match subject {
        Subject::Cluster(records) => records,
        Subject::Files(specs) => from_files(&mut scenario, specs)?,
    };
    let mut specs = Specs::default();
    for (_, record) in &mut records {
        match record {
            Record::Chunk(chunk) => {
                chunk.put.iter_mut().for_each(embody);
                chunk.put.iter().cloned().for_each(|spec| specs.insert(spec))
            }
            Record::Instance(instance) => {
                instance.grant.iter_mut().for_each(|grant| grant.boot = boot_id(0))
            }
            Record::Attributes(host_attributes) => host_attributes.boot = Some(boot_id(0)),
            Record::Member(member) => {
                member.paths.take_if(|paths| member.boot.as_ref() != Some(&paths.boot));
                // The copy's paths begin closed, so each `on` that had worked runs again.
                member.paths.take_if(|paths| paths.no_access.is_none());
                member.paths.iter_mut().for_each(|paths| paths.boot = boot_id(0));
                member.boot = Some(boot_id(0));
                member.leaving = member.leaving.as_ref().map(|_| boot_id(0));
                member.conditions.booted_frozen = false;
                member.survived_fence = None;
                _ = scenario.hosts.insert(member.peer.name.clone(), member.role)
            }
            _ => {}
        }
    }
    // First the copy comes up as the original is. Then there is time for a lease and a watchdog.
    let cluster = &specs.cluster;
    let chains = Duration::from_millis(300)
        * specs.services.values().filter(|service| !service.after.is_empty()).count().min(100)
            as u32;
    let began = Span::seconds((cluster.fail_after() * 3 + chains).as_secs() + 3);
    let watchdog = specs
        .hosts
        .values()
        .filter_map(|host| Some(host.watchdog()?.timeout.0))
        .max()
        .unwrap_or_default();
    let checks = specs
        .services
        .values()
        .flat_map(|service| &service.resources)
        .map(|resource| resource.check.interval.0)
        .max()
        .unwrap_or_default();
    scenario.until = Span(
        began.0
            + cluster.fail_after() * 3
            + cluster.lease()
            + watchdog * 4
            + checks.min(Duration::from_secs(300))
            + chains
            + Duration::from_secs(10),
    );
    for supposition in suppositions {
        let steps = steps(began, supposition, &scenario, &specs)?;
        scenario.script.extend(steps);
    }

    let report = Simulation::new(&scenario, records).run();
    let stale = report.status.as_ref().is_none_or(|status| status.stale);
    let shown: BTreeMap<_, _> = report
        .status
        .iter()
        .flat_map(|status| &status.services)
        .map(|service| (&service.name, service))
        .collect();
    let outlook = |name: &ServiceName| {
        let real = report.hosts.get(name).cloned().unwrap_or_default();
        let (hosts, state, reason) = match shown.get(name).filter(|_| !stale) {
            Some(shown) => {
                let up = shown.instances.iter().filter_map(|instance| {
                    let host = instance.host.clone()?;
                    // A degraded one may run whole, and only lack a copy of its data.
                    let is_whole = instance.state == State::Degraded && real.contains(&host);
                    (instance.state == State::Up || is_whole).then_some(host)
                });
                let up: Vec<_> = up.collect();
                (
                    if shown.state == State::Blocked { real } else { up },
                    shown.state,
                    shown.reason.clone(),
                )
            }
            None => (
                real.clone(),
                if real.is_empty() { State::Blocked } else { State::Up },
                "the cluster would have no quorum".to_owned(),
            ),
        };
        let downtime =
            report.downtime.get(name).copied().unwrap_or_default().as_millis() as f64 / 1000.0;
        let mut instances = shown.get(name).into_iter().flat_map(|shown| &shown.instances);
        let primary = instances.find(|instance| instance.role == Some(InstanceRole::Primary));
        Outlook {
            name: name.clone(),
            primary: primary
                .and_then(|primary| primary.host.clone())
                .filter(|host| hosts.contains(host)),
            downtime_seconds: (!hosts.is_empty()).then_some(downtime),
            hosts,
            state,
            reason,
        }
    };
    let names: BTreeSet<_> =
        specs.own_services().map(|service| &service.name).chain(shown.keys().copied()).collect();
    let since = |entry: &Entry| Entry {
        seconds: ((entry.seconds - began.0.as_secs_f64()) * 1000.0).round() / 1000.0,
        ..entry.clone()
    };
    let timeline = report.timeline.iter().map(since).filter(|entry| entry.seconds >= 0.0).collect();
    let refusals = report.timeline.iter().filter_map(|entry| entry.text.strip_prefix("refused: "));
    let refusals = refusals.map(str::to_owned).collect();
    Ok(Forecast { services: names.into_iter().map(outlook).collect(), timeline, refusals })
}

/// Gives a service that only reserves capacity a process to run, so that it can fail and be down.
/// The service becomes flex, so that it still needs no proof to move.
fn embody(spec: &mut Spec) {
    if let Spec::Service(service @ Service { machine: None, .. }) = spec
        && service.resources.is_empty()
    {
        let body = serde_json::json!({"name": "room", "process": {"command": ["hold"]}});
        service.resources.extend(serde_json::from_value::<Resource>(body));
        if service.topology == Topology::Failover {
            service.topology = Topology::Flex;
            (service.takeover, service.stop_failure) = Default::default();
        }
    }
}

fn from_files(scenario: &mut Scenario, mut specs: Vec<Spec>) -> Result<Records, Error> {
    drover_model::HostNames::from_iter([]).respell_specs(&mut specs)?;
    let all: Specs = specs.iter().cloned().collect();
    let validation_errors = all.validation_errors();
    if !validation_errors.is_empty() {
        return Err(Error::invalid(validation_errors));
    }
    let mentioned = all.services.values().flat_map(|service| {
        service.placement.hosts.iter().chain(service.status.iter().flat_map(|status| &status.hosts))
    });
    scenario.hosts = all
        .hosts
        .keys()
        .chain(mentioned)
        .filter(|host| all.hosts.get(*host).is_none_or(|host| !host.agentless && !host.status.lost))
        .map(|host| (host.clone(), Role::Agent))
        .collect();
    scenario
        .hosts
        .insert(CONTROLLER.parse().map_err(|why| ErrorKind::Failed.because(why))?, Role::Witness);
    for spec in &mut specs {
        let Spec::Service(Service { status: Some(status), placement, .. }) = spec else { continue };
        status.hosts.retain(|host| scenario.hosts.contains_key(host));
        // The simulated agent finds every copy fit, so the real one's verdict becomes a rule.
        if let Some(scores) = &status.scores {
            let unfit =
                all.hosts.keys().filter(|host| scores.get(*host).is_none_or(|score| *score < 0));
            let never: BTreeSet<_> = unfit.chain(&placement.never_primary).cloned().collect();
            placement.never_primary = never.into_iter().collect();
        }
    }
    scenario.specs = specs;
    let mut records = genesis::records(scenario);
    // What runs by a file's `status` was started, even if that took a command.
    for (key, record) in &mut records {
        if let (Key::Instance(id), Record::Instance(instance)) = (key, record) {
            instance.resume = all.services[&id.service].orchestrate != Orchestrate::Ha;
        }
    }
    records.extend(all.services.values().filter_map(failures_of));
    Ok(records)
}

/// The record of the failures that a service's `status` lists.
fn failures_of(service: &Service) -> Option<(Key, Record)> {
    let hosts = Some(&service.status.as_ref()?.failed_on).filter(|hosts| !hosts.is_empty())?;
    let resource = service.resources.first()?.name.clone();
    let failure = Failure::new("its `status` says so");
    let fault = drover_model::Fault { resource, action: Action::Start, failure };
    let mark = HostFailure::new(Epoch::default(), fault, false);
    let host_failures = hosts.iter().map(|host| (host.clone(), mark.clone())).collect();
    let state = ServiceState { host_failures, ..ServiceState::default() };
    Some((Key::Service(service.name.clone()), Record::Service(state)))
}

fn steps(
    at: Span,
    supposition: Supposition,
    scenario: &Scenario,
    specs: &Specs,
) -> Result<Vec<Step>, Error> {
    let known = drover_model::HostNames::from_iter(scenario.hosts.keys());
    let on = |host: &HostName, fault| {
        let host = Some(Target::Named(known.find(host.as_str())?.clone()));
        Ok::<_, Error>(Step { host, ..Step::new(at, fault) })
    };
    match supposition {
        Supposition::Lose { level, name } => {
            if level == "host"
                && specs.hosts.values().any(|host| host.agentless && host.name.as_str() == name)
            {
                return Err(ErrorKind::BadInput
                    .because(format!("{name} is agentless, so nothing would be done for it"))
                    .help("`drover check` says whether its machines would find room"));
            }
            let name = match known.candidates(&name)[..] {
                [host] if level == "host" => host.to_string(),
                _ => name,
            };
            let domain = |host: &'_ HostName| match level.as_str() {
                "host" => Some(host.to_string()),
                level => specs.hosts.get(host)?.location.get(level).cloned(),
            };
            let lost: Vec<_> =
                scenario.hosts.keys().filter(|host| domain(host).as_ref() == Some(&name)).collect();
            if lost.is_empty() {
                let known: Vec<_> = scenario.hosts.keys().filter_map(domain).collect();
                return Err(Error::not_found(&level, &name, known.iter().map(String::as_str))
                    .or_help("name one to lose, as in host=h1 or rack=r1"));
            }
            lost.into_iter().map(|host| on(host, Fault::Destroy)).collect()
        }
        Supposition::Cut { host, peer } => {
            let peer =
                peer.map(|peer| on(&peer, Fault::Cut)).transpose()?.and_then(|step| step.host);
            Ok(vec![Step { peer, ..on(&host, Fault::Cut)? }])
        }
        Supposition::Fail(service) if specs.own_service(&service).is_none() => Err(Error::unknown(
            "service",
            service.as_str(),
            specs.services.keys().map(ServiceName::as_str),
        )),
        Supposition::Fail(service) => {
            let faults = [
                Fault::Driver { action: Action::Start, conduct: Conduct::Fail },
                Fault::CrashService,
            ];
            Ok(faults
                .map(|fault| Step {
                    host: Some(Target::Holder),
                    service: Some(service.clone()),
                    ..Step::new(at, fault)
                })
                .into())
        }
        Supposition::Apply(mut specs) => {
            known.respell_specs(&mut specs)?;
            specs.iter_mut().for_each(embody);
            Ok(vec![Step::new(at, Fault::Command(Operation::apply(specs)))])
        }
    }
}
