//! `cibadmin`: queries of the part of Pacemaker's CIB that Drover can fill in.

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;
use drover_model::{AttributeList, CLUSTER_WIDE, HostEntry};

use super::members::id_of;
use super::xpath::{Element, XPath};
use super::{Answer, Cluster, Code};

/// The elements and attributes that a query may name. For any other, "no match" would be a guess.
const KNOWN: [(&str, &[&str]); 9] = [
    ("cib", &[]),
    ("configuration", &[]),
    ("nodes", &[]),
    ("node", &["id", "uname"]),
    ("status", &[]),
    ("node_state", &["id", "uname", "crmd", "in_ccm", "join"]),
    ("transient_attributes", &["id"]),
    ("instance_attributes", &[]),
    ("nvpair", &["name", "value"]),
];

#[derive(Args)]
pub struct Cibadmin {
    #[arg(short = 'Q', long, required = true)]
    query: bool,
    #[arg(short = 'A', long)]
    xpath: Option<String>,
    #[arg(short = 'o', long, value_parser = ["nodes", "status"], conflicts_with = "xpath")]
    scope: Option<String>,
    /// Ignored
    #[arg(short, long)]
    local: bool,
}

impl Cibadmin {
    pub(super) fn run(self, cluster: &Cluster) -> Answer {
        let Some(query) = self.xpath.or(self.scope.map(|scope| format!("//{scope}"))) else {
            return Ok(cib(&cluster.list()).to_string());
        };
        let path = XPath::parse(&query).filter(is_answerable).ok_or_else(|| {
            Code::Usage.because("only plain paths to the nodes and their attributes are answered")
        })?;
        let cib = cib(&cluster.list());
        match &path.find(&cib)[..] {
            [] => Err(Code::NoSuchObject.because("nothing matches")),
            [only] => Ok(only.to_string()),
            several => {
                let all = several.iter().map(|element| (*element).clone());
                Ok(Element::new("xpath-query", []).holding(all).to_string())
            }
        }
    }
}

fn is_answerable(path: &XPath) -> bool {
    let is_known = path.steps.iter().all(|step| {
        KNOWN.iter().any(|(tag, attributes)| {
            *tag == step.tag && step.tests.iter().all(|test| attributes.contains(&&*test.attribute))
        })
    });
    // Pacemaker keeps the settings of resources in the same elements as the attributes of nodes.
    let is_of_nodes = ["nodes", "node", "status", "node_state", "transient_attributes"];
    is_known && path.steps.iter().any(|step| is_of_nodes.contains(&&*step.tag))
}

fn cib(list: &AttributeList) -> Element {
    let mut properties = BTreeMap::new();
    for (name, value) in list.hosts.iter().flat_map(|host| &host.attributes.forever) {
        properties
            .extend(name.strip_prefix(CLUSTER_WIDE).map(|name| (name.to_owned(), value.clone())));
    }
    let properties = pairs("cluster_property_set", "cib-bootstrap-options", &properties);
    let agents: BTreeSet<_> =
        list.resources.iter().map(|resource| (&resource.id, &resource.agent)).collect();
    let primitives = agents.into_iter().map(|(id, agent)| {
        let (provider, kind) = agent.split_once(':').unwrap_or_default();
        Element::new(
            "primitive",
            [("id", id.as_str()), ("class", "ocf"), ("provider", provider), ("type", kind)],
        )
    });
    let configuration = Element::new("configuration", []).holding([
        Element::new("crm_config", []).holding([properties]),
        Element::new("nodes", []).holding(list.hosts.iter().map(node)),
        Element::new("resources", []).holding(primitives),
    ]);
    let status = Element::new("status", []).holding(list.hosts.iter().map(node_state));
    // The attribute list is only returned with a quorum, so `have-quorum` is always 1.
    Element::new("cib", [("validate-with", "none"), ("have-quorum", "1")])
        .holding([configuration, status])
}

fn node(host: &HostEntry) -> Element {
    let id = id_of(host.name.as_str()).to_string();
    let mut own = host.attributes.forever.clone();
    own.retain(|name, _| !name.starts_with(CLUSTER_WIDE));
    Element::new("node", [("id", &id), ("uname", host.name.as_str())]).holding([pairs(
        "instance_attributes",
        &format!("nodes-{id}"),
        &own,
    )])
}

fn node_state(host: &HostEntry) -> Element {
    let id = id_of(host.name.as_str()).to_string();
    let [in_ccm, crmd, join] =
        if host.online { ["true", "online", "member"] } else { ["false", "offline", "down"] };
    let values = pairs("instance_attributes", &format!("status-{id}"), &host.attributes.reboot);
    let state = [
        ("id", id.as_str()),
        ("uname", host.name.as_str()),
        ("in_ccm", in_ccm),
        ("crmd", crmd),
        ("join", join),
    ];
    Element::new("node_state", state)
        .holding([Element::new("transient_attributes", [("id", &id)]).holding([values])])
}

/// `rabbitmq-cluster` takes the rest of the line for the value, so that comes last.
fn pairs(tag: &'static str, id: &str, values: &BTreeMap<String, String>) -> Element {
    Element::new(tag, [("id", id)]).holding(values.iter().map(|(name, value)| {
        Element::new("nvpair", [("id", &format!("{id}-{name}")), ("name", name), ("value", value)])
    }))
}
