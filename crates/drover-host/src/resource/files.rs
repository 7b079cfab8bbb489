//! A resource's `files`. Only those that were written here are ever removed.

use std::borrow::Cow;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use drover_model::{Failure, File, Severity, render_template};

use super::{Context, State, commands, secret_files};
use crate::failure::{OrFail, fatal, reveal};
use crate::os::account::Account;
use crate::os::place::{Place, Staged};

/// Lists their paths. It outlasts a stop that stood in for a demotion.
const WRITTEN: &str = "files";

/// Writes them all, and removes those that the resource no longer has. Nothing is replaced or
/// removed unless every one is valid.
pub fn write(context: Context) -> Result<(), Failure> {
    let files = &context.task.resource.files;
    let state = context.state.lasting().or_cannot("record its files")?;
    let staged: Vec<_> = files.iter().map(|file| stage(context, file)).collect::<Result<_, _>>()?;
    files.iter().zip(&staged).try_for_each(|(file, staged)| validate(context, file, staged))?;
    let mut written = remove_unless(context, &state, files);
    for (file, staged) in files.iter().zip(staged) {
        if !written.contains(&file.path) {
            written.push(file.path.clone());
            record(&state, &written).or_cannot("record its files")?;
        }
        secret_files::record(context.site, file, staged.stamp().ok());
        staged.commit().or_cannot(format_args!("write {}", file.path.display()))?;
    }
    Ok(())
}

fn stage(context: Context, file: &File) -> Result<Staged, Failure> {
    let write = format!("write {}", file.path.display());
    let content = content(context, file)?;
    let mode = file.permissions().ok_or_else(|| fatal(format!("cannot {write}: bad mode")))?;
    let owner = owner(context, file)?;
    let place = Place::make(&file.path).or_cannot(&write)?;
    secret_files::record(context.site, file, None);
    place.stage(content.as_bytes(), mode, owner.as_ref()).or_cannot(&write)
}

fn content<'a>(context: Context<'a>, file: &'a File) -> Result<Cow<'a, str>, Failure> {
    let text = reveal(&file.content, &context.task.secrets)?;
    if !file.is_template() {
        return Ok(text.into());
    }
    render_template(text, &context.task.around.endpoints, &context.site.host, context.address())
        .map(Cow::from)
        .map_err(|why| fatal(format!("the template of {} fails at {why}", file.path.display())))
}

/// The failure is fatal, as a restart would meet the same file.
fn validate(context: Context, file: &File, staged: &Staged) -> Result<(), Failure> {
    let Some(command) = &file.validate else { return Ok(()) };
    let draft = file.path.with_file_name(&staged.name).display().to_string();
    let words: Vec<_> = command.iter().map(|word| word.replace(File::DRAFT, &draft)).collect();
    commands::run(context, "validate", &words).map_err(|failure| Failure {
        summary: format!("the new {} is rejected, as {}", file.path.display(), failure.summary),
        severity: Severity::Fatal,
        ..failure
    })
}

pub fn any_written(context: Context) -> bool {
    context.state.lasting().is_ok_and(|state| state.has(WRITTEN))
}

/// A file that cannot be removed is no reason to hold up a failover.
pub fn remove(context: Context) {
    if let Ok(state) = context.state.lasting() {
        remove_unless(context, &state, &[]);
    }
}

/// Returns the paths of those that stay.
fn remove_unless(context: Context, state: &State, wanted: &[File]) -> Vec<PathBuf> {
    let recorded = state.read(WRITTEN).and_then(|text| serde_json::from_str(&text).ok());
    let (kept, unwanted): (Vec<PathBuf>, Vec<_>) = Vec::into_iter(recorded.unwrap_or_default())
        .partition(|path| wanted.iter().any(|file| file.path == *path));
    for path in &unwanted {
        let removed = Place::find(path).and_then(|place| place.remove());
        if let Some(error) = removed.err().filter(|error| error.kind() != ErrorKind::NotFound) {
            context.log().note(format_args!("cannot remove {}: {error}", path.display()));
        } else {
            secret_files::forget(context.site, path);
        }
    }
    if kept.is_empty() {
        state.forget(WRITTEN);
    } else if !unwanted.is_empty() {
        let _ = record(state, &kept);
    }
    kept
}

fn record(state: &State, paths: &[PathBuf]) -> io::Result<()> {
    state.write(WRITTEN, &serde_json::to_string(paths)?)
}

fn owner(context: Context, file: &File) -> Result<Option<Account>, Failure> {
    let resource = &context.task.resource;
    // A container's users mean nothing on the host.
    let user = resource.driver.surroundings().filter(|_| resource.inside.is_none());
    Account::other(file.owner.as_deref().or(user.and_then(|surroundings| surroundings.user)))
}
