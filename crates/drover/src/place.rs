//! `place`: asks the solver where the services in some files would go.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use drover_core::offline::{self, Placement};
use drover_model::{ErrorKind, Span, Specs, listed};
use drover_place::Limit;

use crate::files;
use crate::out::{Failure, Out, cell, table};

static TIME_IS_UP: AtomicBool = AtomicBool::new(false);

pub fn place(out: Out, paths: &[PathBuf], time_limit: Span) -> Result<(), Failure> {
    std::thread::spawn(move || {
        std::thread::sleep(time_limit.0);
        TIME_IS_UP.store(true, Ordering::Relaxed);
    });
    let (mut loaded, mut specs) = (files::load(paths)?, Specs::default());
    loaded.specs.drain(..).for_each(|spec| specs.insert(spec));
    let limit = Limit { work: u64::MAX, stop: Some(&TIME_IS_UP) };
    let placement =
        offline::place(&specs, limit).map_err(|error| files::locate(&loaded, error.into()))?;
    out.show(&placement, || text(&placement));
    // Exiting here also spares freeing a fleet's worth of specs one by one.
    std::process::exit(if placement.placed { 0 } else { ErrorKind::Refused as i32 })
}

fn text(placement: &Placement) -> String {
    match &placement.refusal {
        Some(refusal) if refusal.proved => format!("Impossible: {}.\n", refusal.reason),
        Some(refusal) => format!("Not placed: {}. Try a longer --time-limit.\n", refusal.reason),
        None => {
            let rows = placement
                .assignments
                .iter()
                .flatten()
                .map(|(service, hosts)| [cell(service), cell(listed(hosts))]);
            table(["SERVICE", "HOSTS"], rows)
        }
    }
}
