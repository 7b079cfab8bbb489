//! The command line: parse, call, print.

mod access;
mod adopt;
mod apply;
mod args;
mod attributes;
mod ceph;
mod change;
mod contexts;
mod describe;
mod disks;
mod doctor;
mod drill;
mod exec;
mod fan_out;
mod files;
mod fleet;
mod follow;
mod hand_over;
mod history;
mod import;
mod incidents;
mod jobs;
mod lock;
mod logging;
mod login;
mod logs;
mod look;
mod onboarding;
mod openstack;
mod out;
mod pacemaker_shims;
mod place;
mod planner;
mod prove;
mod render;
mod replay;
mod report;
mod sandbox;
mod setup;
mod tasks;
mod top;
mod upgrade;
mod volumes;
mod what_if;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use args::{
    Cli, ClusterCommand, Command, Files, HostCommand, LeaseCommand, Life, OnResource, SecretCommand,
};
use clap::Parser;
use clap::error::ErrorKind::{DisplayHelp, DisplayHelpOnMissingArgumentOrSubcommand};
use contexts::Contexts;
use drover_api::Client;
use drover_daemon::StateDir;
use drover_model::{Error, ErrorKind, HostChange, Operation, Scope};
use out::{Failure, Out};

/// What most commands need: the way to the daemon, and the way to the user.
pub struct Session {
    client: Client,
    out: Out,
    /// The name of the context, if the cluster is reached over the network.
    context: Option<String>,
}

fn main() -> ExitCode {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    if program.ends_with(sandbox::FENCE_AGENT) {
        return sandbox::fence_agent();
    } else if program == Path::new(drover_daemon::POWER_PROGRAM) {
        return drover_daemon::serve_power().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    } else if program == Path::new(drover_daemon::PROVER_PROGRAM) {
        return drover_daemon::serve_prover().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    } else if program == Path::new(drover_daemon::SPAWNER_PROGRAM) {
        return drover_daemon::serve_spawner().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if let Some(code) = pacemaker_shims::run_if_named() {
        return code;
    }
    if let Some(request) = import::as_allocator() {
        return import::allocate(request)
            .map_or_else(|error| Out { json: false }.fail(error.into()), |()| ExitCode::SUCCESS);
    }
    clap_complete::CompleteEnv::with_factory(describe::with_completers)
        .var(describe::COMPLETE)
        .complete();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // The examples are added only now, so that no other run pays for them.
        Err(usage)
            if matches!(usage.kind(), DisplayHelp | DisplayHelpOnMissingArgumentOrSubcommand) =>
        {
            describe::for_help().try_get_matches().err().unwrap_or(usage).exit()
        }
        Err(usage) if usage.use_stderr() && std::env::args_os().any(|arg| arg == "--json") => {
            let message = usage.to_string();
            return Out { json: true }.fail(
                ErrorKind::BadInput
                    .because(message.trim_start_matches("error: ").trim_end())
                    .into(),
            );
        }
        Err(usage) => usage.exit(),
    };
    let out = Out { json: cli.json };
    let ended = drover_daemon::runtime().map_err(Failure::from).and_then(|runtime| {
        let ended = runtime.block_on(dispatch(cli, out));
        runtime.shutdown_background();
        ended
    });
    ended.map_or_else(|failure| out.fail(failure), |()| ExitCode::SUCCESS)
}

/// Drover's folder below the one that an XDG variable names.
fn user_folder(variable: &str, usual: &str) -> Option<PathBuf> {
    let path = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(path(variable).or_else(|| Some(path("HOME")?.join(usual)))?.join("drover"))
}

fn state_folder(given: Option<PathBuf>) -> Result<PathBuf, Error> {
    let homeless = || {
        ErrorKind::BadInput
            .because("there is no home folder")
            .help("name a state folder with --dir")
    };
    let dir = match given {
        Some(dir) => dir,
        None if rustix::process::geteuid().is_root() => drover_daemon::DEFAULT_DIR.into(),
        None => user_folder("XDG_STATE_HOME", ".local/state").ok_or_else(homeless)?,
    };
    std::path::absolute(dir).map_err(|error| {
        ErrorKind::BadInput.because(format!("cannot use that state folder: {error}"))
    })
}

