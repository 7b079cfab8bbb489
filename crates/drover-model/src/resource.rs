//! The parts of a service, and what can be asked of each.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Amount, Driver, ResourceName, SecretRef, ServiceName, Shared, Span, Storage, Value, is_default,
};

/// One thing that a service needs running on its host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resource {
    /// Unique within the service.
    pub name: ResourceName,
    #[serde(flatten)]
    pub driver: Driver,
    #[serde(default, skip_serializing_if = "is_default")]
    pub check: Check,
    /// Tries on this host before the service fails over. The default is 2, or 10 for a copy that reports its position.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarts: Option<u32>,
    /// How long each action may take.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Timeouts,
    /// Its failure only degrades the service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// It must start, but a later failure only degrades the service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unmonitored: bool,
    /// It is neither started nor checked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disabled: bool,
    /// It is kept up on every host that could run the service, and starts before the others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub standby: bool,
    /// For a promotable service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: ResourceRole,
    /// Every host sees the same one, so it is provisioned once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub commands: Shared<Commands>,
    /// Written before each start and reload, and removed after each stop.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Vec<File>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// An earlier `container` resource, in which its programs run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inside: Option<ResourceName>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ResourceRole {
    /// It runs with every replica.
    #[default]
    Replica,
    /// It runs with every replica, and is promoted on the primary.
    Promotable,
    /// It runs only on the primary.
    Primary,
}

/// Each is a program and its arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Commands {
    /// Creates what the resource needs. It must be safe to repeat.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provision: Option<Vec<String>>,
    /// Destroys what `provision` has made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unprovision: Option<Vec<String>>,
    /// Cleans up, before the first start after each boot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot: Option<Vec<String>>,
    /// Makes it read its `files` again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reload: Option<Vec<String>>,
    /// Prints the role and the position of this copy as JSON. With it, a `process`, a `script` or a `container` can be promotable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Vec<String>>,
    /// Makes this copy the primary of the term `DROVER_TERM`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promote: Option<Vec<String>>,
    /// Makes the primary take no more writes, and lets its replicas catch up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub demote: Option<Vec<String>>,
    /// Replicates from `DROVER_PRIMARY_ADDRESS`, and returns once caught up. It exits 3 if the data has diverged, and 4 if it needs a seed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follow: Option<Vec<String>>,
    /// Stops replicating, and applies all that has arrived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leave: Option<Vec<String>>,
    /// Undoes what has diverged from the primary. Without it, or if it fails, `seed` runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejoin: Option<Vec<String>>,
    /// Replaces the data with a copy of the primary's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<Vec<String>>,
    /// Its failure fails the action, unless that is a stop or a demotion.
    #[serde(skip_serializing_if = "is_default")]
    pub before: Triggers,
    /// Its failure is only logged.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Triggers,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Triggers {
    /// Around a start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Vec<String>>,
    /// Around a stop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Vec<String>>,
    /// Around a promotion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promote: Option<Vec<String>>,
    /// Around a demotion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub demote: Option<Vec<String>>,
    /// Around provisioning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provision: Option<Vec<String>>,
    /// Around unprovisioning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unprovision: Option<Vec<String>>,
}

impl Triggers {
    /// The commands that are set, each with its key.
    pub fn listed(&self) -> impl Iterator<Item = (&'static str, &Vec<String>)> {
        let Self { start, stop, promote, demote, provision, unprovision } = self;
        let keys = ["start", "stop", "promote", "demote", "provision", "unprovision"];
        let commands = [start, stop, promote, demote, provision, unprovision];
        keys.into_iter().zip(commands).filter_map(|(key, command)| Some((key, command.as_ref()?)))
    }
}

