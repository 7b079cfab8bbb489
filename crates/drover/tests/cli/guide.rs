//! Follows docs/three-tiers.md to the letter.

use std::fs;
use std::process::Command;

use rustix::process::{Signal, geteuid};

use crate::harness::*;
use crate::manual::{examples, shows, squeezed};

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

    for (line, shown) in examples(include_str!("../../../../docs/three-tiers.md")) {
        if line.contains("purge") {
            assert!(
                shop.join("h2/db-installed").exists()
                    && shop.join("nas").read_dir().unwrap().count() == 1
            );
        } else if line.contains("logs") {
            until(line, || {
                squeezed(&shell(line).exits(0)).contains(&squeezed(shown.lines().last().unwrap()))
            });
        }
        shows(&shell(line).exits(0), shown);
    }
    assert_eq!(host.status()["services"].as_array().unwrap().len(), 0);
    assert!(!shop.join("h1/db-installed").exists() && !shop.join("h2/db-installed").exists());
    assert_eq!(shop.join("nas").read_dir().unwrap().count(), 0);
    run.signal(Signal::INT);
    run.exits(0);
}
