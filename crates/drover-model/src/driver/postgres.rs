//! The `postgres` driver.

mod settings;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Kind;
use super::program::check_schedule;
use crate::render::unknown_reference;
use crate::validate::resource::{check_path, check_user, refuse_own_key};
use crate::validate::{At, Report, is_word};
use crate::wording::is_printable;
use crate::{
    Resource, ResourceRole, SecretName, Service, ServiceName, Span, Text, Time, Value, is_default,
    rewrite_path,
};

/// A PostgreSQL server, replicated to the service's other hosts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Postgres {
    /// The data folder, which is made if it is missing. Drover keeps its own files beside it, in `DATA.drover`.
    pub data: PathBuf,
    /// The default is 5432.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// Lines of pg_hba.conf for your clients. Drover adds its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub access: Vec<String>,
    /// Settings of postgresql.conf. A change reloads the servers, or restarts them if the setting needs that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: BTreeMap<String, Text>,
    /// How many replicas must hold a commit. The default makes a majority with the primary. With 0 the primary commits alone, and a failover can lose commits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub synchronous: Option<u32>,
    /// The major version, from 15 to 18. The default is that of the data, or else the newest that is installed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<u32>,
    /// The folder of PostgreSQL's programs, if they are not where the distribution puts them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bin: Option<PathBuf>,
    /// The account that it runs as. The default is `postgres` under root, and otherwise the daemon's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Options of pgBackRest for `backup` and `restore`, such as `repo1-path`. Every host must reach the same repository.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pgbackrest: BTreeMap<String, Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<PostgresBackup>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<PostgresRestore>,
    /// The values of the service's generated Secret, by key. `Specs::render` fills them in.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub passwords: BTreeMap<String, Value>,
}

/// The primary archives its WAL, and takes a base backup after each promotion and on this schedule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PostgresBackup {
    /// The time between full backups. The default is 24h.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<Span>,
    /// Five fields, in UTC, in place of `every`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// Time for one backup. The default is 24h.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_timeout: Option<Span>,
}

/// A service that has no data yet begins with a backup, and not with an empty database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PostgresRestore {
    /// The service that made the backup. It need not exist any more.
    pub from: ServiceName,
    /// The last moment whose commits are restored, such as `2026-03-01T12:00:00Z`. The default is the end of the archive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub time: Option<Timestamp>,
}

impl Postgres {
    pub const VERSIONS: RangeInclusive<u32> = 15..=18;
    /// The key of the password of the role `postgres`.
    pub const SUPERUSER: &str = "superuser";
    /// The key of the password with which the copies reach each other.
    pub const REPLICATION: &str = "replication";

    pub fn port(&self) -> u16 {
        self.port.unwrap_or(5432)
    }

    /// Whether Drover writes this setting, so that neither a spec nor `ALTER SYSTEM` may.
    pub fn owns_setting(name: &str) -> bool {
        settings::owner_of(name).is_some()
    }

    /// Takes out, and returns, all that a running server can change without a restart.
    pub(super) fn take_reloadable(&mut self) -> Self {
        let whole = self.clone();
        self.settings.retain(|name, _| settings::needs_restart(name));
        (self.access, self.pgbackrest, self.passwords) = Default::default();
        // The quorum reaches the primary by itself, and `restore` is read only once.
        (self.synchronous, self.restore) = (None, None);
        self.backup = self.backup.take().map(|_| PostgresBackup::default());
        Self { synchronous: None, restore: None, ..whole }
    }

    fn check_pgbackrest(&self, at: At, report: &mut Report) {
        let options = at.then(&"pgbackrest");
        for (name, value) in &self.pgbackrest {
            if !is_word(name, "-") {
                let help = "write one like repo1-path";
                report.is_not(options.then(name), name, "an option of pgBackRest", help);
            } else if name.starts_with("pg1-") || name == "stanza" {
                refuse_own_key(options.then(name), report);
            } else if matches!(value, Value::Text(text) if !text.chars().all(is_printable)) {
                report.add(options.then(name), "an option is one line", "remove the line break");
            }
        }
        let uses = [("backup", self.backup.is_some()), ("restore", self.restore.is_some())];
        let has_repository = self.pgbackrest.keys().any(|name| name.starts_with("repo"));
        for (key, _) in uses.into_iter().filter(|(_, is_used)| *is_used && !has_repository) {
            let help = "add `pgbackrest: {repo1-path: /mnt/backups}`, or the options for a bucket";
            report.add(at.then(&key), format!("`{key}` has no repository"), help);
        }
        if let Some(PostgresBackup { every, cron, run_timeout }) = &self.backup {
            check_schedule(*every, cron.as_deref(), *run_timeout, at.then(&"backup"), report);
        }
    }
}

