//! What the simulator predicts for a cluster is what a client outside it then sees.

use std::time::Duration;

use drover_lab::{
    Cluster, Conduct, FOLDER, Host, Lab, Link, Outages, Postgres, PowerStrip, Side, Status, stays,
    wait_until,
};
use serde_json::Value;

use crate::QUIET;
use crate::fixtures::NGINX_CONFIG;

const SECRETS: [&str; 2] = ["swordfish-of-the-pdu", "swordfish-of-the-app"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    PowerCut,
    PowerCutElsewhere,
    PulledCables,
    OneLink,
    HungLeader,
    /// It crashes, and cannot start on that host again.
    Breakage,
    Drain,
    Restart,
    FenceCommand,
    PowerCutWithDeadStrip,
}

use Fault::*;

impl Fault {
    /// As `what-if` takes it.
    fn words(self, holder: &str, other: &str) -> String {
        let faults = match self {
            PowerCut => format!("host={holder}"),
            PowerCutElsewhere => format!("host={other}"),
            PulledCables => format!("link={holder}"),
            OneLink => format!("link={holder},{other}"),
            HungLeader => "leader".into(),
            Breakage => "service=web".into(),
            Drain => format!("drain={holder}"),
            Restart => "rollout=web".into(),
            FenceCommand => format!("drill={holder}"),
            PowerCutWithDeadStrip => format!("host={holder} --fault fence=fence_lab"),
        };
        format!("--fault {faults}")
    }

    fn strike(self, lab: &Lab, leader: &Host, holder: &Host, other: &Host) {
        let command = |words: String| drop(other.run(&format!("drover {words} --yes")));
        match self {
            PowerCut => holder.power_off(),
            PowerCutElsewhere => other.power_off(),
            PulledCables => drop(holder.run("ip link set eth0 down; ip link set eth1 down")),
            OneLink => {
                lab.cut(&[holder], &[other], &Link::BOTH);
                lab.cut(&[other], &[holder], &Link::BOTH);
            }
            HungLeader => drop(leader.run("kill -STOP $(</var/lib/drover/daemon.pid)")),
            Breakage => drop(holder.run("touch /run/broken; kill -KILL $(</run/web.pid)")),
            Drain => command(format!("host drain {}", holder.name)),
            Restart => command("restart web".into()),
            FenceCommand => command(format!("host fence {}", holder.name)),
            PowerCutWithDeadStrip => {
                lab.power.set_conduct(&holder.name, Conduct::Failing);
                holder.power_off();
            }
        }
    }
}

/// Starts a web server that takes two seconds to answer, which no assumption would get right.
fn start_web<'a>(lab: &'a Lab, cluster_keys: &str) -> Cluster<'a> {
    let cluster = Cluster::form(lab);
    let [of_pdu, of_app] = SECRETS;
    cluster.apply(&format!(
        "kind: Cluster\n{cluster_keys}\n---
{{kind: Secret, name: keys, data: {{pdu: {of_pdu}, app: {of_app}}}}}"
    ));
    cluster.fence_with(|host| {
        PowerStrip::method(&host.name)
            .replace("params: {", "params: {password: {secret: keys/pdu}, ")
    });
    let address = Postgres::ADDRESS;
    cluster.apply(&format!(
        "{NGINX_CONFIG}
---
kind: Service
name: web
resources:
  - name: server
    process:
      command: [sh, -ec, 'test ! -e /run/broken; sleep 2; mkdir -p /var/lib/nginx; exec nginx -c /run/nginx.conf']
      env: {{KEY: {{secret: keys/app}}}}
    files: [{{path: /run/nginx.conf, content: {{config: web/nginx.conf}}}}]
    check: {{http: 'http://127.0.0.1/', interval: 250ms, timeout: 1s}}
  - {{name: address, ip: {{address: {address}/24}}}}"
    ));
    cluster
}

/// Has the cluster measure a stop, a start and a fence.
fn practise(cluster: &Cluster) {
    cluster.put("web", Side::Leader);
    let holder = cluster.put("web", Side::Follower);
    holder.power_off();
    cluster.wait_for_takeover("web", holder);
    holder.power_on();
    settle(cluster);
}

/// Waits until the store can spare a host again, too.
fn settle(cluster: &Cluster) {
    wait_until("the leader can be spared", || {
        let (leader, _) = cluster.settle("web");
        leader.try_run(&format!("drover host fence {} --dry-run", leader.name)).succeeded()
    });
}

/// The hosts whose kernel has the address.
fn serving(lab: &Lab) -> Vec<&str> {
    let look = format!("ip -o address | grep -qF {}/", Postgres::ADDRESS);
    let hosts = lab.hosts.iter().filter(|host| host.try_run(&look).succeeded());
    hosts.map(|host| host.name.as_str()).collect()
}

