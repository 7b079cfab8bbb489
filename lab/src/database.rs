//! The example's PostgreSQL, with a client that commits all the while, under the overlap check
//! from before it starts.

use crate::{Cluster, Host, Lab, Ledger, OverlapCheck, Postgres};

pub struct Database {
    pub(crate) ledger: Ledger,
    pub(crate) overlap: OverlapCheck,
    _postgres: Postgres,
}

impl Database {
    pub fn start(lab: &Lab, cluster: &Cluster, specs: &str) -> Self {
        Self::start_by(lab, || cluster.apply(specs))
    }

    pub fn start_by(lab: &Lab, start: impl FnOnce()) -> Self {
        let postgres = Postgres::prepare(lab);
        let overlap = OverlapCheck::start(lab, &Postgres::CLAIMS);
        start();
        Self { ledger: Ledger::start(), overlap, _postgres: postgres }
    }

    #[track_caller]
    pub fn wait_for_commits(&self) {
        self.ledger.wait_for_commits();
    }

    /// It takes commits, has every row that it ever acknowledged, and was never on two hosts.
    #[track_caller]
    pub fn assert_sound(&self, past_holders: &[&Host]) {
        self.wait_for_commits();
        assert_eq!(self.ledger.lost_rows(), [0; 0], "acknowledged rows were lost");
        self.overlap.assert_none(past_holders);
    }
}
