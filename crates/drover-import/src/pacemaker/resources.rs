//! Turns a primitive into a resource: its driver, its parameters and its operations.

use serde_json::{Value as Json, json};

use super::Cib;
use super::rules::Subject;
use super::units::{Down, Member, Shape};
use super::xml::{Element, Pairs, id, tag};
use crate::draft::refusal;
use crate::{Rank, is_secret, is_true, plain_name, span};

/// Without a `migration-threshold` Pacemaker restarts in place until a start fails. Drover counts
/// failed starts with the rest, so a high number would keep a broken resource from failing over.
const USUAL_RESTARTS: usize = 3;
const MOST_RESTARTS: usize = 1000;

pub(super) fn milliseconds(span: &str) -> Option<u64> {
    span.trim_end_matches("ms").parse().ok()
}

impl<'a> Cib<'a> {
    /// Passwords go into a Secret that has the primitive's name.
    pub(super) fn parameters(&mut self, primitive: Element<'a>, pairs: &Pairs<'a>) -> Json {
        self.hide_passwords(&plain_name(id(primitive)), pairs)
    }

    fn hide_passwords(&mut self, secret: &str, pairs: &Pairs<'a>) -> Json {
        let mut data = serde_json::Map::new();
        let each = pairs.0.iter().map(|(key, (value, _))| {
            if !is_secret(key, value) {
                return (key.clone(), json!(value));
            }
            data.insert(plain_name(key), json!(value));
            (key.clone(), json!({"secret": format!("{secret}/{}", plain_name(key))}))
        });
        let parameters = each.collect();
        if !data.is_empty() {
            self.draft.add_once(json!({"kind": "Secret", "name": secret, "data": data}));
        }
        parameters
    }

    /// The primitive's parameters on a node, and a set of them that applies only at times.
    fn parameters_on(
        &self,
        primitive: Element<'a>,
        node: Option<usize>,
    ) -> (Pairs<'a>, Option<Element<'a>>) {
        let subject =
            Subject { node: node.map(|node| &self.nodes[node]), primitive: Some(primitive) };
        let mut pairs = Pairs::default();
        let mut doubtful = None;
        for level in primitive.ancestors().take_while(|node| tag(*node) != "resources") {
            let settings = self.xml.applying(level, "instance_attributes", subject);
            pairs = pairs.over(&settings.pairs);
            doubtful = doubtful.or(settings.doubtful.first().copied());
        }
        (pairs, doubtful)
    }

    /// The parameters that an agent of this class can read.
    fn readable(&mut self, mut pairs: Pairs<'a>, class: &str) -> Pairs<'a> {
        let is_variable = |name: &str| {
            class == "ocf"
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        };
        for (name, (_, at)) in pairs.0.extract_if(.., |name, _| !is_variable(name)) {
            let text = format!("the parameter `{name}` is left out, as no agent can read it");
            self.rank(Rank::Minor, at, text);
        }
        pairs
    }

    /// Fills in the member's resource. It may have one although it must stay down.
    pub(super) fn make_resource(
        &mut self,
        member: &mut Member<'a>,
        shape: Shape,
    ) -> Result<(), Down<'a>> {
        let primitive = member.element;
        let class = self.xml.attribute(primitive, "class").to_lowercase();
        let mut resource = self.driver(member, &class, shape)?;
        let (usual, ruled) = self.parameters_on(primitive, None);
        let usual = self.readable(usual, &class);
        if class == "ocf" {
            resource["ocf"]["params"] = self.parameters(primitive, &usual);
        }
        resource["name"] = json!(self.draft.name(self.xml.line(primitive), id(primitive)));
        let threshold = member.meta.number(&["migration-threshold"]).filter(|count| *count > 0);
        let is_fatal = self.options.is("start-failure-is-fatal", true);
        let usual_restarts = if is_fatal { USUAL_RESTARTS } else { MOST_RESTARTS };
        resource["restarts"] =
            json!(threshold.map_or(usual_restarts, |count| count - 1).min(MOST_RESTARTS));
        self.read_operations(primitive, &mut resource);
        let alone = json!({"kind": "Service", "name": "any", "references": "none", "resources": [resource]});
        if let Some(why) = refusal(alone) {
            return Err(Down::withheld(primitive, format!("Drover cannot take it: {why}")));
        }
        member.resource = resource;
        if let Some((name, (_, at))) = usual.0.iter().find(|(_, (value, _))| *value == "lrm://") {
            return Err(Down::withheld(
                *at,
                format!("`cibsecret` keeps its `{name}` outside the CIB"),
            ));
        }
        for node in (0..self.nodes.len()).filter(|_| ruled.is_some() && class == "ocf") {
            let (own, doubtful) = self.parameters_on(primitive, Some(node));
            if let Some(set) = doubtful {
                return Err(Down::withheld(set, "its parameters change with the time"));
            }
            let own = self.readable(own, &class);
            if own.0 != usual.0 {
                let secret =
                    plain_name(&format!("{:.30}-{}", id(primitive), self.nodes[node].name));
                member.overrides.push((node, self.hide_passwords(&secret, &own)));
            }
        }
        Ok(())
    }

