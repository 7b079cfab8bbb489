//! What Drover's own services and jobs call on a host.

mod gate;
mod prepare;

use std::fs;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use drover_import::items;
use drover_model::{ErrorKind, NOT_YET};

use crate::admin::{Ceph, HELPER};
use crate::drover::Drover;
use crate::errors::{Result, bad, cannot};
use crate::host::{RUN, ask_socket, read, write_private};
use crate::reconciler;
use crate::serve;
use crate::state::{Daemon, RECORD};
use crate::work;

#[derive(clap::Subcommand)]
pub enum Internal {
    /// Carry out one step of a job
    #[command(hide = true)]
    Task {
        /// The step, as JSON
        task: String,
    },
    /// Lay out what a daemon needs to start
    #[command(hide = true)]
    Prepare(Named),
    /// Exit 0 if a daemon answers
    #[command(hide = true)]
    Check(Named),
    /// Tell Ceph that a daemon is about to stop
    #[command(hide = true)]
    Stopping(Named),
    /// Exit 0 if Ceph lets a job's daemons stop
    #[command(hide = true)]
    Gate {
        /// It has too few peers ever to be let
        #[arg(long)]
        alone: bool,
    },
    /// Submit a job whenever the daemons differ from their specs
    #[command(hide = true, name = "keeper")]
    Reconciler,
    /// Answer a mgr's `ceph orch` module
    #[command(hide = true)]
    Gateway(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// The daemon
    name: String,
}

impl Internal {
    /// Runs the command and returns its exit code.
    pub fn run(self, drover: &Drover) -> u8 {
        let said = match self {
            Self::Task { task } => {
                serde_json::from_str(&task).map_err(bad).and_then(|task| work::run(drover, task))
            }
            other => other.act(drover).map(|()| String::new()),
        };
        match said {
            Ok(said) => u8::from(write!(io::stdout(), "{said}").and(io::stdout().flush()).is_err()),
            Err(error) => {
                let help =
                    if error.help.is_empty() { String::new() } else { format!("; {}", error.help) };
                let _ = write!(io::stderr(), "{error}{help}");
                if error.kind == ErrorKind::Unavailable { NOT_YET as u8 } else { 1 }
            }
        }
    }

    fn act(self, drover: &Drover) -> Result {
        match self {
            Self::Task { .. } => Ok(()),
            Self::Prepare(target) => prepare::prepare(drover, &Daemon::here(&target.name)?),
            Self::Check(check) => Daemon::here(&check.name)?.check(),
            Self::Stopping(stopping) => {
                // The error is only printed, because a failed stop would get the host fenced.
                if let Err(error) =
                    Daemon::here(&stopping.name).and_then(|daemon| daemon.stopping())
                {
                    let _ = writeln!(io::stderr(), "{error}");
                }
                Ok(())
            }
            Self::Gate { alone } => gate::gate(alone),
            Self::Reconciler => reconciler::keep(drover),
            Self::Gateway(gateway) => serve::gateway(drover, &gateway.name),
        }
    }
}

impl Daemon {
    fn here(name: &str) -> Result<Self> {
        serde_json::from_str(&read(format!("{RUN}/{name}/{RECORD}"))?)
            .map_err(cannot("read its record"))
    }

    fn is_alive(&self) -> bool {
        UnixStream::connect(self.socket()).is_ok()
    }

    fn login(&self, entity: &str, keyring: &str) -> Result<Ceph> {
        let file = |name: &str| read(format!("{}/{name}", self.folder()));
        Ceph::new(&self.install, &file("ceph.conf")?, entity, &file(keyring)?)
    }

    pub(crate) fn helper(&self) -> Result<Ceph> {
        self.login(HELPER, "helper.keyring")
    }

    fn is_active_osd(&self) -> bool {
        self.kind == "osd"
            && ask_socket(self.socket(), "status").is_ok_and(|value| value["state"] == "active")
    }

    /// This file exists while Drover must clear the OSD's `noout`. It survives a reboot.
    fn noout_marker(&self) -> std::path::PathBuf {
        self.data.join("drover-noout")
    }

    fn check(&self) -> Result {
        ask_socket(self.socket(), "version").map_err(cannot(format!("reach {}", self.name())))?;
        if self.noout_marker().exists()
            && self.is_active_osd()
            && self.helper()?.order("osd unset-group noout", &[&self.name()]).is_ok()
        {
            let _ = fs::remove_file(self.noout_marker());
        }
        Ok(())
    }

    fn stopping(&self) -> Result {
        if self.is_active_osd() {
            let ceph = self.helper()?;
            let id = self.id.parse::<u64>().ok();
            let map = ceph.ask("osd dump", &[])?;
            let own = items(&map["osds"]).find(|value| value["osd"].as_u64() == id);
            if own.is_some_and(|other| items(&other["state"]).all(|value| value != "noout")) {
                write_private(self.noout_marker(), "")?;
                ceph.order("osd set-group noout", &[&self.name()])?;
            }
        } else if self.kind == "mgr" && self.is_alive() {
            let ceph = self.helper()?;
            if matches!(&ceph.mgrs()?[..], [active, _, ..] if *active == self.id) {
                ceph.order("mgr fail", &[&self.id])?;
            }
        }
        Ok(())
    }
}
