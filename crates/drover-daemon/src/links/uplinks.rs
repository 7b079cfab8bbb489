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
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use super::frame::{self, Frame};
use super::keepalive::Keepalive;
use crate::state_dir::Tls;

type Deliver = Arc<dyn Fn(HostName, Down) + Send + Sync>;

#[derive(Clone, PartialEq)]
struct Route {
    control: Peer,
    address: IpAddr,
    fail_after: Duration,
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
        }
    }

    /// For a control host: serves the links on another runtime, which also repeats its votes.
    pub fn served_by(self, runtime: &Handle) -> Self {
        Self { runtime: runtime.clone(), keepalive: Some(Keepalive::start(runtime)), ..self }
    }

    pub fn follow(&mut self, roster: Option<&Roster>) {
        let mut routes = Vec::new();
        for (control, roster) in
            roster.iter().flat_map(|roster| roster.controls.iter().map(move |peer| (peer, roster)))
        {
            let addresses = control.addresses.iter().filter(|_| control.id != self.me.id);
            let fail_after = roster.settings.fail_after();
            routes.extend(addresses.map(|&address| Route {
                control: control.clone(),
                address,
                fail_after,
            }));
        }
        self.links.retain(|link| routes.contains(&link.route));
        routes.retain(|route| self.links.iter().all(|link| link.route != *route));
        for route in routes {
            let (queue, outgoing) = frame::queue();
            let task = self.runtime.spawn(keep(
                self.me.clone(),
                self.tls.clone(),
                route.clone(),
                outgoing,
                self.deliver.clone(),
            ));
            self.links.push(Link { route, queue, task: task.abort_handle() });
        }
    }

    pub fn send(&self, message: &Up) {
        let frame = frame::encode(message);
        self.links.iter().for_each(|link| drop(link.queue.try_send(frame.clone())));
        if let (Up::Votes(votes), Some(keepalive), Some(first)) =
            (message, &self.keepalive, self.links.first())
        {
            let queues = self.links.iter().map(|link| link.queue.clone()).collect();
            keepalive.voted(votes, queues, first.route.fail_after);
        }
    }
}

async fn keep(
    me: Peer,
    tls: Tls,
    route: Route,
    mut outgoing: mpsc::Receiver<Frame>,
    deliver: Deliver,
) {
    // TCP backs off exponentially, so after a blip a new connection is heard sooner than the old.
    let patience = (route.fail_after / 2).max(Duration::from_millis(300));
    loop {
        if let Ok(mut stream) = tls.dial(&route.control, route.address, true, patience).await
            && stream.write_all(&frame::encode(&me)).await.is_ok()
            && stream.flush().await.is_ok()
        {
            let _ = frame::pump(stream, &mut outgoing, |message| {
                deliver(route.control.name.clone(), message)
            })
            .await;
        }
        while outgoing.try_recv().is_ok() {}
        tokio::time::sleep((route.fail_after / 10).min(Duration::from_secs(1))).await;
    }
}
