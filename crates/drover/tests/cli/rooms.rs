//! Each crate keeps to the place that docs/architecture.md gives it.

use std::fs;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const PURE: usize = 5;
/// The libraries that those may use.
const PURE_LIBRARIES: &str = "derive_more encoding_rs glob granit-parser ipnet jiff oorandom regex-lite \
    roxmltree rustc-hash schemars serde serde_json shlex smol_str strsim wide";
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
                    !(word.starts_with(char::is_uppercase)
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
