//! Takes a standby away from one primary and to another, by a rewind or a fresh copy if need be.

use std::fs;

use drover_model::{CopyReport, Failure, Position, Severity};

use super::EMPTY;
use super::config::{self, standby_name};
use super::folders::REWINDING;
use super::server::Server;
use super::sql::{self, literal, parse_identity, parse_lsn, unexpected};
use crate::clock::Deadline;
use crate::failure::{hard, inconclusive};
use crate::replica::Followed;

/// Whether the server takes in no WAL and has replayed all that it has. Its startup process is in
/// that wait only when no source has any more.
const IS_AT_REST: &str = "
    select current_setting('primary_conninfo') = ''
        and not exists (select from pg_stat_wal_receiver)
        and exists (select from pg_stat_activity
            where backend_type = 'startup' and wait_event = 'RecoveryRetrieveRetryInterval');";
/// The slots of a former primary would keep WAL for nobody.
const DROP_SLOTS: &str = r"
    select count(pg_drop_replication_slot(slot_name)) from pg_replication_slots
    where slot_name like 'drover\_%' and not active;";

/// The primary, as it describes itself.
struct Primary {
    data_id: String,
    position: Position,
    /// Where its oldest WAL begins.
    oldest: u64,
    segment_size: u64,
    /// For each earlier timeline in its history, where it left that one.
    forks: Vec<Position>,
}

impl Primary {
    fn ask(server: &Server) -> Result<Self, Failure> {
        let answer = server.query_primary(
            "IDENTIFY_SYSTEM;
             select pg_is_in_recovery(), min(substr(name, 9)),
                 (select setting from pg_settings where name = 'wal_segment_size')
             from pg_ls_dir('pg_wal', true, false) name where name ~ '^[0-9A-F]{24}$';",
        )?;
        let (identity, facts) = answer.split_once('\n').ok_or_else(|| unexpected(&answer))?;
        let (data_id, position) = parse_identity(identity)?;
        let ["f", oldest, size] = facts.split('|').collect::<Vec<_>>()[..] else {
            return Err(inconclusive("the server at the primary's address is a standby"));
        };
        let segment_size = size.parse().map_err(|_| unexpected(facts))?;
        let oldest = segment_start(oldest, segment_size).ok_or_else(|| unexpected(facts))?;
        let history = match position.term {
            1 => String::new(),
            term => server.query_primary(&format!("TIMELINE_HISTORY {term};"))?,
        };
        Ok(Self { data_id, position, oldest, segment_size, forks: parse_history(&history) })
    }

    /// Whether all that a copy at this position holds is the primary's too.
    fn descends_from(&self, copy: Position) -> bool {
        let mut ends = self.forks.iter().chain([&self.position]);
        ends.any(|end| end.term == copy.term && copy.offset <= end.offset)
    }
}

/// Where the segment begins whose file name ends in these 16 digits.
fn segment_start(digits: &str, segment_size: u64) -> Option<u64> {
    let (high, low) = digits.split_at_checked(8)?;
    let number = |digits| u64::from_str_radix(digits, 16).ok();
    (number(high)? << 32).checked_add(number(low)?.checked_mul(segment_size)?)
}

/// Reads the row of `TIMELINE_HISTORY`: a file's name, and its lines of timeline and position.
fn parse_history(row: &str) -> Vec<Position> {
    let fork = |line: &str| {
        let mut words = line.split_whitespace();
        Some(Position { term: words.next()?.parse().ok()?, offset: parse_lsn(words.next()?)? })
    };
    row.split_once('|').map_or("", |(_, text)| text).lines().filter_map(fork).collect()
}

pub fn leave(server: &Server) -> Result<CopyReport, Failure> {
    server.ensure_up()?;
    if server.context.state.has(EMPTY) {
        return Ok(CopyReport::default());
    } else if !server.folders.is_standby()? {
        return Ok(CopyReport { is_primary: true, ..CopyReport::default() });
    }
    config::set_upstream(server, None)?;
    server.signal_reload()?;
    let mut identity = String::new();
    server.await_that("leave its primary", || {
        let answer = server.query_replication(&format!(
            "{IS_AT_REST} {DROP_SLOTS} IDENTIFY_SYSTEM;
            select pg_last_wal_replay_lsn();"
        ))?;
        identity = answer.lines().skip(2).collect::<Vec<_>>().join("\n");
        Ok(answer.starts_with('t'))
    })?;
    // What has arrived may end in part of a record, which counts for nothing.
    let (row, replayed) = identity.split_once('\n').ok_or_else(|| unexpected(&identity))?;
    let (data_id, Position { term, .. }) = parse_identity(row)?;
    let offset = parse_lsn(replayed).ok_or_else(|| unexpected(replayed))?;
    let position = Some(Position { term, offset });
    Ok(CopyReport { position, data_id: Some(data_id), ..CopyReport::default() })
}

pub fn follow(server: &Server) -> Result<Followed, Failure> {
    let CopyReport { position, data_id, is_primary, .. } = leave(server)?;
    if is_primary {
        return Err(Failure::new("it is a primary itself"));
    }
    let primary = Primary::ask(server)?;
    let Some(position) = position else { return Ok(Followed::NeedsSeed) };
    if data_id.as_ref() != Some(&primary.data_id) {
        return Err(hard(format!(
            "{} holds another database than the primary does, and was not touched; move it away, or run `drover reseed`",
            server.folders.data.display()
        )));
    } else if !primary.descends_from(position) {
        return Ok(Followed::Diverged);
    } else if position.offset < primary.oldest {
        return Ok(Followed::NeedsSeed);
    }
    reserve_slot(server)?;
    config::write(server)?;
    config::set_upstream(server, Some(&server.upstream()?))?;
    server.signal_reload()?;
    await_streaming(server, primary.position.term).map(|()| Followed::Yes)
}

