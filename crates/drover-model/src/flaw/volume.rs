//! Checks of Pool and Volume specs, and of the claims on them.

use super::{Flaw, Report};
use crate::{Pool, Specs, Volume};

pub(super) fn check_pool(_pool: &Pool, _report: &mut Report) {}

pub(super) fn check_volume(_volume: &Volume, _report: &mut Report) {}

pub(super) fn check_claims(_specs: &Specs) -> Vec<Flaw> {
    Vec::new()
}
