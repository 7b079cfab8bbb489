//! `drill`: a job that has a host fenced, and compares what follows with what was predicted.
//!
//! The job may wait days for its window, so its one step predicts only then. That step submits a
//! child, which fences and compares. The prediction is stored in the child's step, where it outlasts
//! the host that made it.

use std::collections::BTreeMap;

use drover_api::{
    Call, INCIDENTS, IncidentQuery, JOBS, Listed, PROVE, SPECS, STATUS, Suppose, WHAT_IF, WithStale,
};
use drover_model::{
    Error, ErrorKind, HostName, HostNames, HostState, Incident, InstanceRole, NOT_YET, Operation,
    Procedure, ProcedureStep, Receipt, ServiceName, Span, Spec, Specs, State, Status, Submission,
    listed,
};
use drover_sim::{Forecast, Inquiry, Outlook, Scope, Verdict};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::args::{At, Drill, How};
use crate::out::Failure;
use crate::{Session, change};

/// A downtime may exceed its prediction by this share of it, or by this many seconds.
const TOLERANCE: (f64, f64) = (0.2, 0.5);
/// How long beyond twice the predicted time a service may take before the drill gives it up.
const PATIENCE: f64 = 60.0;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    Predict(HostName),
    Fence(HostName),
    Compare { since: Timestamp, predictions: Vec<Prediction> },
}

#[derive(Serialize, Deserialize)]
struct Prediction {
    service: ServiceName,
    hosts: Vec<HostName>,
    primary: Option<HostName>,
    downtime_seconds: f64,
}

impl Step {
    /// The step, to run on a control host other than the one that loses power.
    fn in_job(self, title: String, status: &Status, victim: &HostName) -> ProcedureStep {
        let hosts = status.hosts.iter().filter(|host| host.role.votes() && host.name != *victim);
        ProcedureStep {
            title,
            hosts: hosts.map(|host| host.name.clone()).collect(),
            command: vec!["drover".into(), "drill-step".into(), json!(self).to_string()],
            secrets: BTreeMap::new(),
            timeout: Span::seconds(300),
            deadline: None,
            optional: false,
        }
    }
}

fn refused(why: impl ToString) -> Error {
    ErrorKind::Refused.because(why)
}

async fn status(session: &Session) -> Result<Status, Error> {
    let status: Status = session.client.call(&Call::get(STATUS, &())).await?;
    if status.stale {
        Err(ErrorKind::Unavailable.because("the cluster has no quorum"))
    } else {
        Ok(status)
    }
}

async fn specs(session: &Session) -> Result<Specs, Error> {
    Ok(session.fetch::<Vec<Spec>>(&Call::get(SPECS, &())).await?.into_iter().collect())
}

pub async fn submit(session: &Session, Drill { host, mut how }: Drill) -> Result<(), Failure> {
    if matches!(how.at, Some(At::Time(_))) {
        return Err(ErrorKind::BadInput
            .because("a drill waits for a maintenance window, and for no other time")
            .into());
    }
    let status = status(session).await?;
    let host = HostNames::from_iter(status.hosts.iter().map(|host| &host.name))
        .find(host.as_str())?
        .clone();
    let specs = specs(session).await?;
    let windows = specs.windows(None);
    if windows.is_empty() {
        return Err(refused("a drill runs only in a maintenance window, and the cluster has none")
            .help("add `maintenance_windows` to the Cluster spec")
            .into());
    }
    let predictions = predict(session, &status, &host).await?;
    if !session.out.json {
        session.out.show(&(), || {
            predictions
                .iter()
                .map(|prediction| format!("Expected: {}.\n", prediction.describe()))
                .collect()
        });
    }
    let is_open = windows.iter().any(|window| window.open_since(Timestamp::now()).is_some());
    if how.asks_first() {
        let when = if is_open { "now" } else { "in the next maintenance window" };
        change::ask(&format!("Cut the power of {host} {when}, with all that runs on it?"))?;
    }
    let step =
        Step::Predict(host.clone()).in_job(format!("drill the loss of {host}"), &status, &host);
    let procedure =
        Procedure { title: format!("drill {host}"), lock: "drill".into(), steps: vec![step] };
    how.at = Some(At::Window);
    // A job that waits for a time is not followed, unless it has a timeout.
    how.timeout = how.timeout.or(is_open.then_some(Span::seconds(3600)));
    change::change_with(
        session,
        Operation::Procedure(procedure),
        how,
        json!({"predictions": predictions}),
    )
    .await
}

