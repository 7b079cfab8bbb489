//! Tickets. Each becomes a service without resources, which the services that need it come after.

use std::collections::BTreeSet;

use serde_json::json;

use super::Cib;
use super::constraints::End;
use super::units::Down;
use super::xml::{Element, children, id, tag};
use crate::{Rank, is_true, plain_name};

impl<'a> Cib<'a> {
    pub(super) fn read_tickets(&mut self) {
        let states = self.xml.status().flat_map(|tickets| children(tickets, "ticket_state"));
        let is = |state: &Element, key: &str| state.attribute(key).is_some_and(is_true);
        let granted: BTreeSet<_> =
            states.filter(|state| is(state, "granted") && !is(state, "standby")).map(id).collect();
        let taken: BTreeSet<_> = self.units.iter().map(|unit| unit.name.clone()).collect();
        for at in self.xml.entries("constraints").filter(|at| tag(*at) == "rsc_ticket") {
            let Some(ticket) = at.attribute("ticket") else { continue };
            let is_granted = granted.contains(ticket);
            let mut name = plain_name(&format!("ticket-{ticket:.50}"));
            if taken.contains(&name) {
                name += "-grant";
            }
            let description = format!(
                "The ticket {ticket}. `drover stop` revokes it and `drover start` grants it, once it is not disabled."
            );
            let service = json!({"kind": "Service", "name": name, "description": description, "topology": "span", "disabled": !is_granted});
            self.draft.add_once(service);
            let text = format!(
                "booth has no say over the ticket {ticket}; whoever starts the service {name} grants it"
            );
            self.rank(Rank::Serious, at, text);
            let mut ends = self.ends(at, at.attribute("rsc"), at.attribute("rsc-role"));
            ends.extend(self.sets(at, "role").into_iter().flat_map(|(_, ends)| ends));
            ends.into_iter().for_each(|end| self.bind_to_ticket(at, end, &name, is_granted));
        }
    }

    fn bind_to_ticket(&mut self, at: Element<'a>, end: End<'a>, service: &str, is_granted: bool) {
        let policy = at.attribute("loss-policy").unwrap_or("demote");
        let members = self.members_at(end);
        let is_for_primary = self.is_primary(end) && policy != "stop";
        let unit = &mut self.units[end.unit];
        let is_for_all =
            !is_for_primary && unit.home == end.unit && members.start == unit.members.start;
        if is_granted || is_for_all {
            unit.tickets.push((service.to_owned(), policy == "freeze"));
            if !is_for_all || policy == "fence" {
                let name = self.name_at(end);
                self.note(
                    at,
                    format!("when {service} is revoked, the whole service of {name} is stopped"),
                );
            }
            return;
        }
        let down = Down::for_now(at, format!("it needs {service}, which is not granted"));
        if is_for_primary {
            unit.primary.take_down(down);
        } else {
            self.take_down(members, &down);
        }
    }
}