fn reserve_slot(server: &Server) -> Result<(), Failure> {
    let slot = literal(&standby_name(&server.context.site.host));
    let statements = format!(
        "select pg_drop_replication_slot(slot_name) from pg_replication_slots
         where slot_name = {slot} and wal_status = 'lost';
         select pg_create_physical_replication_slot({slot}, true)
         where not exists (select from pg_replication_slots where slot_name = {slot});"
    );
    server.query_primary(&statements).map(drop)
}

/// Catching up may take long, so only a standby that gets no further runs out of time.
fn await_streaming(server: &Server, timeline: u64) -> Result<(), Failure> {
    let patience = server.context.task.resource.timeout.start.0;
    let mut progress = (None, Deadline::after(patience));
    server.await_that("reach its primary", || {
        let CopyReport { position, is_following, .. } = sql::report(server)?;
        if progress.0 != position {
            progress = (position, Deadline::after(patience));
        } else if progress.1.has_passed() {
            Primary::ask(server)?;
            let stderr = server.context.log().tail(&server.context.task.secrets);
            return Err(Failure { stderr, ..Failure::new("it gets nothing from the primary") });
        }
        Ok(is_following && position.is_some_and(|position| position.term == timeline))
    })
}

pub fn rewind(server: &Server) -> Result<(), Failure> {
    let folders = &server.folders;
    let primary = Primary::ask(server)?;
    // Until then the primary's control file names its old timeline, and pg_rewind would do nothing.
    server.query_primary("checkpoint;")?;
    let own = leave(server)?.position.unwrap_or_default();
    server.stop()?;
    keep_diverged_wal(server, &primary, own)?;
    folders.write(&folders.own.join(REWINDING), "")?;
    let upstream = server.upstream()?;
    server.run_on_data("pg_rewind", &["--no-ensure-shutdown", "--source-server", &upstream])?;
    reserve_slot(server)?;
    // The data is sound only once the server has replayed what the primary wrote meanwhile.
    server.launch_standby(Some(&upstream))?;
    folders.remove(&folders.own.join(REWINDING))
}

/// Copies the WAL that the primary lacks, from which `pg_waldump` can show what is undone.
fn keep_diverged_wal(server: &Server, primary: &Primary, own: Position) -> Result<(), Failure> {
    let folders = &server.folders;
    let fork =
        primary.forks.iter().rfind(|fork| fork.term <= own.term).map_or(0, |fork| fork.offset);
    let has_diverged = |name: &String| {
        let digits = name.get(8..).filter(|_| name.len() == 24);
        let start = digits.and_then(|digits| segment_start(digits, primary.segment_size));
        start.is_some_and(|start| fork < start + primary.segment_size && start <= own.offset)
    };
    let (wal, aside) = (folders.data.join("pg_wal"), folders.aside());
    let mut names = folders.list(&wal)?;
    names.retain(has_diverged);
    folders.access(format_args!("keep the diverged WAL in {}", aside.display()), || {
        fs::create_dir(&aside)?;
        for name in &names {
            fs::copy(wal.join(name), aside.join(name))?;
            fs::File::open(aside.join(name))?.sync_all()?;
        }
        fs::File::open(&aside)?.sync_all()
    })?;
    server.context.log().note(format_args!("the diverged WAL is kept in {}", aside.display()));
    Ok(())
}

/// The old data stays in place until the new is whole, as an election may need it meanwhile.
pub fn seed(server: &Server) -> Result<(), Failure> {
    let folders = &server.folders;
    // It must acknowledge nothing that the new copy would lack.
    if server.is_running()? && leave(server).is_err() {
        server.stop()?;
    }
    config::write_own_files(server)?;
    reserve_slot(server)?;
    let draft = server.draft();
    folders.remove(&draft.folders.data)?;
    // Under the replica's own name, the backup's stream of WAL would count as a voter.
    let source = format!("{} application_name=drover", server.upstream()?);
    let options =
        ["--no-password", "--checkpoint=fast", "--wal-method=stream", "--dbname", &source];
    if let Err(failure) = draft.run_on_data("pg_basebackup", &options) {
        folders.remove(&draft.folders.data)?;
        Primary::ask(server)?;
        return Err(Failure { severity: Severity::Hard, ..failure });
    }
    server.stop()?;
    folders.replace_with_draft()?;
    server.bring_up()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_descends_only_from_a_point_on_the_primarys_history() {
        let at = |term, offset| Position { term, offset };
        let forks =
            parse_history("00000005.history|1\t0/30\tno target\n\n# note\n3\t1/0\tno target\n");
        assert_eq!(forks, [at(1, 0x30), at(3, 1 << 32)]);
        let position = at(5, 2 << 32);
        let primary =
            Primary { data_id: String::new(), position, oldest: 0, segment_size: 1, forks };
        let copies =
            [at(1, 0x30), at(3, 9), position, at(1, 0x31), at(2, 9), at(5, 3 << 32), at(6, 9)];
        assert_eq!(
            copies.map(|copy| primary.descends_from(copy)),
            [true, true, true, false, false, false, false]
        );
        assert_eq!(segment_start("0000000100000002", 16 << 20), Some((1 << 32) + (32 << 20)));
    }
}
