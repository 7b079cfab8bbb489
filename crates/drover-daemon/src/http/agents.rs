//! Limits what an agent may ask: it may read, and act for its own host and the services that it
//! runs.
//!
//! Invariant: an agent is identified by its certificate, and the leader authorises each change. An
//! agent's own daemon checks nothing, as root on that host could change that daemon.

use std::sync::Arc;

use axum::extract::Request;
use drover_api::tls::digest;
use drover_api::{Call, JOBS, decode};
use drover_core::{Inspector, Moment, Node};
use drover_model::{Error, ErrorKind, HostName, Receipt, Submission};
use rustls::pki_types::CertificateDer;

use super::Api;
use super::gate::forbidden;
use super::reply::Refusal;
use super::request::RequestContext;
use crate::errors::no_store;
use crate::local::{CHANGING, no_quorum};
use crate::state_dir::tls;

/// Names the agent whose request a control host passes on.
pub const FOR_AGENT: &str = "drover-for-agent";

#[derive(Clone)]
pub struct Agent(pub HostName);

/// Marks the request if it is an agent's, and then refuses it unless its route admits agents.
pub async fn admit(
    api: &Arc<Api>,
    certificate: &CertificateDer<'static>,
    admits_agents: bool,
    request: &mut Request,
) -> Result<(), Refusal> {
    let agent = match agent_with(api, certificate).await? {
        Some(agent) => {
            request.headers_mut().remove(FOR_AGENT);
            agent
        }
        None => match request.headers().get(FOR_AGENT) {
            Some(name) => String::from_utf8_lossy(name.as_bytes())
                .parse()
                .map_err(|why| ErrorKind::BadInput.because(why))?,
            None => return Ok(()),
        },
    };
    request.extensions_mut().insert(Agent(agent.clone()));
    if admits_agents { Ok(()) } else { Err(forbidden(denial(&agent, "may not ask that"))) }
}

/// The agent that holds this certificate, or `None` for a control host. The roster decides, because
/// a demoted host may still have a control host's certificate.
async fn agent_with(
    api: &Api,
    certificate: &CertificateDer<'static>,
) -> Result<Option<HostName>, Error> {
    let (id, is_certified_to_vote) = tls::holder(certificate);
    let query = move |node: &Node, now: Moment| {
        if is_certified_to_vote && node.roster().controls.iter().any(|peer| peer.id.as_str() == id)
        {
            return Ok(None);
        }
        match node.inspect(now).and_then(|cluster| cluster.member_with_id(&id)) {
            Some((_, may_vote)) if may_vote && is_certified_to_vote => Ok(None),
            Some((name, _)) => Ok(Some(name.clone())),
            None if is_certified_to_vote => Ok(None),
            None => Err(no_store()),
        }
    };
    api.local.core.query(query).await?
}

fn denial(agent: &HostName, what: impl std::fmt::Display) -> Error {
    ErrorKind::Refused.because(format!("{agent} is an agent, and {what}")).help(
        "nothing was changed; run it on a control host, or with a token through `drover --context`",
    )
}

impl RequestContext {
    /// Refuses an agent that has no mon or mgr. This guards `ceph orch` requests beyond reads.
    pub(super) async fn ensure_no_plain_agent(&self) -> Result<(), Refusal> {
        let Some(agent) = &self.agent else { return Ok(()) };
        let host = agent.clone();
        let query =
            move |cluster: &Inspector<'_>| drover_ceph::has_orchestrator(cluster.specs(), &host);
        if self.api.local.inspected(query).await?.ok_or_else(no_store)? {
            Ok(())
        } else {
            Err(forbidden(denial(agent, "may not ask that")))
        }
    }

    /// Submits an agent's job through the leader. Only the leader is sure to know of a grant or a
    /// call by the time that the agent acts under it.
    pub(super) async fn file_for_agent(
        &self,
        agent: &HostName,
        mut submission: Submission,
    ) -> Result<Receipt, Refusal> {
        let api = &self.api;
        let mut call = Call::post(JOBS, &submission);
        call.headers.push((FOR_AGENT, agent.to_string()));
        if let Some(answer) = api.local.ask_leader(&call, self.hops, CHANGING).await {
            return Ok(decode(&answer?)?);
        }
        // An agent can neither pose as another host nor reach another caller's job through its key.
        let user = submission.who.split_once('@').map_or("root", |(user, _)| user);
        submission.who = format!("{user}@{agent}");
        submission.key = digest(format!("agent:{agent} {}", submission.key).as_bytes());
        let sought = api.adoptions.on(agent);
        let me = api.local.host.peer.id.clone();
        let host = agent.clone();
        let judge = move |cluster: &Inspector<'_>| {
            cluster.leader().filter(|leader| leader.id == me)?;
            let asker = drover_ceph::Asker {
                host: &host,
                steps: cluster.procedure_steps_on(&host).collect(),
                runs: &|service| cluster.runs(&host, service),
                votes: &|other| cluster.member(other).is_some_and(|(_, role)| role.votes()),
                job: &|id| cluster.jobs().rfind(|job| job.id == id),
                specs: cluster.specs(),
            };
            // A child job may use its parent's locks, so the parent must be a job of this host.
            let has_its_parent = submission.options.parent.is_none_or(|parent| {
                cluster.was_asked_on(parent, &host)
                    || cluster.jobs_at_work_on(&host).any(|job| job == parent)
            });
            let is_allowed = has_its_parent
                && (cluster.lets_agent(&host, &submission.operation, &sought)
                    || asker.may_ask(&submission.operation));
            Some((is_allowed, submission))
        };
        let Some((is_allowed, submission)) = api.local.inspected(judge).await?.flatten() else {
            if let Some(refusal) = api.local.core.query(|node, _| node.store_refusal()).await? {
                return Err(refusal.into());
            }
            // A request that was passed on may have been stored although no answer came.
            let was_offered =
                api.local.inspected(|cluster| !cluster.is_stale()).await? == Some(true);
            return Err(no_quorum(was_offered).into());
        };
        if !is_allowed {
            let what = format!(
                "may not ask for this {}: it acts only for itself and on its services' attributes",
                submission.operation.kind()
            );
            return Err(forbidden(denial(agent, what)));
        }
        Ok(api.local.submit(submission, self.hops.max(1)).await?)
    }
}
