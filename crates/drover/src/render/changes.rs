//! Plans and diffs as text for a person.

use drover_model::{Change, ChangeKind, FieldChange, listed, printable};

use crate::out::{BAD, BUSY, FAINT, GOOD};

pub fn changes(changes: &[Change]) -> String {
    let text = |change: &Change| {
        let (sign, style) = match change.action {
            ChangeKind::Create => ('+', GOOD),
            ChangeKind::Delete => ('-', BAD),
            _ if change.is_stored() => ('~', BUSY),
            _ => (' ', FAINT),
        };
        let list = |before: &str, items: &[String], after: &str| match items {
            [] => String::new(),
            items => format!("{before}{}{after}", listed(items)),
        };
        let keys = list(" (", &change.keys, ")");
        let effects = list(": ", &change.effects, "");
        let fields: String = change.fields.iter().map(field).collect();
        format!("{style}{sign}{style:#} {}{keys}{effects}\n{fields}", change.spec)
    };
    changes.iter().map(text).collect()
}

fn field(FieldChange { path, before, after, lines }: &FieldChange) -> String {
    let path = printable(path);
    match [before, after].map(|value| value.as_deref().map(printable)) {
        [Some(before), Some(after)] => format!("    {BUSY}~{BUSY:#} {path}: {before} -> {after}\n"),
        [None, Some(after)] => format!("    {GOOD}+{GOOD:#} {path}: {after}\n"),
        [Some(before), None] => format!("    {BAD}-{BAD:#} {path}: {before}\n"),
        [None, None] => {
            let lines: String =
                lines.iter().map(|line| format!("        {}", diff_line(line))).collect();
            format!("    {BUSY}~{BUSY:#} {path}:\n{lines}")
        }
    }
}

pub fn diff_line(line: &str) -> String {
    let style = match line.chars().next() {
        Some('+') => GOOD,
        Some('-') => BAD,
        _ => FAINT,
    };
    format!("{style}{}{style:#}\n", printable(&line.replace('\t', "    ")))
}
