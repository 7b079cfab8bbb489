//! The changes that are worth trying for each cause of a miss, the least costly first.
//!
//! None is offered for being plausible: `mend` tries each in the simulator.

use std::collections::BTreeSet;

use drover_core::protocol::Key;
use drover_model::{
    Cluster, FenceKind, FenceMethod, Group, GroupRule, Host, HostName, HostStanding, Orchestrate,
    ReasonCode, Replicas, Role, Service, Span, Spec, StopFailure, Topology, Value, Watchdog,
};

use super::change::{Change, ManualStep};
use super::situation::{Situation, fresh};
use crate::Cause;
use crate::rehearsal::{Domain, device_name, needs_provisioning};
use crate::report::some_of;

/// Gives alternatives, of which the first that helps is taken.
type Remedy = fn(&Situation<'_>) -> Vec<Change>;

pub const ALL: [Remedy; 24] = [
    thaw,
    orchestrate,
    repair_devices,
    provision,
    separate_outlets,
    spread_voters,
    wait_for_devices,
    share_reservations,
    move_devices,
    fence_on_failed_stop,
    share_storage,
    unpin,
    move_mirror,
    label_hosts,
    keep_apart,
    add_replica,
    give_up_on_devices_sooner,
    ask_bmcs_last,
    drop_delays,
    shorten_watchdogs,
    detect_sooner,
    add_watchdogs,
    evict_lesser,
    add_hosts,
];

/// Of those that differ only in a host.
const MOST_ALTERNATIVES: usize = 6;
const WATCHDOG: &str = "{watchdog: {device: /dev/watchdog}}";
const WATCHDOG_TIMEOUT: Span = Span::seconds(5);
const NO_ROOM: [ReasonCode; 9] = [
    ReasonCode::NoHost,
    ReasonCode::NoCopyLeft,
    ReasonCode::HostAway,
    ReasonCode::AwaitsHost,
    ReasonCode::AwaitsDependencies,
    ReasonCode::AbsentDependency,
    ReasonCode::NoSuccessor,
    ReasonCode::NoCompleteCopy,
    ReasonCode::FailedEverywhere,
];

fn watchdog() -> FenceMethod {
    FenceMethod::Watchdog {
        watchdog: Watchdog { device: "/dev/watchdog".into(), timeout: WATCHDOG_TIMEOUT },
    }
}

fn lacks_room(cause: Cause) -> bool {
    matches!(
        cause,
        Cause::DependencyDown | Cause::BelowMinimum | Cause::CannotCommit | Cause::Refused
    ) || matches!(cause, Cause::Status(code) if NO_ROOM.contains(&code) || code == ReasonCode::AwaitsScore)
}

fn lacks_proof(cause: Cause) -> bool {
    matches!(cause, Cause::Status(ReasonCode::NoProof | ReasonCode::Fencing | ReasonCode::Deposing))
}

fn by_hand(summary: &str, step: ManualStep, is_worth_trying: bool) -> Vec<Change> {
    Vec::from_iter(is_worth_trying.then(|| Change {
        summary: summary.to_owned(),
        edits: Vec::new(),
        manual_steps: vec![step],
    }))
}

fn devices_mut(host: &mut Host) -> impl Iterator<Item = &mut drover_model::FenceDevice> {
    host.fence.iter_mut().flat_map(|method| match method {
        FenceMethod::Device(device) => std::slice::from_mut(device),
        FenceMethod::All { all } => all,
        FenceMethod::Watchdog { .. } => &mut [],
    })
}

fn thaw(now: &Situation<'_>) -> Vec<Change> {
    let is_frozen =
        now.rehearsal.sim().store.records.keys().any(|key| matches!(key, Key::Freeze(_)));
    by_hand(
        "end the freezes that `drover status` lists",
        ManualStep::Thaw,
        is_frozen && now.has(|_| true),
    )
}

fn repair_devices(now: &Situation<'_>) -> Vec<Change> {
    let is_broken =
        now.rehearsal.sim().machines.iter().any(|machine| !machine.member.device_faults.is_empty());
    by_hand(
        "repair the fence devices that `drover doctor` names",
        ManualStep::RepairDevices,
        is_broken && now.has(|_| true),
    )
}

fn provision(now: &Situation<'_>) -> Vec<Change> {
    let services = now.services(lacks_room).into_iter().filter(|spec| needs_provisioning(spec));
    let names = Vec::from_iter(services.map(|spec| &spec.name));
    by_hand(
        &format!("run `drover provision` for {}", some_of(&names)),
        ManualStep::Provision,
        !names.is_empty(),
    )
}

fn orchestrate(now: &Situation<'_>) -> Vec<Change> {
    now.edit_services(
        |_| true,
        |spec| spec.orchestrate = Orchestrate::Ha,
        |names| format!("give {names} `orchestrate: ha`"),
    )
}

fn fence_on_failed_stop(now: &Situation<'_>) -> Vec<Change> {
    let edit = |spec: &mut Service| {
        if spec.topology != Topology::Span && spec.topology != Topology::Flex {
            spec.stop_failure = StopFailure::Fence;
        }
    };
    now.edit_services(
        |cause| cause == Cause::Status(ReasonCode::StopFailed),
        edit,
        |names| format!("give {names} `stop_failure: fence`"),
    )
}

/// Has three or five hosts vote, no two of them in one domain.
fn spread_voters(now: &Situation<'_>) -> Vec<Change> {
    let lacks_quorum = now.has(|cause| cause == Cause::Status(ReasonCode::NoQuorum));
    let has_voters = now.hosts().any(|(_, role)| role.votes());
    let counts = [3, 5].into_iter().filter(|_| lacks_quorum && has_voters);
    counts.filter_map(|count| with_voters(now, count)).collect()
}

fn with_voters(now: &Situation<'_>, count: usize) -> Option<Change> {
    let levels = now.levels();
    let apart = |host: Host| {
        let location =
            levels.iter().map(|level| (level.clone(), format!("{level}-of-{}", host.name)));
        Host { location: location.collect(), ..host }
    };
    let own_place = levels.first().map(|level| format!("a {level} of its own"));
    let mut hosts: Vec<_> = now.hosts().collect();
    hosts.sort_by_key(|(_, role)| {
        [Role::Control, Role::Witness, Role::Agent].iter().position(|first| first == role)
    });
    let mut voters = Vec::<Host>::new();
    let mut steps = Vec::new();
    for (host, role) in hosts {
        let shares = |other: &Host| {
            levels.iter().any(|level| {
                host.location.get(level).is_some_and(|own| other.location.get(level) == Some(own))
            })
        };
        let name = &host.name;
        let (words, host, role) = match (role, voters.iter().any(shares)) {
            (Role::Witness, true) => (
                Some(format!("move the witness {name} to {}", own_place.as_ref()?)),
                apart(host),
                role,
            ),
            (Role::Control, true) => {
                (Some(format!("run `drover host demote {name}`")), host, Role::Agent)
            }
            (Role::Agent, false) if voters.len() < count => {
                (Some(format!("run `drover host promote {name}`")), host, Role::Control)
            }
            _ => (None, host, role),
        };
        voters.extend(role.votes().then(|| host.clone()));
        steps.extend(words.map(|words| (words, host, role)));
    }
    while voters.len() < count {
        let taken = || {
            now.specs()
                .hosts
                .keys()
                .chain(now.rehearsal.sim().ids.keys())
                .chain(voters.iter().map(|host| &host.name))
        };
        let host = apart(Host::named(
            fresh("witness", |name| taken().any(|host| host.as_str() == name)).parse().ok()?,
        ));
        let place = own_place.as_ref().map(|place| format!(" in {place}")).unwrap_or_default();
        steps.push((format!("add the witness {}{place}", host.name), host.clone(), Role::Witness));
        voters.push(host);
    }
    let summary = Vec::from_iter(steps.iter().map(|(words, ..)| words.as_str())).join(", and ");
    let manual_steps =
        steps.iter().map(|(_, host, role)| ManualStep::Role(host.name.clone(), *role)).collect();
    let specs = steps.iter().cloned().map(|(_, host, role)| {
        Spec::Host(Host { status: HostStanding { role: Some(role), lost: false }, ..host })
    });
    Some(Change { manual_steps, ..now.change(specs, |_| summary.clone())? })
}

/// Takes each host's last fence method out of the domains that fail with its other paths.
fn move_devices(now: &Situation<'_>) -> Vec<Change> {
    let hosts: Vec<_> = now.workers().collect();
    let has_hosts = |level: &String| hosts.iter().any(|host| host.location.contains_key(level));
    let levels: BTreeSet<_> = now
        .domains(lacks_proof)
        .into_iter()
        .map(|domain| &domain.level)
        .filter(|level| *level != "host")
        .collect();
    let in_level = |level: &String| {
        let domain = now.fresh_domain(level);
        // A host's power has to be switched where the host is, but a disk or a network can be elsewhere.
        let is_moved = |device: &drover_model::FenceDevice| {
            device.location.contains_key(level)
                && (device.kind() != FenceKind::Power || !has_hosts(level))
        };
        let lasts = hosts.iter().flat_map(|host| {
            let last = host.fence.iter().rfind(|method| !method.devices().is_empty());
            last.into_iter()
                .flat_map(FenceMethod::devices)
                .filter(|device| is_moved(device))
                .map(|device| device_name(&host.name, device))
        });
        let names = Vec::from_iter(BTreeSet::from_iter(lasts));
        let edit = |host: &mut Host| {
            let name = host.name.clone();
            for device in
                devices_mut(host).filter(|device| names.contains(&device_name(&name, device)))
            {
                device.location.insert(level.clone(), domain.clone());
            }
        };
        now.edit_hosts(edit, |_| {
            format!("move the fence device {} to a {level} of its own", some_of(&names))
        })
    };
    levels.into_iter().filter_map(in_level).collect()
}

fn add_watchdogs(now: &Situation<'_>) -> Vec<Change> {
    // sbd holds the watchdog itself.
    let add = |host: &mut Host| {
        let has_sbd = devices_mut(host).any(|device| device.kind() == FenceKind::PoisonPill);
        host.fence.extend((host.watchdog().is_none() && !has_sbd).then(watchdog));
    };
    let summary = |names: &str| format!("add `{WATCHDOG}` to the `fence` of {names}");
    let is_worth_trying = now.has(|cause| lacks_proof(cause) || cause == Cause::TooSlow);
    let where_none =
        now.edit_hosts(|host| host.fence.extend(host.fence.is_empty().then(watchdog)), summary);
    where_none.into_iter().chain(now.edit_hosts(add, summary)).filter(|_| is_worth_trying).collect()
}

fn give_up_on_devices_sooner(now: &Situation<'_>) -> Vec<Change> {
    const TIMEOUT: Span = Span::seconds(10);
    let edit = |host: &mut Host| {
        let has_another =
            host.fence.iter().filter(|method| !method.devices().is_empty()).count() > 1;
        let first = devices_mut(host)
            .next()
            .filter(|device| has_another && device.is_bmc() && device.timeout() > TIMEOUT.0);
        first.into_iter().for_each(|device| device.timeout = Some(TIMEOUT));
    };
    let summary = |names: &str| {
        format!(
            "give the BMC of {names} `timeout: {TIMEOUT}`, so that the next method is tried sooner"
        )
    };
    now.edit_hosts(edit, summary)
        .into_iter()
        .filter(|_| now.has(|cause| cause == Cause::TooSlow))
        .collect()
}

fn ask_bmcs_last(now: &Situation<'_>) -> Vec<Change> {
    let rank = |method: &FenceMethod| {
        (method.devices().is_empty(), method.devices().iter().any(|device| device.is_bmc()))
    };
    let summary = |names: &str| format!("put the BMC of {names} after the other fence devices");
    let change = now.edit_hosts(|host| host.fence.sort_by_key(rank), summary);
    change.into_iter().filter(|_| now.has(|cause| cause == Cause::TooSlow)).collect()
}

fn drop_delays(now: &Situation<'_>) -> Vec<Change> {
    let edit =
        |host: &mut Host| devices_mut(host).for_each(|device| _ = device.params.remove("delay"));
    let change =
        now.edit_hosts(edit, |names| format!("drop the `delay` from the `fence` of {names}"));
    change.into_iter().filter(|_| now.has(|cause| cause == Cause::TooSlow)).collect()
}

fn shorten_watchdogs(now: &Situation<'_>) -> Vec<Change> {
    let edit = |host: &mut Host| {
        for method in &mut host.fence {
            if let FenceMethod::Watchdog { watchdog } = method {
                watchdog.timeout = watchdog.timeout.min(WATCHDOG_TIMEOUT);
            }
        }
    };
    let summary =
        |names: &str| format!("give the watchdog of {names} `timeout: {WATCHDOG_TIMEOUT}`");
    let change = now.edit_hosts(edit, summary);
    change.into_iter().filter(|_| now.has(|cause| cause == Cause::TooSlow)).collect()
}

/// Leaves an outlet that several hosts name to the first of them.
fn separate_outlets(now: &Situation<'_>) -> Vec<Change> {
    let shared = now.specs().shared_outlets();
    let edit = |host: &mut Host| {
        let name = host.name.clone();
        let is_another = |hosts: &BTreeSet<&HostName>| hosts.first() != Some(&&name);
        for device in
            devices_mut(host).filter(|device| shared.get(&device.id()).is_some_and(is_another))
        {
            let (keys, value) = if device.is_bmc() {
                (["ip", "ipaddr"], format!("bmc-of-{name}"))
            } else {
                (["plug", "port"], format!("outlet-of-{name}"))
            };
            let naming = device.params.iter_mut().filter(|(key, _)| keys.contains(&key.as_str()));
            naming.for_each(|(_, old)| *old = Value::Text(value.as_str().into()));
        }
    };
    let summary =
        |names: &str| format!("have the `fence` of {names} name an outlet or a BMC of its own");
    now.edit_hosts(edit, summary).into_iter().collect()
}

fn wait_for_devices(now: &Situation<'_>) -> Vec<Change> {
    let edit = |host: &mut Host| {
        let devices = devices_mut(host).filter(|device| !device.is_bmc());
        devices.for_each(|device| device.timeout = None);
    };
    let change = now
        .edit_hosts(edit, |names| format!("drop the short `timeout` from the `fence` of {names}"));
    change.into_iter().filter(|_| now.has(lacks_proof)).collect()
}

/// Gives each voter a reservation, without which it can take no other host's away.
fn share_reservations(now: &Situation<'_>) -> Vec<Change> {
    let reservation = |host: &Host| {
        let mut devices = host.fence.iter().flat_map(FenceMethod::devices);
        devices
            .find(|device| device.kind() == FenceKind::Path && device.params.contains_key("key"))
            .cloned()
    };
    let Some(model) =
        now.workers().find_map(|host| reservation(&host)).filter(|_| now.has(lacks_proof))
    else {
        return Vec::new();
    };
    let lacking = now.hosts().filter(|(host, role)| role.votes() && reservation(host).is_none());
    let given = lacking.map(|(mut host, _)| {
        let mut device = model.clone();
        let key = format!("{:08x}", drover_model::digest(host.name.as_str().as_bytes()) as u32);
        device.params.extend(serde_json::from_value(key.into()).map(|key| ("key".into(), key)));
        host.fence.insert(0, FenceMethod::Device(device));
        Spec::Host(host)
    });
    Vec::from_iter(now.change(given, |names| {
        format!("give {names} the disks, and {} with a key of its own", model.name())
    }))
}

/// Has another host keep the second copy of a mirrored volume.
fn move_mirror(now: &Situation<'_>) -> Vec<Change> {
    let is_mirrored =
        |spec: &Service| spec.volumes().any(|volume| now.specs().mirror_pool(volume).is_some());
    let to = |host: Host| {
        let edit = |spec: &mut Service| {
            if is_mirrored(spec) && !spec.placement.hosts.contains(&host.name) {
                spec.placement.hosts.truncate(1);
                spec.placement.hosts.push(host.name.clone());
            }
        };
        now.edit_services(lacks_room, edit, |names| {
            format!("mirror {names} to {} instead", host.name)
        })
    };
    now.workers().flat_map(to).take(MOST_ALTERNATIVES).collect()
}

/// Gives one more host the labels that the services ask for.
fn label_hosts(now: &Situation<'_>) -> Vec<Change> {
    let services = now.services(lacks_room);
    let sizes = services.iter().filter_map(|spec| now.specs().sizes.get(spec.size.as_ref()?));
    let of_sizes = sizes.flat_map(|size| &size.labels);
    let wanted: Vec<_> =
        services.iter().flat_map(|spec| &spec.placement.labels).chain(of_sizes).collect();
    let words = some_of(&Vec::from_iter(BTreeSet::from_iter(
        wanted.iter().map(|(key, value)| format!("`{key}: {value}`")),
    )));
    let labelled = |mut host: Host| {
        host.labels.extend(wanted.iter().map(|(key, value)| ((*key).clone(), (*value).clone())));
        now.change([Spec::Host(host)], |name| {
            format!("make {name} fit for the label {words}, and give it that")
        })
    };
    now.workers().filter_map(labelled).take(MOST_ALTERNATIVES).collect()
}

/// Goes back to the default times, if the Cluster has longer ones.
fn detect_sooner(now: &Situation<'_>) -> Vec<Change> {
    let mut cluster = now.specs().cluster.clone();
    let fail_after = cluster.fail_after().min(Cluster::default().fail_after());
    let mut keys = Vec::new();
    for (key, value, usual) in [
        ("fail_after", &mut cluster.fail_after, fail_after),
        ("lease", &mut cluster.lease, fail_after * 3),
    ] {
        if value.is_some_and(|given| given.0 > usual) {
            *value = Some(Span(usual));
            keys.push(format!("`{key}: {}`", Span(usual)));
        }
    }
    let change = now
        .change([Spec::Cluster(cluster)], |_| format!("give the Cluster {}", keys.join(" and ")));
    change.into_iter().filter(|_| now.has(|cause| cause == Cause::TooSlow)).collect()
}

fn share_storage(now: &Situation<'_>) -> Vec<Change> {
    let specs = now.specs();
    let pools = |services: Vec<&Service>| {
        let volumes = services.into_iter().flat_map(Service::volumes);
        let names: BTreeSet<_> =
            volumes.filter_map(|name| Some(&specs.volumes.get(name)?.pool)).collect();
        names
            .into_iter()
            .filter_map(|name| specs.pools.get(name))
            .filter(|pool| pool.drbd.is_none())
            .cloned()
    };
    let mut tied = now.services(|cause| cause == Cause::LocalData || lacks_room(cause));
    tied.retain(|spec| crate::rehearsal::has_local_data(specs, spec));
    let shared = pools(tied).map(|pool| Spec::Pool(drover_model::Pool { shared: true, ..pool }));
    let spread = pools(now.services(|cause| cause == Cause::StorageLost))
        .map(|pool| Spec::Pool(drover_model::Pool { location: Default::default(), ..pool }));
    let changes = [
        now.change(shared, |names| format!("put the pool {names} on storage that every host sees, and mark it `shared`")),
        now.change(spread, |names| format!("put the pool {names} on storage that no single domain takes down, and drop its `location`")),
    ];
    changes.into_iter().flatten().collect()
}

/// Lets the services run on more of the hosts that there are.
fn unpin(now: &Situation<'_>) -> Vec<Change> {
    let hosts: Vec<_> = now.workers().map(|host| host.name).collect();
    let is_mirrored =
        |spec: &Service| spec.volumes().any(|volume| now.specs().mirror_pool(volume).is_some());
    let widen = |spec: &mut Service| {
        let listed = &spec.placement.hosts;
        let is_open =
            |host: &&HostName| !listed.contains(host) && !spec.placement.dr_hosts.contains(host);
        if !listed.is_empty()
            && !is_mirrored(spec)
            && !crate::rehearsal::has_local_data(now.specs(), spec)
        {
            let more: Vec<_> = hosts.iter().filter(is_open).cloned().collect();
            spec.placement.hosts.extend(more);
        }
    };
    let free = |spec: &mut Service| {
        spec.after
            .iter_mut()
            .for_each(|after| _ = after.host.take_if(|host| host.as_str() != "localhost"))
    };
    let promote = |spec: &mut Service| {
        spec.placement.never_primary.clear();
    };
    let fail_over_to_dr = |spec: &mut Service| {
        let dr_hosts = std::mem::take(&mut spec.placement.dr_hosts);
        if !spec.placement.hosts.is_empty() {
            spec.placement.hosts.extend(dr_hosts);
        }
    };
    let changes = [
        now.edit_services(lacks_room, free, |names| {
            format!("name no host in the `after` of {names}")
        }),
        now.edit_services(
            |cause| needs_copies(cause) || lacks_proof(cause),
            widen,
            |names| format!("add the other hosts to the `placement.hosts` of {names}"),
        ),
        now.edit_services(lacks_room, promote, |names| {
            format!("drop the `never_primary` of {names}")
        }),
        now.edit_services(lacks_room, fail_over_to_dr, |names| {
            format!("move the `dr_hosts` of {names}, which need a command, to `placement.hosts`")
        }),
        now.edit_services(
            lacks_room,
            |spec| spec.placement.primary_rule = None,
            |names| format!("drop the `primary_where` of {names}, or have another host meet it"),
        ),
        now.edit_services(
            lacks_room,
            |spec| spec.placement.rule = None,
            |names| format!("drop the `where` of {names}, or have another host meet it"),
        ),
    ];
    changes.into_iter().flatten().collect()
}

fn needs_copies(cause: Cause) -> bool {
    lacks_room(cause)
        || cause == Cause::TooSlow
        || cause == Cause::Status(ReasonCode::Deposing)
        || cause == Cause::Status(ReasonCode::AwaitsPositions)
}

/// Keeps the copies of each service out of one domain.
fn keep_apart(now: &Situation<'_>) -> Vec<Change> {
    let services = now.services(|cause| needs_copies(cause) || lacks_proof(cause));
    let in_level = |level: String| {
        let groups = services
            .iter()
            .filter(|spec| spec.topology != Topology::Span && spec.target() > 1)
            .filter_map(|spec| {
                let name = format!("{}-across-{level}s", spec.name.as_str().replace('/', "-"))
                    .parse()
                    .ok()?;
                let members = vec![spec.name.as_str().parse().ok()?];
                Some(Spec::Group(Group {
                    name,
                    rule: GroupRule::Apart,
                    level: level.clone(),
                    members,
                    weight: None,
                    reservation: None,
                }))
            });
        now.change(groups, |names| {
            format!(
                "keep the copies in different {level}s, with the Group {names} and `rule: apart`"
            )
        })
    };
    now.levels().into_iter().filter_map(in_level).collect()
}

fn add_replica(now: &Situation<'_>) -> Vec<Change> {
    let add = |spec: &mut Service| {
        let enough = if spec.topology == Topology::Promotable { 3 } else { spec.minimum() + 1 };
        let may_grow = matches!(spec.topology, Topology::Flex | Topology::Promotable)
            && !crate::rehearsal::is_embodied(spec);
        let has_enough = spec.target() >= enough;
        match &mut spec.replicas {
            _ if !may_grow || has_enough => {}
            Some(Replicas::Range { target, max, .. }) => {
                (*target, *max) = (enough, enough.max(*max))
            }
            replicas => *replicas = Some(Replicas::Exactly(enough)),
        }
    };
    now.edit_services(
        |cause| needs_copies(cause) || lacks_proof(cause),
        add,
        |names| format!("give {names} more `replicas`"),
    )
}

/// Lets the services that lack room take it from those of a lower priority.
fn evict_lesser(now: &Situation<'_>) -> Vec<Change> {
    let highest = now.services(lacks_room).iter().map(|spec| spec.priority).max();
    let lesser = now.specs().own_services().filter(|spec| Some(spec.priority) < highest);
    let lesser = lesser.map(|spec| Spec::Service(Service { evictable: true, ..spec.clone() }));
    Vec::from_iter(now.change(lesser, |names| format!("give {names} `evictable: true`")))
}

/// Adds hosts like those that are lost, in a domain of their own.
fn add_hosts(now: &Situation<'_>) -> Vec<Change> {
    let specs = now.specs();
    let domains = now.domains(lacks_room);
    let lost = |domain: &&Domain| {
        Vec::from_iter(now.workers().filter(|host| domain.has_host(specs, &host.name)))
    };
    let mut models = domains.iter().map(lost).max_by_key(Vec::len).unwrap_or_default();
    if domains.is_empty() && now.has(lacks_room) {
        models.extend(now.workers().max_by_key(|host| host.capacity.clone()));
    }
    models.sort_by_key(|host| std::cmp::Reverse(host.capacity.clone()));
    let with = |models: &[Host]| {
        let mut new = Vec::<Host>::new();
        for model in models {
            let is_taken = |name: &str| {
                specs
                    .hosts
                    .keys()
                    .chain(new.iter().map(|host| &host.name))
                    .any(|host| host.as_str() == name)
            };
            let location = model
                .location
                .keys()
                .map(|level| (level.clone(), now.fresh_domain(level)))
                .collect();
            let facts =
                &now.rehearsal.sim().machines[now.rehearsal.sim().ids[&model.name]].member.facts;
            let known = facts
                .iter()
                .filter(|(_, amount)| amount.0 < u64::MAX)
                .map(|(name, amount)| (name.clone(), *amount));
            // The model's own fence devices would switch the model.
            let (fence, status) = (vec![watchdog()], Default::default());
            let capacity = known.chain(model.capacity.clone()).collect();
            new.push(Host {
                name: fresh("spare", is_taken).parse().ok()?,
                location,
                fence,
                status,
                capacity,
                disks: None,
                ..model.clone()
            });
        }
        let manual_steps =
            new.iter().map(|host| ManualStep::Role(host.name.clone(), Role::Agent)).collect();
        let like = some_of(&Vec::from_iter(models.iter().map(|model| &model.name)));
        let place =
            now.levels().first().map(|level| format!(" in another {level}")).unwrap_or_default();
        let names = some_of(&Vec::from_iter(new.iter().map(|host| host.name.clone())));
        let listed: Vec<_> = new.iter().map(|host| host.name.clone()).collect();
        let pinned = now.services(lacks_room).into_iter().filter(|spec| {
            spec.placement.hosts.iter().any(|host| models.iter().any(|model| model.name == *host))
        });
        let widened = pinned.cloned().map(|mut spec| {
            spec.placement.hosts.extend(listed.iter().cloned());
            Spec::Service(spec)
        });
        let change = now.change(new.into_iter().map(Spec::Host).chain(widened), |_| {
            format!("add {names}{place}, equipped like {like}, and with a watchdog")
        })?;
        Some(Change { manual_steps, ..change })
    };
    let counts = BTreeSet::from([1, models.len().div_ceil(2), models.len()]);
    counts
        .into_iter()
        .filter_map(|count| with(models.get(..count).filter(|models| !models.is_empty())?))
        .collect()
}
