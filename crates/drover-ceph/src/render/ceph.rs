//! Renders the services of Ceph's own daemons.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use drover_import::cephadm::{Kind, Rgw};
use serde_json::json;

use super::{Program, ServiceBuilder, secret, split};
use crate::state::{CephState, Daemon, Stored, short};

const MODULE: &str = include_str!("../../mgr/drover/module.py");
const MODULE_INIT: &str = include_str!("../../mgr/drover/__init__.py");
const CRUSH_TYPES: [&str; 9] =
    ["chassis", "rack", "row", "pdu", "pod", "room", "datacenter", "zone", "region"];

/// The caps of the daemon's key. A mon uses the shared mon key, and an OSD's key is in its data.
pub fn caps(state: &CephState, daemon: &Daemon) -> Vec<(&'static str, String)> {
    let id = daemon.service.split_once('.').map_or("", |entry| entry.1);
    let pool = if let Some(Kind::Iscsi(iscsi)) = state.kind_of(daemon) { &*iscsi.pool } else { "" };
    let [nfs, iscsi] = [
        format!("allow rwx pool=.nfs namespace={id}"),
        format!("profile rbd, allow rwx pool={pool}"),
    ];
    let caps: &[_] = match &*daemon.kind {
        "mgr" => &[("mon", "profile mgr"), ("osd", "allow *"), ("mds", "allow *")],
        "mds" => &[("mon", "profile mds"), ("osd", "allow rw tag cephfs *=*"), ("mds", "allow")],
        "rgw" => &[("mon", "allow rw"), ("mgr", "allow rw"), ("osd", "allow rwx tag rgw *=*")],
        "crash" => &[("mon", "profile crash"), ("mgr", "profile crash")],
        "rbd-mirror" => &[("mon", "profile rbd-mirror"), ("osd", "profile rbd")],
        "cephfs-mirror" => &[
            ("mon", "profile cephfs-mirror"),
            ("mds", "allow r"),
            ("mgr", "allow r"),
            ("osd", "allow rw tag cephfs metadata=*, allow r tag cephfs data=*"),
        ],
        "nfs" => &[("mon", "allow r"), ("osd", &nfs)],
        "iscsi" => &[
            ("mon", r#"profile rbd, allow command "osd blocklist""#),
            ("mgr", r#"allow command "service status""#),
            ("osd", &iscsi),
        ],
        _ => &[],
    };
    caps.iter().map(|(service, cap)| (*service, cap.to_string())).collect()
}

/// What the service sets in the mons' database, by `WHO OPTION`.
pub fn options(stored: &Stored) -> BTreeMap<String, String> {
    let spec = &stored.spec;
    let name = stored.spec.name();
    let who = match spec.kind {
        _ if stored.removed => return BTreeMap::new(),
        Kind::Mon(_) | Kind::Mgr | Kind::Mds => name,
        Kind::Osd(_) => "osd".into(),
        _ => format!("client.{name}"),
    };
    let own: Vec<_> = match &spec.kind {
        Kind::Mds => spec.service_id.iter().map(|id| ("mds_join_fs", id.clone())).collect(),
        Kind::Rgw(rgw) => rgw.options().collect(),
        _ => Vec::new(),
    };
    let given = spec.config.iter().map(|(key, text)| (key.as_str(), text.clone()));
    own.into_iter().chain(given).map(|(key, text)| (format!("{who} {key}"), text)).collect()
}

impl ServiceBuilder<'_> {
    pub(super) fn ceph(&mut self) -> Program {
        let daemon = self.daemon;
        let data = self.data.clone();
        let kind = &*daemon.kind;
        let entity = daemon.entity();
        let mut own = match kind {
            "mon" => String::new(),
            "osd" => format!("crush_location = {}\n", self.crush_location()),
            _ => format!(
                "keyring = {}\n",
                self.secret_file("keyring", secret(&format!("{}/keyring", daemon.name())))
            ),
        };
        own.extend(
            daemon
                .address
                .filter(|_| matches!(kind, "mgr" | "mds"))
                .map(|address| format!("public_addr = {address}\n")),
        );
        let config =
            self.file("ceph.conf", format!("{}\n[{entity}]\n{own}", self.state.minimal_config()));
        self.keys["commands"]["reload"] = self.hook("prepare");
        let mut program = Program {
            env: [("CEPH_CONF".to_owned(), json!(config))].into(),
            // An engine's limit counts threads, of which a gateway or an OSD may have thousands.
            engine: split(
                "--ipc=host --pids-limit=-1 --volume=/run/ceph:/run/ceph --volume=/var/lib/ceph/crash:/var/lib/ceph/crash",
            ),
            ..Program::default()
        };
        let name = match kind {
            "rgw" => "radosgw".into(),
            "rbd-mirror" | "cephfs-mirror" => kind.into(),
            _ => format!("ceph-{kind}"),
        };
        let name = match daemon.install.image() {
            Some(_) => name,
            None => {
                program.env.insert("PATH".into(), json!(daemon.install.search_path()));
                format!("{}/bin/{name}", daemon.install)
            }
        };
        program.command = vec![name, "--name".into(), entity];
        match self.stored.map(|stored| &stored.spec.kind) {
            Some(Kind::Crash) => return program,
            Some(Kind::Nfs(_)) => return self.ganesha(program, &config),
            Some(Kind::Iscsi(iscsi)) => return self.iscsi(program, iscsi),
            Some(Kind::Rgw(rgw)) => program.command.extend(self.rgw(rgw)),
            _ => {}
        }
        program.command.extend(split(
            "--foreground --setuser=ceph --setgroup=ceph --default-log-to-file=false --default-log-to-stderr=true",
        ));
        program.command.push(format!("--admin-socket={}", daemon.socket()));
        if daemon.is_gated() {
            program.command.push(format!("--{kind}-data={data}"));
            self.secret_file("helper.keyring", secret("cluster/helper"));
            self.keys["commands"]["before"]["stop"] = self.hook("stopping");
        }
        if kind != "rgw" {
            self.keys["check"] = json!({"exec": self.hook("check"), "interval": "10s", "timeout": "40s", "failures": 6});
        }
        match kind {
            "mon" => {
                program.command.push("--default-mon-cluster-log-to-file=false".into());
                program
                    .command
                    .extend(daemon.vector.iter().map(|text| format!("--public-addrv={text}")));
                if let all @ [first, ..] = self.state.mon_location(daemon) {
                    // This flag takes one CRUSH level, and erases the others at each start.
                    if daemon.is_joining {
                        program.command.push(format!("--set-crush-location={first}"));
                    }
                    program.command.push(format!("--crush-location={}", all.join(" ")));
                }
            }
            "mgr" => self.mgr(&mut program),
            "osd" => program.engine.extend(split("--privileged --volume=/dev:/dev")),
            _ => {}
        }
        program
    }

    fn crush_location(&self) -> String {
        let host = short(self.daemon.host.as_str());
        let location = self.state.hosts.get(&self.daemon.host).map(|member| &member.spec.location);
        let is_plain = |text: &str| {
            text.chars()
                .all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
        };
        let name = |key: &str| location?.get(key).filter(|text| is_plain(text));
        let levels = CRUSH_TYPES.iter().filter_map(|key| Some(format!(" {key}={}", name(key)?)));
        format!(
            "host={host}{} root={}",
            levels.collect::<String>(),
            name("root").map_or("default", |text| text)
        )
    }

    /// Each mgr has a folder of modules, with links to Ceph's beside ours.
    fn mgr(&mut self, program: &mut Program) {
        self.file("modules/drover/module.py", MODULE.into());
        self.file("modules/drover/__init__.py", MODULE_INIT.into());
        self.secret_file("token", secret("cluster/token"));
        // A mgr has no handler for SIGTERM, so as a container's first process it would ignore it.
        program.engine.push("--stop-signal=KILL".into());
        program.env.insert("DROVER_CEPH".into(), json!(self.folder));
        match self.daemon.install.image() {
            Some(_) => program.engine.push(format!(
                "--volume={}/modules/drover:/usr/share/ceph/mgr/drover:ro",
                self.folder
            )),
            None => program.command.push(format!("--mgr-module-path={}/modules", self.folder)),
        }
        let process = json!({"command": self.hook("gateway"), "env": {"DROVER_TOKEN": secret("cluster/token")}});
        self.helpers.push(
            json!({"name": "gateway", "process": process, "optional": true, "restarts": 100}),
        );
    }

    fn rgw(&mut self, rgw: &Rgw) -> Vec<String> {
        let prefix = if rgw.ssl { "ssl_" } else { "" };
        let mut frontend = vec![match self.daemon.address {
            Some(address) => {
                format!("beast {prefix}endpoint={}", SocketAddr::new(address, self.port()))
            }
            None => format!("beast {prefix}port={}", self.port()),
        }];
        if rgw.ssl {
            let path = self.secret_file("tls.pem", self.secret("rgw_frontend_ssl_certificate"));
            frontend.push(format!("ssl_certificate={path}"));
        }
        frontend.extend(rgw.rgw_frontend_extra_args.clone());
        self.check_port();
        let frontend = Some(frontend.join(" "));
        let given = [
            ("frontends", &frontend),
            ("data", &Some(self.data.clone())),
            ("realm", &rgw.rgw_realm),
            ("zonegroup", &rgw.rgw_zonegroup),
            ("zone", &rgw.rgw_zone),
        ];
        given
            .iter()
            .filter_map(|(key, value)| Some(format!("--rgw-{key}={}", value.as_ref()?)))
            .collect()
    }
}
