//! The rules of `doctor`. They judge what the daemon has gathered, and ask the cluster nothing.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Condition, Diagnosis, DoctorCheck as Check, DoctorFinding as Finding, Error, ErrorKind, Frozen,
    HostName, HostState, HostStatus, Obstacle, Readiness, Role, Scope, ServiceStatus, Status,
    Topology, listed, word,
};
use jiff::{SignedDuration, Timestamp};

use crate::schedule::Survival;

const MOST_SKEW: SignedDuration = SignedDuration::from_secs(1);
const EXPIRY_NOTICE_DAYS: i64 = 30;

/// A host's answer to the question of its condition.
pub struct HostAnswer {
    pub answer: Result<Condition, Error>,
    /// When the host was asked and when it had answered, by the asker's clock.
    pub between: [Timestamp; 2],
}

fn finding(check: Check, problem: impl ToString, remedy: impl ToString) -> Finding {
    Finding { check, problem: problem.to_string(), remedy: remedy.to_string() }
}

pub struct Examination {
    pub status: Status,
    pub conditions: BTreeMap<HostName, HostAnswer>,
    /// Absent without a quorum.
    pub survival: Option<Result<Survival, Error>>,
}

impl Examination {
    pub fn diagnose(&self) -> Diagnosis {
        let mut findings: Vec<_> = self
            .services()
            .chain(self.quorum())
            .chain(self.hosts_away())
            .chain(self.failed_checks())
            .chain(self.unfenced())
            .chain(self.fence_devices())
            .chain(self.room())
            .chain(self.freezes())
            .chain(self.certificates())
            .chain(self.damage())
            .chain(self.clocks())
            .chain(self.versions())
            .collect();
        findings.extend(self.failovers(&findings));
        Diagnosis { sound: findings.is_empty(), findings }
    }

    fn services(&self) -> impl Iterator<Item = Finding> {
        self.status.services.iter().filter_map(|ServiceStatus { name, reason, summary, .. }| {
            let problem = format!("{name} is {}: {reason}", word(&summary.trouble?));
            Some(finding(Check::Services, problem, format!("see `drover why {name}`")))
        })
    }

    /// The obstacles to failover in `status`, except those that a cluster-wide finding already
    /// covers.
    fn failovers(&self, told: &[Finding]) -> Vec<Finding> {
        let mut found = Vec::new();
        for ServiceStatus { name, failover, .. } in &self.status.services {
            let Some(Readiness { obstacles, causes, .. }) = failover else { continue };
            for (cause, obstacle) in causes.iter().zip(obstacles) {
                let (checks, remedy): (&[Check], _) = match cause {
                    Obstacle::Frozen => (&[Check::Freezes], format!("run `drover thaw {name}`")),
                    Obstacle::Orchestrate => (&[], "give it `orchestrate: ha`".to_owned()),
                    Obstacle::Successor | Obstacle::Standby => {
                        (&[], format!("`drover why {name}` says what each host lacks"))
                    }
                    Obstacle::Room => (&[Check::Room], "add a host or free some room".to_owned()),
                    Obstacle::Fencing => (
                        &[Check::Fencing, Check::FenceDevices],
                        "mend `fence` in the Host spec".to_owned(),
                    ),
                    Obstacle::Quorum => (&[Check::Quorum], "add control hosts".to_owned()),
                };
                if !told.iter().any(|finding| checks.contains(&finding.check)) {
                    let problem = format!("{name} would not fail over: {obstacle}");
                    found.push(finding(Check::Failover, problem, remedy));
                }
            }
        }
        found
    }

    fn answers(&self) -> impl Iterator<Item = (&HostName, &Condition)> {
        self.conditions.iter().filter_map(|(host, heard)| Some((host, heard.answer.as_ref().ok()?)))
    }

