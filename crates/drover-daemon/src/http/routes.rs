//! Every route, with who may use it and what it takes and gives. The router and the OpenAPI
//! document are both made from this table.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Extension;
use axum::extract::DefaultBodyLimit;
use axum::handler::Handler;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{self, MethodRouter};
use drover_api::{
    ACCESS, ADOPT, ALIVE, ALL_ENDPOINTS, APPLY, ATTRIBUTES, AUDIT, AccessRequest, Adopted,
    Adoption, AllEndpoints, Application, AuditEntry, AuditQuery, BACKUP, Brevity, CAPACITY, CEPH,
    CHECK, CONDITION, CapacityQuery, CheckQuery, Condition, ContainerImage, ContainerQuery, Cursor,
    DISK_RULES, DISKS, DOCTOR, DiskQuery, ENDPOINTS, EVENTS, EVIDENCE, EXEC, EXEC_INPUT,
    EXEC_OUTPUT, Earliest, Empty, Endpoints, EventQuery, Evidence, ExecHandle, ExecInput,
    ExecOutput, ExecRequest, GROUPS, Gathered, HISTORY, HOST_CHECKUP, HOST_FACTS, HOST_NEEDS,
    Holder, HostQuery, IMAGE_PULL, IMAGE_RUNNING, IMAGE_TAGS, INCIDENT_GROUPS, INCIDENTS, Image,
    ImageComparison, ImageQuery, ImageVersions, IncidentQuery, Inventory, Issued, JOBS, JobQuery,
    Known, LINK, LOCAL_HAND_OVER, LOCAL_RESTART, LOCAL_STATUS, LOCAL_STOP, LOCKS, LOGS,
    LinkRequest, Links, Listed, LogQuery, Logs, MACHINES, MASK, MEMORY, MachineQuery, Masking,
    MaybeStale, NeedsQuery, OIDC, OIDC_BEGIN, OIDC_FINISH, OPENAPI, OVERVIEW, OWNERS,
    OidcBeginning, OidcChallenge, OidcEnding, Overview, Owned, OwnerQuery, PLACE, PROBE, PROOF,
    PROVE, Page, PlaceQuery, REBALANCE, RECORDING, REVOKE, RUNS, RebalanceQuery, Revocation,
    RunQuery, SECRETS, SERVICE, SERVICES, SESSION, SIGN_IN, SIGN_OUT, SNAPSHOT, SPEC, SPECS,
    SSH_PRIVATE_KEY, SSH_PUBLIC_KEY, STATUS, STREAM, SecretOutline, ServiceQuery, SignIn,
    SpecQuery, Suppose, TOKENS, Tags, Titled, TokenRequest, UPGRADE, UPGRADE_CHECK,
    UPGRADE_VERSIONS, USAGE, UpgradeGoal, UpgradeReceipt, UpgradeRequest, UsageQuery, VersionQuery,
    Versioned, WHAT_IF, WHO_AM_I, WHY, WithStale, Within,
};
use drover_core::schedule::{Capacity, GroupStatus, Placement, Rebalance, Survival};
use drover_model::Access::{self, Admin, Viewer};
use drover_model::{
    AttributeList, Checkup, CheckupResult, Contention, Diagnosis, DiskRules, Event, HostFacts,
    HostNeeds, Incident, IncidentGroup, Job, MachineStatus, Probed, Probing, Receipt, ScheduledRun,
    ServiceRevision, ServiceStatus, Spec, Status, Submission, Usage, Why,
};
use drover_sim::{Forecast, Inquiry, Verdict};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value as Json;

use super::request::Caller;
use super::{
    Api, access, adoption, audit, ceph, changes, checkups, disks, doctor, endpoints, enrolment,
    evidence, exec, images, incidents, local, logs, maintenance, metrics, oidc, openapi, overview,
    preview, probes, questions, reads, rehearsals, status, stream, ui, upgrade, usage,
};
use crate::maintenance::proofs::Proof;
use crate::maintenance::{builds, certificates, rekeying};
use crate::setup::{enrol, reconfigure};

