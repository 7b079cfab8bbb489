//! Turns a daemon's record and its spec into a Service and its files.
//!
//! Invariant: a secret appears only as a reference.

pub mod ceph;
mod gateways;
mod monitoring;
pub mod shared;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use drover_import::cephadm::{Container, Kind, words};
use drover_model::{Config, Service, Spec};
use serde_json::{Value as Json, json};

use crate::errors::{Result, bad, failed};
use crate::install::Install;
use crate::state::{CephState, Daemon, NAMESPACE, RECORD, Stored, own};

pub use shared::{ADMIN_LABEL, GATE_HOOK};

/// The uid for daemons that are not part of Ceph and do not need root.
pub const NOBODY: u32 = 65534;

/// The file in a daemon's data folder that has its own certificate and key.
pub const SELF_SIGNED: &str = "self-signed.pem";

pub struct Rendering {
    pub service: Service,
    pub config: Config,
    /// Whether the daemon picks up changed files without a restart.
    pub reloads: bool,
}

impl Rendering {
    pub fn specs(self) -> [Spec; 2] {
        [Spec::Service(self.service), Spec::Config(self.config)]
    }
}

#[derive(Default)]
struct Program {
    command: Vec<String>,
    /// The program's name in its image, if that differs.
    entrypoint: Option<String>,
    env: BTreeMap<String, Json>,
    user: Option<String>,
    reload_signal: Option<&'static str>,
    /// Options for a container engine.
    engine: Vec<String>,
}

/// One daemon's specs, as they are built up.
struct ServiceBuilder<'a> {
    state: &'a CephState,
    daemon: &'a Daemon,
    stored: Option<&'a Stored>,
    folder: String,
    data: String,
    texts: BTreeMap<String, String>,
    files: Vec<Json>,
    /// The resources before the daemon's own.
    helpers: Vec<Json>,
    /// More keys for the daemon's resource.
    keys: Json,
}

/// Where the daemons of a type come from, in a cluster whose Ceph comes from `ceph`.
pub fn install(ceph: &Install, kind: &Kind) -> Install {
    let image = match kind {
        Kind::Container(container) => return Install(container.image.clone()),
        Kind::Ingress(_) => "quay.io/ceph/haproxy:2.3",
        Kind::Prometheus(_) => "quay.io/prometheus/prometheus:v2.51.0",
        Kind::Alertmanager(_) => "quay.io/prometheus/alertmanager:v0.25.0",
        Kind::NodeExporter(_) => "quay.io/prometheus/node-exporter:v1.7.0",
        Kind::Grafana(_) => "quay.io/ceph/grafana:10.4.0",
        Kind::SnmpGateway(_) => "docker.io/maxwo/snmp-notifier:v1.2.1",
        _ => return ceph.clone(),
    };
    ceph.image().map_or_else(Install::default, |_| Install(image.into()))
}

fn split(line: &str) -> Vec<String> {
    line.split_whitespace().map(Into::into).collect()
}

fn spec_of<T: serde::de::DeserializeOwned>(json: Json) -> Result<T> {
    serde_json::from_value(json).map_err(bad)
}

