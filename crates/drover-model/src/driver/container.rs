//! The `container` driver.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::program::{check_log, check_surroundings};
use super::{Kind, Program, Surroundings};
use crate::validate::resource::{check_container, is_argument};
use crate::validate::{At, Report, is_word};
use crate::{
    LogLimits, Resource, ResourceName, Service, StopSignal, Value, is_default, rewrite_path,
};

/// A container, made anew at each start and removed at each stop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Container {
    /// Such as `nginx:1.27`.
    pub image: String,
    /// The default is podman where it is installed, and otherwise docker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub engine: Option<Engine>,
    /// It replaces the image's command, and goes to the image's entry point if there is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Vec<String>,
    /// Variables, as text or from a Secret or a Config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, Value>,
    /// Folders and files of the host that it sees.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mounts: Vec<ContainerMount>,
    /// Each is `[ADDRESS:]HOST_PORT:CONTAINER_PORT[/udp]`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<String>,
    /// `USER[:GROUP]`, as the image knows them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Its working folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dir: Option<PathBuf>,
    /// `host`, `none`, or a network of the engine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// An earlier `container` resource, whose network namespace it joins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network_of: Option<ResourceName>,
    /// More options for the engine's `run`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    /// The default is the image's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_signal: Option<StopSignal>,
    /// Makes it read its `files` again. Without it, a change to them restarts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reload_signal: Option<StopSignal>,
    /// How much of its output is kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log: LogLimits,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    Podman,
    Docker,
}

impl Engine {
    pub fn program(self) -> &'static str {
        match self {
            Self::Podman => "podman",
            Self::Docker => "docker",
        }
    }
}

/// A file or folder of the host, shown in the container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContainerMount {
    /// The path on the host.
    pub source: PathBuf,
    /// The path in the container.
    pub target: PathBuf,
    /// It cannot write there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
}

/// Options that would let the container outlive its client, or keep Drover from finding it again.
const OUR_OPTIONS: [&str; 5] = ["--name", "--detach", "-d", "--restart", "--rm"];

impl Kind for Container {
    fn check(&self, at: At, report: &mut Report) {
        let Self { image, env, user, dir, network, network_of, ports, .. } = self;
        if !is_argument(image) || image.contains(' ') {
            let help = "write one like docker.io/library/nginx:1.27";
            report.is_not(at.then(&"image"), image, "an image", help);
        }
        check_surroundings(
            Surroundings { env, user: user.as_deref(), dir: dir.as_deref() },
            at,
            report,
        );
        check_log(&self.log, at, report);
        let mounts = at.then(&"mounts");
        for (index, mount) in self.mounts.iter().enumerate() {
            for (key, path) in [("source", &mount.source), ("target", &mount.target)] {
                let text = path.to_string_lossy();
                if !path.is_absolute() || text.contains([',', '"', '\n', '\r']) {
                    let help = "write an absolute path without commas or double quotes";
                    report.is_not(mounts.then(&index).then(&key), &text, "a path to mount", help);
                }
            }
        }
        for (index, port) in ports.iter().enumerate().filter(|(_, port)| !is_port_pair(port)) {
            let help = "write one like \"8080:80\" or \"127.0.0.1:53:53/udp\"";
            report.is_not(at.then(&"ports").then(&index), port, "a pair of ports", help);
        }
        if let Some(network) = network.as_deref().filter(|network| !is_argument(network)) {
            let help = "write host, none, or a network of the engine";
            report.is_not(at.then(&"network"), network, "a network", help);
        }
        if network_of.is_some() && (network.is_some() || !ports.is_empty()) {
            let help = "give `network` and `ports` to that container";
            report.add(at.then(&"network_of"), "it shares another container's network", help);
        }
        for (index, argument) in self.args.iter().enumerate() {
            let option = argument.split('=').next().unwrap_or_default();
            if OUR_OPTIONS.contains(&option) {
                let message = format!("Drover decides on `{option}` itself");
                report.add(at.then(&"args").then(&index), message, "remove it");
            } else if !argument.starts_with('-') {
                let help = "join an option to its value, like --cap-add=NET_ADMIN";
                report.is_not(at.then(&"args").then(&index), argument, "an option", help);
            }
        }
    }

    fn check_among(&self, service: &Service, resource: &Resource, at: At, report: &mut Report) {
        if let Some(name) = &self.network_of {
            check_container(service, resource, name, at.then(&"network_of"), report);
        }
    }

    fn rewrite(&mut self, change: &dyn Fn(&mut String)) {
        let Self { image, command, ports, args, user, network, mounts, dir, .. } = self;
        let lists = [command, ports, args].into_iter().flatten();
        lists.chain([image]).chain(user).chain(network).for_each(change);
        let mounts = mounts.iter_mut().flat_map(|mount| [&mut mount.source, &mut mount.target]);
        mounts.chain(dir).for_each(|path| rewrite_path(path, change));
    }

    fn exists_outside(&self) -> bool {
        false
    }

    fn reloads(&self) -> bool {
        self.reload_signal.is_some()
    }

    fn program(&self) -> Option<Program> {
        self.engine.map(|engine| Program::Command(engine.program().into()))
    }

    fn values(&self) -> Option<(&'static str, &BTreeMap<String, Value>)> {
        Some(("env", &self.env))
    }

    fn values_mut(&mut self) -> Option<&mut BTreeMap<String, Value>> {
        Some(&mut self.env)
    }
}

fn is_port_pair(text: &str) -> bool {
    let (pair, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let is_number = |port: &str| port.parse().is_ok_and(|port: u16| port > 0);
    let is_port = |port: &&str| port.contains('{') || port.splitn(2, '-').all(is_number);
    pair.rsplit(':').take(2).filter(is_port).count() == 2
        && is_word(pair, ":.-_[]{}")
        && ["tcp", "udp", "sctp"].contains(&protocol)
}
