//! Placement search over plain numbers, and its verifier.
