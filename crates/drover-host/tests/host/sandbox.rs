//! Runs each test in a process of its own and, given root, in namespaces of its own.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use drover_host::{Drivers, Site};
use drover_model::{Action, Around, Epoch, Failure, Outcome, SecretText, Secrets, Task};
use serde_json::Value;

use crate::cgroups::Cgroups;

const FOLDER: &str = "DROVER_TEST_FOLDER";
const UNDERSTUDY: &str = "DROVER_TEST_UNDERSTUDY";
const UNSHARE: [&str; 7] =
    ["unshare", "--pid", "--net", "--mount", "--ipc", "--kill-child", "--mount-proc"];
/// As pid 1 this shell also collects orphans.
const INIT: &str = r#"mount -t tmpfs run /run || exit; ip link set lo up; "$@"; exit $?"#;
pub const SECRET: &str = "hunter2";

pub struct Sandbox {
    pub folder: PathBuf,
    pub is_isolated: bool,
}

/// For a test that any user can run. Returns `None` in the outer process, once the test has passed.
pub fn anywhere() -> Option<Sandbox> {
    enter(None)
}

/// For a test that needs root, namespaces, and these programs or files.
pub fn isolated(needs: &[&str]) -> Option<Sandbox> {
    enter(Some(needs))
}

fn enter(needs: Option<&[&str]>) -> Option<Sandbox> {
    if let Some(folder) = env::var_os(FOLDER) {
        let is_isolated = std::os::unix::process::parent_id() == 1;
        return Some(Sandbox { folder: folder.into(), is_isolated });
    }
    let can_isolate = succeeds(&format!("{} true", UNSHARE.join(" ")));
    if let Some(needs) = needs {
        let is_missing = |need: &&&str| !succeeds(&format!("test -e {need} || command -v {need}"));
        let lack = if can_isolate { needs.iter().find(is_missing) } else { Some(&"root") };
        if let Some(lack) = lack {
            skip(lack);
            return None;
        }
    }

    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let mut command = Command::new("env");
    let cgroups = can_isolate.then(|| Cgroups::named(folder.path().file_name().unwrap()));
    if let Some(cgroups) = &cgroups {
        cgroups.enclose(&mut command);
        command.args(UNSHARE).args(["sh", "-c", INIT, "init"]);
    }
    let path = format!("{}:{}", folder.path().join("bin").display(), env::var("PATH").unwrap());
    command.arg(env::current_exe().unwrap()).args(this_test());
    command.env(FOLDER, folder.path()).env("PATH", path);
    if needs.is_none() {
        command.env("OCF_ROOT", folder.path());
    }
    let output = command.output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&printed));
    None
}

pub fn skip(lack: &str) {
    let message = format!("{} skipped: it needs {lack}", this_test()[0]);
    assert!(env::var("DROVER_TEST_NO_SKIP").as_deref() != Ok("1"), "{message}");
    // The test harness would swallow `eprintln!`.
    std::io::Write::write_all(&mut std::io::stderr(), format!("{message}\n").as_bytes()).unwrap();
}

fn this_test() -> [String; 3] {
    [thread::current().name().unwrap(), "--exact", "--nocapture"].map(String::from)
}

impl Sandbox {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Installs a shell script that runs in the sandbox's folder.
    pub fn script(&self, name: &str, body: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, format!("#!/bin/sh\ncd {}\n{body}\n", self.folder.display())).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }

    /// A command that runs a shell line in the sandbox's folder.
    pub fn line(&self, line: &str) -> Value {
        ["sh", "-c", &format!("cd {}; {line}", self.folder.display())].into_iter().collect()
    }

    /// A command that adds a word to the file `trail`.
    pub fn step(&self, word: &str) -> Value {
        self.line(&format!("echo {word} >>trail"))
    }

    /// The steps that were taken since the last call.
    pub fn trail(&self) -> String {
        let trail = self.read("trail");
        self.write("trail", "");
        trail.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Waits for a script to write a pid to this file.
    pub fn pid(&self, name: &str) -> u32 {
        eventually(|| self.read(name).ends_with('\n'));
        self.read(name).trim().parse().unwrap()
    }

    /// Makes the drivers do without cgroups, as they must for any user but root.
    pub fn hide_cgroups(&self) {
        if self.is_isolated {
            shell("mount -t tmpfs none /sys/fs/cgroup");
        }
    }

    pub fn group(&self) -> String {
        format!("test{}", self.folder.file_name().unwrap().display())
    }

    pub fn drivers(&self) -> Drivers {
        Drivers::new(Site {
            host: "h1".parse().unwrap(),
            address: "192.0.2.1".parse().ok(),
            run_dir: self.path("run"),
            log_dir: self.path("log"),
            state_dir: None,
            group: self.group(),
        })
    }

    /// Each action gets new `Drivers`, so nothing can be remembered in memory.
    pub fn perform(&self, action: Action, resource: &Value) -> Outcome {
        block_on(self.drivers().perform(&task(action, resource)))
    }

    #[track_caller]
    pub fn up(&self, action: Action, resource: &Value) {
        assert_eq!(self.perform(action, resource), Outcome::Up);
    }

    #[track_caller]
    pub fn down(&self, action: Action, resource: &Value) -> Option<Failure> {
        match self.perform(action, resource) {
            Outcome::Down(why) => why,
            other => panic!("{action} should have ended down: {other:?}"),
        }
    }

    #[track_caller]
    pub fn failed(&self, action: Action, resource: &Value) -> Failure {
        match self.perform(action, resource) {
            Outcome::Failed(failure) => failure,
            other => panic!("{action} should have failed: {other:?}"),
        }
    }

    pub fn log(&self, resource: &Value) -> String {
        let task = task(Action::Check, resource);
        fs::read_to_string(self.drivers().log_path(&task.instance, &task.resource.name)).unwrap()
    }

    /// Runs `work` in another process, which stands for a second daemon. That process runs the
    /// test from its beginning, so whatever comes before this call is done twice.
    pub fn in_another_process(&self, work: impl FnOnce()) -> Child {
        if env::var_os(UNDERSTUDY).is_some() {
            work();
            std::process::exit(0);
        }
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(this_test()).env(UNDERSTUDY, "1").spawn().unwrap()
    }
}

pub fn secrets() -> Secrets {
    [("db/password".parse().unwrap(), SecretText(SECRET.into()))].into()
}

/// The resource is named `main` unless it says otherwise. Its `inside` may be a whole resource.
pub fn task(action: Action, resource: &Value) -> Task {
    let mut resource = resource.clone();
    resource.as_object_mut().unwrap().entry("name").or_insert("main".into());
    let container =
        resource.get("inside").cloned().inspect(|value| resource["inside"] = value["name"].clone());
    let container = container.map(|value| serde_json::from_value(value).unwrap());
    Task {
        around: Around { container, ..Around::default() },
        action,
        instance: "shop/my_db".parse::<drover_model::ServiceName>().unwrap().instance(2),
        epoch: Epoch(7),
        resource: serde_json::from_value(resource).unwrap(),
        secrets: secrets(),
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

pub fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn is_collected(pid: u32) -> bool {
    !Path::new(&format!("/proc/{pid}")).exists()
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never came to pass");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn sh(line: &str) -> Command {
    let mut command = Command::new("sh");
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap());
    command.args(["-ec", line]).env("PATH", path).stdin(Stdio::null());
    command
}

pub fn succeeds(line: &str) -> bool {
    sh(line).output().unwrap().status.success()
}

#[track_caller]
pub fn shell(line: &str) -> String {
    let output = sh(line).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
