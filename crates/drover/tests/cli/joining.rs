//! `init`, `token`, `join`, and the certificates that come of them.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::Value;

use crate::harness::*;

const PIN: usize = 0;
const SECRET: usize = 1;

fn fields(token: &str) -> Value {
    let encoded = token.trim().strip_prefix("drover1.").unwrap();
    serde_json::from_slice(&BASE64.decode(encoded).unwrap()).unwrap()
}

fn with_field(token: &str, field: usize, value: Value) -> String {
    let mut fields = fields(token);
    fields[field] = value;
    format!("drover1.{}", BASE64.encode(fields.to_string()))
}

#[test]
fn init_refuses_what_could_not_work_and_writes_no_host() {
    let site = Site::new();
    let h1 = site.host("h1");
    for flags in ["--store sqlite", "--store etcd", "--fail-after 1ms", "--port 65535"] {
        h1.exits(2, &format!("init --name h1 {flags}"));
    }
    h1.exits(2, &format!("init {} --address {}", site.identity(1), site.address(1)));
    assert!(!h1.dir.exists());

    h1.ok("init --name h1");
    h1.start_daemon();
    h1.until_up("h1");
    tells(&h1.exits(3, "token"), &["has no address"]);
}

#[test]
fn a_token_admits_one_host_to_its_own_cluster() {
    let site = Site::new();
    let elsewhere = Site::new();
    let h1 = site.found("--witness");
    let h2 = site.host("h2");
    let h3 = site.host("h3");
    let (token, brief) = (h1.ok("token"), h1.ok("token --valid-for 1ms"));
    assert_eq!(token.split_whitespace().count(), 1);
    let join = |token: &str, number| format!("join {token} {}", site.identity(number));
    tells(&h1.exits(3, "token --role control"), &["embedded store"]);

    let foreign_pin = fields(&elsewhere.found("").ok("token"))[PIN].clone();
    let foreign = h2.exits(3, &join(&with_field(&token, PIN, foreign_pin), 2));
    tells(&foreign, &["not of the token's cluster"]);
    h2.exits(3, &join(&with_field(&token, SECRET, "wrong".into()), 2));
    tells(&h2.exits(2, &join(&token[..40], 2)), &["not a join token"]);
    tells(&h2.exits(3, &join(&brief, 2)), &["expired"]);
    tells(&h2.exits(3, &join(&token, 2).replace("--name h2", "--name h1")), &["that name"]);
    h2.exits(2, "daemon");

    h2.feed(0, &join("-", 2), &token);
    tells(&h3.exits(3, &join(&token, 3)), &["has been used"]);
    h2.start_daemon();
    h2.until_up("h2");
    assert!(!site.path("h2/tls/ca.key").exists() && !site.path("h2/tls/secrets.key").exists());
    tells(&h2.exits(3, "token"), &["only a control host"]);

    h1.apply(&site.service("probe", "topology: span"));
    assert_eq!(h2.hosts_of("probe"), ["h2"], "a witness runs nothing");
    tells(&h2.ok("job ls"), &["host.join", "@h1", "spec.apply"]);
    tells(&h2.exits(2, "why porbe"), &["did you mean `probe`?"]);
}

#[test]
fn old_certificates_are_renewed() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    for (host, file) in [(&h1, "h1/tls/host.pem"), (&h2, "h2/tls/host.pem")] {
        let old = site.read(file).split_once('\n').unwrap().1.to_owned();
        site.write(file, &format!("Issued: 2001-01-01T00:00:00Z\n{old}"));
        host.restart_daemon();
        until("it is renewed", || !site.read(file).contains(&old));
        // Only new connections show the new certificate.
        host.restart_daemon();
    }
    h1.apply(&site.service("db", "placement: {hosts: [h2]}"));
    tells(&h1.ok("logs db"), &["serving on h2"]);
}

/// The status line of `h1`'s answer to a caller that shows no certificate.
#[expect(deprecated, reason = "the daemon uses this provider too")]
fn as_stranger(site: &Site, request: &str) -> String {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(site.path("h1/tls/ca.pem")).unwrap()).unwrap();
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
    let session = ClientConnection::new(config.into(), "control.drover".try_into().unwrap());
    let socket = TcpStream::connect((site.address(1), site.port)).unwrap();
    let mut stream = StreamOwned::new(session.unwrap(), socket);
    let mut status = [0; 12];
    let request = format!("{request} HTTP/1.1\r\nhost: drover\r\ncontent-length: 2\r\n\r\n{{}}");
    stream.write_all(request.as_bytes()).and_then(|()| stream.read_exact(&mut status)).unwrap();
    String::from_utf8_lossy(&status).into_owned()
}

#[test]
fn a_caller_without_a_certificate_or_a_token_can_only_ask_to_join() {
    use drover_api::*;
    let site = Site::new();
    site.found("");
    assert_eq!(as_stranger(&site, "POST /v1/join"), "HTTP/1.1 400");
    let looking = [STATUS, SERVICE, WHY, SPECS, EVENTS, JOBS, LOGS, LOCAL_STATUS];
    let changing = [JOBS, TOKENS, LOCAL_STOP, "/v1/renew"];
    for (method, routes) in [("GET", &looking[..]), ("POST", &changing)] {
        for route in routes {
            let answer = as_stranger(&site, &format!("{method} {route}"));
            assert!(["HTTP/1.1 401", "HTTP/1.1 404"].contains(&&*answer), "{route}: {answer}");
        }
    }
}
