//! One finding on each topic that concerns a host in its role.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::thread;
use std::time::Duration;

use drover_model::CheckGrade::{Fail, Warn};
use drover_model::{CheckGrade, CheckTopic, HostFinding, HostNeeds, Peer, Program, Role, listed};

use crate::{has_program, is_installed};

/// In seconds. It leaves room for the time that a request takes to arrive.
const TOLERATED_SKEW: u64 = 5;
const DIALLING: Duration = Duration::from_secs(3);
const TIME_SERVICES: [&str; 3] = ["chronyd", "ntpd", "/lib/systemd/systemd-timesyncd"];

/// What is well, or else what is not.
type Look = Result<String, Lack>;

struct Lack {
    grade: CheckGrade,
    text: String,
    remedy: String,
    preparable: bool,
}

fn lack(grade: CheckGrade, text: impl Into<String>, remedy: impl Into<String>) -> Look {
    Err(Lack { grade, text: text.into(), remedy: remedy.into(), preparable: false })
}

fn uninstalled(grade: CheckGrade, text: impl Into<String>, what: &str) -> Look {
    let remedy = format!("`drover host prepare` installs {what}");
    Err(Lack { grade, text: text.into(), remedy, preparable: true })
}

/// This host's clock is `ahead` of the asker's by that many seconds.
pub fn all(needs: &HostNeeds, ahead: i64) -> Vec<HostFinding> {
    let serves = needs.role != Role::Witness;
    let votes = needs.role.votes();
    let has_time_service = TIME_SERVICES.into_iter().any(is_installed);
    let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let looks = [
        (CheckTopic::Clock, Some(clock(ahead, is_synchronised(), has_time_service))),
        (CheckTopic::Name, Some(name(needs.name.as_str(), &hostname))),
        (CheckTopic::Ports, Some(ports(needs))),
        (CheckTopic::Etcd, needs.etcd.then(etcd)),
        (CheckTopic::Engine, serves.then(engine)),
        (CheckTopic::ResourceAgents, serves.then(|| resource_agents(needs))),
        (CheckTopic::FenceAgents, votes.then(|| fence_agents(needs))),
        (CheckTopic::Programs, serves.then(|| programs(needs))),
        (CheckTopic::Watchdog, serves.then(|| watchdog(needs))),
    ];
    let finding = |(topic, look): (_, Option<Look>)| {
        Some(match look? {
            Ok(text) => {
                let remedy = String::new();
                HostFinding { topic, grade: CheckGrade::Ok, text, remedy, preparable: false }
            }
            Err(Lack { grade, text, remedy, preparable }) => {
                HostFinding { topic, grade, text, remedy, preparable }
            }
        })
    };
    looks.into_iter().filter_map(finding).collect()
}

#[allow(unsafe_code)]
fn is_synchronised() -> bool {
    // SAFETY: zeroes make a valid `timex`, and with no mode set the call only reads.
    let state = unsafe { libc::adjtimex(&mut std::mem::zeroed()) };
    !matches!(state, -1 | libc::TIME_ERROR)
}

fn clock(ahead: i64, is_synchronised: bool, has_time_service: bool) -> Look {
    let text = match ahead.unsigned_abs() {
        0..=TOLERATED_SKEW if is_synchronised => return Ok("it is synchronised".into()),
        0..=TOLERATED_SKEW => "it is not synchronised".to_owned(),
        skew if ahead > 0 => format!("it is {skew}s ahead of the host that asked"),
        skew => format!("it is {skew}s behind the host that asked"),
    };
    if has_time_service {
        lack(Warn, text, "see that the time service runs and reaches its servers")
    } else {
        uninstalled(Warn, text, "chrony")
    }
}

fn name(name: &str, hostname: &str) -> Look {
    if name.split('.').next() == Some("localhost") {
        lack(Warn, "it has no name of its own", "set its hostname, or give it a --name")
    } else if name == hostname {
        Ok(format!("it is {name}"))
    } else {
        let text = format!("it calls itself {hostname}, and some resource agents go by that");
        lack(Warn, text, format!("set its hostname to {name}"))
    }
}

