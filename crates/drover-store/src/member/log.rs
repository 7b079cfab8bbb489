//! etcd's log: a file that it appends to directly, and that we keep small.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

const MOST_BYTES: u64 = 4 << 20;
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// Enough to reach back past a stack trace, or past the usage text after a bad flag.
const EPITAPH_BYTES: u64 = 64 << 10;

fn path(dir: &Path) -> PathBuf {
    dir.join("etcd.log")
}

/// Starts a new run's log. Appending lets us truncate the file under a running etcd.
pub fn open(dir: &Path) -> io::Result<File> {
    let log = File::options().create(true).append(true).open(path(dir))?;
    if log.metadata()?.len() > 0 {
        rotate(dir)?;
    }
    Ok(log)
}

pub async fn keep_bounded(dir: &Path) -> Infallible {
    loop {
        let dir = dir.to_owned();
        let trim = move || match fs::metadata(path(&dir)) {
            Ok(log) if log.len() > MOST_BYTES => rotate(&dir),
            _ => Ok(()),
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(trim).await {
            tracing::warn!("cannot trim etcd's log: {error}");
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}

fn rotate(dir: &Path) -> io::Result<()> {
    // On a full disk the copy fails, and that is when truncating matters most.
    let _ = tail(dir, MOST_BYTES).and_then(|old| fs::write(dir.join("etcd.log.old"), old));
    File::options().write(true).open(path(dir))?.set_len(0)
}

fn tail(dir: &Path, bytes: u64) -> io::Result<Vec<u8>> {
    let mut log = File::open(path(dir))?;
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(bytes)))?;
    let mut tail = Vec::new();
    log.take(bytes).read_to_end(&mut tail)?;
    Ok(tail)
}

/// The end of a sentence about etcd's death: its last words, if any, and where to read more.
pub fn epitaph(dir: &Path) -> String {
    let tail = tail(dir, EPITAPH_BYTES).unwrap_or_default();
    let words = String::from_utf8_lossy(&tail).lines().rev().find_map(fatal_message);
    let words = words.map(|words| format!(": {words}")).unwrap_or_default();
    format!("{words}; see {}", path(dir).display())
}

fn fatal_message(line: &str) -> Option<String> {
    if line.starts_with("panic: ") || line.starts_with("flag provided but not defined") {
        return Some(line.into());
    }
    let record: serde_json::Value = serde_json::from_str(line).ok()?;
    let fatal = matches!(record["level"].as_str()?, "fatal" | "panic");
    let message = record["error"].as_str().or(record["msg"].as_str())?;
    fatal.then(|| message.into())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[tokio::test]
    async fn a_large_log_is_cut_under_its_writer() {
        let dir = tempfile::tempdir().unwrap();
        let mut log = open(dir.path()).unwrap();
        log.set_len(MOST_BYTES * 2).unwrap();
        let cut = async {
            while log.metadata().unwrap().len() > 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::select! {
            never = keep_bounded(dir.path()) => match never {},
            () = cut => {}
        }
        log.write_all(b"more").unwrap();
        assert_eq!(fs::read(path(dir.path())).unwrap(), b"more");
        assert_eq!(fs::metadata(dir.path().join("etcd.log.old")).unwrap().len(), MOST_BYTES);
    }
}
