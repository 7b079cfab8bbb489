//! cephadm's service specs: those of Ceph 16 to 20.

mod check;
mod drives;
mod placement;
mod services;
mod unsupported;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use drover_model::{Dialect, Foreign, HostName, Labels, is_default, suggest};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

pub use self::check::is_id;
pub use self::drives::*;
pub use self::placement::*;
pub use self::services::*;
use self::unsupported::{Support, support};
use crate::Note;

/// What stands for a secret in an export. In a spec it keeps the stored value.
pub const HIDDEN: &str = "<hidden>";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceSpec {
    #[serde(flatten)]
    pub kind: Kind,
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_id: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement: Placement,
    /// An older way to write `placement.count`.
    #[serde(default, skip_serializing)]
    pub count: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unmanaged: bool,
    #[serde(default, skip_serializing)]
    pub preview_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub config: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub networks: Vec<String>,
    /// It has no effect: a daemon always listens on its address in `networks` alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only_bind_port_on_networks: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_container_args: Vec<Argument>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_entrypoint_args: Vec<Argument>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub custom_configs: Vec<CustomConfig>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Argument {
    /// It is split at its spaces.
    Words(String),
    Whole {
        argument: String,
        #[serde(default)]
        split: bool,
    },
}

pub fn words(arguments: &[Argument]) -> Vec<String> {
    let each = arguments.iter().flat_map(|other| match other {
        Argument::Whole { argument, split: false } => vec![argument.as_str()],
        Argument::Words(text) | Argument::Whole { argument: text, .. } => {
            text.split_whitespace().collect()
        }
    });
    each.map(str::to_owned).collect()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CustomConfig {
    pub mount_path: String,
    pub content: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostSpec {
    pub hostname: HostName,
    pub addr: Option<String>,
    #[serde(default)]
    pub labels: Vec<String>,
    #[serde(default)]
    pub location: Labels,
}

impl ServiceSpec {
    /// One with every default, unless that type has a key that must be given.
    pub fn named(name: &str) -> Option<Self> {
        let (kind, id) = name.split_once('.').map_or((name, None), |(kind, id)| (kind, Some(id)));
        Self::deserialize(serde_json::json!({"service_type": kind, "service_id": id})).ok()
    }

    /// Such as `rgw.site`.
    pub fn name(&self) -> String {
        let id = self.service_id.iter().map(|id| format!(".{id}"));
        self.kind.name().to_owned() + &id.collect::<String>()
    }

    /// Its secrets, by key.
    pub fn secrets_mut(&mut self) -> BTreeMap<String, &mut String> {
        let fields = match &mut self.kind {
            Kind::Rgw(rgw) => {
                let text = rgw.rgw_frontend_ssl_certificate.as_mut().map(Lines::joined);
                vec![("rgw_frontend_ssl_certificate", text)]
            }
            Kind::Ingress(ingress) => vec![
                ("ssl_cert", ingress.ssl_cert.as_mut()),
                ("ssl_key", ingress.ssl_key.as_mut()),
                ("monitor_password", ingress.monitor_password.as_mut()),
                ("keepalived_password", ingress.keepalived_password.as_mut()),
            ],
            Kind::Iscsi(iscsi) => vec![
                ("api_password", iscsi.api_password.as_mut()),
                ("ssl_cert", iscsi.ssl_cert.as_mut()),
                ("ssl_key", iscsi.ssl_key.as_mut()),
            ],
            Kind::Grafana(grafana) => {
                vec![
                    ("initial_admin_password", grafana.initial_admin_password.as_mut()),
                    ("ssl_cert", grafana.ssl_cert.as_mut()),
                    ("ssl_key", grafana.ssl_key.as_mut()),
                ]
            }
            Kind::SnmpGateway(snmp_gateway) => snmp_gateway
                .credentials
                .iter_mut()
                .map(|(key, text)| (key.as_str(), Some(text)))
                .collect(),
            _ => Vec::new(),
        };
        fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
    }
}

/// What the files held, each with its `FILE:LINE`.
#[derive(Debug, Default)]
pub struct Documents {
    pub hosts: Vec<(HostSpec, String)>,
    pub services: Vec<(ServiceSpec, String)>,
    /// What was left out of them.
    pub notes: Vec<Note>,
}

fn schema_of<T: JsonSchema>() -> Json {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// By service type.
static SCHEMAS: LazyLock<BTreeMap<String, Json>> = LazyLock::new(|| {
    let all = schema_of::<ServiceSpec>();
    let whole = |own: &Json| {
        let name = own["properties"]["service_type"]["const"].as_str()?;
        let mut own = own.clone();
        own["properties"].as_object_mut()?.extend(all["properties"].as_object()?.clone());
        Some((name.to_owned(), own))
    };
    let kinds = all["oneOf"].as_array().into_iter().flatten().filter_map(whole);
    kinds.chain([("host".to_owned(), schema_of::<HostSpec>())]).collect()
});

impl Dialect for Documents {
    fn marker(&self) -> &'static str {
        "service_type"
    }

    fn read(&mut self, document: &mut Foreign<'_>) {
        let Support::Without(mut ignored) = support(document, &mut self.notes) else { return };
        let Some(schema) = SCHEMAS.get(document.kind) else {
            let known = || SCHEMAS.keys().map(String::as_str);
            let help = match suggest(document.kind, known()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("the types are {}", known().collect::<Vec<_>>().join(", ")),
            };
            let word = document.kind.split_whitespace().next().unwrap_or_default();
            return document.report(&[], format!("unknown service type `{word}`"), help);
        };
        // cephadm lists the OSDs that no spec has made under an entry that asks for nothing.
        let is_bare = |value: serde_json::Value| {
            value["unmanaged"] == "true"
                && value["service_name"] == "osd"
                && !value.to_string().contains("data_devices")
        };
        if document.kind == "osd" && is_bare(document.plain()) {
            return;
        }
        // `ceph orch ls` adds these to what it prints.
        ignored.extend(["service_name", "status", "events"]);
        ignored.extend((document.kind == "host").then_some("service_type"));
        let Some(json) = document.conform(schema, "spec", &ignored) else { return };
        let kept = match document.kind {
            "host" => {
                HostSpec::deserialize(json).map(|host_spec| self.keep_host(host_spec, document))
            }
            _ => ServiceSpec::deserialize(json).map(|spec| self.keep_service(spec, document)),
        };
        if let Err(error) = kept {
            document.report(&[], error.to_string(), "compare it with cephadm's manual");
        }
    }
}

impl Documents {
    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty() && self.services.is_empty() && self.notes.is_empty()
    }

    fn keep_host(&mut self, host: HostSpec, document: &mut Foreign<'_>) {
        check::host(&host, document);
        if let Some((_, first)) =
            self.hosts.iter().find(|(host_spec, _)| host_spec.hostname == host.hostname)
        {
            twice(host.hostname.as_str(), first, document);
        }
        self.hosts.push((host, document.origin()));
    }

    fn keep_service(&mut self, mut spec: ServiceSpec, document: &mut Foreign<'_>) {
        // cephadm drops the id of a type that has one service at most.
        spec.service_id.take_if(|id| id.is_empty() || !spec.kind.has_id());
        spec.placement.count = spec.placement.count.or(spec.count.take());
        check::service(&spec, document);
        if let Some((_, first)) =
            self.services.iter().find(|(other, _)| other.name() == spec.name())
        {
            twice(&spec.name(), first, document);
        }
        self.services.push((spec, document.origin()));
    }
}

fn twice(name: &str, first: &str, document: &mut Foreign<'_>) {
    let help = format!("the first is at {first}; keep one");
    document.report(&[], format!("{name} is defined twice"), help);
}