/// The API client, with the name of its context. On a cluster host the default context is not used.
fn client(
    dir: Option<PathBuf>,
    mut context: Option<String>,
) -> Result<(Client, Option<String>), Error> {
    let is_named = dir.is_some();
    let state_dir = StateDir { dir: state_folder(dir)?, boot: None };
    if context.is_none()
        && !is_named
        && !state_dir.holds_a_host()
        && !state_dir.path(drover_api::SOCKET).exists()
    {
        context = Contexts::load()?.current;
    }
    let remote = context.as_ref().map(|name| Contexts::load()?.find(name).cloned()).transpose()?;
    Ok((Client::new(state_dir.dir, remote), context))
}

async fn dispatch(cli: Cli, out: Out) -> Result<(), Failure> {
    let (client, context) = client(cli.dir, cli.context)?;
    let state_dir = StateDir { dir: client.dir.clone(), boot: cli.boot };
    let session = Session { client, out, context };
    let (operation, how) = match cli.command {
        Command::Validate(files) => return files::validate(out, &files),
        Command::Run { files, hosts, vars } => {
            return sandbox::run(out, &state_dir, &Files { files, vars }, hosts).await;
        }
        Command::Machine => return Ok(sandbox::machine(state_dir).await?),
        Command::Daemon { log_format } => {
            logging::start(&log_format, state_dir.path("daemon.log"));
            return Ok(drover_daemon::daemon(state_dir).await?);
        }
        Command::Guard { supervised } => {
            let format = std::env::var(args::LOG_FORMAT).unwrap_or_default();
            logging::start(&format, state_dir.path("guard.log"));
            return Ok(drover_daemon::guard(state_dir, supervised).await?);
        }
        Command::Describing(command) => return Ok(describe::run(out, command)?),
        Command::Remoting(command) => return Ok(access::remoting(&session, command).await?),
        Command::Init {
            host, store, store_ca, store_cert, store_key, fail_after, witness, ..
        } => {
            let tls =
                store_ca.zip(store_cert.zip(store_key)).map(|(ca, (cert, key))| [ca, cert, key]);
            return Ok(setup::init(out, &state_dir, host, &store, tls, fail_after, witness)?);
        }
        Command::Join { token, host, .. } => {
            return Ok(setup::join(out, &state_dir, token, host).await?);
        }
        Command::Token { role, valid_for, .. } => {
            return Ok(setup::token(&session, role, valid_for).await?);
        }

        Command::Status { watch, within } => {
            return Ok(look::status(&session, watch, within).await?);
        }
        Command::Ps { service, host, within } => {
            return Ok(look::ps(&session, service, host, within).await?);
        }
        Command::Events { service, lines, follow } => {
            return Ok(look::events(&session, service, lines, follow).await?);
        }
        Command::Incidents(args) => return Ok(incidents::incidents(&session, args).await?),
        Command::Logs(args) => return Ok(logs::logs(&session, args).await?),
        Command::Top(args) => return Ok(top::top(&session, args).await?),
        Command::Exec(args) => return Ok(exec::exec(&session, args).await?),
        Command::Task(command) => return tasks::task(&session, command).await,
        Command::Secret(SecretCommand::Ls(within)) => {
            return Ok(look::secrets(&session, within).await?);
        }
        Command::Endpoints { service } => return Ok(look::endpoints(&session, service).await?),
        Command::Why { service, asking } if asking.files.is_empty() => {
            return Ok(look::why(&session, service).await?);
        }
        Command::Why { service, asking } => {
            return place::why_in_files(&session, &asking, &service);
        }
        Command::Wait { service, state, timeout } => {
            return Ok(look::wait(&session, service, state, timeout).await?);
        }
        Command::WhatIf(question) => return what_if::run(&session, question).await,
        Command::Prove(question) => return prove::run(&session, question).await,
        Command::Drill(asked) => return drill::submit(&session, asked).await,
        Command::DrillStep { step } => return drill::take_step(&session, &step).await,
        Command::Replay(asked) => return replay::run(out, asked),
        Command::Ask(question) => return place::ask(&session, question).await,
        Command::Reservation(command) => return planner::reservation(&session, command).await,
        Command::Observe(command) => return planner::observe(&session, command).await,
        Command::Attribute(command) => return Ok(attributes::attribute(&session, command).await?),
        Command::Volume(command) => return volumes::volume(&session, command).await,
        Command::ReportCopies { report } => return Ok(volumes::report(&session, &report).await?),
        Command::Host(HostCommand::Onboarding(asked)) => {
            return onboarding::onboard(&session, &state_dir, asked).await;
        }
        Command::Disk(command) => return disks::disk(&session, command).await,
        Command::Ceph(asked) => {
            return ceph::ceph(
                &session,
                state_dir.host().ok().map(|own| own.peer.name),
                asked.command,
                asked.how,
            )
            .await;
        }
        Command::Import(asked) => return import::import(out, asked),
        Command::Iallocator(iallocator) => return Ok(import::allocate(iallocator)?),
        Command::Doctor => return doctor::doctor(&session).await,
        Command::Report { file } => return Ok(report::report(&session, &file).await?),
        Command::Export { spec } => return Ok(look::export(&session, spec).await?),
        Command::Job(command) => return jobs::job(&session, command).await,
        Command::Upgrade(command) => return upgrade::upgrade(&session, command).await,
        Command::Host(HostCommand::Life(command)) => {
            return fleet::host_life(&session, &state_dir, command).await;
        }
        Command::Cluster(ClusterCommand::Life(command)) => {
            return fleet::cluster_life(&session, &state_dir, command).await;
        }
        Command::Backup { file, .. } => return fleet::backup(&session, &file).await,
        Command::Restore(restoring) => {
            return fleet::restore(&session, &state_dir, restoring).await;
        }
        Command::Format => {
            out.show(&drover_core::protocol::FORMAT, || {
                format!("drover format {}\n", drover_core::protocol::FORMAT)
            });
            return Ok(());
        }
        Command::Lock(locking) => return lock::lock(&session, locking).await,
        Command::History { service } => return Ok(history::history(&session, service).await?),
        Command::Diff { service, from, to } => {
            return Ok(history::diff(&session, service, from, to).await?);
        }

        Command::Plan { files, owning, exit_code } => {
            return apply::plan(&session, files, owning, exit_code).await;
        }
        Command::Apply { files, adopt: true, how, .. } => {
            return adopt::adopt(&session, &files, how).await;
        }
        Command::Apply { files, owning, no_overwrite, how, .. } => {
            return apply::apply(&session, files, owning, no_overwrite, how).await;
        }
        Command::Life(Life::Stop { on: OnResource { on, .. }, local: true }) => {
            return Ok(change::stop_locally(&session, on.service, on.how).await?);
        }
        Command::Delete { names, files, vars, how } => {
            (Operation::Delete { specs: files::named(&session, &names, &files, &vars).await? }, how)
        }
        Command::Life(command) => {
            command.operation().map_err(|why| ErrorKind::BadInput.because(why))?
        }
        Command::Cluster(ClusterCommand::Freeze { freezing, how })
        | Command::Pause { freezing, how } => freezing.of(Scope::Cluster, how),
        Command::Cluster(ClusterCommand::Thaw(how)) | Command::Resume(how) => {
            (Operation::ThawScope { scope: Scope::Cluster }, how)
        }
        Command::Host(HostCommand::Freeze { host, freezing, how }) => {
            freezing.of(Scope::Host(host), how)
        }
        Command::Host(HostCommand::Thaw { host, how }) => {
            (Operation::ThawScope { scope: Scope::Host(host) }, how)
        }
        Command::Host(HostCommand::HandOver { host, how }) => {
            return hand_over::hand_over(&session, &state_dir, host, how).await;
        }
        Command::Host(HostCommand::Fence { host, test: true, how, .. }) => {
            (Operation::Host { host, change: HostChange::TestFence }, how)
        }
        Command::Host(HostCommand::Fence { host, confirm, how, .. }) => {
            (Operation::Fence { host, confirm }, how)
        }
        Command::Lease(LeaseCommand::Suspend(how)) => {
            (Operation::SuspendLeases { suspend: true }, how)
        }
        Command::Lease(LeaseCommand::Resume(how)) => {
            (Operation::SuspendLeases { suspend: false }, how)
        }
        Command::Rollback { on, to } => (Operation::Rollback { service: on.service, to }, on.how),
        Command::Host(HostCommand::Reboot(touring)) => touring.of(true, false),
        Command::Host(HostCommand::Run { touring, in_place }) => touring.of(false, in_place),
        Command::Host(HostCommand::EndHold(how)) => (Operation::EndHold, how),
    };
    change::change(&session, operation, how).await
}
