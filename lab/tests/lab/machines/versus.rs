//! Pacemaker and then Drover on the same machines, with the same service, fence agent and timeout.

use std::thread::sleep;
use std::time::{Duration, Instant};

use drover_lab::{Cluster, FOLDER, Host, Lab, Side, Stamps, median, report_figures, wait_for};

use super::on_all;

const SETTLING: Duration = Duration::from_secs(10);
/// Real cuts fall anywhere between two heartbeats, which are 2 s apart. Each of these delays costs a
/// boot for each manager and side.
const DELAYS: [Duration; 2] = [Duration::from_millis(500), Duration::from_millis(1500)];
const IDLING: Duration = Duration::from_secs(40);
const DEADLINE: Duration = Duration::from_secs(300);

trait Manager<'lab> {
    const NAME: &'static str;
    /// Patterns for the paths of all its daemons.
    const PROGRAMS: &'static str;
    /// Waits until all hosts are up and the service is on that side. Returns the service's host.
    fn place(&self, side: Side) -> &'lab Host;
    /// Brings a host back once its service has been taken over.
    fn recover(&self, host: &Host);
}

impl<'lab> Manager<'lab> for Cluster<'lab> {
    const NAME: &'static str = "Drover";
    const PROGRAMS: &'static str = "'*/drover*' '*/etcd'";

    fn place(&self, side: Side) -> &'lab Host {
        self.put("stamp", side)
    }

    /// Drover switches it on again by itself.
    fn recover(&self, host: &Host) {
        self.wait_for_takeover("stamp", host);
    }
}

struct Pacemaker<'lab>(&'lab Lab);

impl<'lab> Pacemaker<'lab> {
    fn start(lab: &'lab Lab) -> Self {
        let node = |number| {
            format!("node {{\nname: h{number}\nnodeid: {number}\nring0_addr: h{number}\n}}\n")
        };
        let nodes = String::from_iter((1..=lab.hosts.len()).map(node));
        // Without the coefficient of 0, the third node would lengthen the timeout.
        let corosync = format!(
            "totem {{\nversion: 2\ncluster_name: lab\ntoken: {}\ntoken_coefficient: 0
crypto_cipher: aes256\ncrypto_hash: sha256\n}}
logging {{\nto_syslog: yes\n}}
quorum {{\nprovider: corosync_votequorum\n}}
nodelist {{\n{nodes}}}",
            lab.fail_after().as_millis()
        );
        lab.hosts[0].run(&format!("corosync-keygen -k {FOLDER}/authkey"));
        on_all(lab, |host| {
            host.run(&format!(
                "echo '{corosync}' >/etc/corosync/corosync.conf; cp {FOLDER}/authkey /etc/corosync
                systemctl enable --now corosync pacemaker; sync"
            ));
        });
        let pacemaker = Self(lab);
        pacemaker.coordinator().run(&format!(
            r#"cibadmin --replace --scope configuration --xml-text '<configuration>
              <crm_config><cluster_property_set id="options">
                <nvpair id="action" name="stonith-action" value="off"/>
              </cluster_property_set></crm_config>
              <nodes><node id="1" uname="h1"/><node id="2" uname="h2"/><node id="3" uname="h3"/></nodes>
              <resources>
                <primitive id="strip" class="stonith" type="fence_lab"><instance_attributes id="plugs">
                  <nvpair id="list" name="pcmk_host_list" value="h1 h2 h3"/>
                  <nvpair id="argument" name="pcmk_host_argument" value="plug"/>
                </instance_attributes></primitive>
                <primitive id="stamp" class="ocf" provider="lab" type="Stamp">
                  <instance_attributes id="params"><nvpair id="file" name="file" value="{FOLDER}/stamps"/></instance_attributes>
                  <operations><op id="check" name="monitor" interval="10s"/></operations>
                </primitive>
              </resources>
              <constraints/>
              <rsc_defaults><meta_attributes id="defaults">
                <nvpair id="stay" name="resource-stickiness" value="100"/>
              </meta_attributes></rsc_defaults>
            </configuration>'"#
        ));
        pacemaker
    }

    /// Waits until all hosts are online and nothing is left to do.
    fn coordinator(&self) -> &'lab Host {
        let line = "crm_mon -1 | grep -q 'Online: . h1 h2 h3 '; crmadmin --dc_lookup --quiet";
        let name = wait_for("Pacemaker has all hosts and a coordinator", || {
            let outcome = self.0.hosts[0].try_run(line);
            outcome.succeeded().then(|| outcome.output()).filter(|name| !name.is_empty())
        });
        self.0.host(&name)
    }

    fn remove(self) {
        self.coordinator();
        on_all(self.0, |host| drop(host.run("systemctl disable --now pacemaker")));
        on_all(self.0, |host| drop(host.run("systemctl disable --now corosync; sync")));
    }
}

