//! `drover upgrade`, against the real podman and a real registry on loopback.

use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::api::{Web, grant};
use crate::harness::*;

struct Yard {
    _registry: Running,
    site: Site,
    repository: String,
}

impl Yard {
    fn new() -> Option<Self> {
        let programs =
            ["/usr/bin/podman", "/usr/bin/crun", "/usr/bin/docker-registry", "/bin/busybox"];
        let unshared = Command::new("unshare").args(["--mount", "true"]).output();
        if !has("root", unshared.is_ok_and(|output| output.status.success()))
            || !programs.iter().all(|program| has(program, Path::new(program).exists()))
        {
            return None;
        }
        let site = Site::new();
        let address = format!("{}:{}", site.address(9), site.port);
        site.write("bin/podman", include_str!("podman.sh"));
        fs::set_permissions(site.path("bin/podman"), Permissions::from_mode(0o755)).unwrap();
        site.write("containers.conf", include_str!("../../../../lab/files/containers.conf"));
        site.write(
            "registries.conf",
            &format!("[[registry]]\nlocation = {address:?}\ninsecure = true"),
        );
        let storage =
            format!("storage: {{filesystem: {{rootdirectory: {:?}}}}}", site.path("blobs"));
        site.write(
            "registry.yaml",
            &format!("version: 0.1\n{storage}\nhttp: {{addr: {address:?}}}"),
        );
        site.write("shared/journal", "");
        let mut registry = Command::new("docker-registry");
        registry.arg("serve").arg(site.path("registry.yaml"));
        let _registry = Running::new(registry, "");
        until("the registry listens", || TcpStream::connect(&address).is_ok());
        Some(Self { _registry, site, repository: format!("{address}/app") })
    }

    fn shell(&self, line: &str) {
        let mut shell = Command::new("sh");
        shell.args(["-ec", line]).current_dir(self.site.path(""));
        Running::new(shell, "").exits(0);
    }

    /// Makes an image of busybox whose `VERSION` is the given one.
    fn build(&self, name: &str, version: &str) {
        self.shell(&format!(
            "tar -C /bin -ch busybox | $PWD/bin/podman import -q --change ENV=VERSION={version} - {name}"
        ));
    }

    /// Leaves no copy on the host.
    fn publish(&self, tag: &str, version: &str) {
        self.build("localhost/new", version);
        self.shell(&format!(
            "$PWD/bin/podman push -q localhost/new {}:{tag}; $PWD/bin/podman rmi localhost/new",
            self.repository
        ));
    }

    fn service(&self, name: &str, image: &str, keys: &str) -> String {
        let line = "trap exit TERM; echo $DROVER_SERVICE $VERSION >>/shared/journal; /busybox sleep 600 & wait";
        format!(
            "---\nkind: Service\nname: {name}\nrollout: {{healthy_for: 0s}}\n{keys}\nresources:
- name: main
  container:
    image: {image:?}
    command: [/busybox, sh, -c, {line:?}]
    network: none
    args: [--cgroups=disabled]
    mounts: [{{source: {:?}, target: /shared}}]\n",
            self.site.path("shared")
        )
    }

    /// Asserts the starts since the last call.
    #[track_caller]
    fn started(&self, expected: &[&str]) {
        let journal = || self.site.read("shared/journal");
        until("they have started", || journal().lines().count() >= expected.len());
        assert_eq!(journal().lines().collect::<Vec<_>>(), expected);
        self.site.write("shared/journal", "");
    }
}

fn column(rows: &Value, key: &str) -> Vec<String> {
    rows.as_array().unwrap().iter().map(|value| value[key].as_str().unwrap().to_owned()).collect()
}

