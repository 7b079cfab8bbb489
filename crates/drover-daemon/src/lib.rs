//! Runs the core against a real store, network and host.
