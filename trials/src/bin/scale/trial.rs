//! One fleet, from its first join to the loss of its leader.

use std::fmt::Write;
use std::fs;
use std::ops::Range;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use drover_api::{Call, Page};
use drover_lab::{FOLDER, median, run, wait_until};
use drover_model::{InstanceId, Span};
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::UnboundedSender;

use crate::controls::Control;
use crate::crowd::{self, Blow, Ledger};
use crate::growth;
use crate::site::Site;

const INSTANCES_PER_HOST: usize = 20;
const JOINING_AT_ONCE: usize = 25;
const IDLE_SECONDS: u32 = 15;
const TAKEOVERS: usize = 5;
const REPEATS: usize = 11;
const MASS_START: usize = 10_000;
/// A mass start is applied this long before a takeover is due, so that it is under way by then.
const HEAD_START: Duration = Duration::from_secs(2);
pub const RESOURCES: &str =
    "resources: [{name: main, process: {command: [serve]}, check: {interval: 1h}}]";
const CLUSTER: &str = "kind: Cluster\nafter_fence: stay_off\nfence_probe: 0s\n\
                       placement: {policy: least_loaded}\n";
const PATIENCE: Duration = Duration::from_secs(900);

/// Times are in seconds, and sizes in MiB.
#[derive(Debug, Default)]
pub struct Figures {
    pub apply: f64,
    pub apply_one: f64,
    pub page: f64,
    pub metrics: f64,
    pub memory: f64,
    pub peak_memory: f64,
    pub idle_percent_of_core: f64,
    pub idle_writes: u64,
    pub takeover_beyond: f64,
    /// The same during a mass start. It is infinite if that was over before the takeover was.
    pub takeover_under_load: f64,
    pub restart: f64,
    /// Healthy hosts fenced, instances started without need or twice, and needless elections.
    pub mishaps: usize,
}

pub struct Trial {
    site: Site,
    runtime: Runtime,
    controls: [Control; 3],
    hosts: Vec<UnboundedSender<Blow>>,
    ledger: Arc<Mutex<Ledger>>,
    fail_after: Duration,
}

/// In seconds: on the clock, and of the leader's CPU.
#[derive(Clone, Copy)]
pub struct Cost {
    pub wall: f64,
    pub cpu: f64,
}

impl Trial {
    /// Forms a cluster of so many hosts, hands it to `body`, and takes it down.
    pub fn with<T>(hosts: usize, fail_after: Span, body: impl FnOnce(&Self) -> T) -> T {
        Self::at(Site::default(), hosts, fail_after, body)
    }

    pub fn at<T>(site: Site, hosts: usize, fail_after: Span, body: impl FnOnce(&Self) -> T) -> T {
        println!("{hosts} hosts, with a fail_after of {fail_after}");
        let folder = site.folder();
        run(&format!("mkdir {folder}; mount -t tmpfs crowd {folder}; mkdir {folder}/off"));
        let mut trial = Self {
            site,
            runtime: Runtime::new().expect("threads should start"),
            controls: [1, 2, 3].map(|number| Control::new(site, number)),
            hosts: Vec::new(),
            ledger: Arc::default(),
            fail_after: fail_after.0,
        };
        trial.form(hosts);
        let figures = body(&trial);
        trial.controls.iter().for_each(|control| control.signal("KILL"));
        let pauses =
            format!("grep -oh 'nothing was decided.*' {folder}-*/daemon.log | cut -d' ' -f5");
        println!("  long turns: {}", run(&format!("{{ {pauses} || true; }} | xargs")));
        drop(trial);
        run(&format!("umount {folder}; rm -r {folder}*"));
        figures
    }

    fn cost(&self, step: impl FnOnce()) -> Cost {
        let leader = self.leader();
        let used = leader.cpu_seconds();
        let began = Instant::now();
        step();
        Cost { wall: began.elapsed().as_secs_f64(), cpu: leader.cpu_seconds() - used }
    }

    pub fn timed(&self, what: &str, step: impl FnOnce()) -> Cost {
        let cost = self.cost(step);
        println!("  {what}: {:.3} s, with {:.2} s of the leader's CPU", cost.wall, cost.cpu);
        cost
    }

    /// The median time of several runs of a short step, each of which is told its number.
    fn typical(&self, what: &str, step: impl Fn(usize)) -> f64 {
        let run = |number| {
            sleep(Duration::from_millis(200));
            self.cost(|| step(number))
        };
        let costs: Vec<_> = (0..REPEATS).map(run).collect();
        let wall = median(costs.iter().map(|cost| cost.wall).collect());
        let cpu = costs.iter().map(|cost| cost.cpu).sum::<f64>() / REPEATS as f64;
        println!("  {what}: {wall:.4} s, with {cpu:.3} s of the leader's CPU");
        wall
    }

