//! A daemon that is killed while it writes, whose disk is full, or whose files are damaged.
//!
//! `DROVER_TEST_ROUNDS` raises the number of seeds that a test tries.

use std::fs;
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use oorandom::Rand32;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::harness::*;

fn seeds(usual: u64) -> Range<u64> {
    let asked = std::env::var("DROVER_TEST_ROUNDS").map_or(0, |text| text.parse::<u64>().unwrap());
    0..usual.max(asked)
}

/// Writes the file `name`: three configs, which together take more than one write to the store.
fn write_batch(site: &Site, name: &str, version: u64) {
    let data = format!("{{version: {version}, filler: {}}}", "x".repeat(120_000));
    let part = |n: u8| format!("---\n{{kind: Config, name: {name}-{n}, data: {data}}}\n");
    site.write(name, &[1, 2, 3].map(part).concat());
}

/// The stored version of a batch, on which all its parts must agree.
#[track_caller]
fn version_of(host: &Host, name: &str) -> u64 {
    let export = host.json("export");
    let versions = [1, 2, 3].map(|n| {
        let part = format!("{name}-{n}");
        let spec = export.as_array().unwrap().iter().find(|value| value["name"] == part)?;
        spec["data"]["version"].as_str()?.parse::<u64>().ok()
    });
    assert_eq!(versions, [versions[0]; 3], "{name} is half applied");
    versions[0].expect("the batch is gone")
}

#[test]
fn a_kill_loses_no_acknowledged_change_and_halves_none() {
    let site = Site::new();
    let h1 = site.found("");
    let names = ["left", "right"];
    let apply = |name: &str, version: u64| {
        write_batch(&site, name, version);
        let mut command = h1.command(&format!("apply -f {name}"));
        command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    let is_acknowledged = |mut apply: Child| apply.wait().unwrap().success();
    let began = Instant::now();
    assert_eq!(names.map(|name| apply(name, 0)).map(is_acknowledged), [true; 2]);
    // The kills are spread over the time that the applies take on this machine.
    let usual = began.elapsed();
    let mut stored = [0; 2];

    for seed in seeds(5) {
        let version = seed + 1;
        let daemon = h1.pid("daemon").unwrap();
        let applies = names.map(|name| apply(name, version));
        std::thread::sleep(usual.mul_f32(0.4 + Rand32::new(seed).rand_float()));
        signal(daemon, Signal::KILL);
        h1.power_off();
        h1.start_daemon();
        h1.until_up("h1");
        for ((name, apply), stored) in names.into_iter().zip(applies).zip(&mut stored) {
            let least = if is_acknowledged(apply) { version } else { *stored };
            *stored = version_of(&h1, name);
            assert!(*stored >= least, "seed {seed}: {name} fell from {least} to {stored}");
        }
    }
}

/// A small tmpfs in a mount namespace of its own, which ends with the holder's stdin.
struct Disk {
    holder: Child,
    _point: TempDir,
}

impl Disk {
    const BYTES: usize = 16 << 20;

    fn new() -> Self {
        let script = format!(
            r#"mount -t tmpfs -o size={} tmpfs "$0"; cd "$0"; echo; read never"#,
            Self::BYTES
        );
        let point = TempDir::new().unwrap();
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", &script]).arg(point.path());
        let holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut disk = Self { holder, _point: point };
        disk.holder.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        disk
    }

    /// It leads there from outside the namespace too.
    fn path(&self, name: &str) -> String {
        format!("/proc/{}/cwd/{name}", self.holder.id())
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // Waiting closes its stdin first.
        let _ = self.holder.wait();
    }
}

#[test]
fn a_full_disk_refuses_changes_and_disturbs_no_service() {
    let unshared = Command::new("unshare").args(["--mount", "true"]).output();
    if !has("root", unshared.is_ok_and(|output| output.status.success())) {
        return;
    }
    let disk = Disk::new();
    let site = Site::new();
    let h1 = site.host(&disk.path("h1"));
    h1.ok("init --name h1 --fail-after 30s");
    h1.start_daemon();
    h1.until_up("h1");
    h1.apply(&site.service("db", ""));
    // So that a change gives up sooner.
    h1.apply("{kind: Cluster, fail_after: 2s}");
    let pids = || [site.pid("db@h1").unwrap(), h1.pid("daemon").unwrap()];
    let before = pids();

    let filled = fs::write(disk.path("ballast"), vec![1; Disk::BYTES]);
    assert_eq!(filled.unwrap_err().kind(), ErrorKind::StorageFull);
    write_batch(&site, "batch", 1);
    let refusal = h1.exits(3, "apply -f batch");
    tells(&refusal, &["takes no write", "No space left", "drover job ls"]);
    assert!(!refusal.contains("quorum"), "{refusal}");
    tells(&h1.ok("status"), &["db", "cannot write the store", "No space left"]);

    fs::remove_file(disk.path("ballast")).unwrap();
    write_batch(&site, "batch", 2);
    until("a change is taken", || h1.command("apply -f batch").output().unwrap().status.success());
    until("the warning ends", || !h1.ok("status").contains("cannot write the store"));
    assert_eq!(pids(), before);
    assert_eq!(site.journal(), ["start db@h1"]);

    h1.power_off();
    h1.boot("second");
    h1.until_up("h1");
    assert_eq!(version_of(&h1, "batch"), 2);
}

#[derive(Clone, Copy, Debug)]
enum Damage {
    Truncate,
    ZeroPage,
    FlipBytes,
    Remove,
}

impl Damage {
    const ALL: [Self; 4] = [Self::Truncate, Self::ZeroPage, Self::FlipBytes, Self::Remove];

    fn inflict(self, path: &Path, seed: u64) {
        const PAGE: usize = 4096;
        let mut bytes = fs::read(path).unwrap();
        let mut random = Rand32::new(seed);
        // Much of a store is zeros that nothing reads.
        let used = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at] != 0));
        let mut place = || used[random.rand_range(0..used.len() as u32) as usize];
        match self {
            Self::Truncate => bytes.truncate(place()),
            Self::ZeroPage => bytes.chunks_mut(PAGE).nth(place() / PAGE).unwrap().fill(0),
            Self::FlipBytes => (0..4).for_each(|_| bytes[place()] ^= 0xff),
            Self::Remove => return fs::remove_file(path).unwrap(),
        }
        fs::write(path, bytes).unwrap();
    }
}

