//! The steps of replication that are the same for every resource that reports its position.
//!
//! Invariant: a copy is promoted only if it still stands where it was elected, and data is replaced
//! only by a seed from the primary that the orders name.

mod commands;

use drover_model::{
    Action, CopyReport, Driver, Failure, Outcome, Part, Position, ReplicationOrder, Resource,
};

use crate::failure::{OrFail, fatal, hard};
use crate::resource::Context;

/// Marks that it has our leave to be the primary: from before a promotion until its demotion.
const MAY_BE_PRIMARY: &str = "may-be-primary";

/// How an attempt to follow the primary ended, if it did not fail.
#[derive(PartialEq)]
pub enum Followed {
    Yes,
    /// The copy holds writes that the primary lacks.
    Diverged,
    /// The copy has no data, or needs some that the primary no longer keeps.
    NeedsSeed,
}

/// One copy of a replicated resource. Each method may be repeated, and may be cut short.
pub trait Replica {
    fn report(&self, context: Context) -> Result<CopyReport, Failure>;

    /// Asked also of a copy that Drover did not start.
    fn is_primary(&self, context: Context) -> Result<bool, Failure> {
        Ok(self.report(context)?.is_primary)
    }

    /// Takes nothing more from any primary, and gives the position at which that leaves it.
    fn leave(&self, context: Context) -> Result<CopyReport, Failure>;

    fn follow(&self, context: Context) -> Result<Followed, Failure>;

    /// Undoes what has diverged from the primary.
    fn rejoin(&self, context: Context) -> Result<(), Failure>;

    fn seed(&self, context: Context) -> Result<(), Failure>;

    fn promote(&self, context: Context) -> Result<(), Failure>;

    /// Returns the position of its last write, if that is known.
    fn demote(&self, context: Context) -> Result<Option<Position>, Failure>;
}

pub fn of(resource: &Resource) -> Option<&dyn Replica> {
    match &resource.driver {
        Driver::Postgres(postgres) => Some(&**postgres),
        _ if resource.reports_position() => Some(&*resource.commands),
        _ => None,
    }
}

pub fn order<'a>(context: Context<'a>) -> Result<&'a ReplicationOrder, Failure> {
    context.task.replication().ok_or_else(|| fatal("its orders say nothing of replication"))
}

/// Carries out a `Promote`, a `Leave`, a `Follow` or a `Seed`.
pub fn act(replica: &dyn Replica, context: Context) -> Result<Outcome, Failure> {
    match context.task.action {
        Action::Leave => return leave(replica, context).map(|report| reported(report, None)),
        Action::Promote => promote(replica, context)?,
        _ if is_on_primarys_host(context) => {}
        Action::Seed => replica.seed(context).and_then(|()| follow_anew(replica, context))?,
        _ => follow(replica, context)?,
    }
    Ok(reported(replica.report(context)?, None))
}

fn reported(report: CopyReport, run: Option<Result<(), Failure>>) -> Outcome {
    Outcome::Reported { report: report.into(), run }
}

fn is_on_primarys_host(context: Context) -> bool {
    let primary = context.task.around.peers.as_ref().and_then(|peers| peers.primary.as_ref());
    primary == Some(&context.site.host)
}

fn leave(replica: &dyn Replica, context: Context) -> Result<CopyReport, Failure> {
    match replica.leave(context)? {
        report if report.is_primary => Err(Failure::new("it is a primary")),
        report if report.is_following => Err(Failure::new("it still follows a primary")),
        report => Ok(report),
    }
}

fn promote(replica: &dyn Replica, context: Context) -> Result<(), Failure> {
    if !replica.is_primary(context)? {
        // It may have restarted since the election, and lost what it held in memory.
        let position = leave(replica, context)?.position;
        if let Some(elected_at) = order(context)?.elected_at.filter(|at| Some(*at) > position) {
            return Err(Failure::new(format!("it was elected at {elected_at}, and has lost that")));
        }
    }
    context.state.mark(MAY_BE_PRIMARY).or_cannot("record the promotion")?;
    replica.promote(context)?;
    if replica.is_primary(context)? { Ok(()) } else { Err(Failure::new("it is still a replica")) }
}

fn follow(replica: &dyn Replica, context: Context) -> Result<(), Failure> {
    let mut followed = replica.follow(context)?;
    if followed == Followed::Diverged {
        context.log().note("this copy has diverged from the primary, and rejoins it");
        match replica.rejoin(context) {
            Ok(()) => followed = replica.follow(context)?,
            Err(why) if why.inconclusive => return Err(why),
            Err(why) => context.log().note(format_args!("cannot rejoin: {}", why.with_last_line())),
        }
    }
    if followed == Followed::Yes {
        return Ok(());
    }
    context.log().note("this copy is seeded from the primary");
    replica.seed(context)?;
    follow_anew(replica, context)
}

fn follow_anew(replica: &dyn Replica, context: Context) -> Result<(), Failure> {
    match replica.follow(context)? {
        Followed::Yes => Ok(()),
        _ => Err(hard("even a fresh copy cannot follow the primary")),
    }
}

pub fn demote(replica: &dyn Replica, context: Context) -> Result<Outcome, Failure> {
    let end = replica.demote(context)?;
    context.state.forget(MAY_BE_PRIMARY);
    Ok(end.map_or(Outcome::Down(None), Outcome::DemotedAt))
}

/// What a probe of a running copy comes to. The primary's part asks whether it is promoted.
pub fn probe(replica: &dyn Replica, context: Context) -> Result<Outcome, Failure> {
    let is_up = context.task.instance.part != Part::Primary || replica.is_primary(context)?;
    Ok(if is_up { Outcome::Up } else { Outcome::Down(None) })
}

/// What a check of a running copy comes to.
pub fn check(
    replica: &dyn Replica,
    context: Context,
    run: Option<Result<(), Failure>>,
) -> Result<Outcome, Failure> {
    let report = replica.report(context)?;
    let may_be_primary = context.state.has(MAY_BE_PRIMARY) || order(context)?.adopting;
    match (context.task.instance.part, report.is_primary) {
        (Part::Primary, false) => Ok(Outcome::Down(Some(Failure::new("it is no longer promoted")))),
        (Part::Main, true) if !may_be_primary => {
            Err(Failure::new("it is a primary, but Drover has not promoted it here"))
        }
        _ => Ok(reported(report, run)),
    }
}
