//! Each `ceph orch` command, through Ceph's own client.

use drover_lab::{Ceph, Lab, Link, stays, wait_until};
use serde_json::Value as Json;

use super::{CORE, DISKS, count, items};
use crate::QUIET;
use crate::ssh::assert_tells;

struct Orch<'a>(Ceph<'a>);

impl Orch<'_> {
    /// Waits for the jobs that it names.
    #[track_caller]
    fn run(&self, command: &str) -> String {
        let said = self.begin(command);
        let jobs =
            said.split("`drover job wait ").skip(1).filter_map(|part| part.split('`').next());
        jobs.for_each(|job| self.0.finish(job));
        said
    }

    #[track_caller]
    fn begin(&self, command: &str) -> String {
        println!("ceph orch {command}");
        self.0.admin.run(&format!("ceph orch {command}"))
    }

    #[track_caller]
    fn refuses(&self, command: &str, why: &str) {
        let outcome = self.0.admin.try_run(&format!("ceph orch {command}"));
        assert!(
            !outcome.succeeded()
                && outcome.stderr.contains(why)
                && !outcome.stderr.contains("Traceback"),
            "{outcome}"
        );
    }

    fn daemon(&self, name: &str) -> Json {
        items(&self.0.ask("orch ps"))
            .find(|value| value["daemon_name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    fn host(&self, name: &str) -> Json {
        items(&self.0.ask("orch host ls"))
            .find(|value| value["hostname"] == name)
            .cloned()
            .unwrap_or_default()
    }

    fn osd_on(&self, host: &str) -> Vec<String> {
        let all = self.0.ask(&format!("orch ps {host} --daemon-type osd"));
        items(&all).map(|value| value["daemon_id"].as_str().unwrap().to_owned()).collect()
    }
}

fn cluster(lab: &Lab) -> Orch<'_> {
    let ceph = Ceph::bare(lab, &DISKS);
    // Loop devices have no serial number, without which Ceph cannot name one for its lights.
    ceph.admin.run(
        r#"mkdir -p /run/udev/data; number=$(stat -Lc %Hr:%Lr /dev/disk/by-id/h1-a)
        printf 'E:ID_MODEL=disk\nE:ID_SERIAL_SHORT=a\n' >/run/udev/data/b$number
        printf '#!/bin/sh\necho "$2" >>/run/ledctl.log\n' | install /dev/stdin $LAB/bin/ledctl"#,
    );
    ceph.bootstrap();
    let orch = Orch(ceph);
    let preview = orch.run(&format!("apply --dry-run -i - <<'END'\n{CORE}\nEND"));
    assert!(preview.contains("h2 h3") && preview.matches("/dev/loop").count() == 3, "{preview}");
    assert_eq!(count(&orch.0.ask("orch ps")), 2);
    orch.run(&format!("apply -i - <<'END'\n{CORE}\nEND"));
    orch.0.wait_until_healthy();
    orch
}

