//! Small, seeded changes to text and to JSON that mostly leave it readable, and so reach far.

use oorandom::Rand32;
use serde_json::{Value, json};

const NUMBERS: &str = "0 -1 1 2 0.0001 255 256 65536 100000 2147483648 4294967295 4294967296 \
    9223372036854775807 -9223372036854775808 18446744073709551615 1e308 NaN inf INFINITY -INFINITY";
const SNIPPETS: &str = r#"é 😀 İ " ' \ { } [ ] < > & * *a &a ! # % @ , : = | / .. - --- ~ null
    {{ }} {env.x} {nodename} &#0; &amp; <!-- $ ( ) ? +"#;

pub struct Mutator(pub Rand32);

impl Mutator {
    pub fn below(&mut self, end: usize) -> usize {
        self.0.rand_range(0..end.max(1) as u32) as usize
    }

    pub fn pick<'a, T>(&mut self, all: &'a [T]) -> &'a T {
        &all[self.below(all.len())]
    }

    fn word_of(&mut self, words: &str) -> String {
        self.pick(&words.split_whitespace().collect::<Vec<_>>()).to_string()
    }

    /// `other` is another input of the same kind, which lends its words and lines.
    pub fn text(&mut self, text: &str, other: &str) -> String {
        let by_line = self.below(4) == 0;
        let mut own = pieces(text, by_line);
        let theirs = pieces(other, by_line);
        let at = self.below(own.len());
        let from = self.below(own.len());
        let is_number = |text: &String| text.starts_with(|c: char| c.is_ascii_digit());
        let number = (at..own.len()).find(|position| is_number(&own[*position]));
        match self.below(16) {
            0 | 1 => own[at].clear(),
            2 | 3 => own[at] = own[from].clone(),
            4 => own.swap(at, from),
            5 | 6 => own[at] = self.pick(&theirs).clone(),
            7 => own.insert(at, self.pick(&theirs).clone()),
            8 => own[at] += &self.word_of(SNIPPETS),
            9 => own[at] = self.word_of(SNIPPETS),
            10 if own[at].len() < 200 => own[at] = own[at].repeat(*self.pick(&[2, 3, 70, 3000])),
            11 if self.below(4) == 0 => own.truncate(at),
            _ => own[number.unwrap_or(at)] = self.word_of(NUMBERS),
        }
        own.concat()
    }

    pub fn json(&mut self, json: &mut Value) {
        match json {
            Value::Object(keys) if !keys.is_empty() => {
                let at = self.below(keys.len());
                keys.values_mut().nth(at).into_iter().for_each(|value| self.json(value));
            }
            Value::Array(all) if !all.is_empty() => match (self.below(8), self.below(all.len())) {
                (0, at) => _ = all.remove(at),
                (1, at) => all.push(all[at].clone()),
                (2, _) => all.reverse(),
                (_, at) => self.json(&mut all[at]),
            },
            Value::Bool(flag) => *flag = !*flag,
            Value::Number(number) => {
                let near = number.as_u64().unwrap_or(0);
                let all =
                    [0, near.saturating_sub(1), near.saturating_add(1), u32::MAX.into(), u64::MAX];
                *json = json!(self.pick(&all));
            }
            Value::String(_) => {
                *json = json!(self.word_of("h1 h9 up stopped stuck found running stop probe done"))
            }
            _ => *json = Value::Null,
        }
    }
}

/// Lines, or words and what lies between them. There is at least one.
fn pieces(text: &str, by_line: bool) -> Vec<String> {
    let is_word = |c: char| c.is_alphanumeric() || "_-".contains(c);
    let mut all = vec![String::new()];
    for c in text.chars() {
        let last = all.len() - 1;
        let ends =
            |before: char| if by_line { before == '\n' } else { !is_word(before) || !is_word(c) };
        if all[last].ends_with(ends) { all.push(c.into()) } else { all[last].push(c) }
    }
    all
}
