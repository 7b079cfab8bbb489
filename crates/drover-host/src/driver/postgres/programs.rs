//! Finds the folder of PostgreSQL's programs.

use std::path::{Path, PathBuf};

use drover_model::{Failure, Postgres};

use crate::failure::hard;
use crate::os::launch::find_program;
use crate::resource::Context;

const NEEDED: [&str; 6] =
    ["postgres", "psql", "initdb", "pg_basebackup", "pg_controldata", "pg_rewind"];

/// The folder for data of this major version. Without data, the spec's or the newest will do.
pub fn find(spec: &Postgres, context: Context, of_data: Option<u32>) -> Result<PathBuf, Failure> {
    let data = spec.data.display();
    let wanted = match (of_data, spec.version) {
        (Some(held), Some(asked)) if held != asked => {
            return Err(hard(format!(
                "{data} holds data of PostgreSQL {held}, and the spec asks for {asked}; nothing was touched"
            )));
        }
        (Some(held), _) if !Postgres::VERSIONS.contains(&held) => {
            return Err(hard(format!(
                "{data} holds data of PostgreSQL {held}, and Drover runs 15 to 18; nothing was touched"
            )));
        }
        (held, asked) => held.or(asked),
    };
    let is_wanted = |version: &u32| {
        Postgres::VERSIONS.contains(version) && wanted.is_none_or(|wanted| wanted == *version)
    };
    let packaged = Postgres::VERSIONS.rev().filter(is_wanted).flat_map(|version| {
        [format!("/usr/lib/postgresql/{version}/bin"), format!("/usr/pgsql-{version}/bin")]
    });
    let mut packaged = packaged.map(PathBuf::from).filter(|_| spec.bin.is_none());
    let other = || {
        let on_path = || Some(find_program("postgres")?.canonicalize().ok()?.parent()?.to_owned());
        spec.bin
            .clone()
            .or_else(on_path)
            .filter(|bin| version_in(context, bin).iter().any(is_wanted))
    };
    let Some(bin) = packaged.find(|bin| bin.join("postgres").exists()).or_else(other) else {
        let version = wanted.map_or("15 to 18".to_owned(), |version| version.to_string());
        let place =
            spec.bin.as_ref().map_or("installed".into(), |bin| format!("in {}", bin.display()));
        let why = of_data.map(|_| format!(", which the data in {data} needs,")).unwrap_or_default();
        return Err(hard(format!(
            "PostgreSQL {version}{why} is not {place}; install its server package, or correct `bin`"
        )));
    };
    match NEEDED.iter().find(|program| !bin.join(program).exists()) {
        Some(program) => Err(hard(format!("{} has no {program}; install it", bin.display()))),
        None => Ok(bin),
    }
}

fn version_in(context: Context, bin: &Path) -> Option<u32> {
    let said = context.run_ok(&[bin.join("postgres"), "--version".into()]).ok()?.stdout();
    said.split_whitespace()
        .nth(2)?
        .split(|letter: char| !letter.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}
