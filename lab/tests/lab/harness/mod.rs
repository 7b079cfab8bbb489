//! The lab's own faults, devices and checks, driven by hand. The other tests trust them.

mod devices;
mod hosts;
mod overlap;
mod postgres;
