//! Ceph's rules on versions.

use std::cmp::Reverse;
use std::fmt;

use drover_import::text;
use serde_json::Value as Json;

use crate::errors::{Result, failed, not_yet, refused};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, u32, u32);

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}.{}", self.0, self.1, self.2)
    }
}

/// Reads the version and release name from `ceph version 16.2.15 (HASH) pacific (stable)`.
pub fn parse(line: &str) -> Result<(Version, String)> {
    let read = || {
        let mut words = line.trim().strip_prefix("ceph version ")?.split(' ');
        let mut numbers = words.next()?.split(['.', '-', '+']).map(|part| part.parse().ok());
        let version = Version(numbers.next()??, numbers.next()??, numbers.next()??);
        Some((version, words.nth(1)?.to_owned()))
    };
    read().ok_or_else(|| failed(format!("`{}` is no version of Ceph", line.trim())))
}

/// What `ceph versions` prints: each type of daemon with each of its versions.
pub fn running(versions: &Json) -> Result<Vec<(&str, Version)>> {
    let types = versions.as_object().into_iter().flatten().filter(|(kind, _)| *kind != "overall");
    let each = types.flat_map(|(kind, value)| {
        value.as_object().into_iter().flatten().map(move |entry| (kind, entry.0))
    });
    each.map(|(kind, line)| match line.as_str() {
        // The mons have no metadata for such a daemon.
        "unknown" => {
            Err(not_yet(format!("one {kind} has not told its version; restart it if that lasts")))
        }
        line => Ok((kind.as_str(), parse(line)?.0)),
    })
    .collect()
}

/// The versions among an image's tags, newest first.
pub fn releases<'a>(tags: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let numbers = |text: &str| {
        let all: Option<Vec<u32>> = text.split('.').map(|part| part.parse().ok()).collect();
        all.filter(|numbers| numbers.len() == 3)
    };
    let mut all: Vec<_> = tags.into_iter().filter_map(|tag| tag.strip_prefix('v')).collect();
    all.retain(|text| numbers(text).is_some());
    all.sort_by_cached_key(|text| Reverse(numbers(text)));
    all
}

/// The major version of `require_osd_release`. Release names are alphabetical, so Pacific is 16.
pub fn osd_release(osd_map: &Json) -> u32 {
    text(&osd_map["require_osd_release"])
        .bytes()
        .next()
        .map_or(0, |byte| byte.saturating_sub(b'a' - 1).into())
}

pub fn ensure_supported(version: Version) -> Result {
    if version.0 < 16 { Err(refused("Drover needs Ceph 16 or later")) } else { Ok(()) }
}

/// A restart on another release would be an upgrade that nobody has ordered, or a way back.
pub fn ensure_same_release(source: impl fmt::Display, has: Version, versions: &Json) -> Result {
    let is_other = |now: &Version| (now.0, now.1) != (has.0, has.1);
    match running(versions)?.into_iter().find(|(_, now)| is_other(now)) {
        Some((kind, now)) => {
            Err(refused(format!("{kind} runs Ceph {now}, and {source} has {has}"))
                .help("name what the daemons run with --image, and finish any upgrade first"))
        }
        None => ensure_supported(has),
    }
}

pub fn may_reach(target: Version, versions: &Json, osd_map: &Json) -> Result {
    let step = "go by way of a release in between";
    for (kind, now) in running(versions)? {
        // The second number is 0 in development, 1 for a candidate and 2 for a stable release.
        if (target.0, target.1) < (now.0, now.1) {
            return Err(refused(format!("{kind} runs {now}, and Ceph cannot go back to {target}")));
        } else if target.0 - now.0 > 2 {
            return Err(
                refused(format!("{kind} runs {now}, over two releases before {target}")).help(step)
            );
        }
    }
    ensure_supported(target)?;
    match osd_release(osd_map) {
        oldest if oldest + 2 < target.0 => {
            let why = format!("require_osd_release is {oldest}, over two releases before {target}");
            Err(refused(why).help("finish the last upgrade with `ceph osd require-osd-release`"))
        }
        _ => Ok(()),
    }
}

/// Finds a daemon type that must reach the target before `kind` may, and the version it runs.
pub fn laggard<'a>(
    kind: &str,
    target: Version,
    versions: &'a Json,
) -> Result<Option<(&'a str, Version)>> {
    let earlier = || CEPH_TYPES.iter().take_while(|ceph_type| **ceph_type != kind);
    Ok(running(versions)?
        .into_iter()
        .find(|(kind, now)| *now != target && earlier().any(|text| text == kind)))
}

/// Ceph's own daemons, in the order of an upgrade.
pub const CEPH_TYPES: [&str; 10] =
    ["mgr", "mon", "crash", "osd", "mds", "rgw", "rbd-mirror", "cephfs-mirror", "iscsi", "nfs"];
