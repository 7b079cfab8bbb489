//! Reads colocations and orders as ties between two resources, with sets, tags and templates expanded.

use std::ops::Range;

use drover_model::Error;

use super::Cib;
use super::units::Shape;
use super::xml::{Element, INFINITY, Role, children, id, role, score, tag};
use crate::{Rank, is_true};

/// Two sets tie each resource of one to each of the other, so a small file can hold any number.
const MOST_TIES: usize = 200_000;

/// A resource as a constraint names it.
#[derive(Clone, Copy)]
pub struct End<'a> {
    pub unit: usize,
    /// The one member of a group that is meant.
    pub member: Option<usize>,
    /// Its role or its action.
    pub how: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Bond<'a> {
    Colocation {
        score: i64,
        /// The attribute that the two nodes must share, if they need not be one.
        level: Option<&'a str>,
    },
    Order {
        is_symmetric: bool,
        /// Ties with the same number need only one of their providers.
        choice: Option<usize>,
    },
}

#[derive(Clone, Copy)]
pub struct Tie<'a> {
    pub at: Element<'a>,
    pub dependent: End<'a>,
    pub provider: End<'a>,
    pub bond: Bond<'a>,
}

impl Tie<'_> {
    /// Whether the two must share a node.
    pub fn is_beside(&self) -> bool {
        self.bond == Bond::Colocation { score: INFINITY, level: None }
    }

    /// Whether the dependent cannot do without the provider.
    pub fn is_need(&self) -> bool {
        matches!(self.bond, Bond::Order { .. } | Bond::Colocation { score: INFINITY, .. })
    }

    pub fn is_ban(&self) -> bool {
        matches!(self.bond, Bond::Colocation { score, .. } if score == -INFINITY)
    }
}

fn is_sequential(set: Element) -> bool {
    set.attribute("sequential").is_none_or(is_true)
}

/// The ties of a file, while they are being read.
struct Ties<'a>(Vec<Tie<'a>>);

impl<'a> Ties<'a> {
    fn add(
        &mut self,
        at: Element<'a>,
        dependents: &[End<'a>],
        providers: &[End<'a>],
        bond: Bond<'a>,
    ) {
        let pairs = dependents.iter().flat_map(|dependent| {
            providers.iter().map(move |provider| Tie {
                at,
                dependent: *dependent,
                provider: *provider,
                bond,
            })
        });
        self.0.extend(pairs.take((MOST_TIES + 1).saturating_sub(self.0.len())));
    }
}

impl<'a> Cib<'a> {
    /// What an id means: a resource, or those of a tag or a template.
    pub(super) fn ends(
        &mut self,
        at: Element<'a>,
        name: Option<&str>,
        how: Option<&'a str>,
    ) -> Vec<End<'a>> {
        let Some(name) = name else { return Vec::new() };
        let Some(meant) = self.named.get(name).or_else(|| self.named.get(name.rsplit_once(':')?.0))
        else {
            let text =
                format!("there is no resource `{name}`, so its part in `{}` is left out", id(at));
            self.rank(Rank::Minor, at, text);
            return Vec::new();
        };
        let how = how.unwrap_or_default();
        meant.iter().map(|&(unit, member)| End { unit, member, how }).collect()
    }

    /// Each set of the constraint, with its resources. `key` is `role` or `action`.
    pub(super) fn sets(&mut self, at: Element<'a>, key: &str) -> Vec<(Element<'a>, Vec<End<'a>>)> {
        let each = children(at, "resource_set").map(|set| {
            let set = self.xml.resolve(set);
            let names = children(set, "resource_ref");
            (
                set,
                names.flat_map(|name| self.ends(at, Some(id(name)), set.attribute(key))).collect(),
            )
        });
        each.collect()
    }

    pub(super) fn members_at(&self, end: End) -> Range<usize> {
        end.member.map_or(self.units[end.unit].members.clone(), |member| member..member + 1)
    }

    /// Whether the end means the primary of a promotable resource.
    pub(super) fn is_primary(&self, end: End) -> bool {
        self.units[end.unit].shape == Shape::Promotable
            && (end.how == "promote" || role(end.how) == Role::Promoted)
    }

    pub(super) fn is_replica(&self, end: End) -> bool {
        self.units[end.unit].shape == Shape::Promotable && role(end.how) == Role::Unpromoted
    }

    pub(super) fn name_at(&self, end: End) -> &'a str {
        id(end.member.map_or(self.units[end.unit].element, |member| self.members[member].element))
    }

