//! Draws hooks, gates and rollout policies, and bursts of jobs that are steered while leaders
//! crash.

use drover_model::{
    Claim, HostOp, JobId, JobOptions, JobState, Operation, Ownership, Prerequisite, QueueState,
    Span, Spec, SpecId, Steering,
};
use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::{Dice, parse};
use crate::machine::FIRST_SECOND;
use crate::{Cue, Fault, Step, Target};

impl Dice {
    /// Draws a hook. Operations that are needed for recovery never get one that always fails.
    pub(super) fn hook(&mut self, number: u32) -> Spec {
        let (phase, on, command) = match self.below(6) {
            0 => (
                "event",
                json!(["host.*", "service.failover", "config.changed"]),
                self.pick(&["pass", "flaky"]),
            ),
            1 => (
                self.pick(&["pre", "post"]),
                json!(["service.stop", "service.move"]),
                self.pick(&["fail", "hang"]),
            ),
            2 => (
                self.pick(&["pre", "post"]),
                json!(["spec.*", "service.scale", "service.move"]),
                "slow",
            ),
            _ => (self.pick(&["pre", "pre", "post"]), json!(["*"]), self.pick(&["pass", "flaky"])),
        };
        let run_on = if phase != "event" && self.chance(40) { "hosts" } else { "leader" };
        parse(
            json!({"kind": "Hook", "name": format!("k{number}"), "phase": phase, "on": on, "command": [command], "run_on": run_on, "timeout": "2s"}),
        )
    }

    pub(super) fn give_rollout(&mut self, spec: &mut Json) {
        spec["rollout"] = json!({"deadline": "5s", "healthy_for": "0s"});
        if self.has_jobs {
            spec["rollout"] = json!({"deadline": "5s", "canary": self.below(2), "batch": 1 + self.below(2),
                "healthy_for": self.pick(&["0s", "1s"]), "on_failure": self.pick(&["halt", "rollback"])});
            spec["ok_to_stop"] = json!(self.chance(40).then_some(["flaky"]));
        }
    }

    pub(super) fn burst(&mut self, at: u64) -> Vec<Step> {
        let mut steps: Vec<_> = (0..2 + self.below(4))
            .map(|index| {
                Step::new(Span::millis(at + u64::from(index * self.below(300))), self.job_fault())
            })
            .collect();
        if self.chance(50) {
            let crash = Step::new(
                Span::millis(at),
                self.pick(&[Fault::KillDaemon, Fault::KillDaemon, Fault::PowerOff]),
            );
            let when = Some(self.pick(&[Cue::Commit, Cue::Commit, Cue::Invoke]));
            let skip = self.below(12);
            steps.push(Step {
                when,
                skip,
                host: Some(Target::Actor),
                lasting: Some(self.span()),
                ..crash
            });
        }
        steps
    }

    fn job_fault(&mut self) -> Fault {
        let number = self.below(self.services.len() as u32);
        let host = self.host();
        let service = self.services[number as usize].name.clone();
        let earlier = JobId(1 + u64::from(self.below(8)));
        let operation = match self.below(20) {
            0..3 => return Fault::Steer(Steering::Cancel),
            3 => {
                return Fault::Steer(self.pick(&[
                    Steering::Priority(5),
                    Steering::Priority(-5),
                    Steering::Pause,
                    Steering::Resume,
                ]));
            }
            4 => Operation::Queue {
                state: self.pick(&[
                    QueueState::Open,
                    QueueState::Open,
                    QueueState::Paused,
                    QueueState::Draining,
                ]),
            },
            5 => Operation::Retry { job: earlier },
            6 | 7 => {
                let names = [
                    "x".into(),
                    "y".into(),
                    "cluster".into(),
                    format!("service/{service}"),
                    format!("host/{host}"),
                    "service/*".into(),
                ];
                let claims = (0..1 + self.below(2)).map(|_| Claim {
                    lock: parse(json!(self.pick(&names))),
                    exclusive: self.chance(70),
                });
                Operation::Lock { claims: claims.collect(), least: None, ttl: Span::seconds(2) }
            }
            8 => {
                let reboot = self.chance(60);
                let force = self.chance(50);
                let command = vec![if reboot { "reboot" } else { "flaky" }.into()];
                let batch = 1 + self.below(2);
                let host_op = HostOp {
                    command,
                    reboot,
                    force,
                    batch,
                    deadline: Span::seconds(8),
                    ..HostOp::default()
                };
                Operation::RollingHostOp { hosts: vec![host, self.host()], host_op }
            }
            9 => Operation::Rollback { service, to: None },
            10 => Operation::apply(vec![self.config()]),
            11 => Operation::apply(vec![Spec::Service(self.service(number))]),
            12..14 => {
                let other = parse(json!(format!("s{}", self.below(3))));
                let prune = self.chance(30).then_some(SpecId::Service(other));
                let owner = parse(json!(self.pick(&["a", "a", "b"])));
                let ownership =
                    Ownership { owner, prune: Vec::from_iter(prune), take_over: self.chance(50) };
                Operation::Apply {
                    specs: vec![Spec::Service(self.service(number))],
                    ownership: Some(ownership),
                }
            }
            _ => {
                let kind = self.pick(&[0, 2, 2, 3, 4, 4, 7]);
                self.command(kind, service)
            }
        };
        let ends = self.pick(&[
            vec![JobState::Done],
            vec![JobState::Done, JobState::Failed, JobState::Cancelled],
        ]);
        let after =
            self.chance(15).then_some(Prerequisite { job: earlier, ends }).into_iter().collect();
        let parent = self.chance(15).then(|| JobId(1 + u64::from(self.below(8))));
        let options = JobOptions {
            priority: self.pick(&[0, 0, 0, 1, -1]),
            after,
            parent,
            at: self
                .chance(10)
                .then(|| Timestamp::constant(FIRST_SECOND + i64::from(self.below(20)), 0)),
            lock_timeout: self.chance(15).then(|| Span::seconds(2)),
            ..JobOptions::default()
        };
        Fault::Submit { operation, dry_run: self.chance(8), options }
    }
}
