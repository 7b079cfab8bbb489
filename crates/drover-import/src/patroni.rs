//! Turns the files of a Patroni cluster's members into one service.
//!
//! The first file describes the service. Each further one adds a host, and may differ in its data folder.

use std::collections::BTreeMap;

use drover_model::{Dialect, Error, ErrorKind, Foreign, Postgres, Source, load_foreign};
use serde_json::{Value as Json, json};

use crate::{Draft, Imported, entries, is_true, items, text};

/// The keys that say how Patroni does what Drover does in its own way.
const OF_PATRONI: &str = "name namespace scope log restapi ctl etcd etcd3 consul zookeeper exhibitor kubernetes raft \
    bootstrap.initdb bootstrap.pg_hba bootstrap.dcs.ttl bootstrap.dcs.loop_wait bootstrap.dcs.retry_timeout \
    bootstrap.dcs.maximum_lag_on_failover bootstrap.dcs.maximum_lag_on_syncnode bootstrap.dcs.check_timeline \
    bootstrap.dcs.failsafe_mode bootstrap.dcs.primary_start_timeout bootstrap.dcs.master_start_timeout \
    bootstrap.dcs.synchronous_mode bootstrap.dcs.synchronous_mode_strict bootstrap.dcs.synchronous_node_count \
    tags.nofailover tags.failover_priority";
/// The same under `postgresql`, with those that the import reads.
const OF_POSTGRESQL: &str = "authentication basebackup bin_dir connect_address data_dir listen parameters pg_hba \
    pgpass use_pg_rewind use_slots use_unix_socket use_unix_socket_repl";
const DYNAMIC: &str = "bootstrap.dcs.postgresql";

/// One member's file, with the line of each key by its dotted path.
#[derive(Default)]
struct Member {
    document: Json,
    lines: BTreeMap<String, usize>,
}

impl Dialect for Member {
    fn marker(&self) -> &'static str {
        "scope"
    }

    fn read(&mut self, document: &mut Foreign<'_>) {
        /// As deep as a parameter in the dynamic configuration.
        const DEEPEST: usize = 5;
        self.document = document.plain();
        let mut open = vec![(Vec::new(), &self.document)];
        while let Some((path, value)) = open.pop() {
            self.lines.insert(path.join("."), document.line(&path));
            let inner = entries(value).filter(|_| path.len() < DEEPEST);
            open.extend(inner.map(|(key, inner)| ([&path[..], &[key.as_str()]].concat(), inner)));
        }
    }
}

impl Member {
    fn of(source: &Source) -> Result<Self, Error> {
        let mut member = Self::default();
        let loaded = load_foreign(std::slice::from_ref(source), &mut member);
        match loaded {
            Err(problems)
                if !member.document.is_null()
                    || problems.iter().any(|problem| problem.line > 1) =>
            {
                Err(ErrorKind::BadInput
                    .because(&problems[0])
                    .help("give Patroni's YAML file of each member"))
            }
            _ if member.document.is_null() => Err(ErrorKind::BadInput
                .because(format!("{}:1: this file has no `scope`", source.name))
                .help("give Patroni's YAML file of each member")),
            _ => Ok(member),
        }
    }

    fn get(&self, path: &str) -> &Json {
        path.split('.').fold(&self.document, |value, key| &value[key])
    }

    fn line(&self, path: &str) -> usize {
        self.lines.get(path).copied().unwrap_or(1)
    }

    fn required(&self, draft: &Draft, path: &str) -> Result<&str, Error> {
        let help = "if Patroni takes it from the environment, write it into a copy of the file";
        self.get(path).as_str().ok_or_else(|| draft.fault(1, format!("`{path}` is missing"), help))
    }

    /// Notes each key that is neither read nor made needless.
    fn note_the_rest(&self, draft: &mut Draft) {
        let is_in = |list: &str, key: &str| list.split(' ').any(|known| known == key);
        for section in ["", "bootstrap", "bootstrap.dcs", "tags", "postgresql", DYNAMIC] {
            let keys = entries(if section.is_empty() { &self.document } else { self.get(section) });
            for (key, value) in keys.filter(|(_, value)| !value.is_null() && text(value) != "false")
            {
                let path = format!("{section}.{key}").trim_start_matches('.').to_owned();
                let is_known = is_in(OF_PATRONI, &path)
                    || is_in("bootstrap bootstrap.dcs tags postgresql", &path)
                    || path == DYNAMIC
                    || (section.ends_with("postgresql") && is_in(OF_POSTGRESQL, key))
                    || (path == "watchdog" && text(&value["mode"]) == "off");
                if !is_known {
                    draft.note(self.line(&path), format!("`{path}` is left out{}", remedy(key)));
                }
            }
        }
    }

