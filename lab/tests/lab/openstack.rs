//! The planner beside Debian's Keystone, Placement and Nova, whose hypervisors have the fake driver.

use drover_lab::{Cluster, Host, Link, run, wait_for, wait_until, wait_within};
use serde_json::{Value as Json, json};

const EXAMPLE: &str = include_str!("../../../examples/openstack.yaml");
const ANY_IMAGE: &str = "11111111-1111-4111-8111-111111111111";

/// Calls Nova's API as the admin.
fn nova(method: &str, path: &str, body: Json) -> Json {
    let address = Link::First.lab_address();
    let domain = json!({"name": "Default"});
    let login = json!({"auth": {
        "identity": {"methods": ["password"], "password": {"user": {"name": "admin", "domain": domain, "password": "hunter2"}}},
        "scope": {"project": {"name": "admin", "domain": domain}},
    }});
    let data = if body.is_null() { String::new() } else { format!("--json '{body}'") };
    let answer = run(&format!(
        "token=$(curl -sf -o /dev/null -w '%header{{x-subject-token}}' --json '{login}' {address}:5000/v3/auth/tokens)
        curl -sS --fail-with-body -X {method} {data} -H \"x-auth-token: $token\" \
            -H 'openstack-api-version: compute 2.74' {address}:8774/v2.1/{path}"
    ));
    serde_json::from_str(&answer).unwrap_or_default()
}

fn wait_until_on(id: &str, host: &str) {
    wait_until(&format!("{id} is active on {host}"), || {
        let server = &nova("GET", &format!("servers/{id}"), Json::Null)["server"];
        server["status"] == "ACTIVE" && server["OS-EXT-SRV-ATTR:host"] == host
    });
}

fn create(host: &str, flavor: &str, metadata: Json) -> String {
    let server = json!({"name": "vm", "flavorRef": flavor, "imageRef": ANY_IMAGE, "networks": "none", "host": host, "metadata": metadata});
    let id = nova("POST", "servers", json!({"server": server}))["server"]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    wait_until_on(&id, host);
    id
}

fn ask(host: &Host, command: &str) -> Json {
    serde_json::from_str(&host.run(&format!("drover {command} --json"))).unwrap()
}

/// The machine that has the id, as `NAME on HOST`.
fn machine(host: &Host, id: &str) -> Option<String> {
    let all = ask(host, "reservation ls");
    let found = all.as_array().unwrap().iter().find(|machine| machine["id"] == id)?;
    Some(format!("{} on {}", found["name"].as_str()?, found["host"].as_str()?))
}

lab_test!(a_server_that_is_made_moved_or_deleted_changes_the_next_placement, 1, |lab| {
    let cluster = Cluster::form(lab);
    let h1 = lab.host("h1");
    let address = Link::First.lab_address();
    run(&format!("setsid --fork $LAB/openstack/start {address} >$LAB/openstack/log 2>&1"));
    wait_within(std::time::Duration::from_secs(300), "Nova serves", || {
        (run("ls /opt/drover-lab/unpacked/nova/srv").contains("ready")).then_some(())
    });
    // The fake driver's hosts have 800,000 MiB each, which Nova gives out 1.5 times, so only one large server fits on a host.
    for (name, ram) in [("large", 700_000), ("small", 512), ("a third", 512)] {
        nova(
            "POST",
            "flavors",
            json!({"flavor": {"name": name, "id": name, "ram": ram, "vcpus": 1, "disk": 1}}),
        );
    }
    let aggregate = nova(
        "POST",
        "os-aggregates",
        json!({"aggregate": {"name": "fast", "availability_zone": "east"}}),
    );
    let action = format!("os-aggregates/{}/action", aggregate["aggregate"]["id"]);
    nova(
        "POST",
        &action,
        json!({"set_metadata": {"metadata": {"ssd": "true", "location.rack": "r1"}}}),
    );
    for host in ["v1", "v2", "v3"] {
        nova("POST", &action, json!({"add_host": {"host": host}}));
    }
    let large = ["v1", "v2"].map(|host| create(host, "large", json!({})));
    let small = create("v1", "small", json!({}));

    cluster.apply("{kind: Secret, name: openstack, data: {password: hunter2}}");
    let url = format!("http://{address}:5000");
    cluster.apply(
        &EXAMPLE.replace("https://keystone.example.com:5000", &url).replace("[h1, h2, h3]", "[h1]"),
    );
    wait_within(std::time::Duration::from_secs(100), "the schedule brings the servers", || {
        machine(h1, &small)
    });
    let v3 = h1.run("drover export host/v3");
    for part in ["rack: r1", "zone: east", "openstack.ssd", "openstack.aggregate.fast"] {
        assert!(v3.contains(part), "{v3}");
    }
    h1.run("drover export size/a-third; drover stop openstack-bridge");

    let login = format!("OS_AUTH_URL={url} OS_USERNAME=admin OS_PROJECT_NAME=admin");
    let observe = || h1.run(&format!("{login} OS_PASSWORD=hunter2 drover observe openstack"));
    let request =
        "echo '{kind: Service, name: shop/db, size: large}' | drover reservation create s1 -f -";
    let next_host = || {
        let planned: Json =
            serde_json::from_str(&h1.try_run(&format!("{request} --dry-run --json")).stdout)
                .unwrap();
        planned["machines"][0]["host"].as_str().map(str::to_owned)
    };
    assert!(observe().contains("Nothing to change"));
    assert_eq!(next_host().as_deref(), Some("v3"));

    nova(
        "POST",
        &format!("servers/{}/action", large[0]),
        json!({"os-migrateLive": {"host": "v3", "block_migration": "auto"}}),
    );
    wait_until_on(&large[0], "v3");
    // The migration holds room on the old host for a moment longer.
    wait_until("the move frees v1", || {
        !observe().is_empty() && next_host().as_deref() == Some("v1")
    });
    assert_eq!(machine(h1, &large[0]), Some(format!("openstack/{} on v3", large[0])));

    // A planned machine is counted once, and leaves no room for another.
    h1.run(request);
    let planned = create("v1", "large", json!({"drover": "shop/db"}));
    observe();
    assert_eq!(machine(h1, &planned).as_deref(), Some("shop/db on v1"));
    assert_eq!(ask(h1, "reservation ls").as_array().unwrap().len(), 4);
    h1.run("drover reservation release s1 --yes");
    observe();
    assert_eq!(next_host(), None);

    nova("DELETE", &format!("servers/{}", large[1]), Json::Null);
    wait_for("the deletion shows", || {
        (!observe().is_empty() && machine(h1, &large[1]).is_none()).then_some(())
    });
    assert_eq!(next_host().as_deref(), Some("v2"));
    let services = nova("GET", "os-services?host=v2", Json::Null);
    nova(
        "PUT",
        &format!("os-services/{}", services["services"][0]["id"].as_str().unwrap()),
        json!({"status": "disabled"}),
    );
    observe();
    assert_eq!(next_host(), None);

    let before = h1.run("drover export");
    let refused = h1.try_run(&format!("{login} OS_PASSWORD=wrong drover observe openstack"));
    crate::ssh::assert_tells(refused, 3, &["401", "OS_"]);
    assert_eq!(h1.run("drover export"), before);
    assert!(!before.contains("hunter2"));
});
