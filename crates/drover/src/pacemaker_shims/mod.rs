//! Pacemaker shims: run under the name of a Pacemaker tool, this program answers resource agents.
//!
//! Each shim has the options, output and exit codes that stock agents rely on. Any other question
//! ends the agent's action, as an agent would take a failure for "nobody else is there".

mod action;
mod attributes;
mod cib;
mod cluster;
mod members;
mod xpath;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use cluster::Cluster;
use drover_host::shims::{Interruption, TOOLS};
use drover_model::Error;

#[derive(Parser)]
#[command(multicall = true, rename_all = "snake_case", args_override_self = true)]
enum Tool {
    AttrdUpdater(attributes::AttrdUpdater),
    Cibadmin(cib::Cibadmin),
    CrmAttribute(attributes::CrmAttribute),
    CrmMaster(attributes::CrmMaster),
    CrmMon(members::CrmMon),
    CrmNode(members::CrmNode),
    CrmResource(members::CrmResource),
    /// The agents' libraries ask `crm_node` for the host's name only if this gives a version.
    Pacemakerd {
        #[arg(short = '$', long, required = true)]
        version: bool,
    },
}

/// Pacemaker's exit codes. `Error` and `Usage` mean that the question went unanswered.
#[derive(Clone, Copy)]
enum Code {
    Error = 1,
    Usage = 64,
    NotConnected = 102,
    NoSuchObject = 105,
}

struct Refusal(Code, String);

/// What to print.
type Answer = Result<String, Refusal>;

impl Code {
    fn because(self, why: impl ToString) -> Refusal {
        Refusal(self, why.to_string())
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Code::Error.because(error.message)
    }
}

pub fn run_if_named() -> Option<ExitCode> {
    let program = std::env::args_os().next()?;
    let name = Path::new(&program).file_name()?.to_str()?;
    if !TOOLS.contains(&name) {
        return None;
    }
    Some(match answer(name) {
        Ok(text) => match std::io::stdout().write_all(text.as_bytes()) {
            Ok(()) => ExitCode::SUCCESS,
            Err(_) => ExitCode::from(Code::Error as u8),
        },
        Err(Refusal(code, why)) => {
            let _ = writeln!(std::io::stderr(), "{name} (Drover's stand-in): {}", why.trim_end());
            if matches!(code, Code::Error | Code::Usage) {
                action::interrupt(Interruption::Unanswered);
            }
            ExitCode::from(code as u8)
        }
    })
}

fn answer(name: &str) -> Answer {
    if !<Tool as clap::Subcommand>::has_subcommand(name) {
        return Err(Code::Usage.because("Drover has nothing to take the place of this tool"));
    }
    let tool = match Tool::try_parse() {
        Ok(tool) => tool,
        Err(usage) if usage.use_stderr() => return Err(Code::Usage.because(usage)),
        Err(help) => return Ok(help.to_string()),
    };
    let cluster = Cluster::connect()?;
    match tool {
        Tool::AttrdUpdater(tool) => tool.run(&cluster),
        Tool::Cibadmin(tool) => tool.run(&cluster),
        Tool::CrmAttribute(tool) => tool.run(&cluster),
        Tool::CrmMaster(tool) => tool.run(&cluster),
        Tool::CrmMon(tool) => Ok(tool.run(&cluster)),
        Tool::CrmNode(tool) => tool.run(&cluster),
        Tool::CrmResource(tool) => tool.run(&cluster),
        Tool::Pacemakerd { .. } => Ok("Pacemaker 2.1.5\n".into()),
    }
}

/// Reads an environment variable that the OCF driver sets.
fn variable(name: &str) -> Result<String, Refusal> {
    let missing = format!("{name} is not set; this is only for the agents that Drover runs");
    std::env::var(name).map_err(|_| Code::Usage.because(missing))
}

fn this_host() -> Result<String, Refusal> {
    variable("DROVER_HOST")
}
