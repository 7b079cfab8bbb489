//! Specs, observed state, ids and units, and the reading of spec files. No I/O happens here.

mod name;
mod resource;
mod spec;
mod task;
mod unit;

pub use name::*;
pub use resource::*;
pub use spec::*;
pub use task::*;
pub use unit::{Amount, Span};

/// For `skip_serializing_if`: defaults stay out of exports and the store.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
