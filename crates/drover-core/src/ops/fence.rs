//! Plans the fencing of a host by command.

use drover_model::{Error, HostName, HostState, Step};

use super::plan::{Plan, find_host, refused};
use crate::snapshot::Snapshot;

pub fn fence(snapshot: Snapshot<'_>, host: &HostName, confirm: bool) -> Result<Plan, Error> {
    find_host(snapshot, host)?;
    let methods = snapshot.power_methods(host).len() as u32;
    let by_hand = format!("switch it off yourself, then run `drover host fence {host} --confirm`");
    let step = match snapshot.host_state(host) {
        _ if confirm => Step::ConfirmOff { host: host.clone() },
        HostState::Fenced => Step::Fence { host: host.clone(), give_up_at: 0 },
        _ if methods == 0 => {
            return Err(refused(snapshot.why_unfenceable(host)).help(by_hand));
        }
        _ if !snapshot.can_spare(host) => {
            return Err(refused(format!("without {host} the store would lose its quorum"))
                .help("nothing was switched off"));
        }
        _ => Step::Fence {
            host: host.clone(),
            give_up_at: snapshot.state.fences.get(host).map_or(0, |fence| fence.failures) + methods,
        },
    };
    Ok(Plan { subject: host.to_string(), steps: vec![step], ..Plan::default() })
}
