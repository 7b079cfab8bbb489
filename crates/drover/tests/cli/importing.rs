//! `import` and `iallocator`, on the files of examples/import.

use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use crate::harness::*;

const FILES: [(&str, &str); 4] = [
    ("pacemaker", "replicated.xml"),
    ("opensvc", "shop.conf"),
    ("ganeti", "ganeti.data"),
    ("valet", "stack.yaml"),
];

fn site() -> Site {
    let site = Site::new();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/import"))
        .unwrap()
        .map(Result::unwrap)
    {
        std::fs::copy(file.path(), site.path(file.file_name().to_str().unwrap())).unwrap();
    }
    site
}

/// Writes the specs to `out.yaml`, and gives them with the notes.
fn import(site: &Site, words: &str) -> Value {
    let mut running = site.host("none").spawn(&format!("import {words}"));
    running.exits(0);
    site.write("out.yaml", &running.stdout());
    site.host("none").json(&format!("import {words}"))
}

#[track_caller]
fn spec<'a>(imported: &'a Value, name: &str) -> &'a Value {
    imported["specs"].as_array().unwrap().iter().find(|value| value["name"] == name).unwrap()
}

#[track_caller]
fn noted(imported: &Value, line: usize, part: &str) {
    let is_it =
        |value: &Value| value["line"] == line && value["text"].as_str().unwrap().contains(part);
    assert!(imported["notes"].as_array().unwrap().iter().any(is_it), "{}", imported["notes"]);
}

#[test]
fn a_cib_is_placed_as_pacemaker_would() {
    let site = site();
    let cib = import(&site, "pacemaker replicated.xml");
    let user = site.host("none");
    let placed = user.json_exits(3, "place --partial -f out.yaml");
    let hosts = json!({"cache": ["ash", "elm"], "report": ["ash"], "store": ["elm", "ash"]});
    assert_eq!(placed["assignments"], hosts);
    assert_eq!(placed["reasons"]["mail"], "it waits for ticket-site");
    assert_eq!(placed["roles"], json!({"store": ["primary", "replica"]}));
    assert_eq!(spec(&cib, "store")["resources"][1]["role"], "primary");
    assert_eq!(spec(&cib, "report")["resources"][0]["ocf"]["instance"], "report");
    assert_eq!(spec(&cib, "report")["outlives"], json!(["cache"]));
    let outlets = &spec(&cib, "ash")["fence"][0]["all"];
    assert_eq!(outlets[1]["params"], json!({"passwd": {"secret": "strip/passwd"}, "plug": "2"}));
    assert_eq!(spec(&cib, "strip")["data"]["passwd"], "s3same & more");
    noted(&cib, 7, "batch-limit");
    noted(&cib, 49, "ticket-site");
    tells(&user.exits(3, "import pacemaker replicated.xml --strict"), &["replicated.xml:7:"]);
}

