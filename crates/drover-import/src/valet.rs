//! Valet's Heat templates and plan requests. Each server becomes a service that only holds room.

use std::collections::BTreeMap;

use drover_model::{Dialect, Error, ErrorKind, Foreign, Source, load_foreign};
use serde_json::{Value as Json, json};

use crate::{Draft, Imported, add_to, entries, items, plain_name, text};

const NOVA_GROUP: &str = "OS::Nova::ServerGroup";
const DEEPEST: usize = 5;
const MOST_RESOURCES: usize = 100_000;
const RULES: [(&str, &str); 3] =
    [("affinity", "together"), ("diversity", "apart"), ("exclusivity", "exclusive")];
/// OpenStack's own flavours: CPUs, MiB of memory and GiB of disk.
const FLAVOURS: [(&str, [u32; 3]); 5] = [
    ("m1.tiny", [1, 512, 1]),
    ("m1.small", [1, 2048, 20]),
    ("m1.medium", [2, 4096, 40]),
    ("m1.large", [4, 8192, 80]),
    ("m1.xlarge", [8, 16384, 160]),
];

/// A document that has this key.
struct Found(&'static str, Option<(Json, BTreeMap<String, usize>)>);

impl Dialect for Found {
    fn marker(&self) -> &'static str {
        self.0
    }

    fn read(&mut self, document: &mut Foreign<'_>) {
        self.1.get_or_insert_with(|| (document.plain(), document.lines("resources")));
    }
}

/// Gives the file that a template names, beside the one whose name comes first.
pub type Fetch<'a> = &'a dyn Fn(&str, &str) -> Result<Source, Error>;

struct Heat<'a> {
    draft: Draft,
    fetch: Fetch<'a>,
    /// By the name of a group, its rule and its level.
    groups: BTreeMap<String, (Option<&'static str>, Option<String>)>,
    resources: usize,
}

struct Stack {
    template: Json,
    lines: BTreeMap<String, usize>,
    parameters: Json,
    prefix: String,
}

/// The sources may also be requests that create a group, and environments with parameters.
pub fn import(
    sources: &[Source],
    given: &[(String, String)],
    fetch: Fetch,
) -> Result<Imported, Error> {
    let mut heat = Heat { draft: Draft::default(), fetch, groups: BTreeMap::new(), resources: 0 };
    let mut parameters = json!({});
    let mut templates = Vec::new();
    for source in sources {
        let (json, lines) = heat.read(source)?;
        if json["resources"].is_object() {
            templates.push((source, json, lines));
        } else if json["name"].is_string() {
            let rule = RULES.iter().find(|entry| json["type"] == entry.0).map(|entry| entry.1);
            heat.groups
                .insert(text(&json["name"]).into(), (rule, json["level"].as_str().map(Into::into)));
        } else {
            entries(&json["parameters"]).for_each(|(key, value)| parameters[key] = value.clone());
        }
    }
    for (key, value) in given {
        match key.strip_prefix("level.") {
            Some(group) => heat.groups.entry(group.into()).or_default().1 = Some(value.clone()),
            None => parameters[key] = json!(value),
        }
    }
    let prefixed = templates.len() > 1;
    if templates.is_empty() {
        heat.groups.clone().keys().for_each(|key| _ = heat.named_group(1, key));
    }
    for (source, template, lines) in templates {
        heat.draft.file = source.name.clone();
        let stem = source
            .name
            .rsplit('/')
            .next()
            .and_then(|text| text.split('.').next())
            .filter(|_| prefixed);
        heat.stack(
            Stack {
                template,
                lines,
                parameters: parameters.clone(),
                prefix: stem.map(|stem| format!("{stem}.")).unwrap_or_default(),
            },
            0,
        )?;
    }
    heat.draft.finish()
}

