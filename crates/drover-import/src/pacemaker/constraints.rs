//! Location, colocation and order.

use std::collections::BTreeSet;

use serde_json::json;

use super::xml::{Element, INFINITY, Role, add, children, grandchildren, id, role, score, tag};
use super::{Cib, Shape};
use crate::{add_to, is_true, items, text};

/// A unit, with the role or the action that a constraint gives it.
type End<'a> = (usize, &'a str);

struct Tie<'a> {
    at: Element<'a>,
    /// The one that depends on the other.
    dependent: End<'a>,
    other: End<'a>,
    score: i64,
}

impl<'a> Cib<'a> {
    /// The units that an id means: a resource's own, or those of a tag or a template.
    fn units_of(&mut self, at: Element<'a>, name: &str) -> Vec<usize> {
        let Some(element) = self
            .xml
            .find(name.split(':').next().filter(|_| self.xml.find(name).is_none()).unwrap_or(name))
        else {
            self.note(
                at,
                format!("there is no resource `{name}`, so its part in `{}` is left out", id(at)),
            );
            return Vec::new();
        };
        let mut meant: Vec<_> =
            children(element, "obj_ref").filter_map(|node| self.xml.find(id(node))).collect();
        meant.push(element);
        let is_meant = |node: Element| {
            meant.contains(&node)
                || meant.iter().any(|one| node.attribute("template") == Some(id(*one)))
        };
        let found: Vec<_> = (0..self.units.len())
            .filter(|unit_index| self.units[*unit_index].element.descendants().any(is_meant))
            .collect();
        if found.is_empty() {
            self.note(
                at,
                format!("`{name}` becomes no service, so its part in `{}` is left out", id(at)),
            );
        }
        found
    }

