//! Looking into instances: `exec`, `top`, logs by time, and a failed start that is kept.

use std::process::Command;

use rustix::process::Signal;

use crate::api::{Web, grant};
use crate::harness::*;

#[test]
fn a_command_runs_on_the_instances_host_with_its_variables_and_gives_its_code() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    let db = site.service("db", "placement: {hosts: [h2]}");
    h1.apply(&db.replace("process: {", "process: {env: {COLOUR: red}, "));
    site.write("look", "echo $COLOUR $DROVER_HOST; cat; echo late >&2; exit 7");
    let line = format!("exec db -- sh {}", site.path("look").display());
    for host in [&h1, &h2] {
        assert_eq!(host.feed(7, &line, "typed\n"), "red h2\ntyped\nlate\n");
    }
    let long = "0123456789\n".repeat(200_000);
    assert!(h1.feed(0, "exec db -- cat", &long) == long);
    tells(&h1.exits(1, "exec db -- no-such-program"), &["no-such-program"]);
    tells(&h1.exits(3, "exec db --host h1 -- true"), &["no such instance of db runs"]);
    tells(&h1.ok("audit"), &["exec", "db"]);

    let body = r#"{"host": "h2", "service": "db", "number": 0, "command": ["true"]}"#;
    let status = |role: &str| {
        let token = grant(&h1, &format!("{} {role}", role.replace(':', "-")));
        Web::of(&h1).send(&token, "POST /v1/exec", "", body).0
    };
    assert_eq!(["viewer", "operator", "admin:shop", "admin"].map(status), [403, 403, 403, 200]);
}

#[test]
fn a_command_ends_with_its_client_or_its_instance() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&site.service("db", ""));
    site.script("linger", "echo $$ >linger.pid; echo here; exec sleep 600");
    for is_stopped in [false, true] {
        let client = h1.spawn(&format!("exec db -- sh {}", site.path("linger").display()));
        until("it runs", || client.stdout() == "here\n");
        if is_stopped {
            h1.ok("stop db --yes");
            assert_eq!(site.pid("linger"), None);
        } else {
            client.signal(Signal::INT);
            until("it has ended", || site.pid("linger").is_none());
            assert!(site.pid("db@h1").is_some());
        }
    }
}

#[test]
fn a_terminal_is_passed_on() {
    if !has_program("script") {
        return;
    }
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&site.service("db", ""));
    let line =
        concat!("stty rows 31 cols 97; ", env!("CARGO_BIN_EXE_drover"), " exec db -- stty size");
    let mut command = Command::new("script");
    command.args(["-qec", line, "/dev/null"]).env("DROVER_DIR", &h1.dir);
    tells(&Running::new(command, "").exits(0), &["31 97"]);
}

#[test]
fn top_and_the_metrics_tell_a_busy_instance_from_an_idle_one() {
    let site = Site::new();
    let h1 = site.found("");
    site.join(2, "agent");
    let spin = site.script("spin", "x=$(head -c 20000000 /dev/zero | tr '\\0' a); touch full; while [ -e serve.sh ]; do :; done");
    h1.apply(&format!(
        "{{kind: Service, name: busy, placement: {{hosts: [h2]}}, resources: [{{name: r, process: {{command: {spin}}}}}]}}\n{}",
        site.service("idle", "placement: {hosts: [h1]}")
    ));
    site.until_exists("full");
    let old = site.pid("idle@h1").unwrap();
    signal(old, Signal::KILL);
    until("it has restarted", || site.pid("idle@h1").is_some_and(|pid| pid != old));
    h1.ok("wait idle");

    let rows = h1.json("top");
    let [busy, idle] = [&rows[0], &rows[1]];
    assert!(busy["service"] == "busy" && busy["host"] == "h2" && idle["restarts"] == 1, "{rows}");
    let megabytes = |row: &serde_json::Value| row["memory_bytes"].as_u64().unwrap() / 1_000_000;
    assert!(megabytes(busy) >= 19 && megabytes(idle) < 10, "{rows}");
    let token = grant(&h1, "p viewer");
    for path in ["/metrics", "/metrics/services"] {
        let wanted = [
            r#"drover_service_cpu_seconds_total{service="busy",number="0",host="h2"}"#,
            r#"drover_service_memory_bytes{service="busy",number="0",host="h2"}"#,
            r#"drover_service_restarts_total{service="idle",number="0",host="h1"} 1"#,
        ];
        until(path, || {
            let metrics = Web::of(&h1).send(&token, &format!("GET {path}"), "", "").1;
            wanted.iter().all(|series| metrics.contains(series))
        });
    }
}