/// What a token needs. Control hosts and the local socket may use every route.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Nothing,
    /// Any token. The answer is cut down to its namespaces, or the handler checks what is asked.
    Token,
    /// A viewer of the namespace of the query's `service`.
    Service,
    Cluster(Access),
    /// Only members and the local socket may use the route. No token is accepted.
    Member,
}

type Describe = fn(&mut SchemaGenerator) -> Schema;

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub need: Need,
    /// Whether an agent may use this route. By default an agent may only read, as a viewer does.
    pub admits_agents: bool,
    pub handler: MethodRouter<Arc<Api>>,
    /// A route with an empty summary is left out of the documented API.
    pub summary: &'static str,
    pub queries: Vec<Describe>,
    pub body: Option<Describe>,
    pub media: &'static str,
    pub reply: Describe,
}

fn get<T: 'static>(path: &'static str, need: Need, handler: impl Handler<T, Arc<Api>>) -> Route {
    let handler = routing::get(handler);
    let reply = SchemaGenerator::subschema_for::<String>;
    Route {
        method: "get",
        path,
        need,
        admits_agents: !matches!(need, Need::Cluster(Admin | Access::Operator) | Need::Member),
        handler,
        summary: "",
        queries: Vec::new(),
        body: None,
        media: "application/json",
        reply,
    }
}

fn post<T: 'static>(path: &'static str, need: Need, handler: impl Handler<T, Arc<Api>>) -> Route {
    let posted = routing::post(handler.clone());
    Route { method: "post", handler: posted, admits_agents: false, ..get(path, need, handler) }
}

/// The keys of the object that a schema describes.
pub fn keys_of(describe: Describe) -> Vec<String> {
    let schema = describe(&mut SchemaGenerator::default());
    let keys = schema.get("properties").and_then(Json::as_object);
    keys.into_iter().flat_map(|keys| keys.keys().cloned()).collect()
}

impl Route {
    /// Opens the route to agents. Its handler must then enforce an agent's limits.
    fn for_agents_too(self) -> Self {
        Self { admits_agents: true, ..self }
    }

    fn query<T: JsonSchema>(mut self) -> Self {
        self.queries.push(T::json_schema);
        self
    }

    fn paged(self) -> Self {
        self.query::<Within>().query::<Page>()
    }

    fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    fn up_to(self, mebibytes: usize) -> Self {
        Self { handler: self.handler.layer(DefaultBodyLimit::max(mebibytes << 20)), ..self }
    }

    /// Turns a 500 into a 424 for token clients, as a host program's failure is not the server's.
    fn runs_programs(self) -> Self {
        let relabel = |Extension(caller): Extension<Caller>, mut response: Response| async move {
            if matches!(caller, Caller::TokenClient(_))
                && response.status() == StatusCode::INTERNAL_SERVER_ERROR
            {
                *response.status_mut() = StatusCode::FAILED_DEPENDENCY;
            }
            response
        };
        Self { handler: self.handler.layer(axum::middleware::map_response(relabel)), ..self }
    }

    fn gives<T: JsonSchema>(self, summary: &'static str) -> Self {
        Self { summary, reply: SchemaGenerator::subschema_for::<T>, ..self }
    }

    fn writes(self, media: &'static str, summary: &'static str) -> Self {
        Self { media, summary, ..self }
    }
}

