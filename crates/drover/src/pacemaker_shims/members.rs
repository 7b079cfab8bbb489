//! `crm_mon`, `crm_node` and `crm_resource`: who is in the cluster, and what runs where.

use std::{env, fs};

use clap::{ArgGroup, Args};
use drover_model::{AttributeList, HostEntry, Operation, ResourceEntry};

use super::{Answer, Cluster, Code, Refusal, action, this_host, variable};
use crate::attributes::find_host;

#[derive(Args)]
pub struct CrmMon {
    #[arg(long, value_parser = ["xml"], required_unless_present = "as_xml")]
    output_as: Option<String>,
    #[arg(short = 'X', long)]
    as_xml: bool,
    /// Ignored
    #[arg(short = '1', long, short_alias = 'r', alias = "inactive")]
    one_shot: bool,
}

impl CrmMon {
    pub(super) fn run(self, cluster: &Cluster) -> String {
        // The agents' library pipes `cibadmin` in here. Left unread, `cibadmin` could outlive the
        // agent.
        let _ = env::var_os("CIB_file").map(fs::read);
        status_in_xml(&cluster.list())
    }
}

/// The XML of `crm_mon`. Agents search it line by line, so the order of the attributes matters. No
/// name needs escaping.
fn status_in_xml(list: &AttributeList) -> String {
    let node = |host: &HostEntry| {
        let name = &host.name;
        let id = id_of(host.name.as_str());
        let online = host.online;
        format!(
            r#"    <node name="{name}" id="{id}" online="{online}" standby="false" unclean="false" type="member"/>
"#
        )
    };
    let resource = |ResourceEntry { id, agent, host, promoted, .. }: &ResourceEntry| {
        let role = promoted.map_or("Started", |is| if is { "Promoted" } else { "Unpromoted" });
        format!(
            r#"    <resource id="{id}" resource_agent="ocf:{agent}" role="{role}" active="true" orphaned="false" managed="true" failed="false" nodes_running_on="1">
      <node name="{host}" id="{}" cached="true"/>
    </resource>
"#,
            id_of(host.as_str())
        )
    };
    format!(
        r#"<pacemaker-result request="crm_mon">
  <nodes>
{}  </nodes>
  <resources>
{}  </resources>
  <status code="0" message="OK"/>
</pacemaker-result>
"#,
        list.hosts.iter().map(node).collect::<String>(),
        list.resources.iter().map(resource).collect::<String>()
    )
}

/// A node id hashed from the host's name. Agents make disk reservation keys from it, so it must not
/// change when other hosts join.
pub fn id_of(host: &str) -> u32 {
    let fnv = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    (host.bytes().fold(0x811c_9dc5, fnv) >> 1).max(1)
}

#[derive(Args)]
#[group(required = true, multiple = true)]
pub struct CrmNode {
    #[arg(short, long)]
    name: bool,
    #[arg(short = 'i', long)]
    cluster_id: bool,
    #[arg(short, long)]
    list: bool,
    #[arg(short, long)]
    partition: bool,
    #[arg(short, long)]
    quorum: bool,
}

impl CrmNode {
    pub(super) fn run(self, cluster: &Cluster) -> Answer {
        let text = if self.name {
            this_host()?
        } else if self.cluster_id {
            id_of(&this_host()?).to_string()
        } else {
            let hosts = cluster.list().hosts;
            let line = |HostEntry { name, online, .. }: &HostEntry| {
                format!(
                    "{} {name} {}",
                    id_of(name.as_str()),
                    if *online { "member" } else { "lost" }
                )
            };
            if self.partition {
                let online = hosts.iter().filter(|host| host.online);
                online.map(|host| host.name.as_str()).collect::<Vec<_>>().join(" ")
            } else if self.list {
                hosts.iter().map(line).collect::<Vec<_>>().join("\n")
            } else {
                // The attribute list is only returned with a quorum.
                "1".to_owned()
            }
        };
        Ok(text + "\n")
    }
}