    fn settings(&self, draft: &mut Draft) -> BTreeMap<String, String> {
        let mut settings = BTreeMap::new();
        for section in [DYNAMIC, "postgresql"].map(|section| format!("{section}.parameters")) {
            for (key, value) in entries(self.get(&section)).filter(|(_, value)| value.is_string()) {
                let (name, value) = (key.to_lowercase(), text(value));
                let line = self.line(&format!("{section}.{key}"));
                match name.as_str() {
                    "hot_standby" | "wal_log_hints" | "ssl" | "port" => {}
                    "synchronous_commit" if !["on", "remote_apply"].contains(&value) => {
                        draft.note(line, format!("`synchronous_commit: {value}` becomes `on`"));
                    }
                    _ if Postgres::owns_setting(&name) => {
                        draft.note(line, format!("`{name}` is left out, as Drover sets it"));
                    }
                    _ => _ = settings.insert(name, value.to_owned()),
                }
            }
        }
        settings
    }

    fn synchronous(&self, draft: &mut Draft) -> Option<u32> {
        let option = |key: &str| text(self.get(&format!("bootstrap.dcs.{key}")));
        let line = self.line("bootstrap.dcs");
        if !is_true(option("synchronous_mode")) && option("synchronous_mode") != "quorum" {
            let note =
                "commits become synchronous; to go on committing alone, write `synchronous: 0`";
            draft.note(line, note);
            return None;
        } else if !is_true(option("synchronous_mode_strict")) {
            draft.note(
                line,
                "commits will wait when no replica is up, as under `synchronous_mode_strict`",
            );
        }
        Some(option("synchronous_node_count").parse().unwrap_or(1))
    }

    fn resource(&self, draft: &mut Draft) -> Result<Json, Error> {
        let listen = self.required(draft, "postgresql.listen")?;
        let (addresses, port) = listen.rsplit_once(':').unwrap_or((listen, "5432"));
        let line = self.line("postgresql.listen");
        let port: u16 = port.parse().map_err(|_| {
            draft.fault(line, format!("`{port}` is not a port"), "write it like 0.0.0.0:5432")
        })?;
        let mut settings = self.settings(draft);
        let own =
            text(self.get("postgresql.connect_address")).rsplit_once(':').map(|(host, _)| host);
        // The default is the host's own address, whichever host that is.
        if own != Some(addresses) {
            let each = addresses
                .split(',')
                .map(str::trim)
                .map(|address| if Some(address) == own { "{address}" } else { address });
            settings.insert(
                "listen_addresses".into(),
                Vec::from_iter(each).join(",").replace(['[', ']'], ""),
            );
        }
        let lists = ["postgresql.pg_hba", &format!("{DYNAMIC}.pg_hba"), "bootstrap.pg_hba"]
            .map(|path| self.get(path));
        let lines =
            lists.into_iter().find(|list| list.is_array()).into_iter().flat_map(items).map(text);
        let access: Vec<_> =
            lines.filter(|line| !line.trim().is_empty() && !line.trim().starts_with('#')).collect();
        let superuser = text(self.get("postgresql.authentication.superuser.username"));
        if !["", "postgres"].contains(&superuser) {
            let line = self.line("postgresql.authentication.superuser.username");
            draft.note(
                line,
                "Drover needs a superuser named `postgres`; create it before you adopt the servers",
            );
        }
        Ok(json!({"name": "postgres", "role": "promotable", "postgres": {
            "data": self.required(draft, "postgresql.data_dir")?, "port": port, "access": access, "settings": settings,
            "bin": self.get("postgresql.bin_dir").as_str().filter(|bin| !bin.is_empty()), "synchronous": self.synchronous(draft)}}))
    }
}

fn remedy(key: &str) -> &'static str {
    match key {
        "watchdog" => "; a Host's `fence` can name a watchdog",
        "callbacks" => "; a resource's `commands` run around a start, a promotion and a demotion",
        "slots" | "ignore_slots" => "; Drover carries no slot of yours over to a new primary",
        "standby_cluster" => {
            "; Drover would promote one of these copies, so do not apply this while they follow another cluster"
        }
        _ => "",
    }
}

