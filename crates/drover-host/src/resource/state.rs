//! What is remembered about one resource until it is stopped: small files in a folder of its own.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use drover_model::Task;

use super::{Site, folder_name};
use crate::os::process::ProcessId;

const LEADER: &str = "leader";

#[derive(Clone)]
pub struct State {
    folder: PathBuf,
}

impl State {
    pub fn of(site: &Site, task: &Task) -> Self {
        let instance = site.run_dir.join("resources").join(folder_name(&task.instance));
        Self { folder: instance.join(task.resource.name.as_str()) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Makes the folder, and in it one that `forget_all` spares.
    pub fn lasting_folder(&self, name: &str) -> io::Result<PathBuf> {
        let folder = self.folder.join(name);
        // Agents that change user must still get through the folders above.
        self.folder.parent().map_or(Ok(()), fs::create_dir_all)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        Ok(folder)
    }

    /// What is remembered until the next boot.
    pub fn lasting(&self) -> io::Result<Self> {
        self.lasting_folder("lasting").map(|folder| Self { folder })
    }

    pub fn has(&self, name: &str) -> bool {
        self.folder.join(name).exists()
    }

    /// Makes an empty file, which takes no room on a full disk.
    pub fn mark(&self, name: &str) -> io::Result<()> {
        File::create(self.folder.join(name)).map(drop)
    }

    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.folder.join(name)).ok()
    }

    /// Readers see the old text or the new, never a part.
    pub fn write(&self, name: &str, text: &str) -> io::Result<()> {
        let draft = self.folder.join(format!("{name}.new"));
        fs::write(&draft, text)?;
        fs::rename(draft, self.folder.join(name))
    }

    pub fn forget(&self, name: &str) {
        let _ = fs::remove_file(self.folder.join(name));
    }

    pub fn forget_all(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let _ = fs::remove_file(entry.path());
        }
    }

    /// The child that last started the resource. For a `process`, that is the resource.
    pub fn leader(&self) -> io::Result<Option<ProcessId>> {
        Ok(ProcessId::listed_in(&self.folder.join(LEADER))?.pop())
    }

    /// An empty ledger for the next leader to record itself in.
    pub fn leader_ledger(&self) -> io::Result<File> {
        File::create(self.folder.join(LEADER))
    }
}
