//! Each operation's kind, objects, locks and required role, and the macro that tabulates them.

use crate::{Claim, HostName, HostOp, Operation, OperationKind, ServiceName, Spec, SpecId};

pub(super) const NOTHING: [SpecId; 0] = [];

pub struct OperationInfo<'a> {
    pub kind: OperationKind,
    /// The specs that the operation concerns.
    pub objects: Vec<SpecId>,
    pub locks: Locks<'a>,
    pub right: Right,
}

pub enum Locks<'a> {
    /// Takes no locks, so the operation never waits.
    Urgent,
    /// Locks the operation's services and hosts.
    Objects,
    /// Like `Objects`, plus shared locks on the services that stop with them.
    WithDependents,
    /// Like `Objects`, plus the services that must start before them.
    WithParents,
    /// Like `Objects`, plus the services that a rule colocates with them.
    WithColocated,
    /// Locks the operation's specs and services, and whatever these new specs affect.
    Edit(&'a [Spec]),
    /// Locks the operation's specs and services, and the other users of their configs and secrets.
    EditWithConfigs,
    /// Locks only the specs, since the operation only keeps records and runs nothing.
    SpecsOnly,
    /// Locks the operation's hosts, and the right to change members, keys or builds.
    Fleet,
    /// Locks whichever one of the operation's hosts is free.
    OneHost,
    /// Locks this disk, and takes a shared lock on its host.
    OnDisk(&'a str),
    /// Locks the operation's name, so that one runs at a time. Child jobs lock what they change.
    Alone,
    /// Takes a shared lock on the operation's name.
    Shared,
    Named(&'a str),
    /// Takes these claims. With a number, at least that many of the hosts among them are needed.
    Claims(&'a [Claim], Option<usize>),
}

/// The role that a token needs: in the whole cluster, or with `Its` in the objects' namespaces.
#[derive(Clone, Copy)]
pub enum Right {
    Admin,
    Operator,
    ItsAdmin,
    ItsOperator,
}

/// Makes a `match` of the rows.
macro_rules! operations {
    ($($row:pat $(if $guard:expr)? => $kind:ident, $objects:expr, $locks:expr, $right:expr;)*) => {
        impl Operation {
            pub fn info(&self) -> OperationInfo<'_> {
                use Bookkeeping::{Confirm, Deleted, Machine, Replan, Reserve};
                use DiskTask::{Light, Zap};
                use {crate::Cordon::Drained, HostChange::*, Locks::*, Operation::*, Right::*};
                match self {
                    $($row $(if $guard)? => OperationInfo {
                        kind: OperationKind::$kind,
                        objects: IntoIterator::into_iter($objects).map(SpecId::from).collect(),
                        locks: $locks,
                        right: $right,
                    },)*
                }
            }
        }
    };
}
pub(super) use operations;

impl Operation {
    pub fn apply(specs: Vec<Spec>) -> Self {
        Self::Apply { specs, ownership: None }
    }

    pub fn kind(&self) -> OperationKind {
        self.info().kind
    }

    /// Whether hosts send it all the time, to say what they see. It is written without a job.
    pub fn is_host_report(&self) -> bool {
        matches!(self, Self::Attribute { .. } | Self::Copies(_))
    }

    pub fn objects(&self) -> Vec<SpecId> {
        self.info().objects
    }
}

impl HostOp {
    /// A custom command gives control of the host, so it needs an admin.
    pub(super) fn right(&self) -> Right {
        if self.command.is_empty() { Right::Operator } else { Right::Admin }
    }
}

impl From<&ServiceName> for SpecId {
    fn from(name: &ServiceName) -> Self {
        Self::Service(name.clone())
    }
}

impl From<&HostName> for SpecId {
    fn from(name: &HostName) -> Self {
        Self::Host(name.clone())
    }
}

impl From<&Spec> for SpecId {
    fn from(spec: &Spec) -> Self {
        spec.id()
    }
}

impl From<&SpecId> for SpecId {
    fn from(id: &SpecId) -> Self {
        id.clone()
    }
}