impl Kind for Postgres {
    fn check(&self, at: At, report: &mut Report) {
        check_path(&self.data, "a data folder", at.then(&"data"), report);
        self.bin.iter().for_each(|bin| check_path(bin, "a folder", at.then(&"bin"), report));
        check_user(self.user.as_deref(), at.then(&"user"), report);
        if !self.data.to_string_lossy().chars().all(is_printable) {
            report.add(at.then(&"data"), "the path holds a control character", "remove it");
        }
        if let Some(name) = unknown_reference(&self.data.to_string_lossy()) {
            let help = "write {host}, {address}, {service}, {namespace}, {instance} or {label.KEY}";
            report.add(at.then(&"data"), format!("nothing would fill in {{{name}}}"), help);
        }
        if self.port == Some(0) {
            report.add(at.then(&"port"), "0 is not a port", "choose one from 1 to 65535");
        }
        if let Some(version) = self.version.filter(|version| !Self::VERSIONS.contains(version)) {
            let message = format!("PostgreSQL {version} is not supported");
            report.add(at.then(&"version"), message, "choose from 15 to 18");
        }
        for (index, line) in self.access.iter().enumerate() {
            if !settings::is_hba_line(line) {
                let help = "write one like \"host all all 192.0.2.0/24 scram-sha-256\"";
                let list = at.then(&"access");
                report.is_not(list.then(&index), line, "a line of pg_hba.conf", help);
            }
        }
        settings::check(&self.settings, at.then(&"settings"), report);
        self.check_pgbackrest(at, report);
        if !self.passwords.is_empty() {
            refuse_own_key(at.then(&"passwords"), report);
        }
    }

    fn check_among(&self, service: &Service, own: &Resource, at: At, report: &mut Report) {
        if own.role != ResourceRole::Promotable {
            let help = "give it `role: promotable`, and the service `topology: promotable`";
            report.add(at, "a `postgres` resource has a primary", help);
        }
        if let Some(count) = self.synchronous.filter(|count| *count >= service.target().max(1)) {
            let message = format!("there are not {count} replicas beside the primary");
            report.add(at.then(&"synchronous"), message, "lower it, or raise `replicas`");
        }
        if secret_of(&service.name).is_none() {
            report.add(at, "the service's name leaves no room for its Secret's", "shorten it");
        }
    }

    fn rewrite(&mut self, change: &dyn Fn(&mut String)) {
        rewrite_path(&mut self.data, change);
        self.bin.iter_mut().for_each(|bin| rewrite_path(bin, change));
        for value in self.settings.values_mut() {
            let mut changed = value.to_string();
            change(&mut changed);
            *value = changed.into();
        }
    }

    fn exists_outside(&self) -> bool {
        true
    }

    fn reloads(&self) -> bool {
        true
    }

    fn values(&self) -> Option<(&'static str, &BTreeMap<String, Value>)> {
        Some(("pgbackrest", &self.pgbackrest))
    }

    fn values_mut(&mut self) -> Option<&mut BTreeMap<String, Value>> {
        Some(&mut self.pgbackrest)
    }

    fn reports_position(&self) -> bool {
        true
    }

    fn acks(&self, copies: u32) -> u32 {
        self.synchronous.unwrap_or(copies / 2)
    }

    fn port(&self) -> Option<u16> {
        Some(Postgres::port(self))
    }

    fn generated_secret(
        &self,
        service: &ServiceName,
    ) -> Option<(SecretName, &'static [&'static str])> {
        Some((secret_of(service)?, &[Self::SUPERUSER, Self::REPLICATION]))
    }
}

fn secret_of(service: &ServiceName) -> Option<SecretName> {
    format!("{service}-postgres").parse().ok()
}
