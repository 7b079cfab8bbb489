//! Applies and removes cephadm's specs.

use std::collections::BTreeMap;

use drover_import::cephadm::{Documents, HIDDEN, HostSpec, Kind, ServiceSpec};
use drover_import::{Imported, Note, Rank};
use drover_model::{
    Change, ChangeKind, Error, Host, HostState, Operation, ProcedureStep, Span, Spec, SpecId,
    listed,
};
use serde_json::{Value as Json, json};

use super::request::Target;
use super::{Answer, Orchestrator};
use crate::errors::{Result, bad, refused};
use crate::plan::{plan, schedule};
use crate::render;
use crate::state::{CephState, Member, Ssh, Stored, secret};
use crate::task::procedure;

/// Refuses a spec that the cluster cannot follow, or could not survive.
pub fn admit(state: &CephState, spec: &ServiceSpec) -> Result {
    spec.placement
        .hosts
        .iter()
        .filter_map(|host| host.slot().ok())
        .try_for_each(|slot| state.host(&slot.host).map(drop))?;
    if spec.unmanaged || !matches!(spec.kind, Kind::Mon(_) | Kind::Mgr) {
        return Ok(());
    }
    let mut notes = Vec::new();
    if schedule(&mut state.clone(), spec, &mut notes).is_short {
        let loss = if spec.kind.is_mon() {
            "the mons would lose their quorum"
        } else {
            "no mgr would be left"
        };
        notes.insert(0, loss.into());
        return Err(refused(notes.join(": ")).help("place them on hosts that are up"));
    }
    Ok(())
}

/// Previews the changes to these services, as lines of text and as JSON for `ceph orch`.
pub fn preview(state: &CephState, names: &[String]) -> Result<(Vec<String>, Vec<Json>)> {
    let plan = plan(state)?;
    let mut ahead = state.clone();
    let mut lines = Vec::new();
    let mut data = Vec::new();
    let new = || plan.schedules.iter().flat_map(|entry| &entry.1.add);
    ahead.daemons.extend(new().map(|daemon| (daemon.name(), daemon.clone())));
    new().try_for_each(|daemon| render::daemon(&ahead, daemon).map(drop))?;
    for (name, schedule) in plan.schedules.iter().filter(|entry| names.contains(&entry.0)) {
        lines.extend(
            schedule.add.iter().map(|daemon| format!("add {} on {}", daemon.name(), daemon.host)),
        );
        lines.extend(
            schedule
                .remove
                .iter()
                .map(|daemon| format!("remove {} from {}", daemon.name(), daemon.host)),
        );
        let [add, remove] = [&schedule.add, &schedule.remove]
            .map(|all| all.iter().map(|daemon| &daemon.host).collect::<Vec<_>>());
        let kind = name.split('.').next();
        data.extend((kind != Some("osd")).then(
            || json!({"service_type": kind, "service_name": name, "add": add, "remove": remove}),
        ));
    }
    let mut by_host = BTreeMap::<_, Vec<_>>::new();
    for osd in plan.osds.iter().filter(|layout| names.contains(&layout.service)) {
        lines.push(format!("add an OSD of {} on {}: {osd}", osd.service, osd.host));
        let key = |role: &str| if role == "block" { "data".into() } else { role.replace('.', "_") };
        let parts: Json =
            osd.parts.iter().map(|part| (key(&part.role), json!(part.path))).collect();
        by_host
            .entry(&osd.host)
            .or_default()
            .push(json!({"osdspec": osd.service.trim_start_matches("osd."), "data": [parts]}));
    }
    data.push(json!({"service_type": "osd", "data": by_host}));
    data.extend(
        plan.notes
            .iter()
            .map(|note| json!({"service_type": "note", "warning": format!("{note}\n")})),
    );
    lines.extend(plan.notes.iter().map(|note| format!("note: {note}")));
    Ok((lines, data))
}

