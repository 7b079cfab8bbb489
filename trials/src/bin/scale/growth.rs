//! The time to start ten times as much on one host: replicas, services, or a chain of `after`.

use std::fmt::Write;

use drover_model::Span;

use crate::crowd;
use crate::trial::{Cost, RESOURCES, Trial};

const HOSTS: usize = 3;

/// Writes the specs of so many instances, given the keys that tie them to one host.
type Specs = fn(usize, &str) -> String;

const SHAPES: [(&str, usize, Specs); 3] =
    [("replicas", 100, replicas), ("services", 1000, services), ("chained services", 100, chain)];

fn replicas(count: usize, hosts: &str) -> String {
    format!(
        "kind: Service\nname: web\ntopology: flex\nreplicas: {count}\n\
         placement: {{{hosts}, per_host: {count}}}\n{RESOURCES}\n"
    )
}

pub fn services(count: usize, hosts: &str) -> String {
    each(count, hosts, |_| String::new())
}

fn chain(count: usize, hosts: &str) -> String {
    each(count, hosts, |number| {
        number.checked_sub(1).map_or(String::new(), |last| format!("s{last}"))
    })
}

fn each(count: usize, hosts: &str, after: impl Fn(usize) -> String) -> String {
    (0..count).fold(String::new(), |mut text, number| {
        let after = after(number);
        let _ = writeln!(
            text,
            "---\nkind: Service\nname: s{number}\nafter: [{after}]\nplacement: {{{hosts}}}\n{RESOURCES}"
        );
        text
    })
}

/// For each shape, its name and how many times as long ten times as many took.
pub fn measure(fail_after: Span) -> Vec<(&'static str, f64)> {
    let hosts = format!("hosts: [{}]", crowd::name(0));
    let ratio = |(shape, few, specs): (&'static str, usize, Specs)| {
        let [small, large]: [Cost; 2] = [few, 10 * few].map(|count| {
            Trial::with(HOSTS, fail_after, |trial| {
                let text = specs(count, &hosts);
                trial.timed(&format!("{count} {shape}"), || trial.apply(&text, count))
            })
        });
        (shape, large.wall / small.wall)
    };
    SHAPES.map(ratio).into()
}
