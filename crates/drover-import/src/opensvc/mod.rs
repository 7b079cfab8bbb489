//! OpenSVC's service files. A file's name, such as `shop/svc/web.conf`, gives the service's.

mod children;
mod containers;
mod ini;
mod passwords;
mod resources;
mod schedule;
mod storage;

use std::collections::BTreeSet;

use drover_model::{Error, Source};
use serde_json::{Value as Json, json};

use self::children::Child;
use self::ini::{Section, View};
use self::resources::is_encapsulated;
use crate::{Draft, Imported, Rank, add_to, is_true, items, plain_name, text};

/// In the order in which OpenSVC starts them.
const GROUPS: [&str; 9] =
    ["ip", "volume", "disk", "fs", "share", "container", "app", "sync", "task"];

/// Makes the resources as one node has them.
struct Maker<'a, 'd> {
    view: View<'a>,
    draft: &'d mut Draft,
    obstacles: &'d mut Obstacles,
    resources: Vec<Json>,
}

/// Why a service would start wrongly, each with its line.
type Obstacles = BTreeSet<(usize, String)>;

fn is_cluster_file(sections: &[Section]) -> bool {
    sections.iter().any(|section| ["cluster", "node"].contains(&&*section.name))
}

pub fn import(sources: &[Source], given: &[(String, String)]) -> Result<Imported, Error> {
    let mut draft = Draft::default();
    let mut given = given.to_vec();
    for source in sources {
        given.extend(cluster_name(source).map(|name| ("clustername".to_owned(), name)));
    }
    let mut children = Vec::new();
    for source in sources {
        let sections = ini::read(&draft.open(source)?, &draft)?;
        if is_cluster_file(&sections) && sources.len() > 1 {
            draft.note(1, "this configures the cluster or a node, and is left out");
            continue;
        } else if !sections
            .iter()
            .any(|section| section.name == "DEFAULT" || GROUPS.contains(&group_of(section)))
        {
            let why = "this is no OpenSVC service, as it has no [DEFAULT] and no resource";
            return Err(draft.fault(1, why, "name a service's .conf file"));
        }
        let mut parts = source.name.rsplit('/');
        let file_name = parts.next().unwrap_or_default();
        let name = draft.name(1, file_name.trim_end_matches(".conf").trim_end_matches(".CONF"));
        let namespace = parts
            .next()
            .filter(|text| *text == "svc")
            .and(parts.next())
            .filter(|text| *text != "opensvc")
            .map_or("root".into(), plain_name);
        let view = View {
            sections: &sections,
            namespace: &namespace,
            name: &name,
            given: &given,
            scopes: &[],
            is_inside: false,
        };
        children.extend(Child::all_in(view, &draft.file));
        read_service(view, &mut draft);
    }
    children::order(children, &mut draft);
    draft.finish()
}

fn cluster_name(source: &Source) -> Option<String> {
    let sections = ini::read(&source.text().ok()?, &Draft::default()).ok()?;
    let cluster = sections.into_iter().find(|section| section.name == "cluster")?;
    Some(cluster.keywords.into_iter().find(|keyword| keyword.name == "name")?.value)
}

fn read_service(view: View, draft: &mut Draft) {
    let mut obstacles = Obstacles::new();
    let outer = service(view, draft, &mut obstacles);
    let inner = encapsulated(view, draft, &outer, &mut obstacles);
    note_keywords(view, draft, &mut obstacles);
    let name = text(&outer["name"]);
    obstacles.iter().for_each(|(line, why)| {
        draft.rank(Rank::Serious, *line, format!("{name} is disabled: {why}"))
    });
    let reasons: Vec<_> = obstacles.into_iter().map(|(_, why)| why).collect();
    for mut service in [outer].into_iter().chain(inner) {
        if !reasons.is_empty() {
            service["disabled"] = json!(true);
            service["description"] = json!(format!("It is disabled: {}.", reasons.join("; ")));
        }
        passwords::hide(&mut service, draft);
        draft.documents.push(service);
    }
}

/// The `encap` resources, as a service whose hosts are the virtual machines.
fn encapsulated(
    view: View,
    draft: &mut Draft,
    outer: &Json,
    obstacles: &mut Obstacles,
) -> Option<Json> {
    let first = view.sections.iter().find(|section| is_encapsulated(view, section))?;
    let nodes =
        view.section("DEFAULT").and_then(|top| view.take(top, "encapnodes")).unwrap_or_default();
    let hosts: Vec<_> =
        nodes.split_whitespace().map(|node| plain_name(&node.to_lowercase())).collect();
    let name = format!("{}-encap", text(&outer["name"]));
    if hosts.is_empty() {
        obstacles.insert((first.line, format!("no `encapnodes` say where {name} runs")));
    } else {
        let text =
            format!("the `encap` resources become {name}; add its virtual machines as hosts");
        draft.rank(Rank::Serious, first.line, text);
    }
    let view = View { scopes: &["encapnodes".into()], is_inside: true, ..view };
    let resources = Maker { view, draft, obstacles, resources: Vec::new() }.all();
    Some(
        json!({"kind": "Service", "name": name, "topology": "span", "placement": {"hosts": hosts}, "after": [outer["name"]], "resources": resources}),
    )
}

