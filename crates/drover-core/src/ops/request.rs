//! Turns each kind of submission into a plan, or says why it is refused.

use drover_model::{
    Authorship, Claim, Error, ErrorCode, ErrorKind, Freeze, Operation, Setting, SpecId, Step,
    Submission,
};
use jiff::Timestamp;

use super::apply::Revised;
use super::edit::Edit;
use super::fence::fence;
use super::formats::ensure_readable;
use super::freeze::freeze;
use super::join::join;
use super::locks::{doubt, hold};
use super::plan::{Plan, PlanContext, refused};
use super::reseed::reseed;
use super::services::{self, Target};
use super::{
    catch_up, cluster, delete, disks, hosts, machines, moves, owners, procedure, rename, rollback,
    rolling, volumes,
};
use crate::protocol::{Invitation, Key, Record};
use crate::snapshot::Snapshot;

/// Plans a submission. `held` lists the job's locks, if it has any yet.
pub fn plan(
    snapshot: Snapshot<'_>,
    plan_context: PlanContext,
    submission: &Submission,
    held: &[Claim],
) -> Result<Plan, Error> {
    let on = |service| Target::of(snapshot, service);
    let specs = &*snapshot.state.specs;
    let by = Authorship {
        operation: submission.operation.kind(),
        who: submission.who.clone(),
        why: submission.options.why.clone(),
        time: plan_context.wall,
    };
    let only = |steps| Ok(Plan { steps, ..Plan::default() });
    ensure_readable(snapshot, submission)?;
    for (id, wanted) in &submission.options.versions {
        let mut id: SpecId = id.parse().map_err(|why| ErrorKind::BadInput.because(why))?;
        if let SpecId::Host(host) = &mut id
            && !specs.hosts.contains_key(host)
        {
            snapshot.state.host_names().respell([host])?;
        }
        if specs.get(&id).map(|spec| spec.version()).unwrap_or_default() != *wanted {
            let help = format!("nothing was changed; `drover export {id}` shows it as it is now");
            return Err(refused(format!("{id} has changed since it was read"))
                .code(ErrorCode::VersionChanged)
                .help(help));
        }
    }
    match &submission.operation {
        _ if let Some(steps) = catch_up::plan_catch_up(snapshot) => only(steps),
        Operation::Apply { specs: put, ownership } => {
            let mut edit = Edit::apply(specs, put.clone());
            if let Some(ownership) = ownership {
                edit.owners = owners::claimed(snapshot.state, put, ownership)?;
                edit.remove = ownership.prune.clone();
            }
            delete::plan(snapshot, edit, by)
        }
        Operation::Delete { specs } => {
            delete::plan(snapshot, Edit::new(Vec::new(), specs.clone()), by)
        }
        Operation::Scale { service, replicas, purge } => on(service)?.scale(*replicas, *purge, by),
        Operation::Planner(entry) => {
            Revised::plan(snapshot, machines::edit(snapshot.state, entry)?, by)
        }
        Operation::Rebalance { steps } => only(moves::rebalance(snapshot, steps)?),
        Operation::Roll { services } => only(services::roll(snapshot, services)?),
        Operation::Rollback { service, to } => rollback::rollback(snapshot, service, *to, by),
        Operation::Reimage(reimage) => on(&reimage.service)?.reimage(reimage, by),
        Operation::Upgrade { services } => only(services::upgrade(snapshot, services)?),
        Operation::RollingHostOp { hosts, host_op } => {
            rolling::plan_rolling_op(snapshot, hosts, host_op)
        }
        Operation::HostOp { hosts, host_op } => {
            rolling::plan_host_op(snapshot, hosts, host_op, held)
        }
        Operation::Procedure(asked) => only(procedure::plan_procedure(snapshot, asked)?),
        Operation::Disk { host, task } => disks::plan(snapshot, host, task),
        Operation::Lock { claims, least, ttl } => {
            let steps = vec![hold(claims, *least, *ttl)?];
            let changes =
                claims.iter().filter_map(|claim| doubt(snapshot.state, &claim.lock)).collect();
            Ok(Plan { changes, steps, ..Plan::default() })
        }
        Operation::Queue { state } => only(vec![Step::Queue { state: *state }]),
        Operation::Steer { .. } | Operation::Retry { .. } => {
            Err(refused("the request of this job is no longer stored"))
        }
        Operation::Start { service } | Operation::StartToInspect { service } => {
            on(service)?.start()
        }
        Operation::Stop { service } => on(service)?.stop(Setting::Stopped),
        Operation::Shutdown { service } => on(service)?.stop(Setting::Shutdown),
        Operation::Restart { service } => on(service)?.restart(None),
        Operation::RestartInstance { service, instance } => on(service)?.restart(Some(*instance)),
        Operation::Resource { service, instance, ask } => on(service)?.ask(*instance, ask),
        Operation::Rename { service, to } => rename::plan(snapshot, service, to),
        Operation::Provision { service } => on(service)?.provision(),
        Operation::Unprovision { services } => services::unprovision(snapshot, services, false),
        Operation::Purge { services } => services::unprovision(snapshot, services, true),
        Operation::Abort { service } => Ok(on(service)?.abort()),
        Operation::Freeze { service } => Ok(on(service)?.only_set(Setting::Frozen)),
        Operation::Thaw { service } => Ok(on(service)?.only_set(Setting::Thawed)),
        Operation::Clear { service } => Ok(on(service)?.clear()),
        Operation::FreezeScope { scope, why, lasting } => {
            let until = lasting
                .map(|span| plan_context.wall.saturating_add(span.0).unwrap_or(Timestamp::MAX));
            freeze(
                snapshot,
                scope,
                Some(Freeze { who: submission.who.clone(), why: why.clone(), until }),
            )
        }
        Operation::ThawScope { scope } => freeze(snapshot, scope, None),
        Operation::Move { service, from, to, force } => {
            on(service)?.relocate(from.as_ref(), to.as_ref(), *force)
        }
        Operation::Evacuate { service, host } => on(service)?.evacuate(host),
        Operation::Reseed { service, host } => reseed(on(service)?, host),
        Operation::Place { service, hosts } => on(service)?.place(hosts),
        Operation::Disqualify { service, host, why } => on(service)?.disqualify(host, why),
        Operation::HandOver { host } => moves::hand_over(snapshot, host),
        Operation::Attribute { .. } | Operation::Copies(_) => {
            Err(refused("this is written without a job"))
        }
        Operation::Snapshot { id, action } => volumes::plan_snapshot(snapshot, id, *action),
        Operation::Fence { host, confirm } => fence(snapshot, host, *confirm),
        Operation::EndHold => only(vec![Step::EndHold]),
        Operation::SuspendLeases { suspend } => {
            only(vec![Step::SuspendLeases { suspend: *suspend }, Step::AwaitLeases])
        }
        Operation::Invite { role, .. } if role.votes() && !plan_context.shared_store => {
            let why = "this cluster keeps its state in an embedded store, which one control host alone can hold";
            Err(refused(why).help("use `--role agent`, or run `drover cluster move-store` first"))
        }
        Operation::Invite { digest, role, expires } => {
            let invitation = Record::Invitation(Invitation { role: *role, expires: *expires });
            let writes = vec![(Key::Invitation(digest.clone()), Some(invitation))];
            Ok(Plan { subject: drover_model::word(role), writes, ..Plan::default() })
        }
        Operation::Join { digest, peer } => join(snapshot, plan_context, digest, peer),
        Operation::Host { host, change } => hosts::change(snapshot, plan_context, host, change, by),
        Operation::Rotate { keys, force } => cluster::rotate(snapshot, *keys, *force),
        Operation::Install { digest, from, force } => {
            cluster::install(snapshot, digest, from, *force)
        }
        Operation::MoveStore => cluster::move_store(snapshot, plan_context),
    }
}