    fn ends(&mut self, at: Element<'a>, name: Option<&str>, how: Option<&'a str>) -> Vec<End<'a>> {
        let units = name.map(|name| self.units_of(at, name)).unwrap_or_default();
        units.into_iter().map(|unit| (unit, how.unwrap_or_default())).collect()
    }

    /// Each pair has the earlier first. `key` is `role` or `action`.
    fn pairs_in_sets(&mut self, at: Element<'a>, key: &str) -> Vec<[End<'a>; 2]> {
        let mut pairs = Vec::new();
        let mut before = Vec::<End>::new();
        for set in
            children(at, "resource_set").map(|node| self.xml.resolve(node)).collect::<Vec<_>>()
        {
            let members: Vec<_> = children(set, "resource_ref")
                .flat_map(|node| self.ends(at, Some(id(node)), set.attribute(key)))
                .collect();
            if !set.attribute("require-all").is_none_or(is_true) {
                self.note(set, "`require-all=false` is left out: all of the set must start");
            }
            let is_chain = set.attribute("sequential").is_none_or(is_true);
            let is_order = key == "action";
            let chained = |end: Option<&End<'a>>| end.into_iter().copied().collect::<Vec<_>>();
            pairs.extend(
                members.windows(2).filter(|_| is_chain).map(|window| [window[0], window[1]]),
            );
            // Between the sets of a colocation it is the earlier that depends on the later.
            let (entry, exit) = match (is_chain, is_order) {
                (false, _) => (members.clone(), members),
                (true, true) => (chained(members.first()), chained(members.last())),
                (true, false) => (chained(members.last()), chained(members.first())),
            };
            let across = before.iter().flat_map(|earlier| {
                entry.iter().map(
                    move |entry| if is_order { [*earlier, *entry] } else { [*entry, *earlier] },
                )
            });
            pairs.extend(across);
            before = exit;
        }
        pairs
    }

    /// `keys` name the other and the dependent, each with its role or action.
    fn ties(
        &mut self,
        at: Element<'a>,
        keys: [&str; 4],
        in_sets: &str,
        score: i64,
    ) -> Vec<Tie<'a>> {
        let [other, how_other, dependent, how] = keys.map(|key| at.attribute(key));
        let how = if in_sets == "action" { how.or(how_other) } else { how };
        let others = self.ends(at, other, how_other);
        let dependents = self.ends(at, dependent, how);
        let mut pairs: Vec<_> = others
            .iter()
            .flat_map(|other| dependents.iter().map(|entry| [*other, *entry]))
            .collect();
        pairs.extend(self.pairs_in_sets(at, in_sets));
        pairs
            .into_iter()
            .filter(|pair| pair[0].0 != pair[1].0)
            .map(|[other, dependent]| Tie { at, dependent, other, score })
            .collect()
    }

    pub(super) fn read_constraints(&mut self, configuration: Element<'a>) {
        let mut colocations = Vec::new();
        let mut orders = Vec::new();
        for at in grandchildren(configuration, "constraints") {
            let given = at
                .attribute("score")
                .or(children(at, "resource_set").find_map(|node| node.attribute("score")))
                .map(score);
            match tag(at) {
                "rsc_location" if id(at).starts_with("drbd-fence-by-handler") => {
                    self.note(at, format!("`{}` is left out: DRBD has an outdated peer, so let it catch up before you adopt", id(at)))
                }
                "rsc_location" => self.locate(at),
                "rsc_colocation" => colocations.extend(self.ties(
                    at,
                    ["with-rsc", "with-rsc-role", "rsc", "rsc-role"],
                    "role",
                    given.unwrap_or(0),
                )),
                "rsc_order" => {
                    let is_binding = at
                        .attribute("kind")
                        .map_or(given != Some(0), |text| text.eq_ignore_ascii_case("mandatory"));
                    orders.extend(self.ties(
                        at,
                        ["first", "first-action", "then", "then-action"],
                        "action",
                        i64::from(is_binding),
                    ))
                }
                other => self.note(at, format!("the <{other}> `{}` is left out", id(at))),
            }
        }
        self.join_primaries(&colocations, &orders);
        orders.iter().for_each(|tie| self.order(tie, &colocations));
        colocations.iter().for_each(|tie| self.colocate(tie));
        self.share_preferences(&colocations);
    }

    fn locate(&mut self, at: Element<'a>) {
        let mut ends = self.ends(at, at.attribute("rsc"), at.attribute("role"));
        for set in children(at, "resource_set") {
            ends.extend(
                children(set, "resource_ref")
                    .flat_map(|node| self.ends(at, Some(id(node)), set.attribute("role")))
                    .collect::<Vec<_>>(),
            );
        }
        if let Some(pattern) = at.attribute("rsc-pattern") {
            let Ok(regex) = regex_lite::Regex::new(pattern.trim_start_matches('!')) else {
                return self
                    .note(at, format!("`{}` is left out, as its pattern cannot be read", id(at)));
            };
            let fits = (0..self.units.len()).filter(|unit_index| {
                regex.is_match(id(self.units[*unit_index].element)) != pattern.starts_with('!')
            });
            ends.extend(
                fits.map(|unit_index| (unit_index, at.attribute("role").unwrap_or_default())),
            );
        }
        let mut scores = Vec::new();
        if let Some(uname) = at.attribute("node") {
            match self
                .nodes
                .iter()
                .find(|cluster_node| cluster_node.uname().eq_ignore_ascii_case(uname))
            {
                Some(node) => {
                    scores.push((node.name.clone(), at.attribute("score").map_or(0, score), None))
                }
                None => {
                    self.note(at, format!("there is no node {uname}, so `{}` is left out", id(at)))
                }
            }
        }
        for rule in children(at, "rule").map(|node| self.xml.resolve(node)).collect::<Vec<_>>() {
            let verdicts: Option<Vec<_>> = self
                .nodes
                .iter()
                .map(|cluster_node| self.holds(rule, cluster_node, 0, &mut 1000))
                .collect();
            let passing = self.passing_attribute(rule);
            let is_unset = passing.is_some_and(|name| {
                self.nodes.iter().all(|cluster_node| cluster_node.value(name).is_none())
            });
            let Some(verdicts) = verdicts.filter(|_| !is_unset) else {
                self.note(rule, format!("the rule `{}` depends on more than the nodes' attributes in this file, and is left out", id(rule)));
                continue;
            };
            passing.inspect(|name| {
                self.note(
                    rule,
                    format!(
                        "the rule `{}` is decided once, by the present values of `{name}`",
                        id(rule)
                    ),
                )
            });
            for (node, _) in self.nodes.iter().zip(verdicts).filter(|entry| entry.1) {
                let given = rule
                    .attribute("score")
                    .or_else(|| node.value(rule.attribute("score-attribute")?));
                scores.push((
                    node.name.clone(),
                    given.map_or(-INFINITY, score),
                    rule.attribute("role"),
                ));
            }
        }
        for ((unit, how), (node, score, own_role)) in
            ends.iter().flat_map(|end| scores.iter().map(move |entry| (end, entry)))
        {
            let unit = &mut self.units[*unit];
            let is_promotion = role(own_role.unwrap_or(how)) == Role::Promoted;
            if !is_promotion || unit.shape == Shape::Promotable {
                let total = unit.scores[usize::from(is_promotion)].entry(node.clone()).or_default();
                *total = add(*total, *score);
            }
        }
    }

    /// What must be beside a primary becomes a part of its service.
    fn join_primaries(&mut self, colocations: &[Tie<'a>], orders: &[Tie<'a>]) {
        loop {
            let primary_of = |(unit, how): End| {
                let is_primary =
                    self.units[unit].shape == Shape::Promotable && role(how) == Role::Promoted;
                self.units[unit].follows.or(is_primary.then_some(unit))
            };
            let is_loose = |(unit, _): End| {
                self.units[unit].shape == Shape::Single && self.units[unit].follows.is_none()
            };
            let mut binding = colocations.iter().filter(|tie| tie.score == INFINITY);
            let next =
                binding.find_map(|tie| match (primary_of(tie.other), primary_of(tie.dependent)) {
                    (Some(primary), _) if is_loose(tie.dependent) => {
                        Some((tie.dependent.0, primary))
                    }
                    (_, Some(primary)) if is_loose(tie.other) => Some((tie.other.0, primary)),
                    _ => None,
                });
            let Some((unit, primary)) = next else { break };
            self.units[unit].leads =
                orders.iter().any(|tie| tie.other.0 == unit && tie.dependent.0 == primary);
            self.units[unit].follows = Some(primary);
            for (node, score) in
                self.units[unit].scores[0].clone().into_iter().filter(|entry| entry.1 > 0)
            {
                let total = self.units[primary].scores[1].entry(node).or_default();
                *total = add(*total, score);
            }
        }
    }

    /// In the order of their constraints.
    pub(super) fn followers(&self, primary: usize) -> Vec<usize> {
        let mut left: Vec<_> = (0..self.units.len())
            .filter(|unit_index| self.units[*unit_index].follows == Some(primary))
            .collect();
        let mut done = Vec::new();
        while !left.is_empty() {
            let is_ready = |unit_index: &usize| {
                items(&self.units[*unit_index].service["after"])
                    .all(|name| left.iter().all(|other| *name != self.units[*other].name))
            };
            done.push(left.remove(left.iter().position(is_ready).unwrap_or(0)));
        }
        done
    }

    fn home(&self, unit: usize) -> usize {
        self.units[unit].follows.unwrap_or(unit)
    }

    /// Whether the service comes after the other, or requires it, however indirectly.
    fn depends(&self, unit: usize, on: usize) -> bool {
        let mut seen = BTreeSet::new();
        let mut next = vec![unit];
        while let Some(reached) = next.pop() {
            if !seen.insert(reached) {
                continue;
            }
            let service = &self.units[reached].service;
            let names = items(&service["after"])
                .chain(items(&service["placement"]["requires"]))
                .filter_map(|value| text(value).split('@').next());
            let units =
                names.filter_map(|name| self.units.iter().position(|unit| unit.name == name));
            next.extend(units);
        }
        seen.contains(&on)
    }

    fn order(&mut self, tie: &Tie<'a>, colocations: &[Tie<'a>]) {
        let Tie { at, mut dependent, mut other, .. } = *tie;
        let is_down = |entry: End| ["stop", "demote"].contains(&entry.1);
        let is_symmetric = at.attribute("symmetrical").is_none_or(is_true);
        let left_out = |why: &str| format!("the order `{}` is left out: {why}", id(at));
        if is_down(dependent) && is_down(other) && is_symmetric {
            (dependent, other) = (other, dependent);
        } else if is_down(dependent) || is_down(other) {
            return self
                .note(at, left_out("Drover orders only starts, and stops in their reverse"));
        }
        let then = self.home(dependent.0);
        let first = self.home(other.0);
        if then == first {
            let name = self.units[other.0].name.clone();
            return self.units[dependent.0]
                .follows
                .map_or((), |_| add_to(&mut self.units[dependent.0].service["after"], name));
        } else if tie.score == 0 {
            return self.note(at, left_out("it is optional, and Drover's `after` is not"));
        } else if self.depends(first, then) {
            return self.note(at, left_out("it would close a circle"));
        }
        let waiting = &self.units[then];
        let awaited = &self.units[first];
        let least = awaited
            .meta
            .number(&["clone-min"])
            .filter(|number| *number > 0)
            .or(at.attribute("require-all").filter(|text| !is_true(text)).map(|_| 1));
        let are_clones = waiting.shape != Shape::Single && awaited.shape != Shape::Single;
        let is_beside = colocations.iter().any(|tie| {
            tie.score == INFINITY
                && (self.home(tie.dependent.0), self.home(tie.other.0)) == (then, first)
        });
        let is_local = are_clones
            && waiting.meta.is("interleave", false)
            && least.is_none()
            && other.1 != "promote";
        let names = (waiting.name.clone(), awaited.name.clone());
        if let Some(least) = least.filter(|least| *least > 1 && awaited.shape == Shape::Clone) {
            self.units[first].service["replicas"] = json!(least);
        }
        add_to(
            &mut self.units[then].service["after"],
            format!("{}{}", names.1, if is_local { "@localhost" } else { "" }),
        );
        if !is_symmetric {
            add_to(&mut self.units[then].service["outlives"], &names.1);
        }
        if dependent.1 == "promote" || self.units[dependent.0].follows.is_some() {
            self.note(
                at,
                format!("all of {} waits for {}, and not only its primary", names.0, names.1),
            );
        } else if is_symmetric
            && !is_beside
            && !is_local
            && self.units[first].shape == Shape::Single
        {
            self.note(at, format!("{} is not restarted when {} fails over", names.0, names.1));
        }
    }

    fn colocate(&mut self, Tie { at, dependent, other, score }: &Tie<'a>) {
        let unit = self.home(dependent.0);
        let with = self.home(other.0);
        let name = self.units[with].name.clone();
        let is_hard = score.abs() == INFINITY;
        let has_role = |entry: &End| {
            self.units[entry.0].follows.is_some()
                || (self.units[entry.0].shape == Shape::Promotable && role(entry.1) > Role::Started)
        };
        let by_role = has_role(dependent) || has_role(other);
        if unit == with && *score > 0 || *score == 0 {
            return;
        } else if unit == with
            || by_role && (*score < 0 || !is_hard || role(dependent.1) == Role::Unpromoted)
        {
            return self.note(
                *at,
                format!(
                    "the colocation `{}` is left out, as Drover's rules do not go by role",
                    id(*at)
                ),
            );
        } else if by_role {
            self.note(
                *at,
                format!("the colocation `{}` holds for every copy, whatever its role", id(*at)),
            );
        }
        if let Some(level) = at.attribute("node-attribute").filter(|text| !text.starts_with('#')) {
            let rule = if *score > 0 { "together" } else { "apart" };
            let members = [&self.units[unit].name, &name];
            let weight = (!is_hard).then_some(score.abs());
            let group = json!({"kind": "Group", "name": crate::plain_name(id(*at)), "rule": rule, "level": level, "members": members, "weight": weight});
            self.draft.add_once(group);
            return self.note(
                *at,
                format!("the colocation `{}` becomes a group, which binds both ways", id(*at)),
            );
        }
        let key = match (*score > 0, is_hard) {
            (true, true)
                if self.depends(with, unit)
                    && self.units[unit].shape == Shape::Single
                    && self.units[with].shape == Shape::Single =>
            {
                // `requires` would have each wait for the other.
                let members = [&self.units[unit].name, &name];
                let group = format!("{}-with-{name}", self.units[unit].name);
                return self.draft.add_once(json!({"kind": "Group", "name": crate::plain_name(&group), "rule": "together", "level": "host", "members": members}));
            }
            (true, true) if self.depends(with, unit) => {
                self.note(
                    *at,
                    format!(
                        "the colocation `{}` becomes a preference, as {name} starts later",
                        id(*at)
                    ),
                );
                "prefers"
            }
            (true, true) => "requires",
            (false, true) => "avoids",
            (true, false) => "prefers",
            (false, false) => "dislikes",
        };
        add_to(&mut self.units[unit].service["placement"][key], name);
    }

    /// Pacemaker places a resource with the preferences of those that must follow it.
    fn share_preferences(&mut self, colocations: &[Tie<'a>]) {
        for tie in colocations.iter().filter(|tie| tie.score == INFINITY) {
            let dependent = &self.units[tie.dependent.0];
            let other = &self.units[tie.other.0];
            if [dependent, other]
                .iter()
                .all(|unit| unit.shape == Shape::Single && unit.follows.is_none())
            {
                let liked: Vec<_> =
                    dependent.scores[0].clone().into_iter().filter(|entry| entry.1 > 0).collect();
                let is_open = self.options.is("symmetric-cluster", true);
                for (node, score) in liked {
                    let scores = &mut self.units[tie.other.0].scores[0];
                    if let Some(own) = scores
                        .get(&node)
                        .copied()
                        .or(is_open.then_some(0))
                        .filter(|score| *score >= 0)
                    {
                        scores.insert(node, add(own, score));
                    }
                }
            }
        }
    }
}
