//! What Drover knows of PostgreSQL's settings and of pg_hba.conf.

use std::collections::BTreeMap;

use crate::Text;
use crate::validate::{At, Report, is_word};
use crate::wording::is_printable;

/// The settings that `pg_settings` gives the context `postmaster` in any version from 15 to 18, with
/// those of the extensions that come with it.
const NEED_RESTART: &str = "archive_mode autovacuum_freeze_max_age autovacuum_max_workers \
    autovacuum_multixact_freeze_max_age autovacuum_worker_slots bonjour bonjour_name cluster_name \
    commit_timestamp_buffers data_sync_retry debug_io_direct dynamic_shared_memory_type event_source \
    external_pid_file huge_page_size huge_pages ignore_invalid_pages io_max_combine_limit \
    io_max_concurrency io_method jit_provider listen_addresses logging_collector \
    max_active_replication_origins max_connections max_files_per_process max_locks_per_transaction \
    max_logical_replication_workers max_notify_queue_pages max_pred_locks_per_transaction \
    max_prepared_transactions max_replication_slots max_wal_senders max_worker_processes \
    min_dynamic_shared_memory multixact_member_buffers multixact_offset_buffers notify_buffers \
    old_snapshot_threshold pg_prewarm.autoprewarm pg_stat_statements.max reserved_connections \
    serializable_buffers shared_buffers shared_memory_type shared_preload_libraries \
    subtransaction_buffers superuser_reserved_connections track_activity_query_size \
    track_commit_timestamp transaction_buffers unix_socket_directories unix_socket_group \
    unix_socket_permissions wal_buffers wal_decode_buffer_size wal_level";

pub fn needs_restart(name: &str) -> bool {
    NEED_RESTART.split(' ').any(|known| known == name)
}

/// What to do in place of giving this setting, if Drover writes it.
pub fn owner_of(name: &str) -> Option<&'static str> {
    Some(match name {
        "port" => "give the resource `port`",
        "data_directory" | "config_file" => "give the resource `data`",
        "hba_file" | "ident_file" => "give the resource `access`",
        "synchronous_standby_names" => "give the resource `synchronous`",
        "primary_conninfo"
        | "primary_slot_name"
        | "hot_standby"
        | "wal_log_hints"
        | "ssl"
        | "promote_trigger_file"
        | "recovery_min_apply_delay" => "remove it",
        "include" | "include_dir" | "include_if_exists" => "list the settings here",
        _ if name == "restore_command" || name.starts_with("recovery_target") => {
            "give the resource `restore`"
        }
        _ => return None,
    })
}

pub fn check(settings: &BTreeMap<String, Text>, list: At, report: &mut Report) {
    for (name, value) in settings {
        let at = list.then(name);
        if !is_word(name, "_.") || name.contains(|letter: char| letter.is_ascii_uppercase()) {
            report.is_not(at, name, "a setting's name", "write it in lower case, like work_mem");
        } else if let Some(help) = owner_of(name) {
            report.add(at, format!("Drover sets `{name}` itself"), help);
        } else if !value.chars().all(is_printable) {
            report.add(at, "a setting is one line", "remove the line break");
        } else if name == "synchronous_commit" && !["on", "remote_apply"].contains(&&**value) {
            let message = format!("with `{value}` a failover could lose acknowledged commits");
            report.add(at, message, "to commit alone, give the resource `synchronous: 0`");
        } else if name == "wal_level" && &**value == "minimal" {
            report.add(at, "`minimal` allows no replicas", "write `replica` or `logical`");
        }
    }
}

pub fn is_hba_line(line: &str) -> bool {
    const KINDS: [&str; 6] =
        ["local", "host", "hostssl", "hostnossl", "hostgssenc", "hostnogssenc"];
    let words: Vec<_> = line.split_whitespace().collect();
    // A backslash at the end would join the line to the next.
    line.chars().all(|letter| is_printable(letter) || letter == '\t')
        && !line.trim_end().ends_with('\\')
        && words.first().is_some_and(|kind| {
            KINDS.contains(kind) && words.len() >= if *kind == "local" { 4 } else { 5 }
        })
}
