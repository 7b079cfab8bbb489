//! What each fence agent can prove, and how long it may take.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Driver, Failure, FenceDevice, FenceMethod, HostName, Medium, Resource, Specs, Value, digest,
};

/// Agents that report success and leave the host as it was.
const INERT: [&str; 6] = [
    "fence_ack_manual",
    "fence_compute",
    "fence_dummy",
    "fence_evacuate",
    "fence_watchdog",
    "true",
];
const PATH_CUTTERS: [&str; 6] = [
    "fence_brocade",
    "fence_cisco_mds",
    "fence_ifmib",
    "fence_mpath",
    "fence_sanbox2",
    "fence_scsi",
];
/// Agents that register the key of whichever host runs them.
const RESERVERS: [&str; 2] = ["fence_mpath", "fence_scsi"];
/// A cloud may take minutes to stop a machine.
const CLOUDS: [&str; 10] = [
    "fence_aliyun",
    "fence_aws",
    "fence_azure_arm",
    "fence_gce",
    "fence_ibm_powervs",
    "fence_ibm_vpc",
    "fence_ibmz",
    "fence_ironic",
    "fence_kubevirt",
    "fence_openstack",
];
/// Agents for a BMC that run `ipmitool`.
const IPMI: [&str; 7] = [
    "fence_idrac",
    "fence_ilo3",
    "fence_ilo4",
    "fence_ilo5",
    "fence_imm",
    "fence_ipmilan",
    "fence_ipmilanplus",
];
/// The other agents for a controller that draws on its host's power.
const OTHER_BMCS: [&str; 14] = [
    "fence_alom",
    "fence_amt",
    "fence_amt_ws",
    "fence_drac",
    "fence_drac5",
    "fence_ilo",
    "fence_ilo2",
    "fence_ilo3_ssh",
    "fence_ilo4_ssh",
    "fence_ilo5_ssh",
    "fence_ilo_mp",
    "fence_ilo_ssh",
    "fence_redfish",
    "fence_rsa",
];
/// Options by which an agent is told to wait, in seconds.
const WAITS: [&str; 5] = ["delay", "login_timeout", "power_timeout", "power_wait", "shell_timeout"];
/// OCF agents that bring an address up and take it in no parameter named `ip`.
const ADDRESS_AGENTS: [&str; 10] = [
    "IPaddr",
    "IPaddr2",
    "IPv6addr",
    "VirtualDomain",
    "Xen",
    "awseip",
    "awsvip",
    "azure-lb",
    "gcp-ilb",
    "gcp-vpc-move-vip",
];

/// What a fence agent does to a host, from the weakest effect to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FenceKind {
    /// The agent switches nothing.
    Inert,
    /// The agent cuts a path to storage. The host keeps running and keeps its addresses.
    Path,
    /// The agent leaves a message on a shared disk, and the host resets itself on reading it.
    /// `status` says "off" as soon as the message is written, so only a full wait after that is
    /// proof.
    PoisonPill,
    Power,
}

impl FenceKind {
    /// Classifies an agent, given as a program's name or its path.
    pub fn of(agent: &str) -> Self {
        match program_name(agent) {
            "fence_sbd" => Self::PoisonPill,
            name if INERT.contains(&name) || name.starts_with("fence_heuristics_") => Self::Inert,
            name if PATH_CUTTERS.contains(&name) => Self::Path,
            _ => Self::Power,
        }
    }

    /// The agent's action that fences. An `off` returns at once if `status` says "off" already.
    pub fn fencing_action(self) -> &'static str {
        if self == Self::PoisonPill { "reboot" } else { "off" }
    }
}

/// A fence device's answer to a status probe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProbeAnswer {
    On,
    Off,
    /// The device answers, but its agent has no `status` action.
    Reachable,
    NotInstalled,
    Failed(Failure),
}

/// Tells one outlet from another without showing its options.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeviceId(String);

fn program_name(agent: &str) -> &str {
    agent.rsplit('/').next().unwrap_or(agent)
}

impl FenceDevice {
    /// Identifies the outlet by agent and parameters, so a new `timeout` or `verify` keeps the id.
    pub fn id(&self) -> DeviceId {
        let outlet = serde_json::to_vec(&(&self.agent, &self.params)).unwrap_or_default();
        DeviceId(format!("{:016x}", digest(&outlet)))
    }

    pub fn name(&self) -> &str {
        program_name(&self.agent)
    }

    pub fn kind(&self) -> FenceKind {
        if self.only_cuts_the_network() { FenceKind::Inert } else { FenceKind::of(&self.agent) }
    }

    /// Whether it is Azure's agent with `network-fencing`. That says "off" of a machine that still
    /// writes to its disks, whatever value the option has.
    pub(crate) fn only_cuts_the_network(&self) -> bool {
        self.name() == "fence_azure_arm"
            && self.params.keys().any(|key| key.replace('_', "-") == "network-fencing")
    }

    /// The key that the agent registers, as a disk tells keys apart, and the list of those disks.
    pub(crate) fn reservation(&self) -> Option<(String, &str)> {
        let text = |name| match self.params.get(name)? {
            Value::Text(text) => Some(&**text),
            _ => None,
        };
        let key: &str = text("key").filter(|_| self.is_opened_by_its_host())?;
        Some((key.trim_start_matches('0').to_lowercase(), text("devices")?))
    }

    /// Whether the agent's `on` lets in only the host that runs it. Its `off` may let that in too.
    pub fn is_opened_by_its_host(&self) -> bool {
        RESERVERS.contains(&self.name())
    }

