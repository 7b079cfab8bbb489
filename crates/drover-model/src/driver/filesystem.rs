//! The `filesystem` driver.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Kind;
use crate::name::is_name_part;
use crate::validate::resource::{check_path, is_argument};
use crate::validate::{At, Report};
use crate::{is_default, rewrite_path};

/// A mounted file system.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filesystem {
    /// A block device, `UUID=...` or `LABEL=...`.
    pub device: String,
    /// Where it is mounted.
    pub mount: PathBuf,
    /// Such as `ext4`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Mount options, such as `noatime`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Vec<String>,
    /// Whether to check the file system before mounting it. The default is true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fsck: Option<bool>,
}

impl Filesystem {
    /// Whether this is a bind mount, whose `device` is a folder.
    pub fn is_bound(&self) -> bool {
        self.each_option().any(|option| ["bind", "rbind"].contains(&option))
    }

    /// The mount options one by one. An item of `options` may hold several, separated by commas.
    pub fn each_option(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.options.iter().flat_map(|option| option.split(','))
    }
}

impl Kind for Filesystem {
    fn check(&self, at: At, report: &mut Report) {
        let Self { device, mount, kind, options, .. } = self;
        if !is_argument(device) {
            let help = "write a path under /dev, UUID=... or LABEL=...";
            report.is_not(at.then(&"device"), device, "a device", help);
        }
        check_path(mount, "a mount point", at.then(&"mount"), report);
        if !is_name_part(kind) {
            let help = "write one like ext4 or xfs";
            report.is_not(at.then(&"type"), kind, "a file system type", help);
        }
        check_mount_options(options, at, report);
    }

    fn rewrite(&mut self, change: &dyn Fn(&mut String)) {
        change(&mut self.device);
        rewrite_path(&mut self.mount, change);
    }

    fn exists_outside(&self) -> bool {
        true
    }

    fn has_processes(&self) -> bool {
        false
    }
}

pub(super) fn check_mount_options(options: &[String], at: At, report: &mut Report) {
    for (index, option) in options.iter().enumerate().filter(|(_, option)| !is_argument(option)) {
        let help = "write one like noatime";
        report.is_not(at.then(&"options").then(&index), option, "a mount option", help);
    }
}