/// Damages each file in turn, in a copy of a state folder that a power cut has left.
fn damage_is_harmless_or_named_and_restored(files: &[&str], seeds: Range<u64>) {
    let site = Site::new();
    let h1 = site.found("");
    let config = |name: &str| format!("{{kind: Config, name: {name}, data: {{a: b}}}}");
    h1.apply(&config("early"));
    h1.ok("backup saved");
    let saved = h1.ok("export");
    h1.apply(&config("late"));
    let latest = h1.ok("export");
    h1.power_off();
    fs::remove_file(h1.dir.join("daemon.log")).unwrap();
    fs::rename(&h1.dir, site.path("whole")).unwrap();

    let try_with = |file: &str, damage: Damage, seed: u64| {
        eprintln!("trying {damage:?} on {file}, with seed {seed}");
        let mut copy = Command::new("cp");
        copy.arg("-a").arg(site.path("whole")).arg(&h1.dir);
        Running::new(copy, "").exits(0);
        damage.inflict(&h1.dir.join(file), seed);
        h1.start_daemon();
        let name = spoken_name(file);
        let log = || site.read("h1/daemon.log");
        let is_named = || {
            log()
                .split_once("error: ")
                .is_some_and(|entry| entry.1.contains(file) || entry.1.contains(name))
        };
        until("the daemon runs or names the damage", || {
            assert!(!log().contains("panicked"));
            is_named() || h1.status()["cluster"]["quorum"] == true
        });

        if is_named() {
            until("the remedy is given", || log().contains("help: ") || file == "store.redb");
            h1.power_off();
            let mut restore = "restore saved --key whole/tls/secrets.key --yes".to_owned();
            if file == "host.json" {
                if h1.dir.join(file).exists() {
                    tells(&h1.exits(1, &restore), &[file, "remove that file", "--name"]);
                    fs::remove_file(h1.dir.join(file)).unwrap();
                }
                restore = format!("{restore} {}", site.identity(1));
            }
            h1.ok(&restore);
            h1.boot("second");
        }
        h1.until_up("h1");
        assert_eq!(&h1.ok("export"), if is_named() { &saved } else { &latest });
        h1.apply(&config("next"));
        h1.power_off();
        fs::remove_dir_all(&h1.dir).unwrap();
    };
    for seed in seeds {
        let damages = Damage::ALL.into_iter().cycle().skip(seed as usize);
        files.iter().zip(damages).for_each(|(file, damage)| try_with(file, damage, seed));
    }
}

/// What an error may say in place of the file's path.
fn spoken_name(file: &str) -> &str {
    match file {
        "host.json" => "holds no host",
        _ => file,
    }
}

#[test]
fn a_damaged_store_loses_nothing_unnoticed() {
    damage_is_harmless_or_named_and_restored(&["store.redb"], seeds(12));
}

#[test]
fn no_other_damaged_file_loses_anything_unnoticed() {
    let files = [
        "host.json",
        "roster.json",
        "run/only/agent.json",
        "tls/ca.key",
        "tls/ca.pem",
        "tls/host.key",
        "tls/host.pem",
        "tls/secrets.key",
    ];
    damage_is_harmless_or_named_and_restored(&files, seeds(2));
}

#[test]
fn a_damaged_authority_is_named_stops_no_service_and_can_be_replaced() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&site.service("db", ""));
    // A sound key, but another's, passes every parser.
    for damage in ["cut short".to_owned(), site.read("h1/tls/host.key")] {
        h1.stop_daemon();
        site.write("h1/daemon.log", "");
        site.write("h1/tls/ca.key", &damage);
        h1.start_daemon();
        h1.until_up("h1");
        let said = ["tls/ca.key is damaged", "drover cluster rotate ca"];
        until("the log names it", || site.read("h1/daemon.log").contains(said[0]));
        tells(&h1.exits(3, "doctor"), &said);
        tells(&h1.exits(1, "backup saved"), &said);
    }
    h1.ok("cluster rotate ca");
    assert!(!h1.exits(3, "doctor").contains("damaged"));
    h1.ok("backup saved");
    assert_eq!(site.journal(), ["start db@h1"]);
}

#[test]
fn a_certificate_with_one_wrong_letter_is_named() {
    let site = Site::new();
    let h1 = site.found("");
    let mut text = site.read("h1/tls/host.pem");
    // This lies in the signature, which no parser looks into.
    let at = text.find("-----END").unwrap() - 12;
    let at = at - usize::from(&text[at..=at] == "\n");
    text.replace_range(at..=at, if &text[at..=at] == "A" { "B" } else { "A" });
    site.write("h1/tls/host.pem", &text);
    tells(&h1.exits(3, "doctor"), &["tls/host.pem is damaged", "drover host rejoin"]);
}

#[test]
fn a_host_whose_name_has_changed_on_disk_does_not_start() {
    let site = Site::new();
    let h1 = site.found("");
    h1.power_off();
    let file = h1.dir.join("host.json");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("\"h1\"", "\"h3\"")).unwrap();
    tells(&h1.exits(1, "daemon"), &["host.json names another host than tls/host.pem"]);
}
