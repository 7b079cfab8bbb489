//! Three real control hosts with etcd, on loopback addresses. They run no services.

use std::fs;

use drover_api::{Call, Client, SOCKET};
use drover_lab::{Meter, run};
use drover_model::Span;
use tokio::net::UnixStream;
use tokio::runtime::Runtime;

use crate::site::Site;

pub const PORT: u16 = 7400;

pub struct Control {
    pub name: String,
    address: String,
    dir: String,
    environment: &'static str,
}

impl Control {
    pub fn new(site: Site, number: u8) -> Self {
        let name = format!("c{number}");
        Self {
            dir: format!("{}-{name}", site.folder()),
            name,
            address: site.control_address(number).to_string(),
            environment: site.environment,
        }
    }

    pub fn drover(&self, words: &str) -> String {
        run(&format!(r#""$DROVER" --dir {} {words}"#, self.dir))
    }

    /// Founds the cluster, or joins the first.
    pub fn enter(&self, first: &Self, fail_after: Span) {
        let Self { name, address, .. } = self;
        let identity = format!("--name {name} --address {address} --port {PORT}");
        self.drover(&if first.name == *name {
            format!("init {identity} --witness --store etcd --fail-after {fail_after}")
        } else {
            format!("join {} {identity}", first.drover("token --role witness"))
        });
        self.start();
    }

    pub fn start(&self) {
        run(&format!(
            r#"{1} setsid --fork "$DROVER" --dir {0} daemon >>{0}/daemon.log 2>&1"#,
            self.dir, self.environment
        ));
    }

    pub fn client(&self) -> Client {
        Client::local(self.dir.clone().into())
    }

    /// Makes a call, and reads its answer without decoding it.
    pub async fn send(&self, call: Call) {
        let stream = UnixStream::connect(format!("{}/{SOCKET}", self.dir)).await;
        let answer = call.send(stream.expect("it should listen")).await;
        answer.expect("it should answer").expect("it should not refuse");
    }

    pub fn is_ready(&self, runtime: &Runtime) -> bool {
        runtime.block_on(self.client().call::<bool>(&Call::get("/readyz", &()))).is_ok()
    }

    /// Of `daemon`, `guard` or `etcd/etcd`.
    fn pid(&self, process: &str) -> String {
        let text = fs::read_to_string(format!("{}/{process}.pid", self.dir));
        text.expect("it should run").split_whitespace().take(1).collect()
    }

    pub fn meter(&self, process: &str) -> Meter {
        Meter::start(format!("/proc/{}", self.pid(process)).into())
    }

    /// The CPU time that the daemon has used, to a hundredth of a second.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid("daemon")));
        let stat = stat.expect("it should run");
        let ticks = stat.split(' ').skip(13).take(2).filter_map(|field| field.parse::<f64>().ok());
        ticks.sum::<f64>() / 100.0
    }

    pub fn stop_daemon(&self) {
        run(&format!(
            "kill {0}; tail --pid {0} --sleep-interval 0.01 -f /dev/null",
            self.pid("daemon")
        ));
    }

    /// With `STOP` it falls silent as in a power cut, and closes no connection.
    pub fn signal(&self, signal: &str) {
        let pids = ["guard", "daemon", "etcd/etcd"].map(|process| self.pid(process));
        run(&format!("kill -{signal} {}", pids.join(" ")));
    }

    /// By etcd's own word: its revision, and its size in MiB.
    pub fn store(&self) -> (u64, f64) {
        let address = &self.address;
        let tls = format!("{}/tls/store", self.dir);
        let status = run(&format!(
            "etcdctl --endpoints https://{address}:{} --cacert {tls}-ca.pem --cert {tls}.pem \
             --key {tls}.key endpoint status -w json",
            PORT + 1
        ));
        let status: serde_json::Value = serde_json::from_str(&status).expect("it should be JSON");
        let figure =
            |path| status.pointer(path).and_then(|value| value.as_u64()).expect("it is there");
        (
            figure("/0/Status/header/revision"),
            figure("/0/Status/dbSize") as f64 / f64::from(1 << 20),
        )
    }
}
