//! Turns a file's bytes into text whose lines end in LF.

use super::MAX_FILE_BYTES;
use super::tree::{Position, Problem};

const SAVE_AS: &str = "save the file as UTF-8";

pub fn decode(bytes: &[u8]) -> Result<String, Problem> {
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("the file is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
        return Err(Problem::new(Position::START, message, "split it into several files"));
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = tidy(text.into_owned());
    if is_malformed {
        let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let message = format!("the text here is not valid {}", encoding.name());
        return Err(Problem::new(Position::START.after(before), message, SAVE_AS));
    }
    if let Some((before, _)) = text.split_once('\0') {
        let message = "a NUL byte: this is not text, or is UTF-16 without a byte-order mark";
        return Err(Problem::new(Position::START.after(before), message, SAVE_AS));
    }
    Ok(text)
}

/// Works in place, since a copy of the largest file would take much memory.
fn tidy(mut text: String) -> String {
    // Files joined with `cat` have byte-order marks in the middle too.
    if text.contains('\r') || text.contains('\u{feff}') {
        let mut last = '\n';
        text.retain(|c| {
            let is_surplus = matches!((last, c), ('\r', '\n') | ('\r' | '\n', '\u{feff}'));
            last = if is_surplus { '\n' } else { c };
            !is_surplus
        });
        let mut bytes = text.into_bytes();
        bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        text = String::from_utf8(bytes).unwrap_or_default();
    }
    text
}
