//! The rule in `placement.where`: comparisons of a host's attributes, joined by `and`, `or` and `not`.

use std::cmp::Ordering;
use std::fmt;
use std::iter::Peekable;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::wording::quoted;

const LONGEST: usize = 1024;
const DEEPEST: usize = 16;
const KEYWORDS: [&str; 3] = ["and", "or", "not"];
/// Those of two characters come first, so that `<=` is not read as `<`.
const OPERATORS: [(&str, Operator); 6] = [
    ("==", Operator::Equal),
    ("!=", Operator::Unequal),
    ("<=", Operator::AtMost),
    (">=", Operator::AtLeast),
    ("<", Operator::Below),
    (">", Operator::Above),
];

/// A rule such as `pingd > 0 and not (tier == test or spare)`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostRule(Arc<(String, Expression)>);

#[derive(Debug, PartialEq)]
enum Expression {
    IsSet(String),
    Compare(String, Operator, String),
    Not(Box<Expression>),
    All(Vec<Expression>),
    Any(Vec<Expression>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Equal,
    Unequal,
    Below,
    AtMost,
    Above,
    AtLeast,
}

impl HostRule {
    /// Whether the rule holds on a host where `value_of` gives the value of each name that is set.
    pub fn holds<'a>(&self, value_of: &dyn Fn(&str) -> Option<&'a str>) -> bool {
        self.0.1.holds(value_of)
    }

    /// The names that the rule reads, in order and with repeats.
    pub fn names(&self) -> Vec<&str> {
        self.0.1.names()
    }
}

impl Expression {
    fn holds<'a>(&self, value_of: &dyn Fn(&str) -> Option<&'a str>) -> bool {
        match self {
            Self::IsSet(name) => value_of(name).is_some(),
            Self::Compare(name, operator, wanted) => {
                operator.accepts(value_of(name).and_then(|value| compare(value, wanted)))
            }
            Self::Not(inner) => !inner.holds(value_of),
            Self::All(parts) => parts.iter().all(|part| part.holds(value_of)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(value_of)),
        }
    }

    fn names(&self) -> Vec<&str> {
        match self {
            Self::IsSet(name) | Self::Compare(name, ..) => vec![name],
            Self::Not(inner) => inner.names(),
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::names).collect(),
        }
    }
}

impl Operator {
    /// `order` is absent if the name is not set, or if the two texts differ and have no order.
    fn accepts(self, order: Option<Ordering>) -> bool {
        match self {
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::Unequal => !order.is_some_and(Ordering::is_eq),
            Self::Below => order.is_some_and(Ordering::is_lt),
            Self::AtMost => order.is_some_and(Ordering::is_le),
            Self::Above => order.is_some_and(Ordering::is_gt),
            Self::AtLeast => order.is_some_and(Ordering::is_ge),
        }
    }
}

/// Reads a decimal number, or Pacemaker's `INFINITY`.
fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| !number.is_nan())
}