    fn until(&self, what: &str, holds: impl Fn(&Ledger) -> bool) {
        let began = Instant::now();
        while !holds(&self.ledger.lock()) {
            assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
            assert_eq!(self.fenced_in_error(), 0, "healthy hosts were fenced before {what}");
            sleep(Duration::from_millis(2));
        }
    }

    fn fenced_in_error(&self) -> usize {
        let marks = fs::read_dir(self.site.folder() + "/off").expect("it was made").flatten();
        let fenced = marks.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        fenced.filter(|host| !self.ledger.lock().off.contains_key(host)).count()
    }

    fn leader(&self) -> &Control {
        let (_, name) = self.ledger.lock().leader.clone().expect("someone has given orders");
        self.controls
            .iter()
            .find(|control| control.name == name.as_str())
            .expect("a control host leads")
    }

    fn form(&mut self, hosts: usize) {
        let first = &self.controls[0];
        for control in &self.controls {
            control.enter(first, Span(self.fail_after));
            wait_until("a control host has joined", || control.is_ready(&self.runtime));
        }
        for Control { name, .. } in &self.controls[1..] {
            wait_until("it votes", || {
                first.drover("events").contains(&format!("{name} has joined"))
            });
        }
        let mut homes = Vec::new();
        while homes.len() < hosts {
            let join = |number: usize| {
                self.runtime.spawn(crowd::join(
                    self.site,
                    number,
                    self.controls[number % 3].client(),
                ))
            };
            let joins: Vec<_> = (homes.len()..hosts).take(JOINING_AT_ONCE).map(join).collect();
            for join in joins {
                let joined = self.runtime.block_on(join).expect("it should not panic");
                homes.push(joined.expect("the host should join"));
            }
        }
        let began = Instant::now();
        let _within = self.runtime.enter();
        for (number, home) in homes.iter().enumerate() {
            // The heartbeats of real hosts are spread over time too.
            let due = began + self.fail_after.mul_f64(number as f64 / hosts as f64);
            sleep(due.saturating_duration_since(Instant::now()));
            self.hosts.push(crowd::boot(home, self.ledger.clone()).expect("it should start"));
        }
        self.until("every host has orders", |ledger| ledger.led.len() == hosts);
    }

    fn rack_size(&self) -> usize {
        (self.hosts.len() / 10).min(40)
    }

    /// Half of the instances are failover services, and the others replicas in sets of ten.
    fn specs(&self) -> String {
        let (mut text, folder) = (CLUSTER.to_owned(), self.site.folder());
        let rest = format!("needs: {{cpu: 1}}\n{RESOURCES}");
        for number in 0..self.hosts.len() {
            let name = crowd::name(number);
            let rack = number / self.rack_size();
            let _ = writeln!(
                text,
                "---\nkind: Host\nname: {name}\nlocation: {{rack: r{rack}}}\n\
                 fence: [{{agent: {FOLDER}/bin/fence_marker, params: {{plug: {folder}/off/{name}}}}}]\n\
                 ---\nkind: Service\nname: web{number}\ntopology: flex\nreplicas: 10\n{rest}"
            );
            for own in 0..INSTANCES_PER_HOST - 10 {
                let _ = writeln!(text, "---\nkind: Service\nname: db{number}-{own}\n{rest}");
            }
        }
        text
    }

    fn submit(&self, text: &str) {
        let file = self.site.folder() + "/specs.yaml";
        fs::write(&file, text).expect("it should be writable");
        self.leader().drover(&format!("apply --yes --detach -f {file}"));
    }

    pub fn apply(&self, text: &str, instances: usize) {
        self.submit(text);
        self.until("all instances run", |ledger| ledger.running.len() == instances);
    }

    /// Times a page of services and the metrics, once the first request has brought both up to date.
    fn read(&self, figures: &mut Figures) {
        let client = self.leader().client();
        let get = |call: Call| self.runtime.block_on(self.leader().send(call));
        let page = Page { limit: Some(50), ..Page::default() };
        self.timed("the first metrics", || get(Call::get("/metrics", &())));
        wait_until("the loss of each host has been tried", || {
            let services = Call::get("/v1/services", &page);
            let listed: serde_json::Value =
                self.runtime.block_on(client.call(&services)).expect("the leader should answer");
            listed["value"][0]["failover"]["current"] == true
        });
        figures.page =
            self.typical("a page of services", |_| get(Call::get("/v1/services", &page)));
        figures.metrics = self.typical("the metrics", |_| get(Call::get("/metrics", &())));
    }

