//! Specs, observed state, ids and units, and the reading of spec files. No I/O happens here.

mod access;
mod adoption;
mod attribute;
mod checkup;
mod code;
mod counter;
mod diff;
mod disk;
mod doctor;
mod driver;
mod endpoint;
mod error;
mod event;
mod fence;
mod fleet;
mod group;
mod hook;
mod host_check;
mod host_names;
mod host_rule;
mod host_task;
mod incident;
mod inventory;
mod job;
mod likeness;
mod lock;
mod mask;
mod mirror;
mod name;
mod oidc;
mod operation;
mod placement;
mod procedure;
mod read;
mod reason;
mod rename;
mod render;
mod replication;
mod resource;
mod rollout;
mod schema;
mod service;
mod shared;
mod shared_map;
mod snapshot;
mod spec;
mod state;
mod step;
mod submission;
mod task;
mod text;
mod unit;
mod usage;
mod validate;
mod value;
mod view;
mod volume;
mod window;
mod wording;
mod write;

pub use adoption::*;
pub use attribute::*;
pub use checkup::*;
pub use counter::{Epoch, Incarnation, ProbeRound, Serial};
pub use diff::FieldChange;
pub use disk::*;
pub use doctor::*;
pub use driver::*;
pub use endpoint::*;
pub use error::{Error, ErrorCode, ErrorKind};
pub use event::{Event, EventKind};
pub use fence::*;
pub use fleet::*;
pub use group::*;
pub use hook::*;
pub use host_check::*;
pub use host_names::HostNames;
pub use host_rule::HostRule;
pub use inventory::*;
pub use job::*;
pub use likeness::Likeness;
pub use lock::*;
pub use mask::{CUT, Mask};
pub use mirror::*;
pub use name::*;
pub use oidc::{Oidc, is_private_url};
pub use operation::*;
pub use placement::*;
pub use procedure::*;
pub use read::{
    Diagnostic, Dialect, Excerpt, Foreign, Loaded, MAX_FILE_BYTES, Source, Variables,
    escape_variables, load, load_foreign, load_with,
};
pub use reason::ReasonCode;
pub use replication::*;
pub use resource::*;
pub use rollout::*;
pub use service::*;
pub use shared::{Shareable, Shared, share_needs};
pub use shared_map::SharedMap;
pub use snapshot::*;
pub use spec::*;
pub use state::*;
pub use step::*;
pub use submission::*;
pub use validate::ValidationError;

pub use access::{Access, Rights, RightsFlaw};
pub use host_task::*;
pub use incident::*;
pub use schema::{Time, spec_schema};
pub use task::*;
pub use text::Text;
pub use unit::{Amount, Span};
pub use usage::*;
pub use value::*;
pub use view::*;
pub use volume::*;
pub use window::Window;
pub use wording::{printable, suggest};
pub use write::{to_yaml, value_to_yaml};

/// For `skip_serializing_if`: defaults stay out of exports and the store.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
