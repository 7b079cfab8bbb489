//! The cluster's answers as text for a person.

mod changes;
mod jobs;

use std::collections::BTreeSet;

use anstyle::Style;
use drover_model::{
    Endpoint, Event, Extent, HostFault, HostFit, HostName, HostState, HostStatus, InstanceRole,
    InstanceStatus, Readiness, ServiceName, ServiceStatus, State, Status, Summary, VolumeClaim,
    Why, listed, printable, word,
};
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub use self::changes::*;
pub use self::jobs::*;
use crate::out::{BAD, BUSY, Cell, FAINT, GOOD, cell, styled, table};

pub fn state(state: State) -> Cell {
    styled(word(&state), state_style(state))
}

fn state_style(state: State) -> Style {
    match state {
        State::Up => GOOD,
        State::Stopped => FAINT,
        State::Failed | State::Blocked => BAD,
        State::Unknown
        | State::Degraded
        | State::Starting
        | State::Stopping
        | State::Recovering => BUSY,
    }
}

pub fn time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S%.3f").to_string()
}

pub fn seconds(seconds: f64) -> String {
    match seconds as u64 {
        0..60 => format!("{seconds:.1}s"),
        whole @ 60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole % 3600 / 60),
    }
}

const LONGEST_CELL: usize = 140;

/// Cuts a text between words, so that it fits a line of a table.
pub fn shortened(text: &str) -> String {
    cut(text, LONGEST_CELL)
}

/// A long reason must not crowd out the remarks, which say what it does not.
fn reason_with(reason: &str, remarks: &str) -> String {
    if reason.is_empty() || remarks.is_empty() {
        return shortened(&format!("{reason}{remarks}"));
    }
    let room = LONGEST_CELL.saturating_sub(reason.len()).max(LONGEST_CELL / 3);
    format!("{}; {}", shortened(reason), cut(remarks, room))
}

/// Leaves out the middle, as a reason begins with what has failed and ends with the cause.
fn cut(text: &str, longest: usize) -> String {
    if text.len() <= longest {
        return text.into();
    }
    let start = &text[..text.floor_char_boundary(longest * 2 / 3)];
    let end = &text[text.ceil_char_boundary(text.len() - longest / 3)..];
    let start = start.rsplit_once(' ').map_or(start, |(words, _)| words);
    format!("{start} ... {}", end.split_once(' ').map_or(end, |(_, words)| words))
}

fn optional(value: Option<impl ToString>) -> Cell {
    cell(value.map_or("-".to_owned(), |value| value.to_string()))
}

/// The hosts that hold a grant of the service.
fn holders(service: &ServiceStatus) -> BTreeSet<&HostName> {
    service
        .instances
        .iter()
        .filter(|instance| instance.epoch.is_some())
        .filter_map(|instance| instance.host.as_ref())
        .collect()
}

fn whereabouts(service: &ServiceStatus) -> String {
    let is_primary = |host| {
        service.instances.iter().any(|instance| {
            instance.role == Some(InstanceRole::Primary) && instance.host.as_ref() == Some(host)
        })
    };
    listed(
        holders(service).into_iter().map(|host| {
            if is_primary(host) { format!("{host} (primary)") } else { host.to_string() }
        }),
    )
}

/// The problems of a service that its state does not show.
fn remarks(summary: &Summary) -> Vec<String> {
    let failures = summary
        .failures
        .iter()
        .map(|host_fault| format!("{} failed on {}", host_fault.fault.action, host_fault.host));
    let standby = summary
        .standby
        .iter()
        .filter(|instance| !matches!(instance.state, State::Up | State::Stopped));
    let standby = listed(standby.filter_map(|instance| instance.host.as_ref()));
    failures
        .chain((!standby.is_empty()).then(|| format!("standby is not up on {standby}")))
        .chain(
            (summary.provisioned == Some(Extent::Mixed)).then(|| "partly provisioned".to_owned()),
        )
        .chain((summary.optimal == Some(false)).then(|| "not on its preferred hosts".to_owned()))
        .collect()
}

fn summary(summary: &Summary) -> String {
    let answer = |yes| if yes { "yes" } else { "no" }.to_owned();
    let facts = [
        ("availability", summary.availability.map(|level| word(&level))),
        ("health", summary.health.map(|level| word(&level))),
        ("frozen", summary.freeze.map(|extent| word(&extent))),
        ("provisioned", summary.provisioned.map(|extent| word(&extent))),
        ("optimal", summary.optimal.map(answer)),
        ("target", summary.target.clone()),
    ];
    match listed(facts.into_iter().filter_map(|(name, value)| Some(format!("{name}: {}", value?))))
    {
        line if line.is_empty() => line,
        line => format!("{FAINT}{line}{FAINT:#}\n"),
    }
}

