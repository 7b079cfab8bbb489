//! `prove`: has the leader try every fault on a copy of the cluster, or tries them here on some files.

use std::collections::BTreeMap;
use std::time::Instant;

use drover_api::{Call, PROVE, WithStale};
use drover_model::{ErrorKind, Operation, Span, Spec, listed, printable, to_yaml};
use drover_sim::{Covered, Finding, Inquiry, Scope, Subject, Verdict, prove};

use crate::args::{Only, Prove};
use crate::out::{BAD, FAINT, Failure, GOOD, cell, styled, table};
use crate::{Session, files, place, render};

const USUAL_RANDOM: Span = Span::seconds(2);
/// How long `plan` lets the simulator run.
const FOR_A_PLAN: Span = Span::seconds(10);
const MOST_SHOWN: usize = 10;

pub async fn run(session: &Session, asked: Prove) -> Result<(), Failure> {
    let (scope, random) = match asked.only {
        Some(Only::Required) => (Scope::Required, Span::seconds(0)),
        Some(Only::Singles) => (Scope::Singles, Span::seconds(0)),
        None => (Scope::Pairs, USUAL_RANDOM),
    };
    let random = asked.random.unwrap_or(random);
    let inquiry = Inquiry {
        scope,
        time_limit: asked.time_limit,
        random,
        seed: asked.seed,
        ..Inquiry::default()
    };
    if let Some(path) = asked.mends.as_ref().filter(|path| path.exists()) {
        return Err(ErrorKind::BadInput
            .because(format!("{} exists", path.display()))
            .help("name a new file")
            .into());
    }
    let verdict: Verdict = if asked.files.is_empty() {
        session.fetch_flat(&Call::post(PROVE, &inquiry)).await?
    } else {
        let loaded = files::load(&asked.files, &asked.vars)?;
        files::warn_of_strays(session.out, &loaded.specs, "hosts without limits or fencing");
        let began = Instant::now();
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Subject::of_files(loaded.specs.clone())
            .and_then(|subject| prove(&subject, &inquiry, threads, &|| began.elapsed()))
            .map_err(|error| files::locate(&loaded, error.into()))?
    };
    if let Some(path) = asked.mends.filter(|_| !verdict.mends.is_empty()) {
        let specs = verdict.mends.iter().flat_map(|mend| &mend.specs);
        let specs: BTreeMap<_, _> = specs.map(|spec| (spec.id(), spec.clone())).collect();
        files::write_new(&path, &to_yaml(&Vec::from_iter(specs.into_values())))?;
    }
    place::answer(session, verdict.sound, &verdict, || text(&verdict, asked.verbose))
}

/// What a service survives today, and would not after this apply.
pub async fn lost_by(session: &Session, operation: Operation) -> Vec<Finding> {
    let Operation::Apply { mut specs, ownership } = operation else { return Vec::new() };
    for spec in &mut specs {
        if let Spec::Secret(secret) = spec {
            secret.data.values_mut().for_each(|value| value.0 = Default::default());
        }
    }
    let delete = ownership.map(|ownership| ownership.prune).unwrap_or_default();
    let inquiry = Inquiry {
        scope: Scope::Required,
        time_limit: FOR_A_PLAN,
        mend: false,
        apply: specs,
        delete,
        ..Inquiry::default()
    };
    let unchecked = |why: &str| {
        session.out.note(format_args!(
            "{FAINT}What the services would survive was not checked: {}.{FAINT:#}",
            printable(why)
        ))
    };
    match session.client.call::<WithStale<Verdict>>(&Call::post(PROVE, &inquiry)).await {
        Ok(WithStale { value: verdict, .. }) => {
            if !verdict.complete {
                unchecked(&format!("it takes over {FOR_A_PLAN}"));
            }
            verdict.findings.into_iter().filter(|finding| finding.is_new).collect()
        }
        Err(error) => {
            unchecked(&error.message);
            Vec::new()
        }
    }
}

