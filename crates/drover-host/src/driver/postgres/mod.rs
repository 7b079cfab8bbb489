//! A PostgreSQL server that is one copy of a replicated database.
//!
//! Invariant: a server starts as a standby that follows nobody, and only an order makes it follow or
//! take writes. No data that it has held is deleted: what must make way is set aside.
//!
//! A copy with no data counts as running, so that it can be seeded, or promoted to make the database.

mod adopt;
mod backup;
mod config;
mod folders;
mod primary;
mod programs;
mod server;
mod sql;
mod standby;

use drover_model::{Action, CopyReport, Failure, Part, Position, Postgres};

use self::server::Server;
use super::{Driver, Presence, process, unsupported};
use crate::replica::{Followed, Replica};
use crate::resource::Context;

/// Marks that the copy has been started, and waits for data.
pub const EMPTY: &str = "empty";

impl Driver for Postgres {
    fn start(&self, context: Context) -> Result<(), Failure> {
        let server = Server::of(self, context)?;
        if server.is_running()? {
            return Ok(());
        } else if let Some(postmaster) = server.folders.postmaster()? {
            return adopt::take_over(&server, postmaster);
        }
        server.ensure_port_is_free()?;
        server.folders.prepare()?;
        server.bring_up()
    }

    fn stop(&self, context: Context) -> Result<(), Failure> {
        server::shut_down(context)?;
        Server::of(self, context)?.folders.remove_secrets();
        Ok(())
    }

    fn confirm_stopped(&self, context: Context) -> Result<(), Failure> {
        match process::presence(context, "postgres")? {
            Presence::Running => Err(Failure::new("postgres is still running")),
            Presence::Absent(_) => Ok(()),
        }
    }

    fn probe(&self, context: Context) -> Result<Presence, Failure> {
        let is_foreign = || {
            let postmaster =
                Server::of(self, context).and_then(|server| server.folders.postmaster());
            matches!(postmaster, Ok(Some(_)))
        };
        Ok(match self.check(context)? {
            Presence::Absent(_) if is_foreign() => Presence::Running,
            presence => presence,
        })
    }

    fn check(&self, context: Context) -> Result<Presence, Failure> {
        if context.state.has(EMPTY) {
            return Ok(Presence::Running);
        }
        process::presence(context, "postgres")
    }

    fn last_run(&self, context: Context) -> Option<Result<(), Failure>> {
        backup::advance(&Server::of(self, context).ok()?)
    }

    fn act(&self, context: Context) -> Result<(), Failure> {
        match context.task.action {
            Action::Reload if context.state.has(EMPTY) => Ok(()),
            Action::Reload => {
                let server = Server::of(self, context)?;
                config::reload(&server)?;
                if server.folders.is_standby()? { Ok(()) } else { primary::keep_roles(&server) }
            }
            _ => unsupported(context),
        }
    }
}

impl Replica for Postgres {
    fn report(&self, context: Context) -> Result<CopyReport, Failure> {
        if context.state.has(EMPTY) {
            return Ok(CopyReport::default());
        }
        let server = Server::of(self, context)?;
        let report = sql::report(&server)?;
        if report.is_primary && context.task.instance.part == Part::Primary {
            return Ok(CopyReport { settled: primary::keep_quorum(&server)?, ..report });
        }
        Ok(report)
    }

    fn is_primary(&self, context: Context) -> Result<bool, Failure> {
        let folders = Server::of(self, context)?.folders;
        Ok(folders.postmaster()?.is_some() && !folders.is_standby()?)
    }

    fn leave(&self, context: Context) -> Result<CopyReport, Failure> {
        standby::leave(&Server::of(self, context)?)
    }

    fn follow(&self, context: Context) -> Result<Followed, Failure> {
        standby::follow(&Server::of(self, context)?)
    }

    fn rejoin(&self, context: Context) -> Result<(), Failure> {
        standby::rewind(&Server::of(self, context)?)
    }

    fn seed(&self, context: Context) -> Result<(), Failure> {
        standby::seed(&Server::of(self, context)?)
    }

    fn promote(&self, context: Context) -> Result<(), Failure> {
        primary::promote(&Server::of(self, context)?)
    }

    fn demote(&self, context: Context) -> Result<Option<Position>, Failure> {
        primary::demote(&Server::of(self, context)?)
    }
}