/// Moves the spec's secrets out of it, into Secrets.
fn hide_secrets(spec: &mut ServiceSpec, stored: &mut Stored) -> Result<Vec<Spec>> {
    let name = spec.name();
    let mut specs = Vec::new();
    for (key, value) in spec.secrets_mut() {
        match std::mem::replace(value, HIDDEN.into()) {
            text if text != HIDDEN => {
                specs.push(secret(&format!("spec.{name}.{key}"), &[("value", &text)])?)
            }
            _ if stored.secrets.contains(&key) => {}
            _ => return Err(bad(format!("{name} has no stored `{key}`")).help("write its value")),
        }
        stored.secrets.insert(key);
    }
    Ok(specs)
}

/// Converts cephadm specs to what `apply` would store. The reconciler makes the daemons from that.
pub fn import(documents: Documents) -> Result<Imported> {
    let mut all = Imported { notes: documents.notes, ..Imported::default() };
    for (host_spec, origin) in documents.hosts {
        if let Some((address, (file, line))) = host_spec.addr.zip(origin.rsplit_once(':')) {
            let text =
                format!("the address is left out; `drover host add root@{address}` adds the host");
            all.notes.push(Note {
                rank: Rank::Changed,
                file: file.into(),
                line: line.parse().unwrap_or(1),
                text,
            });
        }
        let labels = host_spec.labels.into_iter().map(|label| (label, String::new())).collect();
        all.specs.push(Spec::Host(Host {
            labels,
            location: host_spec.location,
            ..Host::named(host_spec.hostname)
        }));
    }
    for (mut spec, _) in documents.services {
        let mut stored = Stored { created: Default::default(), ..Stored::new(spec.clone()) };
        all.specs.extend(hide_secrets(&mut spec, &mut stored)?);
        all.specs.push(Stored { spec, ..stored }.as_spec()?);
    }
    all.notes.sort();
    Ok(all)
}

