//! Reads sets of names and values, each of which may apply only under a rule.

use super::Cib;
use super::rules::{Subject, Verdict};
use super::xml::{Element, Pairs, Xml, children, id, tag};

pub struct Settings<'a> {
    pub pairs: Pairs<'a>,
    /// The sets that apply only at times, and so are not in `pairs`.
    pub doubtful: Vec<Element<'a>>,
}

impl<'a> Xml<'a> {
    pub fn applying(
        &self,
        parent: Element<'a>,
        kind: &'a str,
        subject: Subject<'a, '_>,
    ) -> Settings<'a> {
        let mut applying = Vec::new();
        let mut doubtful = Vec::new();
        for set in self.sets(parent, kind) {
            let verdicts = children(set, "rule").map(|rule| self.decide(rule, subject));
            match verdicts.max().unwrap_or(Verdict::Always) {
                Verdict::Always => applying.push(set),
                Verdict::Sometimes => doubtful.push(set),
                Verdict::Never => {}
            }
        }
        let mut pairs = self.pairs(applying);
        pairs.0.retain(|_, (value, _)| *value != "#default");
        Settings { pairs, doubtful }
    }

    /// Pacemaker's own names, which older files spell with underscores.
    pub fn respelled(&self, pairs: Pairs<'a>) -> Pairs<'a> {
        let is_old = self
            .header("validate-with")
            .is_none_or(|text| text.contains("-0.") || text.contains("-1."));
        let (old, new): (Vec<_>, Vec<_>) =
            pairs.0.into_iter().partition(|(name, _)| is_old && name.contains('_'));
        let old = old.into_iter().map(|(name, entry)| (name.replace('_', "-"), entry));
        Pairs(old.chain(new).collect())
    }
}

impl<'a> Cib<'a> {
    /// Those that always apply.
    pub(super) fn values(&mut self, parent: Element<'a>, kind: &'a str) -> Pairs<'a> {
        let Settings { pairs, doubtful } = self.xml.applying(parent, kind, Subject::default());
        doubtful.into_iter().for_each(|set| self.note_doubtful(set));
        pairs
    }

    pub(super) fn settings(&mut self, parent: Element<'a>, kind: &'a str) -> Pairs<'a> {
        let pairs = self.values(parent, kind);
        self.xml.respelled(pairs)
    }

    pub(super) fn note_doubtful(&mut self, set: Element<'a>) {
        self.note(
            set,
            format!("the <{}> `{}` applies only at times, and is left out", tag(set), id(set)),
        );
    }
}
