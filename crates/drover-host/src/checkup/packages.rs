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
    etcd: &'static str,
    fence_agents: &'static str,
}

const MANAGERS: [Manager; 3] = [
    Manager {
        program: "apt-get",
        refresh: Some(&["update", "-q"]),
        install: &["install", "-qy", "--no-remove"],
        etcd: "etcd-server",
        fence_agents: "fence-agents",
    },
    Manager {
        program: "dnf",
        refresh: None,
        install: &["install", "-y"],
        etcd: "etcd",
        fence_agents: "fence-agents-all",
    },
    Manager {
        program: "zypper",
        refresh: None,
        install: &["--non-interactive", "install"],
        etcd: "etcd",
        fence_agents: "fence-agents",
    },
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

    pub fn packages(&self, topics: &[CheckTopic]) -> Vec<String> {
        let package = |topic: &CheckTopic| match topic {
            CheckTopic::Clock => Some("chrony"),
            CheckTopic::Etcd => Some(self.etcd),
            CheckTopic::Engine => Some("podman"),
            CheckTopic::ResourceAgents => Some("resource-agents"),
            CheckTopic::FenceAgents => Some(self.fence_agents),
            _ => None,
        };
        topics.iter().filter_map(package).map(str::to_owned).collect()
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
