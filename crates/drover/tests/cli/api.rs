//! The API as the holder of a token sees it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;
use crate::secrets::SECRET;

/// The dashboard's address, where the API is served without TLS.
pub struct Web(String);

impl Web {
    pub fn of(host: &Host) -> Self {
        Self(host.json("ui")["local"].as_str().unwrap().split('/').nth(2).unwrap().into())
    }

    fn open(&self, token: &str, line: &str, headers: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.0).unwrap();
        let length = if headers.contains("Length") {
            String::new()
        } else {
            format!("Content-Length: {}\r\n", body.len())
        };
        let request = format!(
            "{line} HTTP/1.0\r\nHost: {}\r\nAuthorization: Bearer {token}\r\n{headers}{length}\r\n{body}",
            self.0
        );
        // One write, as a body that arrives after the refusal resets the connection.
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    pub fn send(&self, token: &str, line: &str, headers: &str, body: &str) -> (u16, String) {
        let mut reader = BufReader::new(self.open(token, line, headers, body));
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert!(reader.read_line(&mut head).unwrap() > 0, "{line}: {head}");
        }
        let mut text = String::new();
        if !head.contains("event-stream") {
            reader.read_to_string(&mut text).unwrap();
        }
        (head[9..12].parse().unwrap(), text)
    }

    pub fn get(&self, token: &str, target: &str) -> Value {
        let (status, text) = self.send(token, &format!("GET {target}"), "", "");
        assert_eq!(status, 200, "{target}: {text}");
        serde_json::from_str(&text).unwrap()
    }

    pub fn submit(&self, token: &str, operation: &str) -> (u16, String) {
        let body = format!(
            r#"{{"key": "{}", "dry_run": true, "operation": {operation}}}"#,
            drover_daemon::random_id()
        );
        self.send(token, "POST /v1/jobs", "", &body)
    }
}

pub fn grant(host: &Host, line: &str) -> String {
    host.json(&format!("access grant {line}"))["token"].as_str().unwrap().into()
}