lab_test!(services_daemons_and_upgrades_are_driven, 3, |lab| {
    let orch = cluster(lab);
    let h2 = lab.host("h2");
    let ceph = &orch.0;
    assert_eq!(orch.run("status"), "Backend: drover\nAvailable: Yes\nPaused: No");
    let stranger = "curl -s -o /dev/null -w '%{http_code}' --unix-socket /run/drover-ceph/mgr.h2/gateway.sock -d '{\"pause\":null}' http://x/v1/orch";
    assert_eq!(h2.run(stranger), "401");

    orch.run("pause");
    assert!(orch.run("status").ends_with("Paused: Yes"));
    orch.run("apply mds home --placement h2");
    stays("nothing is deployed", QUIET, || !h2.try_run("pgrep ceph-mds").succeeded());
    orch.run("resume");
    ceph.until("orch ps --daemon-type mds", |value| {
        value[0]["status"] == 1 && value[0]["version"].is_string()
    });
    let mds = orch.daemon("mds.home.h2");
    assert!(
        h2.run("ceph --version").contains(&format!("version {}", mds["version"].as_str().unwrap()))
            && mds["memory_usage"].as_u64() > Some(1 << 20),
        "{mds}"
    );
    assert!(mds["events"].to_string().contains("is up on h2"), "{mds}");
    assert!(mds["created"].is_string() && mds["started"].is_string(), "{mds}");
    orch.run("apply mds home --placement h3 --no-overwrite");
    assert_eq!(ceph.ask("orch ls mds")[0]["placement"]["hosts"][0], "h2");
    let export = orch.run("ls --export");
    assert!(
        orch.run(&format!("apply -i - <<'END'\n{export}\nEND"))
            .lines()
            .all(|line| !line.starts_with("add"))
    );
    assert_eq!(orch.run("ls --export"), export);

    let pid = || h2.try_run("pgrep ceph-mds").stdout;
    for target in ["%s mds.home", "daemon %s mds.home.h2"] {
        let started = || orch.daemon("mds.home.h2")["started"].as_str().unwrap().to_owned();
        let first_start = started();
        let act = |verb: &str| {
            let before = pid();
            orch.run(&target.replace("%s", verb));
            (before == pid(), !pid().is_empty())
        };
        assert_eq!(
            ["stop", "start", "restart", "redeploy"].map(act),
            [(false, false), (false, true), (false, true), (false, true)]
        );
        assert!(started() > first_start);
        h2.run("echo >/run/drover-ceph/mds.home.h2/ceph.conf");
        assert_eq!(act("reconfig"), (true, true));
        h2.run("grep mon_host /run/drover-ceph/mds.home.h2/ceph.conf");
    }
    let prefix = h2.run("mkdir -p $LAB/next/bin; cp /usr/bin/ceph* $LAB/next/bin; ln -s /usr/share $LAB/next; echo $LAB/next");
    orch.run(&format!("daemon redeploy mds.home.h2 --image {prefix}"));
    assert!(h2.run("readlink /proc/$(pgrep ceph-mds)/exe").starts_with(&prefix));

    orch.refuses("daemon add mds home h3", "follows its spec");
    // Ceph 16's client lacks these two commands.
    if h2.run("ceph --version").contains("version 16.") {
        orch.run("apply mds home --unmanaged");
    } else {
        orch.run("set-unmanaged mds.home");
        orch.run("set-managed mds.home");
        orch.refuses("daemon add mds home h3", "follows its spec");
        orch.run("set-unmanaged mds.home");
        orch.refuses("apply loki", "cannot run that type");
    }
    orch.run("daemon add mds home h3");
    orch.run("daemon rm mds.home.h2");
    assert_eq!((pid(), &orch.daemon("mds.home.h3")["status"]), (String::new(), &1.into()));
    orch.run("rm mds.home");
    assert!(
        !ceph.ask("auth ls").to_string().contains("mds.home") && !orch.run("ls").contains("mds")
    );

    orch.run("apply node-exporter h2");
    assert_eq!(orch.daemon("node-exporter.h2")["ports"][0], 9100);
    orch.refuses("apply mon label:none", "lose their quorum");
    orch.refuses("apply mgr label:none", "no mgr would be left");
    orch.refuses("daemon rm mgr.h1 mgr.h2", "no mgr would be left");
    orch.refuses("rm osd.one", "still has");
    orch.refuses("stop osd.one", "cannot do without");
    orch.run("apply mon h1,h2");
    assert_eq!(count(&ceph.ask("mon dump")["mons"]), 2);
    assert_eq!(ceph.admin.run("grep -o v2: /etc/ceph/ceph.conf | wc -l"), "2");
    orch.refuses("daemon stop mon.h2", "not enough monitors");
    orch.run("apply mon h1,h2,h3:192.0.2.103=third");
    assert!(ceph.ask("quorum_status")["quorum_names"].to_string().contains("third"));

    ceph.apply(
        "{service_type: mon, placement: {hosts: [h1, h2, h3]}, crush_locations: {h3: [datacenter=east, rack=a]}}",
    );
    ceph.until("mon dump", |map| {
        let places = items(&map["mons"]).map(|mon| mon["crush_location"].to_string());
        places.filter(|place| place.contains("east") && place.contains("rack")).count() == 1
    });

    orch.run("daemon stop osd.0");
    orch.refuses("daemon stop osd.1", "unsafe to stop");
    let held = orch.begin("daemon restart osd.1");
    orch.run("cancel");
    let job = held.split("wait ").nth(1).and_then(|text| text.split('`').next()).unwrap();
    assert_tells(ceph.admin.try_run(&format!("drover job wait {job}")), 1, &["cancelled"]);
    orch.run("daemon start osd.0");
    ceph.wait_until_healthy();

    orch.refuses("upgrade check --image /opt/nothing", "is not installed");
    for (image, key) in [(&*prefix, "needs_update"), ("/usr", "up_to_date")] {
        let found = ceph.ask(&format!("orch upgrade check --image {image}"));
        assert!(found[key].to_string().contains("mon.third"), "{found}");
    }
    assert!(orch.run("upgrade ls").contains("/usr"));
    orch.refuses(
        &format!("upgrade start --image {prefix} --daemon-types osd"),
        "must be upgraded before",
    );
    orch.begin(&format!("upgrade start --image {prefix}"));
    orch.run("upgrade pause");
    assert_eq!(ceph.ask("orch upgrade status")["is_paused"], true);
    orch.run("upgrade resume");
    ceph.until("orch upgrade status", |value| value["services_complete"][0] == "mgr");
    orch.run("upgrade stop");
    assert!(ceph.has_no_upgrade());
    let images = ["mgr.h1", "osd.2"].map(|text| orch.daemon(text)["container_image_name"].clone());
    assert_eq!(images, [&*prefix, "/usr"]);
    ceph.wait_until_healthy();
});

