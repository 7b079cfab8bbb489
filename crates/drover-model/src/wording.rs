//! Helpers for messages about what a person wrote.

/// The known word that `wrong` was most likely meant to be, if any is close.
pub fn suggest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // `failAfter` and `fail-after` are as good as `fail_after`.
    let fold = |word: &str| word.to_lowercase().replace(['_', '-'], "");
    let wrong = fold(wrong);
    let closeness = |word: &'a str| {
        let folded = fold(word);
        let (short, long) =
            if folded.len() < wrong.len() { (&folded, &wrong) } else { (&wrong, &folded) };
        let allowed = (long.len() / 3).clamp(1, 3);
        let extra = long.len() - short.len();
        let edits = (extra <= allowed).then(|| strsim::osa_distance(short, long));
        let abbreviates = short.len() >= 3
            && extra <= 8
            && (long.starts_with(short.as_str()) || long.ends_with(short.as_str()));
        // A host's short name, and the same with its domain.
        let qualifies = long.strip_prefix(short.as_str()).is_some_and(|rest| rest.starts_with('.'));
        match edits {
            Some(edits) if edits <= allowed && edits < long.len() => Some((edits, word)),
            _ if qualifies => Some((allowed + 1, word)),
            _ => abbreviates.then_some((allowed + extra, word)),
        }
    };
    known.into_iter().filter_map(closeness).min_by_key(|(edits, _)| *edits).map(|(_, word)| word)
}

/// Quotes untrusted text in backticks, shortened and safe to print.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("`{}...`", printable(&text[..end])),
        None if text.is_empty() => "empty text".to_owned(),
        None => format!("`{}`", printable(text)),
    }
}

/// Escapes whatever would steer a terminal or go unseen.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if is_printable(c) { out.push(c) } else { out.extend(c.escape_default()) }
    }
    out
}

pub(crate) fn is_printable(c: char) -> bool {
    // The two joiners are left out: emoji and some scripts need them.
    let is_invisible = matches!(
        c,
        '\u{ad}' | '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
    );
    c == ' ' || !(c.is_control() || c.is_whitespace() || is_invisible)
}

/// Such as "`a`, `b` or `c`".
pub(crate) fn listed<'a>(words: impl IntoIterator<Item = &'a str>, joint: &str) -> String {
    let mut words: Vec<String> = words.into_iter().map(quoted).collect();
    let last = words.pop().unwrap_or_default();
    if words.is_empty() { last } else { format!("{} {joint} {last}", words.join(", ")) }
}

pub(crate) fn did_you_mean(word: &str) -> String {
    format!("did you mean `{word}`?")
}
