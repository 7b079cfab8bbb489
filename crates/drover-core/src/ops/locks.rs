//! Plans `drover lock`, which holds locks for another program.

use drover_model::{
    Change, ChangeKind, Claim, Error, ErrorKind, Lock, LockLevel, ServiceName, Span, SpecId, Step,
};

use crate::state::ClusterState;

pub fn hold(claims: &[Claim], least: Option<usize>, ttl: Span) -> Result<Step, Error> {
    let hosts = claims.iter().filter(|claim| claim.lock.level == LockLevel::Host).count();
    let why = match least {
        _ if !(1..=100).contains(&claims.len()) => "name 1 to 100 locks".into(),
        _ if !(Span::seconds(1)..=Span::seconds(3600)).contains(&ttl) => {
            "a lock's ttl is 1s to 1h".into()
        }
        Some(least) if !(1..=hosts).contains(&least) => {
            format!("{least} hosts are asked for, and {hosts} are named")
        }
        _ => return Ok(Step::Hold { ttl }),
    };
    Err(ErrorKind::BadInput.because(why))
}

/// Warns of a lock on an unknown host or service. That is no error, as it may be created later.
pub fn doubt(state: &ClusterState, Lock { level, name }: &Lock) -> Option<Change> {
    let known = state.specs.services.keys().map(ServiceName::as_str);
    let (spec, error) = match level {
        LockLevel::Host => (SpecId::Host(name.parse().ok()?), state.host_names().find(name).err()?),
        LockLevel::Service => {
            let unknown =
                name.parse().ok().filter(|service| !state.specs.services.contains_key(service))?;
            (SpecId::Service(unknown), Error::unknown("service", name, known))
        }
        _ => return None,
    };
    let effects = [error.message, error.help].into_iter().filter(|text| !text.is_empty()).collect();
    Some(Change { effects, ..Change::new(spec, ChangeKind::Keep) })
}
