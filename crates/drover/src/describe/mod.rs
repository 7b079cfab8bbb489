//! What Drover says about itself: examples, completions, man pages, schemas and the reference.

mod headings;
mod keys;

use std::ffi::OsStr;
use std::time::Duration;

use clap::{Command, CommandFactory};
use clap_complete::engine::{ArgValueCompleter, CompletionCandidate};
use clap_complete::env::Shells;
use drover_api::{Call, STATUS};
use drover_daemon::OrCannot;
use drover_model::{Error, Status, spec_schema};
use serde_json::json;

use crate::args::{Cli, Describing};
use crate::out::Out;

const EXAMPLES: &str = include_str!("../args/examples.txt");
/// The variable that the shell sets when it asks for completions.
pub const COMPLETE: &str = "DROVER_COMPLETE";

fn examples_of(path: &str) -> impl Iterator<Item = &'static str> {
    EXAMPLES.lines().filter(move |line| {
        line.strip_prefix(path).is_some_and(|text| text.is_empty() || text.starts_with(' '))
    })
}

/// Changes each command that has none below it. `change` gets its words, such as `host drain`.
fn with_leaves(
    command: Command,
    path: &str,
    change: &impl Fn(Command, &str) -> Command,
) -> Command {
    if command.has_subcommands() {
        command.mut_subcommands(|command| {
            let path = format!("{path} {}", command.get_name());
            with_leaves(command, path.trim_start(), change)
        })
    } else {
        change(command, path)
    }
}

pub fn for_help() -> Command {
    headings::with_headings(with_examples())
}

fn with_examples() -> Command {
    with_leaves(Cli::command(), "", &|command, path| {
        let lines: String = examples_of(path).map(|text| format!("\n  drover {text}")).collect();
        let earlier = command
            .get_after_help()
            .map(|styled_str| format!("{styled_str}\n\n"))
            .unwrap_or_default();
        if lines.is_empty() {
            command
        } else {
            command.after_help(format!("{earlier}Examples:{lines}"))
        }
    })
}

/// The host or service names of the cluster that the line being completed addresses. The shell must
/// not hang if that cluster is down.
fn names(of_hosts: bool) -> Option<Vec<String>> {
    let words: Vec<_> = std::env::args_os().filter_map(|text| text.into_string().ok()).collect();
    let given = |flag: &str, variable: &str| {
        let typed = words.windows(2).find(|window| window[0] == flag).map(|pair| pair[1].clone());
        typed.or(std::env::var(variable).ok())
    };
    let (client, _) = crate::client(
        given("--dir", "DROVER_DIR").map(Into::into),
        given("--context", "DROVER_CONTEXT"),
    )
    .ok()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
    let call = Call::get(STATUS, &());
    let status: Status = runtime
        .block_on(async { tokio::time::timeout(Duration::from_secs(2), client.call(&call)).await })
        .ok()?
        .ok()?;
    Some(if of_hosts {
        status.hosts.iter().map(|host| host.name.to_string()).collect()
    } else {
        status.services.iter().map(|service| service.name.to_string()).collect()
    })
}

pub fn with_completers() -> Command {
    with_leaves(Cli::command(), "", &|command, path| {
        command.mut_args(|arg| {
            let all: fn() -> Option<Vec<String>> = match (arg.get_id().as_str(), path) {
                ("host" | "hosts" | "with" | "exclude", _) | ("to" | "from", "move")
                    if path != "run" =>
                {
                    || names(true)
                }
                ("service" | "services" | "fail", _) | ("names", "delete")
                    if !path.starts_with("ceph") =>
                {
                    || names(false)
                }
                ("key", "explain") => || Some(keys::paths()),
                _ => return arg,
            };
            arg.add(ArgValueCompleter::new(move |typed: &OsStr| {
                let fits = all()
                    .unwrap_or_default()
                    .into_iter()
                    .filter(|text| text.starts_with(&*typed.to_string_lossy()));
                fits.map(CompletionCandidate::new).collect::<Vec<_>>()
            }))
        })
    })
}

