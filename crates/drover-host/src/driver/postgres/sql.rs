//! Asks this server and the primary questions, through `psql`.

use std::io::{Seek, Write};

use drover_model::{CopyReport, Failure, Position};

use super::config::{REPLICATOR, standby_name};
use super::server::Server;
use crate::failure::{OrFail, inconclusive};
use crate::os::output::memory_file;

/// Keeps a database's own defaults from changing what Drover's statements mean or log.
const SESSION: &str = "-c search_path=pg_catalog -c standard_conforming_strings=on \
    -c statement_timeout=0 -c synchronous_commit=local -c default_transaction_read_only=off";

const REPORT: &str = "
    select json_build_object(
        'data_id', (select system_identifier::text from pg_control_system()),
        'is_primary', not pg_is_in_recovery(),
        'position', case when pg_is_in_recovery() then json_build_object(
            'term', greatest(
                (select received_tli from pg_stat_wal_receiver where status = 'streaming'),
                (select timeline_id from pg_control_checkpoint()),
                (select min_recovery_end_timeline from pg_control_recovery())),
            'offset', coalesce(pg_last_wal_replay_lsn(), '0/0') - '0/0')
        else json_build_object(
            'term', ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint,
            'offset', pg_current_wal_lsn() - '0/0') end,
        'is_following', exists (select from pg_stat_wal_receiver where status = 'streaming'),
        'lag', (select greatest(latest_end_lsn - pg_last_wal_replay_lsn(), 0) from pg_stat_wal_receiver));";

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A value of a connection string.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

/// Reads a position in the WAL, such as `1/A0000D8`.
pub fn parse_lsn(text: &str) -> Option<u64> {
    let (high, low) = text.split_once('/')?;
    let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
    Some(half(high)? << 32 | half(low)?)
}

pub fn unexpected(answer: &str) -> Failure {
    Failure::new(format!("PostgreSQL gave an answer that Drover cannot read: {answer}"))
}

/// Reads the row of `IDENTIFY_SYSTEM`: the database's id, and how far the server has got.
pub fn parse_identity(row: &str) -> Result<(String, Position), Failure> {
    let mut fields = row.split('|');
    let mut parse = || {
        let id = fields.next()?.to_owned();
        Some((
            id,
            Position { term: fields.next()?.parse().ok()?, offset: parse_lsn(fields.next()?)? },
        ))
    };
    parse().ok_or_else(|| unexpected(row))
}

pub fn report(server: &Server) -> Result<CopyReport, Failure> {
    let answer = server.query(REPORT)?;
    serde_json::from_str(&answer).map_err(|_| unexpected(&answer))
}

impl Server<'_> {
    /// Runs statements as the superuser. Returns their rows, with `|` between the fields.
    pub fn query(&self, statements: &str) -> Result<String, Failure> {
        self.psql(&self.local_connection()?, statements)
    }

    /// The same, on a connection that also takes the commands of the replication protocol.
    pub fn query_replication(&self, statements: &str) -> Result<String, Failure> {
        self.psql(&format!("{} replication=database", self.local_connection()?), statements)
    }

    /// Runs statements of either kind on the primary. Its silence is no fault of this copy.
    pub fn query_primary(&self, statements: &str) -> Result<String, Failure> {
        let connection =
            format!("{} replication=database application_name=drover", self.upstream()?);
        self.psql(&connection, statements).map_err(|failure| inconclusive(failure.summary))
    }

    /// The connection string for the primary that the orders name.
    pub fn upstream(&self) -> Result<String, Failure> {
        let address = self.context.task.around.peers.as_ref().and_then(|peers| peers.address);
        let address = address.ok_or_else(|| inconclusive("the primary has no address"))?;
        let passwords = quoted(&self.folders.own.join(super::folders::PASSWORDS).to_string_lossy());
        Ok(format!(
            "host={address} port={} dbname=postgres user={REPLICATOR} passfile={passwords} \
             sslmode=require channel_binding=require gssencmode=disable connect_timeout=3 \
             tcp_user_timeout=20000 keepalives_idle=10 application_name={}",
            self.spec.port(),
            standby_name(&self.context.site.host),
        ))
    }

    fn local_connection(&self) -> Result<String, Failure> {
        let postmaster = self.folders.postmaster()?;
        let postmaster = postmaster.ok_or_else(|| Failure::new("postgres is not running"))?;
        // Anyone can listen on an abstract socket that the server has given up.
        Ok(format!(
            "host={} port={} dbname=postgres user=postgres requirepeer={} application_name=drover",
            quoted(&postmaster.socket_folder),
            quoted(&postmaster.port),
            quoted(&self.folders.user_name()?),
        ))
    }

    /// The statements go in by standard input, as they may hold a password.
    fn psql(&self, connection: &str, statements: &str) -> Result<String, Failure> {
        let input = memory_file().and_then(|mut file| {
            file.write_all(statements.as_bytes())?;
            file.rewind().map(|()| file)
        });
        let mut command = self.command("psql");
        command.args(["--no-psqlrc", "--no-password", "--no-align", "--tuples-only", "--quiet"]);
        command.args(["--set=ON_ERROR_STOP=1", "--set=VERBOSITY=terse", "--dbname", connection]);
        command.env("PGOPTIONS", SESSION).env("PGCLIENTENCODING", "UTF8");
        command.stdin(input.or_cannot("write a query")?);
        let limit = self.context.task.resource.timeout.start.0;
        let context = self.context.until(self.context.deadline.at_most(limit));
        let finished = self.prepared(command, context.setup()?)?.run(context)?;
        match finished.success(&context.task.secrets) {
            Ok(finished) => Ok(finished.stdout().trim().to_owned()),
            Err(failure) => {
                let said = failure.stderr.lines().rfind(|line| !line.starts_with('\t'));
                let summary = said.map_or(failure.summary.clone(), str::to_owned);
                Err(Failure { summary, stderr: String::new(), ..failure })
            }
        }
    }
}
