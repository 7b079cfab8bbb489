//! When the parts of a log were written.
//!
//! A service writes straight to its file, so no line gets a time on its way. Instead each look that
//! finds the log longer notes its length and its time of change, in `RESOURCE.times`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use jiff::Timestamp;

use super::Log;

const MARK_BYTES: usize = 16;
/// Beyond this, every other mark of the older half is dropped.
const MOST_MARKS: usize = 16_384;

/// All that comes before `place` had been written by `millisecond`.
#[derive(Clone, Copy)]
struct Mark {
    place: u64,
    millisecond: i64,
}

impl Mark {
    fn decode(bytes: &[u8; MARK_BYTES]) -> Self {
        let both = u128::from_be_bytes(*bytes);
        Self { place: (both >> 64) as u64, millisecond: both as i64 }
    }

    fn encode(&self) -> [u8; MARK_BYTES] {
        (u128::from(self.place) << 64 | u128::from(self.millisecond as u64)).to_be_bytes()
    }
}

/// The last mark is the log's end.
pub struct LogTimes(Vec<Mark>);

impl LogTimes {
    /// When the text that ends at this place was written.
    pub fn time_of(&self, end: u64) -> Timestamp {
        let mark = self.0.get(self.0.partition_point(|mark| mark.place < end)).or(self.0.last());
        mark.and_then(|mark| Timestamp::from_millisecond(mark.millisecond).ok()).unwrap_or_default()
    }

    /// Where the text from this time on begins.
    pub fn place_of(&self, since: Timestamp) -> u64 {
        let earlier = self.0.iter().rfind(|mark| mark.millisecond < since.as_millisecond());
        earlier.map_or(0, |mark| mark.place)
    }
}

impl Log {
    fn times_path(&self) -> PathBuf {
        self.path().with_extension("times")
    }

    fn last_mark(&self) -> io::Result<Mark> {
        let (place, changed) = self.end()?;
        Ok(Mark {
            place,
            millisecond: Timestamp::try_from(changed).unwrap_or_default().as_millisecond(),
        })
    }

    fn marks(&self) -> Vec<Mark> {
        let bytes = fs::read(self.times_path()).unwrap_or_default();
        bytes.as_chunks().0.iter().map(Mark::decode).collect()
    }

    pub fn times(&self) -> io::Result<LogTimes> {
        let mut marks = self.marks();
        let end = self.last_mark()?;
        marks.retain(|mark| mark.place <= end.place);
        marks.push(end);
        Ok(LogTimes(marks))
    }

    /// Notes how long the log is by now.
    pub(super) fn note_time(&self) -> io::Result<()> {
        let next = self.last_mark()?;
        let path = self.times_path();
        let mut file =
            File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        let count = file.metadata()?.len() as usize / MARK_BYTES;
        let mut last = [0; MARK_BYTES];
        if count > 0 {
            file.read_exact_at(&mut last, ((count - 1) * MARK_BYTES) as u64)?;
        }
        let (kept, mut marks) = match Mark::decode(&last).place {
            place if place == next.place => return Ok(()),
            // Someone has emptied or replaced the log.
            place if place > next.place => (0, Vec::new()),
            _ if count >= MOST_MARKS => {
                let marks = (0..).zip(self.marks());
                let thinned = marks.filter(|(index, _)| index % 2 == 1 || *index > count / 2);
                (0, thinned.map(|(_, mark)| mark).collect())
            }
            _ => (count, Vec::new()),
        };
        marks.push(next);
        // This also takes off what a full disk has left of a mark.
        file.set_len((kept * MARK_BYTES) as u64)?;
        file.write_all(&Vec::from_iter(marks.iter().flat_map(Mark::encode)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_has_the_time_of_its_writing_until_the_log_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let log = Log::at(folder.path().join("web.log"));
        let at = |second| Timestamp::from_second(second).unwrap();
        let write = |text: &str, second| {
            log.append(text.as_bytes()).unwrap();
            log.open().unwrap().set_modified(at(second).try_into().unwrap()).unwrap();
            log.note_time().unwrap();
        };
        write("a\nb\n", 100);
        write("c\n", 200);
        let times = log.times().unwrap();
        assert_eq!([2, 4, 6].map(|end| times.time_of(end)), [100, 100, 200].map(at));
        assert_eq!([100, 150, 201].map(|second| times.place_of(at(second))), [0, 4, 6]);

        fs::write(log.path(), "").unwrap();
        write("d\n", 300);
        assert_eq!(log.times().unwrap().time_of(2), at(300));
    }
}
