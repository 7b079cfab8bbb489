//! Takes and removes snapshots of volumes. Each holds what a power cut at that moment would leave.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_model::{Error, Failure, Origin, Secrets, SnapshotAction, SnapshotId, SnapshotTask};

use crate::checkup::explained;
use crate::clock::Deadline;
use crate::driver::volume::lvm::size_argument;
use crate::driver::volume::{draft_of, publish};
use crate::failure::{OrFail, hard};
use crate::os::child::Run;
use crate::os::launch::{Setup, clean_command};
use crate::os::output::Capture;
use crate::os::worker;

/// Returns the snapshot's path. It is safe to repeat.
pub async fn perform_snapshot(task: SnapshotTask, within: Duration) -> Result<PathBuf, Error> {
    let deadline = Deadline::after(within);
    let suffix = format!("{}{}", SnapshotId::INFIX, task.id.name);
    let work = move || match &task.origin {
        Origin::Logical { group, name } => {
            of_logical(group, name, &format!("{name}{suffix}"), task.action, deadline)
        }
        Origin::Image(image) => {
            let mut path = image.clone().into_os_string();
            path.push(suffix);
            of_image(image, path.as_ref(), task.action, deadline).map(|()| path.into())
        }
    };
    worker::run(deadline, work).await.map_err(explained)
}

fn of_logical(
    group: &str,
    origin: &str,
    name: &str,
    action: SnapshotAction,
    deadline: Deadline,
) -> Result<PathBuf, Failure> {
    let list = run("lvm", &["lvs", "--noheadings", "--options=lv_name,origin", group], deadline)?;
    let mut rows = list.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let found = rows.find(|row| row.first() == Some(&name));
    let full_name = format!("{group}/{name}");
    match (action, found) {
        (_, Some(row)) if row != [name, origin] => {
            return Err(hard(format!("{full_name} is no snapshot of {origin}")));
        }
        (SnapshotAction::Take { size }, None) => {
            let size = match size {
                Some(size) => format!("--size={}", size_argument(size.count())),
                None => "--extents=100%ORIGIN".to_owned(),
            };
            let origin = format!("{group}/{origin}");
            let words = [
                "lvcreate",
                "--snapshot",
                "--ignoreactivationskip",
                "--name",
                name,
                &size,
                &origin,
            ];
            run("lvm", &words, deadline)?;
        }
        (SnapshotAction::Remove, Some(_)) => {
            run("lvm", &["lvremove", "--yes", &full_name], deadline)?;
        }
        (SnapshotAction::Take { .. }, Some(_)) | (SnapshotAction::Remove, None) => {}
    }
    Ok(Path::new("/dev").join(full_name))
}

fn of_image(
    image: &Path,
    path: &Path,
    action: SnapshotAction,
    deadline: Deadline,
) -> Result<(), Failure> {
    if action == SnapshotAction::Remove {
        return match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.or_cannot(format_args!("remove {}", path.display())),
        };
    } else if path.exists() {
        return Ok(());
    }
    // Only a clone is made in one step. A plain copy of a volume in use would be torn.
    let draft = draft_of(&image.with_added_extension("clone"));
    let words = ["--reflink=always".as_ref(), image.as_os_str(), draft.as_os_str()];
    if let Err(why) = run("cp", &words, deadline) {
        let _ = fs::remove_file(&draft);
        let needs = "a snapshot needs the pool's folder on XFS or btrfs";
        return Err(hard(format!("{}; {needs}", why.with_last_line())));
    }
    publish(&draft, path)
}

/// LVM suspends the volume for a moment, so the program must not die with the daemon.
fn run(program: &str, words: &[impl AsRef<OsStr>], deadline: Deadline) -> Result<String, Failure> {
    let mut command = clean_command(program);
    command.args(words);
    let run = Run {
        name: program.into(),
        command,
        setup: Setup::default(),
        capture: Capture::in_memory()?,
    };
    Ok(run.until(deadline, || false).success(&Secrets::new())?.stdout())
}
