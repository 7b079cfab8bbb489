//! `crm_attribute`, `crm_master` and `attrd_updater`: three spellings of get, set and delete.

use clap::Args;
use drover_model::{AttributeList, CLUSTER_WIDE, HostEntry, Lifetime, Operation};

use super::{Answer, Cluster, Code, Refusal, this_host, variable};
use crate::attributes::find_host;

/// One attribute, and the host that keeps it.
struct Slot<'a> {
    host: &'a HostEntry,
    lifetime: Lifetime,
    name: String,
}

impl<'a> Slot<'a> {
    fn on(
        list: &'a AttributeList,
        node: Option<&str>,
        lifetime: Lifetime,
        name: &str,
    ) -> Result<Self, Refusal> {
        let node = node.map_or_else(this_host, |node| Ok(node.to_owned()))?;
        let host =
            find_host(list, &node).map_err(|error| Code::NoSuchObject.because(error.message))?;
        Ok(Self { host, lifetime, name: name.to_owned() })
    }

    fn cluster_wide(list: &'a AttributeList, name: &str) -> Result<Self, Refusal> {
        let name = format!("{CLUSTER_WIDE}{name}");
        let keeper = list.hosts.iter().find(|host| host.attributes.forever.contains_key(&name));
        let host = keeper.or(list.hosts.first()).ok_or(Code::Error.because("there is no host"))?;
        Ok(Self { host, lifetime: Lifetime::Forever, name })
    }

