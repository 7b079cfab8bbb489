//! The `volume` driver.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Kind;
use super::filesystem::check_mount_options;
use crate::validate::resource::{check_path, check_user, refuse_own_key};
use crate::validate::{At, Report};
use crate::{Backing, VolumeName, is_default, rewrite_path};

/// The `volume` resource: the instance's own volume, mounted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VolumeMount {
    /// The Volume.
    pub name: VolumeName,
    /// Where it is mounted.
    pub mount: PathBuf,
    /// Mount options, such as `noatime`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Vec<String>,
    /// The user who is given its top folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Only `Specs::attach_volume` writes this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub backing: Option<Backing>,
}

impl Kind for VolumeMount {
    fn check(&self, at: At, report: &mut Report) {
        check_path(&self.mount, "a mount point", at.then(&"mount"), report);
        check_mount_options(&self.options, at, report);
        check_user(self.owner.as_deref(), at.then(&"owner"), report);
        if self.backing.is_some() {
            refuse_own_key(at.then(&"backing"), report);
        }
    }

    fn rewrite(&mut self, change: &dyn Fn(&mut String)) {
        self.owner.iter_mut().for_each(change);
        rewrite_path(&mut self.mount, change);
    }

    fn exists_outside(&self) -> bool {
        true
    }

    fn has_processes(&self) -> bool {
        false
    }
}
