//! Answers `capacity`: how many more instances of each size would fit.

use drover_model::{Amounts, Error, ErrorKind, Labels, Size, SizeName, Specs};
use drover_place::Limit;

use crate::schedule::{Allocations, Capacity, survival};

/// Counts for the named sizes and for `needs`, or with neither for every Size spec. `survive`
/// defaults to the cluster's setting.
pub fn capacities(
    allocations: &Allocations,
    names: &[SizeName],
    needs: Amounts,
    survive: Option<&str>,
    limit: Limit<'_>,
) -> Result<Vec<Capacity>, Error> {
    let specs = allocations.specs();
    let survive = survive.or(specs.cluster.placement.survive.as_deref());
    let mut answers = Vec::new();
    for size in sizes_meant(specs, names, needs)? {
        answers.extend(survival::capacity(allocations, &size, survive, limit)?);
    }
    Ok(answers)
}

fn sizes_meant(specs: &Specs, names: &[SizeName], needs: Amounts) -> Result<Vec<Size>, Error> {
    let named = names.iter().map(|name| {
        let unknown =
            || Error::not_found("size", name.as_str(), specs.sizes.keys().map(AsRef::as_ref));
        specs.sizes.get(name).cloned().ok_or_else(|| unknown().or_see("drover capacity"))
    });
    let mut sizes = named.collect::<Result<Vec<_>, _>>()?;
    if !needs.is_empty() {
        let name = "given".parse().map_err(|why| ErrorKind::Failed.because(why))?;
        sizes.push(Size { name, needs, labels: Labels::new() });
    } else if sizes.is_empty() {
        sizes.extend(
            specs.sizes.values().filter(|size| size.needs.values().any(|need| need.0 > 0)).cloned(),
        );
    }
    let none = ErrorKind::BadInput
        .because("there is no Size spec")
        .help("add one, or say `--needs cpu=2,memory=4GiB`");
    Some(sizes).filter(|sizes| !sizes.is_empty()).ok_or(none)
}
