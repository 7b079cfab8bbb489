//! Renders Prometheus and the other monitoring daemons. Their YAML files are written as JSON, so
//! that all text is quoted.

use drover_import::cephadm::{Alertmanager, Grafana, Kind, Prometheus, Snmp, SnmpVersion};
use serde_json::{Value as Json, json};

use super::{NOBODY, Program, SELF_SIGNED, ServiceBuilder, split};

const MGR_METRICS: u16 = 9283;
const GOSSIP: u16 = 9094;

impl ServiceBuilder<'_> {
    /// Gives nothing for a type that is no monitoring daemon.
    pub(super) fn monitoring(&mut self, kind: &Kind) -> Option<Program> {
        let listen = self.listen(self.port());
        let mut program = Program { user: Some(NOBODY.to_string()), ..Program::default() };
        self.check_port();
        match kind {
            Kind::Prometheus(prometheus) => self.prometheus(prometheus, &mut program),
            Kind::Alertmanager(alertmanager) => self.alertmanager(alertmanager, &mut program),
            Kind::SnmpGateway(snmp_gateway) => self.snmp(snmp_gateway, &mut program),
            Kind::Grafana(grafana) => return Some(self.grafana(grafana, program)),
            Kind::NodeExporter(_) => {
                program.command = split("prometheus-node-exporter");
                program.entrypoint = Some("node_exporter".into());
                program.engine = split("--pid=host --volume=/:/host:ro,rslave");
                program
                    .command
                    .extend(self.daemon.install.image().map(|_| "--path.rootfs=/host".into()));
            }
            _ => return None,
        }
        program.command.push(format!("--web.listen-address={listen}"));
        Some(program)
    }

    fn addresses(&self, kind: &str, port: Option<u16>) -> Vec<String> {
        self.endpoints(self.state.of_kind(kind), port)
            .iter()
            .map(|entry| entry.1.to_string())
            .collect()
    }

    fn prometheus(&mut self, prometheus: &Prometheus, program: &mut Program) {
        let job = |name: &str, targets: Vec<Json>| json!({"job_name": name, "honor_labels": true, "static_configs": targets});
        let nodes = self.endpoints(self.state.of_kind("node-exporter"), None);
        let nodes = nodes.iter().map(
            |(daemon, address)| json!({"targets": [address], "labels": {"instance": daemon.host}}),
        );
        // Only the active mgr serves metrics, and they describe the whole cluster.
        let mgrs = json!({"targets": self.addresses("mgr", Some(MGR_METRICS)), "labels": {"instance": "ceph_cluster"}});
        let mut jobs = vec![job("ceph", vec![mgrs]), job("node", nodes.collect())];
        if !prometheus.targets.is_empty() {
            jobs.push(job("other-clusters", vec![json!({"targets": prometheus.targets})]));
        }
        for (name, stored) in &self.state.services {
            let targets = match &stored.spec.kind {
                Kind::Ingress(ingress) if !ingress.keepalive_only => {
                    let each = ingress.addresses().filter_map(|ip| {
                        Some(std::net::SocketAddr::new(ip.addr(), ingress.monitor_port?))
                    });
                    json!({"targets": each.collect::<Vec<_>>()})
                }
                Kind::Container(container) if container.prometheus_sd => {
                    let each = self
                        .endpoints(self.state.of_service(name), None)
                        .into_iter()
                        .map(|entry| entry.1);
                    json!({"targets": each.collect::<Vec<_>>(), "labels": container.prometheus_sd_labels})
                }
                _ => continue,
            };
            jobs.push(job(name, vec![targets]));
        }
        let config = json!({
            "global": {"scrape_interval": "10s", "evaluation_interval": "10s"},
            "rule_files": ["/etc/prometheus/ceph/*.yml"],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": self.addresses("alertmanager", None)}]}]},
            "scrape_configs": jobs,
        });
        program.reload_signal = Some("HUP");
        program.command = vec![
            "prometheus".into(),
            format!("--config.file={}", self.file("prometheus.yml", format!("{config:#}\n"))),
            format!("--storage.tsdb.path={}", self.data),
            format!(
                "--storage.tsdb.retention.time={}",
                prometheus.retention_time.as_deref().unwrap_or("15d")
            ),
        ];
        program.command.extend(
            prometheus
                .retention_size
                .iter()
                .map(|text| format!("--storage.tsdb.retention.size={text}")),
        );
    }

    fn alertmanager(&mut self, alertmanager: &Alertmanager, program: &mut Program) {
        let traps = self
            .addresses("snmp-gateway", None)
            .into_iter()
            .map(|address| format!("http://{address}/alerts"));
        let urls = alertmanager.user_data.default_webhook_urls.iter().cloned().chain(traps);
        let hooks = urls.map(|url| json!({"url": url, "http_config": {"tls_config": {"insecure_skip_verify": !alertmanager.secure}}}));
        let config = json!({
            "route": {"receiver": "default", "group_by": ["alertname"], "group_wait": "10s", "repeat_interval": "1h"},
            "receivers": [{"name": "default", "webhook_configs": hooks.collect::<Vec<_>>()}],
        });
        program.reload_signal = Some("HUP");
        program.entrypoint = Some("alertmanager".into());
        program.command = vec![
            "prometheus-alertmanager".into(),
            format!("--config.file={}", self.file("alertmanager.yml", format!("{config:#}\n"))),
            format!("--storage.path={}", self.data),
            format!("--cluster.listen-address={}", self.listen(GOSSIP)),
        ];
        for (peer, address) in self.endpoints(self.state.of_kind("alertmanager"), Some(GOSSIP)) {
            let key = if peer.id == self.daemon.id { "advertise-address" } else { "peer" };
            program.command.push(format!("--cluster.{key}={address}"));
        }
    }

    fn grafana(&mut self, grafana: &Grafana, mut program: Program) -> Program {
        // Ceph's dashboards ask for a source of this name.
        let sources = self.addresses("prometheus", None).into_iter().zip(1..).map(|(address, number)| {
            json!({"name": format!("Dashboard{number}"), "type": "prometheus", "access": "proxy", "url": format!("http://{address}"), "isDefault": number == 1})
        });
        let sources = json!({"apiVersion": 1, "datasources": sources.collect::<Vec<_>>()});
        self.file("datasources/ceph.yml", format!("{sources:#}\n"));
        let boards = json!({"apiVersion": 1, "providers": [{"name": "Ceph", "options": {"path": "/etc/grafana/dashboards/ceph-dashboard"}}]});
        self.file("dashboards/ceph.yml", format!("{boards:#}\n"));
        let settings = [
            ("SERVER_HTTP_PORT", self.port().to_string()),
            (
                "SERVER_HTTP_ADDR",
                self.daemon.address.map(|address| address.to_string()).unwrap_or_default(),
            ),
            ("PATHS_DATA", self.data.clone()),
            ("PATHS_PLUGINS", format!("{}/plugins", self.data)),
            ("PATHS_PROVISIONING", self.folder.clone()),
            ("LOG_MODE", "console".into()),
            ("AUTH_ANONYMOUS_ENABLED", grafana.anonymous_access.unwrap_or(true).to_string()),
            (
                "SECURITY_DISABLE_INITIAL_ADMIN_CREATION",
                grafana.initial_admin_password.is_none().to_string(),
            ),
        ];
        program.env = settings.map(|(key, text)| (format!("GF_{key}"), json!(text))).into();
        if grafana.has_tls() {
            let files = [("CERT_FILE", "ssl_cert"), ("CERT_KEY", "ssl_key")].map(|(name, key)| {
                let path = match grafana.ssl_cert {
                    Some(_) => self.secret_file(key, self.secret(key)),
                    None => format!("{}/{SELF_SIGNED}", self.data),
                };
                (format!("GF_SERVER_{name}"), json!(path))
            });
            program.env.extend(files);
            program.env.insert("GF_SERVER_PROTOCOL".into(), json!("https"));
        }
        if grafana.initial_admin_password.is_some() {
            program
                .env
                .insert("GF_SECURITY_ADMIN_PASSWORD".into(), self.secret("initial_admin_password"));
        }
        Program { command: split("grafana-server --homepath=/usr/share/grafana"), ..program }
    }

    fn snmp(&self, snmp: &Snmp, program: &mut Program) {
        program.command = split(&format!("snmp_notifier --snmp.version={:?}", snmp.snmp_version));
        let mut options = vec![format!("destination={}", snmp.snmp_destination)];
        if snmp.snmp_version == SnmpVersion::V3 {
            options.push("authentication-enabled".into());
            options.push(format!(
                "authentication-protocol={}",
                snmp.auth_protocol.as_deref().unwrap_or("SHA")
            ));
            options.extend(snmp.engine_id.iter().map(|text| format!("security-engine-id={text}")));
            options.extend(
                snmp.privacy_protocol.iter().flat_map(|text| {
                    ["private-enabled".into(), format!("private-protocol={text}")]
                }),
            );
        }
        options.extend(self.daemon.install.image().map(|_| {
            "trap-description-template=/etc/snmp_notifier/description-template.tpl".into()
        }));
        program.command.extend(options.iter().map(|option| format!("--snmp.{option}")));
        for key in snmp.credentials.keys() {
            let name = key.trim_start_matches("snmp_").trim_start_matches("v3_").to_uppercase();
            program.env.insert(format!("SNMP_NOTIFIER_{name}"), self.secret(key));
        }
    }
}
