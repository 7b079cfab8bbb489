//! `observe openstack` against a mock, for what a real cloud does only by chance. The lab has the real one.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::harness::*;

fn answer(url: &str, path: &str, is_broken: bool) -> (u16, Value) {
    let server = |id| {
        let flavor = json!({"vcpus": 1, "ram": 512, "disk": 1, "ephemeral": 0, "swap": 0});
        json!([{"id": id, "name": id, "metadata": {}, "flavor": flavor, "OS-EXT-SRV-ATTR:hypervisor_hostname": "v1"}])
    };
    let entry = |kind| json!({"type": kind, "endpoints": [{"interface": "public", "url": url}]});
    let body = match path.trim_end_matches('?') {
        "/v3/auth/tokens" => json!({"token": {"catalog": [entry("compute"), entry("placement")]}}),
        "/resource_providers" => json!({"resource_providers": [{"uuid": "p", "name": "v1"}]}),
        "/resource_providers/p/inventories" => {
            json!({"inventories": {"MEMORY_MB": {"total": 4096, "reserved": 0, "allocation_ratio": 1.0}}})
        }
        "/servers/detail?all_tenants=true" => {
            json!({"servers": server("a"), "servers_links": [{"rel": "next"}]})
        }
        "/servers/detail?all_tenants=true&marker=a" if is_broken => {
            return (500, json!({"computeFault": {"message": "a cell is down"}}));
        }
        "/servers/detail?all_tenants=true&marker=a" => json!({"servers": server("b")}),
        _ => {
            json!({"allocations": {}, "hypervisors": [], "services": [], "aggregates": [], "flavors": []})
        }
    };
    (200, body)
}

/// Each of its tokens is good for two calls.
fn serve(listener: TcpListener, url: String, is_broken: Arc<AtomicBool>) {
    let [mut token, mut uses] = [0, 0];
    for stream in listener.incoming() {
        let mut stream = BufReader::new(stream.unwrap());
        let head: Vec<_> = stream
            .by_ref()
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        let header = |name: &str| {
            head.iter().find_map(|line| line.strip_prefix(name)?.parse::<usize>().ok())
        };
        stream.read_exact(&mut vec![0; header("content-length: ").unwrap_or(0)]).unwrap();
        let (mut code, body) =
            answer(&url, head[0].split(' ').nth(1).unwrap(), is_broken.load(SeqCst));
        uses += 1;
        if head[0].starts_with("POST") {
            [token, uses] = [token + 1, 0];
        } else if uses > 2 || header("x-auth-token: ") != Some(token) {
            code = 401;
        }
        let reply = format!("HTTP/1.0 {code} x\r\nX-Subject-Token: {token}\r\n\r\n{body}");
        stream.get_mut().write_all(reply.as_bytes()).unwrap();
    }
}

#[test]
fn a_reading_outlasts_its_tokens_and_one_that_breaks_off_deletes_nothing() {
    let site = Site::new();
    let h1 = site.found("");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let line = format!("observe openstack --auth-url {url} --username admin --project-name admin");
    let is_broken = Arc::new(AtomicBool::new(false));
    std::thread::spawn({
        let is_broken = is_broken.clone();
        || serve(listener, url, is_broken)
    });
    let observe = |code| {
        let mut command = h1.command(&line);
        command.env("OS_PASSWORD", "hunter2").env("NO_PROXY", "*");
        Running::new(command, "").exits(code)
    };
    let ids = || {
        h1.json("reservation ls")
            .as_array()
            .unwrap()
            .iter()
            .map(|machine| machine["id"].clone())
            .collect::<Vec<_>>()
    };

    tells(&h1.exits(2, &line), &["OS_PASSWORD is not set"]);
    observe(0);
    assert_eq!(ids(), ["a", "b"]);
    is_broken.store(true, SeqCst);
    tells(&observe(1), &["500", "a cell is down", "nothing was changed"]);
    assert_eq!(ids(), ["a", "b"]);
}
