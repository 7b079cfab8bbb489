//! Follows docs/three-tiers.md to the letter.

use std::fs;
use std::process::Command;

use rustix::process::{Signal, geteuid};

use crate::harness::*;

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_three_tier_guide() {
    let site = Site::new();
    let host = site.host("state");
    let shop = site.path("shop");
    let specs = include_str!("../../../../examples/shop.yaml");
    site.write("shop.yaml", &specs.replace("/tmp/shop", shop.to_str().unwrap()));
    fs::create_dir_all(shop.join("nas")).unwrap();
    let shell = |line: &str| {
        let mut command = Command::new("sh");
        let line = line.replace("drover ", concat!("'", env!("CARGO_BIN_EXE_drover"), "' "));
        command.args(["-c", &line]).current_dir(site.path("")).env("DROVER_DIR", &host.dir);
        Running::new(command, "")
    };
    // Root would mount the volume, which must not reach the machine's own mounts.
    let apart = if geteuid().is_root() { "unshare --mount" } else { "" };
    let mut run = shell(&format!("exec {apart} drover run shop.yaml --hosts 3"));
    run.until_it_prints("shop/db is up on h1");

    let blocks = include_str!("../../../../docs/three-tiers.md").split("```console").skip(1);
    let examples =
        blocks.flat_map(|block| block.split("```").next().unwrap().split("\n$ ").skip(1));
    for example in examples {
        let (line, shown) = example.split_once('\n').unwrap_or((example, ""));
        let shown: Vec<_> = shown.lines().map(squeezed).collect();
        if line.contains("purge") {
            assert!(
                shop.join("h2/db-installed").exists()
                    && shop.join("nas").read_dir().unwrap().count() == 1
            );
        } else if line.contains("logs") {
            until(line, || squeezed(&shell(line).exits(0)).contains(shown.last().unwrap()));
        }
        tells(
            &squeezed(&shell(line).exits(0)),
            &shown.iter().map(String::as_str).collect::<Vec<_>>(),
        );
    }
    assert_eq!(host.status()["services"].as_array().unwrap().len(), 0);
    assert!(!shop.join("h1/db-installed").exists() && !shop.join("h2/db-installed").exists());
    assert_eq!(shop.join("nas").read_dir().unwrap().count(), 0);
    run.signal(Signal::INT);
    run.exits(0);
}