impl Stack {
    /// Null where it cannot be known before the stack exists.
    fn resolve(&self, value: &Json) -> Json {
        match (value, entries(value).next().filter(|_| entries(value).count() == 1)) {
            (_, Some((function, argument))) if function == "get_param" => {
                let path: Vec<_> = if argument.is_array() {
                    items(argument).map(text).collect()
                } else {
                    vec![text(argument)]
                };
                let Some((name, rest)) = path.split_first() else { return Json::Null };
                let whole = self
                    .parameters
                    .get(name)
                    .filter(|value| !value.is_null())
                    .unwrap_or(&self.template["parameters"][name]["default"]);
                let whole = match whole
                    .as_str()
                    .filter(|_| self.template["parameters"][name]["type"] == "comma_delimited_list")
                {
                    Some(list) => list.split(',').map(str::trim).collect(),
                    None => whole.clone(),
                };
                rest.iter()
                    .fold(&whole, |value, key| {
                        key.parse::<usize>()
                            .ok()
                            .filter(|_| value.is_array())
                            .map_or(&value[key], |index| &value[index])
                    })
                    .clone()
            }
            (_, Some((function, name))) if function == "get_resource" => name.clone(),
            (_, Some((function, _)))
                if ["get_attr", "get_file", "str_replace", "list_join", "if", "yaql", "repeat"]
                    .contains(&&**function) =>
            {
                Json::Null
            }
            (Json::Object(all), _) => {
                all.iter().map(|(key, value)| (key.clone(), self.resolve(value))).collect()
            }
            (Json::Array(all), _) => all.iter().map(|value| self.resolve(value)).collect(),
            _ => value.clone(),
        }
    }

    /// A plan request has its resources by uuid, each with a name.
    fn name_of(&self, key: &str) -> String {
        let name = format!(
            "{}{}",
            self.prefix,
            self.template["resources"][key]["name"].as_str().unwrap_or(key)
        );
        let short = plain_name(&name);
        // The end of a long path is what tells it from its neighbours.
        if name.len() > short.len() {
            format!("{:.54}-{:08x}", short, drover_model::digest(name.as_bytes()) as u32)
        } else {
            short
        }
    }
}

