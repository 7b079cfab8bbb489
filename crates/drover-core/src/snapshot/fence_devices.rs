//! Which of a host's fence methods can prove something, by what the store knows of its devices.
//!
//! Invariant: a device that has said "off" of a live host proves nothing until a probe is good.

use drover_model::{FenceDevice, FenceKind, FenceMethod, HostName};

use super::Snapshot;
use crate::protocol::{DeviceFault, Doubt};

impl<'a> Snapshot<'a> {
    pub fn device_fault(&self, host: &HostName, device: &FenceDevice) -> Option<&'a DeviceFault> {
        let faults = &self.state.members.get(host)?.device_faults;
        if faults.is_empty() { None } else { faults.get(&device.id()) }
    }

    /// Why the method would prove nothing of the host, even if its agents reported success.
    pub fn distrust(&self, host: &HostName, method: &FenceMethod) -> Option<Doubt> {
        let has_lied = |device: &&FenceDevice| {
            matches!(self.device_fault(host, device), Some(DeviceFault::Lied { .. }))
        };
        match method.devices().iter().find(has_lied) {
            Some(liar) => Some(Doubt::Lied(liar.name().to_owned())),
            None if method.kind() == Some(FenceKind::Inert) => Some(Doubt::Inert),
            None if method.kind() == Some(FenceKind::Path) && !self.can_cut(host) => {
                Some(Doubt::NotUnfenced)
            }
            None => None,
        }
    }

    /// The indices of the methods whose agents are worth running.
    pub fn power_methods(&self, host: &HostName) -> Vec<usize> {
        self.methods_for(host, false)
    }

    /// Like `power_methods`, but with `needs_power_off` it omits the methods that only cut off
    /// storage.
    pub fn methods_for(&self, host: &HostName, needs_power_off: bool) -> Vec<usize> {
        let cut_by = self.state.fences.get(host).map_or(&[][..], |fence| &fence.cut_by);
        let helps = |(_, method): &(usize, &FenceMethod)| {
            let is_spent = !cut_by.is_empty() && cut_by.contains(&describe(method));
            match method.kind() {
                None => false,
                Some(FenceKind::Path) if needs_power_off || !cut_by.is_empty() => false,
                Some(_) => !is_spent && self.distrust(host, method).is_none(),
            }
        };
        let methods = self.fence_methods(host).iter().enumerate();
        methods.filter(helps).map(|(index, _)| index).collect()
    }

    /// Why the host has no usable fence method.
    pub fn lack_of_method(&self, host: &HostName) -> Doubt {
        let methods = self.fence_methods(host);
        match methods.iter().find_map(|method| self.distrust(host, method)) {
            Some(doubt) => doubt,
            None if methods.iter().any(|method| method.kind().is_some()) => Doubt::OnlyPath,
            None => Doubt::NoDevice,
        }
    }

    /// `lack_of_method` as a sentence, worded for a host that need not be lost.
    pub fn why_unfenceable(&self, host: &HostName) -> String {
        match self.lack_of_method(host) {
            Doubt::NoDevice => format!("{host} has no fence agent"),
            doubt => format!("{host} {doubt}"),
        }
    }

    /// What the last probe of the device, or the last fencing through it, found wrong.
    pub fn probe_failure(&self, host: &HostName, device: &FenceDevice) -> Option<String> {
        match self.device_fault(host, device)? {
            DeviceFault::NotInstalled => None,
            DeviceFault::Failing(why) => Some(why.clone()),
            DeviceFault::Lied { .. } => Some(lie_of(device.name())),
        }
    }

    pub fn fence_methods(&self, host: &HostName) -> &'a [FenceMethod] {
        self.state.specs.hosts.get(host).map_or(&[], |spec| &spec.fence)
    }
}

fn lie_of(agent: &str) -> String {
    format!("{agent} says that the power is off, though the host is up, so it proves nothing")
}

pub fn failed_probe(host: &HostName, why: &str) -> String {
    format!("a fence device of {host} failed its probe: {why}")
}

pub fn describe(method: &FenceMethod) -> String {
    let agents: Vec<_> =
        method.devices().iter().filter_map(|device| device.agent.rsplit('/').next()).collect();
    if agents.is_empty() { "watchdog".to_owned() } else { agents.join("+") }
}
