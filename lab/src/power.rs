//! A switched power strip on the lab's network, behind `fence_lab` and the BMCs.
//!
//! Plug `h1` switches that host. Plugs `h1-a` and `h1-b` are redundant supplies: the host runs
//! until both are off. Any plug can be told to fail or to lie.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::sandbox::FOLDER;
use crate::{FAIL_AFTER, Host, Link};

/// Where the `outlet` script connects.
const PORT: u16 = 9000;
/// Long enough for a host to count as lost.
const REBOOT_TIME: Duration = FAIL_AFTER.saturating_mul(4);

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Conduct {
    #[default]
    Honest,
    /// Every request is an error.
    Failing,
    /// It says that it is off, and the host runs on.
    Lying,
}

#[derive(Default)]
struct Plug {
    conduct: Conduct,
    /// The boot in which it was switched off. Switching the host on by hand thus resets it.
    off_in_boot: Option<u32>,
}

pub struct PowerStrip {
    hosts: Vec<Arc<Host>>,
    plugs: Mutex<BTreeMap<String, Plug>>,
    off_requests: Mutex<Vec<String>>,
}

fn host_of(plug: &str) -> &str {
    plug.split_once('-').map_or(plug, |(host, _)| host)
}

impl PowerStrip {
    pub(crate) fn serve(hosts: Vec<Arc<Host>>) -> Arc<Self> {
        let strip =
            Arc::new(Self { hosts, plugs: Mutex::default(), off_requests: Mutex::default() });
        let listener = TcpListener::bind((Link::First.lab_address(), PORT));
        let listener = listener.expect("the port should be free");
        let shared = strip.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let strip = shared.clone();
                // An error means only that the caller lost power.
                thread::spawn(move || strip.answer(&client));
            }
        });
        strip
    }

    /// The YAML of a fence method that switches this plug.
    pub fn method(plug: &str) -> String {
        format!("{{agent: {FOLDER}/bin/fence_lab, params: {{plug: {plug}}}}}")
    }

    /// Shell words with which a host has the strip restart it. That counts as no fence.
    pub fn reboot_command() -> String {
        format!("sh -c '{FOLDER}/bin/outlet reboot $(hostname)'")
    }

    pub fn set_conduct(&self, plug: &str, conduct: Conduct) {
        self.plugs.lock().entry(plug.to_owned()).or_default().conduct = conduct;
    }

    /// The plugs of this host that were asked to switch off, in order, whether or not they did.
    pub fn off_requests(&self, host: &Host) -> Vec<String> {
        let requests = self.off_requests.lock();
        requests.iter().filter(|plug| host_of(plug) == host.name).cloned().collect()
    }

    fn answer(&self, mut client: &TcpStream) -> io::Result<()> {
        let mut request = String::new();
        BufReader::new(client).read_line(&mut request)?;
        let is_on = request.trim().split_once(' ').and_then(|(verb, plug)| self.obey(verb, plug));
        client.write_all(match is_on {
            Some(true) => b"on\n",
            Some(false) => b"off\n",
            None => b"error\n",
        })
    }

    /// Returns whether the plug then says that it is on.
    fn obey(&self, verb: &str, name: &str) -> Option<bool> {
        let host = self.hosts.iter().find(|host| host.name == host_of(name))?;
        if verb == "reboot" {
            host.power_off();
            thread::sleep(REBOOT_TIME);
            host.power_on();
            return Some(true);
        } else if verb == "off" {
            self.off_requests.lock().push(name.to_owned());
        }
        let mut plugs = self.plugs.lock();
        let plug = plugs.entry(name.to_owned()).or_default();
        match verb {
            _ if plug.conduct == Conduct::Failing => return None,
            "status" => return Some(host.is_on() && plug.off_in_boot != Some(host.boots())),
            "on" => plug.off_in_boot = None,
            "off" => plug.off_in_boot = Some(host.boots()),
            _ => return None,
        }
        let is_dead = |suffix: &str| {
            plugs.get(&format!("{}{suffix}", host.name)).is_some_and(|plug| {
                plug.conduct != Conduct::Lying && plug.off_in_boot == Some(host.boots())
            })
        };
        if verb == "on" {
            host.power_on();
        } else if is_dead("") || (is_dead("-a") && is_dead("-b")) {
            host.power_off();
        }
        Some(verb == "on")
    }
}
