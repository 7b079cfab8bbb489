//! Makes a server the primary, keeps its quorum in force, and ends its time as one.

use std::path::PathBuf;

use drover_model::{Failure, Position, Postgres, Serial};

use super::config::{self, REPLICATOR, standby_name};
use super::server::{KEEPS_HIGHER_LIMITS, Server};
use super::sql::{literal, parse_lsn};
use super::{EMPTY, backup};
use crate::failure::{OrFail, hard};
use crate::replica;

/// The history file of a timeline that no primary reached.
const PLACEHOLDER: &str = "# Drover skipped this timeline.\n";
/// On the role `postgres` of a database that Drover made, whose password it may therefore set.
const OURS: &str = "Drover sets the password of this role.";
/// Holds a quorum's serial, and the position in the WAL at which it was first seen in force.
const IN_FORCE: &str = "quorum";

pub fn promote(server: &Server) -> Result<(), Failure> {
    let order = replica::order(server.context)?;
    let is_new = server.context.state.has(EMPTY);
    if is_new {
        create(server)?;
    }
    config::write(server)?;
    order.quorum.iter().try_for_each(|quorum| config::set_quorum(server, quorum).map(drop))?;
    server.signal_reload()?;
    if server.folders.is_standby()? {
        skip_to_timeline(server, order.term)?;
        server.query("select pg_promote(false);")?;
    }
    server.await_that("end its recovery", || {
        Ok(server.query("select pg_is_in_recovery();")? == "f")
    })?;
    // Only a primary can lower these limits, and its replicas then follow at their next start.
    if server.context.state.has(KEEPS_HIGHER_LIMITS) {
        server.stop()?;
        server.context.state.forget(KEEPS_HIGHER_LIMITS);
        server.launch(&[])?;
    }
    if is_new {
        server.query(&format!("comment on role postgres is {};", literal(OURS)))?;
    }
    keep_roles(server)
}

/// Makes the database, from a backup or from nothing.
fn create(server: &Server) -> Result<(), Failure> {
    let folders = &server.folders;
    let draft = server.draft();
    folders.remove(&draft.folders.data)?;
    let made = match &server.spec.restore {
        Some(restore) => backup::restore(&draft, restore),
        None => initialise(&draft),
    };
    if let Err(failure) = made {
        draft.stop()?;
        folders.remove(&draft.folders.data)?;
        return Err(failure);
    } else if folders.version()?.is_some() {
        return Err(hard(format!("{} is no longer empty", folders.data.display())));
    }
    folders.replace_with_draft()?;
    server.bring_up()
}

fn initialise(draft: &Server) -> Result<(), Failure> {
    let options = [
        "--username=postgres",
        "--auth=reject",
        "--data-checksums",
        "--encoding=UTF8",
        "--locale=C.UTF-8",
    ];
    draft.run_on_data("initdb", &options)?;
    let data = &draft.folders.data;
    draft.folders.write(&data.join("pg_hba.conf"), "")?;
    // The defaults of 10 are too few for the most replicas that a service may have.
    let path = data.join("postgresql.conf");
    let made = draft.folders.read(&path)?.unwrap_or_default();
    draft
        .folders
        .write(&path, &(made + "max_wal_senders = 36\nmax_replication_slots = 36\n"))
        .map(drop)
}

fn history_file(server: &Server, timeline: u64) -> PathBuf {
    server.folders.data.join(format!("pg_wal/{timeline:08X}.history"))
}

/// PostgreSQL takes the first timeline that has no history file. A lost primary may have taken that
/// one unseen, so the files up to the elected term are filled in.
fn skip_to_timeline(server: &Server, term: u64) -> Result<(), Failure> {
    let own = replica::order(server.context)?.elected_at.map_or(term, |position| position.term);
    for timeline in own + 1..term {
        let path = history_file(server, timeline);
        if server.folders.write(&path, PLACEHOLDER)? && server.spec.backup.is_some() {
            // A restore looks for timelines in the same way, and must get past these too.
            let ready = format!("pg_wal/archive_status/{timeline:08X}.history.ready");
            server.folders.write(&server.folders.data.join(ready), "")?;
        }
    }
    Ok(())
}

/// A standby starts on the newest timeline, which must be a real one.
pub fn remove_unused_placeholders(server: &Server) -> Result<(), Failure> {
    let wal = server.folders.data.join("pg_wal");
    for name in server.folders.list(&wal)?.iter().rev().filter(|name| name.ends_with(".history")) {
        if server.folders.read(&wal.join(name))?.as_deref() != Some(PLACEHOLDER) {
            break;
        }
        server.folders.remove(&wal.join(format!("archive_status/{name}.ready")))?;
        server.folders.remove(&wal.join(name))?;
    }
    Ok(())
}

