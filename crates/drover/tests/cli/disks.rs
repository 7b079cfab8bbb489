//! The inventory and the lights, on files that stand-ins for `lsblk`, `smartctl` and `ledctl` call disks.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::*;

/// Puts a program on the daemons' path. It runs in the site's folder.
pub fn install(site: &Site, name: &str, body: &str) {
    let name = format!("bin/{name}");
    site.write(&name, &format!("#!/bin/sh\ncd {:?} || exit\n{body}\n", site.path("")));
    fs::set_permissions(site.path(&name), Permissions::from_mode(0o755)).unwrap();
}

/// Gives every host the disks `d0`, `d1` and so on, each with what `lsblk` is to say of it.
pub fn shelve(site: &Site, disks: &[Value]) {
    let describe = |(number, keys): (usize, &Value)| {
        let path = site.path(&format!("d{number}"));
        File::create(&path).unwrap().set_len(4 << 20).unwrap();
        let mut disk =
            json!({"name": path, "type": "disk", "size": 4 << 20, "rota": false, "ro": false});
        disk.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        disk
    };
    let devices: Vec<_> = disks.iter().enumerate().map(describe).collect();
    site.write("lsblk.json", &json!({"blockdevices": devices}).to_string());
    install(site, "lsblk", "cat lsblk.json");
    install(site, "ledctl", "echo \"$@\" | sed 's,/.*/,,' >>lights");
    install(
        site,
        "smartctl",
        r#"case "$*" in
*/d0) echo '{"smart_status": {"passed": true}}';;
*/d1) echo '{"smart_status": {"passed": false}}'; exit 8;;
*) echo '{}'; exit 2;;
esac"#,
    );
}

pub fn ids(host: &Host, flags: &str) -> Vec<String> {
    let listing = host.json(&format!("disk ls {flags}"));
    let disks = listing["disks"].as_array().unwrap().iter();
    disks.map(|disk| disk["id"].as_str().unwrap_or("none").to_owned()).collect()
}

#[test]
fn the_inventory_is_cached_filtered_and_says_why_a_disk_is_unavailable() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    shelve(
        &site,
        &[
            json!({"wwn": "0xa", "serial": "A", "vendor": "ATA     ", "model": "Big One", "rota": true, "size": 4u64 << 40}),
            json!({"serial": "B 1", "model": "Quick\u{1b}[2J"}),
            json!({"serial": "C", "mountpoint": "[SWAP]"}),
            json!({"serial": "D", "children": [{"name": "/dev/mapper/m", "type": "mpath", "rota": false, "ro": false}]}),
            json!({"serial": "E", "ro": true}),
            json!({}),
            json!({"serial": "G", "type": "rom"}),
            json!({"serial": "H", "type": "loop"}),
        ],
    );
    let text = h2.ok("disk ls");
    let of_one_host = [
        "wwn-0xa",
        "4.0TiB",
        "hdd",
        "ATA",
        "Big One",
        "good",
        "yes",
        "serial-B_1",
        "no: it is failing",
        "in use as swap",
        "held by the mpath device /dev/mapper/m",
        "read-only",
        "neither a WWN",
    ];
    tells(&text, &[&["\nh1"], &of_one_host[..], &["\nh2"], &of_one_host].concat());
    assert!(!text.contains(['\u{1b}']) && !text.contains("serial-G") && !text.contains("serial-H"));

    let d1 = format!("--path {}", site.path("d1").display());
    for flags in
        "--available, --rotational, --min-size 1TB, --model big, --vendor ata, --health good"
            .split(", ")
    {
        assert_eq!(ids(&h1, &format!("--host h2 {flags}")), ["wwn-0xa"], "{flags}");
    }
    for flags in [
        &d1,
        "--id serial-B_1",
        "--max-size 4MiB --rotational false --available false --health failing",
    ] {
        assert_eq!(ids(&h1, &format!("--host h2 {flags}")), ["serial-B_1"], "{flags}");
    }
    let own: Vec<_> = (0..6).map(|number| site.path(&format!("d{number}"))).collect();
    h1.apply(&format!("{{kind: Host, name: h2, disks: {own:?}}}"));
    for (disk, why) in
        [("d2", "swap"), ("d3", "held"), ("d4", "read-only"), ("d5", "serial number")]
    {
        tells(&h1.exits(3, &format!("disk zap h2 {} --yes", site.path(disk).display())), &[why]);
    }
    for line in [
        "ls --host h9",
        "ls --health odd",
        "zap h2 nothing",
        "zap h9 wwn-0xa",
        "release h1 wwn-0xa",
        "light ident on h1 nothing",
    ] {
        assert_eq!(h1.json_exits(2, &format!("disk {line}"))["error"]["kind"], "bad_input");
    }

    h1.ok("disk ls");
    shelve(&site, &[json!({"wwn": "0xb"})]);
    assert_eq!(ids(&h1, "--available"), ["wwn-0xa", "wwn-0xa"]);
    assert_eq!(ids(&h1, "--refresh"), ["wwn-0xb", "wwn-0xb"]);

    // One disk that both hosts see.
    h1.ok("disk zap h2 wwn-0xb --yes");
    tells(&h1.ok("disk ls --host h1"), &["retired until `drover disk release h2 wwn-0xb`"]);

    h2.power_off();
    tells(&h1.ok("disk ls"), &["wwn-0xb", "warning: the disks of h2 are missing"]);
    assert_eq!(h1.json("disk ls")["missing"], json!({"h2": "cannot reach h2"}));
    h1.exits(1, "disk ls --host h2");
}

#[test]
fn status_warns_for_as_long_as_a_light_is_on() {
    let site = Site::new();
    let h1 = site.found("");
    let _h2 = site.join(2, "agent");
    shelve(&site, &[json!({"wwn": "0xa"})]);
    let light = |words: &str| {
        h1.ok(&format!("disk light {words} h2 wwn-0xa"));
        site.take("lights").join(" ").replace("--listed-only ", "")
    };
    assert_eq!(light("ident on"), "normal=d0 locate=d0");
    assert_eq!(light("fault on"), "normal=d0 locate=d0 failure=d0");
    assert_eq!(light("ident off"), "normal=d0 failure=d0");
    assert_eq!(h1.json("disk ls --host h2")["disks"][0]["lights"], json!(["fault"]));

    install(&site, "ledctl", "echo no enclosure >&2; exit 1");
    tells(&h1.exits(1, "disk light fault off h2 wwn-0xa"), &["no enclosure"]);
    h1.restart_daemon();
    let warning = "a disk's fault light is on until `drover disk light fault off h2 wwn-0xa`";
    until("only the light is warned of", || h1.status()["warnings"] == json!([warning]));

    shelve(&site, &[]);
    assert_eq!(light("fault off"), "");
    assert_eq!(h1.status()["warnings"], json!([]));
}