pub fn status(status: &Status) -> String {
    let Status { cluster, hosts, services, warnings, freezes, .. } = status;
    let hosts_up = hosts.iter().filter(|host| host.state == HostState::Up).count();
    let services_up = services.iter().filter(|service| service.state == State::Up).count();
    let mut text = match &cluster.leader {
        Some(leader) => format!(
            "{hosts_up} of {} hosts up, {services_up} of {} services up; {leader} leads\n\n",
            hosts.len(),
            services.len()
        ),
        None => format!(
            "{BAD}No quorum.{BAD:#} This is only what this host knows, and may be stale.\n\n"
        ),
    };
    let host = |host: &HostStatus| {
        let style = match host.state {
            HostState::Up => GOOD,
            HostState::Lost | HostState::Fenced => BAD,
            HostState::Restarting | HostState::Silent | HostState::Fencing => BUSY,
        };
        [
            cell(&host.name),
            styled(host_state(host), style),
            cell(word(&host.role)),
            cell(listed(&host.addresses)),
            cell(listed(&host.fence)),
        ]
    };
    text += &table(["HOST", "STATE", "ROLE", "ADDRESS", "FENCE"], hosts.iter().map(host));
    let service = |service: &ServiceStatus| {
        let up = service.instances.iter().filter(|instance| instance.state == State::Up).count();
        let frozen = match service.summary.freeze {
            Some(Extent::Mixed) => " (partly frozen)",
            freeze if service.frozen || freeze == Some(Extent::Yes) => " (frozen)",
            _ => "",
        };
        let state = styled(word(&service.state) + frozen, state_style(service.state));
        let count = cell(format!("{up}/{}", service.instances.len()));
        let failover = match &service.failover {
            Some(Readiness { ready: true, .. }) => styled("ready", GOOD),
            Some(_) => styled("not ready", BUSY),
            None => cell(""),
        };
        let remarks = remarks(&service.summary);
        let obstacles = service.failover.iter().flat_map(|readiness| &readiness.obstacles);
        let remarks = Vec::from_iter(remarks.iter().chain(obstacles).map(String::as_str));
        [
            cell(&service.name),
            state,
            count,
            cell(whereabouts(service)),
            failover,
            cell(reason_with(&service.reason, &remarks.join("; "))),
        ]
    };
    if !services.is_empty() {
        text += &format!(
            "\n{}",
            table(
                ["SERVICE", "STATE", "UP", "HOSTS", "FAILOVER", "WHY"],
                services.iter().map(service)
            )
        );
    }
    text += &copies(services);
    text += if warnings.is_empty() && freezes.is_empty() { "" } else { "\n" };
    text.extend(
        freezes
            .iter()
            .map(|frozen| printable(&format!("{} is {}", frozen.scope, frozen.freeze)) + "\n"),
    );
    text.extend(warnings.iter().map(|text| warning(text) + "\n"));
    text
}

/// The copies that report their positions.
fn copies(services: &[ServiceStatus]) -> String {
    let replicated = services
        .iter()
        .filter(|service| service.instances.iter().any(|instance| instance.position.is_some()));
    let rows = replicated.flat_map(|service| {
        service.instances.iter().map(|instance| {
            [
                cell(&service.name),
                optional(instance.host.as_ref()),
                optional(instance.role.as_ref().map(word)),
                state(instance.state),
                optional(instance.position.map(|position| position.term)),
                optional(instance.lag),
            ]
        })
    });
    match Vec::from_iter(rows) {
        rows if rows.is_empty() => String::new(),
        rows => format!(
            "\n{}",
            table(["COPY OF", "HOST", "ROLE", "STATE", "TIMELINE", "LAG"], rows.into_iter())
        ),
    }
}

pub fn endpoints(endpoints: &[Endpoint]) -> String {
    let row = |endpoint: &Endpoint| {
        [
            cell(&endpoint.host),
            cell(endpoint.address),
            optional(endpoint.port),
            optional(endpoint.role.as_ref().map(word)),
            if endpoint.ready { styled("yes", GOOD) } else { styled("no", BUSY) },
        ]
    };
    table(["HOST", "ADDRESS", "PORT", "ROLE", "READY"], endpoints.iter().map(row))
}

pub fn warning(text: &str) -> String {
    format!("{BUSY}warning:{BUSY:#} {}", printable(text))
}

