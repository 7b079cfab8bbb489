//! The spec reader, the checks and the writer, through the crate's public interface.

mod accepted;
mod changes;
mod drivers;
mod limits;
mod refused;
mod round_trip;
mod values;

use drover_model::{Diagnostic, Loaded, Source, Specs, load};

fn read(bytes: impl Into<Vec<u8>>) -> Result<Loaded, Vec<Diagnostic>> {
    load(&[Source { name: "specs.yaml".to_owned(), bytes: bytes.into() }])
}

/// All that an operator would be told, if these were the cluster's only specs.
fn check(bytes: impl Into<Vec<u8>>) -> String {
    let diagnostics = match read(bytes) {
        Err(diagnostics) => diagnostics,
        Ok(loaded) => {
            let mut specs = Specs::default();
            loaded.specs.iter().for_each(|spec| specs.insert(spec.clone()));
            specs
                .validation_errors()
                .iter()
                .map(|validation_error| loaded.locate(validation_error).expect("it was loaded"))
                .collect()
        }
    };
    diagnostics.iter().map(|diagnostic| format!("{diagnostic}\n")).collect()
}

/// The same cases on every run.
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
