//! Installs packages through the host's own package manager.

use drover_model::{CheckTopic, Error, ErrorKind, Failure, Secrets, listed};

use crate::clock::Deadline;
use crate::is_installed;
use crate::os::child::Run;
use crate::os::launch::{Setup, clean_command, detached_cgroup};
use crate::os::output::Capture;

pub struct Manager {
    program: &'static str,
    /// Absent if it refreshes its lists by itself.
    refresh: Option<&'static [&'static str]>,
    install: &'static [&'static str],
}

const MANAGERS: [Manager; 3] = [
    Manager {
        program: "apt-get",
        refresh: Some(&["update", "-q"]),
        install: &["install", "-qy", "--no-remove"],
    },
    Manager { program: "dnf", refresh: None, install: &["install", "-y"] },
    Manager { program: "zypper", refresh: None, install: &["--non-interactive", "install"] },
];

impl Manager {
    pub fn find() -> Result<&'static Self, Error> {
        MANAGERS.iter().find(|manager| is_installed(manager.program)).ok_or_else(|| {
            let known = listed(MANAGERS.iter().map(|manager| manager.program));
            ErrorKind::Refused
                .because(format!("it has none of the package managers {known}"))
                .help("install by hand what `drover host check` names")
        })
    }

    /// `family` holds the `ID` and `ID_LIKE` of os-release(5).
    pub fn packages(&self, topics: &[CheckTopic], family: &[String]) -> Vec<String> {
        let is_ubuntu = family.iter().any(|id| id == "ubuntu");
        let packages = |topic: &CheckTopic| -> &[&str] {
            match (topic, self.program) {
                (CheckTopic::Clock, _) => &["chrony"],
                (CheckTopic::Engine, _) => &["podman"],
                (CheckTopic::Etcd, "apt-get") => &["etcd-server"],
                (CheckTopic::Etcd, _) => &["etcd"],
                (CheckTopic::ResourceAgents, _) if is_ubuntu => {
                    &["resource-agents-base", "resource-agents-extra"]
                }
                (CheckTopic::ResourceAgents, _) => &["resource-agents"],
                (CheckTopic::FenceAgents, _) if is_ubuntu => {
                    &["fence-agents-base", "fence-agents-extra"]
                }
                (CheckTopic::FenceAgents, "dnf") => &["fence-agents-all"],
                (CheckTopic::FenceAgents, _) => &["fence-agents"],
                _ => &[],
            }
        };
        topics.iter().flat_map(packages).map(|name| (*name).to_owned()).collect()
    }

    pub fn install(&self, packages: &[String], deadline: Deadline) -> Result<(), Failure> {
        self.refresh.into_iter().try_for_each(|words| self.run(words, &[], deadline))?;
        self.run(self.install, packages, deadline)
    }

    fn run(&self, words: &[&str], packages: &[String], deadline: Deadline) -> Result<(), Failure> {
        let mut command = clean_command(self.program);
        command.args(words).args(packages).env("DEBIAN_FRONTEND", "noninteractive");
        // It outlives us, as half an installation is worse than one that nobody awaits.
        let setup = Setup { cgroup: detached_cgroup(), ..Setup::default() };
        let run = Run { name: self.program.into(), command, setup, capture: Capture::in_memory()? };
        run.until(deadline, || false).success(&Secrets::new()).map(drop)
    }
}

/// What to do when an installation has failed.
pub fn advice(family: &[String]) -> &'static str {
    if family.iter().any(|id| id == "rhel") {
        "enable the High Availability repository for the agents and one that has etcd, and run this again"
    } else {
        "see that the package manager works there, and run this again"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkup::summary::family_in;

    #[test]
    fn each_distribution_gets_its_own_names() {
        let topics = [CheckTopic::Etcd, CheckTopic::ResourceAgents, CheckTopic::FenceAgents];
        let names = |manager: usize, release| {
            MANAGERS[manager].packages(&topics, &family_in(release)).join(" ")
        };
        assert_eq!(
            names(0, "VERSION_ID=\"13\"\nID=debian\n"),
            "etcd-server resource-agents fence-agents"
        );
        assert_eq!(
            names(0, "ID=linuxmint\nID_LIKE=\"ubuntu debian\"\n"),
            "etcd-server resource-agents-base resource-agents-extra fence-agents-base fence-agents-extra"
        );
        let rocky = "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n";
        assert_eq!(names(1, rocky), "etcd resource-agents fence-agents-all");
        assert!(advice(&family_in(rocky)).contains("High Availability"));
    }
}
