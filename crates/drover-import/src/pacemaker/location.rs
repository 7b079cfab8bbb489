//! Location constraints: the nodes that each primitive may use, and how well it likes them.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::HostRule;

use super::constraints::End;
use super::rules::{Subject, Verdict, attributes_in};
use super::units::{Down, Shape};
use super::xml::{Element, INFINITY, Role, add, children, id, role, score, tag};
use super::{Cib, Nodes};
use crate::Rank;

/// What the constraints say of one primitive.
#[derive(Clone, Default)]
struct Scores {
    /// By node. An opt-in cluster allows only the nodes that have an entry.
    given: BTreeMap<usize, i64>,
    /// The only nodes on which it is probed, and so may run.
    exclusive: Option<Nodes>,
    /// Rules on passing attributes, any of which admits it to a node.
    admitted_where: Vec<String>,
}

impl<'a> Cib<'a> {
    pub(super) fn read_locations(&mut self) {
        let mut scores = vec![Scores::default(); self.members.len()];
        for at in self.xml.entries("constraints").filter(|at| tag(*at) == "rsc_location") {
            for end in self.located(at) {
                if let Some(uname) = at.attribute("node") {
                    self.locate_by_name(at, end, uname, &mut scores);
                }
                for rule in children(at, "rule") {
                    let rule = self.xml.resolve(rule);
                    let end = End { how: rule.attribute("role").unwrap_or(end.how), ..end };
                    self.locate_by_rule(at, end, rule, &mut scores);
                }
            }
        }
        scores.into_iter().enumerate().for_each(|(member, scores)| self.allow(member, scores));
        for unit in 0..self.units.len() {
            // Drover goes by the agent's score alone, so a score that outweighs that becomes a ban.
            let is_open = |node: &usize| {
                let given = self.units[unit].scores[1][*node];
                given >= 0 || add(given, self.agent_score(unit, *node).unwrap_or(INFINITY - 1)) >= 0
            };
            self.units[unit].primary.nodes = (0..self.nodes.len()).filter(is_open).collect();
        }
    }

    fn located(&mut self, at: Element<'a>) -> Vec<End<'a>> {
        let mut ends = self.ends(at, at.attribute("rsc"), at.attribute("role"));
        ends.extend(self.sets(at, "role").into_iter().flat_map(|(_, ends)| ends));
        let Some(pattern) = at.attribute("rsc-pattern") else { return ends };
        let how = at.attribute("role").unwrap_or_default();
        let all = (0..self.units.len()).map(|unit| End { unit, member: None, how });
        if let Ok(regex) = regex_lite::Regex::new(pattern.trim_start_matches('!')) {
            ends.extend(
                all.filter(|end| regex.is_match(self.name_at(*end)) != pattern.starts_with('!')),
            );
        } else {
            let why = format!("the pattern of `{}` cannot be read, and may ban it", id(at));
            self.take_down(0..self.members.len(), &Down::withheld(at, why));
        }
        ends
    }

    fn give_score(
        &mut self,
        at: Element<'a>,
        end: End<'a>,
        node: usize,
        given: i64,
        scores: &mut [Scores],
    ) {
        let is_promotion = role(end.how) == Role::Promoted;
        if is_promotion && !self.is_primary(end) {
            if given < 0 && self.promotes_each_copy(end.unit) {
                self.refuse_replicas(end.unit, at);
            }
            return;
        }
        let total = &mut self.units[end.unit].scores[usize::from(is_promotion)][node];
        *total = add(*total, given);
        for (number, scores) in
            scores[self.members_at(end)].iter_mut().enumerate().filter(|_| !is_promotion)
        {
            // The score of a group goes to its first member, and admits the others.
            let total = scores.given.entry(node).or_default();
            *total = add(*total, if number == 0 || given == -INFINITY { given } else { 0 });
            if at.attribute("resource-discovery") == Some("exclusive") {
                scores.exclusive.get_or_insert_default().insert(node);
            }
        }
    }

    fn locate_by_name(
        &mut self,
        at: Element<'a>,
        end: End<'a>,
        uname: &str,
        scores: &mut [Scores],
    ) {
        let given = at.attribute("score").map_or(0, score);
        if let Some(node) =
            self.nodes.iter().position(|node| node.uname().eq_ignore_ascii_case(uname))
        {
            self.give_score(at, end, node, given, scores);
        } else if self.remote_nodes.contains(uname)
            && given > 0
            && self.units[end.unit].shape == Shape::Single
        {
            let down = Down::withheld(at, format!("it belongs on the remote node {uname}"));
            self.take_down(self.members_at(end), &down);
        } else {
            self.rank(
                Rank::Minor,
                at,
                format!("there is no node {uname}, so `{}` is left out", id(at)),
            );
        }
    }

    fn locate_by_rule(
        &mut self,
        at: Element<'a>,
        end: End<'a>,
        rule: Element<'a>,
        scores: &mut [Scores],
    ) {
        if role(end.how) == Role::Promoted && !self.is_primary(end) {
            if rule.attribute("score").is_none_or(|given| score(given) < 0)
                && self.promotes_each_copy(end.unit)
            {
                self.refuse_replicas(end.unit, at);
            }
            return;
        } else if id(at).starts_with("drbd-fence-by-handler") {
            let text = "DRBD has an outdated peer, and its ban would stay; let it catch up, and import again";
            self.rank(Rank::Serious, at, text);
        }
        let is_passing =
            |name: &str| self.nodes.iter().all(|node| node.lasting.get(name).is_none());
        if attributes_in(rule).any(is_passing) {
            return self.locate_where(end, rule, scores);
        }
        let primitive = Some(self.members[self.members_at(end).start].element);
        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            let of_node = || node.value(rule.attribute("score-attribute")?);
            let given = rule.attribute("score").or_else(of_node).map_or(-INFINITY, score);
            match self.xml.decide(rule, Subject { node: Some(node), primitive }) {
                Verdict::Always => self.give_score(at, end, index, given, scores),
                Verdict::Sometimes if given < 0 => {
                    self.give_score(at, end, index, given, scores);
                    self.rank(
                        Rank::Serious,
                        rule,
                        format!("the ban `{}` holds only at times, and here always", id(rule)),
                    );
                }
                Verdict::Sometimes => self.note(
                    rule,
                    format!("the rule `{}` holds only at times, and is left out", id(rule)),
                ),
                Verdict::Never => {}
            }
        }
    }

