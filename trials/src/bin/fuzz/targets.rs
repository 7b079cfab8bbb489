//! The readers, each followed by what the command line does with what it has read.

use drover_core::Key;
use drover_core::placement::Books;
use drover_import::{Imported, cephadm, ganeti, opensvc, pacemaker, valet};
use drover_model::*;
use drover_place::Limit;

pub struct Target {
    pub name: &'static str,
    /// Patterns for its first inputs, from the top of the repository.
    pub seeds: &'static str,
    /// Whether the input was taken.
    pub read: fn(Source) -> bool,
}

pub const ALL: [Target; 8] = [
    Target { name: "specs", seeds: "examples/*.yaml", read: specs },
    Target { name: "words", seeds: "trials/inputs/words/*", read: words },
    Target { name: "cephadm", seeds: "examples/ceph.yaml", read: ceph },
    Target {
        name: "pacemaker",
        seeds: "examples/import/*.xml",
        read: |it| imported(pacemaker::import(&it)),
    },
    Target {
        name: "opensvc",
        seeds: "examples/import/*.conf",
        read: |it| imported(opensvc::import(&[it], &[])),
    },
    Target {
        name: "ganeti",
        seeds: "examples/import/*.data",
        read: |it| imported(ganeti::import(&it)),
    },
    Target { name: "iallocator", seeds: "trials/inputs/iallocator/*", read: allocate },
    Target { name: "valet", seeds: "examples/import/*.yaml", read: heat },
];

fn specs(source: Source) -> bool {
    let Ok(loaded) =
        load(&[source]).inspect_err(|all| all.iter().for_each(|it| _ = it.to_string()))
    else {
        return false;
    };
    let written = Source { name: "written".into(), bytes: to_yaml(&loaded.specs).into() };
    assert_eq!(load(&[written]).map(|it| it.specs).as_ref().ok(), Some(&loaded.specs));
    place(loaded.specs)
}

fn place(specs: Vec<Spec>) -> bool {
    let specs: Specs = specs.into_iter().collect();
    if specs.flaws().is_empty()
        && let Ok(mut books) = Books::of_files(specs)
    {
        _ = books.place_partly(Limit { work: 10_000, stop: None, threads: 1 });
    }
    true
}

fn imported(result: Result<Imported, Error>) -> bool {
    result.is_ok_and(|it| place(it.specs))
}

fn ceph(source: Source) -> bool {
    let mut documents = cephadm::Documents::default();
    load_with(&[source], &mut documents).is_ok() && imported(drover_ceph::import(documents))
}

fn allocate(source: Source) -> bool {
    let dump = include_bytes!("../../../../examples/import/ganeti.data");
    let dump = Source { name: "dump".into(), bytes: dump.into() };
    let is_whole = String::from_utf8_lossy(&source.bytes).contains("nodegroups");
    let options = ganeti::Options { keeps_redundancy: true, is_lenient: false };
    ganeti::answer(&source, (!is_whole).then_some(&dump), options).is_ok()
}

fn heat(source: Source) -> bool {
    let nested = |_: &str, name: &str| {
        let bytes = include_bytes!("../../../../examples/import/pair.yaml").into();
        Ok(Source { name: name.into(), bytes })
    };
    imported(valet::import(&[source], &[], &nested))
}

/// What is typed on a command line, printed by an agent or found in a key.
fn words(source: Source) -> bool {
    let read = |line: &str| {
        [
            line.parse::<Span>().is_ok(),
            line.parse::<Amount>().is_ok(),
            line.parse::<Lock>().is_ok(),
            line.parse::<Dependency>().is_ok(),
            line.parse::<InstanceId>().is_ok(),
            line.parse::<SpecId>().is_ok(),
            line.parse::<Cron>().is_ok(),
            parse_score(line).is_some(),
            Key::parse(line).is_some(),
        ]
    };
    String::from_utf8_lossy(&source.bytes).lines().flat_map(read).filter(|it| *it).count() > 0
}