    fn quorum(&self) -> Option<Finding> {
        let voters = || self.status.hosts.iter().filter(|host| host.role.votes());
        let all = voters().count();
        let up = voters().filter(|host| host.state == HostState::Up).count();
        let add = "a witness will do: `drover token --role witness`";
        let (problem, remedy) = match all {
            _ if self.status.stale => (
                "there is no quorum, so nothing fails over".to_owned(),
                "bring back a majority of the control hosts".to_owned(),
            ),
            1 => (
                "there is one control host, and nothing fails over while it is down".to_owned(),
                format!("have three, with the store in etcd; for the third, {add}"),
            ),
            _ if all.is_multiple_of(2) => (
                format!("{all} control hosts survive no more losses than {} would", all - 1),
                format!("add one; {add}"),
            ),
            _ if up <= all / 2 + 1 => (
                format!(
                    "only {up} of {all} control hosts are up, so the next loss ends the quorum"
                ),
                "bring the others back, or replace them".to_owned(),
            ),
            _ => return None,
        };
        Some(finding(Check::Quorum, problem, remedy))
    }

    fn hosts_away(&self) -> impl Iterator<Item = Finding> {
        let in_service = self.status.hosts.iter().filter(|host| host.cordon.is_none());
        in_service.filter_map(|HostStatus { name, state, .. }| {
            let problem = match &self.conditions.get(name)?.answer {
                _ if *state != HostState::Up => format!("{name} is {}", word(state)),
                Err(error) if !lacks_the_route(error) => {
                    format!("{name} was not examined: {error}")
                }
                _ => return None,
            };
            Some(finding(
                Check::Hosts,
                problem,
                format!("see to the daemon and the network of {name}"),
            ))
        })
    }

    fn failed_checks(&self) -> impl Iterator<Item = Finding> {
        let up = self.status.hosts.iter().filter(|host| host.state == HostState::Up);
        up.flat_map(|HostStatus { name: host, failed_checks, .. }| {
            failed_checks.0.iter().map(move |(name, failed)| {
                let problem = format!("{host} fails its check {name}: {}", failed.why);
                let remedy = match failed.remedy.as_str() {
                    "" => "mend that, or change `checks` in its Host spec or the Cluster's",
                    remedy => remedy,
                };
                finding(Check::HostChecks, problem, remedy)
            })
        })
    }

    fn unfenced(&self) -> Option<Finding> {
        let workers = || self.status.hosts.iter().filter(|host| host.role != Role::Witness);
        let bare: Vec<_> =
            workers().filter(|host| host.fence.is_empty()).map(|host| &host.name).collect();
        // A primary that its replicas can depose needs no fencing.
        let needs_none = |service: &ServiceStatus| {
            let causes = service.failover.as_ref().map(|readiness| &readiness.causes);
            service.topology == Some(Topology::Promotable)
                && causes.is_some_and(|causes| !causes.contains(&Obstacle::Fencing))
        };
        let services = &self.status.services;
        let is_needless = !services.is_empty() && services.iter().all(needs_none);
        (workers().count() > 1 && !bare.is_empty() && !is_needless).then(|| {
            finding(
                Check::Fencing,
                format!("without fencing, a failover from {} would wait for you", listed(bare)),
                "give each a fence agent or a watchdog, under `fence` in its Host spec",
            )
        })
    }

    fn fence_devices(&self) -> Vec<Finding> {
        let mut found = Vec::new();
        for (asker, condition) in self.answers() {
            found.extend(condition.missing_agents.iter().map(|agent| {
                let problem = format!("{asker} lacks {agent}, and could not use it as the leader");
                finding(Check::FenceDevices, problem, "install it on every control host")
            }));
            for (host, failures) in &condition.failed_probes {
                found.extend(failures.iter().map(|why| {
                    let problem = format!("a fence device of {host} failed its probe: {why}");
                    let remedy =
                        format!("check the device, its `params` and the way to it from {asker}");
                    finding(Check::FenceDevices, problem, remedy)
                }));
            }
        }
        found
    }

