//! A temporary folder with hosts in it, and the means to run commands against them.
//!
//! Each daemon runs under `drover machine`, which ends all below it when its stdin closes. So no
//! process outlives a test, however the test ends.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

const DEADLINE: Duration = Duration::from_secs(60);

pub fn poll<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        match look() {
            None if began.elapsed() < DEADLINE => std::thread::sleep(Duration::from_millis(20)),
            found => return found,
        }
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    assert!(poll(|| holds().then_some(())).is_some(), "gave up waiting until {what}");
}

/// Asserts that the text has each part, in this order.
#[track_caller]
pub fn tells(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else {
            panic!("`{part}` is missing or out of order in:\n{text}")
        };
        rest = after;
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// A zombie has no command line, and so counts as gone.
pub fn is_alive(pid: u32) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty())
}

pub fn has_etcd() -> bool {
    has_program("etcd")
}

pub fn has_program(name: &str) -> bool {
    has(name, Command::new(name).arg("--version").output().is_ok())
}

/// Says so if a test is skipped for the lack of something.
pub fn has(what: &str, found: bool) -> bool {
    if !found {
        let must_run = std::env::var("DROVER_TEST_NO_SKIP").is_ok_and(|value| value == "1");
        assert!(!must_run, "it needs {what}");
        // The test runner would hide `eprintln!`.
        let _ = writeln!(std::io::stderr(), "skipped: it needs {what}");
    }
    found
}

pub struct Site {
    folder: TempDir,
    /// Three octets of loopback that no other test uses, so that its ports stay free.
    network: String,
    pub port: u16,
    pub program: RefCell<PathBuf>,
    machines: RefCell<Vec<(PathBuf, Child)>>,
}

