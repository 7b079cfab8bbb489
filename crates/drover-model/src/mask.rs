//! Takes the values of secrets out of text that is about to be stored or shown.

use std::collections::HashMap;

use serde_json::Value as Json;

use crate::{SecretText, Specs};

/// Begins a text whose start was cut off, perhaps within a secret.
pub const CUT: char = '…';
pub const BLANK: &str = "***";
/// Shorter secrets are not masked: they would match everywhere, and the blanks would reveal them.
const SHORTEST: usize = 4;
/// A line or word of a longer secret, such as the key in a keyring, is masked from this length on.
const SHORTEST_PART: usize = 16;

/// Whether people write secrets into a spec as plain text under a key of this name.
pub fn names_a_secret(key: &str) -> bool {
    const PARTS: [&str; 8] =
        ["passw", "passphrase", "secret", "token", "_key", "apikey", "community", "url"];
    let key = key.to_lowercase().replace('-', "_");
    PARTS.iter().any(|part| key.contains(part))
}

/// The secrets that a command spells out, if this is a command's text or its list of arguments.
pub fn secrets_in_command(value: &Json) -> Vec<&str> {
    match value {
        Json::String(text) => secrets_among(text.split_whitespace()),
        Json::Array(items) => secrets_among(items.iter().filter_map(Json::as_str)),
        _ => Vec::new(),
    }
}

/// Finds those of `--password=X`, `--password X`, `PASSWORD=X` and `scheme://user:X@host`.
fn secrets_among<'a>(words: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let is_name = |name: &str| !name.contains(['=', ' ']) && names_a_secret(name);
    let mut found = Vec::new();
    let mut last = "";
    for word in words {
        let follows_flag = last.starts_with('-') && is_name(last) && !word.starts_with('-');
        let assigned = word.split_once('=').filter(|(name, _)| is_name(name));
        let login = word.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
        let pairs = assigned.into_iter().chain(login.and_then(|(login, _)| login.split_once(':')));
        found.extend(pairs.map(|(_, secret)| secret).chain(follows_flag.then_some(word)));
        last = word;
    }
    let bare = found.into_iter().map(|secret| secret.trim_matches(['"', '\'', ';']));
    bare.filter(|secret| !secret.starts_with('$')).collect()
}

/// The texts to hide, indexed by their first bytes.
#[derive(Default)]
pub struct Mask(HashMap<[u8; SHORTEST], Vec<String>>);

impl<'a> FromIterator<&'a SecretText> for Mask {
    fn from_iter<All: IntoIterator<Item = &'a SecretText>>(secrets: All) -> Self {
        let mut mask = Self::default();
        for secret in secrets {
            let whole = secret.0.trim();
            let parts = whole.lines().map(str::trim).chain(whole.split_whitespace());
            for text in parts.filter(|part| part.len() >= SHORTEST_PART).chain([whole]) {
                let json = serde_json::json!(text).to_string();
                mask.add(text);
                mask.add(&json[1..json.len() - 1]);
            }
        }
        mask
    }
}

impl Mask {
    fn add(&mut self, text: &str) {
        let Some(start) = text.as_bytes().first_chunk() else { return };
        let alike = self.0.entry(*start).or_default();
        if alike.last().is_none_or(|last| last != text) {
            alike.push(text.to_owned());
        }
    }

    pub fn apply(&self, text: &str) -> String {
        let mut shown = String::with_capacity(text.len());
        let mut hidden_until = 0;
        let mut is_blanking = false;
        let mut follows_cut = false;
        for (at, letter) in text.char_indices() {
            let rest = &text[at..];
            let alike = rest.as_bytes().first_chunk().and_then(|start| self.0.get(start));
            let whole = alike.into_iter().flatten().filter(|secret| rest.starts_with(*secret));
            let cut = if follows_cut { self.end_of_secret(rest) } else { 0 };
            hidden_until = hidden_until.max(at + whole.map(String::len).fold(cut, usize::max));
            if at >= hidden_until {
                shown.push(letter);
            } else if !is_blanking {
                shown.push_str(BLANK);
            }
            is_blanking = at < hidden_until;
            follows_cut = letter == CUT;
        }
        shown
    }

    /// The length of the longest suffix of a secret that `text` begins with.
    fn end_of_secret(&self, text: &str) -> usize {
        let secrets = self.0.values().flatten();
        let ends = secrets.flat_map(|secret| secret.char_indices().map(|(at, _)| &secret[at..]));
        let found = ends.filter(|end| end.len() >= SHORTEST && text.starts_with(end));
        found.map(str::len).max().unwrap_or(0)
    }
}

impl Specs {
    pub fn secret_texts(&self) -> impl Iterator<Item = &SecretText> {
        self.secrets.values().flat_map(|secret| secret.data.values())
    }
}

#[test]
fn a_secret_is_hidden_whole_cut_quoted_or_in_its_long_parts() {
    let keyring = "[client.a]\nkey = AQD0123456789abcdef==\n";
    let secrets =
        ["hunter2\n", "ter2 too", "a\"b\\c", "on", keyring].map(|text| SecretText(text.into()));
    let mask: Mask = secrets.iter().collect();
    for (text, shown) in [
        ("is hunter2, or hunter2 too", "is ***, or ***"),
        ("…nter2 and nter2", "…*** and nter2"),
        (r#"{"password": "a\"b\\c"}"#, r#"{"password": "***"}"#),
        ("[client.a] has AQD0123456789abcdef==", "[client.a] has ***"),
        ("on ünd on", "on ünd on"),
    ] {
        assert_eq!(mask.apply(text), shown);
    }
}

#[test]
fn a_commands_secrets_are_known_by_their_names() {
    let arguments = serde_json::json!([
        "run",
        "--password=two words",
        "--api-key",
        "k1",
        "--no-token",
        "-v",
        "--user",
        "ann",
        "pg://ann:p@ss@db/x"
    ]);
    assert_eq!(secrets_in_command(&arguments), ["two words", "k1", "p@ss"]);
    let line = "DB_PASSWORD='p1' run --token t1; run --token $TOKEN --port=80 http://db:80/".into();
    assert_eq!(secrets_in_command(&line), ["p1", "t1"]);
}