    fn driver(&mut self, member: &Member<'a>, class: &str, shape: Shape) -> Result<Json, Down<'a>> {
        let Member { element, meta, .. } = member;
        let [_, provider, kind] = self.xml.agent(*element);
        let cannot_run =
            |what: String| Err(Down::withheld(*element, format!("Drover cannot run {what}")));
        Ok(match class {
            _ if tag(*element) != "primitive" => {
                return cannot_run(format!("a <{}>", tag(*element)));
            }
            "ocf" if (provider, kind) == ("pacemaker", "remote") => {
                self.remote_nodes.insert(id(*element));
                return cannot_run("a remote node".into());
            }
            "ocf" => {
                let migrate = meta.is("allow-migrate", false) && shape == Shape::Single;
                let provider = if provider.is_empty() { "heartbeat" } else { provider };
                // Copies that share a host cannot share a name.
                let instance = (!self.is_unique(meta, shape)).then(|| plain_name(id(*element)));
                json!({"ocf": {"agent": format!("{provider}:{kind}"), "instance": instance, "migrate": migrate}})
            }
            "lsb" if kind.starts_with('/') => json!({"script": {"lsb": kind}}),
            "lsb" => json!({"script": {"lsb": format!("/etc/init.d/{kind}")}}),
            "systemd" | "service" => {
                let endings = [".service", ".socket", ".mount", ".target", ".timer", ".path"];
                let has_ending = endings.iter().any(|ending| kind.ends_with(ending));
                json!({"systemd": {"unit": if has_ending { kind.into() } else { format!("{kind}.service") }}})
            }
            _ => return cannot_run(format!("{class}:{kind}")),
        })
    }

    /// Each enabled operation, with its settings over the defaults.
    pub(super) fn operations_of(
        &mut self,
        primitive: Element<'a>,
    ) -> Vec<(Element<'a>, Pairs<'a>)> {
        let mut all = Vec::new();
        for op in self.xml.operations(primitive) {
            let own =
                Pairs(op.attributes().map(|key| (key.name().into(), (key.value(), op))).collect());
            let more =
                self.settings(op, "meta_attributes").over(&self.values(op, "instance_attributes"));
            all.push((op, own.over(&more).over(&self.operation_defaults(primitive))));
        }
        all.retain(|(_, settings)| settings.get("enabled").is_none_or(is_true));
        all
    }

    pub(super) fn operation_defaults(&mut self, primitive: Element<'a>) -> Pairs<'a> {
        let Some(section) = self.xml.section("op_defaults") else { return Pairs::default() };
        let subject = Subject { node: None, primitive: Some(primitive) };
        let settings = self.xml.applying(section, "meta_attributes", subject);
        settings.doubtful.into_iter().for_each(|set| self.note_doubtful(set));
        self.xml.respelled(settings.pairs)
    }

    fn read_operations(&mut self, primitive: Element<'a>, resource: &mut Json) {
        let defaults = self.operation_defaults(primitive);
        let usual =
            defaults.get("timeout").or(self.options.get("default-action-timeout")).and_then(span);
        self.note_others(&defaults, "timeout record-pending on-fail", "default for operations");
        if usual.is_some() {
            resource["timeout"] = json!({"start": usual, "stop": usual});
            resource["check"] = json!({"timeout": usual});
        }
        let mut intervals = Vec::new();
        for (op, settings) in self.operations_of(primitive) {
            let name = settings.get("name").unwrap_or_default();
            let place = match name {
                "monitor" | "status" => {
                    intervals.extend(
                        settings.get("interval").and_then(span).as_deref().and_then(milliseconds),
                    );
                    &mut resource["check"]["timeout"]
                }
                // A promotion has the time of a start, and a demotion that of a stop.
                "start" | "promote" => &mut resource["timeout"]["start"],
                "stop" | "demote" => &mut resource["timeout"]["stop"],
                "migrate_to" | "migrate_from" => &mut resource["timeout"]["migrate"],
                _ => continue,
            };
            let longest = place
                .as_str()
                .filter(|text| Some(*text) != usual.as_deref())
                .and_then(milliseconds);
            let timeout = settings.get("timeout").and_then(span);
            if let Some(timeout) = timeout.filter(|timeout| milliseconds(timeout) > longest) {
                *place = json!(timeout);
            }
            self.read_on_fail(op, name, settings.get("on-fail").unwrap_or("restart"), resource);
            for key in ["start-delay", "interval-origin", "OCF_CHECK_LEVEL", "requires"] {
                if settings.get(key).is_some_and(|text| text != "0" && text != "0s") {
                    self.rank(Rank::Minor, op, format!("`{key}` is left out"));
                }
            }
        }
        if let Some(shortest) = intervals.into_iter().min() {
            resource["check"]["interval"] = json!(format!("{shortest}ms"));
            resource["check"]["failures"] = json!(1);
        } else {
            let text = "a resource without a monitor is checked and recovered all the same";
            self.note(primitive, text);
        }
    }

    fn read_on_fail(&mut self, op: Element<'a>, name: &str, on_fail: &str, resource: &mut Json) {
        let outcome = match (name, on_fail) {
            (_, "restart") | ("stop", "fence" | "block") => return,
            ("monitor", "ignore" | "block" | "stop") => {
                resource["restarts"] = json!(0);
                resource["unmonitored"] = json!(true);
                if on_fail != "stop" {
                    return;
                }
                "is reported, and stops nothing"
            }
            ("monitor", "fence" | "standby" | "migrate") => {
                resource["restarts"] = json!(0);
                "moves only its own service"
            }
            _ => "is tried again, or fails over",
        };
        self.note(op, format!("`on-fail={on_fail}` is left out: a failed `{name}` {outcome}"));
    }
}
