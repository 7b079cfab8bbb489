//! Attributes, as an operator sees them and as agents do through the stand-ins.

use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::harness::*;

/// Runs a stand-in as the agent of `db_pg` on h2 would.
fn tool(host: &Host, line: &str) -> Running {
    let (name, arguments) = line.split_once(' ').unwrap();
    let mut command = host.command(arguments);
    command.arg0(name).env("DROVER_HOST", "h2").env("OCF_RESOURCE_INSTANCE", "db_pg");
    command.env("OCF_RESKEY_CRM_meta_notify", "true");
    Running::new(command, "")
}

#[test]
fn an_operator_sets_lists_and_unsets() {
    let site = Site::new();
    let h1 = site.found("");
    h1.ok("attribute set h1 score 5 --lifetime reboot");
    h1.ok("attribute set h1 score -INFINITY");
    h1.ok("attribute set h1 data LATEST");
    tells(&h1.ok("attribute ls"), &["data", "forever", "LATEST", "score", "reboot", "-INFINITY"]);
    h1.ok("attribute unset h1 score");
    let left = json!([{"host": "h1", "name": "data", "lifetime": "forever", "value": "LATEST"}]);
    assert_eq!(h1.json("attribute ls h1"), left);
    tells(&h1.exits(2, "attribute set h9 a b"), &["h9"]);
    assert_eq!(h1.json("job ls"), json!([]));
}

#[test]
fn the_stand_ins_answer_as_stock_agents_expect() {
    let site = Site::new();
    let db = crate::agents::ocf_service(&site, "db", "h1, h2", "true");
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply(&db);
    let dialogue = [
        ("crm_attribute -l forever -N h1 -n data -G -q", 105, ""),
        ("crm_attribute -l forever -N h1 -n data -v STREAMING|SYNC", 0, ""),
        ("crm_attribute -l forever -N h1 -n data -G -q", 0, "STREAMING|SYNC\n"),
        ("crm_attribute --node=h1 --name data", 0, "scope=nodes  name=data value=STREAMING|SYNC\n"),
        ("crm_attribute -l reboot -N h1 -n data --query --quiet --default none", 0, "none\n"),
        ("crm_attribute -l forever -N h1 -n data -D", 0, ""),
        ("crm_attribute -l forever -N h1 -n data -D", 0, ""),
        ("crm_attribute -l forever -N h1 -n data -G -q", 105, ""),
        ("crm_attribute -l reboot -N h9 -n data -v 1", 105, ""),
        ("crm_attribute -p -v -INFINITY", 0, ""),
        ("crm_attribute -l reboot -N h2 -n master-db_pg -G -q", 0, "-INFINITY\n"),
        ("crm_master -Q -l reboot -v 10", 0, ""),
        ("crm_master -N h2 -l reboot -G --quiet", 0, "10\n"),
        ("crm_attribute --type crm_config --name INFO -s redis_replication -v h2 -q", 0, ""),
        ("crm_attribute --type crm_config --name INFO -s redis_replication --query -q", 0, "h2\n"),
        ("attrd_updater -d 0s -S status -n gtid -v $(id)", 0, ""),
        ("attrd_updater -p -N h2 -n gtid -Q", 0, "name=\"gtid\" host=\"h2\" value=\"\\$(id)\"\n"),
        ("attrd_updater -D -n gtid", 0, ""),
        ("attrd_updater --query -n gtid", 105, ""),
        ("pacemakerd -$", 0, "Pacemaker 2.1.5\n"),
        ("crm_node -n", 0, "h2\n"),
        ("crm_node -l -p", 0, "h1 h2\n"),
        ("crm_node -q", 0, "1\n"),
        ("crm_resource -Q -r db_pg -z -g cpu", 102, ""),
        ("crm_resource -r db_pg -z -p cpu -v 2", 102, ""),
        ("crm_resource -B -r db_pg -N h2 -Q", 105, ""),
        ("crm_resource --resource db_pg --meta --get-parameter notify", 0, "true\n"),
        ("crm_resource --resource db_pg --meta --get-parameter clone-max", 105, ""),
        ("crm_resource --resource db_pg --meta --get-parameter target-role", 64, ""),
        ("crm_resource --resource other --meta --get-parameter notify", 64, ""),
        ("crm_resource --resource db_pg --locate", 105, ""),
        ("attrd_updater -n gtid --update-delay --delay 0", 0, ""),
        ("attrd_updater -R", 0, ""),
        ("cibadmin -Q --xpath //node_state//nvpair[@name='absent']", 105, ""),
        ("cibadmin -Q --xpath //node_state//lrm_resource", 64, ""),
        ("cibadmin -Q --xpath //nvpair[@name='target-role']", 64, ""),
        ("cibadmin -Q --xpath //node_state[1]", 64, ""),
        ("cibadmin --erase", 64, ""),
        ("crm_simulate -Ls", 64, ""),
        ("crm_resource --list-operations", 64, ""),
        ("crm_mon -1", 64, ""),
    ];
    for (line, code, printed) in dialogue {
        let mut running = tool(&h2, line);
        running.exits(code);
        assert_eq!(running.stdout(), printed, "{line}");
    }
    let id = tool(&h2, "crm_node -i").exits(0);
    tells(
        &tool(&h2, "crm_node -l").exits(0),
        &["h1 member\n", &format!("{} h2 member", id.trim())],
    );
    tool(&h2, "attrd_updater -n drbd-r0 --update-both a\"b --delay 0").exits(0);
    let id = id.trim();
    let query = format!(
        "cibadmin -Q --xpath /cib/status/node_state[@id='{id}']/transient_attributes\
        /instance_attributes/nvpair[starts-with(@name,'drbd-')]"
    );
    let pair =
        format!("<nvpair id=\"status-{id}-drbd-r0\" name=\"drbd-r0\" value=\"a&quot;b\"/>\n");
    assert_eq!(tool(&h2, &query).exits(0), pair);
    tells(
        &tool(&h2, "cibadmin -Q").exits(0),
        &["name=\"INFO\"", "uname=\"h1\"", "<status>", &pair],
    );
    let status = tool(&h2, "crm_mon -1 --output-as=xml").exits(0);
    tells(&status, &["<node name=\"h1\" ", " online=\"true\"", "\n", "<node name=\"h2\" "]);
}

#[test]
fn a_stand_in_waits_for_the_cluster_rather_than_fail() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.ok("attribute set h2 data DISCONNECT");
    for away in [&h1, &h2] {
        away.stop_daemon();
        let mut read = tool(&h2, "crm_attribute -l forever -n data -G -q");
        let mut write = tool(&h2, "attrd_updater -n seen -U yes");
        // Time for both to meet the outage.
        h2.exits(4, "attribute set h2 other value");
        away.start_daemon();
        assert_eq!(read.exits(0), "DISCONNECT\n");
        write.exits(0);
        tells(&h1.ok("attribute ls h2"), &["seen"]);
        h1.ok("attribute unset h2 seen");
    }
}