#[test]
fn logs_go_by_time_and_reach_back_to_earlier_hosts() {
    let site = Site::new();
    let h1 = site.found("");
    site.join(2, "agent");
    h1.apply(&site.service("db", ""));
    h1.ok("move db --to h1 --yes");
    h1.ok("move db --to h2 --yes");
    let now = h1.ok("logs db");
    tells(&now, &["serving on h2", "It ran on h1 before; --earlier"]);
    assert!(!now.contains("serving on h1"));
    tells(&h1.ok("logs db --earlier"), &["h1 main | serving on h1", "h2 main | serving on h2"]);

    let talk = site.script("talk", "echo first; await go; echo second; exec sleep 600");
    h1.apply(&format!(
        "{{kind: Service, name: t, resources: [{{name: r, process: {{command: {talk}}}}}]}}"
    ));
    // A line's time is when the daemon saw the log grow, so the first must have been seen.
    std::thread::sleep(std::time::Duration::from_secs(2));
    // The clock that stamps files lags a little.
    let between = jiff::Timestamp::now() - jiff::SignedDuration::from_millis(500);
    site.write("go", "");
    until("it has printed", || h1.ok("logs t").contains("second"));
    let lines = h1.json(&format!("logs t --since {between}"));
    assert!(lines.as_array().unwrap().len() == 1 && lines[0]["line"] == "second", "{lines}");
    tells(&h1.ok("logs t --timestamps"), &[":", "r | first", ":", "r | second"]);
}

#[test]
fn one_instance_restarts_alone() {
    let site = Site::new();
    let h1 = site.found("");
    site.join(2, "agent");
    h1.apply(&site.service("web", "topology: flex\nreplicas: 2"));
    let instances = h1.json("ps web");
    let host = instances[1]["host"].as_str().unwrap();
    site.journal();
    h1.ok("restart web --instance 1 --yes");
    assert_eq!(site.journal(), [format!("stop web@{host}"), format!("start web@{host}")]);
    h1.exits(2, "restart web --instance 5 --yes");
}

#[test]
fn a_failed_start_can_be_kept_to_look_at() {
    let site = Site::new();
    let h1 = site.found("");
    site.join(2, "agent");
    let second = format!(
        "- {{name: second, task: {{command: {}}}}}\n",
        site.script("second", "test ! -e broken")
    );
    h1.apply(&(site.service("db", "") + &second));
    h1.ok("stop db --yes");
    site.write("broken", "");
    site.journal();

    h1.exits(1, "start db --keep-failed");
    let journal = site.journal();
    let [start] = &journal[..] else { panic!("{journal:?}") };
    let instance = start.strip_prefix("start ").unwrap();
    assert_eq!(h1.ok("exec db -- echo in"), "in\n");
    assert!(site.pid(instance).is_some());
    h1.ok("stop db --yes");
    assert_eq!(site.journal(), [format!("stop {instance}")]);
}

#[test]
fn an_https_check_trusts_only_the_ca_that_it_is_given() {
    if !has("openssl", Command::new("openssl").arg("version").output().is_ok()) {
        return;
    }
    let site = Site::new();
    let h1 = site.found("");
    let (address, port) = (site.address(9), site.port);
    site.script(
        "make",
        &format!(
            "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
$new -keyout ca.key -out ca.pem -subj /CN=ca && $new -keyout other.key -out other.pem -subj /CN=other &&
$new -keyout key.pem -out cert.pem -subj /CN=web -CA ca.pem -CAkey ca.key \
-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{address}"
        ),
    );
    let mut make = Command::new("sh");
    make.arg(site.path("make"));
    Running::new(make, "").exits(0);
    let serve = site.script(
        "serve",
        &format!("exec openssl s_server -www -accept {address}:{port} -cert cert.pem -key key.pem"),
    );
    let ca = |name: &str| format!("ca: {:?}", site.path(name));
    for (code, trust) in [(1, ca("other.pem")), (0, ca("ca.pem")), (0, "verify: false".into())] {
        let spec = format!(
            "{{kind: Service, name: web, resources: [{{name: r, process: {{command: {serve}}}, restarts: 0,
  timeout: {{start: 3s}}, check: {{http: 'https://{address}:{port}/', {trust}}}}}]}}"
        );
        let output = h1.feed(code, "apply -f -", &spec);
        assert!(code == 0 || output.contains("certificate"), "{output}");
        h1.ok("delete web --yes");
    }
}
