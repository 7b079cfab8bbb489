//! Why an instance is as it is, in the words that `status`, `why` and the events print.

use derive_more::Display;
use drover_model::{
    Action, Dependency, Fault, HostName, ReasonCode, ResourceName, ServiceName, State, VolumeName,
    listed,
};

use super::host::NoAccess;

/// What shows that a grant's holder no longer runs it.
#[derive(Clone, Debug, PartialEq, Display)]
pub enum Proof {
    #[display("its agent reported the stop")]
    Reported,
    #[display("the host rebooted, and its agent found nothing left running")]
    Rebooted,
    #[display("its lease ran out, and its agent reported the stop")]
    StoppedByLease,
    #[display("someone ran `stop --local`, and its agent reported the stop")]
    StoppedLocally,
    #[display("{_0}, and its agent reported the stop")]
    GaveUp(Fault),
    #[display("its agent reported the run done")]
    Done,
    #[display("{_0} confirmed the power off")]
    Power(String),
    #[display("{_0} left a poison pill, and the host has had time to reset itself")]
    PoisonPill(String),
    #[display("{_0} cut the host off from its storage")]
    Path(String),
    #[display("{_0} confirmed that the host is off")]
    Operator(String),
    #[display("its replicas on {} have left it, so it can acknowledge no write", listed(_0))]
    ReplicasLeft(Vec<HostName>),
    #[display("its lease ran out, and the watchdog has had time to reset the host")]
    Watchdog,
    #[display("its lease ran out, which is enough for `takeover: lease`")]
    Lease,
    #[display("the host is lost, and a service that is not exclusive needs no proof")]
    NotNeeded,
}

