//! Works on many hosts at once, each with its own time limit and its own outcome.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use drover_api::{Call, Client, HOST_NEEDS, MaybeStale, NeedsQuery, SSH_PRIVATE_KEY};
use drover_daemon::OrCannot;
use drover_host::ssh::{Destination, KeyFile, Parcel, Ssh, Visit};
use drover_model::{
    CheckGrade, CheckTopic, Checkup, CheckupResult, Error, ErrorKind, HostName, HostNeeds, Role,
    SecretText, Span, printable,
};
use serde::Serialize;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::task::LocalSet;
use tokio::time::timeout;

use super::remote_helper::{Introduction, Request};
use crate::args::Access;
use crate::out::{BAD, FAINT, Out};

const AT_ONCE: usize = 16;
const KNOCKING: Duration = Duration::from_secs(3);

/// The connections to this host's daemon and to other hosts, and the output to the user.
pub struct Reach {
    pub client: Client,
    pub out: Out,
    pub ssh: Ssh,
    pub timeout: Span,
    parcel: std::cell::OnceCell<Result<Parcel, Error>>,
    _key: Option<KeyFile>,
}

/// A host on which the remote helper runs.
pub struct Visited<'a> {
    pub visit: &'a mut Visit,
    pub introduction: Introduction,
    /// The address at which SSH reached the host.
    pub address: Option<IpAddr>,
}

impl Reach {
    pub async fn new(client: &Client, out: Out, access: Access) -> Result<Self, Error> {
        let Access { timeout, ssh_config: config, ssh_key, cluster_key, accept_new_host_keys } =
            access;
        for path in config.iter().chain(&ssh_key) {
            std::fs::File::open(path).map_err(|error| {
                ErrorKind::BadInput.because(format!("cannot read {}: {error}", path.display()))
            })?;
        }
        let mut held = None;
        if cluster_key {
            let private: Option<SecretText> = client.call(&Call::get(SSH_PRIVATE_KEY, &())).await?;
            held = Some(KeyFile::holding(&private.ok_or_else(no_cluster_key)?)?);
        }
        let key = ssh_key.or(held.as_ref().map(KeyFile::path));
        let ssh = Ssh { config, key, accept_new: accept_new_host_keys };
        Ok(Self {
            client: client.clone(),
            out,
            ssh,
            timeout,
            parcel: Default::default(),
            _key: held,
        })
    }

    pub fn tell(&self, host: impl std::fmt::Display, progress: &str) {
        self.out.note(format_args!("{FAINT}{host}:{FAINT:#} {}", printable(progress)));
    }

    pub async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        timeout(self.timeout.0, work).await.unwrap_or_else(|_| {
            Err(ErrorKind::Failed
                .because(format!("timed out after {}", self.timeout))
                .help("it is safe to run this again, perhaps with a longer --timeout"))
        })
    }

    /// Does some work with the remote helper on that host.
    pub async fn visiting<T>(
        &self,
        login: &Destination,
        work: impl AsyncFnOnce(Visited<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let parcel =
            self.parcel.get_or_init(Parcel::of_this_program).as_ref().map_err(Error::clone)?;
        let mut visit = Visit::begin(&self.ssh, login)?;
        let mut arrived = false;
        let whole = async {
            let address = visit.deliver(parcel).await?;
            arrived = true;
            let introduction = visit.ask(&Request::Introduce).await?;
            work(Visited { visit: &mut visit, introduction, address }).await
        };
        let outcome = self.in_time(whole).await;
        visit.end(arrived).await;
        outcome
    }

    pub async fn needs(&self, host: HostName, role: Option<Role>) -> Result<HostNeeds, Error> {
        let call = Call::get(HOST_NEEDS, &NeedsQuery { host, role });
        self.client.call::<MaybeStale<_>>(&call).await.map(|seen| seen.value)
    }
}

