//! Pacemaker's CIB. Each top-level resource becomes a service, and each primitive a resource.
//!
//! Invariant: a constraint becomes a rule that is as strict or stricter. Where there is none, what
//! depends on it is disabled.

mod constraints;
mod dates;
mod fencing;
mod history;
mod hosts;
mod links;
mod location;
mod nodes;
mod options;
mod primaries;
mod resources;
mod rules;
mod runnable;
mod services;
mod settings;
mod status;
mod storage_fencing;
mod tickets;
mod units;
mod xml;

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Error, Source};
use jiff::civil::Date;

use self::nodes::ClusterNode;
use self::units::{Member, Unit};
use self::xml::{Element, Pairs, Xml, parse};
use crate::{Draft, Imported, Rank};

/// Indices into `Cib::nodes`.
type Nodes = BTreeSet<usize>;

struct Cib<'a> {
    draft: Draft,
    xml: Xml<'a>,
    options: Pairs<'a>,
    nodes: Vec<ClusterNode<'a>>,
    /// The names of the nodes that run no cluster stack, and become no hosts.
    remote_nodes: BTreeSet<&'a str>,
    units: Vec<Unit<'a>>,
    /// The members of all units, in order.
    members: Vec<Member<'a>>,
    /// What each id means in a constraint: units, each with a member if it names just one.
    named: BTreeMap<&'a str, Vec<(usize, Option<usize>)>>,
    devices: Vec<Element<'a>>,
}

/// `today` decides the rules on dates, unless the file is the input of a past transition.
pub fn import(source: &Source, today: Date) -> Result<Imported, Error> {
    let mut draft = Draft::default();
    let text = draft.open(source)?;
    let document = parse(&text, &draft)?;
    let foreign = || {
        let why = "this is no CIB, as it has no <configuration>";
        draft.fault(1, why, "`cibadmin --query` prints one")
    };
    let xml = Xml::of(&document, &text, today).ok_or_else(foreign)?;
    let mut cib = Cib {
        draft,
        xml,
        options: Pairs::default(),
        nodes: Vec::new(),
        remote_nodes: BTreeSet::new(),
        units: Vec::new(),
        members: Vec::new(),
        named: BTreeMap::new(),
        devices: Vec::new(),
    };
    cib.read_options();
    cib.read_nodes();
    cib.read_units();
    cib.read_history();
    cib.read_locations();
    let ties = cib.read_ties()?;
    cib.join_primaries(&ties);
    cib.read_tickets();
    let links = cib.settle(&ties);
    cib.write_hosts(&links);
    cib.write_services(&links);
    cib.draft.finish()
}

impl<'a> Cib<'a> {
    fn rank(&mut self, rank: Rank, element: Element<'a>, text: impl Into<String>) {
        self.draft.rank(rank, self.xml.line(element), text);
    }

    /// Notes a change of meaning.
    fn note(&mut self, element: Element<'a>, text: impl Into<String>) {
        self.rank(Rank::Changed, element, text);
    }

    /// Notes each of these that is not among the known.
    fn note_others(&mut self, pairs: &Pairs<'a>, known: &str, what: &str) {
        for (name, (_, element)) in &pairs.0 {
            if known.split(' ').all(|known| known != name) {
                self.rank(Rank::Minor, *element, format!("the {what} `{name}` is left out"));
            }
        }
    }
}
