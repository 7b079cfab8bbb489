//! Whether a host's paths to storage are open, and whether cutting them would prove anything.
//!
//! Invariant: a path counts as open only in the boot in which its agent's `on` succeeded. Without
//! that `on` there may be no reservation, and then an `off` succeeds while the host can still write.

use drover_model::{Boot, FenceDevice, FenceKind, FenceMethod, HostName};

use super::Snapshot;
use crate::protocol::{NoAccess, Paths};

/// The key of each call that runs an `on` begins with this, and goes on with the host and its boot.
pub const UNFENCING_CALLS: &str = "unfence/";
/// The oldest format of daemon that runs an `on`. For an older one, the operator does.
const UNFENCING_FORMAT: u32 = 4;

impl<'a> Snapshot<'a> {
    /// The devices whose `on` Drover runs in each boot of the host.
    pub fn path_devices(self, host: &HostName) -> impl Iterator<Item = &'a FenceDevice> + use<'a> {
        let is_able = self.state.host(host).is_some_and(|member| member.format >= UNFENCING_FORMAT);
        let devices = self.fence_methods(host).iter().flat_map(FenceMethod::devices);
        devices.filter(move |device| is_able && device.kind() == FenceKind::Path)
    }

    fn latest_boot(self, host: &HostName) -> Option<&'a Boot> {
        self.detector.boot(host).or_else(|| self.state.host(host)?.boot.as_ref())
    }

    /// What is stored of the host's paths, if that is about its latest boot.
    pub fn current_paths(self, host: &HostName) -> Option<&'a Paths> {
        let paths = self.state.host(host)?.paths.as_ref()?;
        (self.latest_boot(host) == Some(&paths.boot)).then_some(paths)
    }

    /// The devices whose `on` has yet to succeed in the host's latest boot.
    pub fn unopened(self, host: &HostName) -> impl Iterator<Item = &'a FenceDevice> + use<'a> {
        let paths = self.current_paths(host);
        self.path_devices(host).filter(move |device| !paths.is_some_and(|paths| paths.has(device)))
    }

    /// Whether the host's latest boot has been cut off from its storage.
    pub fn is_cut_off(self, host: &HostName) -> bool {
        self.current_paths(host).is_some_and(Paths::is_cut)
            || self.state.fences.get(host).is_some_and(|fence| !fence.cut_by.is_empty())
    }

    /// Why the host's paths keep it from getting a grant.
    pub fn no_access(self, host: &HostName) -> Option<NoAccess> {
        let stored = self.current_paths(host).and_then(|paths| paths.no_access.clone());
        stored.or_else(|| Some(NoAccess::Pending(self.unopened(host).next()?.name().to_owned())))
    }

    /// Whether an `on` for the host may be running.
    pub fn is_being_unfenced(self, host: &HostName) -> bool {
        self.state.calls_under(&format!("{UNFENCING_CALLS}{host}/")).next().is_some()
    }

    /// Whether the host's paths were opened for the boot that runs its grants, and no `on` can come
    /// after an `off`.
    pub fn can_cut(self, host: &HostName) -> bool {
        let Some(paths) = self.state.host(host).and_then(|member| member.paths.as_ref()) else {
            return self.path_devices(host).next().is_none();
        };
        let boots = || self.state.grants_on(host).map(|(_, grant)| &grant.boot);
        let has_every_grant = boots().next().is_some() && boots().all(|boot| *boot == paths.boot);
        (self.current_paths(host).is_some() || has_every_grant)
            && self.path_devices(host).all(|device| paths.has(device))
            && !self.is_being_unfenced(host)
    }

    /// Whether this is a path that may truly be off while its host runs.
    pub fn may_be_closed(self, host: &HostName, device: &FenceDevice) -> bool {
        device.kind() == FenceKind::Path
            && (self.state.fences.contains_key(host) || self.no_access(host).is_some())
    }
}
