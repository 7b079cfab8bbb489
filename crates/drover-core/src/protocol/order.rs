//! What the leader asks of one host: an order for each of its grants, and for each probe.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Action, Around, Ask, Boot, Clones, EndpointsByService, Epoch, HostCheck, HostName, InstanceId,
    Mirror, Notice, Part, Peers, ReplicationOrder, Resource, ResourceName, ResourceRole, Secrets,
    Serial, ServiceName, Span, Task, Text, Value, VolumeName, is_default,
};
use serde::{Deserialize, Serialize};

use super::message::{Call, Lease, Roster};
use super::record::Revision;
use super::shared_texts::{SharedTexts, is_shared};

/// All that the store, at one revision, asks of one host. What is not listed must stop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    pub term: Revision,
    pub revision: Revision,
    pub roster: Roster,
    pub orders: Vec<Order>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub calls: Vec<Call>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<HostCheck>,
}

/// How a host's orders differ from those that it was sent before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OrderChanges {
    /// The revision of the orders that these change. If it is absent, they replace all others.
    pub since: Option<Revision>,
    /// The new and the changed orders, with the whole roster and all calls and checks.
    pub changed: Orders,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<Epoch>,
    #[serde(default, skip_serializing_if = "SharedTexts::is_empty")]
    texts: SharedTexts,
}

impl OrderChanges {
    /// The oldest format of daemon that takes this message.
    pub const FORMAT: u32 = 4;

    pub fn new(since: Option<Revision>, mut changed: Orders, removed: Vec<Epoch>) -> Self {
        let texts = SharedTexts::take_from(changed.orders.iter_mut());
        Self { since, changed, removed, texts }
    }

    /// The changed orders, each with its texts in place.
    pub fn into_changed(mut self) -> Orders {
        self.changed.orders.iter_mut().for_each(|order| self.texts.put_back(order));
        self.changed
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub instance: InstanceId,
    pub epoch: Epoch,
    pub want: Want,
    /// The agent checks the resources, but restarts nothing.
    pub frozen: bool,
    pub lease: Option<Lease>,
    pub resources: Vec<Resource>,
    pub secrets: Secrets,
    /// The local services that this one comes after, to order a shutdown without a leader.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Vec<ServiceName>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "brief")]
    pub directives: Directives,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peers: Option<Peers>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clones: Option<Clones>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mirrors: BTreeMap<VolumeName, Mirror>,
    /// The instance is recovering from a failure, so its actions wait behind no others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub urgent: bool,
}

/// What a grant asks of its agent, besides keeping the resources up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Directives {
    /// The requests that the agent is not yet known to have served, ordered by serial.
    pub requests: Vec<(Serial, Ask)>,
    /// The resources to provision before their first start.
    pub provision: BTreeSet<ResourceName>,
    /// The instance leaves by live migration to this host.
    pub migrate_to: Option<HostName>,
    pub migrated_from: Option<HostName>,
    /// A command that reboots or crashes the host, and the boot that is to run it.
    pub reset: Option<(Boot, Vec<String>)>,
    /// The ready endpoints of the services that the resources' templates use.
    #[serde(skip_serializing_if = "is_default")]
    pub endpoints: EndpointsByService,
    /// How long the instance goes on serving before it obeys its stop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<Span>,
    /// A first start that fails is left as it is, for a person to inspect.
    #[serde(skip_serializing_if = "is_default")]
    pub keeps_failed_start: bool,
    /// For a renamed service, the name by which the drivers know it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original_name: Option<ServiceName>,
}

drover_model::shareable!(Directives);

impl Order {
    pub fn instance_on_host(&self) -> InstanceId {
        let service = self.directives.original_name.as_ref().unwrap_or(&self.instance.service);
        InstanceId { service: service.clone(), ..self.instance.clone() }
    }

    /// Whether starting this resource means promoting it.
    pub fn promotes(&self, index: usize) -> bool {
        self.instance.part == Part::Primary
            && self.resources[index].role == ResourceRole::Promotable
    }

    /// The epoch of the primary that the service's replicas are to follow.
    pub fn primary_epoch(&self) -> Option<Epoch> {
        self.peers.as_ref()?.epoch
    }

    pub fn replication(&self) -> Option<&ReplicationOrder> {
        self.peers.as_ref()?.replication.as_deref()
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = &Text> {
        let values = self.resources.iter().flat_map(Resource::values);
        let texts = values
            .filter_map(|value| if let Value::Text(text) = value { Some(text) } else { None });
        texts.chain(self.secrets.values().map(|secret| &secret.0))
    }

    pub(super) fn texts_mut(&mut self) -> impl Iterator<Item = &mut Text> {
        let values = self.resources.iter_mut().flat_map(Resource::values_mut);
        let texts = values
            .filter_map(|value| if let Value::Text(text) = value { Some(text) } else { None });
        texts.chain(self.secrets.values_mut().map(|secret| &mut secret.0))
    }

    /// A number that changes with any part of the order.
    pub fn digest(&self) -> u64 {
        let mut abridged = Cow::Borrowed(self);
        if self.texts().any(is_shared) {
            for text in abridged.to_mut().texts_mut().filter(|text| is_shared(text)) {
                *text = format!("\0{}", text.digest()).into();
            }
        }
        drover_model::digest(&serde_json::to_vec(&abridged).unwrap_or_default())
    }

    pub fn task(&self, index: usize, action: Action) -> Box<Task> {
        let resource = self.resources[index].clone();
        let action = match action {
            Action::Start if self.promotes(index) => Action::Promote,
            Action::Stop if self.promotes(index) => Action::Demote,
            action => action,
        };
        let container =
            self.resources.iter().find(|other| Some(&other.name) == resource.inside.as_ref());
        let partner = match action {
            Action::MigrateTo => self.directives.migrate_to.clone(),
            Action::MigrateFrom => self.directives.migrated_from.clone(),
            _ => None,
        };
        let primary = self.peers.as_ref().and_then(|peers| peers.primary.as_ref());
        let notice = primary.filter(|_| action == Action::Follow).map(|host| Notice {
            done: true,
            action: Action::Promote,
            host: host.clone(),
        });
        let around = Around {
            container: container.cloned(),
            peers: self.peers.clone(),
            clones: self.clones,
            mirror: resource.driver.volume().and_then(|volume| self.mirrors.get(volume)).cloned(),
            notice,
            partner,
            endpoints: self.directives.endpoints.clone(),
            renamed_to: self
                .directives
                .original_name
                .as_ref()
                .map(|_| self.instance.service.clone()),
            ..Around::default()
        };
        let instance = self.instance_on_host();
        let secrets = self.secrets.clone();
        Box::new(Task { action, instance, epoch: self.epoch, resource, secrets, around })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Want {
    /// Run the instance, but only in this boot.
    Run(Boot),
    Stop,
    Probe,
    /// Do this to each resource and start none, but only in this boot.
    #[serde(rename = "errand")]
    Provisioning(Boot, Action),
}
