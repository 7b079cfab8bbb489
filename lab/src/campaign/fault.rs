//! The faults of a campaign: how each is drawn, struck and mended.

use std::fmt;

use super::dice::Dice;
use super::{DATABASE, Holders, SERVICES};
use crate::{Conduct, Host, Lab, Link};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    PowerCut,
    Isolate,
    /// The others do not hear the host.
    Mute,
    /// The host does not hear the others.
    Deafen,
    /// Only the host and one peer lose each other.
    PartialPartition,
    Freeze,
    /// The host is cut off too, or nobody would call its device.
    FailingFenceDevice,
    KillDaemon,
    KillGuard,
    KillEtcd,
    PauseEtcd,
    KillService,
    Move,
    Restart,
}

use Kind::*;

const KINDS: [Kind; 14] = [
    PowerCut,
    Isolate,
    Mute,
    Deafen,
    PartialPartition,
    Freeze,
    FailingFenceDevice,
    KillDaemon,
    KillGuard,
    KillEtcd,
    PauseEtcd,
    KillService,
    Move,
    Restart,
];
const ETCD: &str = "$(pgrep --exact etcd)";

pub struct Fault<'lab> {
    pub kind: Kind,
    host: &'lab Host,
    peer: &'lab Host,
    service: &'static str,
}

impl<'lab> Fault<'lab> {
    pub fn draw(dice: &mut Dice, lab: &'lab Lab, holders: &Holders) -> Self {
        let kind = dice.pick(&KINDS);
        let service = dice.pick(&SERVICES);
        let holder: &Host = lab.host(&holders[service]);
        let control: &Host = &lab.hosts[dice.below(crate::cluster::CONTROL_HOSTS.into())];
        // Only a host with a service is worth fencing, and only a control host can upset the rest.
        let either = dice.pick(&[holder, holder, control]);
        let host = match kind {
            KillEtcd | PauseEtcd => control,
            KillService => holder,
            _ => either,
        };
        Self { kind, host, peer: dice.pick(&lab.others(host)), service }
    }

    /// Whether the two leave a host with neither daemon nor guard, which only an operator mends.
    pub fn orphans_with(&self, other: &Self) -> bool {
        self.host.name == other.host.name
            && matches!((self.kind, other.kind), (KillDaemon, KillGuard) | (KillGuard, KillDaemon))
    }

    /// Whether it gives Drover any cause to fence that host.
    pub fn may_silence(&self, host: &Host) -> bool {
        match self.kind {
            KillEtcd | PauseEtcd | KillService | Move | Restart => false,
            PartialPartition => host.name == self.host.name || host.name == self.peer.name,
            _ => host.name == self.host.name,
        }
    }

    /// Returns whether it landed: an earlier fault may have taken its target, or its quorum.
    pub fn strike(&self, lab: &Lab) -> bool {
        let Self { kind, host, peer, service } = *self;
        let kill = |pid: &str| host.try_run(&format!("kill -KILL {pid}")).succeeded();
        let order = |words: &str| {
            host.try_run(&format!("drover {words} {service} --yes --detach")).succeeded()
        };
        match kind {
            PowerCut | Freeze if !host.is_on() => return false,
            PowerCut => host.power_off(),
            Freeze => host.freeze(),
            Isolate => lab.isolate(host, &Link::BOTH),
            Mute => lab.cut(&[host], &lab.others(host), &Link::BOTH),
            Deafen => lab.cut(&lab.others(host), &[host], &Link::BOTH),
            PartialPartition => lab.cut(&[host, peer], &[host, peer], &Link::BOTH),
            FailingFenceDevice => {
                lab.power.set_conduct(&host.name, Conduct::Failing);
                lab.isolate(host, &Link::BOTH);
            }
            KillDaemon => return kill("$(</var/lib/drover/daemon.pid)"),
            KillGuard => return kill("$(</var/lib/drover/guard.pid)"),
            KillEtcd => return kill(ETCD),
            PauseEtcd => return host.try_run(&format!("kill -STOP {ETCD}")).succeeded(),
            KillService if service == DATABASE => {
                return kill("$(head -1 /srv/db/data/postmaster.pid)");
            }
            KillService => return kill(&format!("$(</run/{service}.pid)")),
            Move => return order("move"),
            Restart => return order("restart"),
        }
        true
    }

    /// Undoes only what the lab did. What died or was fenced is Drover's to bring back.
    pub fn mend(&self, lab: &Lab) {
        match self.kind {
            PowerCut => self.host.power_on(),
            Freeze => self.host.thaw(),
            Isolate | Mute | Deafen | PartialPartition => lab.heal(),
            FailingFenceDevice => {
                lab.power.set_conduct(&self.host.name, Conduct::Honest);
                lab.heal();
            }
            PauseEtcd => drop(self.host.try_run(&format!("kill -CONT {ETCD}"))),
            KillDaemon | KillGuard | KillEtcd | KillService | Move | Restart => {}
        }
    }
}

impl fmt::Display for Fault<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?} on {}", self.kind, self.host.name)?;
        match self.kind {
            PartialPartition => write!(out, " and {}", self.peer.name),
            KillService | Move | Restart => write!(out, " ({})", self.service),
            _ => Ok(()),
        }
    }
}