#[derive(Clone, Debug, PartialEq, Display)]
pub enum Reason {
    #[display("")]
    Healthy,
    #[display("{_0} is silent; it is not lost until a majority miss it for fail_after")]
    HostSilent(HostName),
    #[display(
        "it runs on {_0}, which its placement, its groups or its needs no longer allow, and no other host can take it"
    )]
    Misplaced(HostName),
    #[display("stopped by command")]
    Stopped,
    #[display("its spec has `disabled: true`")]
    Disabled,
    #[display("it is unprovisioned; `drover provision` would start it")]
    Unprovisioned,
    #[display("it was scaled down, and its data is kept")]
    Dormant,
    #[display("it has `orchestrate: no`, so only a command starts it")]
    Untold,
    #[display(
        "it has `orchestrate: start`, and {_0} is not a preferred host; run `drover start` or `drover giveback`"
    )]
    NotPreferred(HostName),
    #[display(
        "{_1}; it is out of restarts, and stays on {_0} as it cannot fail over. It will be tried again after retry_after, or now with `drover clear`"
    )]
    Exhausted(HostName, Fault),
    #[display(
        "{_1}; it is kept on {_0} to be inspected. `drover clear` tries again, and `drover stop` cleans up"
    )]
    KeptForInspection(HostName, Fault),
    #[display("{_1}; it is out of restarts on {_0}")]
    GivingUp(HostName, Fault),
    #[display("{_1}; its standby resources on {_0} are out of restarts, and it cannot fail over")]
    StandbyExhausted(HostName, Fault),
    #[display("the state of {} is unknown: {}", _0.resource, _0.failure.summary)]
    Unchecked(Fault),
    #[display("{_0} is silent, so its state there is unknown")]
    Unheard(HostName),
    #[display("the daemon of {_0} is away, so nothing checks it there")]
    Unwatched(HostName),
    #[display("the last run of {_0} failed on {_1}: {_2}")]
    RunFailed(ResourceName, HostName, String),
    #[display("it requires {_0}, which has failed on {_1}, and no other host can take it")]
    RequirementFailed(ServiceName, HostName),
    /// `is_last` is true when no other instance serves meanwhile.
    #[display("{departure} ({host}); this instance returns with it")]
    Cordon { host: HostName, departure: &'static str, is_last: bool },
    #[display("{_0} is away, and no other copy is up; this instance returns with its host")]
    NoCopyLeft(HostName),
    #[display("these optional resources are down: {}", listed(_0))]
    OptionalDown(Vec<ResourceName>),
    #[display(
        "the copy of {_0} on {_1} is outdated, so it cannot fail over until that has caught up"
    )]
    CopyOutdated(VolumeName, HostName),
    #[display("a command stopped {}; `drover start` undoes that", listed(_0))]
    Held(Vec<ResourceName>),
    #[display("waiting for its standby resources on {_0}")]
    AwaitsStandby(HostName),
    #[display("waiting for its turn")]
    AwaitsTurn,
    #[display("{_0} is under way on {_1}")]
    Provisioning(Action, HostName),
    #[display(
        "waiting for the agent to find a replica fit for promotion; `drover attribute ls` has the scores"
    )]
    AwaitsScore,
    #[display("no replica that is known to be current{} can be promoted. To promote another, and lose what it lacks, run `drover move SERVICE --to HOST --force`", if _0.is_empty() { String::new() } else { format!(" ({})", listed(_0)) })]
    NoSuccessor(Vec<HostName>),
    #[display(
        "the cluster was restored from an earlier state, so any replica may be stale. To promote one, run `drover move SERVICE --to HOST --force`"
    )]
    UnknownReplication,
    #[display("it does not follow the primary on {_0} yet")]
    Following(HostName),
    #[display("it cannot follow the primary on {_0}: {_1}")]
    CannotFollow(HostName, String),
    #[display("{_0} is lost and cannot be fenced; waiting for the replicas to leave it")]
    Deposing(HostName),
    #[display("waiting for the copies to say how far they have got")]
    AwaitsPositions,
    #[display("no copy that can be promoted is known to hold every acknowledged write{}. To promote one anyway, and lose what it lacks, run `drover move SERVICE --to HOST --force`", if _0.is_empty() { String::new() } else { format!("; waiting for {}", listed(_0)) })]
    NoCompleteCopy(Vec<HostName>),
    #[display(
        "it had data, but no copy has any now. If the data folder has changed, change it back. To begin an empty database, run `drover move SERVICE --to HOST --force`"
    )]
    NoData,
    #[display(
        "the data on {_0} and on {_1} belongs to different databases, and neither was touched; move one of the two away"
    )]
    DifferentData(HostName, HostName),
    #[display("{}; it runs on with the earlier file", _0.failure.with_last_line())]
    FileRejected(Fault),
    /// The flag is true for a start, and false for a stop.
    #[display("notifying the replicas")]
    Notifying(bool),
    #[display("waiting for the demotion on {_0}")]
    AwaitsDemotion(HostName),
    #[display("waiting for the other replicas to stop first")]
    AwaitsReplicas,
    #[display("it comes after {_0}, but {} has no instance there", _0.service)]
    AbsentDependency(Dependency),
    #[display("it comes after {_0}, which is stopped")]
    StoppedWith(ServiceName),
    #[display("it is frozen, so it is not started; `drover thaw` or `drover start` would start it")]
    Frozen,
    #[display("{_0}; it is frozen, so it is not restarted")]
    Failing(Fault),
    #[display(
        "{_0} is away, and it does not fail over by itself; `drover start` would start it elsewhere"
    )]
    LeftBehind(HostName),
    #[display("{_0} is away; this instance returns with it, unless it is replaced first")]
    HostAway(HostName),
    #[display("looking for copies that already run on {}", listed(_0))]
    Probing(Vec<HostName>),
    #[display("waiting to hear from {_0}, where it is assigned")]
    AwaitsHost(HostName),
    #[display("waiting for {_0} to tell what it runs")]
    AwaitsRecoveryReport(HostName),
    #[display("{_0} {_1}")]
    AwaitsUnfencing(HostName, NoAccess),
    #[display("choosing a host")]
    Placing,
    #[display("waiting for {} to be up", listed(_0))]
    AwaitsDependencies(Vec<ServiceName>),
    #[display("waiting for {_0} to stop and make way")]
    AwaitsLeaver(ServiceName),
    #[display("starting on {_0}")]
    Starting(HostName),
    #[display("waiting for {} to stop first", listed(_0))]
    AwaitsDependents(Vec<ServiceName>),
    #[display("stopping on {_0}: {_1}")]
    Stopping(HostName, String),
    #[display("no longer on {_0}: {_1}")]
    Released(HostName, Proof),
    #[display("{_1}; restarting on {_0}")]
    Restarting(HostName, Fault),
    #[display("{_0} is being fenced")]
    Fencing(HostName),
    #[display("{_0} is lost; waiting for its lease{} to run out", if *_1 { " and its watchdog" } else { "" })]
    AwaitsLease(HostName, bool),
    #[display("{_0}; it will be tried again after retry_after, or now with `drover clear`")]
    FailedEverywhere(String),
    #[display(
        "{_1}, and no host with the last copy can take it. `drover clear` lets it start on {_0}, without what that host lacks"
    )]
    NoCopyThere(HostName, String),
    #[display("no host can take it: {_0}")]
    NoHost(String),
    #[display("it comes after {_0}, which is scaled to zero")]
    EmptyDependency(ServiceName),
    #[display("it requires {_0}, which is stopped")]
    RequiresStopped(ServiceName),
    #[display(
        "it is stuck on {_0} ({_1}); Drover keeps trying. Remove the cause, or run `drover host fence {_0}`"
    )]
    Stuck(HostName, Fault),
    #[display(
        "{_0} is silent, and nothing can fail over until a majority of control hosts is back"
    )]
    NoQuorum(HostName),
    #[display("{_0} must stop first, but is frozen; run `drover stop {_0}`")]
    FrozenDependent(ServiceName),
    #[display("it may be running on each of {}; stop all but one by hand", listed(_0))]
    Copies(Vec<HostName>),
    #[display(
        "what it finds running on {_1} belongs to {_0}; delete one of the two, or keep this one off {_1}"
    )]
    OwnedBy(ServiceName, HostName),
    #[display(
        "{host} {doubt}. If you have made sure that {host} is off, run `drover host fence {host} --confirm`"
    )]
    NoProof { host: HostName, doubt: Doubt },
}