/// Makes the role that the replicas use, and sets the passwords.
pub fn keep_roles(server: &Server) -> Result<(), Failure> {
    let [replication, superuser] = [Postgres::REPLICATION, Postgres::SUPERUSER]
        .map(|key| config::password(server, key).map(literal));
    let (replication, superuser, ours) = (replication?, superuser?, literal(OURS));
    let statements = format!(
        r"set log_statement = none; set log_min_error_statement = panic;
        set log_min_duration_statement = -1; set log_min_duration_sample = -1;
        set log_transaction_sample_rate = 0; set password_encryption = 'scram-sha-256';
        select not exists (select from pg_roles where rolname = '{REPLICATOR}') as is_missing,
            shobj_description('postgres'::regrole, 'pg_authid') is not distinct from {ours} as is_ours \gset
        begin;
        \if :is_missing
            create role {REPLICATOR} login replication in role pg_checkpoint;
            grant execute on function pg_ls_dir(text, boolean, boolean), pg_stat_file(text, boolean),
                pg_read_binary_file(text), pg_read_binary_file(text, bigint, bigint, boolean)
                to {REPLICATOR};
        \endif
        alter role {REPLICATOR} password {replication};
        \if :is_ours
            alter role postgres password {superuser};
        \endif
        commit;"
    );
    server.query(&statements).map(drop)
}

/// Puts the ordered quorum in force, and keeps a slot for each member. Returns the quorum's serial
/// once enough of its voters hold all that was committed before it.
pub fn keep_quorum(server: &Server) -> Result<Option<Serial>, Failure> {
    let context = server.context;
    let order = replica::order(context)?;
    let Some(quorum) = &order.quorum else { return Ok(None) };
    if config::set_quorum(server, quorum)? {
        context.state.forget(IN_FORCE);
    }
    let serial = format!("{} ", quorum.serial);
    let since =
        context.state.read(IN_FORCE).and_then(|text| Some(text.strip_prefix(&serial)?.to_owned()));
    if since.is_none() {
        server.signal_reload()?;
    }
    let array = |names: Vec<String>| format!("'{{{}}}'::name[]", names.join(","));
    let voters = array(quorum.voters.iter().map(standby_name).collect());
    let others = order.members.iter().filter(|host| **host != context.site.host);
    let members = array(others.map(standby_name).collect());
    let mark = literal(since.as_deref().unwrap_or("FFFFFFFF/FFFFFFFF"));
    let answer = server.query(&format!(
        "select pg_current_wal_flush_lsn(), count(distinct application_name) from pg_stat_replication
         where application_name = any({voters}) and flush_lsn >= {mark};"
    ))?;
    // A replica may be making or taking its slot right now, and the next check tries again.
    let _ = server.query(&format!(
        r"select pg_drop_replication_slot(slot_name) from pg_replication_slots
          where slot_name like 'drover\_%' and not active and slot_name <> all({members});
          select pg_create_physical_replication_slot(name, true) from unnest({members}) name
          where name not in (select slot_name from pg_replication_slots);"
    ));
    let (now, holders) = answer.split_once('|').unwrap_or_default();
    if since.is_none() {
        context.state.write(IN_FORCE, &(serial + now)).or_cannot("record the quorum")?;
        return Ok(None);
    }
    Ok(holders.parse().is_ok_and(|count: u32| count >= quorum.acks).then_some(quorum.serial))
}

/// A primary becomes a standby only by a restart, so this stops it.
pub fn demote(server: &Server) -> Result<Option<Position>, Failure> {
    let context = server.context;
    let was_running = server.is_running()?;
    if was_running {
        // Writes go on during this, and the shutdown then has little left to flush.
        let briefly = context.until(context.deadline.at_most(context.deadline.left() / 2));
        let _ = Server::of(server.spec, briefly)?.query("checkpoint;");
    }
    backup::end(server);
    server.stop()?;
    let control = if was_running { server.control_data()? } else { Default::default() };
    let end = || {
        control.get("Database cluster state").filter(|state| *state == "shut down")?;
        let term = control.get("Latest checkpoint's TimeLineID")?.parse().ok()?;
        Some(Position { term, offset: parse_lsn(control.get("Latest checkpoint location")?)? })
    };
    Ok(end())
}