    fn room(&self) -> Vec<Finding> {
        let unknown = |why: String| {
            let remedy = "run `drover check --lose host --time-limit 5m`";
            finding(Check::Room, format!("the spare room is not known: {why}"), remedy)
        };
        let survival = match &self.survival {
            Some(Ok(survival)) => survival,
            Some(Err(error)) => return vec![unknown(error.to_string())],
            None => return Vec::new(),
        };
        // More capacity would not help a primary without a successor, which has its own finding.
        let heirless = self.status.services.iter().filter(|service| {
            service.failover.iter().any(|check| check.causes.contains(&Obstacle::Successor))
        });
        let heirless: BTreeSet<_> = heirless.map(|service| &service.name).collect();
        let losses = survival.failures.iter().filter_map(|loss| {
            let stranded =
                listed(loss.stranded.iter().filter(|service| !heirless.contains(service)));
            let problem = format!("if {} is lost, no host can take {stranded}", loss.lose);
            let remedy =
                "add a host or free some room; `drover check --lose host` says what is short";
            (!stranded.is_empty()).then(|| finding(Check::Room, problem, remedy))
        });
        let untried = survival.unchecked;
        losses
            .chain((untried > 0).then(|| unknown(format!("{untried} hosts were not tried"))))
            .collect()
    }

    fn freezes(&self) -> impl Iterator<Item = Finding> {
        self.status.freezes.iter().filter_map(|Frozen { scope, .. }| {
            let (what, thaw) = match scope {
                Scope::Cluster => ("the cluster".to_owned(), "resume".to_owned()),
                Scope::Service(name) => (name.to_string(), format!("thaw {name}")),
                Scope::Host(_) | Scope::Instance(_) => return None,
            };
            let problem = format!("{what} is frozen, so there would be no failover");
            Some(finding(Check::Freezes, problem, format!("run `drover {thaw}`")))
        })
    }

    fn certificates(&self) -> impl Iterator<Item = Finding> {
        self.answers().flat_map(|(host, condition)| {
            let notice = SignedDuration::from_hours(24 * EXPIRY_NOTICE_DAYS);
            let ending = condition.certificates.iter();
            ending.filter(move |(_, end)| end.duration_since(condition.time) < notice).map(move |(file, end)| {
                finding(
                    Check::Certificates,
                    format!("{file} on {host} is good only until {end}"),
                    "replace it if you supplied it; if not, the daemon's log there says why it is not renewed",
                )
            })
        })
    }

    fn damage(&self) -> impl Iterator<Item = Finding> {
        self.answers().flat_map(|(host, condition)| {
            let tell = move |error: &Error| {
                finding(Check::Certificates, format!("on {host}, {error}"), &error.help)
            };
            condition.damage.iter().map(tell)
        })
    }

    fn clocks(&self) -> Vec<Finding> {
        // A host's clock has no offset if its time lies between our question and its answer.
        let offsets =
            self.conditions.iter().filter_map(|(host, HostAnswer { answer, between })| {
                let time = answer.as_ref().ok()?.time;
                Some((time.duration_since(time.max(between[0]).min(between[1])), host))
            });
        let mut offsets: Vec<_> = offsets.collect();
        offsets.sort();
        // Skew is measured against the median, since the wrong clock may be ours.
        let Some(&(usual, _)) = offsets.get(offsets.len() / 2) else { return Vec::new() };
        let skews = offsets.iter().map(|(offset, host)| (*offset - usual, host));
        let tell = |(skew, host): (SignedDuration, _)| {
            let way = if skew.is_negative() { "behind" } else { "ahead of" };
            finding(
                Check::Clocks,
                format!("the clock of {host} is {:.1}s {way} the others", skew.abs().as_secs_f64()),
                "run chrony or systemd-timesyncd there; tokens, certificates and logs go by it",
            )
        };
        skews.filter(|(skew, _)| skew.abs() > MOST_SKEW).map(tell).collect()
    }