/// Why a host cannot be shown to be free of an instance.
#[derive(Clone, Debug, PartialEq, Display)]
pub enum Doubt {
    #[display("is lost and has no fence agent")]
    NoDevice,
    #[display(
        "cannot be fenced, as {_0} has said \"off\" while it ran, and has not said \"on\" since"
    )]
    Lied(String),
    #[display("cannot be fenced, as its fence agent switches nothing")]
    Inert,
    #[display("can only be cut off from its storage, which frees no address or mirrored volume")]
    OnlyPath,
    #[display("cannot be cut off from its storage, as it has not been unfenced in this boot")]
    NotUnfenced,
    #[display(
        "is lost and has no fence agent, and it held no lease that could run out, as under a freeze"
    )]
    Unleased,
    #[display("could not be fenced ({_0}); Drover keeps trying")]
    FenceFailing(String),
    #[display("cannot be fenced, as the store would lose its quorum")]
    Quorum,
    #[display(
        "is lost, but only `orchestrate: ha` fails over by itself; `drover start` would fence it"
    )]
    Unorchestrated,
    #[display("is lost, but a frozen service fences nobody")]
    Frozen,
    #[display(
        "vanished along with most hosts, so nobody is fenced until hold_for or `drover host end-hold`"
    )]
    Held,
    #[display("is lost and could be running a copy that Drover did not start")]
    Unprobed,
    #[display("has not reported what it runs since the cluster was restored")]
    Unaccounted,
    #[display("is lost and has no fence agent, and leases were suspended, so none can run out")]
    Suspended,
}

