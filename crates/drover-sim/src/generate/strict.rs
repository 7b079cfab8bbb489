//! Makes every service of a scenario that has rules `strict`, in all of its revisions.

use super::every_service;
use crate::Scenario;

pub(super) fn tighten(scenario: &mut Scenario) {
    for service in every_service(scenario) {
        let rules = &service.placement;
        service.strict = rules.primary_rule.is_some()
            || !(service.after.is_empty() && rules.requires.is_empty() && rules.avoids.is_empty());
    }
}
