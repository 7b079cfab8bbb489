//! Reads other tools' files. No I/O happens here.

pub mod cephadm;
