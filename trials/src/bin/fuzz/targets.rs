//! The readers, each followed by what the command line does with what it has read.

use drover_core::{Down, Key, Roster, Up};
use drover_daemon::readers::{
    Codec, JoinToken, Sealer, etcd_version, from_json, not_after, read_frame, to_text,
};
use drover_daemon::{Backup, HostFile, StateDir};
use drover_host::Reference;
use drover_host::readers::{CheckUrl, Mount, Process, ProcessId};
use drover_host::ssh::Destination;
use drover_import::{Imported, cephadm, ganeti, opensvc, pacemaker, patroni, valet};
use drover_model::{
    Amount, Cron, Dependency, Error, InstanceId, Lock, Source, Span, Spec, SpecId, Specs, load,
    load_foreign, parse_score, to_yaml,
};
use drover_place::Limit;

use drover_core::schedule::placement;

/// The secrets key of the inputs.
const KEY: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

pub struct Target {
    pub name: &'static str,
    /// Patterns for its first inputs, from the top of the repository.
    pub seeds: &'static str,
    /// Whether the input was taken.
    pub read: fn(Source) -> bool,
}

pub const ALL: &[Target] = &[
    Target { name: "specs", seeds: "examples/*.yaml", read: specs },
    Target { name: "words", seeds: "trials/inputs/words/*", read: words },
    Target { name: "system", seeds: "trials/inputs/system/*", read: system },
    Target { name: "cephadm", seeds: "examples/ceph.yaml", read: ceph },
    Target {
        name: "pacemaker",
        seeds: "examples/import/*.xml",
        read: |source| imported(pacemaker::import(&source, jiff::civil::date(2025, 1, 1))),
    },
    Target {
        name: "opensvc",
        seeds: "examples/import/*.conf",
        read: |source| imported(opensvc::import(&[source], &[])),
    },
    Target {
        name: "patroni",
        seeds: "examples/import/patroni.yml",
        read: |source| imported(patroni::import(&[source])),
    },
    Target {
        name: "ganeti",
        seeds: "examples/import/*.data",
        read: |source| imported(ganeti::import(&source)),
    },
    Target { name: "iallocator", seeds: "trials/inputs/iallocator/*", read: allocate },
    Target { name: "valet", seeds: "examples/import/*.yaml", read: heat },
    Target { name: "tokens", seeds: "trials/inputs/tokens/*", read: token },
    Target { name: "state", seeds: "trials/inputs/state/*", read: state },
    Target { name: "records", seeds: "trials/inputs/records/*", read: record },
    Target { name: "backups", seeds: "trials/inputs/backups/*", read: backup },
    Target { name: "frames", seeds: "trials/inputs/frames/*", read: frame },
    Target { name: "certificates", seeds: "trials/inputs/certificates/*", read: certificate },
];

fn specs(source: Source) -> bool {
    let Ok(loaded) = load(&[source])
        .inspect_err(|all| all.iter().for_each(|diagnostic| _ = diagnostic.to_string()))
    else {
        return false;
    };
    let written = Source { name: "written".into(), bytes: to_yaml(&loaded.specs).into() };
    assert_eq!(load(&[written]).map(|loaded| loaded.specs).as_ref().ok(), Some(&loaded.specs));
    place(loaded.specs)
}

fn place(specs: Vec<Spec>) -> bool {
    let specs: Specs = specs.into_iter().collect();
    if specs.validation_errors().is_empty()
        && let Ok(mut allocations) = placement::of_files(specs)
    {
        _ = placement::place_partly(
            &mut allocations,
            Limit { work: 10_000, stop: None, threads: 1 },
        );
    }
    true
}

fn imported(result: Result<Imported, Error>) -> bool {
    result.is_ok_and(|imported| place(imported.specs))
}