/// The meta attributes whose absence from an agent's environment means that they are not set.
const KNOWN_META: [&str; 9] = [
    "clone_max",
    "clone_node_max",
    "globally_unique",
    "master_max",
    "master_node_max",
    "notify",
    "promotable",
    "promoted_max",
    "promoted_node_max",
];

#[derive(Args)]
#[command(group = ArgGroup::new("verb").required(true))]
pub struct CrmResource {
    #[arg(short, long)]
    resource: String,
    #[arg(short = 'B', long, group = "verb")]
    ban: bool,
    #[arg(short = 'F', long, group = "verb")]
    fail: bool,
    #[arg(short = 'W', long, group = "verb")]
    locate: bool,
    #[arg(short, long, group = "verb")]
    get_parameter: Option<String>,
    #[arg(short = 'p', long, short_alias = 'd', alias = "delete-parameter")]
    #[arg(group = "verb", requires = "utilization")]
    set_parameter: Option<String>,
    #[arg(short = 'v', long, requires = "utilization")]
    parameter_value: Option<String>,
    #[arg(short, long)]
    meta: bool,
    /// Always answered with "not connected", at which agents quietly do without
    #[arg(short = 'z', long)]
    utilization: bool,
    #[arg(short = 'N', long)]
    node: Option<String>,
    #[arg(short = 'Q', long)]
    quiet: bool,
}

impl CrmResource {
    pub(super) fn run(self, cluster: &Cluster) -> Answer {
        if self.utilization {
            Err(Code::NotConnected.because("not connected: a spec's `needs` say this"))
        } else if self.locate {
            self.locate(&cluster.list())
        } else if self.ban {
            self.ban(cluster)
        } else if self.resource != variable("OCF_RESOURCE_INSTANCE")?
            || self.node.as_ref().is_some_and(|node| this_host().ok().as_ref() != Some(node))
        {
            Err(Code::Usage.because("that is answered only for the agent's own resource"))
        } else if let Some(name) = &self.get_parameter {
            self.parameter(name)
        } else {
            action::report_failure().map(|()| String::new())
        }
    }

    fn not_running(&self) -> Refusal {
        Code::NoSuchObject.because(format!("{} is not running", self.resource))
    }

    /// Says where the resource runs. A promoted copy is `Master`, the only word that `drbd` knows.
    fn locate(&self, list: &AttributeList) -> Answer {
        let line = |ResourceEntry { id, host, promoted, .. }: &ResourceEntry| match promoted {
            _ if self.quiet => format!("{host}\n"),
            Some(true) => format!("resource {id} is running on: {host} Master\n"),
            _ => format!("resource {id} is running on: {host}\n"),
        };
        let copies = list.resources.iter().filter(|resource| resource.id == self.resource);
        let lines: String = copies.map(line).collect();
        if lines.is_empty() { Err(self.not_running()) } else { Ok(lines) }
    }

    fn ban(&self, cluster: &Cluster) -> Answer {
        let list = cluster.list();
        let node = self.node.clone().map_or_else(this_host, Ok)?;
        let host = find_host(&list, &node)?.name.clone();
        let resource = list.resources.iter().find(|resource| resource.id == self.resource);
        let resource = resource.ok_or_else(|| self.not_running())?;
        let why = format!("the agent {} found this replica unfit", resource.agent);
        cluster.submit(Operation::Disqualify { service: resource.service.clone(), host, why })?;
        Ok(String::new())
    }

    /// Reads a resource's setting from the environment, where the driver has put it.
    fn parameter(&self, name: &str) -> Answer {
        let key = if self.meta { name.replace('-', "_") } else { name.to_owned() };
        let prefix = if self.meta { "OCF_RESKEY_CRM_meta_" } else { "OCF_RESKEY_" };
        match env::var(format!("{prefix}{key}")) {
            Ok(value) => Ok(value + "\n"),
            Err(_) if self.meta && !KNOWN_META.contains(&key.as_str()) => {
                Err(Code::Usage.because(format!("Drover has no meta attribute {name}")))
            }
            Err(_) => Err(Code::NoSuchObject.because(format!("{name} has no value"))),
        }
    }
}
