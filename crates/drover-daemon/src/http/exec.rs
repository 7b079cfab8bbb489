//! Runs a person's command in an instance, and passes its input and output on.
//!
//! The client polls, so that the command is reached through the same relays as any other request.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use drover_api::{
    Base64, Call, EXEC, EXEC_INPUT, EXEC_OUTPUT, ExecHandle, ExecInput, ExecOutput, ExecRequest,
    Input,
};
use drover_host::{Interactive, Printed};
use drover_model::{Access, Driver, Error, ErrorKind, ResourceName, SpecId, Task};

use super::Api;
use super::gate::forbidden;
use super::reply::{Body, Reply, parse, reply};
use super::request::RequestContext;
use crate::errors::OrCannot;
use crate::local::CHANGING;
use crate::state_dir::random_id;

const MOST_AT_ONCE: usize = 64;
const LONGEST_POLL: Duration = Duration::from_secs(10);
const ABANDONED_AFTER: Duration = Duration::from_secs(30);
/// A write lasts until the command reads its input.
const WRITING: Duration = Duration::from_secs(86_400);

/// The commands that run on this host, each with when its output was last asked for.
#[derive(Default)]
pub struct Execs(Mutex<BTreeMap<String, (Arc<Interactive>, Instant)>>);

impl Execs {
    fn all(&self) -> MutexGuard<'_, BTreeMap<String, (Arc<Interactive>, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn find(&self, id: &str) -> Result<Arc<Interactive>, Error> {
        let mut all = self.all();
        let (command, asked) = all.get_mut(id).ok_or_else(|| {
            ErrorKind::BadInput.because("the command is over, or its host's daemon has restarted")
        })?;
        *asked = Instant::now();
        Ok(command.clone())
    }
}

async fn end_when_abandoned(api: Arc<Api>, id: String) {
    let last_asked = || api.execs.all().get(&id).map(|(_, asked)| *asked);
    while let Some(asked) = last_asked().filter(|asked| asked.elapsed() < ABANDONED_AFTER) {
        tokio::time::sleep_until((asked + ABANDONED_AFTER).into()).await;
    }
    api.execs.all().remove(&id).inspect(|(command, _)| command.end());
}

/// Chooses among the resources that the instance has on this host.
fn choose(asked: &ExecRequest, checks: Vec<(Task, u32)>) -> Result<Task, Error> {
    let tasks = checks
        .into_iter()
        .map(|(task, _)| task)
        .filter(|task| task.instance.number == asked.number);
    let tasks = Vec::from_iter(tasks);
    let has_program = |task: &&Task| {
        task.resource.driver.surroundings().is_some()
            || matches!(task.resource.driver, Driver::Container(_))
    };
    let named = |name: &ResourceName| {
        let known = tasks.iter().map(|task| task.resource.name.as_str());
        let found = tasks.iter().find(|task| task.resource.name == *name);
        found.ok_or_else(|| Error::not_found("resource", name.as_str(), known))
    };
    let Some(last) = tasks.last() else {
        let why =
            format!("{} does not run on {}", asked.service.instance(asked.number), asked.host);
        return Err(ErrorKind::Refused.because(why).help("`drover ps` shows where it does"));
    };
    let programs = tasks.iter().filter(has_program);
    let usual = programs.max_by_key(|task| !matches!(task.resource.driver, Driver::Task(_)));
    asked.resource.as_ref().map_or(Ok(usual.unwrap_or(last)), named).cloned()
}

pub async fn start(request: RequestContext, body: Body) -> Reply {
    let api = &request.api;
    let mut asked: ExecRequest = parse(body)?;
    // The arguments may hold a password.
    let program = asked.command.first().ok_or(ErrorKind::BadInput.because("name a command"))?;
    request.tell(format!(
        "exec {} on {}: {program}",
        asked.service.instance(asked.number),
        asked.host
    ));
    if let Some(bearer) = &request.bearer {
        let rights = &bearer.holder.rights;
        rights.need(Access::Admin, SpecId::from(&asked.service).namespace()).map_err(forbidden)?;
        asked.rights = Some(rights.clone());
    }
    if !api.local.votes() && asked.host != api.local.host.peer.name {
        let why =
            format!("an agent speaks only for itself, and that instance is on {}", asked.host);
        let help = "run this there or on a control host, or with --context and a token";
        return Err(forbidden(ErrorKind::Refused.because(why).help(help)));
    }
    if let Some(answer) = request.elsewhere(&asked.host, &Call::post(EXEC, &asked), CHANGING).await
    {
        return Ok(answer?.into());
    }
    let service = asked.service.clone();
    let task =
        choose(&asked, api.local.core.query(move |node, _| node.checks_of(Some(&service))).await?)?;
    // What runs may be an earlier revision, so the resource itself is judged, and not the spec.
    if let Some(rights) = &asked.rights {
        rights.may_enter(&asked.service, &task.resource).map_err(forbidden)?;
    }
    if api.execs.all().len() >= MOST_AT_ONCE {
        let why = format!("{MOST_AT_ONCE} commands run on {} already", asked.host);
        return Err(ErrorKind::Refused.because(why).help("end one of them").into());
    }
    let handle = ExecHandle { host: asked.host, id: random_id() + &random_id() };
    let drivers = api.local.drivers.clone();
    let launch = move || drivers.exec(&task, &asked.command, asked.terminal.as_ref());
    let command = tokio::task::spawn_blocking(launch).await.or_cannot("run the command")?;
    let command = command.map_err(|failure| ErrorKind::Failed.because(failure.summary))?;
    api.execs.all().insert(handle.id.clone(), (command.into(), Instant::now()));
    tokio::spawn(end_when_abandoned(api.clone(), handle.id.clone()));
    reply(&handle)
}

pub async fn input(request: RequestContext, body: Body) -> Reply {
    let asked: ExecInput = parse(body)?;
    request.tell(String::new());
    if let Some(answer) =
        request.elsewhere(&asked.handle.host, &Call::post(EXEC_INPUT, &asked), WRITING).await
    {
        return Ok(answer?.into());
    }
    let command = request.api.execs.find(&asked.handle.id)?;
    let pass_on = move || match asked.input {
        Input::Bytes(Base64(bytes)) => command.write(&bytes, false),
        Input::End => command.write(&[], true),
        Input::Resize(terminal) => command.resize(&terminal),
        Input::Kill => command.end(),
    };
    tokio::task::spawn_blocking(pass_on).await.or_cannot("pass the input on")?;
    reply(&true)
}

pub async fn output(request: RequestContext, body: Body) -> Reply {
    let handle: ExecHandle = parse(body)?;
    request.tell(String::new());
    if let Some(answer) =
        request.elsewhere(&handle.host, &Call::post(EXEC_OUTPUT, &handle), CHANGING).await
    {
        return Ok(answer?.into());
    }
    let command = request.api.execs.find(&handle.id)?;
    let printed = tokio::time::timeout(LONGEST_POLL, command.read()).await.unwrap_or_default();
    if let Some(Printed::Exit(_)) = printed.last() {
        request.api.execs.all().remove(&handle.id);
    }
    reply(&Vec::from_iter(printed.into_iter().map(|printed| match printed {
        Printed::Stdout(bytes) => ExecOutput::Stdout(Base64(bytes)),
        Printed::Stderr(bytes) => ExecOutput::Stderr(Base64(bytes)),
        Printed::Exit(code) => ExecOutput::Exit(code),
    })))
}