#[rustfmt::skip]
pub fn all() -> Vec<Route> {
    use Need::*;
    let viewer = Cluster(Viewer);
    let admin = Cluster(Admin);
    vec![
        get(ALIVE, Nothing, metrics::alive).gives::<bool>("Whether this daemon answers"),
        get("/readyz", Nothing, metrics::ready).gives::<bool>("Whether this host reaches a leader; 503 if not"),
        get("/metrics", viewer, metrics::metrics).writes("text/plain", "Metrics for Prometheus"),
        get("/metrics/services", viewer, metrics::of_services).writes("text/plain", "What each instance uses, for Prometheus, in a cluster of any size"),
        get(OPENAPI, Nothing, openapi::serve).gives::<Json>("This API's OpenAPI document"),

        get(STATUS, Token, status::status).query::<Within>().query::<Brevity>().gives::<Status>("The hosts and the services"),
        get(OVERVIEW, Token, overview::overview).query::<Within>().gives::<Overview>("What is wrong, whether failover would work, and each host's load"),
        get(SERVICES, Token, overview::services).paged().gives::<Listed<ServiceStatus>>("The services"),
        get(SERVICE, Service, reads::service).query::<ServiceQuery>().gives::<MaybeStale<ServiceStatus>>("One service"),
        get(WHY, Service, reads::why).query::<ServiceQuery>().gives::<Why>("Why a service stands as it does, and how each host fits it"),
        get(ENDPOINTS, Service, endpoints::of_service).query::<ServiceQuery>().gives::<Endpoints>("Where a service runs, and which copies are ready"),
        get(ALL_ENDPOINTS, viewer, endpoints::of_all).query::<Known>().gives::<AllEndpoints>("The same for every service, unless nothing has changed"),
        get(LOGS, Service, logs::read).query::<LogQuery>().gives::<Logs>("An instance's logs"),
        get(HISTORY, Service, reads::history).query::<ServiceQuery>().gives::<MaybeStale<Vec<ServiceRevision>>>("A service's revisions"),
        get(SPECS, Token, reads::specs).paged().gives::<Listed<Spec>>("The specs, without secrets"),
        get(SPEC, Token, reads::spec).query::<SpecQuery>().query::<Within>().gives::<MaybeStale<Versioned>>("One spec, with its version"),
        get(EVENTS, Token, reads::events).query::<EventQuery>().query::<Earliest>().query::<Within>().gives::<MaybeStale<Vec<Event>>>("Events, oldest first"),
        get(STREAM, Token, stream::stream).query::<Cursor>().query::<Within>().writes("text/event-stream", "Events as they happen"),
        get(INCIDENTS, Token, incidents::list).query::<IncidentQuery>().paged().gives::<Listed<Incident>>("Incidents, newest first, with where their time went"),
        get(INCIDENT_GROUPS, Token, incidents::groups).query::<IncidentQuery>().paged().gives::<Listed<IncidentGroup>>("The same, grouped by the host or rack that caused them"),
        get(OWNERS, Token, reads::owners).query::<OwnerQuery>().query::<Within>().gives::<MaybeStale<Vec<Owned>>>("The specs that have an owner"),
        get(SECRETS, Token, reads::secrets).query::<Within>().gives::<MaybeStale<Vec<SecretOutline>>>("The secrets' names and keys, and the services that use them"),
        get(USAGE, Token, usage::usage).query::<UsageQuery>().query::<Within>().gives::<Gathered<Usage>>("The CPU time, memory and restarts of each instance"),
        get(RUNS, Service, usage::runs).query::<RunQuery>().gives::<Gathered<ScheduledRun>>("A service's last scheduled runs, oldest first"),
        post(EXEC, Token, exec::start).runs_programs().body::<ExecRequest>().gives::<ExecHandle>("Starts a command in an instance. It needs the right to write that service"),
        post(EXEC_INPUT, Token, exec::input).up_to(1).body::<ExecInput>().gives::<bool>("Gives such a command input, or kills it"),
        post(EXEC_OUTPUT, Token, exec::output).body::<ExecHandle>().gives::<Vec<ExecOutput>>("Waits up to 10s for its output, and at last gives its exit code"),
        get(JOBS, Token, reads::jobs).query::<JobQuery>().paged().gives::<Listed<Titled<Job>>>("Jobs, oldest first; or one, with its descendants"),
        post(JOBS, Token, changes::submit).for_agents_too().up_to(256).body::<Submission>().gives::<Titled<Receipt>>("Submits or previews a change. The role that it needs depends on the operation"),
        post(APPLY, Token, changes::apply).for_agents_too().up_to(64).body::<Application>().gives::<Titled<Receipt>>("Submits or previews specs in YAML"),
        post(ADOPT, admin, adoption::adopt).runs_programs().up_to(256).body::<Adoption>().gives::<Titled<Adopted>>("Finds where the new services of these specs run, and submits or previews their adoption"),
        get(LOCKS, viewer, reads::locks).gives::<MaybeStale<Contention>>("The holders of locks, and their waiters"),
        get(MACHINES, viewer, reads::machines).query::<MachineQuery>().gives::<MaybeStale<Vec<MachineStatus>>>("The machines of another system"),
        get(ATTRIBUTES, viewer, reads::attributes).gives::<MaybeStale<AttributeList>>("The hosts' attributes, and where OCF resources run"),
        get(SNAPSHOT, viewer, reads::snapshot).gives::<MaybeStale<Json>>("The stored records, without secrets. Their shape may change"),
        post(WHAT_IF, viewer, rehearsals::what_if).for_agents_too().up_to(256).body::<Suppose>().gives::<WithStale<Forecast>>("Simulates a failure, or an apply"),
        post(PROVE, viewer, rehearsals::prove).for_agents_too().up_to(256).body::<Inquiry>().gives::<WithStale<Verdict>>("Simulates every fault, and says which ones a service would not survive"),
        get(PROOF, viewer, rehearsals::latest).gives::<MaybeStale<Option<Proof>>>("The last such verdict, which the leader renews after each change"),
        get(PLACE, viewer, questions::place).query::<PlaceQuery>().gives::<MaybeStale<Placement>>("Where the services would go, or which specs are in conflict"),
        get(CAPACITY, viewer, questions::capacity).query::<CapacityQuery>().gives::<MaybeStale<Vec<Capacity>>>("How many more instances of each size would fit"),
        get(GROUPS, viewer, questions::groups).gives::<MaybeStale<Vec<GroupStatus>>>("The groups, their hosts, and whether their rules hold"),
        get(CHECK, viewer, questions::check).query::<CheckQuery>().gives::<WithStale<Survival>>("Whether the loss of each host, rack or zone can be survived"),
        get(REBALANCE, viewer, questions::rebalance).query::<RebalanceQuery>().gives::<WithStale<Rebalance>>("The moves that would even out the load"),
        get(DOCTOR, viewer, doctor::doctor).gives::<Diagnosis>("What would hurt in a failure, each with its remedy"),
        get(CEPH, viewer, ceph::status).gives::<Json>("Ceph's services and daemons, and its own `ceph status`"),
        post(CEPH, admin, ceph::command).up_to(1).body::<Json>().gives::<Json>("Does what a `drover ceph` command does"),

        get(HOST_FACTS, viewer, checkups::facts).query::<HostQuery>().gives::<HostFacts>("A host's facts"),
        get(MEMORY, viewer, usage::memory).query::<HostQuery>().gives::<BTreeMap<String, u64>>("By service, the bytes in memory of its processes on a host"),
        get(HOST_NEEDS, viewer, checkups::needs).query::<NeedsQuery>().gives::<MaybeStale<HostNeeds>>("What the cluster needs of a host, which need not have joined"),
        post(HOST_CHECKUP, admin, checkups::check_up).runs_programs().up_to(16).body::<Checkup>().gives::<CheckupResult>("Has a member compare itself with such needs, and perhaps install packages"),
        post(PROBE, admin, probes::probe).up_to(16).body::<Probing>().gives::<Vec<Probed>>("Has a host look for services that run without Drover"),
        get(SSH_PUBLIC_KEY, viewer, checkups::public_key).gives::<MaybeStale<Option<String>>>("The cluster's public SSH key"),
        get(DISKS, viewer, disks::list).query::<DiskQuery>().gives::<Inventory>("A host's disks"),
        get(DISK_RULES, viewer, disks::rules).query::<HostQuery>().gives::<MaybeStale<DiskRules>>("What the specs and attributes say of a host's disks"),
        get(CONDITION, viewer, evidence::condition).query::<HostQuery>().gives::<Condition>("A host's time, version and certificate dates"),
        get(EVIDENCE, admin, evidence::evidence).query::<HostQuery>().gives::<Evidence>("Those, with its own status and logs"),
        get(RECORDING, admin, evidence::recording).query::<HostQuery>().gives::<String>("A control host's recent inputs, without secrets, for `drover replay`"),
        post(MASK, admin, evidence::mask).up_to(16).body::<Masking>().gives::<Vec<String>>("These texts, without the secrets that the answering host knows"),
        post(IMAGE_PULL, admin, images::pull).runs_programs().body::<ImageQuery>().gives::<Image>("Has a host fetch an image"),
        get(IMAGE_RUNNING, admin, images::running).runs_programs().query::<ContainerQuery>().gives::<ContainerImage>("The image of an instance's container"),
        get(IMAGE_TAGS, admin, images::tags).for_agents_too().runs_programs().query::<ImageQuery>().gives::<Tags>("A repository's tags, on a host and in its registry"),
        post(UPGRADE, admin, upgrade::start).runs_programs().body::<UpgradeRequest>().gives::<Titled<UpgradeReceipt>>("Pins an image to its digest, and submits or previews the upgrade of services to it"),
        post(UPGRADE_CHECK, admin, upgrade::check).runs_programs().body::<UpgradeGoal>().gives::<Vec<ImageComparison>>("Pulls an image, and says which containers run it and which are outdated"),
        get(UPGRADE_VERSIONS, admin, upgrade::list_versions).for_agents_too().runs_programs().query::<VersionQuery>().gives::<ImageVersions>("The tags on offer for the services' images"),
        get(BACKUP, admin, maintenance::backup).gives::<String>("An encrypted backup"),
        post(TOKENS, admin, enrolment::token).body::<TokenRequest>().gives::<drover_api::Token>("Makes a token with which a host joins"),

        get(ACCESS, admin, access::list).gives::<Vec<Holder>>("The API's tokens"),
        post(ACCESS, admin, access::grant).body::<AccessRequest>().gives::<Issued>("Makes a token"),
        post(REVOKE, admin, access::revoke).body::<Revocation>().gives::<Holder>("Ends a token, and its sessions"),
        get(WHO_AM_I, Token, access::who_am_i).gives::<Holder>("The caller's name and roles"),
        get(drover_api::PIN, Token, access::pin).gives::<drover_api::ClusterAddress>("The control hosts, and the digest of the CA"),
        get(AUDIT, admin, audit::read).query::<AuditQuery>().gives::<Vec<AuditEntry>>("Who asked a host for what"),
        get(OIDC, Nothing, oidc::is_offered).gives::<bool>("Whether the cluster has single sign-on"),
        post(OIDC_BEGIN, Nothing, oidc::begin).body::<OidcBeginning>().gives::<OidcChallenge>("Says where a browser signs in at the provider"),
        post(OIDC_FINISH, Nothing, oidc::finish).body::<OidcEnding>().gives::<drover_api::Token>("Trades the provider's code for a token"),
        post(LINK, Token, ui::link).body::<LinkRequest>().gives::<Links>("Makes a link that signs in to the dashboard once"),
        post(SESSION, Nothing, ui::session).body::<SignIn>().gives::<drover_api::Token>("Trades the code of such a link for a session's token"),
        post(SIGN_IN, Token, ui::sign_in).body::<Empty>().gives::<drover_api::Token>("Trades the caller's token for a session's"),
        post(SIGN_OUT, Token, ui::sign_out).body::<Empty>().gives::<bool>("Ends the caller's session, and gives whether it had one"),

        get("/", Nothing, ui::file),
        get("/ui/{file}", Nothing, ui::file),
        post(enrol::JOIN, Nothing, enrolment::join),
        post(certificates::RENEW, Member, enrolment::renew).for_agents_too(),
        post(certificates::CREDENTIALS, Member, enrolment::credentials).for_agents_too(),
        get(rekeying::NEXT_KEYS, Member, maintenance::next_keys).for_agents_too(),
        get(builds::BUILD, Member, maintenance::serve).for_agents_too(),
        post(reconfigure::ANNOUNCE, Member, maintenance::heed).for_agents_too().up_to(1),
        post(adoption::FIND, Member, adoption::find).up_to(256),
        post(preview::PREVIEW, Member, preview::preview).up_to(256),
        post(upgrade::PIN, Member, upgrade::pin),
        get(SSH_PRIVATE_KEY, Member, checkups::private_key),
        get(LOCAL_STATUS, Member, local::status).for_agents_too(),
        post(LOCAL_RESTART, Member, local::restart),
        post(LOCAL_HAND_OVER, Member, local::hand_over),
        post(LOCAL_STOP, Member, local::stop),
    ]
}
