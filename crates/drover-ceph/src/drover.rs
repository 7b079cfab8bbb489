//! Drover's API, for code that blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use drover_api::{
    Call, Client, DISKS, DiskQuery, Gathered, HOST_FACTS, HostQuery, Inventory, JOBS, JobQuery,
    LOCKS, MaybeStale, SPECS, STATUS, USAGE, UsageQuery,
};
use drover_import::cephadm::Kind;
use drover_model::{
    Contention, Disk, ErrorKind, HostFacts, HostName, Job, JobId, LockLevel, Operation, Receipt,
    Spec, Submission, Usage,
};
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::errors::{Result, failed, not_yet};
use crate::state::{CephState, NAMESPACE};

const AT_ONCE: usize = 32;
/// How long to wait out an election or the restart of a daemon.
const PATIENCE: Duration = Duration::from_secs(30);

/// A blocking API client. Use it only from a thread that the runtime lets block.
#[derive(Clone)]
pub struct Drover {
    pub client: Client,
    pub runtime: Handle,
    /// The host on which this runs.
    pub host: Option<HostName>,
}

pub fn random_hex() -> Result<String> {
    let random = ring::rand::generate(&ring::rand::SystemRandom::new());
    let random = random.map_err(|_| failed("the system gives no random numbers"))?;
    Ok(format!("{:032x}", u128::from_le_bytes(random.expose())))
}

/// The job for which this process runs.
pub fn own_job() -> Option<JobId> {
    std::env::var("DROVER_JOB").ok()?.try_into().ok()
}