    /// A rule on an attribute that agents write, such as `pingd`, is left for the cluster to follow.
    fn locate_where(&mut self, end: End<'a>, rule: Element<'a>, scores: &mut [Scores]) {
        let is_ban = rule.attribute("score").is_some_and(|text| score(text) < 0);
        let admits = !self.options.is("symmetric-cluster", true) && !self.is_primary(end);
        let members = self.members_at(end);
        match self.xml.translate(rule, 0) {
            Some(text) if is_ban && self.is_primary(end) => {
                self.units[end.unit].primary_conditions.push(format!("not ({text})"))
            }
            Some(text) if is_ban => self.units[end.unit].conditions.push(format!("not ({text})")),
            Some(text) if admits => {
                scores[members]
                    .iter_mut()
                    .for_each(|scores| scores.admitted_where.push(format!("({text})")));
            }
            None if is_ban => {
                let why = format!("its rule `{}` cannot be written as a `where`", id(rule));
                return self.take_down_at(end, Down::withheld(rule, why));
            }
            _ => {
                let text = format!(
                    "the preference `{}` is left out, as it changes with an attribute",
                    id(rule)
                );
                return self.rank(Rank::Minor, rule, text);
            }
        }
        self.units[end.unit].ruled_attributes.extend(attributes_in(rule));
    }

    /// Keeps the member to the nodes whose scores allow it.
    fn allow(&mut self, index: usize, scores: Scores) {
        let member = &mut self.members[index];
        let unit = &mut self.units[member.unit];
        let stickiness = member
            .meta
            .get("resource-stickiness")
            .or(self.options.get("default-resource-stickiness"));
        let is_admitted_by_rule =
            !scores.admitted_where.is_empty() && scores.given.values().all(|given| *given < 0);
        if is_admitted_by_rule {
            unit.conditions.push(format!("({})", scores.admitted_where.join(" or ")));
        }
        let usual =
            (is_admitted_by_rule || self.options.is("symmetric-cluster", true)).then_some(0);
        member.reach.nodes.retain(|node| {
            let is_here = member.copies.iter().any(|(other, _)| other == node);
            let kept = stickiness.filter(|_| is_here).map_or(0, score);
            let is_allowed = scores
                .given
                .get(node)
                .copied()
                .or(usual)
                .is_some_and(|given| add(given, kept) >= 0)
                && scores.exclusive.as_ref().is_none_or(|nodes| nodes.contains(node));
            is_allowed || (is_here && member.is_unmanaged)
        });
        let nodes = &member.reach.nodes;
        if nodes.is_empty() && !self.nodes.is_empty() {
            member.reach.take_down(Down::as_configured("no node may run it"));
        } else if !nodes.is_empty() && nodes.is_subset(&member.failed_on) && !member.is_unmanaged {
            let why = "it has failed on every node, which keeps it down until a cleanup";
            member.reach.take_down(Down::for_now(member.element, why));
        }
    }

    /// The `where` and the `primary_where` of a service, from the rules of its parts that run.
    pub(super) fn rules_of(&self, home: usize) -> Result<[Option<HostRule>; 2], String> {
        let parts =
            self.units[home].parts.iter().filter(|part| **part == home || self.runs(**part));
        let (mut of_all, mut of_primary) = (BTreeSet::new(), BTreeSet::new());
        for &part in parts {
            let unit = &self.units[part];
            let follows_primary = self.is_on_primary(End { unit: part, member: None, how: "" });
            let own = if follows_primary { &mut of_primary } else { &mut of_all };
            own.extend(unit.conditions.iter().map(String::as_str));
            of_primary.extend(unit.primary_conditions.iter().map(String::as_str));
        }
        let joined = |conditions: BTreeSet<&str>| {
            (!conditions.is_empty())
                .then(|| Vec::from_iter(conditions).join(" and ").parse())
                .transpose()
        };
        Ok([joined(of_all)?, joined(of_primary)?])
    }
}