pub fn instances<'a>(
    instances: impl IntoIterator<Item = (&'a ServiceName, &'a InstanceStatus)>,
) -> String {
    let row = |(service, instance): (_, &InstanceStatus)| {
        [
            cell(service),
            cell(instance.number),
            optional(instance.host.as_ref()),
            styled(
                word(&instance.state)
                    + &instance.role.map(|role| format!(" ({})", word(&role))).unwrap_or_default(),
                state_style(instance.state),
            ),
            optional(instance.epoch),
            cell(instance.restarts),
            cell(&instance.reason),
        ]
    };
    table(
        ["SERVICE", "#", "HOST", "STATE", "EPOCH", "RESTARTS", "WHY"],
        instances.into_iter().map(row),
    )
}

pub fn event(event: &Event) -> String {
    format!("{FAINT}{}{FAINT:#}  {}\n", time(event.time), printable(&event.text))
}

pub fn fits(hosts: &[HostFit], here: &BTreeSet<&HostName>) -> String {
    let row = |fit: &HostFit| {
        let verdict = match here.contains(&fit.host) {
            true => cell("holds it"),
            false if fit.refusals.is_empty() => styled("can take it", GOOD),
            false => cell("cannot"),
        };
        let costs = fit.costs.iter().map(|cost| format!("soft: {cost}"));
        let why: Vec<_> = fit
            .refusals
            .iter()
            .cloned()
            .chain(costs)
            .chain(fit.unfit.iter().map(|why| format!("not promotable: {why}")))
            .collect();
        [cell(&fit.host), verdict, cell(why.join("; ")), cell(fit.remedies.join("; "))]
    };
    table(["HOST", "FIT", "WHY", "TO LIFT IT"], hosts.iter().map(row))
}

pub fn why(why: &Why) -> String {
    let Why { service, hosts, failures, events, .. } = why;
    let style = state_style(service.state);
    let here = holders(service);
    let mut text = format!("{} is {style}{}{style:#}", service.name, word(&service.state));
    text.extend(
        (service.state == State::Up && !here.is_empty())
            .then(|| format!(" on {}", whereabouts(service))),
    );
    text.extend(service.frozen.then_some(", and frozen"));
    text.extend((!service.reason.is_empty()).then(|| format!(": {}", printable(&service.reason))));
    text += "\n";
    text += &summary(&service.summary);
    let obstacles = service.failover.iter().flat_map(|readiness| &readiness.obstacles);
    text.extend(
        obstacles.map(|obstacle| format!("It would not fail over: {}\n", printable(obstacle))),
    );
    if !service.summary.standby.is_empty() {
        let row = |instance: &InstanceStatus| {
            [optional(instance.host.as_ref()), state(instance.state), cell(&instance.reason)]
        };
        text += &format!(
            "\n{}",
            table(["STANDBY", "STATE", "WHY"], service.summary.standby.iter().map(row))
        );
    }
    if service.instances.len() > 1 {
        text += &format!(
            "\n{}",
            instances(service.instances.iter().map(|instance| (&service.name, instance)))
        );
    }
    text += &format!("\n{}", fits(hosts, &here));
    for HostFault { host, fault } in failures {
        let code = fault
            .failure
            .exit_code
            .filter(|code| !fault.failure.summary.contains(&format!("code {code}")))
            .map(|code| format!(" (exit code {code})"))
            .unwrap_or_default();
        text += &format!("\nOn {host}, {}{code}\n", printable(&fault.to_string()));
        text.extend(fault.failure.stderr.lines().map(|line| format!("  | {}\n", printable(line))));
    }
    text += if events.is_empty() { "" } else { "\n" };
    text.extend(events.iter().map(event));
    text
}

pub fn volumes(claims: &[(VolumeClaim, Vec<HostName>)]) -> String {
    let row = |(volume_claim, hosts): &(VolumeClaim, Vec<_>)| {
        [
            cell(&volume_claim.volume),
            cell(&volume_claim.pool),
            optional(volume_claim.size),
            optional(volume_claim.service.as_ref()),
            cell(listed(hosts)),
        ]
    };
    table(["VOLUME", "POOL", "SIZE", "CLAIMED BY", "HOSTS"], claims.iter().map(row))
}

pub fn host_state(host: &HostStatus) -> String {
    word(&host.state)
        + &host.cordon.map(|cordon| format!(" ({})", word(&cordon))).unwrap_or_default()
        + if host.frozen { " (frozen)" } else { "" }
        + if host.failed_checks.sickness() > 0 { " (sick)" } else { "" }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_reason_keeps_its_cause() {
        let reason = format!("it cannot follow: {}No space left on device", "étape: ".repeat(30));
        let short = super::shortened(&reason);
        assert!(
            short.starts_with("it cannot follow: ") && short.ends_with(" No space left on device")
        );
        assert!(short.len() < 150, "{short}");
    }
}
