//! Acts on daemons, adds them and removes them.

use drover_import::cephadm::{Kind, ServiceSpec};
use drover_model::{DiskTask, Error, Operation, Steering, listed, word};
use jiff::Timestamp;
use serde_json::json;

use super::request::{DaemonRequest, OsdRequest, Target};
use super::{Answer, Orchestrator, documents, specs, storing};
use crate::errors::{Result, bad, refused};
use crate::plan::{Drift, drift, layouts};
use crate::render;
use crate::state::{Daemon, Removal, Stored, own};
use crate::task::{Act, Task, procedure};

fn removal_lock(name: &str) -> String {
    format!("ceph.{name}")
}

impl Orchestrator<'_> {
    pub(super) fn act_on_service(&self, target: Target, act: Act) -> Result<Answer> {
        let daemons: Vec<_> = self.state.of_service(&target.name).cloned().collect();
        match daemons.first().map(|daemon| &*daemon.kind) {
            None => {
                let known = self.state.daemons.values().map(|daemon| &*daemon.service);
                Err(Error::not_found("daemon of the service", &target.name, known)
                    .or_see("drover ceph ls"))
            }
            Some(kind @ ("mon" | "mgr" | "osd")) if act == Act::Stop => {
                Err(refused(format!("the cluster cannot do without its {kind}s"))
                    .help("stop single ones with `daemon stop`"))
            }
            // A stop is forced, because Ceph would never let a file system's last MDS stop.
            Some(_) => self.act(
                &daemons,
                Target { force: target.force || act == Act::Stop, ..target },
                act,
            ),
        }
    }

    fn act(&self, daemons: &[Daemon], Target { name, force }: Target, act: Act) -> Result<Answer> {
        let mut tasks = Vec::new();
        for daemon in daemons {
            let is_written = matches!(act, Act::Redeploy | Act::Reconfig);
            tasks.extend(is_written.then(|| Task::Deploy(daemon.clone())));
            if !is_written
                || drift(&self.state, &render::daemon(&self.state, daemon)?) != Drift::Restart
            {
                tasks.push(Task::Act { daemon: daemon.name(), act, force });
            }
            tasks.extend(Task::joining(daemon).filter(|_| !matches!(act, Act::Stop | Act::Start)));
        }
        let title = format!("{} {name}", word(&act));
        let jobs = tasks.chunks(150).map(|chunk| {
            Ok(procedure(&title, &format!("ceph.act.{name}"), self.state.steps(chunk)?))
        });
        let text =
            format!("Scheduled to {} {}.", word(&act), listed(daemons.iter().map(Daemon::name)));
        Ok(Answer::saying(text).with(jobs.collect::<Result<Vec<_>>>()?))
    }

    pub(super) fn daemon(&mut self, request: DaemonRequest) -> Result<Answer> {
        let (target, act, image) = match request {
            DaemonRequest::Start(start) => (start, Act::Start, None),
            DaemonRequest::Stop(stop) => (stop, Act::Stop, None),
            DaemonRequest::Restart(restart) => (restart, Act::Restart, None),
            DaemonRequest::Reconfig(reconfig) => (reconfig, Act::Reconfig, None),
            DaemonRequest::Redeploy { name, image } => {
                (Target { name, force: false }, Act::Redeploy, image)
            }
            DaemonRequest::Rm { names } => return self.remove_daemons(&names),
            DaemonRequest::AddSpec { text } => return self.add(&text),
            DaemonRequest::Add { service, places } => {
                let (kind, id) = service
                    .split_once('.')
                    .map_or((&*service, None), |(kind, id)| (kind, Some(id)));
                let mut spec = self
                    .state
                    .services
                    .get(&service)
                    .filter(|_| kind != "osd")
                    .map_or(json!({}), |stored| json!(stored.spec));
                (spec["service_type"], spec["service_id"], spec["placement"]) =
                    (json!(kind), json!(id), json!({"hosts": places}));
                if kind == "osd" {
                    let only = places
                        .first()
                        .filter(|_| places.len() == 1)
                        .and_then(|text| text.split_once(':'));
                    let (host, paths) =
                        only.ok_or_else(|| bad("name the disks like h1:/dev/sdb,/dev/sdc"))?;
                    (spec["service_id"], spec["placement"]) =
                        (json!(id.unwrap_or("manual")), json!({"hosts": [host]}));
                    spec["data_devices"] = json!({"paths": paths.split(',').collect::<Vec<_>>()});
                }
                return self.add(&spec.to_string());
            }
        };
        let mut daemon = self.state.daemon(&target.name)?.clone();
        daemon.install = image.unwrap_or(daemon.install);
        if act == Act::Stop && !target.force {
            // A dry run comes first, so that the caller gets Ceph's refusal as the answer.
            self.drover.dry_run(Operation::Stop { service: own(&target.name)? })?;
        }
        self.act(&[daemon], target, act)
    }

    fn remove_daemons(&self, names: &[String]) -> Result<Answer> {
        let daemons =
            names.iter().map(|name| self.state.daemon(name)).collect::<Result<Vec<_>>>()?;
        for kind in ["mon", "mgr"] {
            if self.state.of_kind(kind).all(|daemon| daemons.contains(&daemon)) {
                return Err(refused(format!("no {kind} would be left")).help("add another first"));
            }
        }
        let tasks: Vec<_> =
            daemons.iter().flat_map(|daemon| Task::retirement(&self.state, daemon)).collect();
        let answer = Answer::saying(format!("Removing {}.", listed(names)))
            .asking(format!("Remove {}?", listed(names)));
        Ok(answer.with([self.state.job(&format!("daemon rm {}", listed(names)), &tasks)?]))
    }

    fn add(&mut self, text: &str) -> Result<Answer> {
        let (spec, _) =
            documents(text)?.services.pop().ok_or_else(|| bad("there is no service in that"))?;
        let name = spec.name();
        let mut answer = Answer::default();
        let mut state = self.state.clone();
        state
            .services
            .insert(name.clone(), Stored::new(ServiceSpec { unmanaged: false, ..spec.clone() }));
        specs::admit(&state, &ServiceSpec { unmanaged: true, ..spec.clone() })?;
        self.drover.survey(&mut state, true);
        let mut tasks = Vec::new();
        let mut notes = Vec::new();
        if let Kind::Osd(group) = &spec.kind {
            for (host, member) in &mut state.hosts {
                // Whoever names a retired disk means to use it.
                for disk in
                    member.disks.iter_mut().filter(|disk| group.data_devices.matches(disk, None))
                {
                    let is_meant = spec
                        .placement
                        .slots([(host, &member.spec.labels)].into_iter())
                        .iter()
                        .any(|slot| slot.host == *host);
                    if is_meant && std::mem::take(&mut disk.retired) {
                        disk.withheld.drain(..disk.withheld.len().min(1));
                        let task = DiskTask::Release { id: disk.identity()?.id };
                        answer.first.push(Operation::Disk { host: host.clone(), task });
                    }
                }
            }
            tasks.extend(
                layouts(&state, &spec, group, &[], &mut notes).into_iter().map(Task::MakeOsd),
            );
        } else {
            match self.state.services.get(&name) {
                None => answer.first.push(Operation::Apply {
                    ownership: None,
                    specs: self.store(ServiceSpec { unmanaged: true, ..spec.clone() })?,
                }),
                Some(held) if held.spec.unmanaged => {}
                Some(_) => {
                    let help = "change its placement, or apply it with `unmanaged: true`";
                    return Err(refused(format!(
                        "{name} follows its spec, which would remove the daemon again"
                    ))
                    .help(help));
                }
            }
            let mut slots = state.slots(&spec);
            slots.retain(|slot| {
                spec.kind.colocates()
                    || state.of_service(&name).all(|daemon| daemon.host != slot.host)
            });
            for slot in slots.iter().take(state.wanted(&spec)) {
                let daemon = state.new_daemon(&spec, slot).map_err(refused)?;
                tasks.extend(Task::launch(&daemon, true));
                state.daemons.insert(daemon.name(), daemon);
            }
        }
        if tasks.is_empty() {
            return Err(refused(
                notes.pop().unwrap_or(format!("no host there can take another daemon of {name}")),
            ));
        }
        answer.text = format!(
            "Scheduled to {}.",
            listed(tasks.iter().filter(|task| matches!(task, Task::Deploy(_) | Task::MakeOsd(_))))
        );
        Ok(answer.with([self.state.job(&format!("daemon add {name}"), &tasks)?]))
    }

    pub(super) fn osd(&self, request: OsdRequest) -> Result<Answer> {
        let names =
            |ids: Vec<u32>| ids.iter().map(|number| format!("osd.{number}")).collect::<Vec<_>>();
        match request {
            OsdRequest::Rm { ids, replace, force, zap } => self.remove_osds(
                &names(ids),
                Removal { replace, force, zap, since: Timestamp::now(), weight: None },
            ),
            OsdRequest::Stop { ids } => {
                let mut answer = Answer::saying("Stopped the removal.");
                for name in names(ids) {
                    if !self.state.removals.contains_key(&name) {
                        return Err(bad(format!("{name} is not being removed"))
                            .or_see("drover ceph osd status"));
                    }
                    answer
                        .first
                        .extend(self.steer(|text| text == removal_lock(&name), Steering::Cancel)?);
                    let steps = self.state.steps(&[Task::Undrain(name.clone())])?;
                    answer.first.push(procedure(
                        &format!("osd stop {name}"),
                        &removal_lock(&name),
                        steps,
                    ));
                }
                Ok(answer)
            }
            OsdRequest::Status => {
                let mut rows = Vec::new();
                for (name, removal) in &self.state.removals {
                    let osd = self.state.daemon(name)?;
                    let job = self.drover.job_with(&removal_lock(name))?;
                    let state = match job.as_ref().map(|job| job.done) {
                        None => "halted; run `osd rm` again, or stop it",
                        Some(0) => "started",
                        Some(1) => "draining",
                        Some(_) => "done, waiting for purge",
                    };
                    rows.push(json!({
                        "osd": osd.id, "host": osd.host, "state": state, "replace": removal.replace, "force": removal.force,
                        "zap": removal.zap, "since": removal.since, "job": job.map(|job| job.id),
                    }));
                }
                Ok(Answer::rows(
                    &["osd", "host", "state", "replace", "force", "zap", "since", "job"],
                    rows,
                ))
            }
        }
    }

    pub(super) fn remove_osds(&self, names: &[String], removal: Removal) -> Result<Answer> {
        let mut answer = Answer::saying(format!("Scheduled {} for removal.", listed(names)));
        for name in names {
            let osd = self.state.daemon(name)?;
            let weight = self.state.removals.get(name).and_then(|removal| removal.weight);
            answer.first.extend(self.steer(|text| text == removal_lock(name), Steering::Cancel)?);
            answer
                .first
                .push(storing(&format!("removal.{name}"), &Removal { weight, ..removal.clone() })?);
            let steps = self.state.steps(
                &[Task::Drain, Task::AwaitEmpty, Task::Finish].map(|task| task(name.clone())),
            )?;
            answer.then.push(procedure(&format!("osd rm {}", osd.id), &removal_lock(name), steps));
        }
        let stays = |daemon: &Daemon| {
            !names.contains(&daemon.name()) && !self.state.removals.contains_key(&daemon.name())
        };
        if !names.is_empty() && !removal.force && !self.state.of_kind("osd").any(stays) {
            return Err(refused("no OSD would be left to take the data").help("add one first"));
        }
        Ok(answer.asking(format!("Move the data off {}, and destroy each?", listed(names))))
    }
}
