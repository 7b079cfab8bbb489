//! The kinds of operation, by which jobs, hooks and the history name them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use crate::code::coded_enum;

coded_enum! {
    /// The codes are stored, and hooks name them, so they never change.
    OperationKind:
    ClusterFreeze = "cluster.freeze",
    ClusterThaw = "cluster.thaw",
    DiskLight = "disk.light",
    DiskRelease = "disk.release",
    DiskZap = "disk.zap",
    HostAttribute = "host.attribute",
    HostDemote = "host.demote",
    HostDrain = "host.drain",
    HostEndHold = "host.end-hold",
    HostFence = "host.fence",
    HostFenceTest = "host.fence-test",
    HostFreeze = "host.freeze",
    HostHandOver = "host.hand-over",
    HostJoin = "host.join",
    HostLabel = "host.label",
    HostMaintenanceEnter = "host.maintenance.enter",
    HostMaintenanceExit = "host.maintenance.exit",
    HostOkToStop = "host.ok-to-stop",
    HostPromote = "host.promote",
    HostReboot = "host.reboot",
    HostRemove = "host.remove",
    HostReplace = "host.replace",
    HostRun = "host.run",
    HostSetAddr = "host.set-addr",
    HostThaw = "host.thaw",
    HostToken = "host.token",
    HostUndrain = "host.undrain",
    JobRetry = "job.retry",
    JobSteer = "job.steer",
    KeysRotate = "keys.rotate",
    LeaseResume = "lease.resume",
    LeaseSuspend = "lease.suspend",
    Lock = "lock",
    ObserveDeleted = "observe.deleted",
    ObserveHost = "observe.host",
    ObserveInventory = "observe.inventory",
    ObserveMachine = "observe.machine",
    Procedure = "procedure",
    QueueDrain = "queue.drain",
    QueuePause = "queue.pause",
    QueueResume = "queue.resume",
    Rebalance = "rebalance",
    ReservationConfirm = "reservation.confirm",
    ReservationCreate = "reservation.create",
    ReservationRelease = "reservation.release",
    ReservationReplan = "reservation.replan",
    RollingReboot = "rolling.reboot",
    RollingRun = "rolling.run",
    ServiceAbort = "service.abort",
    ServiceClear = "service.clear",
    ServiceDisqualify = "service.disqualify",
    ServiceFreeze = "service.freeze",
    ServiceGiveback = "service.giveback",
    ServiceMove = "service.move",
    ServiceProvision = "service.provision",
    ServicePurge = "service.purge",
    ServiceRename = "service.rename",
    ServiceReseed = "service.reseed",
    ServiceResource = "service.resource",
    ServiceRestart = "service.restart",
    ServiceRollback = "service.rollback",
    ServiceRollout = "service.rollout",
    ServiceScale = "service.scale",
    ServiceShutdown = "service.shutdown",
    ServiceStart = "service.start",
    ServiceStop = "service.stop",
    ServiceThaw = "service.thaw",
    ServiceUnprovision = "service.unprovision",
    ServiceUpgrade = "service.upgrade",
    SpecApply = "spec.apply",
    SpecDelete = "spec.delete",
    StoreMove = "store.move",
    Upgrade = "upgrade",
    UpgradeSelf = "upgrade.self",
    VolumeCopies = "volume.copies",
    VolumeSnapshot = "volume.snapshot",
}

impl Default for OperationKind {
    fn default() -> Self {
        Self::Other(String::new())
    }
}

impl OperationKind {
    pub fn is_about_a_service(&self) -> bool {
        self.code().starts_with("service.")
    }

    fn takes_hooks(&self) -> bool {
        use OperationKind::*;
        let is_about_a_host = matches!(self, HostAttribute | HostJoin | HostOkToStop | HostToken);
        let is_about_jobs =
            matches!(self, JobRetry | JobSteer | QueueDrain | QueuePause | QueueResume);
        !is_about_a_host && !is_about_jobs && !matches!(self, ServiceDisqualify | VolumeCopies)
    }
}

/// The codes that hooks can be attached to.
pub fn hooked_operations() -> &'static BTreeSet<&'static str> {
    static CODES: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
        let hooked = OperationKind::KNOWN.iter().filter(|kind| kind.takes_hooks());
        hooked.map(OperationKind::code).collect()
    });
    &CODES
}
