//! Where clients reach a service, and the templates that are rendered from that.

use std::collections::BTreeMap;
use std::net::IpAddr;

use minijinja::{Environment, UndefinedBehavior, context};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostName, InstanceRole, Service, ServiceName, Span};

/// Bounds the work of one template. Writing a line for each of 2,000 endpoints takes a twentieth.
const FUEL: u64 = 2_000_000;
const LARGEST_FILE: usize = 16 << 20;
pub(crate) const TEMPLATE_HELP: &str = "a template has `host`, `address` and `endpoints.SERVICE`, whose items have `host`, `address`, `port` and `role`";

/// How clients reach each instance of a service.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EndpointSpec {
    /// The port on which it serves. A `postgres` resource gives its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// How long an instance goes on serving after it has left the endpoints for a planned stop. The default is 5s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<Span>,
}

/// The ports on which every host tells clients where services run. Neither asks for a token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Discovery {
    /// Serves `/ready/SERVICE`, `/primary/SERVICE` and `/replica/SERVICE`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_port: Option<u16>,
    /// Answers for the names under `drover`, over UDP and TCP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns_port: Option<u16>,
}

/// One instance, as its clients see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    pub host: HostName,
    pub address: IpAddr,
    pub port: Option<u16>,
    /// Absent unless the service is promotable.
    pub role: Option<InstanceRole>,
    /// It serves, and is not about to stop.
    pub ready: bool,
}

pub type EndpointsByService = BTreeMap<ServiceName, Vec<Endpoint>>;

impl Service {
    pub fn port(&self) -> Option<u16> {
        let of_driver = || self.resources.iter().find_map(|resource| resource.driver.kind().port());
        self.endpoint.and_then(|endpoint| endpoint.port).or_else(of_driver)
    }

    /// The drain time, if the spec has an `endpoint` section.
    pub fn drain(&self) -> Option<Span> {
        self.endpoint.map(|endpoint| endpoint.drain.unwrap_or(Span::seconds(5)))
    }
}

fn environment<'a>() -> Environment<'a> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    // Without this, a release build would not say where in a line an error lies.
    environment.set_debug(true);
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_keep_trailing_newline(true);
    environment.set_fuel(Some(FUEL));
    environment
}

/// Renders a file's template on a host. An error names the template's line.
pub fn render_template(
    template: &str,
    endpoints: &EndpointsByService,
    host: &HostName,
    address: IpAddr,
) -> Result<String, String> {
    let rendered = environment().render_str(template, context! { endpoints, host, address });
    match rendered {
        Ok(text) if text.len() > LARGEST_FILE => Err("it comes to over 16 MiB".into()),
        Ok(text) => Ok(text),
        Err(error) => {
            let detail = error.detail().or_else(|| template.get(error.range()?));
            let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
            Err(format!("line {}: {}{detail}", error.line().unwrap_or(1), error.kind()))
        }
    }
}

/// Renders the template with one made-up endpoint for each service, to find its mistakes early.
pub(crate) fn try_template(template: &str, services: &[ServiceName]) -> Result<(), String> {
    let host: HostName = "h1".parse()?;
    let address = IpAddr::from([192, 0, 2, 1]);
    let role = Some(InstanceRole::Primary);
    let endpoint = Endpoint { host: host.clone(), address, port: Some(1), role, ready: true };
    let endpoints = services.iter().map(|name| (name.clone(), vec![endpoint.clone()])).collect();
    render_template(template, &endpoints, &host, address).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_refused_with_its_line_or_when_it_would_not_end() {
        let error = |template| try_template(template, &["web".parse().unwrap()]).unwrap_err();
        let misspelt = error("a\n{{ endpoints.web[0].adress }}");
        assert!(misspelt.starts_with("line 2: undefined value") && misspelt.contains("adress"));
        assert!(error("{% for e in endpoints.web %}").contains("syntax error"));
        let endless =
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        assert!(error(endless).contains("fuel"));
    }
}
