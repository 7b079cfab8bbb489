//! Finds the installed `etcd` program.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::OpenError;

/// Major and minor.
pub type Version = (u32, u32);

/// The first with learners and pre-vote.
const OLDEST: Version = (3, 4);

pub struct Program {
    pub path: PathBuf,
    pub version: Version,
}

/// Looks for `etcd` in `PATH`, and runs it to check that it is version 3.4 or later.
pub fn find_etcd() -> Result<PathBuf, OpenError> {
    find().map(|program| program.path)
}

pub fn find() -> Result<Program, OpenError> {
    let path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join("etcd"))
        .find(|path| path.is_absolute() && is_executable(path))
        .ok_or_else(|| OpenError::EtcdProgram("there is no `etcd` in PATH".into()))?;
    let unusable = |why: String| OpenError::EtcdProgram(format!("{} {why}", path.display()));
    let output = clean_command(&path).arg("--version").output();
    let output = output.map_err(|error| unusable(format!("does not run: {error}")))?;
    match parse_version(&String::from_utf8_lossy(&output.stdout)) {
        Some(version) if version >= OLDEST => Ok(Program { path, version }),
        Some((major, minor)) => Err(unusable(format!("is version {major}.{minor}"))),
        None => Err(unusable("does not tell its version".into())),
    }
}

/// etcd would obey inherited `ETCD_*` and proxy variables, and talk to our service manager.
pub fn clean_command(path: &Path) -> Command {
    let mut command = Command::new(path);
    command.stdin(Stdio::null()).env_clear();
    command.envs(std::env::var_os("PATH").map(|folders| ("PATH", folders)));
    if cfg!(target_arch = "aarch64") {
        // etcd 3.4 refuses to run there without it.
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    command
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

pub fn parse_version(output: &str) -> Option<Version> {
    major_and_minor(output.lines().find_map(|line| line.strip_prefix("etcd Version: "))?)
}

pub fn major_and_minor(version: &str) -> Option<Version> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_version() {
        assert_eq!(parse_version("etcd Version: 3.4.23\nGo Version: go1.19.8\n"), Some((3, 4)));
        assert_eq!(parse_version("a warning\netcd Version: 3.10.0-rc.1\n"), Some((3, 10)));
        assert_eq!(parse_version("etcd Version: three"), None);
    }
}
