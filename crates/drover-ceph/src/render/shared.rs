//! The specs that belong to no one daemon.

use std::net::SocketAddr;

use drover_import::cephadm::{Ingress, Kind, ServiceSpec};
use drover_model::{ServiceName, Spec};
use serde_json::{Value as Json, json};

use super::{secret, spec_of, split};
use crate::errors::Result;
use crate::state::{CephState, NAMESPACE};

/// Hosts with this label get the config and the admin keyring.
pub const ADMIN_LABEL: &str = "_admin";
pub const GATE_HOOK: &str = "ceph-ok-to-stop";

pub fn is_shared(name: &ServiceName) -> bool {
    matches!(name.split(), (NAMESPACE, name) if name == "admin" || name.starts_with("address."))
}

pub fn shared(state: &CephState) -> Result<Vec<Spec>> {
    let keeper = json!({"name": "keeper", "process": {"command": ["drover", "ceph", "keeper"]}, "restarts": 100});
    let mut all = vec![json!({
        "kind": "Service", "name": "ceph/keeper", "topology": "flex", "redundant": true, "resources": [keeper],
    })];
    let gated = state.daemons.values().filter(|daemon| daemon.is_gated());
    let gated: Vec<_> = gated.map(|daemon| format!("{NAMESPACE}/{}", daemon.name())).collect();
    let stops = split(
        "service.stop service.shutdown service.resource service.purge service.unprovision spec.delete",
    );
    all.extend((!gated.is_empty()).then(|| {
        json!({
            "kind": "Hook", "name": GATE_HOOK, "on": stops, "phase": "pre",
            "run_on": "hosts", "services": gated, "command": ["drover", "ceph", "gate"],
        })
    }));
    let admins =
        state.hosts.iter().filter(|(_, member)| member.spec.labels.contains_key(ADMIN_LABEL));
    let admins: Vec<_> = admins.map(|entry| entry.0).collect();
    let files = json!([
        {"path": "/etc/ceph/ceph.conf", "content": state.minimal_config()},
        {"path": "/etc/ceph/ceph.client.admin.keyring", "content": secret("cluster/admin")},
    ]);
    let resource = json!({"name": "files", "script": {"start": ["true"]}, "files": files, "commands": {"reload": ["true"]}});
    all.extend((!admins.is_empty()).then(|| json!({
        "kind": "Service", "name": "ceph/admin", "topology": "span", "redundant": true, "placement": {"hosts": admins}, "resources": [resource],
    })));
    for stored in state.services.values().filter(|stored| !stored.removed) {
        if let Kind::Ingress(ingress) = &stored.spec.kind {
            all.extend(addresses(state, &stored.spec, ingress));
        }
    }
    all.into_iter().map(spec_of).collect()
}

/// The services for an ingress's virtual IPs. Each floats among the hosts that have a daemon to
/// answer on it.
fn addresses(state: &CephState, spec: &ServiceSpec, ingress: &Ingress) -> Vec<Json> {
    let service =
        if ingress.keepalive_only { ingress.backend_service.clone() } else { spec.name() };
    let daemons =
        state.of_service(&service).filter(|daemon| state.hosts.contains_key(&daemon.host));
    let hosts: std::collections::BTreeSet<_> = daemons.clone().map(|daemon| &daemon.host).collect();
    let Some(port) = daemons.flat_map(|daemon| state.ports(daemon)).next() else {
        return Vec::new();
    };
    // Without fence agents the address is taken over by lease, or it could never move. Two holders
    // for a moment do no harm to the data.
    let is_fenced = hosts.iter().all(|host| !state.hosts[*host].spec.fence.is_empty());
    let id = spec.service_id.as_deref().unwrap_or_default();
    let each = ingress.addresses().enumerate().map(|(index, address)| {
        let check = json!({"tcp": SocketAddr::new(address.addr(), port), "interval": "1s", "failures": 5});
        json!({
            "kind": "Service",
            "name": format!("{NAMESPACE}/address.{id}.{index}"),
            "placement": {"hosts": hosts, "policy": "spread"},
            "takeover": if is_fenced { "fence" } else { "lease" },
            "clear_when_up": true,
            "resources": [{"name": "address", "ip": {"address": address}, "check": check, "restarts": 0, "timeout": {"start": "10s"}}],
        })
    });
    each.collect()
}