impl Heat<'_> {
    fn read(&mut self, source: &Source) -> Result<(Json, BTreeMap<String, usize>), Error> {
        self.draft.open(source)?;
        let mut fault = None;
        for marker in ["resources", "type", "parameters"] {
            let mut found = Found(marker, None);
            let problems =
                load_foreign(std::slice::from_ref(source), &mut found).err().unwrap_or_default();
            match found.1 {
                Some(parsed)
                    if problems.is_empty()
                        && (marker != "resources" || parsed.0["resources"].is_object()) =>
                {
                    return Ok(parsed);
                }
                _ => {
                    fault = fault.or(problems
                        .into_iter()
                        .find(|diagnostic| !diagnostic.message.contains("kind")))
                }
            }
        }
        Err(match fault {
            Some(first) => self.draft.fault(first.line, first.message, &first.help),
            None => self.draft.fault(
                1,
                "this is no Heat template or plan request, as it has no `resources`",
                "name the template itself",
            ),
        })
    }

    /// Gives the services of its servers.
    fn stack(&mut self, stack: Stack, depth: usize) -> Result<Vec<String>, Error> {
        let line = |key: &str| stack.lines.get(key).copied().unwrap_or(1);
        let is_group = |value: &Json| {
            ["GroupAssignment", "ResourceGroup"]
                .iter()
                .any(|end| text(&value["type"]).ends_with(end))
                && value["type"] != "OS::Heat::ResourceGroup"
        };
        let mut servers = BTreeMap::new();
        let all = || entries(&stack.template["resources"]);
        for (key, resource) in
            all().filter(|entry| !is_group(entry.1) && entry.1["type"] != NOVA_GROUP)
        {
            if !resource["condition"].is_null() {
                self.draft.note(line(key), format!("the condition on {key} is taken to hold"));
            }
            servers.insert(
                key.as_str(),
                self.resource(
                    line(key),
                    &stack.name_of(key),
                    text(&resource["type"]),
                    &stack.resolve(&resource["properties"]),
                    depth,
                )?,
            );
        }
        for (key, resource) in all().filter(|entry| entry.1["type"] == NOVA_GROUP) {
            let properties = stack.resolve(&resource["properties"]);
            let policy = properties["policy"]
                .as_str()
                .or(properties["policies"][0].as_str())
                .unwrap_or("anti-affinity");
            let joined = all().filter(|entry| {
                stack.resolve(&entry.1["properties"]["scheduler_hints"]["group"]) == **key
            });
            let members: Vec<_> =
                joined.filter_map(|entry| servers.get(entry.0.as_str())).flatten().collect();
            let rule = if policy.contains("anti") { "apart" } else { "together" };
            let weight = policy.starts_with("soft").then_some(1);
            self.draft.documents.push(json!({"kind": "Group", "name": stack.name_of(key), "rule": rule, "level": "host", "members": members, "weight": weight}));
        }
        for (key, resource) in all().filter(|entry| is_group(entry.1)) {
            let properties = stack.resolve(&resource["properties"]);
            let line = line(key);
            let kind = properties["group_type"]
                .as_str()
                .or(properties["relationship"].as_str())
                .unwrap_or_default()
                .trim()
                .to_lowercase();
            let unknown = || {
                self.draft.fault(
                    line,
                    format!("`{kind}` is no type of group"),
                    "write affinity, diversity or exclusivity",
                )
            };
            let rule = RULES.iter().find(|entry| entry.0 == kind).ok_or_else(unknown)?.1;
            let mut members = Vec::new();
            for member in items(&properties["resources"]).map(text) {
                match servers.get(member) {
                    Some(all) => members.extend(all.clone()),
                    None if stack.template["resources"][member].is_object() => {
                        members.push(format!("group/{}", stack.name_of(member)))
                    }
                    None => {
                        return Err(self.draft.fault(
                            line,
                            format!("{key} has the member `{member}`, which is no resource"),
                            "use get_resource",
                        ));
                    }
                }
            }
            let level = properties["level"].as_str().unwrap_or("host").trim().to_lowercase();
            let group = json!({"kind": "Group", "name": stack.name_of(key), "rule": rule, "level": level, "members": members});
            if let Some(shared) = properties["group_name"].as_str().filter(|_| rule == "exclusive")
            {
                // Stacks that name the same one may share its hosts, so its members join it by name.
                self.groups.insert(shared.into(), (Some(rule), Some(level)));
                let shared = self.named_group(line, shared);
                let is_nested = entries(&stack.template["resources"]).any(|entry| {
                    items(&stack.resolve(&entry.1["properties"]["resources"]))
                        .any(|value| value == key)
                });
                if !is_nested && members.iter().all(|member| !member.starts_with("group/")) {
                    let joining = self.draft.documents.iter_mut().filter(|value| {
                        value["kind"] == "Service"
                            && members.iter().any(|name| value["name"] == **name)
                    });
                    joining.for_each(|value| add_to(&mut value["groups"], &shared));
                    continue;
                }
                self.draft.note(
                    line,
                    format!(
                        "{key} is nested, so it keeps out the other members of `{}` too",
                        shared.unwrap_or_default()
                    ),
                );
            }
            self.draft.documents.push(group);
        }
        Ok(servers.into_values().flatten().collect())
    }

    fn resource(
        &mut self,
        line: usize,
        name: &str,
        kind: &str,
        properties: &Json,
        depth: usize,
    ) -> Result<Vec<String>, Error> {
        self.resources += 1;
        if depth > DEEPEST || self.resources > MOST_RESOURCES {
            let why =
                format!("stacks nest over {DEEPEST} deep, or have over {MOST_RESOURCES} resources");
            return Err(self.draft.fault(line, why, "does a template include itself?"));
        }
        match kind {
            "OS::Nova::Server" => Ok(vec![self.server(line, name, properties)]),
            "OS::Heat::ResourceGroup" => {
                let each = &properties["resource_def"];
                let count = text(&properties["count"]).parse().unwrap_or(1usize);
                let all = (0..count).map(|index| {
                    self.resource(
                        line,
                        &format!("{name}.{index}"),
                        text(&each["type"]),
                        &each["properties"],
                        depth + 1,
                    )
                });
                Ok(all.collect::<Result<Vec<_>, _>>()?.concat())
            }
            _ if [".yaml", ".yml", ".json", ".template"]
                .iter()
                .any(|text| kind.ends_with(text)) =>
            {
                let outer = self.draft.file.clone();
                let at = |error: Error| {
                    ErrorKind::BadInput
                        .because(format!("{outer}:{line}: {error}"))
                        .help("nested templates must lie beside it")
                };
                let (template, lines) = self.read(&(self.fetch)(&outer, kind).map_err(at)?)?;
                let servers = self.stack(
                    Stack {
                        template,
                        lines,
                        parameters: properties.clone(),
                        prefix: format!("{name}."),
                    },
                    depth + 1,
                )?;
                self.draft.file = outer;
                Ok(servers)
            }
            _ => {
                self.draft
                    .note(line, format!("{name} is left out, as `{kind}` takes no room on a host"));
                Ok(Vec::new())
            }
        }
    }

    fn server(&mut self, line: usize, name: &str, properties: &Json) -> String {
        let size = properties["flavor"].as_str().map(plain_name);
        match (&size, FLAVOURS.iter().find(|entry| Some(entry.0) == size.as_deref())) {
            (_, Some((name, [cpu, memory, disk]))) => {
                let needs = json!({"cpu": cpu, "memory": format!("{memory}MiB"), "disk": format!("{disk}GiB")});
                self.draft.add_once(json!({"kind": "Size", "name": name, "needs": needs}))
            }
            (Some(size), _) => self.draft.note(line, format!("the flavour {size} is none of OpenStack's own; write a Size of that name")),
            (None, _) => self.draft.note(line, format!("{name} has no known flavour, and takes no room; name it plainly, or with --param")),
        }
        let mut service = json!({"kind": "Service", "name": name, "size": size});
        if let Some(zone) = properties["availability_zone"].as_str() {
            let (zone, host) = zone
                .split_once(':')
                .map_or((zone, None), |entry| (entry.0, Some([plain_name(entry.1)])));
            service["placement"] = json!({"labels": {"zone": zone}, "hosts": host});
            self.draft.note(line, format!("{name} goes only to hosts with the label zone={zone}"));
        }
        if !properties["scheduler_hints"].is_null() {
            self.draft.note(
                line,
                format!(
                    "of the scheduler hints of {name}, only a group of the same template counts"
                ),
            );
        }
        let given = &properties["metadata"]["valet"];
        let given = given
            .as_str()
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or(given.clone());
        for group in items(&given["groups"]) {
            match group.as_str() {
                Some(group) => self
                    .named_group(line, group)
                    .into_iter()
                    .for_each(|text| add_to(&mut service["groups"], text)),
                None => self.draft.note(
                    line,
                    format!("a group of {name} is left out; give its parameter with --param"),
                ),
            }
        }
        self.draft.documents.push(service);
        name.into()
    }

    /// One that is made beforehand, outside any template.
    fn named_group(&mut self, line: usize, name: &str) -> Option<String> {
        let (rule, level) = self.groups.get(name).cloned().unwrap_or_default();
        let Some(rule) = rule.or(RULES
            .iter()
            .find(|entry| name.to_lowercase().contains(entry.0))
            .map(|entry| entry.1))
        else {
            self.draft.note(line, format!("the group {name} is left out, as its type is unknown; add the request that made it"));
            return None;
        };
        if level.is_none() {
            self.draft.note(line, format!("the group {name} is taken to be `{rule}` by host; --param level.{name}=rack says otherwise"));
        }
        self.draft.add_once(json!({"kind": "Group", "name": plain_name(name), "rule": rule, "level": level.unwrap_or("host".into())}));
        Some(plain_name(name))
    }
}
