//! What an agent is told: the standard's variables, and those of Pacemaker that stock agents read.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use drover_model::{Action, Clones, Failure, HostName, Ocf, ResourceName, Task};
use rustix::process::geteuid;

use super::{is_promotable, promotion};
use crate::failure::{fatal, reveal};
use crate::resource::Context;

pub const REASON_PREFIX: &str = "ocf-exit-reason:";
/// That of Pacemaker 2.1.5. Agents choose the options of its tools by this.
const FEATURE_SET: &str = "3.16.1";

fn root() -> PathBuf {
    env::var_os("OCF_ROOT").unwrap_or("/usr/lib/ocf".into()).into()
}

pub fn path(provider: &str, kind: &str) -> PathBuf {
    root().join("resource.d").join(provider).join(kind)
}

pub fn command(spec: &Ocf, context: Context, interval: Duration) -> Result<Command, Failure> {
    // A well-formed name cannot lead out of the agents' folder.
    let is_name = |part: &str| part.parse::<ResourceName>().is_ok();
    let parts =
        spec.agent.split_once(':').filter(|(provider, kind)| is_name(provider) && is_name(kind));
    let (provider, kind) =
        parts.ok_or_else(|| fatal(format!("{:?} is not provider:type", spec.agent)))?;
    let mut command = context.command(path(provider, kind));
    for (name, value) in &spec.params {
        let value = reveal(value, &context.task.secrets)?;
        if name.contains(['=', '\0']) || value.contains('\0') {
            return Err(fatal(format!("the parameter {name:?} cannot be put in the environment")));
        }
        command.env(format!("OCF_RESKEY_{name}"), value);
    }
    command
        .env("OCF_ROOT", root())
        .env("OCF_RA_VERSION_MAJOR", "1")
        .env("OCF_RA_VERSION_MINOR", "1")
        .env("OCF_RESOURCE_PROVIDER", provider)
        .env("OCF_RESOURCE_TYPE", kind)
        .env("OCF_RESOURCE_INSTANCE", context.task.agent_name())
        .env("OCF_EXIT_REASON_PREFIX", REASON_PREFIX)
        .env("OCF_RESKEY_CRM_meta_timeout", timeout(context).as_millis().to_string())
        .env("OCF_RESKEY_CRM_meta_interval", interval.as_millis().to_string())
        .env("OCF_RESKEY_CRM_meta_on_node", context.site.host.as_str())
        .env("OCF_RESKEY_crm_feature_set", FEATURE_SET)
        .env("HA_RSCTMP", scratch_folder(context))
        // A libvirtd that virsh started would count as this machine's, and end at its stop.
        .env("LIBVIRT_AUTOSTART", "0");
    let task = context.task;
    let here = &context.site.host;
    let mut meta = |name: &str, value: &str| {
        command.env(format!("OCF_RESKEY_CRM_meta_{name}"), value);
    };
    if let Some(partner) = &task.around.partner {
        let leaves = task.action == Action::MigrateTo;
        let (source, target) = if leaves { (here, partner) } else { (partner, here) };
        meta("migrate_source", source.as_str());
        meta("migrate_target", target.as_str());
    }
    if is_promotable(context) {
        let count = task.around.peers.as_ref().map_or(1, |peers| peers.count);
        describe_clone(task, Clones { count, per_host: 1 }, &mut meta);
        describe_promotion(context, &mut meta);
        describe_replicas(task, here, &mut meta);
    } else if let Some(clones) = task.around.clones {
        describe_clone(task, clones, &mut meta);
        meta("notify", "false");
        if spec.promote {
            describe_primaries(clones.count, &mut meta);
        }
    }
    Ok(command)
}

/// PAF takes a timeout that is not in whole seconds for none at all.
fn timeout(context: Context) -> Duration {
    let left = context.deadline.left();
    if left.as_secs() == 0 { left } else { Duration::from_secs(left.as_secs()) }
}

fn describe_clone(task: &Task, clones: Clones, meta: &mut impl FnMut(&str, &str)) {
    meta("clone", &task.instance.number.to_string());
    meta("clone_max", &clones.count.to_string());
    meta("clone_node_max", &clones.per_host.to_string());
    // Pacemaker puts only unique clones on one host together.
    meta("globally_unique", &(clones.per_host > 1).to_string());
}

fn describe_primaries(count: u32, meta: &mut impl FnMut(&str, &str)) {
    for word in ["master", "promoted"] {
        meta(&format!("{word}_max"), &count.to_string());
        meta(&format!("{word}_node_max"), "1");
    }
    meta("promotable", "true");
}

fn describe_promotion(context: Context, meta: &mut impl FnMut(&str, &str)) {
    describe_primaries(1, meta);
    meta("notify", "true");
    if context.task.action == Action::Check {
        // The stock agents that act on it, `sg_persist` and `mpathpersist`, know only the old words.
        meta("role", if promotion::is_expected(context) { "Master" } else { "Slave" });
    }
}

/// As in Pacemaker, the lists tell how things stood before the change, even once it is done.
fn describe_replicas(task: &Task, here: &HostName, meta: &mut impl FnMut(&str, &str)) {
    let (change, subject) = match &task.around.notice {
        Some(notice) => {
            meta("notify_type", if notice.done { "post" } else { "pre" });
            meta("notify_operation", &notice.action.to_string());
            (notice.action, &notice.host)
        }
        None => (task.action, here),
    };
    let peers = task.around.peers.as_ref();
    let primary = peers.and_then(|peers| peers.primary.as_ref());
    let mut active: BTreeSet<_> = peers.iter().flat_map(|peers| &peers.replicas).collect();
    active.extend(primary.into_iter().chain([here, subject]));
    let all = active.clone();
    if change == Action::Start {
        active.remove(subject);
    }
    let promoted: BTreeSet<_> = match change {
        Action::Demote => [subject].into(),
        Action::Promote => [].into(),
        _ => primary.into_iter().collect(),
    };
    let unpromoted = &active - &promoted;

    let mut list = |name: &str, hosts: &BTreeSet<&HostName>| {
        // Agents know an empty list by its single space.
        let words = |words: Vec<&str>| if words.is_empty() { " ".into() } else { words.join(" ") };
        meta(
            &format!("notify_{name}_uname"),
            &words(hosts.iter().map(|host| host.as_str()).collect()),
        );
        meta(&format!("notify_{name}_resource"), &words(vec![&task.agent_name(); hosts.len()]));
    };
    list("all", &all);
    list("active", &active);
    list("inactive", &(&all - &active));
    for (names, hosts) in
        [(["master", "promoted"], promoted), (["slave", "unpromoted"], unpromoted)]
    {
        names.iter().for_each(|name| list(name, &hosts));
    }
    for action in [Action::Start, Action::Stop, Action::Promote, Action::Demote] {
        list(&action.to_string(), &(action == change).then_some(subject).into_iter().collect());
    }
}

/// Where agents keep their state: the usual place if we may use it, so that an agent run by hand
/// agrees with us.
fn scratch_folder(context: Context) -> PathBuf {
    let usual = Path::new("/run/resource-agents");
    let make_usual = || DirBuilder::new().recursive(true).mode(0o1755).create(usual).is_ok();
    let folder = match env::var_os("HA_RSCTMP") {
        Some(chosen) => chosen.into(),
        None if geteuid().is_root() && make_usual() => usual.to_owned(),
        None => context.site.run_dir.join("resource-agents"),
    };
    // An agent that needs it will say so.
    let _ = fs::create_dir_all(&folder);
    folder
}
