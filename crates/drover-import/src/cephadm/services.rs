//! The keys of each service type.

use std::collections::BTreeMap;
use std::net::IpAddr;

use drover_model::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DriveGroup, network};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "service_type", rename_all = "kebab-case")]
pub enum Kind {
    Mon(Mon),
    Mgr,
    Crash,
    Osd(Box<DriveGroup>),
    Mds,
    Rgw(Rgw),
    RbdMirror,
    CephfsMirror,
    Iscsi(Iscsi),
    Nfs(Nfs),
    Ingress(Ingress),
    NodeExporter(Listener),
    Prometheus(Prometheus),
    Alertmanager(Alertmanager),
    Grafana(Grafana),
    SnmpGateway(Snmp),
    /// No spec can name it, but a stored one may, and is then removed.
    #[schemars(skip)]
    CephadmExporter(Listener),
    Container(Container),
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Mon(_) => "mon",
            Self::Mgr => "mgr",
            Self::Crash => "crash",
            Self::Osd(_) => "osd",
            Self::Mds => "mds",
            Self::Rgw(_) => "rgw",
            Self::RbdMirror => "rbd-mirror",
            Self::CephfsMirror => "cephfs-mirror",
            Self::Iscsi(_) => "iscsi",
            Self::Nfs(_) => "nfs",
            Self::Ingress(_) => "ingress",
            Self::NodeExporter(_) => "node-exporter",
            Self::Prometheus(_) => "prometheus",
            Self::Alertmanager(_) => "alertmanager",
            Self::Grafana(_) => "grafana",
            Self::SnmpGateway(_) => "snmp-gateway",
            Self::CephadmExporter(_) => "cephadm-exporter",
            Self::Container(_) => "container",
        }
    }

    pub fn is_mon(&self) -> bool {
        matches!(self, Self::Mon(_))
    }

    pub fn has_id(&self) -> bool {
        ["osd", "mds", "rgw", "iscsi", "nfs", "ingress", "container"].contains(&self.name())
    }

    /// How many daemons it has without a placement. `None` is one on every host.
    pub fn usual_count(&self) -> Option<u32> {
        match self {
            Self::Crash | Self::NodeExporter(_) | Self::Osd(_) => None,
            Self::Mon(_) => Some(5),
            Self::Mgr | Self::Mds | Self::Rgw(_) | Self::Ingress(_) | Self::RbdMirror => Some(2),
            _ => Some(1),
        }
    }

    /// Whether a host may have several of its daemons.
    pub fn colocates(&self) -> bool {
        matches!(self, Self::Mds | Self::Rgw(_))
    }

    /// The ports of a host's first daemon. Its second has the next ones.
    pub fn ports(&self) -> Vec<u16> {
        match self {
            Self::Rgw(rgw) => vec![rgw.rgw_frontend_port.unwrap_or(if rgw.ssl { 443 } else { 80 })],
            Self::Iscsi(iscsi) => vec![iscsi.api_port.unwrap_or(5000)],
            Self::Nfs(nfs) => vec![nfs.port.unwrap_or(2049)],
            Self::Ingress(ingress) => {
                ingress.frontend_port.into_iter().chain(ingress.monitor_port).collect()
            }
            Self::NodeExporter(node_exporter) => vec![node_exporter.port.unwrap_or(9100)],
            Self::Prometheus(prometheus) => vec![prometheus.port.unwrap_or(9095)],
            Self::Alertmanager(alertmanager) => vec![alertmanager.port.unwrap_or(9093), 9094],
            Self::Grafana(grafana) => vec![grafana.port.unwrap_or(3000)],
            Self::SnmpGateway(snmp_gateway) => vec![snmp_gateway.port.unwrap_or(9464)],
            Self::Container(container) => container.ports.clone(),
            _ => Vec::new(),
        }
    }
}

/// Text, whole or as a list of its lines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Lines {
    Text(String),
    List(Vec<String>),
}

