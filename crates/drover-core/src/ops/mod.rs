//! Plans what a person or a program asks for. A plan changes nothing: a job carries it out.
//!
//! `request::plan` is the entry point. A dry run prints the same plan that the job would get.

mod adopt;
mod apply;
mod apply_effects;
mod apply_steps;
mod attributes;
mod catch_up;
mod cluster;
mod delete;
mod disks;
mod disruption;
mod edit;
mod fence;
mod formats;
mod freeze;
mod hosts;
mod inventory;
mod join;
mod locks;
mod machines;
pub(crate) mod mirrors;
mod moves;
mod owners;
mod plan;
mod procedure;
pub(crate) mod rename;
mod request;
mod reseed;
pub(crate) mod revisions;
mod rollback;
mod rolling;
mod safeguards;
mod services;
mod upgrade;
mod volumes;

pub use apply::Revised;
pub use attributes::revised;
pub use catch_up::{CATCH_UP, catches_up, may_be_passed};
pub use disruption::{indispensable, refusal_to_spare};
pub use edit::Edit;
pub use formats::ensure_readable;
pub use plan::{LONGEST_REASON, Plan, PlanContext, find_service, refused, refused_whole};
pub use request::plan;
pub use rolling::obstacle;
pub use safeguards::unmet;
pub use services::{is_aborted_with, is_asked, is_kept_running, parents_first};
pub use upgrade::ensure_no_upgrade;