pub fn daemon(state: &CephState, daemon: &Daemon) -> Result<Rendering> {
    let name = daemon.name();
    let stored = state.services.get(&daemon.service);
    let mut builder = ServiceBuilder {
        state,
        daemon,
        stored,
        folder: daemon.folder(),
        data: daemon.data.display().to_string(),
        texts: BTreeMap::new(),
        files: Vec::new(),
        helpers: Vec::new(),
        keys: json!({}),
    };
    builder.file(RECORD, json!(daemon).to_string());
    let mut program = match stored.map(|stored| &stored.spec.kind) {
        _ if daemon.is_ceph() => builder.ceph(),
        Some(Kind::Ingress(ingress)) => builder.haproxy(ingress),
        Some(Kind::Container(container)) => builder.custom(container),
        other => other
            .and_then(|kind| builder.monitoring(kind))
            .ok_or_else(|| failed(format!("{name} has no spec; apply {}", daemon.service)))?,
    };
    if let Some(Stored { spec, secret_changes, .. }) = stored {
        program.command.extend(words(&spec.extra_entrypoint_args));
        program.engine.extend(words(&spec.extra_container_args));
        // The counter makes a new certificate or password restart the daemons, one by one.
        program.env.extend(
            (*secret_changes > 0)
                .then(|| ("SECRET_CHANGES".into(), json!(secret_changes.to_string()))),
        );
        for (index, custom) in spec.custom_configs.iter().enumerate() {
            let path = builder.file(&format!("custom-{index}"), custom.content.clone());
            program.engine.push(format!("--volume={path}:{}:ro", custom.mount_path));
        }
    }
    let reloads = daemon.is_ceph() || program.reload_signal.is_some();
    let resource = builder.resource(program);
    let peers = match &*daemon.kind {
        "mon" | "mgr" => state.of_kind(&daemon.kind).count(),
        _ => state.of_service(&daemon.service).count(),
    };
    let is_alone = daemon.is_alone(peers);
    let gate =
        [&["drover", "ceph", "gate"][..], if is_alone { &["--alone"] } else { &[] }].concat();
    let is_needed = matches!(&*daemon.kind, "rgw" | "nfs" | "iscsi" | "haproxy")
        && state.of_service(&daemon.service).all(|other| other.host == daemon.host);
    builder.helpers.push(resource);
    let service = spec_of(json!({
        "name": format!("{NAMESPACE}/{name}"),
        "topology": "span",
        "placement": {"hosts": [daemon.host]},
        "redundant": !is_needed,
        // Ceph's own health paces its changes, and it supports no downgrade.
        "rollout": {"healthy_for": "0s", "irreversible": true},
        "ok_to_stop": daemon.is_gated().then_some(gate),
        "references": "none",
        "resources": builder.helpers,
    }))?;
    let data = builder.texts.into_iter().map(|(key, text)| (key, text.into())).collect();
    Ok(Rendering { service, config: Config { name: own(&name)?, data }, reloads })
}

/// Joins each option to its value with `=`, because Drover takes the pair as one word.
fn engine_options(words: Vec<String>) -> Vec<String> {
    words.into_iter().fold(Vec::<String>::new(), |mut all, word| {
        match all.last_mut().filter(|_| !word.starts_with('-')) {
            Some(option) => *option += &format!("={word}"),
            None => all.push(word),
        }
        all
    })
}

