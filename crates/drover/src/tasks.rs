//! `task run` and `task history`.

use std::time::Instant;

use drover_api::{Call, Gathered, RUNS, RunQuery, SPEC, SpecQuery, Versioned};
use drover_model::{
    Ask, Driver, Error, ErrorKind, InstanceStatus, Operation, ResourceName, ScheduledRun,
    ServiceName, Span, Spec, SpecId, listed,
};

use crate::args::{How, OnService, TaskCommand};
use crate::look::{WATCH, service_status, within};
use crate::out::{BAD, Failure, GOOD, cell, styled, table};
use crate::{Session, change, follow, render};

async fn history(
    session: &Session,
    service: &ServiceName,
) -> Result<Gathered<ScheduledRun>, Error> {
    let query = RunQuery { service: service.clone(), host: None, number: None };
    session.client.call(&Call::get(RUNS, &query)).await
}

fn text(runs: &[ScheduledRun]) -> String {
    let row = |run: &ScheduledRun| {
        [
            cell(render::time(run.began)),
            cell(&run.resource),
            cell(run.instance),
            cell(&run.host),
            cell(render::seconds(run.seconds)),
            run.failure.as_ref().map_or(styled("worked", GOOD), |why| styled(why, BAD)),
        ]
    };
    table(["BEGAN", "TASK", "#", "HOST", "TOOK", "RESULT"], runs.iter().map(row))
}

async fn only_task(session: &Session, service: &ServiceName) -> Result<ResourceName, Error> {
    let query = SpecQuery { id: SpecId::from(service).to_string(), revision: None };
    let stored: Versioned = session.fetch(&Call::get(SPEC, &query)).await?;
    let resources = if let Spec::Service(spec) = &stored.spec { &spec.resources[..] } else { &[] };
    let tasks = resources
        .iter()
        .filter(|resource| matches!(&resource.driver, Driver::Task(task) if task.is_scheduled()));
    match &tasks.map(|task| &task.name).collect::<Vec<_>>()[..] {
        [only] => Ok((*only).clone()),
        [] => Err(ErrorKind::BadInput.because(format!("{service} has no task with a schedule"))),
        several => Err(ErrorKind::BadInput
            .because(format!("{service} has several tasks: {}", listed(several)))
            .help("name one with --resource")),
    }
}

/// Waits until each of these instances has a run that is not among the earlier ones.
async fn await_runs(
    session: &Session,
    service: &ServiceName,
    instances: &[InstanceStatus],
    is_new: impl Fn(&ScheduledRun) -> bool,
) -> Result<Vec<ScheduledRun>, Error> {
    loop {
        let now = service_status(session, service).await?.value.instances;
        let runs = history(session, service).await?.value;
        let mut ended = Vec::new();
        for instance in instances {
            let is_its = |run: &&ScheduledRun| {
                (run.instance, Some(&run.host)) == (instance.number, instance.host.as_ref())
            };
            let run = runs.iter().filter(is_its).rfind(|run| is_new(run));
            if run.is_none() && now.iter().all(|other| other.epoch != instance.epoch) {
                let id = service.instance(instance.number);
                return Err(ErrorKind::Failed
                    .because(format!("{id} stopped or moved before its run had ended")));
            }
            ended.extend(run.cloned());
        }
        if ended.len() == instances.len() {
            return Ok(ended);
        }
        tokio::time::sleep(WATCH).await;
    }
}

async fn run(
    session: &Session,
    service: ServiceName,
    resource: ResourceName,
    instance: Option<u32>,
    how: How,
) -> Result<(), Failure> {
    let operation =
        Operation::Resource { service: service.clone(), instance, ask: Ask::Run(resource.clone()) };
    if how.dry_run || !how.follows() {
        return change::change(session, operation, how).await;
    }
    let began = Instant::now();
    let mut instances = service_status(session, &service).await?.value.instances;
    instances
        .retain(|own| own.epoch.is_some() && instance.is_none_or(|number| own.number == number));
    let earlier = history(session, &service).await?.value;
    if let Some(job) =
        change::answered(how.timeout, change::submit(session, operation, &how)).await?.job
    {
        follow::follow(session, job, how.timeout).await?;
    }
    let is_new = |run: &ScheduledRun| run.resource == resource && !earlier.contains(run);
    let left = how.timeout.map(|timeout| Span(timeout.0.saturating_sub(began.elapsed())));
    let runs = within(left, await_runs(session, &service, &instances, is_new)).await.ok_or_else(
        || {
            ErrorKind::Failed
                .because("the time is up, and the run goes on")
                .help(format!("`drover task history {service}` will show its end"))
        },
    )??;
    if let Some((run, why)) = runs.iter().find_map(|run| Some((run, run.failure.as_ref()?))) {
        let error = ErrorKind::Failed.because(format!("on {}, {why}", run.host));
        return Err(error.help(format!("`drover logs {service}` shows what it printed")).into());
    }
    session.out.show(&runs, || text(&runs));
    Ok(())
}

pub async fn task(session: &Session, command: TaskCommand) -> Result<(), Failure> {
    match command {
        TaskCommand::Run { on: OnService { service, how }, resource, instance } => {
            let resource = match resource {
                Some(resource) => resource,
                None => only_task(session, &service).await?,
            };
            run(session, service, resource, instance, how).await
        }
        TaskCommand::History { service } => {
            let Gathered { value: runs, unreached } = history(session, &service).await?;
            session.out.show(&runs, || {
                if runs.is_empty() { "No run has ended yet.\n".into() } else { text(&runs) }
            });
            if !unreached.is_empty() {
                session.out.note(render::warning(&format!(
                    "the runs on {} are missing: no answer",
                    listed(unreached)
                )));
            }
            Ok(())
        }
    }
}
