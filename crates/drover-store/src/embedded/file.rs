//! Keys, values and revisions in a redb file. Every call blocks.
//!
//! After any error the file must be dropped and opened again: redb refuses further work.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use crate::{Entry, OpenError, Revision, Transaction};

const ENTRIES: TableDefinition<&str, (Revision, &[u8])> = TableDefinition::new("entries");
const REVISION: TableDefinition<(), Revision> = TableDefinition::new("revision");
const SCRATCH: TableDefinition<(), &[u8]> = TableDefinition::new("scratch");

/// Followers keep their own copy of the data, so a large cache would only double it.
const CACHE_BYTES: usize = 16 << 20;

pub struct StoreFile {
    database: Database,
    revision: Revision,
}

pub enum Outcome {
    Conflict,
    /// The expectations held, and there was nothing to write.
    Unchanged,
    Written(Vec<Entry>),
}

impl StoreFile {
    pub fn open_or_create(path: &Path) -> Result<Self, OpenError> {
        let open = || {
            if !path.try_exists()? {
                create(path)?;
            }
            Self::open(path)
        };
        open().map_err(|error| explain(path, error))
    }

    pub fn open(path: &Path) -> Result<Self, redb::Error> {
        let database = Database::builder()
            .set_cache_size(CACHE_BYTES)
            // Without the check, a damaged page can panic whoever reads it later.
            .set_check_integrity_on_open(true)
            .open(path)?;
        let revisions = database.begin_read()?.open_table(REVISION)?;
        let revision = revisions.get(())?.map_or(0, |revision| revision.value());
        Ok(Self { database, revision })
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub fn entries(&self) -> Result<Vec<Entry>, redb::Error> {
        let table = self.database.begin_read()?.open_table(ENTRIES)?;
        let mut entries = Vec::new();
        for row in table.iter()? {
            let (key, stored) = row?;
            let (revision, value) = stored.value();
            entries.push(Entry { key: key.value().into(), value: Some(value.into()), revision });
        }
        Ok(entries)
    }

    pub fn commit(&mut self, transaction: Transaction) -> Result<Outcome, redb::Error> {
        let writing = begin_write(&self.database)?;
        let mut table = writing.open_table(ENTRIES)?;
        for (key, expected) in &transaction.expect {
            if table.get(key.as_str())?.map_or(0, |stored| stored.value().0) != *expected {
                return Ok(Outcome::Conflict);
            }
        }
        if transaction.write.is_empty() {
            return Ok(Outcome::Unchanged);
        }
        let revision = self.revision + 1;
        let mut changes = Vec::new();
        for (key, value) in transaction.write {
            let existed = match &value {
                Some(value) => table.insert(key.as_str(), (revision, value.as_slice()))?.is_some(),
                None => table.remove(key.as_str())?.is_some(),
            };
            if existed || value.is_some() {
                changes.push(Entry { key, value, revision });
            }
        }
        drop(table);
        writing.open_table(REVISION)?.insert((), revision)?;
        writing.commit()?;
        self.revision = revision;
        Ok(Outcome::Written(changes))
    }

    /// Shows that a write of this size would fit, and leaves no trace of it.
    pub fn try_writing(&self, bytes: usize) -> Result<(), redb::Error> {
        for length in [bytes, 0] {
            let writing = begin_write(&self.database)?;
            writing.open_table(SCRATCH)?.insert((), vec![0; length].as_slice())?;
            writing.commit()?;
        }
        Ok(())
    }
}

fn begin_write(database: &Database) -> Result<WriteTransaction, redb::Error> {
    let mut writing = database.begin_write()?;
    // With one phase, redb takes damage to the last commit for a crash and silently undoes it.
    writing.set_two_phase_commit(true);
    Ok(writing)
}

/// The file gets its name only when complete, so an empty one is damage and never a fresh start.
fn create(path: &Path) -> Result<(), redb::Error> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let draft = path.with_added_extension("new");
    fs::create_dir_all(folder)?;
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let database = Database::create(&draft)?;
    let writing = begin_write(&database)?;
    writing.open_table(ENTRIES)?;
    writing.open_table(REVISION)?;
    writing.commit()?;
    fs::rename(&draft, &path)?;
    Ok(File::open(folder)?.sync_all()?)
}

fn explain(path: &Path, error: redb::Error) -> OpenError {
    let path = path.to_owned();
    let reason = error.to_string();
    match error {
        redb::Error::DatabaseAlreadyOpen => OpenError::InUse { path },
        redb::Error::Io(error)
            if !matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) =>
        {
            OpenError::File { path, reason }
        }
        _ => OpenError::Damaged { path, reason },
    }
}
