//! The planner, the renderer and the version gates, on made-up hosts.

use drover_import::cephadm::Documents;
use drover_model::{
    Disk, ErrorKind, Host, HostState, Operation, Source, Specs, load, load_foreign, to_yaml,
};
use serde_json::json;

use crate::authority::Asker;
use crate::errors::failed;
use crate::install::Install;
use crate::orch::{admit, preview};
use crate::plan::{Drift, drift, plan};
use crate::render;
use crate::state::{CephState, Daemon, Member, Osd, Stored, record};
use crate::task::{self, Task};
use crate::version::{ensure_same_release, laggard, may_reach, parse, releases};
use crate::work::{module_fault, prepare_command, retire_unit, volumes_listed};

fn disk(name: &str, gibibytes: u64, model: &str) -> Disk {
    let path = format!("/dev/{name}").into();
    let id = Some(name.into());
    Disk {
        path,
        id,
        size: gibibytes << 30,
        model: model.into(),
        rotational: model == "hdd",
        ..Disk::default()
    }
}

/// Four hosts, of which the first two have the label `edge`, and the first has disks.
fn state() -> CephState {
    let mut ceph = CephState::default();
    ceph.settings.fsid = "f".into();
    for number in 1..=4 {
        let mut spec = Host::named(format!("h{number}").parse().unwrap());
        spec.labels.extend((number <= 2).then(|| ("edge".into(), String::new())));
        let mut member =
            Member::new(spec.clone(), HostState::Up, format!("192.0.2.{number}").parse().ok());
        member.interfaces = vec![format!("198.51.100.{number}").parse().unwrap()];
        ceph.hosts.insert(spec.name, member);
    }
    host(&mut ceph, "h1").disks = vec![
        disk("sda", 4000, "hdd"),
        disk("sdb", 4000, "hdd"),
        disk("sdc", 8000, "hdd"),
        disk("nvme0n1", 300, "fast"),
    ];
    ceph
}

fn host<'a>(state: &'a mut CephState, name: &str) -> &'a mut Member {
    state.hosts.get_mut(&name.parse().unwrap()).unwrap()
}

fn read(text: &str) -> Result<Documents, String> {
    let mut documents = Documents::default();
    let loaded =
        load_foreign(&[Source { name: "s.yaml".into(), bytes: text.into() }], &mut documents);
    loaded.map(|_| documents).map_err(|all| all.iter().map(ToString::to_string).collect())
}

/// Stores the specs and returns the preview.
fn apply(state: &mut CephState, text: &str) -> Result<Vec<String>, String> {
    let mut names = Vec::new();
    for (spec, _) in read(text)?.services {
        admit(state, &spec).map_err(|error| error.message)?;
        names.push(spec.name());
        state.services.insert(spec.name(), Stored::new(spec));
    }
    Ok(preview(state, &names).unwrap().0)
}

fn deploy(state: &mut CephState, daemon: Daemon) {
    state.daemons.insert(daemon.name(), daemon.clone());
    let rendered = render::daemon(state, &daemon).unwrap();
    let status = json!({"name": rendered.service.name, "state": "up", "reason": "", "frozen": false, "instances": []});
    state.statuses.insert(daemon.name(), serde_json::from_value(status).unwrap());
    state.specs.configs.insert(rendered.config.name.clone(), rendered.config);
    state.specs.services.insert(rendered.service.name.clone(), rendered.service);
}

/// Applies the specs, and simulates the tasks that follow from them.
fn settle(state: &mut CephState, text: &str) {
    apply(state, text).unwrap();
    for _ in 0..8 {
        for task in plan(state).unwrap().groups.concat() {
            match task {
                Task::Deploy(daemon) => deploy(state, daemon),
                Task::Shed(name) => _ = state.daemons.remove(&name),
                Task::MakeOsd(make_osd) => {
                    let id = (0..)
                        .map(|number| number.to_string())
                        .find(|text| !state.daemons.contains_key(&format!("osd.{text}")));
                    let osd =
                        Some(Osd { uuid: String::new(), lvm: false, volumes: make_osd.parts });
                    deploy(
                        state,
                        Daemon {
                            osd,
                            ..Daemon::new(
                                "osd",
                                &id.unwrap(),
                                &make_osd.service,
                                &make_osd.host,
                                &Install::default(),
                            )
                        },
                    );
                }
                _ => {}
            }
        }
    }
}