impl ServiceBuilder<'_> {
    /// Adds a file to the daemon's folder and returns its path.
    fn file(&mut self, path: &str, text: String) -> String {
        self.file_at(format!("{}/{path}", self.folder), &path.replace(['/', '_'], "-"), text)
    }

    fn file_at(&mut self, path: String, key: &str, text: String) -> String {
        let config = format!("{NAMESPACE}/{}/{key}", self.daemon.name());
        self.texts.insert(key.into(), text);
        self.files.push(json!({"path": path, "content": {"config": config}}));
        path
    }

    fn secret_file(&mut self, name: &str, content: Json) -> String {
        let path = format!("{}/{name}", self.folder);
        self.files.push(json!({"path": path, "content": content}));
        path
    }

    /// A reference to one of the spec's secrets.
    fn secret(&self, key: &str) -> Json {
        secret(&format!("spec.{}.{key}/value", self.daemon.service))
    }

    fn port(&self) -> u16 {
        self.state.ports(self.daemon).first().copied().unwrap_or(0)
    }

    /// The listen address, in the form that Go programs take.
    fn listen(&self, port: u16) -> String {
        self.daemon
            .address
            .map_or(format!(":{port}"), |address| SocketAddr::new(address, port).to_string())
    }

    fn check_port(&mut self) {
        let address = self.daemon.address.unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST));
        self.keys["check"] =
            json!({"tcp": SocketAddr::new(address, self.port()), "interval": "10s"});
    }

    /// Where each of these daemons is reached, on that port or else on its first.
    fn endpoints<'a>(
        &self,
        daemons: impl Iterator<Item = &'a Daemon>,
        port: Option<u16>,
    ) -> Vec<(&'a Daemon, SocketAddr)> {
        let endpoint = |daemon: &'a Daemon| {
            let port = port.or(self.state.ports(daemon).first().copied())?;
            Some((daemon, SocketAddr::new(self.state.address(daemon)?, port)))
        };
        daemons.filter_map(endpoint).collect()
    }

    fn driver(&self, program: Program) -> Json {
        let Program { mut command, entrypoint, env, user, reload_signal, engine } = program;
        let mut keys = json!({"env": env, "user": user, "reload_signal": reload_signal});
        let Some(image) = self.daemon.install.image() else {
            keys["command"] = json!(command);
            return json!({"process": keys});
        };
        let is_custom = self.daemon.kind == "container";
        let first = (!is_custom).then(|| command.remove(0));
        let entrypoint = entrypoint.or(first).map(|text| format!("--entrypoint={text}"));
        let args: Vec<_> = entrypoint.into_iter().chain(engine_options(engine)).collect();
        let mounts = [&self.folder, &self.data].map(|text| json!({"source": text, "target": text}));
        if !args.iter().any(|arg| arg.starts_with("--net")) {
            keys["network"] = json!("host");
        }
        (keys["image"], keys["command"]) = (json!(image), json!(command));
        (keys["args"], keys["mounts"]) = (json!(args), json!(mounts));
        json!({"container": keys})
    }

    fn resource(&mut self, program: Program) -> Json {
        let mut resource = self.driver(program);
        let prepare = self.hook("prepare");
        self.keys["commands"]["before"]["start"] = prepare;
        (resource["name"], resource["files"]) = (json!("daemon"), json!(self.files));
        // Ceph's daemons wait five minutes for the mons.
        (resource["restarts"], resource["timeout"]) =
            (json!(5), json!({"start": "6m", "stop": "2m"}));
        for (key, value) in self.keys.as_object().into_iter().flatten() {
            resource[key] = value.clone();
        }
        resource
    }

    fn hook(&self, verb: &str) -> Json {
        json!(["drover", "ceph", verb, self.daemon.name()])
    }

    fn custom(&mut self, container: &Container) -> Program {
        for (index, (path, text)) in container.files.iter().enumerate() {
            self.file_at(format!("{}/{path}", self.data), &format!("file-{index}"), text.text());
        }
        let source = |path: &str| self.daemon.data.join(path).display().to_string();
        let mut engine = words(&container.args);
        engine.extend(container.privileged.then(|| "--privileged".into()));
        engine.extend(
            container
                .volume_mounts
                .iter()
                .map(|(from, to)| format!("--volume={}:{to}", source(from))),
        );
        for options in &container.bind_mounts {
            let each = options.iter().map(|option| match option.strip_prefix("source=") {
                Some(path) => format!("source={}", source(path)),
                None => option.clone(),
            });
            engine.push(format!("--mount={}", each.collect::<Vec<_>>().join(",")));
        }
        let user = container.uid.map(|uid| format!("{uid}:{}", container.gid.unwrap_or(uid)));
        if !container.dirs.is_empty() {
            let uid = container.uid.unwrap_or(0);
            let gid = container.gid.or(container.uid).unwrap_or(0);
            let make = split(&format!("install --directory --owner={uid} --group={gid} --"));
            self.keys["commands"]["boot"] =
                json!([make, container.dirs.iter().map(|dir| source(dir)).collect()].concat());
        }
        let env = container
            .envs
            .iter()
            .filter_map(|env| env.split_once('='))
            .map(|(name, text)| (name.into(), json!(text)));
        Program {
            entrypoint: container.entrypoint.clone(),
            env: env.collect(),
            user,
            engine,
            ..Program::default()
        }
    }
}

fn secret(reference: &str) -> Json {
    json!({"secret": format!("{NAMESPACE}/{reference}")})
}