    pub(super) fn read_ties(&mut self) -> Result<Vec<Tie<'a>>, Error> {
        let mut ties = Ties(Vec::new());
        for at in self.xml.entries("constraints") {
            match tag(at) {
                "rsc_colocation" => self.read_colocation(at, &mut ties),
                "rsc_order" => self.read_order(at, &mut ties),
                "rsc_location" | "rsc_ticket" => {}
                other => self.note(at, format!("the <{other}> `{}` is left out", id(at))),
            }
            if ties.0.len() > MOST_TIES {
                let why = format!("the constraints tie over {MOST_TIES} pairs of resources");
                return Err(self.draft.fault(
                    self.xml.line(at),
                    why,
                    "use smaller sets, or groups",
                ));
            }
        }
        let mut ties: Vec<_> = ties.0.into_iter().filter_map(|tie| self.normalized(tie)).collect();
        let implied: Vec<_> = ties.iter().flat_map(|tie| self.implied_by(*tie)).flatten().collect();
        ties.extend(implied);
        Ok(ties)
    }

    /// Between interleaved clones, a copy runs only if it finds its counterpart on its own node,
    /// whatever role the constraint gives it. For an order after a promotion, that is the primary.
    fn implied_by(&self, tie: Tie<'a>) -> [Option<Tie<'a>>; 2] {
        let any_copy = |end: End<'a>| End { how: "", ..end };
        let Tie { dependent, provider, .. } = tie;
        let of_copies = Tie { dependent: any_copy(dependent), provider: any_copy(provider), ..tie };
        let is_order = self.is_interleaved(&of_copies);
        let is_colocation = tie.is_beside() && self.interleaves(&of_copies);
        let beside = Bond::Colocation { score: INFINITY, level: None };
        [
            ((is_order || is_colocation) && self.is_primary(dependent)).then_some(of_copies),
            (is_order && self.is_primary(provider)).then_some(Tie { bond: beside, ..tie }),
        ]
    }

    fn read_colocation(&mut self, at: Element<'a>, ties: &mut Ties<'a>) {
        let level = at.attribute("node-attribute").filter(|name| !["#uname", "#id"].contains(name));
        let bond = |score| Bond::Colocation { score, level };
        let given = at.attribute("score").map_or(0, score);
        let dependents = self.ends(at, at.attribute("rsc"), at.attribute("rsc-role"));
        let providers = self.ends(at, at.attribute("with-rsc"), at.attribute("with-rsc-role"));
        ties.add(at, &dependents, &providers, bond(given));
        let sets = self.sets(at, "role");
        for (set, ends) in sets.iter().filter(|(set, _)| is_sequential(*set)) {
            let own = set.attribute("score").map_or(given, score);
            let is_reversed = set.attribute("ordering").is_some_and(|text| text != "group");
            for index in 1..ends.len() {
                let (earlier, this) = (&ends[..index], &ends[index..=index]);
                match own {
                    ..0 => ties.add(at, this, earlier, bond(own)),
                    _ if is_reversed => ties.add(at, &earlier[index - 1..], this, bond(own)),
                    _ => ties.add(at, this, &earlier[index - 1..], bond(own)),
                }
            }
        }
        // Between sets it is the earlier that depends on the later.
        for ((first, dependents), (second, providers)) in sets.iter().zip(sets.iter().skip(1)) {
            let dependents = if is_sequential(*first) {
                &dependents[..dependents.len().min(1)]
            } else {
                dependents
            };
            let providers = if is_sequential(*second) {
                &providers[providers.len().saturating_sub(1)..]
            } else {
                providers
            };
            ties.add(at, dependents, providers, bond(given));
        }
    }

    fn read_order(&mut self, at: Element<'a>, ties: &mut Ties<'a>) {
        let is_binding =
            |element: Element| match (element.attribute("kind"), element.attribute("score")) {
                (Some(kind), _) => Some(kind.eq_ignore_ascii_case("mandatory")),
                (None, given) => given.map(|text| score(text) != 0),
            };
        let binds = is_binding(at).unwrap_or(true);
        let is_symmetric = at.attribute("symmetrical").is_none_or(is_true);
        let bond = Bond::Order { is_symmetric, choice: None };
        let action = at.attribute("first-action");
        let providers = self.ends(at, at.attribute("first"), action);
        let dependents =
            self.ends(at, at.attribute("then"), at.attribute("then-action").or(action));
        let sets = self.sets(at, "action");
        let set_binds = |set: Element| is_sequential(set) && is_binding(set).unwrap_or(binds);
        for (set, ends) in sets.iter().filter(|(set, _)| set_binds(*set)) {
            let is_symmetric = set.attribute("symmetrical").map_or(is_symmetric, is_true);
            let bond = Bond::Order { is_symmetric, choice: None };
            ends.windows(2).for_each(|pair| ties.add(at, &pair[1..], &pair[..1], bond));
        }
        if !binds {
            return self.rank(
                Rank::Minor,
                at,
                "an optional order is left out, as Drover's `after` is not optional",
            );
        }
        ties.add(at, &dependents, &providers, bond);
        for ((first, providers), (second, dependents)) in sets.iter().zip(sets.iter().skip(1)) {
            let needs_all =
                at.attribute("require-all").or(first.attribute("require-all")).is_none_or(is_true);
            let choice = (!needs_all).then_some(ties.0.len());
            let providers = if needs_all && is_sequential(*first) {
                &providers[providers.len().saturating_sub(1)..]
            } else {
                providers
            };
            let dependents = if needs_all && is_sequential(*second) {
                &dependents[..dependents.len().min(1)]
            } else {
                dependents
            };
            ties.add(at, dependents, providers, Bond::Order { is_symmetric, choice });
        }
    }

    /// Whether a colocation's score, which counts against the agent's, outweighs that on some node.
    fn forbids_promotion(&self, dependent: End, score: i64) -> bool {
        let against = if self.is_replica(dependent) { score } else { -score };
        let mut scores =
            (0..self.nodes.len()).filter_map(|node| self.agent_score(dependent.unit, node));
        (self.is_primary(dependent) || self.is_replica(dependent))
            && scores.any(|own| (0..against).contains(&own))
    }

    /// Turns an order of stops into one of starts, and drops a tie that binds no start.
    fn normalized(&mut self, tie: Tie<'a>) -> Option<Tie<'a>> {
        let Tie { at, dependent, provider, bond } = tie;
        let inverse = |end: End<'a>| match end.how {
            "stop" => Some(End { how: "start", ..end }),
            "demote" => Some(End { how: "promote", ..end }),
            _ => None,
        };
        match (bond, inverse(dependent), inverse(provider)) {
            (Bond::Colocation { score: 0, .. }, ..) => None,
            (Bond::Colocation { score, level }, ..) if self.forbids_promotion(dependent, score) => {
                let dependent = End { how: "promote", ..dependent };
                Some(Tie { dependent, bond: Bond::Colocation { score: -INFINITY, level }, ..tie })
            }
            (Bond::Colocation { .. }, ..) | (_, None, None) => Some(tie),
            (Bond::Order { is_symmetric: true, .. }, Some(provider), Some(dependent)) => {
                let bond = Bond::Order { is_symmetric: true, choice: None };
                Some(Tie { at, dependent, provider, bond })
            }
            _ => {
                let why = "Drover orders only starts, and stops in their reverse";
                self.note(at, format!("the order `{}` is left out: {why}", id(at)));
                None
            }
        }
    }
}
