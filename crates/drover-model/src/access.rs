//! What the holder of a token may do.
//!
//! Invariant: a spec key that is not named here needs the admin of the whole cluster. That holds
//! for keys that are added later, too. `Operation::info` gives the role that an operation needs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::{
    Driver, Error, ErrorKind, Job, JobId, Namespace, Operation, OperationInfo, Request, Resource,
    Right, Service, ServiceName, Spec, SpecId, Specs, Value, word,
};

/// The spec keys that give a service no control over its host. `*` matches any key or item.
const HARMLESS: &str = "name original_name topology replicas start_batch orchestrate disabled size needs placement \
    evictable redundant rollout clear_when_up endpoint takeover references maintenance_windows status after outlives children \
    strict description \
    resources.*.{name,restarts,optional,unmonitored,disabled,timeout,limits} \
    resources.*.check.{interval,timeout,failures,tcp,http,verify} \
    resources.*.process.{command,env,user,stop_signal,reload_signal,log} \
    resources.*.container.{image,command,env,user,dir,stop_signal,reload_signal,log}";
/// A container's secret passes through the environment of its engine, which runs as root.
const SECRET_ENDINGS: [&str; 4] = ["_PASSWORD", "_TOKEN", "_SECRET", "_KEY"];

/// Write access to these namespaces is enough to run anything.
const RESERVED: [&str; 2] = ["drover", "ceph"];

/// Each may do all that those before it may.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Viewer,
    Operator,
    Admin,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rights {
    /// The role in the whole cluster.
    pub cluster: Option<Access>,
    /// The role in each of some namespaces.
    pub namespaces: BTreeMap<Namespace, Access>,
    /// The account as which the processes in its specs may run.
    pub user: Option<String>,
    /// Its specs may do anything on a host, and so take over the cluster.
    pub root: bool,
}

fn denied(why: String) -> Error {
    ErrorKind::Refused.because(why).help("`drover access whoami` shows the token's roles")
}

/// Returns the first key in `value` that matches none of the `HARMLESS` patterns.
fn stray_key(value: &Json, path: &str) -> Option<String> {
    let patterns = HARMLESS.split(' ').flat_map(|part| {
        let (start, ends) = part.trim_end_matches('}').split_once('{').unwrap_or(("", part));
        ends.split(',').map(move |end| format!(".{start}{end}."))
    });
    let prefix = format!("{path}.");
    match (
        patterns.filter(|text| text.starts_with(&prefix)).map(|text| text == prefix).max(),
        value,
    ) {
        (Some(true), _) | (_, Json::Null) => None,
        (Some(false), Json::Array(all)) => {
            all.iter().find_map(|value| stray_key(value, &format!("{path}.*")))
        }
        (Some(false), Json::Object(all)) => {
            all.iter().find_map(|(key, value)| stray_key(value, &format!("{path}.{key}")))
        }
        _ => Some(path.trim_start_matches('.').replace(".*", "")),
    }
}

/// Why rights cannot be granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RightsFlaw {
    NoRole,
    CanBecomeRoot,
    UnfitUser,
}

impl RightsFlaw {
    /// `root_option` is how the user would ask for root: a flag or a key.
    pub fn describe(self, root_option: &str) -> String {
        match self {
            Self::NoRole => "it needs a role".into(),
            Self::CanBecomeRoot => {
                format!(
                    "an admin of `drover` or `ceph` can become root, and so needs {root_option}"
                )
            }
            Self::UnfitUser => "name an account other than root, by its name alone".into(),
        }
    }
}

impl Rights {
    pub fn everything() -> Self {
        Self { cluster: Some(Access::Admin), ..Self::default() }
    }

    /// Why these rights cannot be given out, if they cannot.
    pub fn flaw(&self) -> Option<RightsFlaw> {
        let is_reserved = |(namespace, role): (&Namespace, &Access)| {
            *role == Access::Admin && RESERVED.contains(&namespace.as_str())
        };
        let is_unfit = |user: &str| {
            user == "root" || !user.starts_with(char::is_alphabetic) || user.contains([':', '{'])
        };
        if self.cluster.is_none() && self.namespaces.is_empty() {
            Some(RightsFlaw::NoRole)
        } else if !self.root && self.namespaces.iter().any(is_reserved) {
            Some(RightsFlaw::CanBecomeRoot)
        } else if self.user.as_deref().is_some_and(is_unfit) {
            Some(RightsFlaw::UnfitUser)
        } else {
            None
        }
    }

    pub fn at_most(mut self, role: Access) -> Self {
        self.cluster
            .iter_mut()
            .chain(self.namespaces.values_mut())
            .for_each(|access| *access = role.min(*access));
        self
    }