impl Commands {
    /// The commands of replication, each with its key.
    pub fn of_replication(&self) -> [(&'static str, &Option<Vec<String>>); 7] {
        [
            ("status", &self.status),
            ("promote", &self.promote),
            ("demote", &self.demote),
            ("follow", &self.follow),
            ("leave", &self.leave),
            ("rejoin", &self.rejoin),
            ("seed", &self.seed),
        ]
    }

    fn all_mut(&mut self) -> impl Iterator<Item = &mut Vec<String>> {
        let Self {
            provision,
            unprovision,
            boot,
            reload,
            before,
            after,
            status,
            promote,
            demote,
            follow,
            leave,
            rejoin,
            seed,
        } = self;
        let replication = [status, promote, demote, follow, leave, rejoin, seed];
        let triggers = [before, after].into_iter().flat_map(|triggers| {
            let Triggers { start, stop, promote, demote, provision, unprovision } = triggers;
            [start, stop, promote, demote, provision, unprovision]
        });
        [provision, unprovision, boot, reload]
            .into_iter()
            .chain(replication)
            .chain(triggers)
            .flatten()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct File {
    /// An absolute path.
    pub path: PathBuf,
    pub content: Value,
    /// In octal. The default is 600 for a secret, and otherwise 644.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    /// The default is the `user` of a process, script or task on the host, and otherwise the daemon's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// A command that must exit 0 before the file replaces the old one. `{file}` stands for the new one's path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validate: Option<Vec<String>>,
    /// With this, `content` is a template of these services' ready endpoints. The resource is reloaded when they change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub endpoints: Vec<ServiceName>,
    /// Makes `content` a template without any `endpoints`, for `{{ host }}` and `{{ address }}`. A Config's data is otherwise written as it is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub template: bool,
}

impl File {
    pub fn is_template(&self) -> bool {
        self.template || !self.endpoints.is_empty()
    }

    /// The placeholder for the new file's path in a `validate` command.
    pub const DRAFT: &str = "{file}";

    /// The file's permission bits, or `None` if `mode` is malformed.
    pub fn permissions(&self) -> Option<u32> {
        let Some(mode) = &self.mode else {
            return Some(if self.content.secret().is_some() { 0o600 } else { 0o644 });
        };
        let digits = mode.strip_prefix("0o").unwrap_or(mode);
        u32::from_str_radix(digits, 8).ok().filter(|bits| *bits <= 0o777 && digits.len() >= 3)
    }
}

/// What its processes may use, all together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// In processors, such as 0.5.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Amount>,
    /// The most memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Amount>,
}

/// How a running resource is watched. Each test given must pass, as well as the driver's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Check {
    /// The time between checks.
    pub interval: Span,
    /// The time for one check.
    pub timeout: Span,
    /// Failures in a row that count as a fault. A resource that is gone counts at once.
    pub failures: u32,
    /// A command that exits 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exec: Option<Vec<String>>,
    /// `host:port` that accepts a connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tcp: Option<String>,
    /// An `http://` or `https://` URL that answers 2xx or 3xx.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<String>,
    /// For `https://`, a PEM file with the CAs to trust. The default is the system's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<PathBuf>,
    /// With false, any certificate passes, as for a server that is reached by its address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<bool>,
}

impl Check {
    pub fn is_https(&self) -> bool {
        self.http.as_ref().is_some_and(|url| url.starts_with("https://"))
    }
}

impl Default for Check {
    fn default() -> Self {
        let interval = Span::seconds(5);
        let timeout = Span::seconds(20);
        Self {
            interval,
            timeout,
            failures: 2,
            exec: None,
            tcp: None,
            http: None,
            ca: None,
            verify: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// Time to start and pass the first check.
    pub start: Span,
    /// Time to stop before its processes are killed.
    pub stop: Span,
    /// Time to provision or unprovision it, to seed a copy, or for an `ocf.promote` copy to be promoted. The default is 10m, and 24h for the last two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provision: Option<Span>,
    /// Time for a live migration. The default is 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migrate: Option<Span>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { start: Span::seconds(60), stop: Span::seconds(60), provision: None, migrate: None }
    }
}

impl Resource {
    pub fn restarts(&self) -> u32 {
        // A copy has its data here, so another host would not do as well.
        self.restarts.unwrap_or(if self.reports_position() { 10 } else { 2 })
    }

    pub fn exists_outside(&self) -> bool {
        self.inside.is_none() && self.driver.kind().exists_outside()
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> {
        let values =
            self.driver.kind().values().into_iter().flat_map(|(_, values)| values.values());
        let passwords = match &self.driver {
            Driver::Postgres(postgres) => Some(postgres.passwords.values()),
            _ => None,
        };
        let contents = self.files.iter().map(|file| &file.content);
        values.chain(contents).chain(passwords.into_iter().flatten())
    }

    /// The values that a spec can give, which leaves out generated passwords.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let values =
            self.driver.kind_mut().values_mut().into_iter().flat_map(|values| values.values_mut());
        values.chain(self.files.iter_mut().map(|file| &mut file.content))
    }

    pub fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        self.values().filter_map(Value::secret)
    }

    /// The services whose endpoints its files are rendered from.
    pub fn endpoints_used(&self) -> impl Iterator<Item = &ServiceName> {
        self.files.iter().flat_map(|file| &file.endpoints)
    }

    pub fn reloads(&self) -> bool {
        self.commands.reload.is_some() || self.driver.kind().reloads()
    }

    /// Whether each copy is a primary, as in Galera.
    pub fn promotes_each_copy(&self) -> bool {
        matches!(&self.driver, Driver::Ocf(ocf) if ocf.promote)
    }

    pub fn migrates(&self) -> bool {
        matches!(&self.driver, Driver::Ocf(ocf) if ocf.migrate)
    }

    /// Whether provisioning creates local or shared data, if the resource has anything to
    /// provision.
    pub fn provisions(&self) -> Option<Storage> {
        let commanded = self.commands.provision.is_some() || self.commands.unprovision.is_some();
        let own = if self.shared { Storage::Shared } else { Storage::Local };
        self.driver.storage().or(commanded.then_some(own))
    }

    /// Visits each text that may hold a reference such as `{host}`.
    pub(crate) fn rewrite(&mut self, change: &impl Fn(&mut String)) {
        self.driver.kind_mut().rewrite(change);
        let Check { exec, tcp, http, .. } = &mut self.check;
        let own = self.commands.given_mut().into_iter().flat_map(Commands::all_mut);
        let commands = own.chain(exec).flatten();
        commands.chain(tcp).chain(http).for_each(change);
        for file in &mut self.files {
            rewrite_path(&mut file.path, change);
            file.validate.iter_mut().flatten().for_each(change);
        }
        for value in self.values_mut() {
            if let Value::Text(text) = value
                && text.contains(['{', '}'])
            {
                let mut changed = text.to_string();
                change(&mut changed);
                *text = changed.into();
            }
        }
    }
}

pub(crate) fn rewrite_path(path: &mut PathBuf, change: &dyn Fn(&mut String)) {
    if let Some(mut text) = path.to_str().filter(|text| text.contains('{')).map(str::to_owned) {
        change(&mut text);
        *path = text.into();
    }
}