impl Visited<'_> {
    pub async fn check_up(&mut self, checkup: Checkup) -> Result<CheckupResult, Error> {
        let listen = checkup.needs.listen.clone();
        let is_in_cluster = !checkup.needs.controls.is_empty();
        let mut result: CheckupResult = self.visit.ask(&Request::CheckUp(checkup)).await?;
        // A firewall on the way in shows only from outside.
        if let Some(ports) =
            result.findings.iter_mut().find(|host_finding| host_finding.topic == CheckTopic::Ports)
            && ports.grade != CheckGrade::Fail
            && is_in_cluster
            && let Some(closed) = self.first_closed(listen).await?
        {
            ports.grade = CheckGrade::Fail;
            ports.text = format!("it cannot be reached at {closed}");
            ports.remedy = "open that port in the firewall, or choose another --address".into();
        }
        Ok(result)
    }

    async fn first_closed(&mut self, all: Vec<SocketAddr>) -> Result<Option<SocketAddr>, Error> {
        self.visit.ask::<()>(&Request::Listen(all.clone())).await?;
        for address in all {
            let knock = timeout(KNOCKING, tokio::net::TcpStream::connect(address));
            if !matches!(knock.await, Ok(Ok(_))) {
                return Ok(Some(address));
            }
        }
        Ok(None)
    }
}

pub fn no_cluster_key() -> Error {
    ErrorKind::Refused
        .because("the cluster has no SSH key yet")
        .help("`drover host key show` makes one")
}

/// Where a host with those needs would listen.
pub fn sockets(needs: &HostNeeds, addresses: &[IpAddr], port: u16) -> Vec<SocketAddr> {
    let ports = port..=port + if needs.etcd { 2 } else { 0 };
    addresses
        .iter()
        .flat_map(|&ip| ports.clone().map(move |port| SocketAddr::new(ip, port)))
        .collect()
}

/// Runs `work` for many hosts at once, and returns the outcomes in the order of the hosts.
pub async fn each<C: 'static, H: 'static, T: 'static>(
    context: &Rc<C>,
    hosts: impl IntoIterator<Item = H>,
    work: impl AsyncFn(&C, H) -> Result<T, Error> + Copy + 'static,
) -> Vec<Result<T, Error>> {
    let tasks = LocalSet::new();
    let seats = Rc::new(Semaphore::new(AT_ONCE));
    let start = |host| {
        let context = context.clone();
        let seats = seats.clone();
        tasks.spawn_local(async move {
            let _seat = seats.acquire().await;
            work(&context, host).await
        })
    };
    let started: Vec<_> = hosts.into_iter().map(start).collect();
    let mut outcomes = Vec::new();
    for task in started {
        outcomes.push(tasks.run_until(task).await.or_cannot("finish").and_then(|entry| entry));
    }
    outcomes
}

/// Prints every host's outcome. Exits with 1 if any had an error, and with 3 if any is unfit.
pub fn conclude<T: Serialize>(
    out: Out,
    outcomes: impl IntoIterator<Item = (String, Result<T, Error>)>,
    is_fit: impl Fn(&T) -> bool,
    describe: impl Fn(&str, &T) -> String,
) {
    let mut values = Vec::new();
    let mut text = String::new();
    let mut errors = 0;
    let mut unfit = false;
    for (host, outcome) in outcomes {
        let mut value = match outcome {
            Ok(done) => {
                unfit |= !is_fit(&done);
                text += &describe(&host, &done);
                json!(done)
            }
            Err(error) => {
                errors += 1;
                text += &format!("{host}: {BAD}failed:{BAD:#} {}\n", printable(&error.message));
                if !error.help.is_empty() {
                    text += &format!("  help: {}\n", printable(&error.help));
                }
                json!({"error": error})
            }
        };
        value["host"] = json!(host);
        values.push(value);
    }
    out.show(&json!({"hosts": values}), || text);
    if errors > 0 || unfit {
        std::process::exit(if errors > 0 { ErrorKind::Failed } else { ErrorKind::Refused } as i32)
    }
}