const OSDS: &str = "{service_type: osd, service_id: d, placement: {hosts: [h1]}, data_devices: {rotational: 1}, db_devices: {model: fast}}";

#[test]
fn each_form_of_placement_gives_its_hosts() {
    for (spec, wanted) in [
        ("mgr, placement: {count: 3}", "mgr.h1 on h1, mgr.h2 on h2, mgr.h3 on h3"),
        ("crash, placement: {label: edge}", "crash.h1 on h1, crash.h2 on h2"),
        ("crash, placement: {host_pattern: 'h[34]'}", "crash.h3 on h3, crash.h4 on h4"),
        (
            "crash, placement: {host_pattern: {pattern: 'h(1|4)', pattern_type: regex}}",
            "crash.h1 on h1, crash.h4 on h4",
        ),
        (
            "mds, service_id: a, placement: {hosts: [h4], count_per_host: 2}",
            "mds.a.h4 on h4, mds.a.h4.1 on h4",
        ),
        ("mon, placement: {hosts: ['h3:198.51.100.0/24=c']}", "mon.c on h3"),
        ("mgr, unmanaged: true", ""),
    ] {
        let lines = apply(&mut state(), &format!("{{service_type: {spec}}}")).unwrap();
        assert_eq!(lines.join(", ").replace("add ", ""), wanted, "{spec}");
    }
    let mut ceph = state();
    settle(
        &mut ceph,
        "{service_type: mon, placement: {hosts: ['h3:198.51.100.0/24', 'h2:[v2:192.0.2.2:3301]']}}",
    );
    assert_eq!(ceph.mon_host(), "[v2:192.0.2.2:3301] [v2:198.51.100.3:3300,v1:198.51.100.3:6789]");
}

#[test]
fn mons_come_before_others_go_and_never_too_few() {
    let mut ceph = state();
    settle(&mut ceph, "{service_type: mon, placement: {hosts: [h1, h2, h3]}}");
    apply(&mut ceph, "{service_type: mon, placement: {hosts: [h1, h2, h4]}}").unwrap();
    let tasks = plan(&ceph).unwrap().groups.concat();
    assert!(
        matches!(tasks[0], Task::MakeMon(_))
            && !tasks.iter().any(|task| matches!(task, Task::Shed(_)))
    );

    host(&mut ceph, "h4").state = HostState::Fenced;
    host(&mut ceph, "h3").state = HostState::Lost;
    for (spec, why) in [
        ("mon, placement: {hosts: [h2, h3, h4]}", "lose their quorum"),
        ("mon, placement: {label: none}", "lose their quorum"),
        ("mon, networks: [203.0.113.0/24]", "h1 has no address in"),
        ("mgr, placement: {hosts: [h4]}", "no mgr would be left"),
        ("crash, placement: {hosts: [h9]}", "no host `h9`"),
    ] {
        let refusal = apply(&mut ceph, &format!("{{service_type: {spec}}}")).unwrap_err();
        assert!(refusal.contains(why), "{spec}: {refusal}");
    }
}

#[test]
fn a_new_disk_gets_the_freed_slot_of_a_shared_one() {
    let mut ceph = state();
    let third = "102396 MiB of /dev/nvme0n1";
    let line = |disk| format!("add an OSD of osd.d on h1: data on /dev/{disk}, db on {third}");
    assert_eq!(apply(&mut ceph, OSDS).unwrap(), ["sda", "sdb", "sdc"].map(line));
    settle(&mut ceph, OSDS);
    host(&mut ceph, "h1").disks.iter_mut().for_each(|disk| disk.in_use.push("an OSD".into()));
    host(&mut ceph, "h1").disks.push(disk("sdd", 4000, "hdd"));
    assert!(apply(&mut ceph, OSDS).unwrap()[0].starts_with("note: /dev/sdd on h1 gets no OSD"));
    ceph.daemons.remove("osd.1");
    assert_eq!(apply(&mut ceph, OSDS).unwrap(), [line("sdd")]);
}