/// What would become of the services on the host. It refuses unless the drill is safe now.
async fn predict(
    session: &Session,
    status: &Status,
    host: &HostName,
) -> Result<Vec<Prediction>, Error> {
    let fence = Operation::Fence { host: host.clone(), confirm: false };
    let dry_run = How { dry_run: true, ..How::default() };
    change::submit(session, fence, &dry_run).await.map_err(|error| {
        error.help("nothing was switched off; a drill needs a host that can be spared, and a device that cuts its power")
    })?;
    if let Some(absent) =
        status.hosts.iter().find(|other| other.state != HostState::Up && other.cordon.is_none())
    {
        return Err(refused(format!("{} is not up, so this is no time for a drill", absent.name)));
    }
    let suppose = async |fault: String| {
        let question = Suppose { faults: vec![fault], ..Suppose::default() };
        session.fetch_flat::<Forecast>(&Call::post(WHAT_IF, &question)).await
    };
    let forecast = suppose(format!("drill={host}")).await?;
    let is_on_host = |name: &ServiceName| {
        let mut services = status.services.iter().filter(|service| service.name == *name);
        services.any(|service| {
            service
                .instances
                .iter()
                .any(|instance| instance.host.as_ref() == Some(host) && instance.epoch.is_some())
        })
    };
    let runs = |name: &ServiceName| {
        status.services.iter().any(|service| {
            service.name == *name
                && service.instances.iter().any(|instance| instance.epoch.is_some())
        })
    };
    let concerned = |outlook: &Outlook| {
        is_on_host(&outlook.name) || (runs(&outlook.name) && outlook.downtime_seconds != Some(0.0))
    };
    let concerned: Vec<_> = forecast.services.into_iter().filter(concerned).collect();
    let inquiry = Inquiry { scope: Scope::Required, mend: false, ..Inquiry::default() };
    let WithStale::<Verdict> { value: verdict, .. } =
        session.client.call(&Call::post(PROVE, &inquiry)).await?;
    let help = "nothing was switched off; `drover prove` has the rest";
    if !verdict.complete {
        return Err(refused("`prove` did not finish in its time").help(help));
    }
    let for_good = suppose(format!("crash={host}")).await?;
    let specs = specs(session).await?;
    let mut predictions = Vec::new();
    for Outlook { name, hosts, primary, reason, downtime_seconds, .. } in concerned {
        // The host may never come back, which only a service that need not survive that may bear.
        let is_stranded = for_good
            .services
            .iter()
            .any(|other| other.name == name && other.downtime_seconds.is_none());
        let must_survive =
            specs.services.get(&name).is_some_and(|spec| !specs.must_survive(spec).is_empty());
        let finding = verdict.findings.iter().find(|finding| {
            finding.service == name && ["", "host", "crash"].contains(&finding.fault.as_str())
        });
        let why = match (finding, downtime_seconds) {
            (Some(finding), _) => format!(
                "`prove` expects {name} not to survive if {}: {}",
                finding.when, finding.cause
            ),
            (None, None) => format!("{name} would stay down: {reason}"),
            _ if is_stranded && must_survive => {
                format!("{name} would stay down if {host} did not come back")
            }
            _ if status
                .services
                .iter()
                .any(|service| service.name == name && service.state != State::Up) =>
            {
                format!("{name} is not up")
            }
            (None, Some(downtime_seconds)) => {
                predictions.push(Prediction { service: name, hosts, primary, downtime_seconds });
                continue;
            }
        };
        return Err(refused(why).help(help));
    }
    Ok(predictions)
}

fn describe(hosts: &[HostName], primary: Option<&HostName>, downtime: f64) -> String {
    let primary = primary.map(|host| format!(" with its primary on {host}")).unwrap_or_default();
    format!("on {}{primary} after {downtime:.1}s down", listed(hosts))
}

impl Prediction {
    fn describe(&self) -> String {
        format!(
            "{} {}",
            self.service,
            describe(&self.hosts, self.primary.as_ref(), self.downtime_seconds)
        )
    }
}