/// Notes the keywords that nothing has come of, and finds references that are not known.
fn note_keywords(view: View, draft: &mut Draft, obstacles: &mut Obstacles) {
    for section in view.sections.iter().filter(|section| !["env", "data"].contains(&&*section.name))
    {
        for keyword in section.keywords.iter().filter(|keyword| keyword.name != "comment") {
            if keyword.is_honoured.get() {
                let unknown = unknown_reference(view, section, &keyword.name);
                let why = unknown.map(|name| match &*name {
                    "fqdn" => "{fqdn} holds the cluster's name; add cluster.conf, or give --param clustername=NAME".into(),
                    _ => format!("{{{name}}} is not known here; give it with --param"),
                });
                obstacles.extend(why.map(|why| (keyword.line, why)));
            } else if !keyword.value.is_empty() {
                let scope = keyword.scope.iter().map(|text| format!("@{text}")).collect::<String>();
                // OpenSVC reserves a service's disks as it starts, and Drover fences hosts.
                let (rank, remedy) = match &*keyword.name {
                    "scsireserv" => {
                        (Rank::Serious, "; give each Host a `fence_scsi` method for these disks")
                    }
                    _ => (Rank::Minor, ""),
                };
                let text =
                    format!("`{}{scope}` of [{}] is left out{remedy}", keyword.name, section.name);
                draft.rank(rank, keyword.line, text);
            }
        }
    }
}

fn unknown_reference(view: View, section: &Section, key: &str) -> Option<String> {
    let value = view
        .peek(view.section(&section.name)?, key)
        .filter(|_| key != "nodes" && !key.starts_with("flex_"))?;
    let mut names = value
        .split('{')
        .zip(value.split('{').skip(1))
        .filter(|entry| !entry.0.ends_with('$'))
        .filter_map(|entry| Some(entry.1.split_once('}')?.0));
    names
        .find(|name| {
            *name != "host"
                && !name.is_empty()
                && name.chars().all(|character| {
                    character.is_ascii_alphanumeric() || "#._[]".contains(character)
                })
        })
        .map(Into::into)
}

fn group_of(section: &Section) -> &str {
    section.name.split_once('#').map_or("", |entry| entry.0)
}

/// An object of this namespace or of another, as Drover names it.
fn path(view: View, text: &str) -> String {
    let parts: Vec<_> = text.split('/').collect();
    let namespace = if parts.len() == 3 { parts[0] } else { view.namespace };
    let name = plain_name(parts[parts.len() - 1]);
    if namespace == "root" { name } else { format!("{}/{name}", plain_name(namespace)) }
}