fn names(list: &Value, key: &str) -> String {
    list.as_array()
        .unwrap()
        .iter()
        .map(|value| value[key].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

const TWO_TEAMS: &str = "{kind: Service, name: shop/web, topology: flex}\n---\n{kind: Service, name: bank/vault}\n---\n";

#[test]
fn each_route_admits_only_its_roles_and_shows_no_secret() {
    let site = Site::new();
    let h1 = site.found("");
    let db = site
        .service("db", "")
        .replace("process: {", "process: {env: {KEY: {secret: db/password}}, ");
    h1.apply(&format!("{TWO_TEAMS}{{kind: Host, name: h1, disks: []}}\n---\n{{kind: Secret, name: db, data: {{password: {SECRET}}}}}\n{db}"));
    let roles = ["admin:shop", "viewer", "operator", "admin"]
        .map(|role| grant(&h1, &format!("{} {role}", role.replace(':', "-"))));
    let web = Web::of(&h1);
    let mut shown = String::new();
    let mut open = Vec::new();
    let document = web.get("", "/v1/openapi.json");
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.len() > 40);
    for (path, methods) in paths {
        for (method, operation) in methods.as_object().unwrap() {
            let id = if path == "/v1/spec" { "id=service/db" } else { "" };
            let takes = |pair: &&str| {
                let mut known = operation["parameters"].as_array().unwrap().iter();
                known.any(|key| key["name"].as_str() == pair.split('=').next())
            };
            let pairs = ["service=db", "host=h1", "number=0", "lines=9", "resource=main", id];
            let query = pairs.into_iter().filter(takes).collect::<Vec<_>>().join("&");
            let line = format!("{} {path}?{query}", method.to_uppercase());
            let least = ["none", "any", "viewer", "operator", "admin"]
                .iter()
                .position(|role| operation["x-role"].as_str().unwrap().starts_with(role))
                .unwrap();
            let mut admitted = Vec::new();
            for token in [""].into_iter().chain(roles.iter().map(String::as_str)) {
                // A body that nothing can come of.
                let (status, text) = web.send(token, &line, "", "[");
                assert!(
                    status < 500
                        && (status == 200
                            || serde_json::from_str::<Value>(&text).unwrap()["help"].is_string()),
                    "{line}: {status} {text}"
                );
                admitted.push(![401, 403].contains(&status));
                shown += &text;
            }
            assert_eq!(admitted, [0, 1, 2, 3, 4].map(|rank| rank >= least), "{line}");
            open.extend((least == 0 || (least < 4 && method == "post")).then_some(path.as_str()));
        }
    }
    assert_eq!(
        open,
        [
            "/healthz",
            "/readyz",
            "/v1/apply",
            "/v1/exec",
            "/v1/exec/input",
            "/v1/exec/output",
            "/v1/jobs",
            "/v1/oidc",
            "/v1/oidc/begin",
            "/v1/oidc/finish",
            "/v1/openapi.json",
            "/v1/prove",
            "/v1/ui/link",
            "/v1/ui/session",
            "/v1/ui/sign-in",
            "/v1/ui/sign-out",
            "/v1/what-if"
        ]
    );
    for line in [
        "GET /v1/local/ssh-key",
        "POST /v1/local/restart",
        "POST /v1/credentials",
        "POST /v1/renew",
    ] {
        assert_eq!(web.send(&roles[3], line, "", "").0, 403, "{line}");
    }
    assert_eq!(web.send(&roles[3], "GET /v1/spec?id=secret/db", "", "").0, 400);

    h1.ok("backup cluster.backup");
    shown += &(site.read("cluster.backup")
        + &h1.ok("audit")
        + &site.processes().concat()
        + &site.read("h1/daemon.log"));
    assert!(
        shown.contains("db/password")
            && !shown.contains(SECRET)
            && roles.iter().all(|role| !shown.contains(role))
    );
}

#[test]
fn a_role_reaches_only_its_namespace_and_its_operations() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(TWO_TEAMS);
    h1.ok("restart bank/vault");
    let tokens =
        ["v viewer", "o operator:shop", "a admin:shop", "c operator"].map(|text| grant(&h1, text));
    let web = Web::of(&h1);
    let visit = r#"{"tour": {"visit": {"command": ["id"]}}}"#;
    let procedure_step = r#"{"procedure": {"title": "t", "lock": "t", "duties": []}}"#;
    for (operation, wanted) in [
        (r#"{"stop": {"service": "shop/web"}}"#, "-oac"),
        (r#"{"stop": {"service": "bank/vault"}}"#, "---c"),
        (r#"{"purge": {"services": ["shop/web"]}}"#, "--a-"),
        (r#"{"apply": {"specs": [{"kind": "Service", "name": "shop/new"}]}}"#, "--a-"),
        (
            r#"{"apply": {"specs": [{"kind": "Service", "name": "shop/new", "ok_to_stop": ["id"]}]}}"#,
            "----",
        ),
        (r#"{"delete": {"specs": [{"kind": "secret", "name": "drover/token.v"}]}}"#, "----"),
        (r#"{"freeze_scope": {"scope": "cluster"}}"#, "---c"),
        (r#"{"steer": {"job": "3", "steering": "cancel"}}"#, "---c"),
        (visit, "----"),
        (procedure_step, "----"),
    ] {
        // A viewer's dry run of an apply is answered, and says that it could not be applied.
        let is_refused =
            |(status, text): (u16, String)| status == 403 || text.contains(r#""forbidden":"#);
        let admitted = tokens
            .iter()
            .map(|token| if is_refused(web.submit(token, operation)) { "-" } else { &token[4..5] });
        assert_eq!(admitted.collect::<String>(), wanted, "{operation}");
    }
    let apply = r#"{"key": "k", "operation": {"apply": {"specs": [{"kind": "Service", "name": "shop/new"}]}}}"#;
    assert_eq!(web.send(&tokens[0], "POST /v1/jobs", "", apply).0, 403);
    let foreign = r#"{"apply": {"specs": [{"kind": "Service", "name": "bank/vault"}]}}"#;
    assert_eq!(web.submit(&tokens[2], foreign).0, 403);
    for list in [
        "status",
        "overview",
        "services",
        "specs",
        "events",
        "jobs",
        "incidents",
        "services?namespace=bank",
        "specs?namespace=",
    ] {
        let (status, text) = web.send(&tokens[1], &format!("GET /v1/{list}"), "", "");
        assert!(
            status == 200
                && !text.contains("service.restart")
                && !text.contains(r#""name":"bank/"#),
            "{list}: {text}"
        );
    }
    assert_eq!(names(&web.get(&tokens[1], "/v1/services")["value"], "name"), "shop/web");
    let page = web.get(&tokens[0], "/v1/services?offset=1&limit=1");
    assert_eq!((names(&page["value"], "name"), &page["total"]), ("shop/web".into(), &json!(2)));
    assert_eq!(
        names(&web.get(&tokens[0], "/v1/specs?search=VAULT")["value"], "name"),
        "bank/vault"
    );
    tells(&h1.exits(2, "access grant x admin:drover"), &["can become root"]);

    let stop = r#"{"key": "once", "operation": {"stop": {"service": "shop/web"}}}"#;
    assert_eq!(
        web.send(&tokens[1], "POST /v1/jobs", "Origin: https://evil.example\r\n", stop).0,
        403
    );
    tells(
        &web.send(
            &tokens[1],
            "POST /v1/jobs",
            "",
            &stop.replace("{\"key", "{\"dryrun\": true, \"key"),
        )
        .1,
        &["did you mean `dry_run`?"],
    );
    assert_eq!(web.get(&tokens[0], "/v1/events?after=2&first=1")["value"][0]["id"], 3);
    assert_eq!(h1.status()["services"][1]["state"], "up");
    let job = || {
        serde_json::from_str::<Value>(&web.send(&tokens[1], "POST /v1/jobs", "", stop).1).unwrap()["job"].clone()
    };
    assert!(job().is_string() && job() == job());
    tells(
        &h1.ok("audit"),
        &[
            "token:v",
            "denied",
            "service.stop service/bank/vault",
            "token:o",
            "service.stop service/shop/web (job",
        ],
    );

    assert_eq!(web.send(&tokens[2], "POST /v1/jobs", "Content-Length: 5000000\r\n", "").0, 413);
    until("a stranger is slowed down", || web.send("guess", "GET /v1/status", "", "").0 == 429);
    web.get(&tokens[0], "/v1/status");
}

#[test]
fn a_laptop_works_through_a_context_until_its_token_ends() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&site.service("db", ""));
    let issued = h1.json("access grant ana admin");
    let [token, pin, server] = [&issued["token"], &issued["pin"], &issued["servers"][0]]
        .map(|value| value.as_str().unwrap());
    let laptop = |code, line: &str, input: &str| {
        let mut command = site.host("laptop").command(line);
        command.env("XDG_CONFIG_HOME", site.path("config")).env("DROVER_CONTEXT", "prod");
        if line.starts_with("context") {
            command.env_remove("DROVER_CONTEXT");
        }
        Running::new(command, input).exits(code)
    };
    tells(
        &laptop(4, &format!("context add prod --servers {server} --pin 00"), token),
        &["its CA is not"],
    );
    tells(
        &laptop(3, &format!("context add prod --servers {server} --pin {pin}"), "drv.ana.0"),
        &["unknown"],
    );
    laptop(0, &format!("context add prod --servers {server} --pin {pin}"), token);
    for line in [
        "status",
        "restart db",
        "logs db",
        "what-if --fail db",
        "place",
        "host ls",
        "job ls",
        "job wait 1",
        "wait db",
        "ui",
    ] {
        laptop(0, line, "");
    }
    tells(&h1.ok("job ls"), &["token:ana"]);

    let version = h1.json("export db")["version"].as_str().unwrap().to_owned();
    let apply = format!("apply -f - --if-version service/db={version}");
    laptop(0, &apply, &site.service("db", "priority: 1"));
    tells(&laptop(3, &apply, &site.service("db", "priority: 2")), &["service/db has changed"]);

    if has_program("curl") {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--cacert"])
            .arg(h1.dir.join("tls/ca.pem"))
            .arg(format!("https://{server}/readyz"));
        assert_eq!(Running::new(curl, "").exits(0).trim(), "true");
    }
    let web = Web::of(&h1);
    let link: Value =
        serde_json::from_str(&web.send(token, "POST /v1/ui/link", "", r#"{"role": "viewer"}"#).1)
            .unwrap();
    let code = json!({"code": link["network"].as_str().unwrap().split('=').nth(1)}).to_string();
    let session: Value =
        serde_json::from_str(&web.send("", "POST /v1/ui/session", "", &code).1).unwrap();
    let session = session["token"].as_str().unwrap();
    assert_eq!(web.send("", "POST /v1/ui/session", "", &code).0, 401);
    assert_eq!(web.get(session, "/v1/access/self")["rights"]["cluster"], "viewer");

    h1.ok("access revoke ana");
    tells(&laptop(3, "status", ""), &["revoked"]);
    assert_eq!(web.send(session, "GET /v1/status", "", "").0, 401);
    let brief = grant(&h1, "brief viewer --valid-for 1s");
    until("it expires", || web.send(&brief, "GET /v1/access/self", "", "").1.contains("expired"));
}

#[test]
fn signing_out_ends_the_session_and_what_it_has_made() {
    let site = Site::new();
    let h1 = site.found("");
    let token = grant(&h1, "ana admin");
    let web = Web::of(&h1);
    let sign_in = |token: &str| {
        let answer: Value =
            serde_json::from_str(&web.send(token, "POST /v1/ui/sign-in", "", "{}").1).unwrap();
        answer["token"].as_str().unwrap().to_owned()
    };
    let session = sign_in(&token);
    let other = sign_in(&token);
    let made = sign_in(&session);
    assert_eq!(web.send(&session, "POST /v1/ui/sign-out", "", "{}"), (200, "true".into()));
    let answers =
        [session, made, other, token].map(|text| web.send(&text, "GET /v1/status", "", "").0);
    assert_eq!(answers, [401, 401, 200, 200]);
}

/// The objects beneath a schema that would let an unknown key pass.
fn open_objects(
    schema: &Value,
    all: &Value,
    is_closed: bool,
    seen: &mut Vec<String>,
) -> Vec<String> {
    let mut open = Vec::new();
    if let Some(name) = schema["$ref"].as_str().and_then(|text| text.rsplit('/').next())
        && !seen.iter().any(|known| known == name)
    {
        seen.push(name.into());
        open.extend(open_objects(&all[name], all, false, seen));
    }
    let is_closed = is_closed
        || schema["additionalProperties"] == false
        || schema["unevaluatedProperties"] == false;
    let keys = schema["properties"].as_object();
    open.extend(
        keys.filter(|_| !is_closed).map(|keys| format!("{:?}", Vec::from_iter(keys.keys()))),
    );
    for branch in
        ["oneOf", "anyOf", "allOf"].iter().filter_map(|key| schema[key].as_array()).flatten()
    {
        open.extend(open_objects(branch, all, is_closed, seen));
    }
    let within = keys.into_iter().flat_map(|keys| keys.values());
    let within = within.chain([&schema["items"], &schema["additionalProperties"]]);
    for inner in within.filter(|inner| inner.is_object()) {
        open.extend(open_objects(inner, all, false, seen));
    }
    open
}

#[test]
fn an_unknown_key_is_refused_at_any_depth_and_in_any_query() {
    let site = Site::new();
    let h1 = site.found("");
    let token = grant(&h1, "ana admin");
    let web = Web::of(&h1);
    let document = web.get("", "/v1/openapi.json");
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, route) in methods.as_object().unwrap() {
            let body = &route["requestBody"]["content"]["application/json"]["schema"];
            let open =
                open_objects(body, &document["components"]["schemas"], false, &mut Vec::new());
            assert!(open.is_empty(), "{path} takes unknown keys beside {open:?}");
            let line = format!("{} {path}?service=db&dry_run=true", method.to_uppercase());
            let (status, text) = web.send(&token, &line, "", "{}");
            assert!(status == 400 && text.contains("query key"), "{line}: {text}");
        }
    }
    let resource = r#"{"name": "r", "process": {"command": ["true"]}, "optionl": true}"#;
    let service = format!(r#"{{"kind": "Service", "name": "a", "resources": [{resource}]}}"#);
    for (operation, key) in [
        (&*format!(r#"{{"apply": {{"specs": [{service}]}}}}"#), "optionl"),
        (
            r#"{"delete": {"specs": [{"kind": "service", "name": "a", "namespace": "b"}]}}"#,
            "namespace",
        ),
        (
            r#"{"lock": {"ttl": "1s", "claims": [{"lock": "a", "exclusive": true, "wait": 1}]}}"#,
            "wait",
        ),
    ] {
        let (status, text) = web.submit(&token, operation);
        assert!(status == 400 && text.contains(key), "{operation}: {text}");
    }
    let removal = r#"{"rm": {"name": "mon", "dry_run": true}}"#;
    tells(&web.send(&token, "POST /v1/ceph", "", removal).1, &["unknown field `dry_run`"]);

    let body = json!({"key": "k", "dryrun": true, "text": "{kind: Service, name: a}"});
    let call = drover_api::Call::post(drover_api::APPLY, &body);
    let client = drover_api::Client::local(h1.dir.clone());
    let answer = drover_daemon::runtime().unwrap().block_on(client.call::<Value>(&call));
    tells(&answer.unwrap_err().help, &["did you mean `dry_run`?"]);
    assert_eq!(h1.status()["services"], json!([]));
}

#[test]
fn the_stream_resumes_from_a_cursor_and_ends_with_its_token() {
    let site = Site::new();
    let h1 = site.found("");
    let token = grant(&h1, "v viewer");
    let web = Web::of(&h1);
    h1.apply(TWO_TEAMS);
    let lines =
        BufReader::new(web.open(&token, "GET /v1/events/stream", "Last-Event-ID: 2\r\n", ""))
            .lines();
    let mut ids = Vec::new();
    for line in lines.map(Result::unwrap).filter(|text| text.starts_with("data: {\"host")) {
        ids.push(serde_json::from_str::<Value>(&line[6..]).unwrap()["id"].as_u64().unwrap());
        if line.contains("shop/web#0 is up") {
            h1.ok("stop shop/web");
        } else if line.contains("asked for service.stop") {
            h1.ok("access revoke v");
        }
    }
    assert!(ids.len() > 5 && ids.iter().copied().eq(3..3 + ids.len() as u64), "{ids:?}");
}

#[test]
fn promtool_accepts_the_metrics_and_the_rules() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&format!("{TWO_TEAMS}{{kind: Host, name: h1, labels: {{note: \"a\\\"b}} 1\"}}}}"));
    h1.feed(1, "apply -f -", r#"{kind: Service, name: bad, resources: [{name: r, process: {command: ["/a\"b\n\e[2J"]}}]}"#);
    let (status, metrics) = Web::of(&h1).send(&grant(&h1, "p viewer"), "GET /metrics", "", "");
    assert!(status == 200 && !metrics.contains('\u{1b}'));
    tells(
        &metrics,
        &[
            "drover_quorum 1",
            r#"drover_services{state="up"} 2"#,
            r#"drover_service_troubled{service="bad"} 1"#,
            r#"drover_service_down{service="bad"} 1"#,
        ],
    );
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/monitoring");
    for file in ["alerts.yaml", "grafana.json"] {
        let text = std::fs::read_to_string(format!("{folder}/{file}")).unwrap();
        let used = text
            .split(|character: char| !character.is_ascii_lowercase() && character != '_')
            .filter(|part| part.starts_with("drover_"));
        used.for_each(|name| {
            assert!(metrics.contains(&format!("# TYPE {name} ")), "{file} uses {name}")
        });
    }
    if has_program("promtool") {
        for (line, input) in [("check metrics", &*metrics), ("check rules alerts.yaml", "")] {
            let mut promtool = Command::new("promtool");
            promtool.args(line.split(' ')).current_dir(folder);
            Running::new(promtool, input).exits(0);
        }
    }
}
