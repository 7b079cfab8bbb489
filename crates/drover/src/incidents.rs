//! `incidents`: the record of outages, grouped by what caused them.

use drover_api::{Call, INCIDENTS, IncidentQuery};
use drover_model::{Error, Incident, IncidentGroup, IncidentOutcome, listed, printable, word};

use crate::args::IncidentArgs;
use crate::look::service_status;
use crate::out::{BAD, BUSY, Cell, FAINT, GOOD, cell, styled, table};
use crate::{Session, render};

fn state(incidents: &[Incident]) -> Cell {
    let outcome = |incident: &Incident| incident.outcome;
    match incidents
        .iter()
        .filter_map(outcome)
        .find(|outcome| *outcome != IncidentOutcome::Recovered)
    {
        _ if incidents.iter().any(|incident| incident.down_since.is_some()) => styled("down", BAD),
        _ if incidents.iter().any(|incident| !incident.over) => styled("degraded", BUSY),
        Some(outcome) if incidents.len() == 1 => cell(word(&outcome)),
        Some(_) => cell("over"),
        None => styled("recovered", GOOD),
    }
}

fn groups(all: &[Incident]) -> String {
    let row = |IncidentGroup { origin, began, incidents, .. }: IncidentGroup| {
        let longest = |seconds: fn(&Incident) -> f64| {
            render::seconds(incidents.iter().map(seconds).fold(0.0, f64::max))
        };
        let mut services: Vec<_> = incidents.iter().map(|incident| &incident.service).collect();
        services.sort();
        services.dedup();
        let cause = match &incidents[0] {
            first if origin.starts_with("host ") || origin.starts_with("service ") => {
                first.cause.clone()
            }
            _ => format!("{origin} was lost"),
        };
        [
            cell(render::time(began)),
            state(&incidents),
            cell(listed(services)),
            cell(longest(|incident| incident.down_seconds)),
            cell(longest(|incident| incident.seconds)),
            cell(render::shortened(&cause)),
        ]
    };
    let groups = IncidentGroup::all(all.to_vec()).into_iter().rev();
    table(["BEGAN", "STATE", "SERVICES", "DOWN FOR", "NOT WHOLE FOR", "CAUSE"], groups.map(row))
}

fn story(incident: &Incident) -> String {
    let Incident { id, began, cause, seconds, down_seconds, phases, .. } = incident;
    let row = |phase: &drover_model::Phase| {
        [cell(word(&phase.name)), cell(render::seconds(phase.seconds)), cell(&phase.ended_by)]
    };
    format!(
        "{FAINT}{}{FAINT:#}  incident {id}: {}\nDown for {}, and not whole for {}{}.\n{}\n",
        render::time(*began),
        printable(cause),
        render::seconds(*down_seconds),
        render::seconds(*seconds),
        if incident.over { "" } else { " so far" },
        table(["PHASE", "TOOK", "THEN"], phases.iter().map(row)),
    )
}

pub async fn incidents(
    session: &Session,
    IncidentArgs { service, since, open }: IncidentArgs,
) -> Result<(), Error> {
    let query = IncidentQuery { service, since, open };
    let mut all: Vec<Incident> = session.fetch(&Call::get(INCIDENTS, &query)).await?;
    all.reverse();
    // A deleted service may have incidents, but a misspelt name should not look like good news.
    if let Some(service) = query.service.as_ref().filter(|_| all.is_empty()) {
        service_status(session, service).await?;
    }
    session.out.show(&all, || match query.service {
        _ if all.is_empty() => "There are no incidents.\n".into(),
        Some(_) => all.iter().map(story).collect(),
        None => groups(&all),
    });
    Ok(())
}