fn ports(needs: &HostNeeds) -> Look {
    for address in &needs.listen {
        if let Err(error) = TcpListener::bind(address) {
            let remedy = "end what listens there, or choose another --port or --address";
            return lack(Fail, format!("it cannot listen on {address}: {error}"), remedy);
        }
    }
    let answers = |peer: &Peer| {
        peer.sockets().any(|address| TcpStream::connect_timeout(&address, DIALLING).is_ok())
    };
    let silent: Vec<_> = thread::scope(|scope| {
        let dial = |peer| scope.spawn(move || (!answers(peer)).then_some(peer));
        let dials: Vec<_> = needs.controls.iter().map(dial).collect();
        dials.into_iter().filter_map(|handle| handle.join().ok()?).collect()
    });
    if !silent.is_empty() {
        let grade = if silent.len() == needs.controls.len() { Fail } else { Warn };
        let silent =
            listed(silent.iter().map(|peer| format!("{} on port {}", peer.name, peer.port)));
        let remedy = "see that the daemon runs there, and that no firewall is in the way";
        return lack(grade, format!("it cannot reach {silent}"), remedy);
    }
    Ok(match (&needs.listen[..], &needs.controls[..]) {
        ([], []) => "it has no other control host to reach".into(),
        ([], _) => "it reaches the control hosts".into(),
        (free, _) => format!("it can listen on {}", listed(free)),
    })
}

fn etcd() -> Look {
    if is_installed("etcd") {
        Ok("etcd is installed".into())
    } else {
        uninstalled(Fail, "etcd is missing, and a control host runs it", "etcd")
    }
}

fn engine() -> Look {
    match ["podman", "docker"].into_iter().find(|text| is_installed(text)) {
        Some(engine) => Ok(format!("{engine} is installed")),
        None => uninstalled(Warn, "it has no container engine", "podman"),
    }
}

fn resource_agents(needs: &HostNeeds) -> Look {
    let named =
        needs.programs.iter().filter(|program| !has_program(program)).filter_map(|program| {
            match program {
                Program::Ocf(agent) => Some(agent.as_str()),
                Program::Command(_) => None,
            }
        });
    let missing = listed(named);
    if !has_program(&Program::Ocf("heartbeat:Dummy".into())) {
        uninstalled(Warn, "it lacks the standard resource agents", "them")
    } else if missing.is_empty() {
        Ok("they are installed".into())
    } else {
        let text = format!("it lacks {missing}, so some services cannot run here");
        lack(Warn, text, "put them under /usr/lib/ocf/resource.d")
    }
}

fn fence_agents(needs: &HostNeeds) -> Look {
    let missing: Vec<_> =
        needs.fence_agents.iter().filter(|fence_agent| !is_installed(fence_agent)).collect();
    let text = format!("it lacks {}, so some hosts cannot be fenced from here", listed(&missing));
    if missing.iter().any(|text| !text.contains('/')) {
        uninstalled(Fail, text, "the standard fence agents")
    } else if !missing.is_empty() {
        lack(Fail, text, "copy them here")
    } else if needs.fence_agents.is_empty() && !is_installed("fence_ipmilan") {
        uninstalled(Warn, "it lacks the standard fence agents", "them")
    } else {
        Ok("they are installed".into())
    }
}

fn programs(needs: &HostNeeds) -> Look {
    let named = needs.programs.iter().filter_map(|program| match program {
        Program::Command(command) => (!is_installed(command)).then_some(command),
        Program::Ocf(_) => None,
    });
    match listed(named) {
        missing if missing.is_empty() => Ok("it has all that the services run".into()),
        missing => {
            let text = format!("it lacks {missing}, so some services cannot run here");
            lack(Warn, text, "install them, if those services are meant for this host")
        }
    }
}

fn watchdog(needs: &HostNeeds) -> Look {
    let device = needs.watchdog.as_deref().unwrap_or(Path::new("/dev/watchdog"));
    let shown = device.display();
    let load = "load the board's watchdog driver, or else softdog";
    if device.exists() {
        Ok(format!("{shown} exists"))
    } else if needs.watchdog.is_some() {
        lack(Fail, format!("its spec names {shown}, which does not exist"), load)
    } else if needs.fenced {
        Ok("it has none, and is fenced by other means".into())
    } else {
        let remedy = format!("give its Host spec a fence device; or {load}");
        lack(Warn, "it has neither a watchdog nor a fence device", remedy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_must_be_both_synchronised_and_close() {
        let said = |look: Look| look.map_err(|lack| (lack.text, lack.preparable));
        assert!(clock(-5, true, false).is_ok());
        assert_eq!(said(clock(0, false, false)), Err(("it is not synchronised".into(), true)));
        let behind = "it is 90s behind the host that asked";
        assert_eq!(said(clock(-90, true, true)), Err((behind.into(), false)));
    }
}
