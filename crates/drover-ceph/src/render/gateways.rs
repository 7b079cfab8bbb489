//! Renders the services for NFS, iSCSI, and the haproxy in front of a gateway.

use std::net::SocketAddr;

use drover_import::cephadm::{Ingress, Iscsi, Kind};
use serde_json::json;

use super::{NOBODY, Program, ServiceBuilder, split};

impl ServiceBuilder<'_> {
    pub(super) fn ganesha(&mut self, program: Program, ceph_config: &str) -> Program {
        let service = &self.daemon.service;
        let user = self.daemon.name();
        let namespace = service.trim_start_matches("nfs.");
        let bind = self
            .daemon
            .address
            .map(|address| format!(" Bind_Addr = {address};"))
            .unwrap_or_default();
        let login = format!(r#"ceph_conf = "{ceph_config}"; UserId = "{user}";"#);
        // `ceph nfs export` keeps its exports behind this object.
        let exports = format!("rados://.nfs/{namespace}/conf-{service}");
        // Ganesha 6 exits unless it may do without CAP_SYS_RESOURCE, which a container lacks.
        let text = format!(
            "NFS_CORE_PARAM {{ Protocols = 4; Enable_NLM = false; Enable_RQUOTA = false; Enable_UDP = false; Allow_Set_Io_Flusher_Fail = true; NFS_Port = {};{bind} }}\n\
             NFSv4 {{ RecoveryBackend = rados_cluster; Minor_Versions = 1, 2; Delegations = false; }}\n\
             NFS_KRB5 {{ Active_krb5 = false; }}\n\
             RADOS_KV {{ {login} pool = \".nfs\"; namespace = \"{namespace}\"; nodeid = \"{service}.{}\"; }}\n\
             RADOS_URLS {{ {login} watch_url = \"{exports}\"; }}\n\
             %url {exports}\n",
            self.port(),
            self.daemon.rank
        );
        let mut command = split("ganesha.nfsd -F -L STDERR -N NIV_EVENT -f");
        command.extend([
            self.file("ganesha.conf", text),
            "-p".into(),
            format!("{}/ganesha.pid", self.data),
        ]);
        self.check_port();
        Program { command, ..program }
    }

    pub(super) fn iscsi(&mut self, mut program: Program, iscsi: &Iscsi) -> Program {
        let peers = self.state.of_service(&self.daemon.service).chain(self.state.of_kind("mgr"));
        let peers = peers
            .filter_map(|daemon| self.state.address(daemon))
            .map(|address| address.to_string());
        let given = iscsi
            .trusted_ip_list
            .iter()
            .flat_map(|text| text.split(','))
            .map(|text| text.trim().to_owned());
        let trusted: std::collections::BTreeSet<_> = given.chain(peers).collect();
        let text = format!(
            "[config]\ncluster_client_name = {}\nceph_config_dir = {}\npool = {}\nminimum_gateways = 1\n\
             trusted_ip_list = {}\napi_port = {}\napi_secure = {}\napi_user = {}\n\
             log_to_stderr = true\nlog_to_file = false\n",
            self.daemon.entity(),
            self.folder,
            iscsi.pool,
            trusted.into_iter().collect::<Vec<_>>().join(","),
            self.port(),
            iscsi.api_secure,
            iscsi.api_user.as_deref().unwrap_or("admin"),
        );
        // The gateway reads all this from /etc/ceph alone, and `prepare` puts it there.
        self.file("iscsi.head", text);
        let secrets = [
            ("iscsi.password", "api_password", &iscsi.api_password),
            ("iscsi-gateway.crt", "ssl_cert", &iscsi.ssl_cert),
            ("iscsi-gateway.key", "ssl_key", &iscsi.ssl_key),
        ];
        for (name, key, _) in secrets.iter().filter(|entry| entry.2.is_some()) {
            self.secret_file(name, self.secret(key));
        }
        program.engine.extend(split(
            "--privileged --volume=/dev:/dev --volume=/sys/kernel/config:/sys/kernel/config \
             --volume=/lib/modules:/lib/modules:ro --volume=/etc/ceph:/etc/ceph:ro",
        ));
        let Program { env, engine, .. } = &program;
        let runner = Program {
            command: split("tcmu-runner"),
            env: env.clone(),
            engine: engine.clone(),
            ..Program::default()
        };
        let mut runner = self.driver(runner);
        runner["name"] = json!("tcmu");
        runner["commands"]["before"]["start"] = json!([
            "mkdir",
            "-p",
            self.folder,
            self.data,
            "/etc/ceph",
            "/run/ceph",
            "/var/lib/ceph/crash"
        ]);
        self.helpers.push(runner);
        Program { command: split("rbd-target-api"), ..program }
    }

    pub(super) fn haproxy(&mut self, ingress: &Ingress) -> Program {
        let mut program = Program { reload_signal: Some("USR2"), ..Program::default() };
        let backend =
            self.state.services.get(&ingress.backend_service).map(|stored| &stored.spec.kind);
        let is_http = ingress.backend_service.starts_with("rgw.");
        let mut text = format!(
            "global\n  uid {NOBODY}\n  gid {NOBODY}\n  maxconn 8000\n  log stderr format short daemon notice\n"
        );
        for (key, words, between) in
            [("ciphers", &ingress.ssl_ciphers, ":"), ("options", &ingress.ssl_options, " ")]
        {
            text.extend(
                (!words.is_empty())
                    .then(|| format!("  ssl-default-bind-{key} {}\n", words.join(between))),
            );
        }
        let (mode, idle) = if is_http { ("http", "5m") } else { ("tcp", "1h") };
        text += &format!(
            "defaults\n  mode {mode}\n  log global\n  retries 3\n  option redispatch 1\n  timeout connect 2s\n  \
             timeout client {idle}\n  timeout server {idle}\n"
        );
        // `transparent` binds an address that another host holds.
        let binds = |port: u16, more: &str| -> String {
            ingress
                .addresses()
                .map(|network| {
                    format!("  bind {} transparent{more}\n", SocketAddr::new(network.addr(), port))
                })
                .collect()
        };
        if let Some(port) = ingress.monitor_port {
            text += &format!(
                "frontend monitor\n  mode http\n{}  monitor-uri /health\n",
                binds(port, "")
            );
            if ingress.monitor_password.is_some() {
                program.env.insert("PASSWORD".into(), self.secret("monitor_password"));
                let user = ingress.monitor_user.as_deref().unwrap_or("admin");
                text += &format!(
                    "  stats enable\n  stats uri /stats\n  stats auth \"{user}:${{PASSWORD}}\"\n"
                );
            }
            text += "  http-request use-service prometheus-exporter if { path /metrics }\n";
        }
        let certificate =
            ingress.ssl_cert.as_ref().map(|_| self.secret_file("tls.pem", self.secret("ssl_cert")));
        if ingress.ssl_key.is_some() {
            self.secret_file("tls.pem.key", self.secret("ssl_key"));
        }
        let tls = certificate.map(|path| format!(" ssl crt {path}")).unwrap_or_default();
        text += &format!("listen clients\n{}", binds(ingress.frontend_port.unwrap_or(0), &tls));
        text += if is_http {
            "  balance leastconn\n  option forwardfor\n  option httpchk HEAD /\n"
        } else {
            // An NFS client has its state on one server.
            "  balance source\n  hash-type consistent\n"
        };
        let tls = if matches!(backend, Some(Kind::Rgw(rgw)) if rgw.ssl) {
            " ssl verify none"
        } else {
            ""
        };
        let interval = ingress.health_check_interval.as_deref().unwrap_or("1s");
        for (daemon, endpoint) in
            self.endpoints(self.state.of_service(&ingress.backend_service), None)
        {
            text += &format!("  server {} {endpoint} check inter {interval}{tls}\n", daemon.name());
        }
        program.command =
            [split("haproxy -W -db -f"), vec![self.file("haproxy.cfg", text)]].concat();
        program.engine = split("--cap-add=NET_ADMIN --user=0");
        program
    }
}
