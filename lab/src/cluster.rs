//! A Drover cluster on the lab's hosts, formed and driven through the command line alone.
//!
//! The first three hosts are control hosts with etcd. Any others are plain agents.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::sandbox::FOLDER;
use crate::{Host, Lab, Link, Outcome, PowerStrip, Status, Watchdog, run, wait_for, wait_until};

pub const FAIL_AFTER: Duration = Duration::from_secs(1);
pub(crate) const CONTROL_HOSTS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Leader,
    Follower,
}

pub struct Cluster<'lab> {
    lab: &'lab Lab,
}

impl<'lab> Cluster<'lab> {
    /// One that was formed in some other way.
    pub fn of(lab: &'lab Lab) -> Self {
        Self { lab }
    }

    pub fn form(lab: &'lab Lab) -> Self {
        Self::form_on(lab, &[Link::First])
    }

    /// Returns once every host is up, each with an address on those links.
    pub fn form_on(lab: &'lab Lab, links: &[Link]) -> Self {
        Self::form_with(lab, links, &format!("--fail-after {}s", lab.fail_after().as_secs()))
    }

    pub fn form_with_defaults(lab: &'lab Lab) -> Self {
        Self::form_with(lab, &[Link::First], "")
    }

    fn form_with(lab: &'lab Lab, links: &[Link], timing: &str) -> Self {
        // A copy, which a rebuild cannot replace and a host's own /tmp cannot hide.
        run(&format!(r#"install "$DROVER" {FOLDER}/bin/drover"#));
        let first = &lab.hosts[0];
        for host in &lab.hosts {
            let addresses = links.iter().map(|link| format!(" --address {}", host.address(*link)));
            let identity = format!("--name {}{}", host.name, addresses.collect::<String>());
            if host.name == first.name {
                host.run(&format!("drover init {identity} --store etcd {timing}"));
            } else {
                let role = if host.number <= CONTROL_HOSTS { "control" } else { "agent" };
                let token = first.run(&format!("drover token --role {role}"));
                host.run(&format!("drover join '{token}' {identity}"));
            }
            host.start_daemon();
            wait_until(&format!("{} is up", host.name), || {
                Status::on(first)
                    .is_some_and(|status| status.is_current() && status.host_is(host, "up"))
            });
        }
        Self { lab }
    }

    /// Waits until that host has a current status in which `find` finds something.
    #[track_caller]
    pub fn wait_on<T>(host: &Host, what: &str, find: impl Fn(&Status) -> Option<T>) -> T {
        wait_for(&format!("{what}, as {} sees it", host.name), || {
            find(&Status::on(host).filter(Status::is_current)?)
        })
    }

    /// Applies specs from the first host, and waits until their services are up.
    #[track_caller]
    pub fn apply(&self, specs: &str) {
        Self::try_apply(&self.lab.hosts[0], "", specs).output();
    }

    pub fn try_apply(host: &Host, flags: &str, specs: &str) -> Outcome {
        host.try_run(&format!("drover apply --yes {flags} -f - <<'END'\n{specs}\nEND"))
    }

    /// Gives every host the fence methods, in YAML and separated by commas, that `methods` returns.
    #[track_caller]
    pub fn fence_with(&self, methods: impl Fn(&Host) -> String) {
        let spec =
            |host: &Host| format!("kind: Host\nname: {}\nfence: [{}]", host.name, methods(host));
        let specs: Vec<_> = self.lab.hosts.iter().map(|host| spec(host)).collect();
        self.apply(&specs.join("\n---\n"));
    }

    #[track_caller]
    pub fn fence_with_power_strip(&self) {
        self.fence_with(|host| PowerStrip::method(&host.name));
    }

    /// Returns each host's device by the host's name.
    #[track_caller]
    pub fn fence_with_watchdogs(&self) -> BTreeMap<String, Watchdog> {
        let hosts = self.lab.hosts.iter();
        let devices: BTreeMap<_, _> =
            hosts.map(|host| (host.name.clone(), Watchdog::attach(host))).collect();
        self.fence_with(|host| devices[&host.name].method());
        devices
    }

    /// Waits until every host says that all hosts and the service are up, and all name the same
    /// leader and the same host for the service. Returns those two, in that order.
    #[track_caller]
    pub fn settle(&self, service: &str) -> (&'lab Host, &'lab Host) {
        let view = |host: &Host| {
            let status = Status::on(host).filter(Status::is_current)?;
            let all_up = self.lab.hosts.iter().all(|host| status.host_is(host, "up"));
            let holder = status.host_of(service).filter(|_| all_up)?.to_owned();
            Some((status.cluster.leader?, holder))
        };
        let (leader, holder) =
            wait_for(&format!("all agree that all hosts and {service} are up"), || {
                let first = view(&self.lab.hosts[0])?;
                self.lab.hosts[1..]
                    .iter()
                    .all(|host| view(host).as_ref() == Some(&first))
                    .then_some(first)
            });
        (self.lab.host(&leader), self.lab.host(&holder))
    }

    /// Waits until every host says that all hosts and all copies of a promotable service are up.
    /// Returns the primary's host, and the number of copies.
    #[track_caller]
    pub fn settle_copies(&self, service: &str) -> (&'lab Host, usize) {
        let view = |host: &Host| {
            let status = Status::on(host).filter(Status::is_current)?;
            let copies = &status.service_in(service, "up")?.instances;
            let is_whole = self.lab.hosts.iter().all(|host| status.host_is(host, "up"))
                && copies.iter().all(|copy| copy.state == "up");
            Some((status.primary_of(service).filter(|_| is_whole)?.to_owned(), copies.len()))
        };
        let (primary, count) = wait_for(&format!("all copies of {service} are up"), || {
            let first = view(&self.lab.hosts[0])?;
            let others = &self.lab.hosts[1..];
            others.iter().all(|host| view(host).as_ref() == Some(&first)).then_some(first)
        });
        (self.lab.host(&primary), count)
    }

    /// Moves the service, if need be, to a control host on that side. Returns the host.
    #[track_caller]
    pub fn put(&self, service: &str, side: Side) -> &'lab Host {
        wait_for(&format!("{service} is on the {side:?}"), || {
            let (leader, holder) = self.settle(service);
            if (leader.name == holder.name) == (side == Side::Leader) {
                return Some(holder);
            }
            let target = if side == Side::Leader { leader } else { self.lab.others(leader)[0] };
            leader.run(&format!("drover move {service} --to {} --yes", target.name));
            None
        })
    }

    /// Waits until the service is up on some host other than `old`, and returns that host.
    #[track_caller]
    pub fn wait_for_takeover(&self, service: &str, old: &Host) -> &'lab Host {
        let what = format!("{service} is up away from {}", old.name);
        let name = Self::wait_on(self.lab.others(old)[0], &what, |status| {
            status.host_of(service).filter(|name| *name != old.name).map(str::to_owned)
        });
        self.lab.host(&name)
    }
}