fn service(view: View, draft: &mut Draft, obstacles: &mut Obstacles) -> Json {
    let empty = Section { line: 1, name: "DEFAULT".into(), keywords: Vec::new() };
    let top = view.section("DEFAULT").unwrap_or(&empty);
    let words = |names: &str| {
        view.take(top, names)
            .unwrap_or_default()
            .split_whitespace()
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let mut service = json!({"kind": "Service", "name": path(view, view.name)});
    let nodes = words("nodes");
    let is_all = nodes.iter().any(|node| node == "*" || node == "{clusternodes}");
    let hosts: Vec<_> = nodes
        .iter()
        .filter(|node| !node.contains(['*', '?', '=', '{']))
        .map(|node| plain_name(&node.to_lowercase()))
        .collect();
    match &nodes[..] {
        _ if is_all => {}
        [_, ..] if hosts.len() == nodes.len() => service["placement"]["hosts"] = json!(hosts),
        [one] if !one.contains('{') => match one.split_once('=') {
            Some((key, value)) => service["placement"]["labels"][key] = json!(value),
            None => service["placement"]["pattern"] = json!(one),
        },
        _ => {
            view.keyword(top, "nodes").inspect(|keyword| keyword.is_honoured.set(false));
            obstacles.insert((
                top.line,
                "its nodes are not known here; list them in `placement.hosts`".into(),
            ));
        }
    }
    let distant: Vec<_> =
        words("drpnodes drpnode").iter().map(|word| plain_name(&word.to_lowercase())).collect();
    // The first is the default. Any other word is left out.
    let choose = |key: &str, known: [&'static str; 3]| {
        let given = view
            .peek(top, key)
            .and_then(|word| known.into_iter().find(|text| word.eq_ignore_ascii_case(text)));
        given.inspect(|_| view.honour(top, key)).unwrap_or(known[0])
    };
    let topology = choose("topology cluster_type", ["failover", "flex", "span"]);
    let orchestrate = choose("orchestrate", ["no", "start", "ha"]);
    service["orchestrate"] = json!(if topology == "span" { "no" } else { orchestrate });
    match topology {
        "span" => service["topology"] = json!("span"),
        "flex" => {
            let bounds = ["flex_min flex_min_nodes", "flex_target", "flex_max flex_max_nodes"]
                .map(|text| view.take(top, text));
            let [least, target, most] = bounds
                .each_ref()
                .map(|bound| bound.as_ref().and_then(|text| text.parse::<usize>().ok()));
            if bounds[..2].iter().flatten().any(|text| text.starts_with("{#")) {
                service["topology"] = json!("span");
            } else {
                let least = least.unwrap_or(1);
                let most = most.filter(|most| *most > 0).unwrap_or(if hosts.is_empty() {
                    1000
                } else {
                    hosts.len()
                });
                let target = target.unwrap_or(least).max(least);
                (service["topology"], service["replicas"]) = (
                    json!("flex"),
                    json!({"min": least, "target": target, "max": most.max(target)}),
                );
            }
        }
        _ => {}
    }
    if service["topology"] != "span" {
        service["placement"]["dr_hosts"] = json!(distant);
        for (theirs, ours) in [
            ("hard_affinity affinity", "requires"),
            ("hard_anti_affinity anti_affinity", "avoids"),
            ("soft_affinity", "prefers"),
            ("soft_anti_affinity", "dislikes"),
        ] {
            service["placement"][ours] =
                words(theirs).iter().map(|word| path(view, word)).collect();
        }
        let actions = [
            ("switch", "failover"),
            ("reboot", "reboot"),
            ("crash", "crash"),
            ("freezestop", "freeze"),
        ];
        let action = actions
            .iter()
            .find(|entry| view.peek(top, "monitor_action").as_deref() == Some(entry.0));
        service["on_failure"] =
            json!(action.inspect(|_| view.honour(top, "monitor_action")).map(|entry| entry.1));
        let policies = [
            ("nodes order", None),
            ("load avg", Some("least_loaded")),
            ("score", Some("least_loaded")),
            ("spread", Some("spread")),
        ];
        let policy =
            policies.iter().find(|entry| view.peek(top, "placement").as_deref() == Some(entry.0));
        service["placement"]["policy"] =
            json!(policy.inspect(|_| view.honour(top, "placement")).and_then(|entry| entry.1));
    }
    for parent in words("parents") {
        let (name, host) = parent.split_once('@').map_or((&*parent, String::new()), |entry| {
            (entry.0, format!("@{}", entry.1.replace("{host}", "localhost")))
        });
        add_to(&mut service["after"], path(view, name) + &host);
    }
    service["children"] = words("slaves").iter().map(|word| path(view, word)).collect();
    service["disabled"] = json!(view.take(top, "disable").is_some_and(|view| is_true(&view)));
    // There the lower number wins, and 50 is usual.
    service["priority"] = json!(
        view.take(top, "priority")
            .and_then(|view| view.parse::<i16>().ok())
            .map(|i16| 50 - i32::from(i16))
    );
    // The id names only OpenSVC's own records, and a failed start is always undone.
    view.honour(
        top,
        if view.peek(top, "rollback").is_none_or(|text| is_true(&text)) {
            "id rollback"
        } else {
            "id"
        },
    );

    let mut make = |draft: &mut Draft, scopes: &[String]| {
        Maker { view: View { scopes, ..view }, draft, obstacles, resources: Vec::new() }.all()
    };
    let usual = make(draft, &["nodes".into()]);
    let scopes = view
        .sections
        .iter()
        .flat_map(|section| &section.keywords)
        .filter_map(|keyword| keyword.scope.as_ref());
    let named = scopes.filter(|text| {
        !["nodes", "drpnodes", "encapnodes", "flex_primary", "drp_flex_primary"]
            .contains(&text.as_str())
    });
    let mut incomplete = Vec::new();
    for host in named.chain(&distant).collect::<BTreeSet<_>>() {
        let mut own = make(
            draft,
            &[host.clone(), if distant.contains(host) { "drpnodes" } else { "nodes" }.into()],
        );
        own.retain(|value| !usual.contains(value));
        if own
            .extract_if(.., |value| usual.iter().all(|other| other["name"] != value["name"]))
            .count()
            > 0
        {
            incomplete.push((top.line, format!("the resources that only {host} has are left out")));
        }
        if !own.is_empty() {
            add_to(
                &mut service["overrides"],
                json!({"hosts": [plain_name(host)], "resources": own}),
            );
        }
    }
    obstacles.extend(incomplete);
    service["resources"] = json!(usual);
    let has_host = items(&service["overrides"])
        .chain(&usual)
        .any(|value| value.to_string().contains("{host}"));
    service["references"] = json!(if has_host { "all" } else { "words" });
    service
}