impl Site {
    pub fn new() -> Self {
        static SITES: AtomicU8 = AtomicU8::new(0);
        let number = SITES.fetch_add(1, Ordering::Relaxed);
        let network = format!("127.{}.{number}", 1 + std::process::id() % 250);
        let is_free = |port| TcpListener::bind((format!("{network}.1"), port)).is_ok();
        let port = (17420..30000).find(|&port| (port..port + 3).all(is_free)).unwrap();
        let program = RefCell::new(env!("CARGO_BIN_EXE_drover").into());
        let site = Self {
            folder: TempDir::new().unwrap(),
            network,
            port,
            program,
            machines: RefCell::default(),
        };
        site.write("serve.sh", include_str!("serve.sh"));
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Writes a script that runs in the site's folder, and gives its command as YAML.
    ///
    /// In it, `drover` is the program, and `await FILE` waits until that file exists.
    pub fn script(&self, name: &str, body: &str) -> String {
        let folder = self.folder.path();
        let program = self.program.borrow();
        let text = format!(
            "cd {folder:?} || exit
drover() {{ {program:?} \"$@\"; }}
await() {{ until [ -e \"$1\" ]; do [ -e serve.sh ] && sleep 0.02 || exit; done; }}
{body}\n"
        );
        self.write(name, &text);
        format!("[sh, {:?}]", self.path(name))
    }

    /// The lines that were added to the file since the last call.
    pub fn take(&self, name: &str) -> Vec<String> {
        let lines = self.read(name).lines().map(str::to_owned).collect();
        self.write(name, "");
        lines
    }

    #[track_caller]
    pub fn until_exists(&self, name: &str) {
        until(&format!("{name} exists"), || self.path(name).exists());
    }

    pub fn address(&self, number: u8) -> String {
        format!("{}.{number}", self.network)
    }

    /// The flags with which `init` or `join` makes the host `h{number}`.
    pub fn identity(&self, number: u8) -> String {
        format!("--name h{number} --address {} --port {}", self.address(number), self.port)
    }

    /// A state folder, which need not exist.
    pub fn host(&self, folder: &str) -> Host<'_> {
        Host { site: self, dir: self.path(folder) }
    }

    /// Starts a cluster of `h1`, with a `fail_after` that no load can reach.
    pub fn found(&self, flags: &str) -> Host<'_> {
        let host = self.host("h1");
        host.ok(&format!("init {} --fail-after 30s {flags}", self.identity(1)));
        host.start_daemon();
        host.until_up("h1");
        host
    }

    pub fn join(&self, number: u8, role: &str) -> Host<'_> {
        let name = format!("h{number}");
        let founder = self.host("h1");
        let host = self.host(&name);
        let token = founder.ok(&format!("token --role {role}"));
        host.ok(&format!("join {token} {}", self.identity(number)));
        host.start_daemon();
        host.until_up(&name);
        host
    }

    /// A spec that runs `serve.sh`. It ends in its list of resources, so that more can follow.
    pub fn service(&self, name: &str, keys: &str) -> String {
        let script = self.path("serve.sh");
        format!(
            "---\nkind: Service\nname: {name}\n{keys}\nresources:
- name: main
  process: {{command: [sh, {script:?}]}}
  check: {{exec: [sh, {script:?}, check]}}
  restarts: 1\n"
        )
    }

    /// The starts and stops since the last call.
    pub fn journal(&self) -> Vec<String> {
        self.take("journal")
    }

    /// The process of `SERVICE@HOST`, if it runs.
    pub fn pid(&self, instance: &str) -> Option<u32> {
        self.read(&format!("{instance}.pid")).trim().parse().ok().filter(|&pid| is_alive(pid))
    }

    /// The command lines that name this site's folder: daemons, guards, etcd and services.
    pub fn processes(&self) -> Vec<String> {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let lines =
            entries.filter_map(|entry| fs::read_to_string(entry.path().join("cmdline")).ok());
        lines.filter(|line| line.contains(self.folder.path().to_str().unwrap())).collect()
    }

    fn unplug(&self, which: impl Fn(&Path) -> bool) {
        let mut machines = self.machines.borrow_mut();
        let mut unplugged: Vec<_> = machines.extract_if(.., |(dir, _)| which(dir)).collect();
        unplugged.iter_mut().for_each(|(_, machine)| drop(machine.stdin.take()));
        unplugged.iter_mut().for_each(|(_, machine)| drop(machine.wait()));
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.unplug(|_| true);
        // The machines of a killed `run` end by themselves, and write to the folder until then.
        poll(|| self.processes().is_empty().then_some(()));
        for host in ["h1", "h2", "h3"].iter().filter(|_| std::thread::panicking()) {
            let log = self.read(&format!("{host}/daemon.log"));
            let lines: Vec<_> = log.lines().collect();
            lines[lines.len().saturating_sub(20)..]
                .iter()
                .for_each(|text| eprintln!("{host}: {text}"));
        }
    }
}

pub struct Host<'a> {
    site: &'a Site,
    pub dir: PathBuf,
}

impl Host<'_> {
    /// The line is split at white space, and its paths are relative to the site.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&*self.site.program.borrow());
        command.args(line.split_whitespace()).current_dir(self.site.folder.path());
        command.env("DROVER_DIR", &self.dir).env_remove("CLICOLOR_FORCE");
        command.envs(Some(("OCF_ROOT", self.site.path("ocf"))).filter(|entry| entry.1.exists()));
        let path = std::env::var("PATH").unwrap_or_default();
        command.env("PATH", format!("{}:{path}", self.site.path("bin").display()));
        command
    }

    pub fn spawn(&self, line: &str) -> Running {
        Running::new(self.command(line), "")
    }

    #[track_caller]
    pub fn feed(&self, code: i32, line: &str, input: &str) -> String {
        Running::new(self.command(line), input).exits(code)
    }

    #[track_caller]
    pub fn exits(&self, code: i32, line: &str) -> String {
        self.feed(code, line, "")
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.exits(0, line)
    }

    #[track_caller]
    pub fn apply(&self, specs: &str) -> String {
        self.feed(0, "apply -f -", specs)
    }

