//! `what-if`: has the daemon simulate the cluster, or hands some files to the simulator.

use drover_api::{Call, Suppose, WHAT_IF};
use drover_model::{listed, printable};
use drover_sim::{Forecast, Outlook, Subject, Supposition, what_if};

use crate::args::WhatIf;
use crate::out::{BAD, FAINT, Failure, cell, styled, table};
use crate::{Session, files, render};

pub async fn run(session: &Session, question: WhatIf) -> Result<(), Failure> {
    let WhatIf { files: paths, lose, cut, fail, faults, apply, vars } = question;
    let mut suppositions = Supposition::all(&lose, &cut, &fail, &faults)?;
    let apply = if apply.is_empty() { Vec::new() } else { files::load(&apply, &vars)?.specs };
    let forecast: Forecast = if paths.is_empty() {
        session
            .fetch_flat(&Call::post(WHAT_IF, &Suppose { lose, cut, fail, faults, apply }))
            .await?
    } else {
        suppositions.extend((!apply.is_empty()).then_some(Supposition::Apply(apply)));
        let loaded = files::load(&paths, &vars)?;
        files::warn_of_strays(session.out, &loaded.specs, "hosts without limits or fencing");
        Subject::of_files(loaded.specs.clone())
            .and_then(|subject| what_if(&subject, &suppositions))
            .map_err(|error| files::locate(&loaded, error.into()))?
    };
    session.out.show(&forecast, || text(&forecast));
    Ok(())
}

fn text(forecast: &Forecast) -> String {
    let row = |outlook: &Outlook| {
        let downtime = match outlook.downtime_seconds {
            Some(0.0) => cell("none"),
            Some(seconds) => cell(format!("{seconds:.1}s")),
            None => styled("stays down", BAD),
        };
        [
            cell(&outlook.name),
            render::state(outlook.state),
            cell(listed(outlook.hosts.iter().map(|host| {
                let is_primary = outlook.primary.as_ref() == Some(host);
                if is_primary { format!("{host} (primary)") } else { host.to_string() }
            }))),
            downtime,
            cell(&outlook.reason),
        ]
    };
    let timeline: String =
        forecast.timeline.iter().map(|entry| printable(&entry.to_string()) + "\n").collect();
    format!(
        "{FAINT}Simulated. `!` marks what is supposed, and `=` what the hosts would do.{FAINT:#}\n"
    ) + &timeline
        + "\n"
        + &table(
            ["SERVICE", "STATE", "HOSTS", "DOWNTIME", "WHY"],
            forecast.services.iter().map(row),
        )
        + &forecast
            .refusals
            .iter()
            .map(|why| format!("{BAD}Refused:{BAD:#} {}\n", printable(why)))
            .collect::<String>()
}