#[test]
fn each_filter_picks_its_disks() {
    for (keys, wanted) in [
        ("data_devices: {all: true}", "sda sdb sdc nvme0n1"),
        ("data_devices: {size: '3T:5T'}", "sda sdb"),
        ("data_devices: {size: '7T:', model: fast}, filter_logic: OR", "sdc nvme0n1"),
        ("data_devices: {rotational: true, limit: 1}, osds_per_device: 2", "sda sda"),
        ("data_devices: {paths: [/dev/sdc]}, wal_devices: {rotational: 0}", "sdc+nvme0n1"),
        ("data_devices: {vendor: other}", ""),
    ] {
        let mut ceph = state();
        apply(
            &mut ceph,
            &format!("{{service_type: osd, service_id: d, placement: {{hosts: [h1]}}, {keys}}}"),
        )
        .unwrap();
        let each = plan(&ceph).unwrap().osds.into_iter().map(|layout| {
            layout.parts.iter().map(|part| &*part.disk).collect::<Vec<_>>().join("+")
        });
        assert_eq!(each.collect::<Vec<_>>().join(" "), wanted, "{keys}");
    }
}

#[test]
fn lvm_mode_is_asked_for_encryption_class_and_id() {
    let mut ceph = state();
    apply(
        &mut ceph,
        &OSDS.replace("data_devices", "encrypted: true, crush_device_class: slow, data_devices"),
    )
    .unwrap();
    let command = prepare_command(
        &plan(&ceph).unwrap().osds[0],
        true,
        &["/dev/sda".into(), "/dev/nvme0n1p1".into()],
        Some(7),
    );
    let wanted = "ceph-volume lvm prepare --bluestore --no-systemd --data=/dev/sda --block.db=/dev/nvme0n1p1 \
                  --dmcrypt --crush-device-class=slow --osd-id=7";
    assert_eq!(command.join(" "), wanted);
}

#[test]
fn a_proxy_follows_its_backends_without_a_restart() {
    let gateways = |count| {
        format!(
            "{{service_type: rgw, service_id: s, placement: {{count: {count}}}, rgw_frontend_port: 8000}}"
        )
    };
    let proxy = "{service_type: ingress, service_id: i, placement: {hosts: [h4]}, backend_service: rgw.s, virtual_ip: 192.0.2.80/24, frontend_port: 80, monitor_port: 81}";
    let mut ceph = state();
    settle(&mut ceph, &[OSDS, &gateways(1), proxy].join("\n---\n"));
    settle(&mut ceph, &gateways(2));
    let wanted = render::daemon(&ceph, &ceph.daemons["haproxy.i.h4"]).unwrap();
    assert_eq!(wanted.config.data["haproxy.cfg"].matches(":8000 check").count(), 2);
    assert!(drift(&ceph, &wanted) == Drift::Harmless);
}

#[test]
fn a_mon_sets_its_own_place_only_as_it_joins() {
    let mut ceph = state();
    let mons = "{service_type: mon, placement: {hosts: [h1]}, crush_locations: {h1: [datacenter=east, rack=a]}}";
    settle(&mut ceph, mons);
    for is_joining in [true, false] {
        let mon = Daemon { is_joining, ..ceph.daemons["mon.h1"].clone() };
        let text = json!(render::daemon(&ceph, &mon).unwrap().specs()).to_string();
        assert_eq!(text.contains("--set-crush-location=datacenter=east"), is_joining);
    }
}