impl<'lab> Manager<'lab> for Pacemaker<'lab> {
    const NAME: &'static str = "Pacemaker";
    const PROGRAMS: &'static str = "'*/corosync' '*/pacemaker*'";

    fn place(&self, side: Side) -> &'lab Host {
        wait_for(&format!("stamp is on the {side:?}"), || {
            let leader = self.coordinator();
            let holder = leader.run("crm_resource --wait; crm_resource --locate -Q -r stamp");
            let holder = self.0.hosts.iter().find(|host| host.name == holder)?;
            if (holder.name == leader.name) == (side == Side::Leader) {
                return Some(&**holder);
            }
            let target = if side == Side::Leader { leader } else { self.0.others(leader)[0] };
            leader.run(&format!(
                "crm_resource --move -r stamp --node {}
                crm_resource --wait; crm_resource --clear -r stamp",
                target.name
            ));
            None
        })
    }

    fn recover(&self, host: &Host) {
        host.power_on();
    }
}

struct Figures {
    /// Median seconds from the cut to the next copy's first write.
    follower: f64,
    leader: f64,
    /// Of all hosts together.
    mebibytes: f64,
    percent_of_core: f64,
}

/// The KiB and the hundredths of a second that these programs have used on all hosts.
fn footprint(lab: &Lab, programs: &str) -> (f64, f64) {
    let mut sums = (0.0, 0.0);
    for host in &lab.hosts {
        let table = host.run(&format!("{FOLDER}/bin/footprint {programs}"));
        println!("{}: {}", host.name, table.replace('\n', ", "));
        assert!(table.lines().count() >= 3, "some daemons were not found");
        for row in table.lines() {
            let mut numbers = row.split(' ').skip(1).map(|word| word.parse::<f64>().unwrap());
            sums = (sums.0 + numbers.next().unwrap(), sums.1 + numbers.next().unwrap());
        }
    }
    sums
}

/// By the lab's clock, since the machines' own are only set to the second.
fn takeover<'lab>(lab: &Lab, manager: &impl Manager<'lab>, side: Side, delay: Duration) -> f64 {
    let host = manager.place(side);
    sleep(SETTLING + delay);
    let copies = Stamps::copies();
    assert_eq!(copies.last().expect("it should write").host, host.name);
    let fences = || lab.hosts.iter().map(|host| lab.power.off_requests(host).len()).sum::<usize>();
    let fences_before = fences();
    let cut = Instant::now();
    host.power_off();
    let mut fenced = None;
    while Stamps::copies().len() == copies.len() {
        assert!(cut.elapsed() < DEADLINE, "no host took over");
        fenced = fenced.or((fences() > fences_before).then(|| cut.elapsed()));
        sleep(Duration::from_millis(50));
    }
    let taken = cut.elapsed();
    println!("cut on the {side:?}: fenced after {fenced:.1?}, taken over after {taken:.1?}");
    assert_eq!(fences(), fences_before + 1);
    manager.recover(host);
    taken.as_secs_f64()
}

fn measure<'lab, M: Manager<'lab>>(lab: &Lab, manager: &M) -> Figures {
    println!("{}", M::NAME);
    manager.place(Side::Follower);
    sleep(SETTLING);
    let began = Instant::now();
    let (_, ticks_before) = footprint(lab, M::PROGRAMS);
    sleep(IDLING);
    let seconds = began.elapsed().as_secs_f64();
    let (kibibytes, ticks) = footprint(lab, M::PROGRAMS);
    let (mebibytes, percent_of_core) = (kibibytes / 1024.0, (ticks - ticks_before) / seconds);
    println!("idle: {mebibytes:.0} MiB, {percent_of_core:.1}% of a core");
    let [follower, leader] = [Side::Follower, Side::Leader]
        .map(|side| median(DELAYS.map(|delay| takeover(lab, manager, side, delay)).into()));
    Figures { follower, leader, mebibytes, percent_of_core }
}

lab_test!(drover_takes_over_in_half_the_time_of_pacemaker_and_idles_on_less, 3, Machines, |lab| {
    on_all(lab, |host| drop(host.run(&format!("cp {FOLDER}/bin/{{fence_lab,outlet}} /usr/sbin"))));
    let pacemaker = Pacemaker::start(lab);
    let theirs = measure(lab, &pacemaker);
    pacemaker.remove();

    let cluster = Cluster::form(lab);
    cluster.fence_with(|host| format!("{{agent: fence_lab, params: {{plug: {}}}}}", host.name));
    cluster.apply(&format!("{}    check: {{interval: 10s}}", Stamps::service()));
    let ours = measure(lab, &cluster);

    let unit = "x Pacemaker's";
    assert!(report_figures(&[
        ("takeover from a follower", ours.follower / theirs.follower, 0.5, unit),
        ("takeover from the leader", ours.leader / theirs.leader, 0.5, unit),
        ("idle memory", ours.mebibytes / theirs.mebibytes, 1.0, unit),
        ("idle CPU", ours.percent_of_core / theirs.percent_of_core, 1.0, unit),
    ]));
});
