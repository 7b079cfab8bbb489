//! Lists services and daemons.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::{EVENTS, EventQuery};
use drover_import::cephadm::{Kind, ServiceSpec};
use drover_model::{Event, ServiceName, State, Usage, value_to_yaml};
use serde_json::{Value as Json, json};

use super::{Answer, Orchestrator};
use crate::errors::{Result, failed};
use crate::state::{Daemon, container_of, own, program_of};

/// The keys that cephadm writes outside `spec`.
const COMMON: &str = "service_type service_id placement unmanaged networks config extra_container_args \
                      extra_entrypoint_args custom_configs";
const EVENTS_EACH: usize = 5;

/// The spec in the layout that cephadm exports.
pub fn exported(spec: &ServiceSpec) -> Json {
    let Json::Object(keys) = json!(spec) else { return Json::Null };
    let (mut common, own): (serde_json::Map<_, _>, _) =
        keys.into_iter().partition(|entry| COMMON.split(' ').any(|key| key == entry.0));
    common.extend((!own.is_empty()).then(|| ("spec".into(), own.into())));
    common.into()
}

fn fits(wanted: &Option<String>, value: &str) -> bool {
    wanted.iter().all(|text| text == value)
}

/// The value that all have, or `mix`, as cephadm puts it.
fn common<'a>(values: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    values.reduce(|one, other| if one == other { one } else { "mix" })
}

/// The latest events that concern these daemons.
fn events_of<'a>(events: &[Event], daemons: impl Iterator<Item = &'a Daemon>) -> Result<Json> {
    let names = daemons.map(|daemon| own(&daemon.name())).collect::<Result<Vec<ServiceName>>>()?;
    let theirs: Vec<_> = events
        .iter()
        .filter(|event| event.services.iter().any(|service| names.contains(service)))
        .collect();
    Ok(json!(theirs[theirs.len().saturating_sub(EVENTS_EACH)..]))
}

impl Orchestrator<'_> {
    fn events(&self) -> Result<Vec<Event>> {
        self.drover.current(EVENTS, &EventQuery { service: None, after: None, limit: Some(2000) })
    }

    fn usage_of<'a>(&self, daemons: impl Iterator<Item = &'a Daemon>) -> BTreeMap<String, Usage> {
        let reachable = daemons.filter(|daemon| self.state.is_reachable(daemon));
        self.drover.usage(reachable.map(|daemon| daemon.host.clone()).collect::<BTreeSet<_>>())
    }

    pub(super) fn services(
        &self,
        kind: Option<String>,
        only: Option<String>,
        export: bool,
    ) -> Result<Answer> {
        let state = &self.state;
        let events = self.events()?;
        let mut rows = Vec::new();
        let mut names: BTreeSet<_> = state
            .services
            .keys()
            .chain(state.daemons.values().map(|daemon| &daemon.service))
            .collect();
        names.retain(|name| {
            fits(&only, name) && fits(&kind, name.split('.').next().unwrap_or_default())
        });
        if export {
            let stored = names
                .iter()
                .filter_map(|name| state.services.get(*name))
                .filter(|stored| !stored.removed);
            let specs: Vec<_> = stored.map(|stored| exported(&stored.spec)).collect();
            let texts = specs
                .iter()
                .map(value_to_yaml)
                .collect::<std::result::Result<Vec<_>, _>>()
                .map_err(failed)?;
            return Ok(Answer {
                data: json!(specs),
                ..Answer::saying(texts.join("---\n").trim_end())
            });
        }
        let contained = state.daemons.values().filter(|daemon| daemon.install.image().is_some());
        let usage = self.usage_of(contained.filter(|daemon| names.contains(&daemon.service)));
        for name in names {
            let stored = state.services.get(name);
            let daemons = state.of_service(name);
            let spec = stored.map(|stored| &stored.spec);
            let bare = json!({"service_type": "osd", "service_id": name.strip_prefix("osd."), "unmanaged": true});
            let counted = spec.filter(|spec| !spec.unmanaged && !matches!(spec.kind, Kind::Osd(_)));
            let address = spec.and_then(|spec| {
                if let Kind::Ingress(spec) = &spec.kind { spec.addresses().next() } else { None }
            });
            let containers =
                daemons.clone().filter_map(|daemon| container_of(usage.get(&daemon.name())?));
            rows.push(json!({
                "name": name,
                "image": common(daemons.clone().map(|daemon| &*daemon.install.0)),
                "image_id": common(containers.map(|container| &*container.image_id)),
                "spec": spec.map_or(bare, exported),
                "running": daemons.clone().filter(|daemon| state.state(daemon) == Some(State::Up)).count(),
                "size": counted.map_or(daemons.clone().count(), |spec| state.wanted(spec)),
                "hosts": daemons.clone().map(|daemon| &daemon.host).collect::<BTreeSet<_>>(),
                "ports": spec.map(|spec| spec.kind.ports()),
                "address": address,
                "state": match stored {
                    Some(held) if held.removed => "removing",
                    Some(held) if !held.spec.unmanaged => "managed",
                    _ => "unmanaged",
                },
                "created": stored.map(|stored| stored.created),
                "events": events_of(&events, daemons)?,
            }));
        }
        Ok(Answer::rows(&["name", "running", "size", "state", "address", "ports", "hosts"], rows))
    }

    /// Lists daemons. `only` holds the filters for host, service, type and id, in that order.
    pub(super) fn daemons(&self, only: [Option<String>; 4]) -> Result<Answer> {
        let state = &self.state;
        let events = self.events()?;
        let mut rows = Vec::new();
        let is_meant = |daemon: &&Daemon| {
            only.iter()
                .zip([daemon.host.as_str(), &daemon.service, &daemon.kind, &daemon.id])
                .all(|(wanted, text)| fits(wanted, text))
        };
        let daemons: Vec<_> = state.daemons.values().filter(is_meant).collect();
        let usage = self.usage_of(daemons.iter().copied());
        for daemon in daemons {
            let status = state.statuses.get(&daemon.name());
            let usage = usage.get(&daemon.name());
            let container = usage.and_then(container_of);
            let is_away =
                state.hosts.get(&daemon.host).is_some_and(|member| member.cordon.is_some());
            rows.push(json!({
                "name": daemon.name(), "type": daemon.kind, "id": daemon.id, "service": daemon.service, "host": daemon.host,
                "state": status.map(|service| if is_away { State::Stopped } else { service.state }),
                "reason": status.filter(|service| service.state != State::Up).map(|service| &service.reason),
                "address": daemon.address, "ports": state.ports(daemon), "image": daemon.install,
                "container_id": container.map(|container| &container.id),
                "image_id": container.map(|container| &container.image_id),
                "memory": usage.map(|usage| usage.memory_bytes),
                "created": daemon.created, "started": usage.and_then(program_of).map(|program| program.started),
                "events": events_of(&events, [daemon].into_iter())?,
            }));
        }
        Ok(Answer::rows(&["name", "host", "state", "ports", "memory", "image", "reason"], rows))
    }
}