impl Orchestrator<'_> {
    pub(super) fn apply(
        &mut self,
        documents: Documents,
        no_overwrite: bool,
        dry_run: bool,
    ) -> Result<Answer> {
        let dry_run = dry_run || documents.services.iter().any(|entry| entry.0.preview_only);
        if !dry_run {
            self.state.ensure_founded()?;
        }
        let at = |origin: &str| {
            let origin = origin.to_owned();
            move |error: Error| Error { message: format!("{origin}: {}", error.message), ..error }
        };
        let mut answer = Answer::default();
        let mut specs = Vec::new();
        let mut lines: Vec<_> =
            documents.notes.iter().map(|note| format!("note: {note}")).collect();
        let unusable = documents.notes.iter().find(|note| note.rank == Rank::Serious);
        if let Some(note) =
            unusable.filter(|_| documents.hosts.is_empty() && documents.services.is_empty())
        {
            return Err(refused(note)
                .help("run it as a service of the type `container`, or of Drover's own"));
        }
        let mut taken = Vec::new();
        for (host, _) in documents.hosts {
            let is_new = !self.state.hosts.contains_key(&host.hostname);
            if is_new {
                lines.push(format!("add the host {} over SSH", host.hostname));
                answer.first.push(self.enlist(&host));
            }
            let address = host.addr.as_ref().and_then(|addr| addr.parse().ok());
            let new = || Member::new(Host::named(host.hostname.clone()), HostState::Up, address);
            let spec = &mut self.state.hosts.entry(host.hostname.clone()).or_insert_with(new).spec;
            if is_new || !no_overwrite {
                host.labels.into_iter().for_each(|label| _ = spec.labels.entry(label).or_default());
                spec.location.extend(host.location);
                specs.push(Spec::Host(spec.clone()));
            }
        }
        for (spec, origin) in documents.services {
            if no_overwrite && self.state.services.contains_key(&spec.name()) {
                lines.push(format!("keep {} as it is", spec.name()));
            } else {
                specs.extend(self.store(spec.clone()).map_err(at(&origin))?);
                taken.push((spec, origin));
            }
        }
        self.drover.survey(&mut self.state, true);
        taken.iter().try_for_each(|(spec, origin)| admit(&self.state, spec).map_err(at(origin)))?;
        let names: Vec<_> = taken.iter().map(|entry| entry.0.name()).collect();
        let (changes, data) = preview(&self.state, &names)?;
        answer.text = [lines, changes].concat().join("\n");
        answer.data = json!(data);
        if dry_run {
            return Ok(Answer { first: Vec::new(), ..answer });
        }
        Ok(answer
            .after((!specs.is_empty()).then_some(Operation::apply(specs)))
            .with([self.converge()?]))
    }

    fn enlist(&self, host: &HostSpec) -> Operation {
        let name = host.hostname.as_str();
        let title = format!("add the host {}", host.hostname);
        let Ssh { ssh_user, ssh_config } = &self.state.settings.ssh;
        let user = ssh_user.as_deref().unwrap_or("root");
        let target = format!("{user}@{}", host.addr.as_deref().unwrap_or(name));
        let config = ssh_config.iter().map(|path| format!("--ssh-config={}", path.display()));
        // Any control host may run this, and only the cluster's key is on them all.
        let access = ["--cluster-key", "--accept-new-host-keys"];
        let add = ["drover", "host", "add", &target, "--name", name, "--yes"];
        let command = add.into_iter().chain(access).map(Into::into).chain(config).collect();
        let hosts = self.state.controls.clone();
        let timeout = Span::seconds(900);
        let procedure_step = ProcedureStep {
            title,
            hosts,
            command,
            secrets: BTreeMap::new(),
            timeout,
            deadline: Some(timeout),
            optional: false,
        };
        procedure(&format!("host add {name}"), &format!("ceph.host.{name}"), vec![procedure_step])
    }

    /// Adds the spec to the Ceph state. Returns its record, and the Secrets taken out of it.
    pub(super) fn store(&mut self, mut spec: ServiceSpec) -> Result<Vec<Spec>> {
        let name = spec.name();
        let mut stored =
            self.state.services.get(&name).cloned().unwrap_or(Stored::new(spec.clone()));
        let mut specs = hide_secrets(&mut spec, &mut stored)?;
        if !specs.is_empty() {
            let changes = self.drover.send(Operation::apply(specs.clone()), true)?.changes;
            let is_changed = |change: &Change| {
                change.action == ChangeKind::Update && matches!(change.spec, SpecId::Secret(_))
            };
            stored.secret_changes += u32::from(changes.iter().any(is_changed));
        }
        let stored = Stored { spec, removed: false, ..stored };
        specs.push(stored.as_spec()?);
        self.state.services.insert(name, stored);
        Ok(specs)
    }

    fn stored(&self, name: &str) -> Result<&Stored> {
        let known = self.state.services.keys().map(String::as_str);
        let unknown = || Error::not_found("service", name, known).or_see("drover ceph ls");
        self.state.services.get(name).ok_or_else(unknown)
    }

    pub(super) fn set_unmanaged(&mut self, name: &str, unmanaged: bool) -> Result<Answer> {
        let mut stored = self.stored(name)?.clone();
        stored.spec.unmanaged = unmanaged;
        let record = stored.as_spec()?;
        self.state.services.insert(name.into(), stored.clone());
        self.drover.survey(&mut self.state, false);
        admit(&self.state, &stored.spec)?;
        let text = format!("{name} is {}.", if unmanaged { "unmanaged" } else { "managed" });
        Ok(Answer::saying(text).after([Operation::apply(vec![record])]).with([self.converge()?]))
    }

    pub(super) fn remove_service(&self, Target { name, force }: Target) -> Result<Answer> {
        let stored = self.stored(&name)?;
        let daemons = listed(self.state.of_service(&name).map(|daemon| daemon.name()));
        let question = match stored.spec.kind {
            Kind::Mon(_) | Kind::Mgr => {
                return Err(refused(format!("a cluster cannot do without its {name}s"))
                    .help("apply its spec with `unmanaged: true`"));
            }
            Kind::Osd(_) if !force && !daemons.is_empty() => {
                let help = "remove them with `osd rm`, or add --force to leave them without a spec";
                return Err(refused(format!("{name} still has {daemons}")).help(help));
            }
            Kind::Osd(_) => format!("Remove the spec {name}?"),
            _ => format!("Remove {name} with its daemons?"),
        };
        let specs = vec![Stored { removed: true, ..stored.clone() }.as_spec()?];
        let answer = Answer::saying(format!("Removing {name}.")).asking(question);
        Ok(answer.after([Operation::apply(specs)]).with([self.converge()?]))
    }
}
