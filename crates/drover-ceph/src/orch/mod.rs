//! Turns a request into an answer and the operations that carry it out. It changes nothing itself.

mod adoption;
mod daemons;
mod founding;
mod hosts;
mod listing;
mod request;
mod specs;
mod upgrade;

use drover_import::cephadm::Documents;
use drover_model::{HostName, Operation, Source, State, Steering, load_foreign};
use serde_json::{Value as Json, json};

use crate::drover::Drover;
use crate::errors::{Result, bad};
use crate::state::{CephState, record};
use crate::task::{Act, LOCK, Task};

#[cfg(test)]
pub use self::specs::{admit, preview};
pub use request::Request;
pub use specs::import;

#[derive(Default)]
pub struct Answer {
    pub text: String,
    pub data: Json,
    /// The keys of `data`'s rows that make a table.
    pub columns: &'static [&'static str],
    /// The question that the user must confirm first.
    pub question: Option<String>,
    /// Each of these ends before the next is submitted.
    pub first: Vec<Operation>,
    /// These are then submitted together.
    pub then: Vec<Operation>,
}

impl Answer {
    fn saying(text: impl ToString) -> Self {
        Self { text: text.to_string(), ..Self::default() }
    }

    fn rows(columns: &'static [&'static str], rows: impl IntoIterator<Item = Json>) -> Self {
        Self { columns, data: rows.into_iter().collect(), ..Self::default() }
    }

    fn after(mut self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.first.extend(operations);
        self
    }

    fn with(mut self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.then.extend(operations);
        self
    }

    fn asking(self, question: String) -> Self {
        Self { question: Some(question), ..self }
    }
}

struct Orchestrator<'a> {
    drover: &'a Drover,
    state: CephState,
}

fn storing(name: &str, value: &impl serde::Serialize) -> Result<Operation> {
    Ok(Operation::apply(vec![record(name, value)?]))
}

