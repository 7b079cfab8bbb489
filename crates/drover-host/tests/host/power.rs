use drover_host::{probe_power, switch_power};
use drover_model::{Failure, Power, PowerTask};
use serde_json::{Value, json};

use crate::sandbox::*;

fn task(power: Power, devices: Value) -> PowerTask {
    let devices = serde_json::from_value(devices).unwrap();
    PowerTask { host: "h2".parse().unwrap(), power, devices, secrets: secrets() }
}

fn switch(power: Power, devices: Value) -> Result<(), Failure> {
    block_on(switch_power(&task(power, devices)))
}

/// Installs `fence_test`, whose `body` sees its options as variables.
fn agent(host: &Sandbox, body: &str) {
    host.script(
        "bin/fence_test",
        &format!("set -- $(cat); export \"$@\"; echo $* >>calls\n{body}"),
    );
}

#[test]
fn an_off_is_verified_and_names_the_host() {
    let Some(host) = anywhere() else { return };
    agent(
        &host,
        r#"case $action in metadata) echo '<parameter name="port">';; status) exit 2;; esac"#,
    );
    let params = json!({"action": "reboot", "password": {"secret": "db/password"}});
    switch(Power::Off, json!([{"agent": "fence_test", "params": params}])).unwrap();
    let options = "nodename=h2 password=hunter2";
    let wanted = ["action=metadata", "port=h2 action=off", "port=h2 action=status"];
    assert_eq!(host.read("calls"), wanted.map(|rest| format!("{options} {rest}\n")).concat());
}

#[test]
fn only_a_status_of_off_is_proof() {
    let Some(host) = anywhere() else { return };
    agent(&host, "echo hunter2 >&2; test $action = status && exit $plug; exit 0");
    let device = |plug| json!([{"agent": "fence_test", "params": {"plug": plug}}]);
    assert_has(&switch(Power::Off, device("0")).unwrap_err().summary, "still on");
    let failure = switch(Power::Off, device("1")).unwrap_err();
    assert_eq!((failure.exit_code, &*failure.stderr), (Some(1), "***\n"));
    switch(Power::On, device("1")).unwrap();
    let mut unverified = device("1");
    unverified[0]["verify"] = false.into();
    switch(Power::Off, unverified).unwrap();
}

#[test]
fn a_host_that_was_only_cut_off_is_not_let_back_in() {
    let Some(host) = anywhere() else { return };
    agent(&host, r#"echo "<action name='on' automatic='$plug'/>""#);
    let device = |plug| json!([{"agent": "fence_test", "params": {"plug": plug}}]);
    assert_has(&switch(Power::On, device("1")).unwrap_err().summary, "reboot the host");
    assert!(!host.read("calls").contains("action=on"));
    switch(Power::On, device("0")).unwrap();
    assert_has(&host.read("calls"), "action=on");
}

#[test]
fn outlets_go_off_together_and_are_verified_afterwards() {
    let Some(host) = anywhere() else { return };
    let off = "touch $plug; until test -e a -a -e b; do sleep 0.01; done; touch $plug.off";
    agent(
        &host,
        &format!("case $action in off) {off};; *) test -e a.off -a -e b.off && exit 2;; esac"),
    );
    let device = |plug| json!({"agent": "fence_test", "params": {"plug": plug}});
    switch(Power::Off, json!([device("a"), device("b")])).unwrap();
}

#[test]
fn bad_devices_are_refused_before_any_is_switched() {
    let Some(host) = anywhere() else { return };
    agent(&host, "");
    for params in
        [json!({"plug": "1\naction=on"}), json!({"a=b": "1"}), json!({"a": {"secret": "no/such"}})]
    {
        let devices = json!([{"agent": "fence_test"}, {"agent": "fence_test", "params": params}]);
        switch(Power::Off, devices).unwrap_err();
    }
    switch(Power::Off, json!([])).unwrap_err();
    switch(Power::Off, json!([{"agent": "fence_missing"}])).unwrap_err();
    assert_eq!(host.read("calls"), "");
}

const HANG: &str = "sleep 600 & echo $! >child; wait";

fn hanging(timeout: &str) -> Value {
    json!([{"agent": "fence_test", "params": {"plug": "1"}, "timeout": timeout}])
}

#[test]
fn nothing_outlives_a_timeout() {
    let Some(host) = anywhere() else { return };
    agent(&host, HANG);
    assert_has(&switch(Power::Off, hanging("2s")).unwrap_err().summary, "timed out");
    eventually(|| !is_running(host.pid("child")));
}

#[test]
fn nothing_outlives_a_dropped_attempt() {
    let Some(host) = anywhere() else { return };
    agent(&host, HANG);
    let task = task(Power::Off, hanging("10m"));
    let child = block_on(async {
        tokio::select! {
            biased;
            result = switch_power(&task) => panic!("{result:?}"),
            child = async { host.pid("child") } => child,
        }
    });
    eventually(|| !is_running(child));
}

#[test]
fn nothing_outlives_the_daemon() {
    let Some(host) = anywhere() else { return };
    let mut daemon = host.in_another_process(|| {
        agent(&host, HANG);
        switch(Power::Off, hanging("10m")).unwrap();
    });
    let child = host.pid("child");
    daemon.kill().unwrap();
    daemon.wait().unwrap();
    eventually(|| !is_running(child));
}

#[test]
fn the_real_dummy_agent_works() {
    let Some(host) = isolated(&["/usr/sbin/fence_dummy"]) else { return };
    let devices = json!([{"agent": "fence_dummy", "params": {"status_file": host.path("power")}}]);
    for (power, state) in [(Power::On, "on"), (Power::Off, "off"), (Power::Off, "off")] {
        switch(power, devices.clone()).unwrap();
        assert_eq!(host.read("power"), state);
    }
}

#[test]
fn the_real_scsi_agent_takes_the_plug_or_else_the_hosts_name() {
    let Some(host) = isolated(&["/usr/sbin/fence_scsi"]) else { return };
    host.script("bin/cmapctl", "echo 'cluster_name (str) = lab'; cat nodes");
    for (plug, name) in [(json!({"plug": "storage2"}), "storage2"), (json!({}), "h2")] {
        host.write("nodes", &format!("nodelist.node.1.name (str) = {name}\n"));
        let mut params = plug;
        params["corosync_cmap_path"] = json!(host.path("bin/cmapctl"));
        params["devices"] = json!(host.path("absent"));
        let task = task(Power::Off, json!([{"agent": "fence_scsi", "params": params}]));
        // It looks at the device only once it has found the node.
        assert_has(&block_on(probe_power(&task)).unwrap_err().stderr, "absent\" does not exist");
    }
}