    fn value(&self) -> Option<&'a String> {
        match self.lifetime {
            Lifetime::Reboot => self.host.attributes.reboot.get(&self.name),
            Lifetime::Forever => self.host.attributes.forever.get(&self.name),
        }
    }

    fn write(self, cluster: &Cluster, value: Option<String>) -> Answer {
        let Self { host, lifetime, name } = self;
        cluster.submit(Operation::Attribute { host: host.name.clone(), lifetime, name, value })?;
        Ok(String::new())
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Section {
    #[value(alias = "reboot")]
    Status,
    #[value(alias = "forever")]
    Nodes,
    #[value(name = "crm_config")]
    Cluster,
}

/// The options that `crm_attribute` and `crm_master` share.
#[derive(Args)]
struct Request {
    #[arg(short = 'G', long, alias = "get-value", group = "verb")]
    query: bool,
    #[arg(short = 'v', long, alias = "attr-value", group = "verb", allow_hyphen_values = true)]
    update: Option<String>,
    #[arg(short = 'D', long, alias = "delete-attr", group = "verb")]
    delete: bool,
    #[arg(short = 'N', long, short_alias = 'U', aliases = ["uname", "node-uname"])]
    node: Option<String>,
    #[arg(short = 'l', long = "lifetime", short_alias = 't', alias = "type")]
    section: Option<Section>,
    #[arg(short, long, allow_hyphen_values = true)]
    default: Option<String>,
    #[arg(short, long, short_alias = 'Q')]
    quiet: bool,
    /// Ignored
    #[arg(short, long)]
    set_name: Option<String>,
}

impl Request {
    fn run(self, cluster: &Cluster, name: &str, usual: Section) -> Answer {
        let list = cluster.list();
        let node = self.node.as_deref();
        let (scope, slot) = match self.section.unwrap_or(usual) {
            Section::Status => ("status", Slot::on(&list, node, Lifetime::Reboot, name)?),
            Section::Nodes => ("nodes", Slot::on(&list, node, Lifetime::Forever, name)?),
            Section::Cluster => ("crm_config", Slot::cluster_wide(&list, name)?),
        };
        if self.update.is_some() || self.delete {
            return slot.write(cluster, self.update);
        }
        match slot.value().or(self.default.as_ref()) {
            Some(value) if self.quiet => Ok(format!("{value}\n")),
            Some(value) => Ok(format!("scope={scope}  name={name} value={value}\n")),
            None => Err(Code::NoSuchObject.because(format!("{name} has no value"))),
        }
    }

    /// Acts on a promotion score, by default that of the calling agent's own resource.
    fn run_on_score(self, cluster: &Cluster, resource: Option<String>) -> Answer {
        let resource = resource.map_or_else(|| variable("OCF_RESOURCE_INSTANCE"), Ok)?;
        self.run(cluster, &format!("master-{resource}"), Section::Status)
    }
}

#[derive(Args)]
pub struct CrmAttribute {
    #[arg(short, long, alias = "attr-name", required_unless_present = "promotion")]
    name: Option<String>,
    #[arg(short, long, conflicts_with = "name", value_name = "RESOURCE")]
    promotion: Option<Option<String>>,
    #[command(flatten)]
    request: Request,
}

impl CrmAttribute {
    pub(super) fn run(self, cluster: &Cluster) -> Answer {
        let usual = if self.request.node.is_some() { Section::Nodes } else { Section::Cluster };
        match self.name {
            Some(name) => self.request.run(cluster, &name, usual),
            None => self.request.run_on_score(cluster, self.promotion.flatten()),
        }
    }
}

#[derive(Args)]
pub struct CrmMaster {
    #[arg(short, long)]
    resource: Option<String>,
    #[command(flatten)]
    request: Request,
}

impl CrmMaster {
    pub(super) fn run(self, cluster: &Cluster) -> Answer {
        self.request.run_on_score(cluster, self.resource)
    }
}

#[derive(Args)]
pub struct AttrdUpdater {
    #[arg(short, long, required_unless_present = "refresh")]
    name: Option<String>,
    /// Does nothing, as no change is ever held back
    #[arg(short = 'R', long, short_alias = 'Y', alias = "update-delay", group = "verb")]
    refresh: bool,
    #[arg(short = 'Q', long, group = "verb")]
    query: bool,
    #[arg(short = 'U', long, short_aliases = ['v', 'B'], alias = "update-both")]
    #[arg(group = "verb", allow_hyphen_values = true)]
    update: Option<String>,
    #[arg(short = 'D', long, group = "verb")]
    delete: bool,
    #[arg(short = 'N', long)]
    node: Option<String>,
    /// Query every host
    #[arg(short = 'A', long)]
    all: bool,
    /// Ignored: every change is stored at once
    #[arg(short, long, short_aliases = ['S', 's', 'l'], aliases = ["section", "set", "lifetime"])]
    delay: Option<String>,
    /// Ignored
    #[arg(short, long, short_alias = 'q', alias = "quiet")]
    private: bool,
}

impl AttrdUpdater {
    pub(super) fn run(self, cluster: &Cluster) -> Answer {
        let Some(name) = self.name.as_ref().filter(|_| !self.refresh) else {
            return Ok(String::new());
        };
        let list = cluster.list();
        let slot = Slot::on(&list, self.node.as_deref(), Lifetime::Reboot, name)?;
        if self.update.is_some() || self.delete {
            return slot.write(cluster, self.update);
        }
        let hosts = list.hosts.iter().filter(|host| self.all || host.name == slot.host.name);
        let line = |host: &HostEntry| {
            let value = quoted(host.attributes.reboot.get(name)?);
            Some(format!("name={} host=\"{}\" value={value}\n", quoted(name), host.name))
        };
        let lines =
            Some(hosts.filter_map(line).collect::<String>()).filter(|text| !text.is_empty());
        lines.ok_or_else(|| Code::NoSuchObject.because(format!("{name} has no value")))
    }
}

/// Quotes a value for the shell, because the `mariadb` agent passes the answer to `eval`.
fn quoted(text: &str) -> String {
    let escape = |text: String, special| text.replace(special, &format!("\\{special}"));
    format!("\"{}\"", ['\\', '"', '$', '`'].into_iter().fold(text.to_owned(), escape))
}