    /// Cuts a host off so that its takeover falls within the first starts of many services.
    fn cut_during_mass_start(&self, host: usize) -> f64 {
        let all = self.ledger.lock().running.len() + MASS_START;
        let elsewhere = format!("hosts: [{}]", crowd::name(host + 1));
        let specs = growth::services(MASS_START, &elsewhere);
        let (beyond, left) = std::thread::scope(|scope| {
            scope.spawn(|| {
                let name = crowd::name(host);
                self.until("the host is off", |ledger| ledger.off.contains_key(&name));
                let (last_beat, _) = self.ledger.lock().off[&name];
                sleep(self.fail_after.saturating_sub(HEAD_START + last_beat.elapsed()));
                self.submit(&specs);
            });
            (self.cut(host..host + 1), all - self.ledger.lock().running.len())
        });
        println!(
            "  a takeover with {left} services yet to start, beyond fail_after: {beyond:.3} s"
        );
        self.until("all instances run", |ledger| ledger.running.len() == all);
        if left > 0 { beyond } else { f64::INFINITY }
    }

    /// Waits until the store has been left alone for a second.
    fn settle(&self) {
        wait_until("the store is quiet", || {
            let (before, _) = self.leader().store();
            sleep(Duration::from_secs(1));
            self.leader().store().0 == before
        });
    }

    /// Waits until each control host is back at about its idle load, as after all have dialled it.
    fn wait_until_idle(&self, percent_of_core: f64) {
        let used = || self.controls.each_ref().map(Control::cpu_seconds);
        let is_idle = |(before, after): (f64, f64)| after - before < percent_of_core / 50.0 + 0.03;
        sleep(self.fail_after * 2);
        wait_until("the control hosts are idle", || {
            let before = used();
            sleep(Duration::from_secs(1));
            before.into_iter().zip(used()).all(is_idle)
        });
    }

    /// From `fail_after` after their last heartbeat to the last start of what they ran.
    fn cut(&self, hosts: Range<usize>) -> f64 {
        hosts.clone().for_each(|host| drop(self.hosts[host].send(Blow::PowerCut)));
        let names: Vec<_> = hosts.map(crowd::name).collect();
        self.until("all runs again", |ledger| {
            let runs = |id| ledger.running.contains_key(id);
            names
                .iter()
                .all(|host| ledger.off.get(host).is_some_and(|(_, ran)| ran.iter().all(runs)))
        });
        let ledger = self.ledger.lock();
        let lost = || names.iter().map(|host| &ledger.off[host]);
        let start = |id: &InstanceId| ledger.running[id].1;
        let started = lost().flat_map(|(_, ran)| ran).map(start).max().expect("they ran something");
        let silent = lost().map(|(last_beat, _)| *last_beat).max().expect("there are some");
        (started - silent).as_secs_f64() - self.fail_after.as_secs_f64()
    }

    /// The seconds of the leader's CPU for an apply of everything, some takeovers and a quiet time.
    pub fn cpu_of_a_busy_time(&self) -> f64 {
        self.apply(&format!("kind: Service\nname: first\n{RESOURCES}"), 1);
        let work = || {
            self.apply(&self.specs(), self.hosts.len() * INSTANCES_PER_HOST + 1);
            (0..TAKEOVERS).for_each(|host| _ = self.cut(host..host + 1));
            sleep(Duration::from_secs(IDLE_SECONDS.into()));
        };
        self.timed("an apply, takeovers and a quiet time", work).cpu
    }