/// Imports a CIB of the nodes `ash` and `elm`, with the option on line 2 and the device on line 4.
fn import_fencing(watchdog_wait: &str, agent: &str, params: &[(&str, &str)]) -> Value {
    let pair = |(name, value): &(&str, &str)| format!(r#"<nvpair name="{name}" value="{value}"/>"#);
    let option = pair(&("stonith-watchdog-timeout", watchdog_wait));
    let params: String = params.iter().map(pair).collect();
    let cib = format!(
        r#"<cib><configuration>
        <crm_config><cluster_property_set>{option}</cluster_property_set></crm_config>
        <nodes><node id="1" uname="ash"/><node id="2" uname="elm"/></nodes>
        <resources><primitive id="f" class="stonith" type="{agent}"><instance_attributes>{params}
        </instance_attributes></primitive></resources></configuration></cib>"#
    );
    let site = site();
    site.write("cib.xml", &cib);
    let imported = import(&site, "pacemaker cib.xml");
    site.host("none").exits(0, "validate -f out.yaml");
    imported
}

#[test]
fn fencing_through_storage_keeps_its_meaning() {
    let fence = |cib: &Value, host| spec(cib, host)["fence"].clone();
    let scsi = import_fencing("0", "fence_scsi", &[("devices", "/dev/a")]);
    let [ash, elm] = ["ash", "elm"].map(|host| fence(&scsi, host));
    assert_eq!(
        (ash.as_array().unwrap().len(), &ash[0]["params"]["devices"]),
        (1, &json!("/dev/a"))
    );
    assert!(ash[0]["params"]["key"].is_string());
    assert_ne!(ash[0]["params"]["key"], elm[0]["params"]["key"]);

    let keys = [("devices", "/dev/mapper/a"), ("pcmk_host_map", "ash:1;elm:2")];
    let mpath = import_fencing("0", "fence_mpath", &keys);
    assert_eq!(fence(&mpath, "elm")[0]["params"], json!({"devices": "/dev/mapper/a", "key": "2"}));
    noted(&import_fencing("0", "fence_mpath", &keys[..1]), 4, "no reservation key");

    let sbd = import_fencing("10s", "external/sbd", &[("sbd_device", "/dev/a;/dev/b")]);
    let params = json!({"devices": "/dev/a,/dev/b", "plug": "ash"});
    assert_eq!(fence(&sbd, "ash"), json!([{"agent": "fence_sbd", "params": params}]));
    noted(&sbd, 2, "stays with sbd");
    noted(&import_fencing("0", "external/sbd", &[]), 4, "SBD_DEVICE");

    let map = [("pcmk_host_map", "ash:192.0.2.1;elm:c2n1")];
    let [ipmi, blades] =
        ["fence_ipmilan", "fence_ilo_moonshot"].map(|agent| import_fencing("0", agent, &map));
    assert_eq!(fence(&ipmi, "ash")[0]["params"], json!({"ip": "192.0.2.1"}));
    assert_eq!(fence(&blades, "elm")[0]["params"], json!({"plug": "c2n1"}));

    let watchdog = import_fencing("20s", "fence_watchdog", &[("pcmk_host_list", "elm")]);
    let method = json!({"watchdog": {"device": "/dev/watchdog", "timeout": "10s"}});
    assert_eq!((fence(&watchdog, "ash"), fence(&watchdog, "elm")), (Value::Null, json!([method])));
    let last_resort = import_fencing("20s", "fence_apc", &[("ip", "192.0.2.1")]);
    assert_eq!(fence(&last_resort, "ash")[1], method);
}

#[test]
fn an_opensvc_service_keeps_its_meanings() {
    let site = site();
    let imported = import(&site, "opensvc shop.conf");
    let shop = spec(&imported, "shop");
    assert_eq!(shop["placement"], json!({"hosts": ["ash", "elm"], "avoids": ["mail"]}));
    let [address, data, web] = &shop["resources"].as_array().unwrap()[..] else { panic!("{shop}") };
    assert_eq!(address["ip"], json!({"address": "192.0.2.60/24", "interface": "eth0"}));
    assert_eq!(shop["overrides"][0]["resources"][0]["ip"]["interface"], "bond0");
    assert_eq!(
        (&data["filesystem"]["mount"], &data["unmonitored"]),
        (&json!("/srv/shop"), &json!(true))
    );
    assert_eq!((&web["restarts"], &web["unmonitored"]), (&json!(2), &Value::Null));
    noted(&imported, 26, "colour");

    site.write(
        "shop.conf",
        "[DEFAULT]\ntopology = span # everywhere\norchestrate = ha\nnodes = $(touch ran)\n",
    );
    assert_eq!(spec(&import(&site, "opensvc shop.conf"), "shop")["orchestrate"], "no");
    site.write("shop.conf", "[DEFAULT]\norchestrate = always\n");
    noted(&import(&site, "opensvc shop.conf"), 2, "orchestrate");
    assert!(!site.path("ran").exists());
    site.write("shop.conf", "[task#1]\ncommand = true\nschedule = 01:30-02:00 sat-mon\n");
    assert_eq!(
        spec(&import(&site, "opensvc shop.conf"), "shop")["resources"][0]["task"]["cron"],
        "30 1 * * 6,0,1"
    );
}

#[test]
fn an_opensvc_service_that_would_start_wrongly_is_disabled() {
    let site = site();
    let disabled = |text: &str, more: &str| {
        site.write("files.conf", text);
        let imported = import(&site, &format!("opensvc files.conf{more}"));
        let files = spec(&imported, "files");
        assert_eq!(files["disabled"] == true, imported["notes"][0]["rank"] == "serious");
        files["description"].as_str().unwrap_or_default().to_owned()
    };
    let mount = "[DEFAULT]\nnodes = ash\n[fs#1]\ntype = ext4\ndev = /dev/a\nmnt = /srv/{fqdn}\n";
    tells(&disabled(mount, ""), &["clustername"]);
    site.write("cluster.conf", "[cluster]\nname = east\n");
    assert_eq!(disabled(mount, " cluster.conf"), "");
    tells(&site.read("out.yaml"), &["/srv/files.root.svc.east"]);
    tells(&disabled("[app#1]\nstart = /bin/true\n", ""), &["nodes"]);
    let unknown = "[DEFAULT]\nnodes = ash\n[disk#1]\ntype = novel\n";
    tells(&disabled(unknown, ""), &["disk#1"]);
    assert_eq!(disabled(&format!("{unknown}optional = true\n"), ""), "");
}

#[test]
fn opensvc_children_guests_and_passwords_keep_their_places() {
    let site = site();
    let app = "[app#1]\nstart = /bin/true\nenvironment = DB_PASSWORD=s3same LANG=C\n";
    site.write("db.conf", &format!("[DEFAULT]\nnodes = ash\nchildren = web\n{app}"));
    let guest = "[app#2]\nstart = /bin/true\nencap = true\n";
    site.write("web.conf", &format!("[DEFAULT]\nnodes = ash\nencapnodes = vm1\n{app}{guest}"));
    let imported = import(&site, "opensvc db.conf web.conf");
    site.host("none").ok("validate -f out.yaml");
    let [web, inside] = ["web", "web-encap"].map(|name| spec(&imported, name));
    assert_eq!((&web["after"], &inside["after"]), (&json!(["db"]), &json!(["web"])));
    assert_eq!(
        (&web["resources"][1], &inside["resources"][0]["name"]),
        (&Value::Null, &json!("app-2"))
    );
    assert_eq!(inside["placement"]["hosts"], json!(["vm1"]));
    let env = json!({"DB_PASSWORD": {"secret": "web-env/DB_PASSWORD"}, "LANG": "C"});
    assert_eq!(web["resources"][0]["script"]["env"], env);
    assert_eq!(spec(&imported, "web-env")["data"]["DB_PASSWORD"], "s3same");
}

#[test]
fn a_secondary_must_have_the_memory_of_its_machine() {
    let site = site();
    assert_eq!(spec(&import(&site, "ganeti ganeti.data"), "elm")["location"]["rack"], "b");
    site.host("none").ok("check -f out.yaml");
    site.write("ganeti.data", &site.read("ganeti.data").replace("|5120|", "|4096|"));
    import(&site, "ganeti ganeti.data");
    tells(&site.host("none").exits(3, "check -f out.yaml"), &["ash", "db"]);

    site.write("ganeti.data", &site.read("ganeti.data").replace("4|M|", "4|Y|"));
    import(&site, "ganeti ganeti.data");
    assert_eq!(site.host("none").json_exits(3, "check -f out.yaml")["failures"][0]["lose"], "ash");
}

#[test]
fn the_allocator_answers_under_any_name() {
    let site = site();
    let answer = |memory: u32, tag: &str| {
        let request = json!({
            "type": "allocate", "name": "new", "memory": memory, "vcpus": 1, "tags": [tag], "required_nodes": 2,
            "disk_template": "drbd", "disk_space_total": 500, "disks": [{"size": 500}],
        });
        site.write("request", &json!({"request": request}).to_string());
        let mut command = site.host("none").command("-t ganeti.data request");
        command.arg0("/usr/lib/ganeti/iallocators/herd");
        serde_json::from_str::<Value>(&Running::new(command, "").exits(0)).unwrap()
    };
    // Its secondary is in another rack.
    assert_eq!(answer(1024, "role:db")["result"], json!(["oak", "ash"]));
    assert_eq!(answer(8000, "")["success"], false);
    tells(&site.host("none").exits(2, "iallocator shop.conf"), &["shop.conf:1", "no JSON"]);
}

#[test]
fn a_heat_stack_is_placed_by_its_groups() {
    let site = site();
    import(&site, "valet stack.yaml --param flavour=m1.large");
    let host = |number| {
        let room = "capacity: {cpu: 8, memory: 16GiB, disk: 200GiB}";
        format!("---\nkind: Host\nname: h{number}\n{room}\nlocation: {{rack: r{}}}\n", number / 2)
    };
    site.write("fleet.yaml", &(0..3).map(host).collect::<String>());
    let on = &site.host("none").json("place -f out.yaml -f fleet.yaml")["assignments"];
    assert_eq!((&on["east.app"], &on["west.app"]), (&on["east.db"], &on["west.db"]));
    assert_ne!(on["east.app"][0] == "h2", on["west.app"][0] == "h2");
    let server =
        "{type: OS::Nova::Server, properties: {scheduler_hints: {group: {get_resource: g}}}}";
    site.write(
        "nova.yaml",
        &format!("resources: {{g: {{type: OS::Nova::ServerGroup}}, a: {server}, b: {server}}}"),
    );
    let nova = import(&site, "valet nova.yaml");
    assert_eq!(
        (&spec(&nova, "g")["rule"], &spec(&nova, "g")["members"]),
        (&json!("apart"), &json!(["a", "b"]))
    );
    import(&site, "valet stack.yaml --param flavour=m1.xlarge");
    site.host("none").exits(3, "place -f out.yaml -f fleet.yaml");
}

#[test]
fn cephadm_specs_become_native_ones() {
    let site = site();
    site.write("ceph.yaml", "service_type: host\nhostname: h1\nlabels: [edge]\n---\nservice_type: mds\nservice_id: fs\nplacement: {label: edge}\n---\nservice_type: osd\nservice_name: osd\nunmanaged: true\n");
    let imported = import(&site, "cephadm ceph.yaml");
    tells(&spec(&imported, "h1").to_string(), &["edge"]);
    tells(&site.read("out.yaml"), &["mds"]);
    site.host("none").ok("validate -f out.yaml");
}

#[test]
fn a_file_gives_the_same_specs_however_it_was_saved() {
    let site = site();
    for (peer, file) in FILES {
        let words = format!("{peer} {file}");
        let text = site.read(file);
        let specs = import(&site, &words);
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for bytes in
            [marked.encode_utf16().flat_map(u16::to_le_bytes).collect(), marked.into_bytes()]
        {
            std::fs::write(site.path(file), bytes).unwrap();
            assert_eq!(import(&site, &words), specs, "{file}");
        }
    }
}

#[test]
fn foreign_and_broken_files_are_refused() {
    let site = site();
    let user = "none";
    for (peer, own) in FILES {
        for (_, file) in FILES.iter().filter(|entry| entry.1 != own) {
            tells(
                &site.host(user).exits(2, &format!("import {peer} {file}")),
                &[&format!("{file}:"), "help:"],
            );
        }
    }
    let cib = site.read("replicated.xml");
    let entity = "<!DOCTYPE cib [<!ENTITY x SYSTEM \"shop.conf\">]>\n".to_owned()
        + &cib.replace("ssd", "&x;");
    for text in [&cib[..900], &entity, &"<a>".repeat(100_000)] {
        site.write("bad.xml", text);
        tells(&site.host(user).exits(2, "import pacemaker bad.xml"), &["bad.xml:"]);
    }
    site.write("pair.yaml", "resources: {again: {type: pair.yaml}}");
    tells(&site.host(user).exits(2, "import valet stack.yaml"), &["include itself"]);
}