pub fn import(sources: &[Source]) -> Result<Imported, Error> {
    let mut draft = Draft::default();
    let mut service = Json::Null;
    let mut scope = None;
    let mut hosts = Vec::new();
    let (mut never_primary, mut overrides) = (Vec::new(), Vec::new());
    for source in sources {
        draft.open(source)?;
        let member = Member::of(source)?;
        let own_scope = member.required(&draft, "scope")?;
        if *scope.get_or_insert(own_scope.to_owned()) != own_scope {
            return Err(draft.fault(
                member.line("scope"),
                "this member is of another cluster",
                "import one cluster at a time",
            ));
        }
        member.note_the_rest(&mut draft);
        let resource = member.resource(&mut draft)?;
        let name = member.required(&draft, "name")?;
        let host = draft.name(member.line("name"), name);
        let priority = text(member.get("tags.failover_priority")).parse::<i64>().unwrap_or(1);
        if is_true(text(member.get("tags.nofailover"))) || priority <= 0 {
            never_primary.push(host.clone());
        }
        if service.is_null() {
            let name = draft.name(member.line("scope"), own_scope);
            service = json!({"kind": "Service", "name": name, "topology": "promotable", "resources": [resource]});
        } else if resource != service["resources"][0] {
            if resource["postgres"]["port"] != service["resources"][0]["postgres"]["port"] {
                return Err(draft.fault(
                    member.line("postgresql.listen"),
                    "the members have different ports",
                    "give them the same one first",
                ));
            }
            overrides.push(json!({"hosts": [host], "resources": [resource]}));
        }
        hosts.push((std::cmp::Reverse(priority), host));
    }
    hosts.sort_by_key(|(priority, _)| *priority);
    if hosts.len() == 1 {
        draft.note(
            1,
            "this is one member, so the service has one copy; give the file of each member",
        );
        service["resources"][0]["postgres"]["synchronous"] = Json::Null;
    }
    service["replicas"] = json!(hosts.len());
    service["placement"] = json!({"hosts": Vec::from_iter(hosts.into_iter().map(|(_, host)| host)), "never_primary": never_primary});
    service["overrides"] = json!(overrides);
    draft.documents.push(service);
    draft.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMBER: &str = include_str!("../../../examples/import/patroni.yml");

    fn import_texts(texts: &[&str]) -> Result<Imported, Error> {
        let source = |(number, text): (usize, &&str)| Source {
            name: format!("{number}.yml"),
            bytes: text.as_bytes().into(),
        };
        import(&Vec::from_iter(texts.iter().enumerate().map(source)))
    }

    #[test]
    fn two_members_become_one_service_and_what_is_left_out_has_its_line() {
        let second = MEMBER
            .replace("h1", "h2")
            .replace("192.0.2.1", "192.0.2.2")
            .replace("nofailover: false", "nofailover: true");
        let imported = import_texts(&[MEMBER, &second]).unwrap();
        let service = json!(imported.specs[0]);
        assert_eq!(service["placement"], json!({"hosts": ["h1", "h2"], "never_primary": ["h2"]}));
        assert_eq!((&service["replicas"], &service["overrides"]), (&json!(2), &Json::Null));
        let settings = json!({"max_connections": "200", "work_mem": "16MB", "listen_addresses": "{address},127.0.0.1"});
        assert_eq!(
            service["resources"][0]["postgres"],
            json!({"data": "/var/lib/postgresql/15/shop", "bin": "/usr/lib/postgresql/15/bin", "port": 5432, "synchronous": 1,
                "access": ["host replication replicator 192.0.2.0/24 scram-sha-256", "host all all 192.0.2.0/24 scram-sha-256"], "settings": settings})
        );
        assert!(!service.to_string().contains("change-me"));
        let line = MEMBER.lines().position(|line| line.contains("callbacks")).unwrap() + 1;
        assert!(
            imported.notes.iter().any(|note| note.line == line
                && note.text.starts_with("`postgresql.callbacks` is left out"))
        );
    }

    #[test]
    fn a_file_of_something_else_or_of_another_cluster_is_refused() {
        let error = |texts: &[&str]| import_texts(texts).unwrap_err().message;
        assert_eq!(error(&["a: b"]), "0.yml:1: this file has no `scope`");
        assert_eq!(error(&["scope: a\nname: b"]), "0.yml:1: `postgresql.listen` is missing");
        assert!(
            error(&[MEMBER, &MEMBER.replace("scope: shop", "scope: other")])
                .ends_with("of another cluster")
        );
    }
}
