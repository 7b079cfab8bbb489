//! Lays out a daemon's folders, and finds an OSD's disks. This runs before each start and reload.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::drover::Drover;
use crate::errors::{Result, cannot, failed};
use crate::host::{label, make_folder, partition, read, unmount_tmpfs, write_private};
use crate::install::Install;
use crate::render::{NOBODY, SELF_SIGNED};
use crate::state::{Daemon, Osd};

pub fn prepare(drover: &Drover, daemon: &Daemon) -> Result {
    let folder = daemon.folder();
    let data = daemon.data.display().to_string();
    make_folder(&data)?;
    match &*daemon.kind {
        "container" | "haproxy" => return Ok(()),
        _ if !daemon.is_ceph() => {
            if daemon.kind == "grafana" {
                sign_certificate(daemon)?;
            }
            return Install::default()
                .tool(&["chown", "-R", &format!("{NOBODY}:{NOBODY}"), &folder, &data])
                .map(drop);
        }
        "mgr" if daemon.install.image().is_none() => link_modules(daemon)?,
        "nfs" if !daemon.is_alive() => join_grace(daemon)?,
        "iscsi" => configure_iscsi(&folder)?,
        _ => {}
    }
    if let Some(osd) = daemon.osd.as_ref().filter(|_| !daemon.is_alive()) {
        activate(drover, daemon, osd)?;
    }
    ["/run/ceph", "/var/lib/ceph/crash/posted"].iter().try_for_each(make_folder)?;
    // An image has its own number for the user `ceph`.
    let own = ["chown", "-R", "ceph:ceph", &folder, &data, "/run/ceph", "/var/lib/ceph/crash"];
    // A running daemon creates and deletes files in its store, so only its run folder is chowned.
    daemon.install.tool(&own[..if daemon.is_alive() { 4 } else { own.len() }]).map(drop)
}

/// Makes the certificate that Grafana serves if its spec gives none. It outlasts restarts.
fn sign_certificate(daemon: &Daemon) -> Result {
    let path = daemon.data.join(SELF_SIGNED);
    if path.exists() {
        return Ok(());
    }
    let names = [daemon.host.to_string()]
        .into_iter()
        .chain(daemon.address.map(|address| address.to_string()));
    let made = rcgen::generate_simple_self_signed(names.collect::<Vec<_>>())
        .map_err(cannot("make a certificate"))?;
    write_private(path, &(made.cert.pem() + &made.signing_key.serialize_pem()))
}

fn link(target: &Path, at: &Path) -> Result {
    let _ = fs::remove_file(at);
    symlink(target, at).map_err(cannot(format!("make {}", at.display())))
}

fn link_modules(daemon: &Daemon) -> Result {
    let theirs = format!("{}/share/ceph/mgr", daemon.install);
    let ours = Path::new(&daemon.folder()).join("modules");
    for module in fs::read_dir(&theirs).map_err(cannot(format!("read {theirs}")))?.flatten() {
        let at = ours.join(module.file_name());
        if module.file_name() != "drover" && fs::read_link(&at).ok() != Some(module.path()) {
            link(&module.path(), &at)?;
        }
    }
    Ok(())
}

/// Adds an NFS server to the shared grace database, without which it refuses to start.
fn join_grace(daemon: &Daemon) -> Result {
    let config = format!("{}/ceph.conf", daemon.folder());
    let node = format!("{}.{}", daemon.service, daemon.rank);
    let user = daemon.name();
    let namespace = daemon.service.trim_start_matches("nfs.");
    let tool = [
        "ganesha-rados-grace",
        "--cephconf",
        &config,
        "--userid",
        &user,
        "--pool",
        ".nfs",
        "--ns",
        namespace,
    ];
    let run = |verb| daemon.install.tool(&[&tool[..], &[verb, &node]].concat());
    run("member").or_else(|_| run("add")).map(drop)
}

fn configure_iscsi(folder: &str) -> Result {
    let file = |name: &str| read(format!("{folder}/{name}"));
    for name in ["iscsi-gateway.crt", "iscsi-gateway.key"] {
        file(name).map_or(Ok(()), |text| write_private(format!("/etc/ceph/{name}"), &text))?;
    }
    let password = file("iscsi.password").unwrap_or("admin".into()).replace('%', "%%");
    write_private(
        "/etc/ceph/iscsi-gateway.cfg",
        &format!("{}api_password = {password}\n", file("iscsi.head")?),
    )
}

fn activate(drover: &Drover, daemon: &Daemon, osd: &Osd) -> Result {
    let install = &daemon.install;
    if osd.lvm {
        // The marker of `noout` in this folder has to outlast a reboot.
        unmount_tmpfs(&daemon.data)?;
        let config = format!("{}/ceph.conf", daemon.folder());
        let words =
            ["ceph-volume", "lvm", "activate", "--no-systemd", "--no-tmpfs", &daemon.id, &osd.uuid];
        // For an encrypted OSD, Ceph 20 heeds `--no-tmpfs` only if the folder is a mount point.
        make_folder(&daemon.data)?;
        let data = daemon.data.display().to_string();
        let wrapper =
            ["unshare", "--mount", "sh", "-c", r#"mount --bind "$0" "$0" && exec "$@""#, &data];
        return install.run_under(&wrapper, 240, &[("CEPH_CONF", &config)], &words).map(drop);
    }
    let is_ours = |device: &Path| label(device).as_ref() == Some(&osd.uuid);
    for part in &osd.volumes {
        let at = daemon.data.join(&part.role);
        // Disks change their names between boots.
        if !is_ours(&at) {
            let disks = drover.disks(&daemon.host)?.into_iter();
            let mut devices = disks.map(|disk| (partition(&disk.path, part.partition), disk.id));
            let found =
                devices.find(|(device, id)| id.as_ref() == Some(&part.disk) && is_ours(device));
            let missing = || {
                failed(format!(
                    "the {} of {} is not on the disk {}",
                    part.role,
                    daemon.name(),
                    part.disk
                ))
            };
            link(&found.ok_or_else(missing)?.0, &at)?;
        }
        install.tool(&["chown", "--dereference", "ceph:ceph", &at.display().to_string()])?;
    }
    if !daemon.data.join("fsid").exists() {
        let data = daemon.data.display().to_string();
        let block = daemon.data.join("block").display().to_string();
        install.tool(&[
            "ceph-bluestore-tool",
            "prime-osd-dir",
            "--no-mon-config",
            "--dev",
            &block,
            "--path",
            &data,
        ])?;
    }
    Ok(())
}