lab_test!(hosts_disks_and_osds_are_driven, 4, |lab| {
    let orch = cluster(lab);
    let h4 = lab.host("h4");
    let ceph = &orch.0;
    let disk = |name: &str| h4.run(&format!("realpath /dev/disk/by-id/{name}"));
    let is_available = |path: &str| {
        let hosts = ceph.ask("orch device ls h4 --refresh");
        let device = items(&hosts[0]["devices"]).find(|value| value["path"] == path).unwrap();
        println!("{path} is rejected for {}", device["rejected_reasons"]);
        device["available"] == true
    };

    ceph.until("device ls", |value| value[0]["devid"] == "disk_a");
    for (light, pattern) in [("ident", "locate"), ("fault", "failure")] {
        for (state, pattern) in [("on", pattern), ("off", "normal")] {
            ceph.admin.run(&format!("ceph device light {state} disk_a {light}"));
            assert_eq!(
                ceph.admin.run("tail -n 1 /run/ledctl.log"),
                format!("{pattern}={}", disk("h1-a"))
            );
        }
    }

    orch.run("apply crash label:new");
    orch.run("host label add h4 new");
    orch.run("host label add h4 _admin");
    assert_eq!(orch.daemon("crash.h4")["status"], 1);
    h4.run("ceph health");
    orch.run("host label rm h4 _admin");
    assert_eq!(orch.host("h4")["labels"].to_string(), r#"["new"]"#);
    h4.run("test ! -e /etc/ceph/ceph.client.admin.keyring");
    orch.refuses("host label rm h1 _admin", "no other host");

    let spare = disk("h4-spare");
    assert!(is_available(&spare));
    orch.run(&format!(
        "daemon add osd h4:data_devices={spare},osds_per_device=2,crush_device_class=fast"
    ));
    assert_eq!(count(&ceph.ask("osd crush class ls-osd fast")), 2);
    assert!(!is_available(&spare));
    orch.refuses(&format!("device zap h4 {spare} --force"), "moves its data away first");
    ceph.wait_until_healthy();

    orch.run("host ok-to-stop h4");
    orch.run("host maintenance enter h4");
    assert_eq!(orch.host("h4")["status"], "maintenance");
    orch.run("host maintenance exit h4");
    ceph.wait_until_healthy();

    let [first, second] = &orch.osd_on("h4")[..] else { panic!("two OSDs expected") };
    orch.run(&format!("osd rm {first} --force --zap"));
    orch.refuses("host rm h4", "still has");
    orch.run("host drain h4");
    assert_eq!(count(&ceph.ask("orch ps h4")), 0);
    assert!(!ceph.ask("osd ls").to_string().contains(second) && !is_available(&spare));
    orch.run(&format!("device zap h4 {spare} --force"));
    assert!(is_available(&spare));
    ceph.wait_until_healthy();
    // Its data has nowhere to go.
    let last = &orch.osd_on("h3")[0];
    orch.begin(&format!("osd rm {last}"));
    ceph.until("orch osd rm status", |value| {
        value[0]["state"] == "draining" && value[0]["groups"].as_u64() > Some(0)
    });
    stays("it is kept", QUIET, || orch.run("osd rm status").contains("draining"));
    orch.run(&format!("osd rm stop {last}"));
    assert!(orch.run("osd rm status").starts_with("No OSD"));
    ceph.wait_until_healthy();
});

lab_test!(a_host_is_readdressed_removed_and_added, 4, |lab| {
    let orch = Orch(Ceph::bare(lab, &[]));
    let h4 = lab.host("h4");
    orch.0.admin.run("drover host key show >$LAB/bare/operator.pub");
    lab.hosts.iter().for_each(|host| _ = host.run("$LAB/bare/furnish"));
    orch.0.bootstrap();
    orch.run("apply crash label:new");
    let login = "drover ceph host login --ssh-user nobody";
    orch.0.admin.run(login);
    let plan = orch
        .0
        .admin
        .run("echo '{service_type: host, hostname: h9}' | drover apply --yes -f - 2>&1 || true");
    assert!(plan.contains("nobody@h9"), "{plan}");
    orch.0.admin.run("drover ceph host login");

    let address = h4.address(Link::Second).to_string();
    orch.run(&format!("host set-addr h4 {address}"));
    assert_eq!(orch.host("h4")["addr"], address);
    orch.run("host rm h4");
    assert!(orch.host("h4").is_null());
    let pids = ["guard", "daemon"]
        .map(|text| h4.pid_of(text).map(|text| text.to_string()).unwrap_or_default());
    h4.run(&format!("kill -KILL {} || true; rm -r /var/lib/drover", pids.join(" ")));
    orch.0.admin.run("echo '{kind: Host, name: h4, disks: []}' | drover apply --yes -f -");
    orch.run("host add h4 192.0.2.104 --labels new");
    wait_until("it gets its daemon", || orch.daemon("crash.h4")["status"] == 1);
});
