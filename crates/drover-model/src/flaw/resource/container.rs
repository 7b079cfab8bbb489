//! Checks of a container: whatever its engine would read as something else.

use super::is_argument;
use super::program::{check_log, check_surroundings};
use crate::flaw::{At, Report, is_word};
use crate::{Container, Surroundings};

/// With these the container would outlive its client, or could not be found again.
const OUR_OPTIONS: [&str; 5] = ["--name", "--detach", "-d", "--restart", "--rm"];

pub(super) fn check(container: &Container, at: At, report: &mut Report) {
    let Container { image, env, user, dir, network, network_of, ports, .. } = container;
    if !is_argument(image) || image.contains(' ') {
        let help = "write one like docker.io/library/nginx:1.27";
        report.is_not(at.then(&"image"), image, "an image", help);
    }
    check_surroundings(
        Surroundings { env, user: user.as_deref(), dir: dir.as_deref() },
        at,
        report,
    );
    check_log(&container.log, at, report);
    let mounts = at.then(&"mounts");
    for (index, mount) in container.mounts.iter().enumerate() {
        for (key, path) in [("source", &mount.source), ("target", &mount.target)] {
            let text = path.to_string_lossy();
            if !path.is_absolute() || text.contains([',', '"', '\n', '\r']) {
                let help = "write an absolute path without commas or double quotes";
                report.is_not(mounts.then(&index).then(&key), &text, "a path to mount", help);
            }
        }
    }
    for (index, port) in ports.iter().enumerate().filter(|(_, port)| !is_port_pair(port)) {
        let help = "write one like \"8080:80\" or \"127.0.0.1:53:53/udp\"";
        report.is_not(at.then(&"ports").then(&index), port, "a pair of ports", help);
    }
    if let Some(network) = network.as_deref().filter(|network| !is_argument(network)) {
        let help = "write host, none, or a network of the engine";
        report.is_not(at.then(&"network"), network, "a network", help);
    }
    if network_of.is_some() && (network.is_some() || !ports.is_empty()) {
        let help = "give `network` and `ports` to that container";
        report.add(at.then(&"network_of"), "it shares another container's network", help);
    }
    for (index, argument) in container.args.iter().enumerate() {
        let option = argument.split('=').next().unwrap_or_default();
        if OUR_OPTIONS.contains(&option) {
            let message = format!("Drover decides on `{option}` itself");
            report.add(at.then(&"args").then(&index), message, "remove it");
        } else if !argument.starts_with('-') {
            let help = "join an option to its value, like --cap-add=NET_ADMIN";
            report.is_not(at.then(&"args").then(&index), argument, "an option", help);
        }
    }
}

fn is_port_pair(text: &str) -> bool {
    let (pair, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let is_number = |port: &str| port.parse().is_ok_and(|port: u16| port > 0);
    let is_port = |port: &&str| port.contains('{') || port.splitn(2, '-').all(is_number);
    pair.rsplit(':').take(2).filter(is_port).count() == 2
        && is_word(pair, ":.-_[]{}")
        && ["tcp", "udp", "sctp"].contains(&protocol)
}
