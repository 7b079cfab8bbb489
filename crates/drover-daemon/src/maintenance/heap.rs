//! Gives back the memory that a large apply or query has left free.

use std::time::Duration;

const EVERY: Duration = Duration::from_secs(2);
/// Less than this is not worth holding up the other threads for.
const WORTHWHILE: usize = 16 << 20;

/// Trims the heap whenever the process has grown and then stopped growing.
pub async fn keep_trimmed() {
    let mut trimmed_to = 0;
    let mut before = 0;
    while let Some(resident) = drover_host::resident_bytes() {
        if resident > trimmed_to + WORTHWHILE && resident <= before {
            _ = tokio::task::spawn_blocking(drover_host::trim_heap).await;
            trimmed_to = drover_host::resident_bytes().unwrap_or(resident);
        }
        before = resident;
        tokio::time::sleep(EVERY).await;
    }
}
