//! Keeps a long-lived process from holding what only its start needed.

use std::time::Duration;

const STARTING: Duration = Duration::from_secs(2);

/// glibc gives each thread a heap of its own, so what one frees after a large apply is of no use to
/// the others. Call before any thread starts.
#[allow(unsafe_code)]
pub fn share_one_heap() {
    // SAFETY: this only sets a number.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// The kernel maps code in large pieces, so parsing the command line alone maps most of the program.
/// This unmaps all that is unchanged from its file; what is still used comes back from the page cache.
#[allow(unsafe_code)]
pub async fn unmap_start_up_code() {
    tokio::time::sleep(STARTING).await;
    let maps = std::fs::read_to_string("/proc/self/smaps").unwrap_or_default();
    for (start, end) in unchanged_mappings(&maps) {
        // SAFETY: nothing can write to these pages or has done so, so they read the same afterwards.
        unsafe { libc::madvise(start as *mut libc::c_void, end - start, libc::MADV_DONTNEED) };
    }
}

/// The read-only mappings of files in which no page was ever copied, as it is for a relocation.
fn unchanged_mappings(smaps: &str) -> Vec<(usize, usize)> {
    let (mut found, mut current) = (Vec::new(), None);
    for line in smaps.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [range, "r-xp" | "r--p", _, _, _, path, ..] if path.starts_with('/') => {
                let address = |text| usize::from_str_radix(text, 16).ok();
                current =
                    range.split_once('-').and_then(|(from, to)| address(from).zip(address(to)));
            }
            ["Anonymous:", size, _] => found.extend(current.take().filter(|_| size == "0")),
            _ => {}
        }
    }
    found
}

#[test]
fn only_what_can_be_read_again_is_unmapped() {
    let smaps = "1000-2000 r-xp 0 fe:00 7 /bin/drover\nAnonymous: 0 kB
2000-3000 r--p 0 fe:00 7 /bin/drover\nAnonymous: 4 kB
3000-4000 rw-p 0 fe:00 7 /bin/drover\nAnonymous: 0 kB
4000-5000 r-xp 0 00:00 0 [vdso]\nAnonymous: 0 kB";
    assert_eq!(unchanged_mappings(smaps), [(0x1000, 0x2000)]);
}
