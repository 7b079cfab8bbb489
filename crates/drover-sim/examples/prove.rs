//! Times `prove` on a small cluster with every pair of faults, and on a large one with every single fault.
//!
//! Prints each figure beside its target, and exits 1 if any misses. It needs a release build.

use std::fmt::Write;
use std::process::ExitCode;
use std::time::Instant;

use drover_model::{Source, Span, load};
use drover_sim::{Inquiry, Scope, Subject, prove};

const RESOURCES: &str = "resources: [{name: main, process: {command: [serve]}}]";

/// A sound cluster with three control hosts, a BMC and a PDU for each host, and services of four sizes.
///
/// One service in five has two copies, and one in five starts after another.
fn cluster(hosts: usize, services: usize) -> String {
    let mut text = "- {kind: Cluster, placement: {policy: least_loaded}}\n".to_owned();
    let racks = hosts.min(10);
    for number in 0..hosts {
        let (rack, role) = (number % racks, if number < 3 { "control" } else { "agent" });
        let _ = writeln!(
            text,
            "- {{kind: Host, name: h{number}, location: {{rack: r{rack}}}, status: {{role: {role}}},
   capacity: {{memory: 128GiB}},
   fence: [{{agent: fence_ipmilan, params: {{ip: bmc{number}}}}},
           {{agent: fence_apc, params: {{ip: pdu{rack}, plug: {number}}}}}]}}"
        );
    }
    for number in 0..services {
        let memory = 1 << (number % 4);
        // Each host gets its own mix, so that few cases are alike.
        let host = (number + number / hosts) % hosts;
        let keys = match number % 5 {
            0 => "topology: flex, replicas: {min: 1, target: 2, max: 2}, ".to_owned(),
            4 => format!("after: [s{}], ", number - 1),
            _ => String::new(),
        };
        let _ = writeln!(
            text,
            "- {{kind: Service, name: s{number}, needs: {{memory: {memory}GiB}}, status: {{hosts: [h{host}]}},
   {keys}{RESOURCES}}}"
        );
    }
    text
}

/// In seconds. It is infinite unless every case was covered and the cluster was found sound.
fn time(hosts: usize, services: usize, scope: Scope) -> f64 {
    let source = Source { name: "cluster".into(), bytes: cluster(hosts, services).into() };
    let specs = load(&[source]).expect("it should be well formed").specs;
    let inquiry = Inquiry { scope, time_limit: Span::seconds(900), ..Inquiry::default() };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let began = Instant::now();
    let subject = Subject::of_files(specs).expect("it should be valid");
    let verdict = prove(&subject, &inquiry, threads, &|| began.elapsed()).expect("it should run");
    let seconds = began.elapsed().as_secs_f64();
    let sum =
        |count: fn(&drover_sim::Covered) -> usize| verdict.covered.iter().map(count).sum::<usize>();
    let [cases, covered, simulated] =
        [sum(|kind| kind.cases), sum(|kind| kind.covered), sum(|kind| kind.simulated)];
    println!(
        "{hosts} hosts and {services} services on {threads} threads: {covered} of {cases} cases, \
         {simulated} simulated, {} findings",
        verdict.findings.len()
    );
    for kind in verdict.covered.iter().filter(|kind| !kind.fault.contains('+')) {
        println!("  {}: {} cases, {} simulated", kind.fault, kind.cases, kind.simulated);
    }
    if verdict.sound && covered == cases { seconds } else { f64::INFINITY }
}

fn main() -> ExitCode {
    let targets = [(5, 20, Scope::Pairs, 10.0), (100, 1000, Scope::Singles, 60.0)];
    let are_met = targets.map(|(hosts, services, scope, target)| {
        let seconds = time(hosts, services, scope);
        println!("  {scope:?}: {seconds:.1} s, against a target of {target} s");
        seconds <= target
    });
    if are_met.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
