//! Where Ceph's programs come from, and how one is run to its end.

use std::fmt;
use std::process::Command;

use drover_host::{clean_command, is_installed};
use serde::{Deserialize, Serialize};

use crate::errors::{Result, cannot, failed, not_yet};
use crate::host;
use crate::version::{self, Version};

/// The prefix of installed packages, which is a path, or else a container image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Install(pub String);

impl Default for Install {
    fn default() -> Self {
        Self("/usr".into())
    }
}

impl std::str::FromStr for Install {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let is_plain =
            |character: char| character.is_ascii_alphanumeric() || "/.-_:@+".contains(character);
        match text.trim_end_matches('/') {
            source
                if source.is_empty()
                    || source.starts_with('-')
                    || !source.chars().all(is_plain) =>
            {
                Err("name an image like quay.io/ceph/ceph:v18, or a prefix like /opt/ceph".into())
            }
            source => Ok(Self(source.into())),
        }
    }
}

impl TryFrom<String> for Install {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Install {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// Exit codes of temporary failures: that of `timeout`, then ETIMEDOUT, EAGAIN and EBUSY.
const PASSING: [i32; 4] = [124, 110, 11, 16];

fn engine() -> Command {
    clean_command(if is_installed("podman") { "podman" } else { "docker" })
}

impl Install {
    pub fn image(&self) -> Option<&str> {
        Some(&*self.0).filter(|text| !text.starts_with('/'))
    }

    /// The id that the image's name stands for on this host.
    pub fn image_id(&self) -> Result<Option<String>> {
        let Some(image) = self.image() else { return Ok(None) };
        let output = engine().args(["image", "inspect", "--format={{.Id}}", image]).output();
        let output = output.map_err(cannot(format!("inspect {image}")))?;
        if !output.status.success() {
            return Err(failed(String::from_utf8_lossy(&output.stderr).trim()));
        }
        Ok(Some(
            String::from_utf8_lossy(&output.stdout).trim().trim_start_matches("sha256:").into(),
        ))
    }

    pub fn search_path(&self) -> String {
        format!(
            "{self}/sbin:{self}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        )
    }

    /// A command that sees Ceph's folders and the disks. No secret may be in `env`.
    fn command(&self, program: &str, env: &[(&str, &str)]) -> Result<Command> {
        let Some(image) = self.image() else {
            let mut command = clean_command("timeout");
            command.env("PATH", self.search_path()).envs(env.iter().copied());
            return Ok(command);
        };
        let mut command = engine();
        command.args("run --rm --network=host --ipc=host --privileged --entrypoint=sh".split(' '));
        for folder in [
            host::RUN,
            "/var/lib/ceph",
            "/var/log/ceph",
            "/run/ceph",
            "/run/lvm",
            "/run/lock/lvm",
            "/run/udev",
            "/dev",
        ] {
            std::fs::create_dir_all(folder).map_err(cannot(format!("make {folder}")))?;
            command.arg(format!("--volume={folder}:{folder}"));
        }
        // Through this it runs the host's LVM, which has the host's locks and list of devices.
        command.args((program == "ceph-volume").then_some("--volume=/:/rootfs"));
        command.args(env.iter().map(|(name, value)| format!("--env={name}={value}"))).arg(image);
        // As a container's first process, the `timeout` of coreutils 9.10 runs nothing.
        command.args(["-c", r#"timeout "$@"; exit"#, "sh"]);
        Ok(command)
    }

    /// Runs a program and returns its output. A temporary failure or a timeout is `not_yet`.
    pub fn run(&self, seconds: u32, env: &[(&str, &str)], words: &[&str]) -> Result<String> {
        self.run_under(&[], seconds, env, words)
    }

    /// The same, by way of a wrapper that ends by running the rest of its arguments.
    pub fn run_under(
        &self,
        wrapper: &[&str],
        seconds: u32,
        env: &[(&str, &str)],
        words: &[&str],
    ) -> Result<String> {
        let mut command = self.command(words[0], env)?;
        command.args(["--kill-after=2", &seconds.to_string()]).args(wrapper).args(words);
        let output =
            command.output().map_err(cannot(format!("run {}", command.get_program().display())))?;
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let silent = match output.status.code() {
            Some(124) => "no answer in time".to_owned(),
            _ => format!("it said nothing, and ended with {}", output.status),
        };
        let last = stderr.lines().rfind(|line| !line.trim().is_empty()).unwrap_or(&silent);
        let why = format!("{}: {}", words[0], last.trim());
        match output.status.code() {
            Some(0) => Ok(stdout.into()),
            Some(127) => Err(failed(format!("{} is not installed in {self}", words[0]))),
            code if code.is_none_or(|code| PASSING.contains(&code)) => Err(not_yet(why)),
            _ if stderr.contains("error connecting") && stderr.contains("timed out") => {
                Err(not_yet(why))
            }
            _ => Err(failed(why)),
        }
    }

    /// The installed Ceph's version, with the name of its release.
    pub fn version(&self) -> Result<(Version, String)> {
        // The path is absolute, because the search path could find another prefix's `ceph`.
        let program = self.image().map_or(format!("{self}/bin/ceph"), |_| "ceph".into());
        version::parse(&self.run(840, &[], &[&program, "--version"])?)
    }

    pub fn tool(&self, words: &[&str]) -> Result<String> {
        self.run(240, &[], words)
    }
}
