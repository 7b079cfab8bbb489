//! Says what Ceph's own programs may ask of the cluster when they run on an agent.
//!
//! A mon's or a mgr's host can use `ceph orch`, and so may ask for all that `ceph orch` does. The
//! reconciler's host may only have the specs carried out, and an OSD's host only have its new OSD
//! deployed.

use drover_model::{
    Config, ConfigName, DiskTask, HostChange, HostName, Job, JobId, Operation, OperationKind,
    Procedure, ProcedureStep, SecretRef, ServiceName, Spec, SpecId, Specs,
};

use crate::render::GATE_HOOK;
use crate::state::{CephState, Daemon, NAMESPACE, RECORD, own};
use crate::task::{LOCK, Task};

/// An agent, with what the cluster knows of it.
pub struct Asker<'a> {
    pub host: &'a HostName,
    /// The procedure steps that the agent is running.
    pub steps: Vec<&'a ProcedureStep>,
    /// Whether the agent runs the given service.
    pub runs: &'a dyn Fn(&ServiceName) -> bool,
    /// Whether the given host is a control host.
    pub votes: &'a dyn Fn(&HostName) -> bool,
    pub job: &'a dyn Fn(JobId) -> Option<&'a Job>,
    pub specs: &'a Specs,
}

fn task_of(procedure_step: &ProcedureStep) -> Option<Task> {
    match &procedure_step.command[..] {
        [words @ .., task] if words == ["drover", "ceph", "task"] => {
            serde_json::from_str(task).ok()
        }
        _ => None,
    }
}

/// Whether the step is exactly the one that the task generates, apart from its hosts.
fn is_step_of(procedure_step: &ProcedureStep, task: &Task) -> bool {
    let made = task.procedure_step(&CephState::default(), &[]);
    made.is_ok_and(|made| {
        *procedure_step == ProcedureStep { hosts: procedure_step.hosts.clone(), ..made }
    })
}

impl Asker<'_> {
    pub fn may_ask(&self, operation: &Operation) -> bool {
        let is_modest = match operation {
            Operation::Procedure(procedure) => {
                self.is_the_reconcilers(procedure) || self.deploys_own_osd(procedure)
            }
            _ => false,
        };
        is_modest || (self.is_cephs(operation) && self.orchestrates())
    }

    /// During a bootstrap or an adoption, a host is given the admin's key before it has a mon.
    fn orchestrates(&self) -> bool {
        let admin: Option<SecretRef> = own("cluster/admin").ok();
        let mut secrets =
            self.steps.iter().flat_map(|procedure_step| procedure_step.secrets.values());
        secrets.any(|secret| Some(secret) == admin.as_ref())
            || has_orchestrator(self.specs, self.host)
    }

    fn is_cephs(&self, operation: &Operation) -> bool {
        let is_ours = |id: &SpecId| match id {
            SpecId::Hook(name) => name.as_str() == GATE_HOOK,
            other => other.namespace() == Some(NAMESPACE),
        };
        match operation {
            Operation::Apply { specs, ownership: None } => {
                specs.iter().all(|spec| matches!(spec, Spec::Host(_)) || is_ours(&spec.id()))
            }
            Operation::Delete { .. }
            | Operation::Start { .. }
            | Operation::Stop { .. }
            | Operation::Restart { .. }
            | Operation::Clear { .. }
            | Operation::Resource { .. } => operation.objects().iter().all(is_ours),
            Operation::Procedure(procedure) => procedure.steps.iter().all(|procedure_step| {
                let mut secrets = procedure_step.secrets.values().map(|secret| secret.split().0);
                let adds_a_host =
                    procedure_step.command.iter().take(3).eq(["drover", "host", "add"]);
                (task_of(procedure_step).is_some() || adds_a_host)
                    && secrets.all(|name| is_ours(&SpecId::Secret(name)))
            }),
            Operation::Steer { job, .. } => {
                (self.job)(*job).is_some_and(|job| job.operation == OperationKind::Procedure)
            }
            Operation::Host { change, .. } => {
                use HostChange::{Addresses, Cordon, Label, OkToStop, Remove, Uncordon};
                matches!(
                    change,
                    Label(_)
                        | Addresses(_)
                        | OkToStop
                        | Cordon { .. }
                        | Uncordon(_)
                        | Remove { .. }
                )
            }
            Operation::Disk { task, .. } => matches!(task, DiskTask::Light { .. }),
            _ => false,
        }
    }

    fn is_the_reconcilers(&self, Procedure { lock, steps, .. }: &Procedure) -> bool {
        let [procedure_step] = &steps[..] else { return false };
        lock == LOCK
            && is_step_of(procedure_step, &Task::Converge)
            && procedure_step.hosts.iter().all(self.votes)
            && own("keeper").is_ok_and(|keeper| (self.runs)(&keeper))
    }

    /// Whether the procedure only deploys an OSD that this agent is making. Its steps are given the
    /// admin's key, so they must run on mon hosts, which have that key anyway.
    fn deploys_own_osd(&self, Procedure { lock, steps, .. }: &Procedure) -> bool {
        let Some(Task::Deploy(osd)) = steps.first().and_then(task_of) else { return false };
        let is_being_made = self.steps.iter().any(|procedure_step| {
            matches!(task_of(procedure_step), Some(Task::MakeOsd(layout)) if layout.service == osd.service)
        });
        let recorded =
            own(&osd.name()).ok().and_then(|name: ConfigName| self.specs.configs.get(&name));
        let tasks = Task::launch(&osd, true);
        let mons = hosts_of(self.specs, "mon");
        is_being_made
            && (osd.kind == "osd" && osd.host == *self.host && osd.id.parse::<u32>().is_ok())
            && recorded.and_then(daemon_in).is_none_or(|earlier| earlier.host == osd.host)
            && *lock == format!("{LOCK}.{}", self.host)
            && steps.len() == tasks.len()
            && steps.iter().zip(&tasks).all(|(procedure_step, task)| {
                is_step_of(procedure_step, task)
                    && procedure_step.hosts.iter().all(|host| mons.contains(host))
            })
    }
}

/// Whether the host has a mon or a mgr.
pub fn has_orchestrator(specs: &Specs, host: &HostName) -> bool {
    ["mon", "mgr"].iter().any(|kind| hosts_of(specs, kind).contains(host))
}

/// The hosts of the recorded daemons of a kind.
fn hosts_of(specs: &Specs, kind: &str) -> Vec<HostName> {
    let prefix = format!("{NAMESPACE}/{kind}.");
    let records = specs.configs.values().filter(|config| config.name.as_str().starts_with(&prefix));
    records.filter_map(daemon_in).map(|daemon| daemon.host).collect()
}

fn daemon_in(config: &Config) -> Option<Daemon> {
    serde_json::from_str(config.data.get(RECORD)?).ok()
}
