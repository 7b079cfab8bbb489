//! Plans the fencing of a host by command.

use drover_model::{Error, HostName, HostState, Step};

use super::plan::{Plan, find_host, refused};
use crate::snapshot::World;

pub fn fence(world: World<'_>, host: &HostName, confirm: bool) -> Result<Plan, Error> {
    find_host(world, host)?;
    let (methods, by_hand) = (
        world.power_methods(host).len() as u32,
        format!("switch it off yourself, then run `drover host fence {host} --confirm`"),
    );
    let step = match world.state(host) {
        _ if confirm => Step::ConfirmOff { host: host.clone() },
        HostState::Fenced => Step::Fence { host: host.clone(), give_up_at: 0 },
        _ if methods == 0 => {
            return Err(refused(world.why_unfenceable(host)).help(by_hand));
        }
        _ if !world.can_spare(host) => {
            return Err(refused(format!("without {host} the store would lose its quorum"))
                .help("nothing was switched off"));
        }
        _ => Step::Fence {
            host: host.clone(),
            give_up_at: world.view.fences.get(host).map_or(0, |fence| fence.failures) + methods,
        },
    };
    Ok(Plan { subject: host.to_string(), steps: vec![step], ..Plan::default() })
}