    /// Insists that stdout is exactly one JSON value.
    #[track_caller]
    pub fn json_exits(&self, code: i32, line: &str) -> Value {
        let mut running = self.spawn(&format!("--json {line}"));
        running.exits(code);
        let value = serde_json::from_str(&running.stdout());
        assert!(value.is_ok(), "`{line}` printed no single JSON value:\n{}", running.stdout());
        value.unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.json_exits(0, line)
    }

    /// Submits a change, and gives the number of its job.
    #[track_caller]
    pub fn detach(&self, line: &str) -> String {
        self.json(&format!("{line} --detach"))["job"]["id"].as_str().unwrap().to_owned()
    }

    /// The hosts on which the service is up, in order.
    pub fn hosts_of(&self, service: &str) -> Vec<String> {
        let instances = self.json(&format!("ps {service}"));
        let up = instances.as_array().unwrap().iter().filter(|value| value["state"] == "up");
        let mut hosts: Vec<_> =
            up.map(|value| value["host"].as_str().unwrap().to_owned()).collect();
        hosts.sort();
        hosts
    }

    /// Null while no daemon answers.
    pub fn status(&self) -> Value {
        let output = self.command("status --json").output().unwrap();
        if output.status.success() {
            serde_json::from_slice(&output.stdout).unwrap()
        } else {
            Value::Null
        }
    }

    #[track_caller]
    pub fn until_up(&self, name: &str) {
        until(&format!("{name} is up"), || {
            let status = self.status();
            let mut hosts = status["hosts"].as_array().into_iter().flatten();
            status["cluster"]["quorum"] == true
                && hosts.any(|host| host["name"] == name && host["state"] == "up")
        });
    }

    /// The boot is always the same, so a later daemon adopts what an earlier one started.
    pub fn start_daemon(&self) {
        self.boot("only");
    }

    pub fn boot(&self, id: &str) {
        let mut command = self.command(&format!("machine --boot {id}"));
        let machine = command.stdin(Stdio::piped()).spawn().unwrap();
        self.site.machines.borrow_mut().push((self.dir.clone(), machine));
    }

    pub fn stop_daemon(&self) {
        let pid = self.pid("daemon").unwrap();
        signal(pid, Signal::TERM);
        until("the daemon has stopped", || !is_alive(pid));
    }

    pub fn restart_daemon(&self) {
        self.stop_daemon();
        self.start_daemon();
        self.until_up(self.dir.file_name().unwrap().to_str().unwrap());
    }

    pub fn power_off(&self) {
        self.site.unplug(|dir| dir == self.dir);
    }

    /// The process of the `daemon` or the `guard`, if it runs.
    pub fn pid(&self, kind: &str) -> Option<u32> {
        let text = fs::read_to_string(self.dir.join(format!("{kind}.pid"))).ok()?;
        text.trim().parse().ok().filter(|&pid| is_alive(pid))
    }
}

/// A process whose output can be read at any time. Dropping it kills it.
pub struct Running {
    child: Child,
    command: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn new(mut command: Command, input: &str) -> Self {
        let mut stdin: File = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdin(stdin).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().unwrap(), command: format!("{command:?}"), stdout, stderr }
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    /// Its stdout, then its stderr.
    pub fn output(&self) -> String {
        self.stdout() + &String::from_utf8_lossy(&fs::read(&self.stderr).unwrap())
    }

    pub fn signal(&self, which: Signal) {
        signal(self.child.id(), which);
    }

    #[track_caller]
    pub fn until_it_prints(&self, text: &str) {
        poll(|| self.output().contains(text).then_some(()));
        tells(&self.output(), &[text]);
    }

    #[track_caller]
    pub fn exits(&mut self, code: i32) -> String {
        let ended = poll(|| self.child.try_wait().unwrap()).and_then(|status| status.code());
        assert_eq!(ended, Some(code), "{}\n{}", self.command, self.output());
        self.output()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