fn leaves<'a>(command: &'a Command, path: &str) -> Vec<(String, &'a Command)> {
    let below = command.get_subcommands().filter(|command| !command.is_hide_set());
    let below = below
        .flat_map(|command| leaves(command, format!("{path} {}", command.get_name()).trim_start()));
    if command.has_subcommands() { below.collect() } else { vec![(path.into(), command)] }
}

fn manual() -> String {
    let cell = |text: String| text.replace('|', "\\|").replace('\n', " ");
    let mut text = "# Reference\n\n`drover schema manual` writes this page from the code. `--help` and the man pages have each \
                    command's flags.\n\n## Commands\n\n| command | does | example |\n|---|---|---|\n".to_owned();
    for (path, command) in leaves(&Cli::command(), "") {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        text += &format!(
            "| `{path}` | {} | `{}` |\n",
            cell(about),
            examples_of(&path).next().unwrap_or_default()
        );
    }
    text += "\n## Spec keys\n\n| key | type | meaning |\n|---|---|---|\n";
    for key in keys::all() {
        text += &format!("| `{}` | {} | {} |\n", key.path, cell(key.kind), cell(key.meaning));
    }
    text += "\n## Routes\n\n| route | role | does |\n|---|---|---|\n";
    for (path, methods) in drover_daemon::openapi()["paths"].as_object().into_iter().flatten() {
        for (method, operation) in methods.as_object().into_iter().flatten() {
            let [role, summary] =
                ["x-role", "summary"].map(|key| operation[key].as_str().unwrap_or_default());
            text += &format!("| `{} {path}` | {role} | {summary} |\n", method.to_uppercase());
        }
    }
    text
}

pub fn run(out: Out, command: Describing) -> Result<(), Error> {
    match command {
        Describing::Explain { key } => keys::explain(out, &key.unwrap_or_default())?,
        Describing::Schema { of } if of == "manual" => out.show(&manual(), manual),
        Describing::Schema { of } => {
            let schema = if of == "api" { drover_daemon::openapi() } else { spec_schema() };
            out.show(&schema, || format!("{schema:#}\n"));
        }
        Describing::Completions { shell } => {
            let shells = Shells::builtins();
            let mut script = Vec::new();
            let shell = shells
                .completer(&shell)
                .ok_or("it is unknown")
                .or_cannot("complete in that shell")?;
            shell
                .write_registration(COMPLETE, "drover", "drover", "drover", &mut script)
                .or_cannot("write the script")?;
            let script = String::from_utf8_lossy(&script);
            out.show(&script, || script.to_string());
        }
        Describing::Man { folder } => {
            let written = std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(with_examples(), &folder));
            written.or_cannot(format_args!("write in {}", folder.display()))?;
            out.show(&json!({"folder": folder}), String::new);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_has_an_example_that_parses() {
        for (path, _) in leaves(&Cli::command(), "") {
            assert!(examples_of(&path).next().is_some(), "`{path}` has no example");
        }
        for line in EXAMPLES.lines() {
            let words = line.split('"').enumerate().flat_map(|(index, text)| {
                if index % 2 == 0 { text.split_whitespace().collect() } else { vec![text] }
            });
            Cli::command()
                .try_get_matches_from(["drover"].into_iter().chain(words))
                .unwrap_or_else(|error| panic!("{line}: {error}"));
        }
    }

    #[test]
    fn each_key_is_explained_and_the_reference_is_current() {
        let bare: Vec<_> = keys::all()
            .into_iter()
            .filter(|key| key.meaning.is_empty())
            .map(|key| key.path)
            .collect();
        assert_eq!(bare, [""; 0]);
        assert!(
            manual() == include_str!("../../../../docs/reference.md"),
            "run `drover schema manual >docs/reference.md`"
        );
    }
}
