//! Services whose every copy appends `HOST EPOCH COUNT` to one file, and the judging of that file.
//!
//! The order of the lines decides, so no clock is trusted and slowness changes nothing.

use std::fs;

use crate::sandbox::FOLDER;

fn path(service: &str) -> String {
    format!("{FOLDER}/{service}.journal")
}

pub fn spec(service: &str) -> String {
    let command = format!("[{FOLDER}/bin/scribe, {}]", path(service));
    format!(
        "kind: Service\nname: {service}\nresources: [{{name: main, process: {{command: {command}}}}}]"
    )
}

pub fn size(service: &str) -> u64 {
    fs::metadata(path(service)).map_or(0, |file| file.len())
}

/// How many copies of the service have run, or the first line that breaks a promise.
pub fn copies(service: &str) -> Result<usize, String> {
    let text = fs::read_to_string(path(service)).expect("the service should have written");
    judge(&text).map_err(|violation| format!("{service}: {violation}"))
}

struct Line<'text> {
    host: &'text str,
    epoch: u64,
    count: u64,
}

impl<'text> Line<'text> {
    fn parse(text: &'text str) -> Option<Self> {
        let [host, epoch, count] = text.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some(Self { host, epoch: epoch.parse().ok()?, count: count.parse().ok()? })
    }

    fn flaw_after(&self, last: &Self) -> Option<&'static str> {
        let continues =
            (self.host, self.epoch, self.count - 1) == (last.host, last.epoch, last.count);
        if self.count > 1 && !continues {
            Some("two copies overlapped")
        } else if self.epoch < last.epoch || (self.epoch == last.epoch && self.host != last.host) {
            Some("the epoch did not grow")
        } else {
            None
        }
    }
}

fn judge(text: &str) -> Result<usize, String> {
    // The last line may be half written.
    let texts: Vec<_> =
        text.split_inclusive('\n').filter_map(|part| part.strip_suffix('\n')).collect();
    let parsed =
        texts.iter().map(|text| Line::parse(text).ok_or_else(|| format!("garbled: {text:?}")));
    let lines = parsed.collect::<Result<Vec<_>, _>>()?;
    for at in 1..lines.len() {
        if let Some(flaw) = lines[at].flaw_after(&lines[at - 1]) {
            return Err(format!("{flaw} at line {}: {:?}", at + 1, &texts[at - 1..=at]));
        }
    }
    Ok(lines.iter().filter(|line| line.count == 1).count())
}

#[cfg(test)]
mod tests {
    use super::judge;

    #[test]
    fn restarts_and_takeovers_pass() {
        assert_eq!(judge("h1 1 1\nh1 1 2\nh1 1 1\nh2 3 1\nh2 3 2\nh2 3"), Ok(3));
    }

    #[test]
    fn each_broken_promise_is_named() {
        for (lines, expected) in [
            ("h1 1 1\nh2 2 1\nh1 1 2\n", "two copies overlapped at line 3"),
            ("h1 1 1\nh1 1 2\nh1 1 1\nh1 1 3\n", "two copies overlapped at line 4"),
            ("h1 2 1\nh1 1 1\n", "the epoch did not grow at line 2"),
            ("h1 2 1\nh2 2 1\n", "the epoch did not grow at line 2"),
            ("h1  1\n", "garbled"),
        ] {
            let violation = judge(lines).unwrap_err();
            assert!(violation.starts_with(expected), "{lines:?} gave {violation}");
        }
    }
}