    pub fn measure(&self) -> Figures {
        let all = self.hosts.len() * INSTANCES_PER_HOST;
        let mut figures = Figures::default();
        let specs = self.specs();
        figures.apply = self.timed("apply, until all runs", || self.apply(&specs, all)).wall;
        self.settle();

        let leader = self.leader();
        let (revision, size) = self.leader().store();
        let mut meter = leader.meter("daemon");
        for _ in 0..IDLE_SECONDS {
            sleep(Duration::from_secs(1));
            figures.idle_percent_of_core = meter.percent_of_core();
        }
        figures.memory = meter.mebibytes("VmRSS");
        figures.idle_writes = leader.store().0 - revision;
        let etcd = leader.meter("etcd/etcd").mebibytes("VmRSS");
        println!("  etcd: {etcd:.0} MiB of memory, {size:.0} MiB of data");

        self.read(&mut figures);

        let takeovers: Vec<_> = (0..TAKEOVERS).map(|host| self.cut(host..host + 1)).collect();
        println!("  takeovers, beyond fail_after: {takeovers:.3?} s");
        figures.takeover_beyond = median(takeovers);
        let rack = self.hosts.len() - self.rack_size()..self.hosts.len();
        println!("  a rack of {}, beyond fail_after: {:.2} s", rack.len(), self.cut(rack));
        self.settle();

        figures.apply_one = self.typical("apply of one more service", |number| {
            self.apply(&format!("kind: Service\nname: late{number}\n{RESOURCES}"), all + number + 1)
        });
        let living = self.hosts.len() - self.ledger.lock().off.len();

        let follower = self.controls.iter().find(|control| control.name != self.leader().name);
        let follower = follower.expect("there are three");
        figures.peak_memory = follower.meter("daemon").mebibytes("VmHWM");
        follower.stop_daemon();
        self.ledger.lock().asked.clear();
        let restart = self.timed("restart of a follower, until it knows all hosts", || {
            follower.start();
            self.until("it hears every host", |ledger| ledger.asked.len() == living);
            wait_until("it is ready", || follower.is_ready(&self.runtime));
        });
        figures.restart = restart.wall;
        sleep(self.fail_after);
        let restarted_peak = follower.meter("daemon").mebibytes("VmHWM");
        let leaders_peak = meter.mebibytes("VmHWM");
        println!(
            "  peak memory: {leaders_peak:.0} MiB on the leader, {restarted_peak:.0} MiB on the \
             restarted follower"
        );
        figures.peak_memory = figures.peak_memory.max(restarted_peak);

        self.hosts.iter().for_each(|host| drop(host.send(Blow::Redial)));
        sleep(self.fail_after * 3);
        println!("  all hosts have dialled again");

        figures.peak_memory = figures.peak_memory.max(meter.mebibytes("VmHWM"));
        let needless_elections = self.ledger.lock().elections - 1;
        self.timed("loss of the leader, until all hosts have orders", || {
            let before = self.ledger.lock().elections;
            self.leader().signal("STOP");
            self.until("another leads", |ledger| ledger.elections > before);
            self.until("it leads all", |ledger| ledger.led.len() == living);
        });
        sleep(self.fail_after * 2);
        self.timed("status", || drop(self.leader().drover("status --json")));
        figures.peak_memory =
            figures.peak_memory.max(self.leader().meter("daemon").mebibytes("VmHWM"));

        self.controls.iter().for_each(|control| control.signal("CONT"));
        self.wait_until_idle(figures.idle_percent_of_core);
        self.settle();
        figures.takeover_under_load = self.cut_during_mass_start(TAKEOVERS);

        let fenced = self.fenced_in_error();
        let ledger = self.ledger.lock();
        let moved: usize = ledger.off.values().map(|(_, ran)| ran.len()).sum();
        let restarted = ledger.starts - (all + REPEATS + MASS_START) - moved;
        let overlaps = ledger.overlaps;
        println!(
            "  {fenced} healthy hosts fenced, {restarted} needless starts, {overlaps} overlaps, \
             {needless_elections} needless elections"
        );
        figures.mishaps = fenced + restarted + overlaps + needless_elections;
        println!("  {figures:.3?}");
        figures
    }

    /// Lowers `fail_after` to the default, and loses a host and then the leader. Returns how many
    /// healthy hosts were fenced, and how many needless elections there were.
    pub fn try_default_fail_after(&self) -> usize {
        let default = drover_model::Cluster::default().fail_after();
        let elections = self.ledger.lock().elections;
        self.submit(&format!("{CLUSTER}fail_after: {}\n", Span(default)));
        sleep(self.fail_after * 3);
        let host = TAKEOVERS + 2;
        let beyond = self.cut(host..host + 1) + (self.fail_after - default).as_secs_f64();
        let needless = self.ledger.lock().elections - elections;
        self.leader().signal("STOP");
        self.until("another leads", |ledger| ledger.elections > elections + needless);
        sleep(self.fail_after * 2);
        let fenced = self.fenced_in_error();
        println!(
            "  at the default fail_after: a takeover {beyond:.3} s beyond it, {fenced} healthy hosts \
             fenced, {needless} needless elections"
        );
        fenced + needless
    }
}
