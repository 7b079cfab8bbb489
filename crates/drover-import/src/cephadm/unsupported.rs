//! The service types and keys of cephadm's that Drover cannot act on. None of them sinks a file.
//!
//! Invariant: a service that would work differently without such a key is left alone whole.

use drover_model::Foreign;
use serde_json::Value as Json;

use crate::{Note, Rank, text};

const TYPES: &str = "agent elasticsearch jaeger-agent jaeger-collector jaeger-query jaeger-tracing \
                     loki mgmt-gateway node-proxy nvmeof oauth2-proxy promtail smb";

/// The types whose work something else does.
const REPLACED_TYPES: [(&str, &str); 2] = [
    ("ceph-exporter", "the mgr's prometheus module serves its counters"),
    ("cephadm-exporter", "`drover host facts` and the API give a host's facts"),
];

/// By service type, the keys without which it cannot run as it was meant to.
const VITAL_KEYS: [(&str, &str); 5] = [
    ("container", "init_containers"),
    ("ingress", "enable_haproxy_protocol"),
    ("nfs", "enable_haproxy_protocol enable_nfsv3 enable_nlm idmap_conf"),
    ("osd", "data_directories journal_devices journal_size tpm2"),
    ("rgw", "generate_cert"),
];

/// By service type, the keys that it can run without, and why.
const IDLE_KEYS: [(&str, &str, &str); 4] = [
    ("ingress", "use_keepalived_multicast vrrp_interface_network", "there is no keepalived"),
    ("ingress", "ssl_dh_param", "haproxy uses its own parameters"),
    ("nfs", "monitoring_port", "Drover does not scrape NFS servers"),
    (
        "rgw",
        "data_pool_attributes rgw_realm_token subcluster update_endpoints wildcard_enabled \
         zone_endpoints zonegroup_hostnames",
        "Drover changes no realm, zone or pool",
    ),
];

/// What to do with a document.
pub enum Support {
    /// Read it without these keys.
    Without(Vec<&'static str>),
    LeftAlone,
}

/// Whether the key is there, with another value than its default.
fn is_set(document: &Json, key: &str) -> bool {
    [&document[key], &document["spec"][key]].into_iter().any(|value| match value {
        Json::Null => false,
        Json::Array(all) => !all.is_empty(),
        Json::Object(all) => !all.is_empty(),
        other => !["", "false", "no"].contains(&&*text(other).to_lowercase()),
    })
}

/// Adds a note for each thing in the document that Drover will not do.
pub fn support(document: &Foreign<'_>, notes: &mut Vec<Note>) -> Support {
    let plain = document.plain();
    let kind = document.kind;
    let name = plain["service_id"].as_str().map_or(kind.to_owned(), |id| format!("{kind}.{id}"));
    let mut note = |rank, key: &str, text| {
        let line = document.line(&[key]).max(document.line(&["spec", key]));
        notes.push(Note { rank, file: document.file().into(), line, text });
    };
    if let Some((_, instead)) = REPLACED_TYPES.iter().find(|(known, _)| *known == kind) {
        note(Rank::Changed, "", format!("{name} is left alone, as {instead}"));
        return Support::LeftAlone;
    } else if TYPES.split(' ').any(|known| known == kind) {
        note(Rank::Serious, "", format!("{name} is left alone, as Drover cannot run that type"));
        return Support::LeftAlone;
    }
    let mut ignored = Vec::new();
    for (_, keys) in VITAL_KEYS.iter().filter(|(known, _)| *known == kind) {
        if let Some(key) = keys.split(' ').find(|key| is_set(&plain, key)) {
            note(Rank::Serious, key, format!("{name} is left alone, as Drover has no `{key}`"));
            return Support::LeftAlone;
        }
        ignored.extend(keys.split(' '));
    }
    for (_, keys, why) in IDLE_KEYS.iter().filter(|(known, ..)| *known == kind) {
        for key in keys.split(' ').filter(|key| is_set(&plain, key)) {
            note(Rank::Minor, key, format!("`{key}` of {name} is left out, as {why}"));
        }
        ignored.extend(keys.split(' '));
    }
    Support::Without(ignored)
}
