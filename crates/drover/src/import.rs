//! `import`, and the allocator for Ganeti.

use std::path::Path;

use clap::{CommandFactory, Parser};
use drover_import::{Note, Rank, ganeti, opensvc, pacemaker, patroni, summary, valet};
use drover_model::{Error, ErrorKind, printable, to_yaml};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::args::{Allocator, Cli, Import, Peer};
use crate::out::{Failure, Out};
use crate::{files, render};

pub fn import(
    out: Out,
    Import { from, files: paths, strict, all_notes, parameters }: Import,
) -> Result<(), Failure> {
    let sources = || paths.iter().map(|path| files::source(path)).collect::<Result<Vec<_>, _>>();
    let only = || match &paths[..] {
        [path] => files::source(path),
        _ => Err(ErrorKind::BadInput.because("one file holds a whole cluster; name just one")),
    };
    let beside = |outer: &str, name: &str| files::source(&Path::new(outer).with_file_name(name));
    let imported = match from {
        Peer::Pacemaker => {
            pacemaker::import(&only()?, TimeZone::UTC.to_datetime(Timestamp::now()).date())?
        }
        Peer::Patroni => patroni::import(&sources()?)?,
        Peer::Ganeti => ganeti::import(&only()?)?,
        Peer::Opensvc => opensvc::import(&sources()?, &parameters)?,
        Peer::Valet => valet::import(&sources()?, &parameters, &beside)?,
        Peer::Cephadm => match files::load_all(&paths, &Default::default())? {
            (_, documents) if !documents.is_empty() => drover_ceph::import(documents)?,
            _ => return Err(ErrorKind::BadInput.because("those are Drover's own specs").into()),
        },
    };
    show_notes(out, &imported.notes, all_notes);
    out.show(&imported, || to_yaml(&imported.specs));
    if strict && !imported.notes.is_empty() {
        std::process::exit(ErrorKind::Refused as i32);
    }
    Ok(())
}

fn show_notes(out: Out, notes: &[Note], shows_all: bool) {
    let shown =
        if shows_all { notes.iter().map(|note| (note, 1)).collect() } else { summary(notes) };
    for (note, count) in &shown {
        let more = if *count > 1 { format!(" ({count} places)") } else { String::new() };
        let text = format!("{note}{more}");
        out.note(match note.rank {
            Rank::Serious => render::warning(&text),
            Rank::Changed => format!("changed: {}", printable(&text)),
            Rank::Minor => format!("minor: {}", printable(&text)),
        });
    }
    if notes.len() > 1 {
        let [serious, changed, minor] = [Rank::Serious, Rank::Changed, Rank::Minor]
            .map(|rank| notes.iter().filter(|note| note.rank == rank).count());
        let rest = if shown.len() < notes.len() { "; --all-notes lists each" } else { "" };
        out.note(format!("notes: {serious} serious, {changed} changed, {minor} minor{rest}"));
    }
}

pub fn allocate(allocator: Allocator) -> Result<(), Error> {
    let options = ganeti::Options {
        keeps_redundancy: !allocator.no_capacity_checks,
        is_lenient: allocator.ignore_soft_errors,
    };
    let dump = allocator.text_data.as_deref().map(files::source).transpose()?;
    Out { json: true }.show(
        &ganeti::answer(&files::source(&allocator.file)?, dump.as_ref(), options)?,
        String::new,
    );
    Ok(())
}

/// Ganeti runs its allocator by the name of a link, with the request's file and no command.
pub fn as_allocator() -> Option<Allocator> {
    let words: Vec<_> = std::env::args_os().collect();
    let is_linked = Path::new(words.first()?).file_name()? != "drover";
    let names_command =
        || words[1..].iter().any(|text| Cli::command().find_subcommand(text).is_some());
    let has_file = || {
        words[1..].iter().any(|text| {
            text == "-" || Path::new(text).is_file() || text.as_encoded_bytes().ends_with(b".json")
        })
    };
    (is_linked && has_file() && !names_command()).then(Allocator::parse)
}
