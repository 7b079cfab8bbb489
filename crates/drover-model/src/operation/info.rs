//! The columns of the table of operations.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use crate::{Claim, HostName, HostOp, Operation, ServiceName, Spec, SpecId};

/// The beginnings of the names that no hook may hold up.
const UNHOOKED: [&str; 7] = [
    "host.attribute",
    "host.join",
    "host.ok-to-stop",
    "host.token",
    "job.",
    "queue.",
    "service.disqualify",
];

pub(super) const NOTHING: [SpecId; 0] = [];

pub struct OperationInfo<'a> {
    /// What jobs and hooks call it.
    pub name: &'static str,
    /// The specs that it concerns.
    pub objects: Vec<SpecId>,
    pub locks: Locks<'a>,
    pub right: Right,
}

pub enum Locks<'a> {
    /// None, so it waits for nothing.
    Urgent,
    /// Its services and hosts.
    Objects,
    /// Those, and shared whatever stops with them.
    WithDependents,
    /// Those, and whatever must start before them.
    WithParents,
    /// Those, and whatever a rule keeps together with them.
    WithColocated,
    /// Its specs and services, and whatever these new specs bear on.
    Edit(&'a [Spec]),
    /// Its specs and services, and the other users of their configs and secrets.
    EditWithConfigs,
    /// Only its specs, as nothing runs for them.
    Books,
    /// Its hosts, and the right to change members, keys or builds.
    Fleet,
    /// Whichever one of its hosts is free.
    OneHost,
    /// That disk, and shared its host.
    OnDisk(&'a str),
    /// The operation's name, so that one runs at a time. Its children lock what they change.
    Alone,
    /// The same, shared.
    Shared,
    Named(&'a str),
    /// With a number, at least so many of the hosts among them.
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

/// Makes a `match` of the rows, and a list of their names.
macro_rules! operations {
    ($($row:pat $(if $guard:expr)? => $name:literal, $objects:expr, $locks:expr, $right:expr;)*) => {
        impl Operation {
            const NAMES: &[&str] = &[$($name),*];

            pub fn info(&self) -> OperationInfo<'_> {
                use Bookkeeping::{Confirm, Deleted, Machine, Replan, Reserve};
                use DiskTask::{Light, Zap};
                use {crate::Cordon::Drained, HostChange::*, Locks::*, Operation::*, Right::*};
                match self {
                    $($row $(if $guard)? => OperationInfo {
                        name: $name,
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
    pub fn name(&self) -> &'static str {
        self.info().name
    }

    pub fn objects(&self) -> Vec<SpecId> {
        self.info().objects
    }
}

impl HostOp {
    /// A command of one's own is a hold on the host.
    pub(super) fn right(&self) -> Right {
        if self.command.is_empty() { Right::Operator } else { Right::Admin }
    }
}

/// The names that hooks can be attached to.
pub fn hooked_operations() -> &'static BTreeSet<&'static str> {
    static NAMES: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
        let is_hooked = |name: &&str| !UNHOOKED.iter().any(|text| name.starts_with(text));
        Operation::NAMES.iter().copied().filter(is_hooked).collect()
    });
    &NAMES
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