fn documents(text: &str) -> Result<Documents> {
    let mut documents = Documents::default();
    let source = Source { name: "spec".into(), bytes: text.into() };
    let loaded = load_foreign(&[source], &mut documents);
    let loaded = loaded
        .map_err(|all| bad(all.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")))?;
    if loaded.specs.is_empty() {
        Ok(documents)
    } else {
        Err(bad("each spec needs a `service_type`"))
    }
}

/// Applies cephadm specs that were read from files. A dry run needs no cluster yet.
pub fn apply(
    drover: &Drover,
    documents: Documents,
    no_overwrite: bool,
    dry_run: bool,
) -> Result<Answer> {
    Orchestrator { drover, state: drover.state()? }.apply(documents, no_overwrite, dry_run)
}

impl Request {
    pub fn answer(self, drover: &Drover) -> Result<Answer> {
        let mut orchestrator = Orchestrator { drover, state: drover.state()? };
        if !matches!(self, Self::Bootstrap(_) | Self::Adopt(_) | Self::Status) {
            orchestrator.state.ensure_founded()?;
        }
        match self {
            Self::Bootstrap(founding) => orchestrator.bootstrap(founding),
            Self::Adopt(adoption) => orchestrator.adopt(adoption),
            Self::Backend => {
                Ok(Answer::default().with([orchestrator.state.job("backend", &[Task::Backend])?]))
            }
            Self::Status => Ok(orchestrator.status()),
            Self::Pause => Ok(Answer::saying("Paused.").after([storing("paused", &true)?])),
            Self::Resume => Ok(Answer::saying("Resumed.")
                .after([storing("paused", &false)?])
                .with([orchestrator.converge()?])),
            Self::Cancel => {
                let jobs = orchestrator.steer(
                    |text| text == LOCK || text.starts_with("ceph.act."),
                    Steering::Cancel,
                )?;
                Ok(Answer::saying(format!("Cancelled {} of Ceph's jobs.", jobs.len())).after(jobs))
            }
            Self::Ls { service_type, service_name, export } => {
                orchestrator.services(service_type, service_name, export)
            }
            Self::Ps { host, service_name, daemon_type, daemon_id } => {
                orchestrator.daemons([host, service_name, daemon_type, daemon_id])
            }
            Self::Apply { text, no_overwrite, dry_run } => {
                orchestrator.apply(documents(&text)?, no_overwrite, dry_run)
            }
            Self::Rm(target) => orchestrator.remove_service(target),
            Self::SetUnmanaged { name } => orchestrator.set_unmanaged(&name, true),
            Self::SetManaged { name } => orchestrator.set_unmanaged(&name, false),
            Self::Start(target) => orchestrator.act_on_service(target, Act::Start),
            Self::Stop(target) => orchestrator.act_on_service(target, Act::Stop),
            Self::Restart(target) => orchestrator.act_on_service(target, Act::Restart),
            Self::Redeploy(target) => orchestrator.act_on_service(target, Act::Redeploy),
            Self::Reconfig(target) => orchestrator.act_on_service(target, Act::Reconfig),
            Self::Daemon(request) => orchestrator.daemon(request),
            Self::Osd(request) => orchestrator.osd(request),
            Self::Host(request) => orchestrator.host(request),
            Self::Device(request) => orchestrator.device(request),
            Self::Upgrade(request) => orchestrator.upgrade(request),
        }
    }

    /// Carries out a request from a mgr or the API, without waiting for the jobs in `then`.
    pub fn serve(self, drover: &Drover) -> Result<Json> {
        let Answer { mut text, data, first, then, .. } = self.answer(drover)?;
        first.into_iter().try_for_each(|operation| drover.wait_for(operation))?;
        for operation in then {
            let job = drover.send(operation, false)?.job;
            text.extend(job.map(|id| format!("\n`drover job wait {id}` follows it.")));
        }
        Ok(json!({"text": text.trim(), "data": data}))
    }
}

impl Orchestrator<'_> {
    fn converge(&self) -> Result<Operation> {
        self.state.job("converge", &[Task::Converge])
    }

    fn steer(&self, has_lock: impl Fn(&str) -> bool, steering: Steering) -> Result<Vec<Operation>> {
        Ok(self
            .drover
            .jobs_with(has_lock)?
            .into_iter()
            .map(|job| Operation::Steer { job, steering })
            .collect())
    }

    fn status(&self) -> Answer {
        let CephState { settings, is_paused, daemons, .. } = &self.state;
        let up =
            daemons.values().filter(|daemon| self.state.state(daemon) == Some(State::Up)).count();
        let text = match &*settings.fsid {
            "" => "There is no Ceph cluster yet; `drover ceph bootstrap` makes one.".into(),
            fsid => {
                let paused = if *is_paused { " It is paused." } else { "" };
                format!(
                    "Cluster {fsid}, from {}: {up} of {} daemons are up.{paused}",
                    settings.install,
                    daemons.len()
                )
            }
        };
        let fsid = Some(&settings.fsid).filter(|text| !text.is_empty());
        let data = json!({"fsid": fsid, "image": settings.install, "paused": is_paused, "daemons": daemons.len(), "up": up});
        Answer { data, ..Answer::saying(text) }
    }
}

/// The hosts whose mon is up.
pub fn mon_hosts(drover: &Drover) -> Result<Vec<HostName>> {
    let state = drover.state()?;
    Ok(state
        .of_kind("mon")
        .filter(|daemon| state.state(daemon) == Some(State::Up))
        .map(|daemon| daemon.host.clone())
        .collect())
}

/// All that a dashboard shows. `status` is Ceph's own, if a mon runs on this host.
pub fn summary(drover: &Drover) -> Result<Json> {
    let orchestrator = Orchestrator { drover, state: drover.state()? };
    let own =
        orchestrator.state.of_kind("mon").find(|daemon| Some(&daemon.host) == drover.host.as_ref());
    let status = own.map(|daemon| daemon.helper()?.ask("status", &[]));
    let (status, error) = status.map_or((None, None), |entry| (entry.clone().ok(), entry.err()));
    Ok(json!({
        "cluster": orchestrator.status().data, "status": status, "error": error,
        "services": orchestrator.services(None, None, false)?.data, "daemons": orchestrator.daemons(Default::default())?.data,
    }))
}