lab_test!(twenty_faults_end_as_predicted, 3, |lab| {
    let cluster = start_web(lab, "after_fence: stay_off");
    practise(&cluster);
    let client = Outages::watch((Postgres::ADDRESS, 80).into());
    let faults = [
        PowerCut,
        PowerCutElsewhere,
        PulledCables,
        OneLink,
        HungLeader,
        Breakage,
        Drain,
        Restart,
        FenceCommand,
        PowerCutWithDeadStrip,
    ];
    let mut misses = Vec::new();
    for (fault, side) in
        faults.into_iter().flat_map(|fault| [(fault, Side::Leader), (fault, Side::Follower)])
    {
        let holder = cluster.put("web", side);
        let (leader, _) = cluster.settle("web");
        let other = if side == Side::Leader { lab.others(holder)[0] } else { leader };
        let answer =
            other.run(&format!("drover what-if {} --json", fault.words(&holder.name, &other.name)));
        let outlook = &serde_json::from_str::<Value>(&answer).unwrap()["services"][0];
        let expected = outlook["downtime_seconds"].as_f64();
        client.take();

        fault.strike(lab, leader, holder, other);
        let seen = if fault == PowerCutWithDeadStrip {
            stays("it stays down", QUIET, || serving(lab).is_empty());
            None
        } else {
            // A fault that takes nothing down at once may still do so.
            std::thread::sleep(lab.fail_after() * 4);
            Some(client.take().into_iter().sum::<Duration>().as_secs_f64())
        };
        let hosts = serde_json::json!(serving(lab));
        println!(
            "{fault:?} on the {side:?}: expected {expected:.2?} and {}, saw {seen:.2?} and {hosts}",
            outlook["hosts"]
        );
        let is_close = match (expected, seen) {
            (Some(expected), Some(seen)) => (expected - seen).abs() <= f64::max(seen / 5.0, 0.5),
            _ => expected == seen,
        };
        if !is_close || hosts != outlook["hosts"] {
            misses.push(format!(
                "{fault:?} on the {side:?}: saw {seen:?} and {hosts}, against {answer}"
            ));
        }

        lab.heal();
        lab.power.set_conduct(&holder.name, Conduct::Honest);
        for host in &lab.hosts {
            host.try_run("kill -CONT $(</var/lib/drover/daemon.pid); rm -f /run/broken");
            host.power_on();
        }
        settle(&cluster);
        holder.run(&format!("drover clear web; drover host undrain {}", holder.name));
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
});

lab_test!(a_drill_of_the_leader_confirms_its_prediction, 3, |lab| {
    let cluster = start_web(lab, "maintenance_windows: [{cron: '* * * * *', duration: 1h}]");
    practise(&cluster);
    let victim = cluster.put("web", Side::Leader);
    let boots = victim.boots();
    let said = lab.others(victim)[0].run(&format!("drover drill {} --yes 2>&1", victim.name));
    println!("{said}");
    assert!(said.contains("expected web on") && said.contains("and it came on"), "{said}");
    let (_, holder) = cluster.settle("web");
    assert_eq!((victim.boots(), holder.name == victim.name), (boots + 1, false));
});

lab_test!(the_loss_of_a_leader_replays_and_shows_no_secret, 3, |lab| {
    let cluster = start_web(lab, "after_fence: stay_off");
    let victim = cluster.put("web", Side::Leader);
    victim.power_off();
    let holder = cluster.wait_for_takeover("web", victim);
    assert!(Status::on(holder).is_some_and(|status| status.is_current()));
    let report = format!("{FOLDER}/report.tar");
    holder.run(&format!("drover report {report}"));

    // Outside the hosts there is no daemon to ask.
    let said =
        drover_lab::run(&format!(r#""$DROVER" replay {report} --scenario {FOLDER}/incident.yaml"#));
    println!("{said}");
    let start = format!("web is starting on {}", holder.name);
    for words in [&format!("{} is off", victim.name), &start, "came out as they did then"] {
        assert!(said.contains(words), "{said}");
    }
    let scenario = std::fs::read_to_string(format!("{FOLDER}/incident.yaml")).unwrap();
    assert!(scenario.contains("destroy") && scenario.contains(&victim.name), "{scenario}");

    let recordings = drover_lab::run(&format!("tar -xOf {report} --wildcards '*/recording.jsonl'"));
    assert!(recordings.contains("keys/pdu"));
    for secret in SECRETS {
        let encoded = |program| drover_lab::run(&format!("printf {secret} | {program}"));
        let bytes = serde_json::json!(secret.as_bytes()).to_string();
        for form in
            [secret.into(), encoded("base64 | cut -c-20"), encoded("basenc --base16"), bytes]
        {
            assert!(!recordings.to_lowercase().contains(&form.to_lowercase()), "{form}");
        }
    }
});
