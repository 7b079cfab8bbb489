//! Reads how a DRBD device stands, from what `drbdsetup events2 --now` prints.

use drover_model::{CopiesSeen, CopyState};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DiskState {
    UpToDate,
    /// Whole, but known to lack writes.
    Outdated,
    /// New, or partway through a resync.
    Inconsistent,
    /// It has failed, or was detached.
    Missing,
    /// Unknown or changing.
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Status {
    pub is_primary: bool,
    /// Writes are held back.
    pub is_suspended: bool,
    pub is_connected: bool,
    /// It does not try to connect, as after a split brain or a wrong secret.
    pub is_standalone: bool,
    pub disk: DiskState,
    pub peer_disk: DiskState,
}

impl Status {
    /// Returns `None` if the resource has no device.
    pub fn parse(printed: &str) -> Option<Self> {
        let field = |object: &str, key: &str| {
            let prefix = format!("exists {object} ");
            let line = printed.lines().find_map(|line| line.strip_prefix(&prefix))?;
            line.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix(':'))
        };
        let connection = field("connection", "connection");
        Some(Self {
            is_primary: field("resource", "role")? == "Primary",
            is_suspended: field("resource", "suspended").is_some_and(|why| why != "no"),
            is_connected: connection == Some("Connected"),
            is_standalone: connection.is_none_or(|state| state == "StandAlone"),
            disk: DiskState::of(field("device", "disk")?),
            peer_disk: field("peer-device", "peer-disk").map(DiskState::of).unwrap_or_default(),
        })
    }

    pub fn copies(self) -> CopiesSeen {
        CopiesSeen {
            own: self.disk.copy_state(),
            peer: self.peer_disk.copy_state(),
            is_primary: self.is_primary,
            is_held: self.is_suspended && self.is_primary && !self.is_connected,
        }
    }
}

impl DiskState {
    fn of(word: &str) -> Self {
        match word {
            "UpToDate" => Self::UpToDate,
            "Outdated" => Self::Outdated,
            "Inconsistent" => Self::Inconsistent,
            "Diskless" | "Failed" => Self::Missing,
            _ => Self::Other,
        }
    }

    fn copy_state(self) -> CopyState {
        match self {
            Self::UpToDate => CopyState::UpToDate,
            Self::Outdated | Self::Inconsistent | Self::Missing => CopyState::Behind,
            Self::Other => CopyState::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peers_role_and_disk_are_not_taken_for_our_own() {
        let printed = "exists resource name:r role:Secondary suspended:no
exists connection name:r conn-name:peer connection:Connected role:Primary
exists device name:r volume:0 minor:7789 disk:Inconsistent
exists peer-device name:r conn-name:peer volume:0 replication:SyncTarget peer-disk:UpToDate
exists -";
        let expected = Status {
            is_connected: true,
            disk: DiskState::Inconsistent,
            peer_disk: DiskState::UpToDate,
            ..Status::default()
        };
        assert_eq!(Status::parse(printed), Some(expected));
        assert_eq!(Status::parse("exists -"), None);
    }
}
