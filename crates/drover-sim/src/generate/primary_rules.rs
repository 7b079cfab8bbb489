//! Gives the promotable services of a scenario a `primary_where`, which hosts break for a while.

use drover_model::{Hook, Lifetime, Operation, Span, Spec, Topology};
use serde_json::json;

use super::{Dice, every_service, parse};
use crate::{Fault, Scenario, Step};

/// The attribute that bars a host from having a primary.
pub const BARRED: &str = "barred";

impl Dice {
    pub(super) fn add_primary_rules(&mut self, scenario: &mut Scenario) {
        let mut has_any = false;
        for service in every_service(scenario).filter(|spec| spec.topology == Topology::Promotable)
        {
            service.placement.primary_rule = parse(json!(format!("not {BARRED}")));
            has_any = true;
        }
        // A switchover is a move, which a hook would be right to refuse for ever.
        let vetoes = |hook: &Hook| hook.command == ["fail"] || hook.command == ["hang"];
        scenario.specs.retain(|spec| !matches!(spec, Spec::Hook(hook) if has_any && vetoes(hook)));
        for _ in (0..2 + self.below(5)).filter(|_| has_any) {
            let at = Span::millis(self.below(scenario.until.0.as_millis() as u32).into());
            let operation = Operation::Attribute {
                host: self.host(),
                lifetime: Lifetime::Forever,
                name: BARRED.into(),
                value: self.chance(70).then(|| "1".into()),
            };
            scenario.script.push(Step::new(at, Fault::Command(operation)));
        }
    }
}