pub fn loss(Finding { service, fault, when, cause, .. }: &Finding) -> String {
    if fault.is_empty() {
        format!("after this change {service} would be down: {cause}")
    } else {
        format!("after this change {service} would no longer survive if {when}: {cause}")
    }
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

fn finding(verdict: &Verdict, finding: &Finding) -> String {
    let Finding { service, fault, when, cause, cases, story, mends, .. } = finding;
    let more =
        if *cases > 1 { format!(" (1 of {cases} cases of `{fault}`)") } else { String::new() };
    let mut text = if fault.is_empty() {
        format!("{BAD}{service} is down without any fault.{BAD:#}\n")
    } else {
        format!("{BAD}{service} does not survive{BAD:#} if {}{more}:\n", printable(when))
    };
    text.extend(story.iter().map(|entry| printable(&entry.to_string()) + "\n"));
    if story.last().is_none_or(|last| !last.text.ends_with(cause)) {
        text += &format!("  cause: {}\n", printable(cause));
    }
    text.extend(mends.iter().map(|index| {
        format!("  {GOOD}mend:{GOOD:#} {}\n", printable(&verdict.mends[*index].summary))
    }));
    if mends.is_empty() && verdict.mends_timed_out {
        text += "  mend: the time ran out before one was found; raise --time-limit\n";
    } else if mends.is_empty() {
        text += "  mend: none was found\n";
    }
    text + "\n"
}

fn coverage(verdict: &Verdict) -> String {
    let of = |is_it: fn(&Covered) -> bool, one: &str, many: &str| {
        let kinds = verdict.covered.iter().filter(|covered| is_it(covered));
        let (covered, cases) = kinds
            .fold((0, 0), |(covered, cases), kind| (covered + kind.covered, cases + kind.cases));
        match covered {
            _ if cases == 0 => None,
            covered if covered == cases => Some(counted(cases, one, many)),
            covered => Some(format!("only {covered} of {}", counted(cases, one, many))),
        }
    };
    let parts = [
        of(|kind| !kind.fault.contains(['+', ',']), "single fault", "single faults"),
        of(|kind| kind.fault.contains(','), "loss after a failover", "losses after a failover"),
        of(|kind| kind.fault.contains('+'), "pair", "pairs"),
    ];
    let mut text = match listed(parts.into_iter().flatten()) {
        parts if parts.is_empty() => "No such fault can happen here.".to_owned(),
        parts => format!("Covered {parts}."),
    };
    if verdict.histories > 0 {
        let histories = counted(verdict.histories as usize, "random history", "random histories");
        text += &format!(" Sampled {histories} from seed {}.", verdict.seed);
    }
    text + "\n"
}

fn details(verdict: &Verdict) -> String {
    let row = |covered: &Covered| {
        let cells = verdict.grid.iter().filter_map(|row| {
            Some((&row.service, row.cells.get(&covered.fault)?.downtime_seconds))
        });
        let down: Vec<_> = cells
            .clone()
            .filter(|(_, downtime)| downtime.is_none())
            .map(|(service, _)| service)
            .collect();
        let longest = cells.filter_map(|(_, downtime)| downtime).reduce(f64::max);
        let more =
            if down.len() > 3 { format!(" and {} more", down.len() - 3) } else { String::new() };
        [
            cell(&covered.fault),
            cell(covered.cases),
            cell(covered.covered),
            cell(covered.simulated),
            cell(longest.map(|seconds| format!("{seconds:.1}s")).unwrap_or_default()),
            styled(listed(down.iter().take(3)) + &more, BAD),
        ]
    };
    table(
        ["FAULT", "CASES", "COVERED", "SIMULATED", "LONGEST", "CAN STAY DOWN"],
        verdict.covered.iter().map(row),
    ) + "\n"
}

fn text(verdict: &Verdict, is_verbose: bool) -> String {
    let shown = verdict.findings.iter().take(if is_verbose { usize::MAX } else { MOST_SHOWN });
    let mut text: String = shown.map(|each| finding(verdict, each)).collect();
    if is_verbose {
        text += &details(verdict);
    } else if let Some(hidden) =
        verdict.findings.len().checked_sub(MOST_SHOWN).filter(|hidden| *hidden > 0)
    {
        text += &format!("--verbose shows {} more.\n", counted(hidden, "finding", "findings"));
    }
    text += &match &verdict.findings[..] {
        _ if verdict.sound && verdict.grid.is_empty() => {
            "No service runs, so there is nothing to survive.\n".to_owned()
        }
        _ if verdict.sound => format!("{GOOD}Each service survives what it must.{GOOD:#} "),
        [] => String::new(),
        all => format!("{}. ", counted(all.len(), "finding", "findings")),
    };
    text += &coverage(verdict);
    if !verdict.complete {
        text += &(render::warning(
            "the time ran out before all that must be survived was tried; raise --time-limit",
        ) + "\n");
    }
    text.extend(
        verdict
            .assumptions
            .iter()
            .map(|assumed| format!("{FAINT}Assumed that {}.{FAINT:#}\n", printable(assumed))),
    );
    text
}
