//! Plans a bootstrap.

use std::path::Path;

use drover_import::cephadm::{HostEntry, ServiceSpec};
use drover_model::{HostName, Operation};

use super::hosts::{checked, labelling};
use super::request::Founding;
use super::{Answer, Orchestrator};
use crate::drover::random_hex;
use crate::errors::{Result, bad, refused};
use crate::keys::Keys;
use crate::render::ADMIN_LABEL;
use crate::state::{Settings, own, record};
use crate::task::{LOCK, Task, procedure};

const LARGEST_FILE: u64 = 32 << 10;

/// A random version 4 UUID, in hex without dashes.
fn new_uuid() -> Result<String> {
    random_hex().map(|text| format!("{}4{}8{}", &text[..12], &text[13..16], &text[17..]))
}

pub fn read_file(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| {
        std::io::Read::read_to_string(&mut std::io::Read::take(file, LARGEST_FILE + 1), &mut text)
    });
    match read.map_err(|error| bad(format!("cannot read {}: {error}", path.display())))? as u64 {
        ..=LARGEST_FILE => Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")),
        _ => Err(bad(format!("{} has over {} KiB", path.display(), LARGEST_FILE >> 10))),
    }
}

pub fn spec_named(name: &str) -> Result<ServiceSpec> {
    ServiceSpec::named(name).ok_or_else(|| bad(format!("{name} cannot be a service")))
}

impl Orchestrator<'_> {
    pub(super) fn procedure_steps_on(
        &self,
        title: &str,
        tasks: &[Task],
        admins: &[HostName],
    ) -> Result<Operation> {
        Ok(procedure(
            title,
            LOCK,
            tasks
                .iter()
                .map(|task| task.procedure_step(&self.state, admins))
                .collect::<Result<_>>()?,
        ))
    }

    pub(super) fn bootstrap(&mut self, founding: Founding) -> Result<Answer> {
        let host = founding
            .host
            .or(self.drover.host.clone())
            .ok_or_else(|| bad("name the first host with --host"))?;
        self.state.host(&host)?;
        let on = [host.clone()];
        let mut answer = Answer::default();
        if self.state.specs.services.contains_key(&own("keeper")?)
            || !self.state.settings.seeds.is_empty()
        {
            return Err(refused(format!(
                "the cluster {} exists already",
                self.state.settings.fsid
            ))
            .help("`drover ceph ps` shows it"));
        }
        let mut specs = Vec::new();
        // A bootstrap that failed after its first mon goes on with the same keys.
        if self.state.daemons.is_empty() {
            let hex = founding
                .fsid
                .map_or_else(new_uuid, |text| Ok(text.replace('-', "").to_lowercase()))?;
            if hex.len() != 32 || !hex.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                return Err(bad("an fsid is a UUID").help("`uuidgen` makes one"));
            }
            let fsid = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &hex[range]).join("-");
            let mut options =
                "[global]\nauth_allow_insecure_global_id_reclaim = false\n".to_owned();
            for (key, network) in
                [("public", founding.public_network), ("cluster", founding.cluster_network)]
            {
                options.extend(
                    network.map(|network| format!("{key}_network = {}\n", network.trunc())),
                );
            }
            options.extend(founding.config.as_deref().map(read_file).transpose()?);
            answer.first.push(self.procedure_steps_on(
                "preflight",
                &[Task::Preflight(host.clone(), founding.image.clone())],
                &on,
            )?);
            self.state.settings = Settings {
                fsid,
                install: founding.image,
                public_network: founding.public_network,
                seeds: Vec::new(),
                ssh: checked(founding.ssh)?,
            };
            let keys = Keys { token: random_hex()?, options, ..Keys::default() };
            specs.extend([record("cluster", &self.state.settings)?, keys.as_spec()?]);
        }
        let mut tasks = vec![Task::MakeKeys];
        for (kind, address, next) in
            [("mon", founding.mon_ip, Task::Settle), ("mgr", None, Task::Backend)]
        {
            let mut spec = spec_named(kind)?;
            let network = address.map(|address| address.to_string()).unwrap_or_default();
            spec.placement.hosts.push(HostEntry::Long {
                hostname: host.to_string(),
                network,
                name: String::new(),
            });
            specs.extend(self.store(spec.clone())?);
            self.drover.survey(&mut self.state, false);
            let slot = spec.placement.hosts[0].slot().map_err(bad)?;
            let made = self.state.of_kind(kind).next().cloned();
            let daemon =
                made.map_or_else(|| self.state.new_daemon(&spec, &slot).map_err(refused), Ok)?;
            tasks.extend(Task::launch(&daemon, true).into_iter().chain([next]));
        }
        tasks.push(Task::Converge);
        answer.text = format!(
            "The cluster is {}. {host} gets its config and admin keyring in /etc/ceph.",
            self.state.settings.fsid
        );
        answer.data = serde_json::json!({"fsid": self.state.settings.fsid});
        Ok(answer
            .after([Operation::apply(specs), labelling(&host, ADMIN_LABEL, true)])
            .with([self.procedure_steps_on("bootstrap", &tasks, &on)?]))
    }
}