fn ceph(source: Source) -> bool {
    let mut documents = cephadm::Documents::default();
    load_foreign(&[source], &mut documents).is_ok() && imported(drover_ceph::import(documents))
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

/// Every line goes to every reader, even after one has taken it.
fn by_line<const N: usize>(source: &Source, read: impl Fn(&str) -> [bool; N]) -> bool {
    String::from_utf8_lossy(&source.bytes).lines().flat_map(read).filter(|is_read| *is_read).count()
        > 0
}

/// What is typed on a command line, printed by an agent or found in a key.
fn words(source: Source) -> bool {
    by_line(&source, |line| {
        [
            line.parse::<Span>().is_ok(),
            line.parse::<Amount>().is_ok(),
            line.parse::<Lock>().is_ok(),
            line.parse::<Dependency>().is_ok(),
            line.parse::<InstanceId>().is_ok(),
            line.parse::<SpecId>().is_ok(),
            line.parse::<Cron>()
                .map(|cron| {
                    cron.matches_in(
                        30_000_000,
                        &drover_model::time_zone(Some("Europe/Berlin")).unwrap(),
                    )
                })
                .is_ok(),
            line.parse::<Destination>().is_ok(),
            CheckUrl::parse(line).map(|check_url| check_url.address()).is_some(),
            Reference::of(line).digest.is_some(),
            parse_score(line).is_some(),
            Key::parse(line).is_some(),
        ]
    })
}

/// What the kernel, etcd and Ceph print.
fn system(source: Source) -> bool {
    by_line(&source, |line| {
        [
            Mount::parse(line.as_bytes()).map(|mount| mount.to_string()).is_some(),
            Process::parse(line.as_bytes()).is_some(),
            ProcessId::parse(line).is_some(),
            etcd_version(line).is_some(),
            drover_ceph::parse_version(line).is_ok(),
        ]
    })
}

/// The input is what the token encodes, since a changed token would seldom be decoded.
fn token(source: Source) -> bool {
    _ = JoinToken::decode(&String::from_utf8_lossy(&source.bytes));
    let read = JoinToken::decode(&format!("drover1.{}", to_text(&source.bytes)));
    read.map(|join_token| assert!(JoinToken::decode(&join_token.encode()).is_ok())).is_ok()
}

fn state(source: Source) -> bool {
    let text = String::from_utf8_lossy(&source.bytes);
    from_json::<HostFile>(&text).map(|host_file| host_file.peer.sockets().count()).is_ok()
        | from_json::<Roster>(&text).map(|roster| roster.beat()).is_ok()
}

/// Each line is a key of the store, a space and its value.
fn record(source: Source) -> bool {
    let codec = Codec(Sealer::new(KEY).unwrap());
    let read = |line: &str| {
        let (key, value) = line.split_once(' ')?;
        let key = Key::parse(key)?;
        let record = codec.decode(&key, value.as_bytes()).ok()?;
        assert_eq!(codec.decode(&key, &codec.encode(&key, &record).unwrap()), Ok(record));
        Some(())
    };
    String::from_utf8_lossy(&source.bytes).lines().filter_map(read).count() > 0
}

/// The input is a header, and then the contents before they are sealed.
fn backup(source: Source) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let home = StateDir { dir: folder.path().into(), boot: None };
    let text = String::from_utf8_lossy(&source.bytes);
    let (header, contents) = text.split_once('\n').unwrap_or((&text, ""));
    let sealed = Sealer::new(KEY).unwrap().seal("drover backup", contents.into());
    let header = header.replace("DIGEST", &drover_api::tls::digest(sealed.as_bytes()));
    std::fs::write(home.path("key"), KEY).unwrap();
    std::fs::write(home.path("backup"), format!("{header}\n{sealed}\n")).unwrap();
    Backup::read(&home, &home.path("backup"), Some(&home.path("key"))).is_ok()
}

/// The input is a frame's format, a space and its body.
fn frame(source: Source) -> bool {
    let Some(([format, _], body)) = source.bytes.split_first_chunk() else { return false };
    let frame = [&[format & 15][..], &(body.len() as u32).to_be_bytes(), body].concat();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        _ = read_frame::<Up>(&mut &source.bytes[..]).await;
        read_frame::<Up>(&mut &frame[..]).await.is_ok()
            | read_frame::<Down>(&mut &frame[..]).await.is_ok()
    })
}

/// The input has a number for each byte of DER.
fn certificate(source: Source) -> bool {
    let text = String::from_utf8_lossy(&source.bytes);
    not_after(&Vec::from_iter(text.split_whitespace().flat_map(str::parse::<u8>))).is_some()
}