fn compare(value: &str, wanted: &str) -> Option<Ordering> {
    match number(value).zip(number(wanted)) {
        Some((value, wanted)) => value.partial_cmp(&wanted),
        None => (value == wanted).then_some(Ordering::Equal),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Open,
    Close,
    Operator(Operator),
    Keyword(&'a str),
    Text(&'a str),
}

/// Each token, with the text that it was read from.
fn tokens(mut rest: &str) -> Result<Vec<(Token<'_>, &str)>, String> {
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let operator = OPERATORS.iter().find(|(sign, _)| rest.starts_with(sign));
        let ends_word = |next: char| next.is_whitespace() || "()=!<>&|'\"".contains(next);
        let (token, length) = match first {
            '(' => (Token::Open, 1),
            ')' => (Token::Close, 1),
            '"' | '\'' => {
                let (text, _) = rest[1..].split_once(first).ok_or("a quote is not closed")?;
                (Token::Text(text), text.len() + 2)
            }
            _ if let Some((sign, operator)) = operator => (Token::Operator(*operator), sign.len()),
            _ if ends_word(first) => return Err(format!("`{first}` is no operator")),
            _ => match rest.split(ends_word).next().unwrap_or(rest) {
                word if KEYWORDS.contains(&word) => (Token::Keyword(word), word.len()),
                word => (Token::Text(word), word.len()),
            },
        };
        tokens.push((token, &rest[..length]));
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

struct Parser<'a>(Peekable<std::vec::IntoIter<(Token<'a>, &'a str)>>);

impl Parser<'_> {
    fn skip(&mut self, token: Token<'_>) -> bool {
        self.0.next_if(|(next, _)| *next == token).is_some()
    }

    fn expected(&mut self, what: &str) -> String {
        let found = self.0.peek().map_or("the end".into(), |(_, text)| quoted(text));
        format!("expected {what}, but found {found}")
    }

    fn text(&mut self, what: &str) -> Result<String, String> {
        let Some((Token::Text(text), _)) = self.0.peek().copied() else {
            return Err(self.expected(what));
        };
        self.0.next();
        Ok(text.to_owned())
    }

    fn any(&mut self, depth: usize) -> Result<Expression, String> {
        let mut parts = vec![self.all(depth)?];
        while self.skip(Token::Keyword("or")) {
            parts.push(self.all(depth)?);
        }
        Ok(Expression::Any(parts))
    }

    fn all(&mut self, depth: usize) -> Result<Expression, String> {
        let mut parts = vec![self.term(depth)?];
        while self.skip(Token::Keyword("and")) {
            parts.push(self.term(depth)?);
        }
        Ok(Expression::All(parts))
    }

    fn term(&mut self, depth: usize) -> Result<Expression, String> {
        if depth > DEEPEST {
            return Err(format!("it nests over {DEEPEST} deep"));
        } else if self.skip(Token::Keyword("not")) {
            return Ok(Expression::Not(self.term(depth + 1)?.into()));
        } else if self.skip(Token::Open) {
            let inner = self.any(depth + 1)?;
            return if self.skip(Token::Close) { Ok(inner) } else { Err(self.expected("`)`")) };
        }
        let name = self.text("a name")?;
        let Some((Token::Operator(operator), sign)) = self.0.peek().copied() else {
            return Ok(Expression::IsSet(name));
        };
        self.0.next();
        let value = self.text("a value")?;
        if !matches!(operator, Operator::Equal | Operator::Unequal) && number(&value).is_none() {
            return Err(format!("`{sign}` compares numbers, and {} is none", quoted(&value)));
        }
        Ok(Expression::Compare(name, operator, value))
    }
}

fn parse(text: &str) -> Result<Expression, String> {
    if text.len() > LONGEST {
        return Err(format!("it is over {LONGEST} bytes long"));
    }
    let mut parser = Parser(tokens(text)?.into_iter().peekable());
    let expression = parser.any(0)?;
    if parser.0.peek().is_some() { Err(parser.expected("`and` or `or`")) } else { Ok(expression) }
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expression = parse(text.trim()).map_err(|why| {
            format!(
                "in this rule, {why}: write one like `pingd > 0 and not (tier == test or spare)`"
            )
        })?;
        Ok(Self(Arc::new((text.trim().to_owned(), expression))))
    }
}

impl TryFrom<String> for HostRule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HostRule> for String {
    fn from(rule: HostRule) -> Self {
        rule.0.0.clone()
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&crate::printable(&self.0.0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn holds(rule: &str) -> bool {
        let values =
            [("pingd", "1000"), ("tier", "db"), ("site", "new york"), ("score", "-INFINITY")];
        let value_of = |name: &str| values.iter().find(|pair| pair.0 == name).map(|pair| pair.1);
        rule.parse::<HostRule>().unwrap().holds(&value_of)
    }

    #[test]
    fn numbers_compare_as_numbers_and_a_missing_name_equals_nothing() {
        let met =
            ["pingd > 999", "pingd>=1000.0", "pingd == 1e3", "score < -5", "tier", "gone != 1"];
        assert_eq!(met.map(holds), [true; 6]);
        let unmet = ["pingd < 200", "tier > 0", "tier <= 0", "gone", "gone <= 0", "gone == ''"];
        assert_eq!(unmet.map(holds), [false; 6]);
        assert!(holds("site == 'new york' and site != \"or\""));
    }

    #[test]
    fn not_binds_tightest_and_or_loosest() {
        assert!(holds("tier or gone and gone"));
        assert!(!holds("(tier or gone) and gone"));
        assert!(!holds("not gone and gone"));
        assert!(holds("not (gone and gone) and not tier == web"));
    }

    #[test]
    fn a_mistake_is_named() {
        let deep = "(".repeat(17) + "a" + &")".repeat(17);
        let long = "a or ".repeat(300) + "a";
        for (rule, why) in [
            ("", "expected a name, but found the end"),
            ("a = 1", "`=` is no operator"),
            ("a && b", "`&` is no operator"),
            ("a AND b", "expected `and` or `or`, but found `AND`"),
            ("(a or b", "expected `)`, but found the end"),
            ("a == or b", "expected a value, but found `or`"),
            ("a > high", "`>` compares numbers, and `high` is none"),
            ("a == 'b", "a quote is not closed"),
            (&deep, "it nests over 16 deep"),
            (&long, "it is over 1024 bytes long"),
        ] {
            let error = rule.parse::<HostRule>().unwrap_err();
            assert!(error.starts_with(&format!("in this rule, {why}: ")), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn not_inverts_any_rule_that_parses(rule in "(tier|é|1| |\\(|\\)|'|==|<|!| and | or |not ){0,7}") {
            if rule.parse::<HostRule>().is_ok() {
                prop_assert_ne!(holds(&rule), holds(&format!("not ({rule})")));
            }
        }
    }
}
