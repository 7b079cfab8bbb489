//! Turns a file's bytes into text whose lines end in LF.

use super::MAX_FILE_BYTES;
use super::tree::{Position, Problem};

const SAVE_AS: &str = "save the file as UTF-8";

pub fn decode(bytes: &[u8]) -> Result<String, Problem> {
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("the file is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
        return Err(Problem::new(Position::START, message, "split it into several files"));
    }
    let text = tidy(match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => utf8(bytes)?,
    });
    if let Some((before, _)) = text.split_once('\0') {
        let message = "a NUL byte: this is not text, or is UTF-16 without a byte-order mark";
        return Err(Problem::new(Position::START.after(before), message, SAVE_AS));
    }
    Ok(text)
}

fn utf8(bytes: &[u8]) -> Result<String, Problem> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
        invalid(String::from_utf8_lossy(&bytes[..error.valid_up_to()]).into_owned(), "UTF-8")
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Problem> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for c in char::decode_utf16(pairs.iter().copied().map(unit)) {
        let Ok(c) = c else { return Err(invalid(text, "UTF-16")) };
        text.push(c);
    }
    if odd_byte.is_empty() { Ok(text) } else { Err(invalid(text, "UTF-16")) }
}

fn invalid(before: String, encoding: &str) -> Problem {
    let at = Position::START.after(&tidy(before));
    Problem::new(at, format!("the text here is not valid {encoding}"), SAVE_AS)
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
