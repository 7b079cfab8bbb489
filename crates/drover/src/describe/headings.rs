//! Lists the commands of `drover --help` under headings, which clap cannot do by itself.

use std::fmt::Write;

use clap::Command;

const HEADINGS: [(&str, &str); 10] = [
    ("Begin", "run init token join daemon"),
    ("Change specs", "validate plan apply export delete rename history diff rollback secret"),
    ("Look", "status ps why events incidents logs top endpoints wait doctor report ui"),
    (
        "Act on a service",
        "start stop restart reload move giveback scale exec task clear freeze thaw abort shutdown upgrade",
    ),
    ("Data", "provision unprovision purge reseed volume disk ceph backup restore"),
    ("Hosts, jobs and the cluster", "host cluster job lock pause resume lease attribute"),
    ("Placement", "place check capacity rebalance group reservation observe"),
    ("Rehearse", "what-if prove drill replay"),
    ("Access", "login context access audit"),
    ("Moving in, and help", "import iallocator explain schema completions man"),
];
const WIDTH: usize = 85;

/// The first clause of a description, which `drover COMMAND --help` has in full.
fn summary(about: &str) -> &str {
    let clause = |marks: &[char], text| str::split(text, marks).next().unwrap_or_default();
    let cuts = [&[';'][..], &[';', ':'], &[';', ':', ',']].map(|marks| clause(marks, about));
    cuts.into_iter().find(|cut| cut.len() <= WIDTH).unwrap_or(about)
}

pub fn with_headings(command: Command) -> Command {
    let heading = *command.get_styles().get_header();
    let literal = *command.get_styles().get_literal();
    let mut list = String::new();
    for (title, names) in HEADINGS {
        let _ = writeln!(list, "{heading}{title}:{heading:#}");
        for one in names.split(' ').filter_map(|name| command.find_subcommand(name)) {
            let about = one.get_about().map(ToString::to_string).unwrap_or_default();
            let _ =
                writeln!(list, "  {literal}{:11}{literal:#}  {}", one.get_name(), summary(&about));
        }
        list.push('\n');
    }
    command.help_template(format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{list}{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    ))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn each_command_is_under_one_heading() {
        let all = crate::args::Cli::command();
        let shown = all.get_subcommands().filter(|command| !command.is_hide_set());
        let mut shown: Vec<_> = shown.map(Command::get_name).collect();
        let mut listed: Vec<_> = HEADINGS.iter().flat_map(|(_, names)| names.split(' ')).collect();
        shown.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, shown);
    }
}