    /// Whether it is the host's own controller, which loses power when the host does.
    pub fn is_bmc(&self) -> bool {
        IPMI.contains(&self.name()) || OTHER_BMCS.contains(&self.name())
    }

    /// Where its agent reaches it, if its options say.
    pub fn address(&self) -> Option<&Value> {
        ["ip", "ipaddr"].into_iter().find_map(|key| self.params.get(key))
    }

    /// Whether its options say whose power it switches. Otherwise its `plug` is its host's name.
    fn names_its_outlet(&self) -> bool {
        let has_plug = ["plug", "port"].iter().any(|key| self.params.contains_key(*key));
        self.kind() == FenceKind::Power && (has_plug || self.is_bmc() && self.address().is_some())
    }

    /// How long its agent may try in vain if it is dead. `ipmitool` gives up by itself.
    pub fn time_to_fail(&self) -> Duration {
        let own_limit = if IPMI.contains(&self.name()) { 30 } else { u64::MAX };
        self.timeout().min(Duration::from_secs(own_limit))
    }

    pub fn timeout(&self) -> Duration {
        if let Some(timeout) = self.timeout {
            return timeout.0;
        }
        let minutes = match self.kind() {
            FenceKind::PoisonPill => 5,
            _ if CLOUDS.contains(&self.name()) => 15,
            _ => 2,
        };
        let waits = self.params.iter().filter_map(|(key, value)| match value {
            Value::Text(text) if WAITS.contains(&&*key.replace('-', "_")) => text.parse().ok(),
            _ => None,
        });
        Duration::from_secs(minutes * 60 + waits.map(|wait: u16| u64::from(wait)).sum::<u64>())
    }
}

impl Specs {
    /// The outlets that more than one host has as a fence device, each with those hosts.
    pub fn shared_outlets(&self) -> BTreeMap<DeviceId, BTreeSet<&HostName>> {
        let mut outlets = BTreeMap::<_, BTreeSet<_>>::new();
        for host in self.hosts.values() {
            let devices = host.fence.iter().flat_map(FenceMethod::devices);
            for device in devices.filter(|device| device.names_its_outlet()) {
                outlets.entry(device.id()).or_default().insert(&host.name);
            }
        }
        outlets.retain(|_, hosts| hosts.len() > 1);
        outlets
    }
}

impl FenceMethod {
    /// The strongest kind among the method's devices. A watchdog has no agent, and so no kind.
    pub fn kind(&self) -> Option<FenceKind> {
        self.devices().iter().map(FenceDevice::kind).max()
    }
}

impl Resource {
    /// Whether a host that is cut off from shared storage could still serve it, as far as its spec
    /// shows. That is so of an address, and of a volume that is mirrored on the host's own disks.
    pub fn needs_power_off(&self) -> bool {
        match &self.driver {
            Driver::Ip(_) => true,
            Driver::Volume(volume) => volume
                .backing
                .as_ref()
                .is_some_and(|backing| matches!(backing.medium, Medium::Mirrored { .. })),
            Driver::Ocf(ocf) => {
                let name = ocf.agent.rsplit(':').next().unwrap_or_default();
                ADDRESS_AGENTS.contains(&name)
                    || ["ip", "address", "ip_id"].iter().any(|key| ocf.params.contains_key(*key))
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Spec, Specs};

    #[test]
    fn the_default_timeout_covers_a_cloud_and_the_agents_own_waits() {
        let seconds = |device| serde_json::from_value::<FenceDevice>(device).unwrap().timeout();
        let waits = json!({"power_timeout": "240", "delay": "15", "plug": "7"});
        let devices = [
            json!({"agent": "fence_ipmilan"}),
            json!({"agent": "/usr/sbin/fence_azure_arm"}),
            json!({"agent": "fence_ipmilan", "params": waits}),
            json!({"agent": "fence_aws", "params": waits, "timeout": "9s"}),
        ];
        assert_eq!(devices.map(seconds), [120, 900, 375, 9].map(Duration::from_secs));
    }

    #[test]
    fn a_method_that_switches_nothing_is_refused() {
        let validation_errors = |method| {
            let host = json!({"kind": "Host", "name": "h1", "fence": [method]});
            serde_json::from_value::<Spec>(host).unwrap().validation_errors().len()
        };
        let ping = json!({"agent": "/usr/sbin/fence_heuristics_ping", "verify": false});
        let methods = [
            ping.clone(),
            json!({"all": [ping, {"agent": "fence_dummy"}]}),
            json!({"all": [ping, {"agent": "fence_ipmilan"}]}),
            json!({"agent": "fence_azure_arm", "params": {"network_fencing": "0"}}),
            json!({"agent": "fence_azure_arm", "params": {"msi": "1"}}),
        ];
        assert_eq!(methods.map(validation_errors), [1, 1, 0, 1, 0]);
    }

    #[test]
    fn two_hosts_cannot_register_one_key_with_the_same_disks() {
        let hosts = [("a1", "/dev/x"), ("a2", "/dev/x"), ("a1", "/dev/y"), ("0A1", "/dev/x")];
        let host = |(number, (key, devices))| {
            let method = json!({"agent": "fence_scsi", "params": {"key": key, "devices": devices}});
            let host = json!({"kind": "Host", "name": format!("h{number}"), "fence": [method]});
            serde_json::from_value::<Spec>(host).unwrap()
        };
        let specs: Specs = hosts.into_iter().enumerate().map(host).collect();
        let errors = Vec::from_iter(specs.validation_errors().iter().map(ToString::to_string));
        let expected = "host/h3: fence.0: h0 has the same `key`, so a fence would cut off both; \
                        give each host a key of its own";
        assert_eq!(errors, [expected]);
    }
}
