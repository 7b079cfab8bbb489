//! Primitives, groups and clones.

use serde_json::{Value as Json, json};

use super::xml::{Element, INFINITY, Pairs, Role, children, id, role, tag};
use super::{Cib, Member, Shape, Unit};
use crate::{is_true, span};

/// Those that are acted on, or that ask for what Drover does anyway.
const KNOWN_META: &str = "target-role is-managed maintenance priority resource-stickiness migration-threshold allow-migrate \
    clone-max clone-node-max clone-min promotable promoted-max master-max promoted-node-max master-node-max \
    globally-unique interleave notify ordered collocated description";
const SECRET_WORDS: [&str; 6] = ["passw", "secret", "token", "community", "_key", "apikey"];

impl<'a> Cib<'a> {
    fn defaults(&mut self, section: &str) -> Pairs<'a> {
        self.xml
            .first(section)
            .map(|node| self.settings(node, "meta_attributes"))
            .unwrap_or_default()
    }

    /// A primitive's own, or its template's.
    pub(super) fn attribute(&self, element: Element<'a>, name: &str) -> &'a str {
        let template = || self.xml.find(element.attribute("template")?)?.attribute(name);
        element.attribute(name).or_else(template).unwrap_or_default()
    }

    pub(super) fn read_unit(&mut self, element: Element<'a>) {
        let defaults = self.defaults("rsc_defaults");
        let own = self.settings(element, "meta_attributes");
        let shape = match tag(element) {
            "template" => return,
            "primitive" | "group" => Shape::Single,
            "master" | "master_slave" => Shape::Promotable,
            "clone" if own.is("promotable", false) => Shape::Promotable,
            "clone" => Shape::Clone,
            other => {
                return self.note(element, format!("the <{other}> `{}` is left out", id(element)));
            }
        };
        let mut members = Vec::new();
        let mut is_stopped = false;
        for primitive in element.descendants().filter(|node| tag(*node) == "primitive") {
            if self.attribute(primitive, "class") == "stonith" {
                self.devices.push(primitive);
                continue;
            }
            let mut meta = Pairs::default();
            for level in primitive.ancestors().take_while(|node| tag(*node) != "resources") {
                let settings = self.settings(level, "meta_attributes");
                if tag(level) == "group"
                    && !(settings.is("ordered", true) && settings.is("collocated", true))
                {
                    self.note(
                        level,
                        format!("the members of {} run on one host, and in order", id(level)),
                    );
                }
                meta = meta.over(&settings);
            }
            let meta = meta.over(&defaults);
            self.note_others(&meta, KNOWN_META, "meta attribute");
            let mut resource = self.resource(primitive, &meta, shape);
            // A group goes no further than its first stopped member.
            is_stopped |= meta.get("target-role").map(role) == Some(Role::Stopped);
            if is_stopped && !resource.is_null() {
                resource["disabled"] = json!(true);
            }
            members.push(Member { element: primitive, meta, resource });
        }
        let Some(first) = members.first() else { return };
        let meta = own.over(&first.meta);
        let shape = self.mark_promotable(element, shape, &mut members);
        let name = self.draft.name(self.xml.line(element), id(element));
        let has_braces = members
            .iter()
            .flat_map(|member| crate::entries(&member.resource["ocf"]["params"]))
            .any(|entry| crate::text(entry.1).contains('{'));
        let fences_stops = shape != Shape::Clone
            && self.options.is("stonith-enabled", true)
            && self.xml.first("configuration").is_some_and(|other| {
                other.descendants().any(|node| node.attribute("class") == Some("stonith"))
            });
        let blocks = element.descendants().any(|node| {
            node.attribute("name") == Some("stop") && node.attribute("on-fail") == Some("block")
        });
        let service = json!({"kind": "Service", "name": name, "references": has_braces.then_some("none"), "stop_failure": (fences_stops && !blocks).then_some("fence")});
        self.units.push(Unit {
            element,
            name,
            shape,
            meta,
            members,
            scores: Default::default(),
            service,
            follows: None,
            leads: false,
        });
    }

    /// In a group, only some agents may know of roles.
    fn mark_promotable(
        &mut self,
        element: Element<'a>,
        shape: Shape,
        members: &mut [Member<'a>],
    ) -> Shape {
        let has_roles = |member: &Member| {
            member
                .element
                .descendants()
                .any(|node| node.has_attribute("role") || node.attribute("name") == Some("promote"))
        };
        let is_any = members.iter().any(has_roles);
        let able = members
            .iter_mut()
            .filter(|member| member.resource["ocf"].is_object() && (!is_any || has_roles(member)));
        match shape {
            Shape::Promotable
                if able.map(|member| member.resource["role"] = json!("promotable")).count()
                    == 0 =>
            {
                self.note(
                    element,
                    format!("{} has no OCF agent to promote, and is only cloned", id(element)),
                );
                Shape::Clone
            }
            other => other,
        }
    }

    /// Passwords go into a Secret that has the primitive's name.
    pub(super) fn parameters(&mut self, primitive: Element<'a>, pairs: &Pairs<'a>) -> Json {
        let name = crate::plain_name(id(primitive));
        let mut secrets = serde_json::Map::new();
        let each = pairs.0.iter().map(|(key, (value, _))| {
            let lower = key.to_lowercase();
            let is_path = ["file", "script", "path"].iter().any(|text| lower.ends_with(text))
                || value.starts_with('/');
            if is_path
                || value.is_empty()
                || !(lower.ends_with("pass")
                    || SECRET_WORDS.iter().any(|secret_word| lower.contains(secret_word)))
            {
                return (key.clone(), json!(value));
            }
            secrets.insert(crate::plain_name(key), json!(value));
            (key.clone(), json!({"secret": format!("{name}/{}", crate::plain_name(key))}))
        });
        let parameters = each.collect();
        if !secrets.is_empty() {
            self.draft.add_once(json!({"kind": "Secret", "name": name, "data": secrets}));
        }
        parameters
    }

    fn resource(&mut self, primitive: Element<'a>, meta: &Pairs<'a>, shape: Shape) -> Json {
        let [class, provider, kind] =
            ["class", "provider", "type"].map(|text| self.attribute(primitive, text));
        let mut pairs = self.values(primitive, "instance_attributes");
        for parent in primitive.ancestors().skip(1).take_while(|node| tag(*node) != "resources") {
            pairs = pairs.over(&self.values(parent, "instance_attributes"));
        }
        let is_variable = |text: &str| {
            class == "ocf"
                && text
                    .chars()
                    .all(|character| character.is_ascii_alphanumeric() || character == '_')
        };
        for (name, (_, at)) in
            pairs.0.extract_if(.., |name, _| !is_variable(name)).collect::<Vec<_>>()
        {
            self.note(at, format!("the parameter `{name}` is left out, as no agent can read it"));
        }
        let mut resource = match &*class.to_lowercase() {
            "ocf" if (provider, kind) != ("pacemaker", "remote") => {
                let migrate = meta.is("allow-migrate", false) && shape == Shape::Single;
                let provider = if provider.is_empty() { "heartbeat" } else { provider };
                // Copies that share a host cannot share a name.
                let instance =
                    (!meta.is("globally-unique", false)).then(|| crate::plain_name(id(primitive)));
                json!({"ocf": {"agent": format!("{provider}:{kind}"), "instance": instance, "params": self.parameters(primitive, &pairs), "migrate": migrate}})
            }
            "lsb" => {
                json!({"script": {"lsb": if kind.starts_with('/') { kind.into() } else { format!("/etc/init.d/{kind}") }}})
            }
            "systemd" | "service" => {
                let has_ending = [".service", ".socket", ".mount", ".target", ".timer", ".path"]
                    .iter()
                    .any(|text| kind.ends_with(text));
                json!({"systemd": {"unit": if has_ending { kind.into() } else { format!("{kind}.service") }}})
            }
            _ => {
                self.note(
                    primitive,
                    format!("{} is left out, as Drover cannot run {class}:{kind}", id(primitive)),
                );
                return Json::Null;
            }
        };
        resource["name"] = json!(self.draft.name(self.xml.line(primitive), id(primitive)));
        let threshold = meta.number(&["migration-threshold"]).filter(|count| *count > 0);
        // Without one, Pacemaker restarts in place for ever.
        resource["restarts"] =
            json!(threshold.map_or(INFINITY as usize, |count| count - 1).min(1000));
        self.operations(primitive, &mut resource);
        resource
    }

    fn operations(&mut self, primitive: Element<'a>, resource: &mut Json) {
        let defaults = self.defaults("op_defaults");
        let template = primitive.attribute("template").and_then(|text| self.xml.find(text));
        let usual =
            defaults.get("timeout").or(self.options.get("default-action-timeout")).and_then(span);
        self.note_others(&defaults, "timeout record-pending", "default for operations");
        if usual.is_some() {
            (resource["timeout"], resource["check"]) =
                (json!({"start": usual, "stop": usual}), json!({"timeout": usual}));
        }
        let lists =
            template.into_iter().chain([primitive]).flat_map(|node| children(node, "operations"));
        let all: Vec<_> = lists.flat_map(|node| children(self.xml.resolve(node), "op")).collect();
        let mut intervals = Vec::new();
        for op in all {
            let more =
                self.settings(op, "meta_attributes").over(&self.values(op, "instance_attributes"));
            let value = |name: &str| op.attribute(name).or(more.get(name));
            let name = value("name").unwrap_or_default();
            let timeout = value("timeout").and_then(span);
            if value("enabled").is_some_and(|text| !is_true(text)) {
                continue;
            }
            let place = match name {
                "monitor" | "status" => {
                    intervals.extend(
                        value("interval")
                            .and_then(span)
                            .and_then(|text| text.trim_end_matches("ms").parse::<u64>().ok()),
                    );
                    &mut resource["check"]["timeout"]
                }
                // A promotion has the time of a start, and a demotion that of a stop.
                "start" | "promote" => &mut resource["timeout"]["start"],
                "stop" | "demote" => &mut resource["timeout"]["stop"],
                "migrate_to" | "migrate_from" => &mut resource["timeout"]["migrate"],
                _ => continue,
            };
            let length = |text: &str| text.trim_end_matches("ms").parse::<u64>().ok();
            if let Some(timeout) = timeout.filter(|timeout| {
                length(timeout)
                    > place.as_str().filter(|text| Some(*text) != usual.as_deref()).and_then(length)
            }) {
                *place = json!(timeout);
            }
            match (name, value("on-fail").unwrap_or("restart")) {
                (_, "restart") | ("stop", "fence" | "block") => {}
                ("monitor", "ignore") => resource["unmonitored"] = json!(true),
                (_, other) => self.note(op, format!("`on-fail={other}` is left out: a failed `{name}` is tried again, or fails over")),
            }
            let ignored =
                ["start-delay", "interval-origin", "OCF_CHECK_LEVEL", "requires"].into_iter();
            for key in ignored
                .filter(|key| value(key).is_some_and(|text| text != "0" && text != "0s"))
                .collect::<Vec<_>>()
            {
                self.note(op, format!("`{key}` is left out"));
            }
        }
        if let Some(shortest) = intervals.into_iter().min() {
            (resource["check"]["interval"], resource["check"]["failures"]) =
                (json!(format!("{shortest}ms")), json!(1));
        } else {
            self.note(
                primitive,
                format!("{} has no monitor, but Drover checks and recovers it", id(primitive)),
            );
        }
    }
}