/// Runs one step of the job. What it prints becomes a note there.
pub async fn take_step(session: &Session, step: &str) -> Result<(), Failure> {
    let step = serde_json::from_str(step).map_err(|error| ErrorKind::BadInput.because(error))?;
    let said = match step {
        Step::Predict(host) => begin(session, host).await,
        Step::Fence(host) => submit_once(session, Operation::Fence { host, confirm: false })
            .await
            .map(|()| String::new()),
        Step::Compare { since, predictions } => compare(session, since, &predictions).await,
    };
    match said {
        Ok(said) => session.out.show(&(), || said),
        Err(error) => {
            session.out.note(&error.message);
            std::process::exit(if error.kind == ErrorKind::Unavailable { NOT_YET } else { 1 });
        }
    }
    Ok(())
}

/// Submits a child of this step's job. A step may run again, so its key is the job's own.
async fn submit_once(session: &Session, operation: Operation) -> Result<(), Error> {
    let options = How::default().options();
    let key = format!("drill/{}", listed(options.parent));
    let submission = Submission { options, ..Submission::new(key, String::new(), operation) };
    match session.client.call::<Receipt>(&Call::post(JOBS, &submission)).await {
        Err(error) if error.code != Some(drover_model::ErrorCode::KeyReused) => Err(error),
        _ => Ok(()),
    }
}

async fn begin(session: &Session, host: HostName) -> Result<String, Error> {
    let status = status(session).await?;
    let predictions = predict(session, &status, &host).await?;
    let specs = specs(session).await?;
    let since = Timestamp::now();
    if let Some(closed) =
        predictions.iter().find(|prediction| !specs.is_in_window(&prediction.service, since))
    {
        return Err(refused(format!("the maintenance window of {} is not open", closed.service)));
    }
    let steps = vec![
        Step::Fence(host.clone()).in_job(format!("cut the power of {host}"), &status, &host),
        Step::Compare { since, predictions }.in_job(
            "confirm the prediction".into(),
            &status,
            &host,
        ),
    ];
    let procedure = Procedure { title: format!("drill {host}"), lock: "drill".into(), steps };
    submit_once(session, Operation::Procedure(procedure)).await.map(|()| String::new())
}

async fn compare(
    session: &Session,
    since: Timestamp,
    predictions: &[Prediction],
) -> Result<String, Error> {
    let status = status(session).await?;
    let longest =
        predictions.iter().map(|prediction| prediction.downtime_seconds).fold(0.0, f64::max);
    let is_overdue =
        Timestamp::now().duration_since(since).as_secs_f64() > 2.0 * longest + PATIENCE;
    let mut lines = Vec::new();
    let mut has_held = true;
    for prediction in predictions {
        let name = &prediction.service;
        let query = IncidentQuery { service: Some(name.clone()), since: Some(since), open: false };
        let incidents: Listed<Incident> =
            session.client.call(&Call::get(INCIDENTS, &query)).await?;
        let incidents = incidents.value.iter();
        let downtime = incidents.clone().fold(0.0, |sum, incident| sum + incident.down_seconds);
        let service = status.services.iter().filter(|service| service.name == *name);
        let up = service
            .flat_map(|service| &service.instances)
            .filter(|instance| instance.state == State::Up);
        let primary = up
            .clone()
            .find(|instance| instance.role == Some(InstanceRole::Primary))
            .and_then(|instance| instance.host.as_ref());
        let [mut hosts, mut expected] =
            [up.filter_map(|instance| instance.host.clone()).collect(), prediction.hosts.clone()];
        hosts.sort();
        expected.sort();
        if !is_overdue
            && (hosts.len() < expected.len()
                || incidents.into_iter().any(|incident| incident.down_since.is_some()))
        {
            return Err(ErrorKind::Unavailable.because(format!("{name} is not back yet")));
        }
        let is_in_time = downtime - prediction.downtime_seconds
            <= f64::max(prediction.downtime_seconds * TOLERANCE.0, TOLERANCE.1);
        has_held &= hosts == expected && primary == prediction.primary.as_ref() && is_in_time;
        let came = if hosts.is_empty() {
            "stayed down".to_owned()
        } else {
            format!("came {}", describe(&hosts, primary, downtime))
        };
        lines.push(format!("expected {}, and it {came}", prediction.describe()));
    }
    let said = if lines.is_empty() { "no service ran there".to_owned() } else { lines.join("; ") };
    if has_held { Ok(said) } else { Err(ErrorKind::Failed.because(said)) }
}