#[test]
fn the_types_that_the_lab_cannot_run_get_valid_services() {
    let specs = [
        (
            "iscsi, service_id: a, pool: rbd, api_password: x",
            "iscsi.a.h1",
            &["rbd-target-api", "tcmu-runner", "pool = rbd", "spec.iscsi.a.api_password"][..],
        ),
        (
            "grafana, port: 3001",
            "grafana.h1",
            &[r#""GF_SERVER_HTTP_PORT":"3001""#, "http://192.0.2.1:9095"],
        ),
        (
            "snmp-gateway, snmp_version: V2c, snmp_destination: '192.0.2.9:162', credentials: {snmp_community: x}",
            "snmp-gateway.h1",
            &["--snmp.destination=192.0.2.9:162", "SNMP_NOTIFIER_COMMUNITY"],
        ),
        (
            "grafana, protocol: https",
            "grafana.h1",
            &[r#""GF_SERVER_PROTOCOL":"https""#, "grafana.h1/self-signed.pem"],
        ),
        (
            "mon, crush_locations: {h1: [datacenter=east, rack=a]}",
            "mon.h1",
            &["--crush-location=datacenter=east rack=a"],
        ),
        ("mgr", "mgr.h1", &["gateway"]),
        ("alertmanager", "alertmanager.h1", &["http://192.0.2.1:9464/alerts"]),
    ];
    for install in ["/usr", "quay.io/ceph/ceph:v18"] {
        let mut ceph = state();
        ceph.settings.install = install.parse().unwrap();
        settle(
            &mut ceph,
            &format!("{OSDS}\n---\n{{service_type: prometheus, placement: {{hosts: [h1]}}}}"),
        );
        for (spec, name, parts) in specs {
            settle(&mut ceph, &format!("{{service_type: {spec}, placement: {{hosts: [h1]}}}}"));
            let made = render::daemon(&ceph, &ceph.daemons[name]).unwrap().specs();
            load(&[Source { name: name.into(), bytes: to_yaml(&made).into() }]).map(drop).unwrap();
            let text = json!(made).to_string();
            assert!(parts.iter().all(|part| text.contains(part)), "{text}");
            assert_eq!(text.contains(r#""container":"#), install != "/usr");
            assert_eq!(text.contains("--stop-signal=KILL"), install != "/usr" && name == "mgr.h1");
            assert_eq!(
                text.contains("--pids-limit=-1"),
                install != "/usr" && ceph.daemons[name].is_ceph()
            );
        }
    }
}

#[test]
fn a_fault_is_named_with_its_line() {
    for (keys, wanted) in [
        ("mon\nplacement:\n  lable: x", "s.yaml:3:3"),
        ("rgw\nservice_id: a\nspec:\n  rgw_prot: 1", "s.yaml:4:3"),
        ("mds", "service_id"),
        ("moon", "did you mean `mon`?"),
        ("mon\nplacement: {count: 0}", "s.yaml:2"),
        ("rgw\nservice_id: \"a\\nkeyring = x\"", "s.yaml:2"),
        (
            "osd\nservice_id: a\nplacement: {host_pattern: '*'}\ndata_devices: {size: big}",
            "s.yaml:4",
        ),
    ] {
        let error = read(&format!("service_type: {keys}")).unwrap_err();
        assert!(error.contains(wanted), "{keys}: {error}");
    }
}

/// The outputs of `ceph versions` are those in ceph/ceph's pull request 47270, and in the known
/// issues of the OpenStack Charm Guide.
#[test]
fn the_version_gates_hold_on_recorded_output() {
    let v17_2_1 = "ceph version 17.2.1 (ec95624474b1871a821a912b8c3af68f8f8e7aa1) quincy (stable)";
    let v17_2_2 = "ceph version 17.2.2 (b6e46b8939c67a6cc754abb4d0ece3c8918eccc3) quincy (stable)";
    let v17_2_7 = "ceph version 17.2.7 (b12291d110049b2f35e32e0de30d70e9a4c060d2) quincy (stable)";
    let v18_2_4 = "ceph version 18.2.4 (e7ad5345525c7aa95470c26863873b581076945d) reef (stable)";
    let one_mgr_ahead = json!({
        "mon": {v17_2_1: 5}, "mgr": {v17_2_1: 1, v17_2_2: 1}, "osd": {v17_2_1: 949}, "mds": {},
        "overall": {v17_2_1: 955, v17_2_2: 1},
    });
    let osds_behind = json!({
        "mon": {v18_2_4: 3}, "mgr": {v18_2_4: 3}, "osd": {v17_2_7: 9}, "rgw": {v17_2_7: 3},
        "overall": {v17_2_7: 12, v18_2_4: 6},
    });
    let waits_for = |kind, target, versions| {
        laggard(kind, parse(target).unwrap().0, versions).unwrap().map(|entry| entry.0)
    };
    assert_eq!(
        ["mgr", "mon"].map(|text| waits_for(text, v17_2_2, &one_mgr_ahead)),
        [None, Some("mgr")]
    );
    assert_eq!(
        ["osd", "rgw"].map(|text| waits_for(text, v18_2_4, &osds_behind)),
        [None, Some("osd")]
    );

    for (target, oldest, refusal) in [
        ("18.2.4", "quincy", ""),
        ("18.2.1", "quincy", ""),
        ("19.2.0-12-gabc", "quincy", ""),
        ("17.2.7", "quincy", "cannot go back"),
        ("18.1.0", "quincy", "cannot go back"),
        ("20.2.0", "quincy", "osd runs 17.2.7, over two releases"),
        ("19.2.0", "pacific", "require_osd_release is 16"),
    ] {
        let target = parse(&format!("ceph version {target} (0) name (stable)")).unwrap().0;
        let verdict = may_reach(target, &osds_behind, &json!({"require_osd_release": oldest}));
        let said = verdict.err().map(|error| error.message).unwrap_or_default();
        assert!(
            said.contains(refusal) && said.is_empty() == refusal.is_empty(),
            "{target}: {said}"
        );
    }
}

#[test]
fn a_cluster_is_adopted_only_on_the_release_that_it_runs() {
    let line = |version| format!("ceph version {version} (0) name (stable)");
    for (osds, installed, is_allowed) in [
        ("18.2.1", "18.2.7", true),
        ("18.2.1", "19.2.0", false),
        ("18.2.1", "16.2.15", false),
        ("17.2.7", "18.2.4", false),
    ] {
        let versions = json!({"mon": {line("18.2.4"): 3}, "osd": {line(osds): 6}});
        let verdict = ensure_same_release("/usr", parse(&line(installed)).unwrap().0, &versions);
        assert_eq!(verdict.is_ok(), is_allowed, "{osds} on {installed}");
    }
}

#[test]
fn an_adopted_daemons_unit_is_stopped_before_it_is_masked() {
    for (holds, wanted) in [("is-active", "stop mask"), ("is-enabled", "stop mask"), ("", "")] {
        let mut orders = Vec::new();
        let retired = retire_unit(|verb| {
            if !verb.starts_with("is-") {
                orders.push(verb.to_owned());
            } else if verb != holds {
                return Err(failed("no"));
            }
            Ok(())
        });
        assert!(retired.is_ok());
        assert_eq!(orders.join(" "), wanted);
    }
}

#[test]
fn a_daemon_of_unknown_version_holds_an_upgrade_without_failing_it() {
    let line = "ceph version 18.2.4 (0) reef (stable)";
    let versions = json!({"mgr": {line: 1, "unknown": 1}});
    let error = laggard("mon", parse(line).unwrap().0, &versions).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unavailable);
}

#[test]
fn releases_are_listed_newest_first() {
    let tags = ["latest", "v16.2.10", "v16.2.9", "v18", "v18.2.4", "v18.2.4-20240724"];
    assert_eq!(releases(tags), ["18.2.4", "16.2.10", "16.2.9"]);
}

#[test]
fn no_plan_is_made_from_a_stale_status() {
    let status = |stale: bool| {
        let status = json!({"cluster": {"leader": null, "quorum": !stale}, "stale": stale,
            "hosts": [], "services": [], "warnings": [], "freezes": []});
        CephState::of(Specs::default(), serde_json::from_value(status).unwrap())
    };
    assert_eq!(status(true).err().map(|error| error.kind), Some(ErrorKind::Unavailable));
    assert!(status(false).is_ok());
}

#[test]
fn a_daemon_is_shed_only_while_it_is_unwanted() {
    let mut ceph = state();
    settle(&mut ceph, "{service_type: mgr, placement: {hosts: [h1, h2]}}");
    apply(&mut ceph, "{service_type: mgr, placement: {hosts: [h1]}}").unwrap();
    assert!(plan(&ceph).unwrap().sheds("mgr.h2") && !plan(&ceph).unwrap().sheds("mgr.h1"));
    apply(&mut ceph, "{service_type: mgr, placement: {hosts: [h1, h2]}}").unwrap();
    assert!(!plan(&ceph).unwrap().sheds("mgr.h2"));
}

#[test]
fn a_listing_of_volumes_names_every_osd_or_fails() {
    let volume = |uuid| json!({"lv_path": "/dev/group/db", "tags": {"ceph.osd_fsid": uuid}});
    let partition = json!({"path": "/dev/sdb1", "tags": {"PARTUUID": "c"}});
    let listing = json!({"0": [volume("a"), partition], "7": [volume("b")]}).to_string();
    let osds = volumes_listed(&listing).unwrap().into_iter().map(|volume| volume.osd);
    assert_eq!(osds.collect::<Vec<_>>(), ["a", "b"]);
    assert!(volumes_listed("{}").unwrap().is_empty() && volumes_listed("").is_err());
}

#[test]
fn an_agent_may_ask_only_for_what_its_daemons_need() {
    let mut ceph = state();
    ceph.controls = vec!["h4".parse().unwrap()];
    settle(&mut ceph, "{service_type: mon, placement: {hosts: [h2]}}");
    apply(
        &mut ceph,
        "{service_type: osd, service_id: a, placement: {hosts: [h1]}, data_devices: {all: true}}",
    )
    .unwrap();
    let making = ceph.steps(&plan(&ceph).unwrap().groups.concat()[..1]).unwrap();
    // h1 is making an OSD, h2 has the mon, and h3 runs the reconciler.
    let allowed = |operation: Operation| {
        let may_ask = |name: &&str| {
            let asker = Asker {
                host: &name.parse().unwrap(),
                steps: making.iter().filter(|_| *name == "h1").collect(),
                runs: &|service| *name == "h3" && service.as_str() == "ceph/keeper",
                votes: &|host| ceph.controls.contains(host),
                job: &|_| None,
                specs: &ceph.specs,
            };
            asker.may_ask(&operation)
        };
        ["h1", "h2", "h3"].into_iter().filter(may_ask).collect::<Vec<_>>().join(" ")
    };
    let deploying = |host: &str, admin: &str| {
        let osd = Daemon::new("osd", "0", "osd.a", &host.parse().unwrap(), &Install::default());
        let procedure_step =
            |task: &Task| task.procedure_step(&ceph, &[admin.parse().unwrap()]).unwrap();
        task::procedure(
            "deploy",
            "ceph.h1",
            Task::launch(&osd, true).iter().map(procedure_step).collect(),
        )
    };
    let stop = |service: &str| Operation::Stop { service: service.parse().unwrap() };
    assert_eq!(allowed(deploying("h1", "h2")), "h1 h2");
    assert_eq!(allowed(deploying("h3", "h2")), "h2");
    assert_eq!(allowed(deploying("h1", "h1")), "h2");
    assert_eq!(allowed(ceph.job("converge", &[Task::Converge]).unwrap()), "h2 h3");
    assert_eq!(allowed(ceph.job("rm", &[Task::Retire("mon.h2".into())]).unwrap()), "h2");
    assert_eq!(allowed(stop("ceph/mon.h2")), "h2");
    assert_eq!(allowed(stop("db")), "");
}

#[test]
fn what_drover_cannot_run_is_named_and_sinks_no_file() {
    let text = "service_type: mon
---
{service_type: ceph-exporter, placement: {host_pattern: '*'}, spec: {prio_limit: 5}}
---
{service_type: nvmeof, service_id: a, spec: {pool: rbd}}
---
service_type: nfs
service_id: old
spec:
  enable_nfsv3: true
---
{service_type: nfs, service_id: new, spec: {enable_nfsv3: false, monitoring_port: 9587}}
---
{service_type: rgw, service_id: s3, spec: {rgw_exit_timeout_secs: 120, rgw_realm_token: hunter2}}";
    let documents = read(text).unwrap();
    let names: Vec<_> = documents.services.iter().map(|(spec, _)| spec.name()).collect();
    assert_eq!(names, ["mon", "nfs.new", "rgw.s3"]);
    let notes: Vec<_> =
        documents.notes.iter().map(|note| format!("{:?} {}", note.rank, note.line)).collect();
    assert_eq!(notes, ["Changed 3", "Serious 5", "Serious 10", "Minor 12", "Minor 14"]);
    assert!(!json!(crate::import(documents).unwrap()).to_string().contains("hunter2"));
}

#[test]
fn a_stored_exporter_of_host_facts_is_removed() {
    let stored = json!({"spec": {"service_type": "cephadm-exporter"}, "secrets": [], "secret_changes": 0,
        "created": "2026-01-01T00:00:00Z", "removed": false});
    let name = "cephadm-exporter";
    let daemon = Daemon::new(name, "h1", name, &"h1".parse().unwrap(), &Install::default());
    let records = [record("spec.cephadm-exporter", &stored), record(&daemon.name(), &daemon)];
    let status = json!({"cluster": {"leader": null, "quorum": true}, "stale": false,
        "hosts": [], "services": [], "warnings": [], "freezes": []});
    let specs = records.into_iter().map(Result::unwrap).collect();
    let loaded = CephState::of(specs, serde_json::from_value(status).unwrap()).unwrap();
    assert!(
        plan(&CephState { hosts: state().hosts, ..loaded }).unwrap().sheds("cephadm-exporter.h1")
    );
}

#[test]
fn a_mgr_that_cannot_load_its_modules_is_explained() {
    let map = |name, can_run| {
        let why = "PyO3 modules do not yet support subinterpreters";
        json!({"active_name": "h1", "available_modules": [{"name": name, "can_run": can_run, "error_string": why}]})
    };
    let error = module_fault(&map("orchestrator", false)).unwrap_err();
    assert!(
        error.kind == ErrorKind::Failed
            && error.message.contains("mgr.h1")
            && error.help.contains("--image")
    );
    assert!(
        module_fault(&map("orchestrator", true)).and(module_fault(&map("influx", false))).is_ok()
    );
}
