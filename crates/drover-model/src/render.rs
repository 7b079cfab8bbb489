//! Renders a service's resources for one instance on one host.

use std::borrow::Cow;
use std::net::IpAddr;

use crate::{
    ConfigRef, Driver, HostName, InstanceId, Override, Part, References, Resource, ResourceRole,
    Service, Specs, Text, Value,
};

impl Resource {
    pub fn belongs_to(&self, part: Part) -> bool {
        match part {
            Part::Main => !self.standby && self.role != ResourceRole::Primary,
            Part::Primary => self.role != ResourceRole::Replica,
            Part::Standby => self.standby,
            Part::Provisioning => self.provisions().is_some(),
        }
    }
}

impl Specs {
    /// The instance's resources on `host`, with overrides, references and volumes filled in.
    pub fn render(
        &self,
        service: &Service,
        instance: &InstanceId,
        host: &HostName,
        address: Option<IpAddr>,
    ) -> Vec<Resource> {
        let label = |key: &str| self.hosts.get(host)?.labels.get(key);
        let applies = |entry: &&Override| {
            (entry.hosts.is_empty() || entry.hosts.contains(host))
                && entry.instance.is_none_or(|number| number == instance.number)
                && entry.labels.iter().all(|(key, value)| label(key) == Some(value))
        };
        let value = |name: &str| -> Option<Cow<'_, str>> {
            Some(match name {
                "host" => host.as_str().into(),
                "address" => {
                    address.map_or("127.0.0.1".into(), |address| address.to_string().into())
                }
                "service" => service.name_on_hosts().split().1.into(),
                "namespace" => service.name.split().0.into(),
                "instance" => instance.number.to_string().into(),
                _ => label(name.strip_prefix("label.")?).map_or("", String::as_str).into(),
            })
        };
        let tailored = service.resources.iter().filter_map(|usual| {
            let others =
                service.overrides.iter().filter(applies).flat_map(|entry| &entry.resources);
            let chosen =
                others.into_iter().rfind(|resource| resource.name == usual.name).unwrap_or(usual);
            let mut resource = Some(chosen).filter(|resource| !resource.disabled)?.clone();
            resource.rewrite(&|text| fill_in(text, service.references, value));
            self.attach_volume(&mut resource, instance);
            attach_passwords(&mut resource, service);
            Some(resource)
        });
        let mut resources: Vec<_> = tailored.collect();
        let copies: Vec<_> =
            resources.iter().filter_map(|mount| self.copy_beneath(mount)).collect();
        resources.splice(..0, copies);
        resources.retain(|resource| resource.belongs_to(instance.part));
        resources
    }

    pub fn config(&self, reference: &ConfigRef) -> Option<&Text> {
        let (name, key) = reference.split();
        self.configs.get(&name)?.data.get(key)
    }

    /// A name for the value and a number that changes with it, if it comes from another spec.
    pub fn version(&self, value: &Value) -> Option<(String, u64)> {
        let version = match value {
            Value::Text(_) => None,
            Value::Config { config } => self.config(config).map(Text::digest),
            Value::Secret { secret } => {
                let (name, key) = secret.split();
                self.secrets.get(&name)?.versions.get(key).copied()
            }
        };
        value.source().zip(version)
    }
}

fn attach_passwords(resource: &mut Resource, service: &Service) {
    if let (Driver::Postgres(postgres), Some((name, keys))) =
        (&mut resource.driver, service.generated_secret())
    {
        let value = |key: &&str| {
            Some((key.to_string(), Value::Secret { secret: format!("{name}/{key}").parse().ok()? }))
        };
        postgres.passwords = keys.iter().filter_map(value).collect();
    }
}

impl Value {
    pub fn source(&self) -> Option<String> {
        match self {
            Self::Text(_) => None,
            Self::Secret { secret } => Some(format!("secret {secret}")),
            Self::Config { config } => Some(format!("config {config}")),
        }
    }
}

/// The first name in braces that `Specs::render` does not know.
pub(crate) fn unknown_reference(text: &str) -> Option<&str> {
    const KNOWN: [&str; 5] = ["host", "address", "service", "namespace", "instance"];
    let mut names = text.split('{').skip(1).filter_map(|piece| Some(piece.split_once('}')?.0));
    names.find(|name| !KNOWN.contains(name) && !name.starts_with("label."))
}

/// Fills in references, but not unknown names, a shell's `${host}` or a template's `{{host}}`.
pub(crate) fn fill_in<'a>(
    text: &mut String,
    within: References,
    value: impl Fn(&str) -> Option<Cow<'a, str>>,
) {
    let is_script = || text.contains(|c: char| c.is_whitespace() || "'\"`".contains(c));
    if !text.contains('{')
        || within == References::None
        || (within == References::Words && is_script())
    {
        return;
    }
    let mut pieces = text.split('{');
    let mut before = pieces.next().unwrap_or_default();
    let mut filled = before.to_owned();
    for (index, piece) in pieces.enumerate() {
        let is_escaped = before.ends_with('$') || (before.is_empty() && index > 0);
        let known = piece.split_once('}').and_then(|(name, rest)| Some((value(name)?, rest)));
        match known.filter(|_| !is_escaped) {
            Some((value, rest)) => filled.extend([&value, rest]),
            None => filled.extend(["{", piece]),
        }
        before = piece;
    }
    *text = filled;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_references_are_filled_in() {
        let filled = |text: &str, within| {
            let mut text = text.to_owned();
            fill_in(&mut text, within, |name| (name == "host").then_some("{host}h1".into()));
            text
        };
        assert_eq!(filled("{host}/{other}-{host}", References::Words), "{host}h1/{other}-{host}h1");
        for kept in ["${host}", "{{host}}", "echo {host}", "f'{host}'", "{host", "{", "}{}"] {
            assert_eq!(filled(kept, References::Words), kept);
        }
        assert_eq!(filled("a {host}", References::All), "a {host}h1");
        assert_eq!(filled("{host}", References::None), "{host}");
    }
}
