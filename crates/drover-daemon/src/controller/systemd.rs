//! What the daemon does when it is the main process of a systemd unit.

use sd_notify::NotifyState;

pub fn is_supervised() -> bool {
    std::env::var("SYSTEMD_EXEC_PID").is_ok_and(|pid| pid == std::process::id().to_string())
}

/// Without the scope, cgroups are made at the top of the tree, where a shutdown ends them last.
pub fn claim_scope() {
    let is_system_unit =
        is_supervised() && drover_host::has_systemd() && rustix::process::geteuid().is_root();
    if is_system_unit && let Err(failure) = drover_host::ensure_scope() {
        tracing::warn!(
            "systemd has delegated no cgroup for services: {}",
            failure.with_last_line()
        );
    }
}

/// Says that the local socket takes commands. That needs no quorum, so a boot never waits for other hosts.
pub fn announce_readiness() {
    if is_supervised()
        && let Err(error) = sd_notify::notify(&[NotifyState::Ready])
    {
        tracing::warn!("cannot tell systemd that the daemon is ready: {error}");
    }
}
