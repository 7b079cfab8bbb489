//! Calls to a container engine, in the words that podman and docker share.

use std::process::Command;

use drover_model::{
    Container, ContainerIds, Engine, Failure, InstanceId, ResourceName, Surroundings, Value,
    agent_name, digest,
};

use crate::failure::reveal;
use crate::os::launch::{Setup, clean_command, detached_cgroup, is_installed};
use crate::resource::{Context, Launch, Site};

/// One container, which need not exist.
pub struct Handle<'a> {
    pub context: Context<'a>,
    pub engine: &'static str,
    pub name: String,
}

pub fn name(context: Context, resource: &ResourceName) -> String {
    name_at(context.site, &context.task.instance, resource)
}

/// Hosts that share a machine share its engine too, so the name says whose it is.
pub fn name_at(site: &Site, instance: &InstanceId, resource: &ResourceName) -> String {
    let name = agent_name(&instance.service, Some(instance.number), resource);
    format!("drover-{name}-{:08x}", digest(site.group.as_bytes()) as u32)
}

pub fn label(name: &str) -> String {
    format!("drover.container={name}")
}

pub fn chosen(engine: Option<Engine>) -> Engine {
    engine.unwrap_or_else(|| if is_installed("podman") { Engine::Podman } else { Engine::Docker })
}

/// A call of the engine's client, after what failures call it.
pub fn client(engine: &str, words: &[&str]) -> (String, Command) {
    let mut command = clean_command(engine);
    // Without root, podman keeps its state there.
    command.args(words).envs(std::env::vars_os().filter(|(name, _)| name == "XDG_RUNTIME_DIR"));
    (format!("{engine} {}", words.first().unwrap_or(&"")), command)
}

impl<'a> Handle<'a> {
    pub fn own(spec: &Container, context: Context<'a>) -> Self {
        Self::of(spec, &context.task.resource.name, context)
    }

    pub fn of(spec: &Container, resource: &ResourceName, context: Context<'a>) -> Self {
        let engine = chosen(spec.engine).program();
        Self { context, engine, name: name(context, resource) }
    }

    pub fn label(&self) -> String {
        label(&self.name)
    }

    /// An engine starts helpers that serve all its containers, such as a name server. So its
    /// clients get neither the resource's cgroup nor its marker, by which a stop would end those.
    pub fn launch(&self, words: &[&str]) -> Result<Launch, Failure> {
        let (name, command) = client(self.engine, words);
        Ok(Launch {
            name,
            command,
            setup: Setup { cgroup: detached_cgroup(), ..self.context.setup()? },
        })
    }

    /// Calls the engine with the container's name as the last argument.
    pub fn call(&self, words: &[&str]) -> Result<String, Failure> {
        self.ask(&[words, &[&self.name]].concat())
    }

    fn ask(&self, words: &[&str]) -> Result<String, Failure> {
        let finished = self.launch(words)?.run(self.context)?;
        Ok(finished.success(&self.context.task.secrets)?.stdout().trim().to_owned())
    }

    pub fn inspect(&self, field: &str) -> Result<String, Failure> {
        self.call(&["container", "inspect", &format!("--format={{{{.{field}}}}}")])
    }

    pub fn ids(&self) -> Result<ContainerIds, Failure> {
        let image_id = self.inspect("Image")?.trim_start_matches("sha256:").to_owned();
        Ok(ContainerIds { id: self.inspect("Id")?, image_id })
    }

    /// A list tells absence from an error, which the exit code of `inspect` does not.
    pub fn exists(&self) -> Result<bool, Failure> {
        let filter = format!("--filter=label={}", self.label());
        Ok(!self.ask(&["ps", "--all", "--quiet", &filter])?.is_empty())
    }

    /// The pid of its first process, if it is running.
    pub fn init(&self) -> Result<Option<i32>, Failure> {
        if !self.exists()? {
            return Ok(None);
        }
        Ok(self.inspect("State.Pid")?.parse().ok().filter(|pid| *pid > 0))
    }

    pub fn remove(&self) -> Result<(), Failure> {
        if !self.exists()? {
            return Ok(());
        }
        // Left to `rm`, podman would first wait ten seconds for it.
        let _ = self.call(&["kill"]);
        let mut words = vec!["rm", "--force", "--volumes"];
        if self.engine == Engine::Podman.program() {
            // It keeps a container for as long as another exists that has joined its network.
            words.extend(["--depend", "--time=0"]);
        }
        let removed = self.call(&words);
        if self.exists()? {
            return removed.and(Err(Failure::new(format!("the container {} remains", self.name))));
        }
        Ok(())
    }
}

/// Adds the options that `run` and `exec` share.
pub fn furnish(
    command: &mut Command,
    context: Context,
    given: Surroundings,
) -> Result<(), Failure> {
    command.args(context.variables().map(|(name, value)| format!("--env={name}={value}")));
    for (name, value) in given.env {
        match value {
            Value::Text(text) => command.arg(format!("--env={name}={text}")),
            // Given only a name, the client takes the value from its own environment.
            _ => command
                .arg(format!("--env={name}"))
                .env(name, reveal(value, &context.task.secrets)?),
        };
    }
    command.args(given.user.map(|user| format!("--user={user}")));
    command.args(given.dir.map(|dir| format!("--workdir={}", dir.display())));
    Ok(())
}