impl Lines {
    pub fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::List(lines) => lines.join("\n"),
        }
    }

    pub(super) fn joined(&mut self) -> &mut String {
        match self {
            Self::Text(text) => text,
            Self::List(_) => {
                *self = Self::Text(self.text());
                self.joined()
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Listener {
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mon {
    /// By host, its mon's place in a stretched cluster, such as `datacenter=east`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crush_locations: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rgw {
    #[serde(default, skip_serializing_if = "is_default")]
    pub rgw_realm: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rgw_zonegroup: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rgw_zone: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rgw_frontend_port: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rgw_frontend_type: Option<Frontend>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rgw_frontend_extra_args: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rgw_frontend_ssl_certificate: Option<Lines>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ssl: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rgw_exit_timeout_secs: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rgw_user_counters_cache: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rgw_user_counters_cache_size: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rgw_bucket_counters_cache: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rgw_bucket_counters_cache_size: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disable_multisite_sync_traffic: bool,
}

impl Rgw {
    /// The options of Ceph's that its keys stand for.
    pub fn options(&self) -> impl Iterator<Item = (&'static str, String)> {
        let numbers = [
            ("rgw_exit_timeout_secs", self.rgw_exit_timeout_secs),
            ("rgw_user_counters_cache_size", self.rgw_user_counters_cache_size),
            ("rgw_bucket_counters_cache_size", self.rgw_bucket_counters_cache_size),
        ];
        let switches = [
            ("rgw_user_counters_cache", self.rgw_user_counters_cache.then_some(true)),
            ("rgw_bucket_counters_cache", self.rgw_bucket_counters_cache.then_some(true)),
            ("rgw_run_sync_thread", self.disable_multisite_sync_traffic.then_some(false)),
        ];
        let numbers =
            numbers.into_iter().filter_map(|(key, value)| Some((key, value?.to_string())));
        numbers
            .chain(switches.into_iter().filter_map(|(key, value)| Some((key, value?.to_string()))))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Frontend {
    Beast,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Nfs {
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub virtual_ip: Option<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Iscsi {
    pub pool: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub trusted_ip_list: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_port: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_user: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_password: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_secure: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ssl_cert: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ssl_key: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ingress {
    pub backend_service: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub virtual_ip: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub virtual_ips_list: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub virtual_interface_networks: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub frontend_port: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub monitor_port: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub monitor_user: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub monitor_password: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub enable_stats: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub keepalive_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub keepalived_password: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_virtual_router_id: Option<u8>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ssl: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ssl_cert: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ssl_key: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ssl_ciphers: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ssl_options: Vec<String>,
    /// How often haproxy checks each server, such as `2s`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub health_check_interval: Option<String>,
}

impl Ingress {
    /// One that is given without a prefix length is a network of its own, as for keepalived.
    pub fn addresses(&self) -> impl Iterator<Item = ipnet::IpNet> {
        self.virtual_ip.iter().chain(&self.virtual_ips_list).filter_map(|text| network(text))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Prometheus {
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retention_time: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retention_size: Option<String>,
    /// The mgrs of other clusters to scrape too, each as `HOST:PORT`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub targets: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Alertmanager {
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub secure: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub user_data: Webhooks,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Webhooks {
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_webhook_urls: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Grafana {
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub initial_admin_password: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub anonymous_access: Option<bool>,
    /// The default is `http`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protocol: Option<Protocol>,
    /// For `https`. Without these, each daemon signs a certificate of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ssl_cert: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ssl_key: Option<String>,
}

impl Grafana {
    pub fn has_tls(&self) -> bool {
        self.protocol == Some(Protocol::Https)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Http,
    Https,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Snmp {
    pub snmp_version: SnmpVersion,
    pub snmp_destination: String,
    pub credentials: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub engine_id: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub auth_protocol: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub privacy_protocol: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SnmpVersion {
    V2c,
    V3,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Container {
    pub image: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub entrypoint: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gid: Option<u32>,
    /// Options for the engine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<super::Argument>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub envs: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub privileged: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<u16>,
    /// By source. A relative one is in the daemon's data folder, as `dirs` and `files` are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub volume_mounts: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub bind_mounts: Vec<Vec<String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dirs: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, Lines>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub prometheus_sd: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub prometheus_sd_labels: BTreeMap<String, String>,
}
