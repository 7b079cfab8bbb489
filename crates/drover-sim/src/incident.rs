//! Turns a stretch of a recording into a scenario, with the faults that its inputs speak of.
//!
//! A control host sees only effects. So a host that falls silent is taken to be cut off if the same
//! boot is heard again, and otherwise to have lost power.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_core::protocol::Moment;
use drover_core::recording::Stretch;
use drover_core::{Input, Up};
use drover_model::{Action, Boot, HostName, Span, Specs};

use crate::{Conduct, Fault, Scenario, Step, Target};

/// The time in which the scenario's cluster comes up, before the recorded time begins.
const LEAD_IN: Duration = Duration::from_secs(10);
const LEAD_OUT: Duration = Duration::from_secs(20);

fn span(time: Duration) -> Span {
    Span::millis(time.as_millis() as u64)
}

/// It begins with the cluster as it was at the first fault, or else at the last command. `None` if
/// the stretch has neither.
pub fn scenario_of(stretch: &Stretch) -> Option<Scenario> {
    let first = stretch.inputs().next()?.0;
    let (_, specs) = stretch.cluster(Moment::NEVER)?;
    let fail_after = specs.into_iter().collect::<Specs>().cluster.fail_after();
    let (mut script, end) = steps_in(stretch, first, fail_after);
    let fault = script.iter().find(|step| !step.is_command());
    let began = fault.or(script.last())?.at.0;
    let (hosts, mut specs) =
        stretch.cluster(first + began.saturating_sub(Duration::from_millis(1)))?;
    crate::secrets::add_missing(&mut specs);
    let is_known = |step: &Step| match &step.host {
        Some(Target::Named(host)) => hosts.contains_key(host),
        _ => true,
    };
    script.retain(|step| step.at.0 >= began && is_known(step));
    script.iter_mut().for_each(|step| step.at = span(LEAD_IN + step.at.0 - began));
    Some(Scenario {
        about: format!("What {} recorded from {} on.", stretch.host, stretch.began()),
        script,
        until: span(LEAD_IN + end - began + LEAD_OUT),
        ..Scenario::of(hosts, specs)
    })
}

/// The faults and the commands, timed from `first`, and the time of the last input.
fn steps_in(stretch: &Stretch, first: Moment, fail_after: Duration) -> (Vec<Step>, Duration) {
    let at = |time: Duration, fault| Step::new(span(time), fault);
    let mut script = Vec::new();
    let (hosts, _) = stretch.cluster(first).unwrap_or_default();
    let mut heard: BTreeMap<&HostName, (Duration, Option<&Boot>)> =
        hosts.keys().map(|host| (host, Default::default())).collect();
    let mut faults = BTreeMap::new();
    let mut store_down = None;
    let mut end = Duration::ZERO;
    for (now, input) in stretch.inputs() {
        end = now.since(first);
        match input {
            Input::Up { from, message: Up::Beat(beat), .. } => {
                let Some((last, boot)) = heard.insert(from, (end, Some(&beat.boot))) else {
                    continue;
                };
                let has_rebooted = boot.is_some_and(|boot| *boot != beat.boot);
                if has_rebooted || end - last > fail_after {
                    let fault =
                        if has_rebooted || boot.is_none() { Fault::PowerOff } else { Fault::Cut };
                    script
                        .push(Step { lasting: Some(span(end - last)), ..at(last, fault).on(from) });
                }
            }
            Input::Up { from, message: Up::Report(report), .. } => {
                for (epoch, seen) in report
                    .instances
                    .iter()
                    .filter_map(|(epoch, seen)| Some((epoch, seen.as_ref()?)))
                {
                    let Some(fault) = seen.fault.as_ref().filter(|fault| {
                        faults.insert(*epoch, (fault.action, seen.restarts))
                            != Some((fault.action, seen.restarts))
                    }) else {
                        continue;
                    };
                    let (time, fault, lasting) = match fault.action {
                        Action::Check => (end, Fault::CrashService, None),
                        action => (
                            end.saturating_sub(fail_after),
                            Fault::Driver { action, conduct: Conduct::Fail },
                            Some(span(fail_after)),
                        ),
                    };
                    script.push(Step {
                        service: Some(seen.service.clone()),
                        lasting,
                        ..at(time, fault).on(from)
                    });
                }
            }
            Input::Switched { host, attempt: Some(_), result: Err(_) } => {
                let since = heard.get(host).map_or(end, |(last, _)| *last);
                script.push(Step {
                    lasting: Some(span(end - since)),
                    ..at(since, Fault::Fence(Conduct::Fail)).on(host)
                });
            }
            Input::StoreHealth(Err(_)) => store_down = store_down.or(Some(end)),
            Input::StoreHealth(Ok(())) if let Some(since) = store_down.take() => {
                script
                    .push(Step { lasting: Some(span(end - since)), ..at(since, Fault::StoreDown) });
            }
            Input::Submit { submission, .. } => {
                let asked = submission.submission();
                let is_change = !asked.dry_run && !asked.operation.is_host_report();
                script.extend(is_change.then(|| at(end, Fault::Command(asked.operation.clone()))));
            }
            _ => {}
        }
    }
    let silent = heard.into_iter().filter(|(_, (last, _))| end - *last > fail_after);
    script.extend(silent.map(|(host, (last, _))| at(last, Fault::Destroy).on(host)));
    script.extend(store_down.map(|since| at(since, Fault::StoreDown)));
    script.sort_by_key(|step| step.at);
    (script, end)
}