impl Drover {
    pub(crate) fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl serde::Serialize,
    ) -> Result<T> {
        self.runtime.block_on(self.client.call(&Call::get(path, query)))
    }

    pub(crate) fn current<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl serde::Serialize,
    ) -> Result<T> {
        let MaybeStale { stale, value } = self.get(path, query)?;
        if stale { Err(not_yet("Drover has no quorum")) } else { Ok(value) }
    }

    /// Puts a question to the hosts in parallel, and returns the answers of those that give one.
    pub(crate) fn fan_out<T: DeserializeOwned + Send + 'static>(
        &self,
        hosts: impl IntoIterator<Item = HostName>,
        question: impl Fn(HostName) -> Call,
    ) -> Vec<(HostName, T)> {
        self.runtime.block_on(async {
            let mut asking = JoinSet::new();
            let mut heard = Vec::new();
            for host in hosts {
                if asking.len() == AT_ONCE {
                    heard.extend(asking.join_next().await.and_then(|entry| entry.ok()?));
                }
                let client = self.client.clone();
                let call = question(host.clone());
                asking.spawn(async move { Some((host, client.call(&call).await.ok()?)) });
            }
            heard.extend(asking.join_all().await.into_iter().flatten());
            heard
        })
    }

    pub(crate) fn state(&self) -> Result<CephState> {
        let specs: Vec<Spec> = self.current(SPECS, &())?;
        CephState::of(specs.into_iter().collect(), self.get(STATUS, &())?)
    }

    /// Fills in the disks and the addresses of the hosts whose specs need them.
    pub(crate) fn survey(&self, state: &mut CephState, refresh: bool) {
        let mut with_disks = BTreeSet::new();
        let mut with_networks = BTreeSet::new();
        for spec in
            state.services.values().map(|stored| &stored.spec).filter(|spec| !spec.unmanaged)
        {
            let is_bound = !spec.networks.is_empty() || spec.kind.is_mon();
            for slot in
                state.slots(spec).into_iter().filter(|slot| state.hosts[&slot.host].is_ready())
            {
                with_disks.extend(matches!(spec.kind, Kind::Osd(_)).then(|| slot.host.clone()));
                with_networks.extend((is_bound || slot.network.is_some()).then_some(slot.host));
            }
        }
        let disks = |host| Call::get(DISKS, &DiskQuery { host, refresh });
        for (host, Inventory { disks, .. }) in self.fan_out(with_disks, disks) {
            state.hosts.entry(host).and_modify(|member| member.disks = disks);
        }
        let facts = |host| Call::get(HOST_FACTS, &HostQuery { host });
        for (host, HostFacts { interfaces, .. }) in self.fan_out(with_networks, facts) {
            state.hosts.entry(host).and_modify(|member| {
                member.interfaces = interfaces.into_values().flatten().collect()
            });
        }
    }

    pub(crate) fn disks(&self, host: &HostName) -> Result<Vec<Disk>> {
        let query = DiskQuery { host: host.clone(), refresh: true };
        Ok(self.get::<Inventory>(DISKS, &query)?.disks)
    }

    pub(crate) fn send(&self, operation: Operation, dry_run: bool) -> Result<Receipt> {
        self.file(Submission {
            dry_run,
            ..Submission::new(random_hex()?, String::new(), operation)
        })
    }

    /// Submits a job. With `force`, the job goes ahead even if Ceph's `ok-to-stop` objects.
    pub(crate) fn submit_past_gate(&self, operation: Operation, force: bool) -> Result {
        let mut submission = Submission::new(random_hex()?, String::new(), operation);
        submission.options.accept_risk = force;
        self.file(submission).map(drop)
    }

    fn file(&self, mut submission: Submission) -> Result<Receipt> {
        submission.options.parent = own_job();
        let call = Call::post(JOBS, &submission);
        let began = Instant::now();
        loop {
            match self.runtime.block_on(self.client.call(&call)) {
                Err(error)
                    if error.kind == ErrorKind::Unavailable && began.elapsed() < PATIENCE => {}
                answer => return answer,
            }
            std::thread::sleep(PATIENCE / 60);
        }
    }

    pub(crate) fn submit(&self, operation: Operation) -> Result {
        self.send(operation, false).map(drop)
    }

    pub(crate) fn store(&self, specs: Vec<Spec>) -> Result {
        self.submit(Operation::apply(specs))
    }

    pub(crate) fn wait_for(&self, operation: Operation) -> Result {
        self.conclude(self.send(operation, false)?)
    }

    /// Runs a job to its end, and returns what its steps have printed.
    pub(crate) fn outputs_of(&self, operation: Operation) -> Result<Vec<String>> {
        let receipt = self.send(operation, false)?;
        let Some(id) = receipt.job else { return Ok(Vec::new()) };
        self.conclude(receipt)?;
        let notes = self.family(id)?.into_iter().take(1).flat_map(|job| job.log);
        Ok(notes.map(|note| note.text).collect())
    }

    /// What each of Ceph's daemons on these hosts uses, by the daemon's name.
    pub(crate) fn usage(
        &self,
        hosts: impl IntoIterator<Item = HostName>,
    ) -> BTreeMap<String, Usage> {
        let question = |host| Call::get(USAGE, &UsageQuery { service: None, host: Some(host) });
        let heard = self.fan_out::<Gathered<Usage>>(hosts, question);
        let all = heard.into_iter().flat_map(|(_, gathered)| gathered.value);
        let ours = all.filter(|usage| usage.service.split().0 == NAMESPACE);
        ours.map(|usage| (usage.service.split().1.to_owned(), usage)).collect()
    }

    /// Runs only the operation's checks and pre-hooks, as a dry run.
    pub(crate) fn dry_run(&self, operation: Operation) -> Result {
        self.conclude(self.send(operation, true)?)
    }

    fn conclude(&self, receipt: Receipt) -> Result {
        match receipt.job {
            Some(id) if !self.wait(id, PATIENCE * 4)? => {
                Err(not_yet(format!("job {id} is still at work")))
            }
            _ => Ok(()),
        }
    }

    /// Fetches the job and its descendants.
    pub(crate) fn family(&self, id: JobId) -> Result<Vec<Job>> {
        self.current(JOBS, &JobQuery { id: Some(id), family: true })
    }

    /// Returns whether the job ended in time, or the job's error if it failed.
    fn wait(&self, id: JobId, patience: Duration) -> Result<bool> {
        let began = Instant::now();
        while began.elapsed() < patience {
            let jobs = self.current::<Vec<Job>>(JOBS, &JobQuery { id: Some(id), family: false });
            if let Some(job) = jobs.into_iter().flatten().find(|job| job.state.has_ended()) {
                let error = job.refusal.map(|error| *error).or(job.error.map(failed));
                return error.map_or(Ok(true), Err);
            }
            std::thread::sleep((began.elapsed() / 10).clamp(PATIENCE / 600, PATIENCE / 30));
        }
        Ok(false)
    }

    pub(crate) fn job_with(&self, lock: &str) -> Result<Option<Job>> {
        let first = self.jobs_with(|text| text == lock)?.into_iter().min();
        Ok(first
            .map(|id| self.family(id))
            .transpose()?
            .and_then(|family| family.into_iter().next()))
    }

    /// The jobs that hold, or wait for, a lock of ours whose name fits.
    pub(crate) fn jobs_with(&self, fits: impl Fn(&str) -> bool) -> Result<Vec<JobId>> {
        let locks = self.current::<Contention>(LOCKS, &())?.locks.into_iter();
        let ours = locks
            .filter(|lock_use| lock_use.lock.level == LockLevel::Name && fits(&lock_use.lock.name));
        Ok(ours.flat_map(|lock_use| [lock_use.holders, lock_use.waiters].concat()).collect())
    }
}
