//! Each crate and each module keeps to the place that docs/architecture.md gives it.

use std::fs;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const PURE: usize = 5;
/// The libraries that those may use.
const PURE_LIBRARIES: &str = "derive_more dyn-clone encoding_rs glob granit-parser imbl ipnet jiff minijinja \
    oorandom petgraph regex-lite roxmltree rustc-hash schemars serde serde_json shlex smallvec smol_str \
    strsim wide similar";
const IMPURE: &str = "fs:: File::open File::create std::io std::env std::process TcpStream \
    TcpListener UdpSocket ToSocketAddrs Instant:: SystemTime ::now() sleep( print! println! \
    glob::glob .exists() .is_dir() .is_file()";

fn crates() -> Vec<String> {
    let page = fs::read_to_string(format!("{ROOT}/docs/architecture.md")).unwrap();
    let names = page.lines().filter_map(|line| line.strip_prefix("| `drover")?.split_once('`'));
    names.map(|(rest, _)| format!("drover{rest}")).collect()
}

fn dependencies(name: &str) -> Vec<String> {
    let manifest = fs::read_to_string(format!("{ROOT}/crates/{name}/Cargo.toml")).unwrap();
    let lines = manifest.lines().skip_while(|line| *line != "[dependencies]").skip(1);
    let lines = lines.take_while(|text| !text.starts_with('['));
    let names = lines.filter(|text| text.starts_with(char::is_alphabetic));
    names.map(|text| text.split([' ', '.']).take(1).collect()).collect()
}

#[test]
fn a_crate_uses_only_those_above_it() {
    let crates = crates();
    assert_eq!(crates.len(), fs::read_dir(format!("{ROOT}/crates")).unwrap().count());
    for (rank, name) in crates.iter().enumerate() {
        for used in dependencies(name) {
            let is_library = !crates.contains(&used)
                && (rank >= PURE || PURE_LIBRARIES.split(' ').any(|part| part == used));
            assert!(is_library || crates[..rank].contains(&used), "{name} uses {used}");
        }
    }
}

#[test]
fn the_pure_crates_do_no_input_or_output() {
    let mut read = 0;
    for name in &crates()[..PURE] {
        for path in glob::glob(&format!("{ROOT}/crates/{name}/src/**/*.rs")).unwrap().flatten() {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            for line in code.lines().filter(|line| !line.trim().starts_with("//")) {
                let is_at_word = |(at, word): (usize, &str)| {
                    !((word.starts_with(char::is_uppercase) || word == "fs::")
                        && line[..at].ends_with(char::is_alphabetic))
                };
                let found = IMPURE
                    .split(' ')
                    .flat_map(|part| line.match_indices(part))
                    .find(|entry| is_at_word(*entry));
                assert_eq!(found, None, "{}: {line}", path.display());
            }
            read += 1;
        }
    }
    assert!(read > 100, "only {read} files were found");
}

/// The modules that the page lists for a crate, in its order.
fn modules(short_name: &str) -> Vec<String> {
    let page = fs::read_to_string(format!("{ROOT}/docs/architecture.md")).unwrap();
    let row = format!("| `{short_name}/");
    let names = page.lines().filter_map(|line| line.strip_prefix(&row)?.split_once('`'));
    names.map(|(name, _)| name.to_owned()).collect()
}

/// Each source file of a crate, but for its root and its tests, with the module that holds it.
fn sources(short_name: &str) -> Vec<(String, String)> {
    let folder = format!("{ROOT}/crates/drover-{short_name}/src/");
    let paths = glob::glob(&format!("{folder}**/*.rs")).unwrap().flatten();
    let source = |path: std::path::PathBuf| {
        let inside = path.to_str().unwrap().split_once("/src/").unwrap().1;
        let module = inside.split(['/', '.']).next().unwrap().to_owned();
        (module, fs::read_to_string(&path).unwrap())
    };
    paths.map(source).filter(|(module, _)| module != "lib" && module != "tests").collect()
}

/// The name that follows each `opening`.
fn names_after<'a>(text: &'a str, opening: &'a str) -> impl Iterator<Item = &'a str> {
    let is_end = |character: char| !character.is_alphanumeric() && character != '_';
    text.split(opening).skip(1).filter_map(move |rest| rest.split(is_end).next())
}

#[test]
fn a_module_imports_only_those_above_it() {
    for short_name in ["core", "daemon", "ceph"] {
        let order = modules(short_name);
        let rank = |module: &str| order.iter().position(|listed| listed == module);
        let sources = sources(short_name);
        assert!(sources.len() >= order.len());
        for (module, text) in sources {
            assert!(rank(&module).is_some(), "the page does not list {short_name}/{module}");
            // What the root exports, and a list in braces, would hide where a name comes from.
            for used in names_after(&text, "crate::").chain(names_after(&text, "super::super::")) {
                let is_above = rank(used).is_some() && rank(used) <= rank(&module);
                assert!(is_above, "{short_name}/{module} uses crate::{used}");
            }
        }
    }
}

#[test]
fn the_methods_of_a_type_in_the_core_or_the_daemon_stay_in_its_module() {
    for short_name in ["core", "daemon"] {
        let sources = sources(short_name);
        for (module, text) in &sources {
            let inherent =
                text.lines().filter(|line| line.starts_with("impl") && !line.contains(" for "));
            for line in inherent {
                let subject = line.strip_prefix("impl ").or_else(|| Some(line.split_once("> ")?.1));
                let name = subject.unwrap().split(['<', ' ']).next().unwrap();
                let is_defined =
                    sources.iter().filter(|(other, _)| other == module).any(|(_, text)| {
                        names_after(text, "struct ")
                            .chain(names_after(text, "enum "))
                            .any(|found| found == name)
                    });
                assert!(is_defined, "{short_name}/{module} has `{line}`");
            }
        }
    }
}