    fn versions(&self) -> Option<Finding> {
        let mut versions = BTreeMap::<_, Vec<_>>::new();
        for (host, heard) in &self.conditions {
            match &heard.answer {
                Ok(condition) => versions.entry(condition.version.as_str()).or_default().push(host),
                Err(error) if lacks_the_route(error) => {
                    versions.entry("an older one").or_default().push(host)
                }
                Err(_) => {}
            }
        }
        let each =
            versions.iter().map(|(version, hosts)| format!("{version} on {}", listed(hosts)));
        let problem = format!("the versions differ: {}", each.collect::<Vec<_>>().join("; "));
        (versions.len() > 1)
            .then(|| finding(Check::Versions, problem, "finish with `drover upgrade self`"))
    }
}

fn lacks_the_route(error: &Error) -> bool {
    error.kind == ErrorKind::BadInput
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fenced control hosts that are up, and agree on everything.
    fn sound(count: usize) -> Examination {
        let names = (1..=count).map(|number| format!("h{number}").parse::<HostName>().unwrap());
        let host = |name| serde_json::json!({"name": name, "state": "up", "role": "control", "addresses": [], "fence": ["watchdog"]});
        let status = serde_json::json!({
            "cluster": {"quorum": true}, "stale": false, "services": [], "warnings": [],
            "hosts": names.clone().map(host).collect::<Vec<_>>(),
        });
        let heard = || HostAnswer {
            answer: Ok(Condition { version: "1.0".into(), ..Condition::default() }),
            between: [Timestamp::UNIX_EPOCH; 2],
        };
        let conditions = names.map(|name| (name, heard())).collect();
        Examination { status: serde_json::from_value(status).unwrap(), conditions, survival: None }
    }

    fn problems(examination: &Examination) -> Vec<String> {
        examination.diagnose().findings.into_iter().map(|finding| finding.problem).collect()
    }

    fn with_h1(change: impl FnOnce(&mut HostAnswer)) -> Vec<String> {
        let mut examination = sound(3);
        change(examination.conditions.values_mut().next().unwrap());
        problems(&examination)
    }

    fn second(count: i64) -> Timestamp {
        Timestamp::from_second(count).unwrap()
    }

    #[test]
    fn a_quorum_is_sound_when_it_is_odd_and_can_lose_one_more() {
        let is_sound = |count| problems(&sound(count)).is_empty();
        assert_eq!([1, 2, 3, 4, 5].map(is_sound), [false, false, true, false, true]);
        for (count, findings) in [(3, 2), (5, 1)] {
            let mut examination = sound(count);
            examination.status.hosts[0].state = HostState::Lost;
            assert_eq!(problems(&examination).len(), findings);
        }
    }

    #[test]
    fn a_skewed_clock_is_told_from_a_slow_answer() {
        let at = |time, between: [i64; 2]| {
            with_h1(|heard| {
                heard.between = between.map(second);
                heard.answer.as_mut().unwrap().time = second(time);
            })
        };
        assert_eq!(at(4, [0, 5]), [""; 0]);
        assert_eq!(at(9, [0, 5]), ["the clock of h1 is 4.0s ahead of the others"]);
        assert_eq!(at(-3, [0, 5]), ["the clock of h1 is 3.0s behind the others"]);
    }

    #[test]
    fn a_certificate_is_told_of_a_month_ahead() {
        let ending_in = |days: i64| {
            let certificates = [("tls/host.pem".to_owned(), second(days * 86_400))].into();
            with_h1(|heard| heard.answer.as_mut().unwrap().certificates = certificates)
        };
        assert_eq!(ending_in(31), [""; 0]);
        assert_eq!(ending_in(29), ["tls/host.pem on h1 is good only until 1970-01-30T00:00:00Z"]);
    }

    #[test]
    fn versions_are_compared_even_with_a_host_that_cannot_tell_its_own() {
        let newer = with_h1(|heard| heard.answer.as_mut().unwrap().version = "1.1".into());
        assert_eq!(newer, ["the versions differ: 1.0 on h2, h3; 1.1 on h1"]);
        let older =
            with_h1(|heard| heard.answer = Err(ErrorKind::BadInput.because("no such route")));
        assert_eq!(older, ["the versions differ: 1.0 on h2, h3; an older one on h1"]);
    }
}