impl Reason {
    /// Whether dependent services can use an instance that has this reason.
    pub fn serves(&self) -> bool {
        use Reason::*;
        matches!(self.state(), State::Up | State::Unknown)
            || matches!(
                self,
                OptionalDown(_)
                    | CopyOutdated(..)
                    | RunFailed(..)
                    | RequirementFailed(..)
                    | FileRejected(_)
            )
    }

    pub fn code(&self) -> Option<ReasonCode> {
        Some(match self {
            Self::Healthy => return None,
            Self::HostSilent(..) => ReasonCode::HostSilent,
            Self::Misplaced(..) => ReasonCode::Misplaced,
            Self::Stopped => ReasonCode::Stopped,
            Self::Disabled => ReasonCode::Disabled,
            Self::Unprovisioned => ReasonCode::Unprovisioned,
            Self::Dormant => ReasonCode::ScaledDown,
            Self::Untold => ReasonCode::AwaitsCommand,
            Self::NotPreferred(..) => ReasonCode::NotPreferred,
            Self::Exhausted(..) => ReasonCode::OutOfRestarts,
            Self::KeptForInspection(..) => ReasonCode::KeptForInspection,
            Self::GivingUp(..) => ReasonCode::FailingOver,
            Self::StandbyExhausted(..) => ReasonCode::StandbyOutOfRestarts,
            Self::Unchecked(..) => ReasonCode::CheckInconclusive,
            Self::Unheard(..) | Self::Unwatched(..) => ReasonCode::HostUnheard,
            Self::RunFailed(..) => ReasonCode::RunFailed,
            Self::RequirementFailed(..) => ReasonCode::RequirementFailed,
            Self::Cordon { .. } => ReasonCode::HostCordoned,
            Self::NoCopyLeft(..) => ReasonCode::NoCopyLeft,
            Self::OptionalDown(..) => ReasonCode::OptionalDown,
            Self::CopyOutdated(..) => ReasonCode::CopyOutdated,
            Self::Held(..) => ReasonCode::ResourcesStopped,
            Self::AwaitsStandby(..) => ReasonCode::AwaitsStandby,
            Self::AwaitsTurn => ReasonCode::AwaitsTurn,
            Self::Provisioning(..) => ReasonCode::ActionUnderWay,
            Self::AwaitsScore => ReasonCode::AwaitsScore,
            Self::NoSuccessor(..) => ReasonCode::NoSuccessor,
            Self::UnknownReplication => ReasonCode::ReplicasMayBeStale,
            Self::Following(..) => ReasonCode::NotFollowing,
            Self::CannotFollow(..) => ReasonCode::CannotFollow,
            Self::Deposing(..) => ReasonCode::Deposing,
            Self::AwaitsPositions => ReasonCode::AwaitsPositions,
            Self::NoCompleteCopy(..) => ReasonCode::NoCompleteCopy,
            Self::NoData => ReasonCode::NoData,
            Self::DifferentData(..) => ReasonCode::DifferentData,
            Self::FileRejected(..) => ReasonCode::FileRejected,
            Self::Notifying(..) => ReasonCode::Notifying,
            Self::AwaitsDemotion(..) => ReasonCode::AwaitsDemotion,
            Self::AwaitsReplicas => ReasonCode::AwaitsReplicas,
            Self::AbsentDependency(..) => ReasonCode::AbsentDependency,
            Self::StoppedWith(..) => ReasonCode::DependencyStopped,
            Self::Frozen => ReasonCode::Frozen,
            Self::Failing(..) => ReasonCode::FailingWhileFrozen,
            Self::LeftBehind(..) => ReasonCode::HostAwayNoFailover,
            Self::HostAway(..) => ReasonCode::HostAway,
            Self::Probing(..) => ReasonCode::Probing,
            Self::AwaitsHost(..) => ReasonCode::AwaitsHost,
            Self::AwaitsRecoveryReport(..) => ReasonCode::AwaitsRecoveryReport,
            Self::AwaitsUnfencing(..) => ReasonCode::AwaitsUnfencing,
            Self::Placing => ReasonCode::Placing,
            Self::AwaitsDependencies(..) => ReasonCode::AwaitsDependencies,
            Self::AwaitsLeaver(..) => ReasonCode::AwaitsCapacity,
            Self::Starting(..) => ReasonCode::Starting,
            Self::AwaitsDependents(..) => ReasonCode::AwaitsDependents,
            Self::Stopping(..) => ReasonCode::Stopping,
            Self::Released(..) => ReasonCode::Released,
            Self::Restarting(..) => ReasonCode::Restarting,
            Self::Fencing(..) => ReasonCode::Fencing,
            Self::AwaitsLease(..) => ReasonCode::AwaitsLease,
            Self::FailedEverywhere(..) => ReasonCode::FailedEverywhere,
            Self::NoCopyThere(..) => ReasonCode::LastCopyMissing,
            Self::NoHost(..) => ReasonCode::NoHost,
            Self::EmptyDependency(..) => ReasonCode::EmptyDependency,
            Self::RequiresStopped(..) => ReasonCode::RequiresStopped,
            Self::Stuck(..) => ReasonCode::StopFailed,
            Self::NoQuorum(..) => ReasonCode::NoQuorum,
            Self::FrozenDependent(..) => ReasonCode::FrozenDependent,
            Self::Copies(..) => ReasonCode::SeveralCopies,
            Self::OwnedBy(..) => ReasonCode::OwnedByAnother,
            Self::NoProof { .. } => ReasonCode::NoProof,
        })
    }

