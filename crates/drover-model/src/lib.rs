//! Specs, observed state, ids and units, and the reading of spec files. No I/O happens here.

mod flaw;
mod group;
mod name;
mod placement;
mod read;
mod resource;
mod schema;
mod spec;
mod state;
mod task;
mod unit;
mod view;
mod wording;
mod write;

pub use flaw::Flaw;
pub use group::*;
pub use name::*;
pub use placement::*;
pub use read::{Diagnostic, Excerpt, Loaded, MAX_FILE_BYTES, Source, load};
pub use resource::*;
pub use spec::*;
pub use state::*;
pub use task::*;
pub use unit::{Amount, Span};
pub use view::*;
pub use wording::{printable, suggest};
pub use write::to_yaml;

/// For `skip_serializing_if`: defaults stay out of exports and the store.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
