//! Writes a device's files for `drbdadm`, which the kernel runs when a primary loses its peer.

use std::fs::{self, File};
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use drover_model::Failure;

use super::device::{Device, REPORT_COMMAND};
use crate::driver::volume::{draft_of, publish};
use crate::failure::{OrFail, hard};
use crate::os::launch::clean_command;

const FOLDER: &str = "/etc/drbd.d";
/// The exit code by which a `fence-peer` handler says that the peer is now known to be outdated.
const PEER_IS_OUTDATED: u8 = 4;
/// Lets a copy come up, and connect to nothing, while its peer has no address.
const UNCONNECTED: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2))];

fn path(device: Device, extension: &str) -> PathBuf {
    Path::new(FOLDER).join(device.name()).with_added_extension(extension)
}

/// Returns whether the resource's settings have changed.
pub fn write(device: Device, data: &Path, metadata: &Path, secret: &str) -> Result<bool, Failure> {
    if !Path::new(FOLDER).is_dir() {
        return Err(hard(format!("there is no {FOLDER}; install drbd-utils")));
    }
    replace(&path(device, "fence-peer"), &handler(device)?)?;
    replace(&path(device, "res"), &resource(device, data, metadata, secret)?)
}

pub fn remove(device: Device) {
    for extension in ["res", "fence-peer"] {
        let _ = fs::remove_file(path(device, extension));
    }
}

/// Validation keeps quotes out of the paths and the secret.
fn resource(device: Device, data: &Path, metadata: &Path, secret: &str) -> Result<String, Failure> {
    let mirror = device.mirror()?;
    let [own, peer] = mirror.addresses.unwrap_or(UNCONNECTED).map(|address| {
        let family = if address.is_ipv4() { "ipv4" } else { "ipv6" };
        format!("{family} {}", SocketAddr::new(address, device.port))
    });
    // `drbdadm` finds its own section by the kernel's name for the host, and any other is the peer's.
    let system = rustix::system::uname();
    let node = system.nodename().to_string_lossy();
    let (name, minor, volume) = (device.name(), device.port, device.volume);
    let handler = path(device, "fence-peer");
    let [data, metadata, handler] = [data, metadata, &handler].map(Path::display);
    // By DRBD's defaults a resync under load slows to 250 KiB/s, and nothing can fail over meanwhile.
    let most = mirror.resync_rate >> 10;
    let least = most / 3;
    Ok(format!(
        r#"# Drover writes this file for the volume {volume}.
resource {name} {{
    device minor {minor};
    disk "{data}";
    meta-disk "{metadata}";
    disk {{
        fencing resource-and-stonith; on-io-error detach;
        c-max-rate {most}K; c-min-rate {least}K; resync-rate {least}K; c-fill-target 1M;
    }}
    net {{ protocol C; allow-two-primaries no; cram-hmac-alg sha256; shared-secret "{secret}"; }}
    handlers {{ fence-peer "/bin/sh {handler}"; }}
    on {node:?} {{ address {own}; }}
    on drover-peer {{ address {peer}; }}
}}
"#
    ))
}

/// A script that has the cluster record this copy as the only current one. Writes wait for it.
fn handler(device: Device) -> Result<String, Failure> {
    let site = device.context.site;
    let report = device.report_of([site.host.clone()].into(), None)?;
    let program = clean_command("drover").get_program().to_string_lossy().into_owned();
    let folder = site.state_dir.as_ref().ok_or_else(|| hard("there is no daemon to report to"))?;
    let words = [&*program, "--dir", &folder.to_string_lossy(), REPORT_COMMAND, &report];
    let command = shlex::try_join(words).or_cannot("quote the handler's command")?;
    Ok(format!("{command} || exit 1\nexit {PEER_IS_OUTDATED}\n"))
}

/// A file that a power cut has torn would break `drbdadm` for every resource of the host.
fn replace(path: &Path, text: &str) -> Result<bool, Failure> {
    if fs::read_to_string(path).is_ok_and(|found| found == text) {
        return Ok(false);
    }
    let draft = draft_of(path);
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .or_cannot(format_args!("write {}", draft.display()))?;
    publish(&draft, path).map(|()| true)
}
