//! A volume that is a logical volume of LVM. It is active only while it is claimed.

use std::path::{Path, PathBuf};

use drover_model::Failure;

use super::block::ensure_free;
use super::{Store, Volume};

pub struct Logical<'a> {
    pub volume: Volume<'a>,
    pub group: &'a str,
    pub name: &'a str,
    pub bytes: u64,
}

impl Logical<'_> {
    fn lvm(&self, words: &[&str]) -> Result<String, Failure> {
        Ok(self.volume.context.run_ok(&[&["lvm"], words].concat())?.stdout())
    }

    fn tag(&self) -> String {
        format!("drover.{}", self.volume.backing.uuid)
    }

    fn draft(&self) -> String {
        format!("{}.draft", self.name)
    }

    fn device(&self, name: &str) -> PathBuf {
        Path::new("/dev").join(self.group).join(name)
    }

    /// Whether the logical volume of that name is ours, if there is one.
    fn look_up(&self, name: &str) -> Result<Option<bool>, Failure> {
        // Asked for one name, it would answer absence with an error like any other.
        let list = self.lvm(&["lvs", "--noheadings", "--options=lv_name,lv_tags", self.group])?;
        let mut rows =
            list.lines().map(|line| line.split([' ', ',']).filter(|part| !part.is_empty()));
        let row = rows.find(|row| row.clone().next() == Some(name));
        Ok(row.map(|mut row| row.any(|tag| tag == self.tag())))
    }

    fn has(&self, name: &str) -> Result<bool, Failure> {
        match self.look_up(name)? {
            Some(false) => Err(self.volume.foreign(&self.device(name))),
            found => Ok(found.is_some()),
        }
    }

    fn activate(&self, name: &str, answer: &str) -> Result<(), Failure> {
        let name = format!("{}/{name}", self.group);
        self.lvm(&["lvchange", "--activate", answer, "--ignoreactivationskip", &name]).map(drop)
    }

    fn remove(&self, name: &str) -> Result<(), Failure> {
        if self.has(name)? {
            ensure_free(&self.device(name))?;
            self.lvm(&["lvremove", "--yes", &format!("{}/{name}", self.group)])?;
        }
        Ok(())
    }
}

impl Store for Logical<'_> {
    fn create(&self) -> Result<(), Failure> {
        if self.has(self.name)? {
            return Ok(());
        }
        let draft = self.draft();
        let size = format!("{}b", self.bytes.next_multiple_of(512));
        self.remove(&draft)?;
        let what =
            ["lvcreate", "--yes", "--name", &draft, "--size", &size, "--addtag", &self.tag()];
        // No host activates it at boot.
        let how = ["--setactivationskip", "y", "--ignoreactivationskip", self.group];
        self.lvm(&[&what[..], &how].concat())?;
        self.volume.format(&self.device(&draft))?;
        self.activate(&draft, "n")?;
        self.lvm(&["lvrename", self.group, &draft, self.name]).map(drop)
    }

    fn destroy(&self) -> Result<(), Failure> {
        self.remove(&self.draft()).and_then(|()| self.remove(self.name))
    }

    fn claim(&self) -> Result<bool, Failure> {
        if !self.has(self.name)? {
            return Ok(false);
        }
        self.activate(self.name, "y")?;
        self.volume.ensure_on(&self.device(self.name)).map(|()| true)
    }

    fn source(&self) -> Result<PathBuf, Failure> {
        Ok(self.device(self.name))
    }

    fn release(&self) -> Result<(), Failure> {
        let is_active = self.device(self.name).exists() && self.look_up(self.name)? == Some(true);
        if is_active { self.activate(self.name, "n") } else { Ok(()) }
    }
}
