//! Plans the admission of a new host.

use drover_model::{Error, OperationKind, Peer, Role};

use super::plan::{Plan, PlanContext, refused};
use crate::protocol::{Key, Member, Record};
use crate::snapshot::Snapshot;

pub fn join(
    snapshot: Snapshot<'_>,
    plan_context: PlanContext,
    digest: &str,
    peer: &Peer,
) -> Result<Plan, Error> {
    let state = snapshot.state;
    let name = &peer.name;
    let role: Role = match state.invitations.get(digest) {
        Some(invitation) if invitation.expires > plan_context.wall => invitation.role,
        _ => {
            return Err(refused("the token has been used or has expired")
                .help("run `drover token` for a new one"));
        }
    };
    let spent = (Key::Invitation(digest.to_owned()), None);
    if state.jobs.running().any(|job| job.operation == OperationKind::KeysRotate) {
        return Err(refused("the cluster is rotating its keys").help("the token is still good"));
    } else if let Some(member) = state.host(name).filter(|member| member.peer.id == peer.id) {
        // The host is a member that has been away and needs new certificates.
        return if member.role.votes() && !role.votes() {
            Err(refused(format!("{name} is a control host"))
                .help("run `drover token --role control`"))
        } else {
            Ok(Plan { subject: name.to_string(), writes: vec![spent], ..Plan::default() })
        };
    }
    let shares_address = |other: &Peer| {
        other.port == peer.port && other.addresses.iter().any(|a| peer.addresses.contains(a))
    };
    // A host whose daemon never ran holds nothing, and may be joined again.
    if let Some((other, _)) =
        state.hosts().find(|(other, member)| *other == name || shares_address(&member.peer))
    {
        let what = if other == name { "name" } else { "address" };
        return Err(refused(format!("{other} is already a member with that {what}"))
            .help("the token is still good"));
    }
    if state.specs.hosts.get(name).is_some_and(|spec| spec.agentless) {
        return Err(refused(format!("{name} is an agentless host")).help("the token is still good"));
    }
    if let Some(other) =
        state.host_names().candidates(name.as_str()).iter().find(|host| **host != name)
    {
        let help = if state.members.contains_key(other) {
            "if it is another machine, give it a name that differs".to_owned()
        } else {
            format!("join with `--name {other}`, as its Host spec has it")
        };
        return Err(refused(format!("{name} and {other} would be two hosts of one name"))
            .help(help + "; the token is still good"));
    }
    let member = Member::new(peer.clone(), role);
    let writes = vec![spent, (Key::Member(name.clone()), Some(Record::Member(member)))];
    Ok(Plan { subject: name.to_string(), writes, ..Plan::default() })
}
