//! `crm_mon`, `crm_node` and `crm_resource`: who is in the cluster, and what runs where.

use clap::Args;
use drover_model::{Operation, Roll, RollHost, RollResource};

use super::{Answer, Cluster, Code, this_host};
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

/// Agents search it line by line, so the order of the attributes matters. No name needs escaping.
pub fn status_in_xml(roll: &Roll) -> String {
    let node = |host: &RollHost| {
        let (name, id, online) = (&host.name, id_of(host.name.as_str()), host.online);
        format!(
            r#"    <node name="{name}" id="{id}" online="{online}" standby="false" unclean="false" type="member"/>
"#
        )
    };
    let resource = |RollResource { id, agent, host, promoted, .. }: &RollResource| {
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
        roll.hosts.iter().map(node).collect::<String>(),
        roll.resources.iter().map(resource).collect::<String>()
    )
}

/// Agents make disk reservation keys of it, so it must not change when other hosts join.
fn id_of(host: &str) -> u32 {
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
            let hosts = cluster.roll().hosts;
            let line = |RollHost { name, online, .. }: &RollHost| {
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
                // Without a quorum there would have been no roll.
                "1".to_owned()
            }
        };
        Ok(text + "\n")
    }
}

#[derive(Args)]
pub struct CrmResource {
    #[arg(short, long)]
    resource: String,
    #[arg(short = 'B', long, required_unless_present = "utilization")]
    ban: bool,
    #[arg(short = 'N', long)]
    node: Option<String>,
    /// Always answered with "not connected", at which agents quietly do without
    #[arg(short = 'z', long)]
    utilization: bool,
    #[arg(short, long, short_aliases = ['p', 'd', 'v'], requires = "utilization", hide = true)]
    #[arg(aliases = ["set-parameter", "delete-parameter", "parameter-value"])]
    get_parameter: Option<String>,
    /// Ignored
    #[arg(short = 'Q', long)]
    quiet: bool,
}

impl CrmResource {
    pub(super) fn run(self, cluster: &Cluster) -> Answer {
        if self.utilization {
            return Err(Code::NotConnected.because("not connected: a spec's `needs` say this"));
        }
        let (roll, node) = (cluster.roll(), self.node.map_or_else(this_host, Ok)?);
        let host = find_host(&roll, &node)?.name.clone();
        let unknown = || Code::NoSuchObject.because(format!("{} is not running", self.resource));
        let resource =
            roll.resources.iter().find(|it| it.id == self.resource).ok_or_else(unknown)?;
        let why = format!("the agent {} found this replica unfit", resource.agent);
        cluster.submit(Operation::Disqualify { service: resource.service.clone(), host, why })?;
        Ok(String::new())
    }
}
