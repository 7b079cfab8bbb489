//! Backups and restores through pgBackRest. Only the primary backs up, and archives its WAL.

use std::collections::BTreeMap;

use drover_model::{Failure, Part, PostgresRestore, ServiceName, Span};

use super::config;
use super::folders::{PGBACKREST, STANDBY};
use super::server::Server;
use crate::driver::schedule::{self, Lane, Schedule};
use crate::failure::{fatal, hard, reveal};
use crate::os::launch::{Setup, is_installed};
use crate::resource::Launch;

const DAY: Span = Span::seconds(24 * 3600);
const RETRY_AFTER: Span = Span::seconds(600);
/// Its arguments are the path of psql, the type of backup, and then the options of both commands.
/// Until its first checkpoint, a new primary's control file has a timeline that pgBackRest rejects.
const BACK_UP: &str = r#"set -e; "$1" -Xqwc checkpoint postgres postgres; type=$2; shift 2
    pgbackrest "$@" stanza-create; exec pgbackrest "$@" --type="$type" backup"#;

fn stanza(service: &ServiceName) -> String {
    service.as_str().replace('/', "--")
}

fn options(server: &Server, service: &ServiceName) -> [String; 3] {
    [
        format!("--config={}", server.folders.own.join(PGBACKREST).display()),
        format!("--stanza={}", stanza(service)),
        format!("--pg1-path={}", server.folders.data.display()),
    ]
}

/// A shell line for PostgreSQL to run, in which it expands `%p` and `%f`.
fn shell_line(options: [String; 3], rest: &str) -> String {
    let quoted =
        options.map(|word| format!("'{}'", word.replace('\'', r"'\''").replace('%', "%%")));
    format!("pgbackrest {} {rest}", quoted.join(" "))
}

pub fn settings(server: &Server) -> Vec<(&'static str, String)> {
    let options = options(server, &server.context.task.instance.service);
    let archiving = [
        ("archive_mode", "on".to_owned()),
        ("archive_command", shell_line(options, "archive-push %p")),
    ];
    server.spec.backup.iter().flat_map(|_| archiving.clone()).collect()
}

pub fn write_options(server: &Server) -> Result<(), Failure> {
    let spec = server.spec;
    if spec.backup.is_none() && spec.restore.is_none() {
        return Ok(());
    } else if !is_installed("pgbackrest") {
        return Err(hard(
            "pgbackrest is not installed; install it, or remove `backup` and `restore`",
        ));
    }
    let own = server.folders.own.display().to_string();
    let mut options = BTreeMap::from([
        ("lock-path", own.as_str()),
        ("log-level-console", "warn"),
        ("log-level-file", "off"),
        ("repo1-retention-full", "7"),
        ("spool-path", own.as_str()),
        ("start-fast", "y"),
    ]);
    for (name, value) in &spec.pgbackrest {
        match reveal(value, &server.context.task.secrets)?.trim_end_matches('\n') {
            text if text.contains(char::is_control) => {
                return Err(fatal(format!("the pgBackRest option {name} must be one line")));
            }
            text => options.insert(name, text),
        };
    }
    let lines = options.iter().map(|(name, value)| format!("{name}={value}\n"));
    let text = format!("[global]\n{}", String::from_iter(lines));
    server.folders.write(&server.folders.own.join(PGBACKREST), &text).map(drop)
}

fn lane<'a>(server: &Server<'a>) -> Lane<'a> {
    Lane {
        context: server.context,
        key: "backup".into(),
        name: "pgbackrest".into(),
        good_codes: &[0],
    }
}

fn launch(server: &Server, kind: &str, setup: Setup) -> Result<Launch, Failure> {
    let postmaster =
        server.folders.postmaster()?.ok_or_else(|| Failure::new("postgres is not running"))?;
    let mut command = server.context.command("/bin/sh");
    command.args(["-c", BACK_UP, "drover"]).arg(server.command("psql").get_program()).arg(kind);
    command.args(options(server, &server.context.task.instance.service));
    command.args(["--pg1-user=postgres", &format!("--pg1-port={}", postmaster.port)]);
    // Its option for the socket's folder takes no abstract name.
    command.env("PGHOST", postmaster.socket_folder).env("PGPORT", postmaster.port);
    server.prepared(command, setup)
}

/// Begins a backup if one is due, and says how the last one ended.
pub fn advance(server: &Server) -> Option<Result<(), Failure>> {
    let context = server.context;
    let backup =
        server.spec.backup.as_ref().filter(|_| context.task.instance.part == Part::Primary)?;
    let lane = lane(server);
    let advanced = if schedule::is_started(context) {
        let every = backup.every.unwrap_or(DAY);
        let timeout = backup.run_timeout.or(Some(DAY));
        // A backup that failed is not left at that until the next one is due.
        let has_failed = matches!(lane.verdict(), Some(Err(_)));
        let schedule = match backup.cron.as_deref() {
            _ if has_failed => {
                Schedule { time_zone: None, every: every.min(RETRY_AFTER), cron: None, timeout }
            }
            cron => Schedule { time_zone: None, every, cron, timeout },
        };
        lane.advance(&schedule, |setup| launch(server, "full", setup))
    } else {
        // pgBackRest makes this a full one if the repository has none.
        lane.begin(|setup| launch(server, "incr", setup));
        schedule::start(context)
    };
    advanced.err().map(Err).or_else(|| lane.verdict())
}

pub fn end(server: &Server) {
    let _ = lane(server).kill();
    schedule::stop(server.context);
}

/// Restores a backup into the draft, replays the archive up to its time, and leaves it shut down.
pub fn restore(draft: &Server, restore: &PostgresRestore) -> Result<(), Failure> {
    let options = options(draft, &restore.from);
    let time = restore.time.map(|time| time.strftime("%Y-%m-%d %H:%M:%S%.6f+00").to_string());
    let mut command = draft.context.command("pgbackrest");
    command.args(&options).arg("restore");
    command
        .args(time.iter().flat_map(|time| ["--type=time".to_owned(), format!("--target={time}")]));
    draft.run(command)?;

    draft.find_programs()?;
    config::write(draft)?;
    config::make_standby(draft, None)?;
    let recovery = [
        ("restore_command", &*shell_line(options, "archive-get %f \"%p\"")),
        ("recovery_target_time", time.as_deref().unwrap_or_default()),
        ("recovery_target_action", "promote"),
    ];
    config::set(draft, &recovery)?;
    let data = &draft.folders.data;
    draft.folders.remove(&data.join(STANDBY))?;
    // No client may see it meanwhile, and it must write nothing to the archive that it reads.
    let alone = ["--listen_addresses=", "--archive_mode=off", "--hot_standby=off"];
    draft.launch(&alone.map(str::to_owned))?;
    draft.stop()
}
