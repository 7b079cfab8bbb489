//! This host's links to the control hosts: one for each of their addresses, redialled when broken.
//!
//! Every message goes on every link. The core tolerates duplicates.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use drover_core::{Down, Roster, Up};
use drover_model::{HostName, Peer};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::frame::{self, Frame};
use super::keepalive::Keepalive;
use crate::state_dir::{Tls, random};

/// After a change of `fail_after`, links are dialled again within this many times the new value.
const REDIAL_SPREAD: u32 = 20;

type Deliver = Arc<dyn Fn(HostName, Down) + Send + Sync>;

#[derive(Clone, PartialEq)]
struct Route {
    control: Peer,
    address: IpAddr,
}

struct Link {
    route: Route,
    queue: mpsc::Sender<Frame>,
    task: AbortHandle,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub struct Uplinks {
    me: Peer,
    tls: Tls,
    deliver: Deliver,
    links: Vec<Link>,
    /// The runtime that serves the links.
    runtime: Handle,
    keepalive: Option<Keepalive>,
    fail_after: watch::Sender<Duration>,
}

impl Uplinks {
    pub fn new(
        me: Peer,
        tls: Tls,
        deliver: impl Fn(HostName, Down) + Send + Sync + 'static,
    ) -> Self {
        Self {
            me,
            tls,
            deliver: Arc::new(deliver),
            links: Vec::new(),
            runtime: Handle::current(),
            keepalive: None,
            fail_after: watch::Sender::default(),
        }
    }

    /// For a control host: serves the links on another runtime, which also repeats its votes.
    pub fn served_by(self, runtime: &Handle) -> Self {
        Self { runtime: runtime.clone(), keepalive: Some(Keepalive::start(runtime)), ..self }
    }

    pub fn follow(&mut self, roster: Option<&Roster>) {
        if let Some(new) = roster.map(|roster| roster.settings.fail_after()) {
            self.fail_after.send_if_modified(|old| std::mem::replace(old, new) != new);
        }
        let mut routes = Vec::new();
        for control in roster.iter().flat_map(|roster| &roster.controls) {
            let addresses = control.addresses.iter().filter(|_| control.id != self.me.id);
            routes.extend(addresses.map(|&address| Route { control: control.clone(), address }));
        }
        self.links.retain(|link| routes.contains(&link.route));
        routes.retain(|route| self.links.iter().all(|link| link.route != *route));
        for route in routes {
            let (queue, outgoing) = frame::queue();
            let task = self.runtime.spawn(keep(
                self.me.clone(),
                self.tls.clone(),
                route.clone(),
                self.fail_after.subscribe(),
                outgoing,
                self.deliver.clone(),
            ));
            self.links.push(Link { route, queue, task: task.abort_handle() });
        }
    }

    pub fn send(&self, message: &Up) {
        let frame = frame::encode(message);
        self.links.iter().for_each(|link| drop(link.queue.try_send(frame.clone())));
        if let (Up::Votes(votes), Some(keepalive)) = (message, &self.keepalive)
            && !self.links.is_empty()
        {
            let queues = self.links.iter().map(|link| link.queue.clone()).collect();
            keepalive.voted(votes, queues, *self.fail_after.borrow());
        }
    }
}

async fn keep(
    me: Peer,
    tls: Tls,
    route: Route,
    mut setting: watch::Receiver<Duration>,
    mut outgoing: mpsc::Receiver<Frame>,
    deliver: Deliver,
) {
    loop {
        let fail_after = *setting.borrow_and_update();
        // TCP backs off exponentially, so after a blip a new connection is heard sooner than the old.
        let patience = (fail_after / 2).max(Duration::from_millis(300));
        if let Ok(mut stream) = tls.dial(&route.control, route.address, true, patience).await
            && stream.write_all(&frame::encode(&me)).await.is_ok()
            && stream.flush().await.is_ok()
        {
            let deliver = |message| deliver(route.control.name.clone(), message);
            tokio::select! {
                _ = frame::pump(stream, &mut outgoing, deliver) => {}
                () = outdated(&mut setting) => continue,
            }
        }
        while outgoing.try_recv().is_ok() {}
        let pause = (fail_after / 10).min(Duration::from_secs(1));
        sleep(pause / 2 + some_part_of(pause)).await;
    }
}

/// Ends some time after `fail_after` has changed. If thousands of hosts gave up their links at once,
/// some would not be back before they were lost.
async fn outdated(setting: &mut watch::Receiver<Duration>) {
    _ = setting.changed().await;
    let spread = *setting.borrow() * REDIAL_SPREAD;
    sleep(some_part_of(spread)).await;
}

fn some_part_of(time: Duration) -> Duration {
    time / 1000 * (u32::from_ne_bytes(random()) % 1000)
}
