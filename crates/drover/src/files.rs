//! Finds and reads the spec files that a command names.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use drover_daemon::OrCannot;
use drover_import::cephadm::Documents;
use drover_model::{Error, ErrorKind, Loaded, MAX_FILE_BYTES, Source, Spec, SpecId, Variables};

use crate::args::{Files, Vars};
use crate::out::{Failure, Out};
use crate::{Session, look};

fn bad(why: impl ToString) -> Error {
    ErrorKind::BadInput.because(why)
}

pub fn unreadable(path: &Path, error: io::Error) -> Error {
    bad(format!("cannot read {}: {error}", path.display()))
}

/// The path itself, or a folder's spec files at any depth, by name. Hidden ones are left out.
fn expand(path: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    if path == Path::new("-") || !path.is_dir() {
        found.push(path.to_owned());
        return Ok(());
    }
    let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in
        entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
    {
        let is_spec = |ending: &std::ffi::OsStr| {
            ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known))
        };
        // Links to folders are not followed, as they can make a loop.
        if entry.file_type()?.is_dir()
            || (entry.path().extension().is_some_and(is_spec) && !entry.path().is_dir())
        {
            expand(&entry.path(), found)?;
        }
    }
    Ok(())
}

fn read(path: &Path) -> io::Result<Source> {
    let (name, reader): (_, Box<dyn Read>) = match path.to_str() {
        Some("-") => ("stdin".to_owned(), Box::new(io::stdin())),
        _ => (path.display().to_string(), Box::new(File::open(path)?)),
    };
    // One byte past the limit is enough for the reader to refuse it.
    let mut bytes = Vec::new();
    reader.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    bytes.shrink_to_fit();
    Ok(Source { name, bytes })
}

pub fn source(path: &Path) -> Result<Source, Error> {
    match read(path).map_err(|error| unreadable(path, error))? {
        read if read.bytes.len() > MAX_FILE_BYTES => {
            Err(bad(format!("{} has over {} MiB", read.name, MAX_FILE_BYTES >> 20)))
        }
        read => Ok(read),
    }
}

/// Makes a file that only its owner may read. One that exists is left alone.
pub fn create(path: &Path) -> Result<File, Error> {
    File::options().write(true).create_new(true).mode(0o600).open(path).map_err(|error| {
        bad(format!("cannot make {}: {error}", path.display()))
            .help("name a new file in a folder that you may write")
    })
}

pub fn write_new(path: &Path, text: &str) -> Result<(), Error> {
    create(path)?.write_all(text.as_bytes()).or_cannot(format_args!("write {}", path.display()))
}

fn variables(vars: &Vars) -> Result<Variables, Failure> {
    let mut variables = Variables::default();
    for path in &vars.var_files {
        variables.read(&source(path)?).map_err(|diagnostic| vec![diagnostic])?;
    }
    for assignment in &vars.assignments {
        variables.assign(assignment).map_err(|help| bad("a --var is not NAME=VALUE").help(help))?;
    }
    Ok(variables)
}

pub fn load(paths: &[PathBuf], vars: &Vars) -> Result<Loaded, Failure> {
    match load_all(paths, vars)? {
        (loaded, ceph) if ceph.is_empty() => Ok(loaded),
        _ => Err(bad("only `validate`, `plan` and `apply` read cephadm's specs").into()),
    }
}

/// Loads Drover's own specs or cephadm's, but not a mix of the two.
pub fn load_all(paths: &[PathBuf], vars: &Vars) -> Result<(Loaded, Documents), Failure> {
    let mut found = Vec::new();
    paths
        .iter()
        .try_for_each(|path| expand(path, &mut found).map_err(|error| unreadable(path, error)))?;
    let sources = found.iter().map(|path| read(path).map_err(|error| unreadable(path, error)));
    let mut ceph = Documents::default();
    let variables = variables(vars)?;
    let sources = sources.collect::<Result<Vec<_>, _>>()?;
    let loaded = drover_model::load_with(&sources, &variables, &mut ceph)?;
    if let Some(name) = variables.unused() {
        let error = bad(format!("no spec uses the variable {name}"));
        return Err(error.help("check how that --var is spelt, or leave it out").into());
    }
    // The two kinds cannot be stored in one atomic change.
    if !loaded.specs.is_empty() && !ceph.is_empty() {
        return Err(bad("Drover's specs and cephadm's are mixed")
            .help("apply them one after the other")
            .into());
    } else if loaded.specs.is_empty() && ceph.is_empty() {
        let names = drover_model::listed(paths.iter().map(|path| path.display()));
        return Err(bad(format!("there is no spec in {names}"))
            .help("a spec starts like `kind: Service`; in a folder, name it *.yaml or *.json")
            .into());
    }
    Ok((loaded, ceph))
}

/// Maps the validation errors that the cluster found to their places in the files.
pub fn locate(loaded: &Loaded, mut failure: Failure) -> Failure {
    let diagnostics = &mut failure.diagnostics;
    failure.error.validation_errors.retain(|validation_error| {
        loaded.locate(validation_error).map(|found| diagnostics.push(found)).is_none()
    });
    failure
}

/// Warns of hosts that a `status` names but no spec describes, as they may be misspelt.
pub fn warn_of_strays(out: Out, specs: &[Spec], taken_as: &str) {
    let mut known = BTreeSet::new();
    let mut named = BTreeSet::new();
    for spec in specs {
        match spec {
            Spec::Host(host) => _ = known.insert(&host.name),
            Spec::Service(service) => {
                named.extend(service.status.iter().flat_map(|whereabouts| &whereabouts.hosts))
            }
            _ => {}
        }
    }
    let strays = drover_model::listed(named.difference(&known));
    if !strays.is_empty() {
        out.note(crate::render::warning(&format!(
            "these hosts are in a `status` but have no spec, and count as {taken_as}: {strays}"
        )));
    }
}

pub fn validate(out: Out, given: &Files) -> Result<(), Failure> {
    let (loaded, ceph) = load_all(&given.files, &given.vars)?;
    let mut ids: Vec<_> = loaded.specs.iter().map(|spec| spec.id().to_string()).collect();
    ids.extend(ceph.hosts.iter().map(|entry| format!("host/{}", entry.0.hostname)));
    ids.extend(ceph.services.iter().map(|entry| entry.0.name()));
    ceph.notes.iter().for_each(|note| out.note(crate::render::warning(&note.to_string())));
    out.show(&serde_json::json!({"valid": true, "specs": ids}), || {
        format!("valid: {}\n", drover_model::listed(&ids))
    });
    Ok(())
}

/// The specs that `delete` is given, by name or by file.
pub async fn named(
    session: &Session,
    names: &[String],
    paths: &[PathBuf],
    vars: &Vars,
) -> Result<Vec<SpecId>, Failure> {
    let mut ids = Vec::new();
    for name in names {
        let id = match name.split_once('/') {
            // A service may have a namespace that is spelt like one of these kinds.
            Some(("group" | "size" | "config" | "volume" | "pool" | "hook", _))
                if look::has_service(session, name).await =>
            {
                name.parse().map(SpecId::Service)
            }
            None => name.parse().map(SpecId::Service),
            _ => name.parse(),
        };
        ids.push(id.map_err(bad)?);
    }
    if !paths.is_empty() {
        ids.extend(
            load(paths, vars)?.specs.iter().map(Spec::id).filter(|id| *id != SpecId::Cluster),
        );
    }
    Ok(ids)
}