    pub fn state(&self) -> State {
        use Reason::*;
        match self {
            Healthy | HostSilent(_) | Misplaced(_) => State::Up,
            Stopped | StoppedWith(_) | Frozen | Disabled | Unprovisioned | Dormant | Untold
            | NotPreferred(_) => State::Stopped,
            Cordon { is_last: false, .. } => State::Stopped,
            Unchecked(_) | Unheard(_) | Unwatched(_) => State::Unknown,
            Failing(_)
            | HostAway(_)
            | OptionalDown(_)
            | CopyOutdated(..)
            | Held(_)
            | FileRejected(_)
            | RunFailed(..)
            | RequirementFailed(..)
            | StandbyExhausted(..) => State::Degraded,
            Probing(_)
            | AwaitsHost(_)
            | AwaitsRecoveryReport(_)
            | AwaitsUnfencing(_, NoAccess::Pending(_))
            | Placing
            | AwaitsDependencies(_)
            | AwaitsLeaver(_)
            | Starting(_)
            | AwaitsStandby(_)
            | AwaitsTurn
            | Provisioning(..)
            | AwaitsScore
            | AwaitsPositions
            | Following(_)
            | Notifying(true) => State::Starting,
            AwaitsDependents(_) | Stopping(..) | Released(..) | Notifying(false)
            | AwaitsDemotion(_) | AwaitsReplicas => State::Stopping,
            Restarting(..) | GivingUp(..) | Fencing(_) | AwaitsLease(..) | Deposing(_) => {
                State::Recovering
            }
            FailedEverywhere(_) | Exhausted(..) | KeptForInspection(..) => State::Failed,
            Stuck(..)
            | AwaitsUnfencing(..)
            | NoQuorum(_)
            | NoHost(_)
            | EmptyDependency(_)
            | RequiresStopped(_)
            | FrozenDependent(_)
            | LeftBehind(_)
            | NoCopyLeft(_)
            | NoCopyThere(..)
            | Cordon { is_last: true, .. }
            | Copies(_)
            | OwnedBy(..)
            | NoSuccessor(_)
            | CannotFollow(..)
            | NoCompleteCopy(_)
            | NoData
            | DifferentData(..)
            | UnknownReplication
            | AbsentDependency(_)
            | NoProof { .. } => State::Blocked,
        }
    }
}
