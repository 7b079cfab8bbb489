//! The steps of a job, and what each is called.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Action, Ask, Boot, Cordon, Epoch, Fault, Freeze, HookName, HookPhase, HostName, HostOp,
    HostTask, InstanceId, Operation, ProcedureStep, QueueState, Role, Scope, ServiceName, Span,
    is_default, listed, printable, word,
};

/// One idempotent part of a job. It changes the desired state, or awaits the loop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", tag = "step")]
pub enum Step {
    Set {
        service: ServiceName,
        to: Setting,
    },
    AwaitUp {
        services: Vec<ServiceName>,
    },
    AwaitStopped {
        services: Vec<ServiceName>,
    },
    /// Restarts, as its `rollout` allows, the instances granted up to that epoch.
    Restart {
        service: ServiceName,
        through: Epoch,
        /// Only the instance of this number.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        instance: Option<u32>,
    },
    #[serde(rename = "book")]
    Assign {
        instance: InstanceId,
        host: HostName,
        /// The instances that a rule takes along.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        with: Vec<(InstanceId, HostName)>,
    },
    AwaitArrival {
        instance: InstanceId,
        host: HostName,
    },
    /// Makes that host's replica the next primary.
    Choose {
        service: ServiceName,
        host: HostName,
        force: bool,
    },
    /// Takes that host's copies of the service's mirrored volumes for the only current ones.
    TrustCopy {
        service: ServiceName,
        host: HostName,
    },
    /// Asks the instances granted up to that epoch, and waits until they have done it.
    Ask {
        service: ServiceName,
        instance: Option<u32>,
        ask: Ask,
        through: Epoch,
    },
    /// Provisions or unprovisions, host by host, the instances from that number up.
    #[serde(rename = "errands")]
    AwaitProvisioning {
        service: ServiceName,
        action: Action,
        from: u32,
    },
    Rename {
        from: ServiceName,
        to: ServiceName,
    },
    Remove {
        services: Vec<ServiceName>,
    },
    /// Stops that grant, and counts the fault against its host.
    Fail {
        instance: InstanceId,
        epoch: Epoch,
        fault: Fault,
    },
    Abort {
        service: ServiceName,
    },
    /// With no freeze, it thaws.
    Freeze {
        scope: Scope,
        freeze: Option<Freeze>,
    },
    HandOver {
        host: HostName,
        /// The boot that is about to end, if it is for a shutdown. A later one is left alone.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        boot: Option<Boot>,
    },
    /// Fails once the host's count of failed attempts reaches `give_up_at`.
    Fence {
        host: HostName,
        give_up_at: u32,
    },
    ConfirmOff {
        host: HostName,
    },
    EndHold,
    SuspendLeases {
        suspend: bool,
    },
    AwaitLeases,
    /// Restarts or reloads the outdated instances, as each service's `rollout` allows.
    Roll {
        services: Vec<ServiceName>,
        /// Those that are rolled back if they turn out unhealthy.
        #[serde(default, skip_serializing_if = "is_default")]
        back: Vec<ServiceName>,
        /// The grants that run their new images already.
        #[serde(default, skip_serializing_if = "is_default")]
        current: Vec<Epoch>,
    },
    /// With no hosts, it runs on the leader.
    Hook {
        hook: HookName,
        phase: HookPhase,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        hosts: Option<Vec<HostName>>,
    },
    /// Submits a child, and waits for it.
    Submit {
        operation: Box<Operation>,
    },
    /// Submits a child for each host, as many at once as can be down together.
    #[serde(rename = "tour")]
    RollingHostOp {
        hosts: Vec<HostName>,
        #[serde(rename = "visit")]
        host_op: HostOp,
    },
    /// Waits until the host may go down, and keeps new work off it.
    Gate {
        host: HostName,
        #[serde(rename = "visit")]
        host_op: HostOp,
    },
    /// For a reboot, it ends once the host is up in another boot than this.
    Run {
        host: HostName,
        #[serde(rename = "visit")]
        host_op: HostOp,
        boot: Option<Boot>,
    },
    /// Lets the host take work again.
    Readmit {
        host: HostName,
    },
    /// Waits for the services that a host had, but not for instances that other absent hosts hold.
    AwaitReturn {
        services: Vec<ServiceName>,
    },
    Hold {
        ttl: Span,
    },
    Queue {
        state: QueueState,
    },
    #[serde(rename = "upkeep")]
    HostTask {
        host: HostName,
        task: HostTask,
    },
    /// The same on each control host, or on each other host, one after another.
    Sweep {
        controls: bool,
        task: HostTask,
        /// It leaves out the hosts that are lost.
        force: bool,
    },
    /// Fails unless the host can be done without. With no `aside`, that is all.
    #[serde(rename = "set_aside")]
    Cordon {
        host: HostName,
        #[serde(rename = "aside")]
        cordon: Option<Cordon>,
        force: bool,
    },
    #[serde(rename = "recall")]
    Uncordon {
        host: HostName,
    },
    /// Lets the host fetch the keys of a control host.
    Nominate {
        host: HostName,
        role: Role,
    },
    /// Gives it the role, once the store can bear that.
    #[serde(rename = "seat")]
    SetRole {
        host: HostName,
        role: Role,
    },
    #[serde(rename = "expel")]
    RemoveHost {
        host: HostName,
    },
    /// Ends once the host is up in another boot than this.
    AwaitBoot {
        host: HostName,
        boot: Option<Boot>,
    },
    #[serde(rename = "duty")]
    ProcedureStep(ProcedureStep),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Started,
    Stopped,
    Frozen,
    Thawed,
    Cleared,
    Shutdown,
    Provisioned,
    Unprovisioned,
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set { service, to: Setting::Cleared } => {
                write!(out, "forget the failures of {service}")
            }
            Self::Set { service, to: Setting::Provisioned } => {
                write!(out, "let {service} be provisioned as it starts")
            }
            Self::Set { service, to: Setting::Shutdown } => {
                write!(out, "mark {service} as shut down")
            }
            Self::Set { service, to } => write!(out, "mark {service} as {}", word(to)),
            Self::AwaitUp { services } | Self::AwaitReturn { services } => {
                write!(out, "wait for {} to be up", listed(services))
            }
            Self::AwaitStopped { services } => write!(out, "wait for {} to stop", listed(services)),
            Self::Restart { service, instance: Some(number), .. } => {
                write!(out, "restart {}", service.instance(*number))
            }
            Self::Restart { service, .. } => {
                write!(out, "restart {service}, batch by batch")
            }
            Self::Assign { instance, host, with } => {
                let all =
                    [(instance, host)].into_iter().chain(with.iter().map(|(id, host)| (id, host)));
                write!(
                    out,
                    "assign {}",
                    listed(all.map(|(id, host)| format!("{} to {host}", id.service)))
                )
            }
            Self::Choose { service, host, .. } => {
                write!(out, "choose {host} as the primary of {service}")
            }
            Self::TrustCopy { service, host } => {
                write!(out, "take the data of {service} on {host} for current")
            }
            Self::Ask { service, ask, .. } => match ask {
                Ask::Start(resource) => write!(out, "start {resource} of {service}"),
                Ask::Stop(resource) => write!(out, "stop {resource} of {service}"),
                Ask::Restart(resource) => write!(out, "restart {resource} of {service}"),
                Ask::Reload(resource) => write!(out, "reload {resource} of {service}"),
                Ask::Reseed(resource) => {
                    write!(out, "copy {resource} of {service} afresh from the primary")
                }
                Ask::Run(resource) => write!(out, "begin a run of {resource} of {service}"),
                Ask::Retry => write!(out, "try the failed resources of {service} again"),
                Ask::Resume => write!(out, "start the resources of {service} that are down"),
                Ask::Notify(_) => write!(out, "notify {service}"),
            },
            Self::AwaitProvisioning { service, action, from: 0 } => {
                write!(out, "{action} {service} on each of its hosts")
            }
            Self::AwaitProvisioning { service, action, from } => {
                write!(out, "{action} the instances of {service} from number {from} up")
            }
            Self::Rename { from, to } => write!(out, "rename {from} to {to}"),
            Self::Remove { services } => write!(out, "delete {}", listed(services)),
            Self::Fail { instance, fault, .. } => write!(out, "stop {instance}, as {fault}"),
            Self::Abort { service } => write!(out, "drop what {service} has yet to reach"),
            Self::Freeze { scope, freeze: Some(_) } => write!(out, "mark {scope} as frozen"),
            Self::Freeze { scope, freeze: None } => write!(out, "mark {scope} as thawed"),
            Self::HandOver { host, .. } => write!(out, "move or stop all that runs on {host}"),
            Self::AwaitArrival { instance, host } if instance.part == crate::Part::Primary => {
                write!(out, "demote {} and promote it on {host}", instance.service)
            }
            Self::AwaitArrival { instance, host } => {
                write!(out, "stop {} and start it on {host}", instance.service)
            }
            Self::Fence { host, .. } => write!(out, "switch {host} off and verify it"),
            Self::ConfirmOff { host } => write!(out, "record that {host} is off"),
            Self::SuspendLeases { suspend: true } => out.write_str("mark leases as suspended"),
            Self::SuspendLeases { suspend: false } => out.write_str("mark leases as in force"),
            Self::AwaitLeases => out.write_str("wait for every host's guard to follow"),
            Self::EndHold => out.write_str("end the hold on fencing"),
            Self::Roll { services, .. } => write!(out, "roll out {}", listed(services)),
            Self::Hook { hook, phase, hosts } => {
                let place = hosts.as_ref().map_or("the leader".into(), listed);
                write!(out, "run the {}-hook {hook} on {place}", word(phase))
            }
            Self::Submit { operation } => match &**operation {
                Operation::Reimage(reimage) => {
                    write!(
                        out,
                        "upgrade {} to {}",
                        reimage.service,
                        listed(reimage.images.values())
                    )
                }
                other => write!(out, "run {} {}", other.kind(), listed(other.objects())),
            },
            Self::RollingHostOp { hosts, host_op } => {
                let verb = if host_op.reboot { "reboot" } else { "run the command on" };
                write!(out, "{verb} {}, at most {} at a time", listed(hosts), host_op.batch)
            }
            Self::Gate { host, .. } => write!(out, "wait until {host} may go down"),
            Self::Run { host, boot: Some(_), .. } => write!(out, "reboot {host} and wait for it"),
            Self::Run { host, .. } => write!(out, "run the command on {host}"),
            Self::Readmit { host } | Self::Uncordon { host } => {
                write!(out, "let {host} take work again")
            }
            Self::HostTask { host, task } => task.describe(host, out),
            Self::Sweep { controls: true, task, .. } => task.describe(&"each control host", out),
            Self::Sweep { task, .. } => task.describe(&"each agent", out),
            Self::Cordon { host, cordon: None, .. } => {
                write!(out, "check that {host} may go down")
            }
            Self::Cordon { host, cordon: Some(Cordon::Drained), .. } => {
                write!(out, "mark {host} as drained")
            }
            Self::Cordon { host, .. } => write!(out, "put {host} in maintenance"),
            Self::Nominate { host, .. } => write!(out, "let {host} fetch the cluster's keys"),
            Self::SetRole { host, role } => write!(out, "give {host} the role {}", word(role)),
            Self::RemoveHost { host } => write!(out, "remove {host}, and refuse its certificate"),
            Self::AwaitBoot { host, .. } => {
                write!(out, "wait for {host} to come back in a new boot")
            }
            Self::ProcedureStep(procedure_step) => out.write_str(&printable(&procedure_step.title)),
            Self::Hold { .. } => out.write_str("hold the locks until they are released"),
            Self::Queue { state } => write!(out, "mark the queue as {}", word(state)),
        }
    }
}
