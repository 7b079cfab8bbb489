//! The small services that the tests break.

use drover_lab::{Claim, Cluster, Lab, OverlapCheck, Postgres, Stamps};

pub const ADDRESS: Claim = Claim::Address(Postgres::ADDRESS);

/// The Config `web`, for an nginx of one process that answers every request.
pub const NGINX_CONFIG: &str = "kind: Config
name: web
data:
  nginx.conf: |
    daemon off; master_process off; pid /run/web.pid; error_log stderr; events {}
    http { access_log off; server { listen 80; return 200 up; } }";

/// Starts `stamp` behind a floating address. It has no disk, so an overlap harms nothing.
pub fn start_stamp(lab: &Lab, cluster: &Cluster, more_keys: &str) -> OverlapCheck {
    let overlap = OverlapCheck::start(lab, &[ADDRESS]);
    let address = format!("  - {{name: address, ip: {{address: {}/24}}}}", Postgres::ADDRESS);
    cluster.apply(&format!("{}{address}\n{more_keys}", Stamps::service()));
    overlap
}