    /// Fails unless the token has `role` in the namespace, or in the whole cluster if none is
    /// given.
    pub fn need(&self, role: Access, namespace: Option<&str>) -> Result<(), Error> {
        let own = self
            .namespaces
            .iter()
            .find(|entry| Some(entry.0.as_str()) == namespace)
            .map(|entry| *entry.1);
        let place =
            namespace.map_or("the whole cluster".into(), |text| format!("the namespace {text}"));
        if self.cluster.max(own) >= Some(role) {
            Ok(())
        } else {
            Err(denied(format!("that needs the role {} in {place}", word(&role))))
        }
    }

    fn need_over(&self, role: Access, objects: &[SpecId]) -> Result<(), Error> {
        match objects {
            [] => self.need(role, None),
            all => all.iter().try_for_each(|id| self.need(role, id.namespace())),
        }
    }

    /// Fails unless these rights allow the operation. `job` looks up a stored job by its id.
    pub fn permit<'a>(
        &self,
        operation: &Operation,
        specs: &Specs,
        job: &impl Fn(JobId) -> Option<&'a Job>,
    ) -> Result<(), Error> {
        let OperationInfo { objects, right, .. } = operation.info();
        let by_operation_info = || match right {
            Right::Admin => self.need(Access::Admin, None),
            Right::Operator => self.need(Access::Operator, None),
            Right::ItsAdmin => self.need_over(Access::Admin, &objects),
            Right::ItsOperator => self.need_over(Access::Operator, &objects),
        };
        match operation {
            _ if self.need(Access::Admin, None).is_ok() => Ok(()),
            Operation::Apply { specs: written, .. } => {
                by_operation_info()?;
                written.iter().try_for_each(|spec| self.may_write(spec, specs))
            }
            Operation::Steer { job: id, .. } if let Some(job) = job(*id) => {
                self.need_over(Access::Operator, &job.objects)
            }
            Operation::Retry { job: id }
                if let Some(Request::Plain(asked)) =
                    job(*id).and_then(|job| job.request.as_ref())
                    && !matches!(**asked, Operation::Retry { .. }) =>
            {
                self.permit(asked, specs, job)
            }
            _ => by_operation_info(),
        }
    }

    /// Whether a plan of the operation would show only what these rights may see.
    pub fn may_preview(&self, operation: &Operation) -> bool {
        let Operation::Apply { specs, .. } = operation else { return false };
        let mut concerned = operation.objects();
        for spec in specs {
            if let Spec::Service(service) = spec {
                concerned.extend(service.inputs());
                concerned.extend(service.parents().chain(&service.children).map(SpecId::from));
            }
        }
        self.need_over(Access::Viewer, &concerned).is_ok()
    }

    /// Fails unless these rights could have written the resource, and so run anything in its place.
    pub fn may_enter(&self, service: &ServiceName, resource: &Resource) -> Result<(), Error> {
        self.need(Access::Admin, SpecId::from(service).namespace())?;
        let spec =
            Service { resources: vec![resource.clone()].into(), ..Service::named(service.clone()) };
        let is_free = self.root || self.cluster == Some(Access::Admin);
        match self.overreach(&spec).filter(|_| !is_free) {
            Some(why) => {
                Err(denied(format!("this token may not run commands in {service}: {why}")))
            }
            None => Ok(()),
        }
    }

    fn may_write(&self, spec: &Spec, specs: &Specs) -> Result<(), Error> {
        let id = spec.id();
        let obstacle = match spec {
            _ if self.root => None,
            Spec::Service(service) => self.overreach(service),
            // A program that runs as root can be made to do anything through the values it reads.
            Spec::Config(_) | Spec::Secret(_) => {
                let is_user = |service: &&Service| {
                    service
                        .every_resource()
                        .flat_map(|entry| entry.2.values())
                        .any(|value| value.origin().as_ref() == Some(&id))
                };
                let service = specs
                    .services
                    .values()
                    .filter(is_user)
                    .find(|service| self.overreach(service).is_some());
                let mut values = specs
                    .fence_devices()
                    .flat_map(|device| device.params.values())
                    .chain(specs.hooks.values().flat_map(|hook| &hook.url))
                    .chain(specs.cluster.oidc.iter().flat_map(|oidc| &oidc.client_secret));
                let other = values
                    .any(|value| value.origin().as_ref() == Some(&id))
                    .then(|| "a host or a hook uses it, or sign-in does".into());
                service
                    .map(|service| {
                        format!("{}, which this token could not write, uses it", service.name)
                    })
                    .or(other)
            }
            _ => Some("only the cluster's admin writes that kind".into()),
        };
        let help = "nothing was changed; an admin can allow it with `drover access grant --user` or `--root`";
        obstacle.map_or(Ok(()), |why| {
            Err(denied(format!("this token may not write {id}: {why}")).help(help))
        })
    }

    /// Describes how the service exceeds these rights, if it does.
    fn overreach(&self, service: &Service) -> Option<String> {
        if let Some(key) = stray_key(&json!(service), "") {
            return Some(format!("`{key}` gives a hold on the host"));
        }
        let named = service
            .parents()
            .chain(&service.children)
            .chain([&service.name])
            .cloned()
            .map(SpecId::Service);
        let mut used = service
            .resources
            .iter()
            .flat_map(Resource::values)
            .filter_map(Value::origin)
            .chain(named);
        if let Some(foreign) = used.find(|id| self.need(Access::Admin, id.namespace()).is_err()) {
            return Some(format!("{foreign} is in another namespace"));
        }
        service.resources.iter().find_map(|resource| match &resource.driver {
            Driver::Process(process) if process.user.is_none() || process.user != self.user => {
                Some(match &self.user {
                    Some(user) => format!("its processes need `user: {user}`"),
                    None => "it has no account to run processes as".into(),
                })
            }
            Driver::Container(container) => {
                let mut secret = container
                    .env
                    .iter()
                    .filter(|entry| entry.1.secret().is_some())
                    .map(|entry| entry.0);
                let odd = secret.find(|name| {
                    !SECRET_ENDINGS.iter().any(|secret_ending| name.ends_with(secret_ending))
                });
                odd.map(|name| {
                    format!(
                        "the name of the secret variable {name} must end in one of {}",
                        SECRET_ENDINGS.join(", ")
                    )
                })
            }
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Source, load};

    fn specs(text: &str) -> Vec<Spec> {
        load(&[Source { name: "t".into(), bytes: text.into() }]).unwrap().specs
    }

    #[test]
    fn a_namespace_writer_gets_no_hold_on_a_host() {
        let rights: Rights =
            serde_json::from_value(json!({"namespaces": {"shop": "admin"}, "user": "shop"}))
                .unwrap();
        let stored = "{kind: Service, name: shop/proxy, resources: [{name: r, process: {command: [x]}, files: [{path: /etc/x, content: {config: shop/proxy/c}}]}]}
---
{kind: Host, name: h1, fence: [{agent: fence_x, params: {password: {secret: shop/bmc/p}}}]}";
        let stored: Specs = specs(stored).into_iter().collect();
        let refusal = |rights: &Rights, text: &str| {
            let verdict = rights.permit(&Operation::apply(specs(text)), &stored, &|_| None);
            verdict.err().map(|error| error.message).unwrap_or_default()
        };
        let service = |keys: &str| format!("{{kind: Service, name: shop/web, {keys}}}");
        let resource = |keys: &str| service(&format!("resources: [{{name: r, {keys}}}]"));
        let own = "process: {command: [x], user: shop}";
        for (text, wanted) in [
            (
                resource(
                    "process: {command: [x], user: shop, env: {A: {secret: shop/s/k}}}, check: {tcp: 'a:1'}",
                ),
                "",
            ),
            (resource("container: {image: nginx, env: {DB_PASSWORD: {secret: shop/s/k}}}"), ""),
            ("{kind: Secret, name: shop/s, data: {k: v}}".into(), ""),
            (resource("process: {command: [x]}"), "need `user: shop`"),
            (resource("process: {command: [x], user: root}"), "need `user: shop`"),
            (
                resource(
                    "process: {command: [x], user: shop, env: {A: {secret: drover/ssh/private}}}",
                ),
                "another namespace",
            ),
            (resource(&format!("{own}, check: {{exec: [x]}}")), "resources.check.exec"),
            (
                resource(&format!("{own}, commands: {{before: {{start: [x]}}}}")),
                "resources.commands",
            ),
            (resource(&format!("{own}, files: [{{path: /etc/x, content: y}}]")), "resources.files"),
            (resource("script: {start: [x], user: shop}"), "resources.script"),
            (
                resource("container: {image: a, mounts: [{source: /, target: /h}]}"),
                "container.mounts",
            ),
            (resource("container: {image: a, args: [--privileged]}"), "container.args"),
            (
                resource("container: {image: a, env: {LD_PRELOAD: {secret: shop/s/k}}}"),
                "must end in",
            ),
            (service("ok_to_stop: [x]"), "ok_to_stop"),
            (service("priority: 9"), "priority"),
            (service("after: [db]"), "service/db is in another namespace"),
            ("{kind: Service, name: web}".into(), "in the namespace default"),
            (
                "{kind: Config, name: shop/proxy, data: {c: x}}".into(),
                "shop/proxy, which this token could not write",
            ),
            ("{kind: Secret, name: shop/bmc, data: {p: x}}".into(), "a host or a hook"),
            (
                "{kind: Hook, name: h, on: [service.stop], phase: pre, command: [x]}".into(),
                "the whole cluster",
            ),
        ] {
            let said = refusal(&rights, &text);
            assert!(
                said.contains(wanted) && said.is_empty() == wanted.is_empty(),
                "{text}: {said}"
            );
        }
        assert_eq!(
            refusal(&Rights { root: true, ..rights }, &resource("process: {command: [x]}")),
            ""
        );
    }
}
