//! The small service that the tests break, under the overlap check from before it starts.

use drover_lab::{Claim, Cluster, Lab, OverlapCheck, Postgres, Stamps};

pub const ADDRESS: Claim = Claim::Address(Postgres::ADDRESS);

/// Starts `stamp` behind a floating address. It has no disk, so an overlap harms nothing.
pub fn start_stamp(lab: &Lab, cluster: &Cluster, more_keys: &str) -> OverlapCheck {
    let overlap = OverlapCheck::start(lab, &[ADDRESS]);
    let address = format!("  - {{name: address, ip: {{address: {}/24}}}}", Postgres::ADDRESS);
    cluster.apply(&format!("{}{address}\n{more_keys}", Stamps::service()));
    overlap
}