#[test]
fn services_upgrade_in_order_to_the_image_that_was_pinned() {
    let Some(yard) = Yard::new() else { return };
    let h1 = yard.site.found("");
    let repository = &yard.repository;
    yard.publish("1.9", "old");
    yard.publish("1.10", "new");
    let old = format!("{repository}:1.9");
    let gate = yard.site.path("gate");
    h1.apply(&yard.service("db", &old, &format!("ok_to_stop: [test, -e, {gate:?}]")));
    yard.started(&["db old"]);
    h1.apply(&yard.service("app", &old, "after: [db]"));
    yard.started(&["app old"]);
    assert_eq!(column(&h1.json("upgrade check"), "state"), ["current"; 2]);
    assert_eq!(column(&h1.json("upgrade check --version 1.10"), "state"), ["outdated"; 2]);
    tells(&h1.exits(1, "upgrade start --version 7"), &["cannot get", "manifest unknown"]);
    let plan = h1.ok("upgrade start --version 1.10 --dry-run");
    tells(&plan, &["upgrade db to", ":1.10@sha256:", "upgrade app to", "nothing was changed"]);
    assert!(h1.json("upgrade status")["job"].is_null());

    h1.ok("upgrade start --version 1.10 --detach");
    let states = || column(&h1.json("upgrade status")["services"], "state");
    until("the gate holds db up", || h1.ok("upgrade status").contains("held up"));
    assert_eq!(states(), ["rolling", "to_come"]);
    tells(&h1.exits(3, "upgrade start --version 1.9"), &["has not ended"]);
    h1.ok("upgrade stop");
    assert_eq!(states(), ["halted", "not_begun"]);
    h1.exits(3, "upgrade resume");

    let job = h1.json("upgrade start --version 1.10 --detach")["job"]["id"].clone();
    tells(&h1.ok("upgrade pause"), &["is paused"]);
    yard.site.write("gate", "");
    yard.publish("1.10", "moved");
    yard.started(&[]);
    h1.ok("upgrade resume");
    h1.ok(&format!("job wait {}", job.as_str().unwrap()));
    yard.started(&["db new", "app new"]);
    assert_eq!(states(), ["done"; 2]);
    assert_eq!(column(&h1.json("upgrade check"), "state"), ["current"; 2]);

    for tag in ["latest", "1.10-rc1"] {
        yard.publish(tag, tag);
    }
    assert_eq!(column(&h1.json("upgrade ls"), "tag"), ["1.10", "1.10-rc1", "1.9", "latest"]);
}

#[test]
fn a_current_instance_is_kept_and_a_moving_tag_can_be_rolled_back() {
    let Some(yard) = Yard::new() else { return };
    let h1 = yard.site.found("");
    let latest = format!("{}:latest", yard.repository);
    yard.publish("latest", "old");
    h1.apply(&yard.service("early", &latest, ""));
    yard.started(&["early old"]);
    h1.apply(&yard.service("kept", &latest, ""));
    yard.started(&["kept old"]);
    h1.ok("upgrade start kept --version latest");
    tells(&h1.ok("export"), &["name: kept", ":latest@sha256:"]);

    yard.publish("latest", "new");
    assert_eq!(column(&h1.json("upgrade check"), "state"), ["outdated", "current"]);
    h1.ok(&format!("upgrade start early --image {latest}"));
    yard.started(&["early new"]);
    h1.ok("rollback early");
    yard.started(&["early old"]);
}

#[test]
fn a_local_image_is_pinned_on_another_host_and_a_silent_host_is_unknown() {
    let Some(yard) = Yard::new() else { return };
    let h1 = yard.site.found("");
    let h2 = yard.site.join(2, "agent");
    yard.build("localhost/box:1", "old");
    yard.build("localhost/box:2", "new");
    for (name, host) in [("far", "h2"), ("near", "h1")] {
        h1.apply(&yard.service(
            name,
            "localhost/box:1",
            &format!("placement: {{hosts: [{host}]}}"),
        ));
        yard.started(&[&format!("{name} old")]);
    }
    assert_eq!(column(&h1.json("upgrade ls --image localhost/box"), "tag"), ["2", "1"]);
    h1.ok("upgrade start near far --version 2");
    yard.started(&["near new", "far new"]);
    h2.stop_daemon();
    assert_eq!(column(&h1.json("upgrade check"), "state"), ["unknown", "current"]);
}

