//! What an imported CIB runs, and above all what it keeps down.

use serde_json::{Value, json};

use crate::harness::*;

/// A CIB of the nodes h1 to h3, all of which are up.
#[derive(Clone, Default)]
struct Cib {
    options: &'static str,
    resources: String,
    constraints: String,
    /// The lasting attributes of h2, and what the status section says of it.
    attributes: &'static str,
    state: String,
    tickets: &'static str,
}

/// `pairs` has words such as `name=value`.
fn set(kind: &str, pairs: &str) -> String {
    let pairs = pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let pairs = pairs.map(|(name, value)| format!(r#"<nvpair name="{name}" value="{value}"/>"#));
    format!("<{kind}>{}</{kind}>", pairs.collect::<String>())
}

fn holding(name: &str, inner: &str) -> String {
    let monitor = r#"<operations><op name="monitor" interval="10s"/></operations>"#;
    format!(r#"<primitive id="{name}" class="ocf" type="Dummy">{inner}{monitor}</primitive>"#)
}

fn dummy(name: &str, meta: &str) -> String {
    holding(name, &set("meta_attributes", meta))
}

fn dummies(names: &str) -> String {
    names.split(' ').map(|name| dummy(name, "")).collect()
}

fn group(name: &str, members: String) -> String {
    format!(r#"<group id="{name}">{members}</group>"#)
}

fn promotable(name: &str, meta: &str) -> String {
    let meta = set("meta_attributes", &format!("promotable=true {meta}"));
    format!(r#"<clone id="{name}">{meta}{}</clone>"#, dummy(&format!("{name}-copy"), ""))
}

fn order(first: &str, then: &str) -> String {
    format!(r#"<rsc_order id="o" first="{first}" then="{then}"/>"#)
}

fn with(dependent: &str, provider: &str, keys: &str) -> String {
    format!(r#"<rsc_colocation id="c" rsc="{dependent}" with-rsc="{provider}" {keys}/>"#)
}

fn ban(resource: &str, tests: &str) -> String {
    format!(
        r#"<rsc_location id="l" rsc="{resource}"><rule id="r" score="-INFINITY">{tests}</rule></rsc_location>"#
    )
}

fn passing(pairs: &str) -> String {
    format!("<transient_attributes>{}</transient_attributes>", set("instance_attributes", pairs))
}

const BESIDE: &str = r#"score="INFINITY""#;
const BESIDE_PRIMARY: &str = r#"score="INFINITY" with-rsc-role="Promoted""#;

impl Cib {
    fn new(resources: String, constraints: String) -> Self {
        Self { resources, constraints, ..Self::default() }
    }

    fn text(&self) -> String {
        let Self { options, resources, constraints, attributes, state, tickets } = self;
        let options = set("cluster_property_set", options);
        let attributes = set("instance_attributes", attributes);
        let up = |name, inner| {
            format!(
                r#"<node_state uname="{name}" in_ccm="true" crmd="online">{inner}</node_state>"#
            )
        };
        let states = [up("h1", ""), up("h2", state), up("h3", "")].concat();
        format!(
            r#"<cib validate-with="pacemaker-3.9"><configuration><crm_config>{options}</crm_config>
            <nodes><node uname="h1"/><node uname="h2">{attributes}</node><node uname="h3"/></nodes>
            <resources>{resources}</resources><constraints>{constraints}</constraints>
            </configuration><status>{states}<tickets>{tickets}</tickets></status></cib>"#
        )
    }

    fn import(&self) -> Imported {
        let site = Site::new();
        site.write("cib.xml", &self.text());
        let output = site.host("none").json("import pacemaker cib.xml");
        site.write("out.json", &output["specs"].to_string());
        site.host("none").ok("validate -f out.json");
        let placed =
            site.host("none").command("place --partial --json -f out.json").output().unwrap();
        Imported { site, output, placed: serde_json::from_slice(&placed.stdout).unwrap() }
    }
}

struct Imported {
    site: Site,
    output: Value,
    placed: Value,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Imported {
    fn spec(&self, name: &str) -> &Value {
        items(&self.output["specs"]).find(|spec| spec["name"] == name).unwrap()
    }

    /// The primitives that would run, in the order of the specs.
    fn running(&self) -> String {
        let runs =
            |spec: &&Value| self.placed["assignments"][spec["name"].as_str().unwrap()].is_array();
        let resources =
            items(&self.output["specs"]).filter(runs).flat_map(|spec| items(&spec["resources"]));
        let enabled = resources.filter(|resource| resource["disabled"] != true);
        enabled.map(|resource| resource["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    fn serious(&self) -> Vec<&str> {
        let notes = items(&self.output["notes"]).filter(|note| note["rank"] == "serious");
        notes.map(|note| note["text"].as_str().unwrap()).collect()
    }
}

#[test]
fn what_needs_a_stopped_resource_stays_down() {
    let storage = group("storage", dummy("lvm", "") + &dummy("mount", "target-role=Stopped"));
    let cib = |constraints| {
        Cib::new(storage.clone() + &group("app", dummies("ip db web")), constraints).import()
    };
    assert_eq!(cib(order("lvm", "app")).running(), "lvm ip db web");
    assert_eq!(cib(with("db", "mount", BESIDE)).running(), "lvm ip");
    let whole = cib(order("storage", "app"));
    assert_eq!(whole.running(), "lvm");
    assert_eq!(
        whole.spec("app")["description"],
        "app is disabled: it needs mount, which does not run."
    );
    assert_eq!(whole.spec("app")["after"], json!(["storage"]));
    assert_eq!(whole.output["notes"], json!([]));

    let any = |names: &str| {
        let names: String =
            names.split(' ').map(|name| format!(r#"<resource_ref id="{name}"/>"#)).collect();
        format!(
            r#"<rsc_order id="o"><resource_set sequential="false" require-all="false">{names}</resource_set>
            <resource_set><resource_ref id="app"/></resource_set></rsc_order>"#
        )
    };
    assert_eq!(cib(any("mount lvm")).running(), "lvm ip db web");
    assert_eq!(cib(any("mount")).running(), "lvm");
}

#[test]
fn what_drover_cannot_follow_is_disabled_with_all_that_needs_it() {
    let bundle = r#"<bundle id="first"><podman image="x"/></bundle>"#.to_owned();
    let nagios = r#"<primitive id="first" class="nagios" type="check_tcp"/>"#.to_owned();
    let hidden = holding("first", &set("instance_attributes", "passwd=lrm://"));
    let odd = r#"<primitive id="first" class="ocf" type="../x"/>"#.to_owned();
    let inside = dummy("first", "container=vm");
    let [some, notified] =
        ["promoted-max=2", "promoted-max=3 notify=true"].map(|meta| promotable("first", meta));
    for first in [bundle, nagios, hidden, odd, inside, some, notified] {
        let constraints = order("first", "then") + &with("rival", "first", r#"score="-INFINITY""#);
        let imported = Cib::new(first.clone() + &dummies("then rival free"), constraints).import();
        assert_eq!(imported.running(), "free", "{first}");
        assert_eq!(imported.serious().len(), 3, "{first}");
    }
    let circle = Cib::new(dummies("a b c"), order("a", "b") + &order("b", "a")).import();
    assert_eq!(circle.running(), "c");
}

#[test]
fn a_clone_of_primaries_runs_unless_a_copy_could_stay_a_replica() {
    let cib = |constraints: &str| {
        Cib::new(promotable("db", "promoted-max=3") + &dummies("ip"), constraints.into()).import()
    };
    let follows = with("ip", "db", BESIDE_PRIMARY);
    let imported = cib(&follows);
    let db = imported.spec("db");
    assert_eq!(
        (&db["topology"], &db["resources"][0]["ocf"]["promote"]),
        (&json!("span"), &json!(true))
    );
    assert_eq!(imported.spec("ip")["placement"]["requires"], json!(["db"]));
    assert_eq!((&*imported.running(), imported.serious().len()), ("db-copy ip", 0));

    let on_h2 = r#"<rsc_location id="l" rsc="db" role="Promoted" node="h2" score="-INFINITY"/>"#;
    assert_eq!(cib(&(follows + on_h2)).running(), "");
    assert_eq!(cib(&with("db", "ip", r#"score="-100" rsc-role="Promoted""#)).running(), "ip");
    assert_eq!(
        cib(&with("ip", "db", r#"score="INFINITY" with-rsc-role="Unpromoted""#)).running(),
        "db-copy"
    );
}

#[test]
fn an_order_and_a_colocation_hold_while_it_runs() {
    let constraints = order("mount", "db") + &with("db", "mount", BESIDE);
    let imported = Cib::new(dummies("mount db"), constraints).import();
    let db = imported.spec("db");
    assert_eq!((&db["strict"], &db["placement"]["requires"]), (&json!(true), &json!(["mount"])));
    let forecast = imported.site.host("none").json("what-if --fail db -f out.json");
    let [db, mount] = [0, 1].map(|index| &forecast["services"][index]);
    assert_eq!((&db["state"], &db["hosts"]), (&json!("up"), &mount["hosts"]));
    assert!(mount["downtime_seconds"].as_f64() > Some(0.0), "{mount}");
}

#[test]
fn what_goes_with_a_primary_joins_its_service_in_order() {
    let resources = promotable("one", "") + &promotable("two", "") + &dummies("db mount address");
    let constraints = [
        with("mount", "one", BESIDE_PRIMARY),
        with("mount", "two", BESIDE_PRIMARY),
        with("db", "mount", BESIDE),
        with("address", "one", r#"score="2000" with-rsc-role="Promoted""#),
        order("mount", "db"),
        order("db", "address"),
    ];
    let cib = Cib {
        state: passing("master-one-copy=5 master-two-copy=5"),
        ..Cib::new(resources, constraints.concat())
    };
    let imported = cib.import();
    assert!(imported.running().ends_with("-copy mount db address"), "{}", imported.running());
    let forecast = imported.site.host("none").json("what-if --lose h1 -f out.json");
    assert!(forecast["services"][0]["primary"].is_string(), "{forecast}");
}

#[test]
fn an_interleaved_clone_after_a_promotion_runs_only_beside_the_primary() {
    let meta = set("meta_attributes", "interleave=true");
    let resources =
        promotable("db", "") + &format!(r#"<clone id="agents">{meta}{}</clone>"#, dummies("agent"));
    let order = r#"<rsc_order id="o" first="db" first-action="promote" then="agents" then-action="start"/>"#;
    let imported = Cib::new(resources, order.into()).import();
    assert_eq!(imported.spec("db")["resources"][1]["role"], "primary");
}

#[test]
fn a_group_that_runs_in_part_is_still_avoided() {
    let live = group("live", dummy("ip", "") + &dummy("db", "target-role=Stopped"));
    let imported =
        Cib::new(live + &dummies("test"), with("test", "live", r#"score="-INFINITY""#)).import();
    assert_eq!(imported.spec("test")["placement"]["avoids"], json!(["live"]));
}

#[test]
fn rules_on_attributes_stay_live_and_those_on_dates_err_on_the_safe_side() {
    let cib = |tests| {
        Cib { state: passing("pingd=100 other=1"), ..Cib::new(dummies("web"), ban("web", tests)) }
            .import()
    };
    let pinged = cib(r#"<expression attribute="pingd" operation="not_defined"/>"#);
    assert_eq!(pinged.spec("web")["placement"]["where"], "not (not pingd)");
    assert_eq!(pinged.spec("h2")["initial_attributes"]["reboot"], json!({"pingd": "100"}));
    assert_eq!(pinged.placed["assignments"]["web"], json!(["h2"]));
    assert_eq!(
        cib(r#"<date_expression operation="lt" end="2020-01-01 10:00:00Z"/>"#).running(),
        "web"
    );
    assert_eq!(cib(r#"<date_expression operation="lt" end="2999-01-01"/>"#).running(), "");
    let at_night =
        cib(r#"<date_expression operation="date_spec"><date_spec hours="0-5"/></date_expression>"#);
    assert_eq!((at_night.running().as_str(), at_night.serious().len()), ("", 1));
}

#[test]
fn a_rule_of_a_primary_or_of_what_follows_it_spares_the_replicas() {
    let unreached = r#"<expression attribute="pingd" operation="not_defined"/>"#;
    let of_primary = ban("db", unreached).replace("<rule ", r#"<rule role="Promoted" "#);
    for rule in [of_primary, ban("address", unreached)] {
        let resources = promotable("db", "") + &dummies("address");
        let cib = Cib::new(resources, rule + &with("address", "db", BESIDE_PRIMARY));
        let roles = |state: &str| {
            let imported = Cib { state: passing(state), ..cib.clone() }.import();
            assert_eq!(
                imported.spec("db")["placement"],
                json!({"primary_where": "not (not pingd)"})
            );
            assert_eq!(imported.placed["assignments"]["db"], json!(["h1", "h2", "h3"]));
            imported.placed["roles"]["db"].clone()
        };
        assert_eq!(roles("master-db-copy=5 pingd=1"), json!(["replica", "primary", "replica"]));
        assert_eq!(roles("master-db-copy=5"), json!(["replica", "replica", "replica"]));
    }
}

#[test]
fn a_ticket_is_a_service_that_an_operator_starts() {
    let needs = r#"<rsc_ticket id="t" rsc="web" ticket="east"/>"#;
    let cib = |tickets| Cib { tickets, ..Cib::new(dummies("web"), needs.into()) }.import();
    assert_eq!(cib("").running(), "");
    assert_eq!(cib(r#"<ticket_state id="east" granted="true" standby="true"/>"#).running(), "");
    let granted = cib(r#"<ticket_state id="east" granted="true"/>"#);
    assert_eq!(granted.running(), "web");

    let site = &granted.site;
    let h1 = site.found("");
    h1.apply(&granted.spec("ticket-east").to_string());
    h1.apply(&site.service("web", "after: [ticket-east]\nstrict: true"));
    assert!(site.pid("web@h1").is_some());
    h1.ok("stop ticket-east --yes");
    assert_eq!(site.pid("web@h1"), None);
    h1.ok("start ticket-east");
    h1.ok("wait web --state up --timeout 30s");
}

#[test]
fn the_state_of_the_cluster_keeps_things_down() {
    let history = |action: &str, code: u8| {
        format!(
            r#"<lrm><lrm_resource id="db"><lrm_rsc_op operation="{action}" call-id="3" rc-code="{code}"/></lrm_resource></lrm>"#
        )
    };
    let cib = |options, meta, state| {
        Cib { options, state, ..Cib::new(dummy("db", meta), String::new()) }.import()
    };
    let hosts = |imported: Imported| imported.placed["assignments"]["db"].clone();
    assert_eq!(hosts(cib("", "", history("start", 6))), Value::Null);
    assert_eq!(cib("", "", history("start", 5)).spec("db")["status"]["failed_on"], json!(["h2"]));
    assert_eq!(hosts(cib("", "is-managed=false", String::new())), Value::Null);
    assert_eq!(hosts(cib("maintenance-mode=true", "", String::new())), Value::Null);
    let unmanaged = cib("", "is-managed=false target-role=Stopped", history("start", 0));
    assert_eq!(unmanaged.spec("db")["orchestrate"], "no");
    assert_eq!(hosts(unmanaged), json!(["h2"]));

    let site = Site::new();
    site.write(
        "cib.xml",
        &Cib::new(dummies("db"), String::new()).text().replace("<cib ", r#"<cib have-quorum="0" "#),
    );
    tells(
        &site.host("none").exits(3, "import pacemaker cib.xml --strict"),
        &["db is disabled", "quorum"],
    );
}

#[test]
fn parameters_stay_as_they_are_on_each_node() {
    let on_h2 = r##"<instance_attributes score="2"><rule><expression attribute="#uname" operation="eq" value="h2"/></rule>
        <nvpair name="nic" value="bond0"/></instance_attributes>"##;
    let usual = set("instance_attributes", "nic=eth0 1=${var.x}");
    let imported = Cib::new(holding("ip", &(usual + on_h2)), String::new()).text();
    let site = Site::new();
    site.write("cib.xml", &imported);
    let ip = &site.host("none").json("import pacemaker cib.xml")["specs"][3];
    assert_eq!(ip["resources"][0]["ocf"]["params"], json!({"1": "${var.x}", "nic": "eth0"}));
    let own = &ip["overrides"][0];
    assert_eq!(
        (&own["hosts"], &own["resources"][0]["ocf"]["params"]["nic"]),
        (&json!(["h2"]), &json!("bond0"))
    );
}

#[test]
fn an_initial_attribute_is_read_and_can_be_unset_for_good() {
    let imported = Cib { attributes: "data-status=DISCONNECT", ..Cib::default() }.import();
    let spec = imported.spec("h2").to_string().replace("h2", "h1");
    let h1 = imported.site.found("");
    h1.apply(&spec);
    tells(&h1.ok("attribute ls h1"), &["data-status", "forever", "DISCONNECT"]);
    h1.ok("attribute unset h1 data-status");
    h1.apply(&spec);
    assert!(!h1.ok("attribute ls h1").contains("DISCONNECT"));
}

#[test]
fn a_serious_note_is_not_lost_among_thousands() {
    let noisy =
        (0..2000).map(|number| dummy(&format!("r{number}"), &format!("colour=red n{number}=1")));
    let site = Site::new();
    site.write(
        "cib.xml",
        &Cib::new(noisy.collect::<String>() + "<bundle id=\"box\"/>", String::new()).text(),
    );
    let notes = |flags: &str| {
        let output =
            site.host("none").command(&format!("import pacemaker cib.xml{flags}")).output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    let summary = notes("");
    let lines: Vec<_> = summary.lines().collect();
    tells(lines[0], &["warning:", "box is left out"]);
    assert_eq!(lines[6..], ["notes: 1 serious, 0 changed, 2001 minor; --all-notes lists each"]);
    assert_eq!(notes(" --all-notes").lines().count(), 2003);
}
