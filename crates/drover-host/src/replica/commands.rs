//! Replication through a resource's own `commands`.

use drover_model::{Commands, CopyReport, Failure, Position, Severity};
use serde::Deserialize;

use super::{Followed, Replica};
use crate::failure::{fatal, hard};
use crate::resource::{Context, Launch, run_command};

const DIVERGED: i32 = 3;
const NEEDS_SEED: i32 = 4;
/// `EX_TEMPFAIL`: the primary does not answer, which is no fault of this copy.
const TRY_AGAIN: i32 = 75;

/// What the `status` command prints.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Printed {
    role: Role,
    #[serde(default)]
    term: u64,
    offset: Option<u64>,
    #[serde(default)]
    following: bool,
    lag: Option<u64>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Role {
    Primary,
    Replica,
}

fn run(context: Context, key: &str, command: &Option<Vec<String>>) -> Result<(), Failure> {
    let words = command.as_ref().ok_or_else(|| hard(format!("it has no `{key}` command")))?;
    run_command(context, key, words).map_err(|failure| Failure {
        inconclusive: failure.inconclusive || failure.exit_code == Some(TRY_AGAIN),
        ..failure
    })
}

/// The context for a command that copies no whole database.
fn briefly(context: Context) -> Context {
    context.until(context.deadline.at_most(context.task.resource.timeout.start.0))
}

impl Replica for Commands {
    fn report(&self, context: Context) -> Result<CopyReport, Failure> {
        let context = briefly(context);
        let words = self.status.as_deref().unwrap_or_default();
        let finished = Launch::command(context, words)?.run(context)?;
        let text = finished.success(&context.task.secrets)?.stdout();
        let Printed { role, term, offset, following, lag } =
            serde_json::from_str(&text).map_err(|error| {
                fatal(format!("cannot read what its status command printed: {error}"))
            })?;
        Ok(CopyReport {
            position: offset.map(|offset| Position { term, offset }),
            is_primary: role == Role::Primary,
            is_following: following,
            lag,
            // Such a primary is never given a quorum to wait for.
            settled: context
                .task
                .replication()
                .and_then(|order| Some(order.quorum.as_ref()?.serial)),
            data_id: None,
        })
    }

    fn leave(&self, context: Context) -> Result<CopyReport, Failure> {
        run(briefly(context), "leave", &self.leave)?;
        self.report(context)
    }

    fn follow(&self, context: Context) -> Result<Followed, Failure> {
        match run(briefly(context), "follow", &self.follow) {
            Ok(()) => Ok(Followed::Yes),
            Err(Failure { exit_code: Some(DIVERGED), .. }) => Ok(Followed::Diverged),
            Err(Failure { exit_code: Some(NEEDS_SEED), .. }) => Ok(Followed::NeedsSeed),
            Err(failure) => Err(failure),
        }
    }

    fn rejoin(&self, context: Context) -> Result<(), Failure> {
        run(context, "rejoin", &self.rejoin)
    }

    fn seed(&self, context: Context) -> Result<(), Failure> {
        run(context, "seed", &self.seed)
            .map_err(|failure| Failure { severity: Severity::Hard, ..failure })
    }

    fn promote(&self, context: Context) -> Result<(), Failure> {
        run(briefly(context), "promote", &self.promote)
    }

    fn demote(&self, context: Context) -> Result<Option<Position>, Failure> {
        run(context, "demote", &self.demote)?;
        match self.report(context)? {
            report if report.is_primary => Err(Failure::new("it is still the primary")),
            report => Ok(report.position),
        }
    }
}