#[test]
fn what_cannot_be_meant_is_refused_before_any_engine_is_asked() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&site.service("plain", ""));
    h1.apply(
        "{kind: Service, name: pair, disabled: true, resources: [
            {name: a, container: {image: localhost/a}}, {name: b, container: {image: localhost/b}}]}",
    );
    for (line, told) in [
        ("start", "--image"),
        ("start --image a --version 1", "cannot be used with"),
        ("start --version a:1", "write a tag"),
        ("check --image=-x", "write one like"),
        ("check piar", "did you mean `pair`"),
        ("start plain --version 2", "has no container"),
        ("start --version 2", "several repositories"),
        ("start --image localhost/c", "no service has a container of localhost/c"),
        ("start pair --image localhost/c", "several containers"),
    ] {
        tells(&h1.exits(2, &format!("upgrade {line}")), &[told]);
    }
    tells(&h1.exits(3, "upgrade pause"), &["no upgrade is under way"]);
}

#[test]
fn of_upgrades_that_are_asked_for_at_once_one_is_admitted() {
    let Some(yard) = Yard::new() else { return };
    let h1 = yard.site.found("");
    let h2 = yard.site.join(2, "agent");
    yard.build("localhost/box:1", "old");
    yard.build("localhost/box:2", "new");
    h1.apply(&yard.service("db", "localhost/box:1", "placement: {hosts: [h1]}"));
    yard.started(&["db old"]);
    for line in ["start --version 2", "check", "ls"] {
        tells(&h2.exits(3, &format!("upgrade {line}")), &["h2 is an agent"]);
    }
    let token = grant(&h1, "ana admin");
    let web = Web::of(&h1);
    let post = |route: &str, body: Value| {
        let (status, text) = web.send(&token, &format!("POST {route}"), "", &body.to_string());
        (status, serde_json::from_str::<Value>(&text).unwrap())
    };
    assert_eq!(post("/v1/upgrade/check", json!({"version": "2"})).1[0]["state"], "outdated");
    let offered = web.get(&token, "/v1/upgrade/versions?services=db");
    assert_eq!(column(&offered["versions"], "tag"), ["2", "1"]);
    for wrong in [json!({"key": "k"}), json!({"key": "k", "image": "a", "version": "2"})] {
        assert_eq!(post("/v1/upgrade", wrong).0, 400);
    }

    h1.ok("job pause");
    let start = |key: &str| post("/v1/upgrade", json!({"key": key, "version": "2"}));
    let keys = ["a", "b", "c"];
    let answers = std::thread::scope(|scope| {
        let start = &start;
        keys.map(|key| scope.spawn(move || start(key))).map(|thread| thread.join().unwrap())
    });
    let mut statuses = answers.each_ref().map(|(status, _)| *status);
    let winner = statuses.iter().position(|status| *status == 200).unwrap();
    statuses.sort();
    assert_eq!(statuses, [200, 409, 409], "{answers:?}");
    let job = &answers[winner].1["job"];
    h1.ok("job resume");
    h1.ok(&format!("job wait {}", job.as_str().unwrap()));
    yard.started(&["db new"]);
    assert_eq!(&start(keys[winner]).1["job"], job);
    let other = post("/v1/upgrade", json!({"key": keys[winner], "version": "1"}));
    assert_eq!(other.1["code"], "key_reused");
}

#[test]
fn an_upgrade_that_another_is_ahead_of_is_refused() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(
        "{kind: Service, name: box, topology: flex, replicas: 0,
          resources: [{name: main, container: {image: 'example.test/box:1'}}]}",
    );
    let token = grant(&h1, "ana admin");
    let web = Web::of(&h1);
    let upgrade = |tag: &str| {
        let images = json!({"example.test/box:1": format!("example.test/box:{tag}")});
        let operation = json!({"upgrade": {"services": [{"service": "box", "images": images}]}});
        let body = json!({"key": tag, "operation": operation}).to_string();
        serde_json::from_str::<Value>(&web.send(&token, "POST /v1/jobs", "", &body).1).unwrap()
    };
    h1.ok("job pause");
    let first = upgrade("2");
    tells(&upgrade("3").to_string(), &["has not ended"]);
    h1.ok("job resume");
    h1.ok(&format!("job wait {}", first["job"].as_str().unwrap()));
    tells(&upgrade("3").to_string(), &["box has none of the images"]);
}
