//! Reads a whole OpenStack cloud through Keystone, Nova and Placement. Every call blocks.
//!
//! Invariant: a reading is whole or fails, since what it leaves out counts as deleted. The token
//! goes only to the endpoints in Keystone's catalog.

use std::time::Duration;

use drover_import::openstack::{Cloud, Flavor, Hypervisor, Provider, Server};
use drover_import::{items, text};
use drover_model::{Error, ErrorKind, printable};
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use ureq::http::{Response, StatusCode};

use crate::args::OpenStackLogin;

const PATIENCE: Duration = Duration::from_secs(120);
const LARGEST_ANSWER: u64 = 256 << 20;

/// A service type in the catalog, with the oldest version of its API that has all that is read here.
#[derive(Clone, Copy)]
struct Api {
    kind: &'static str,
    version: &'static str,
}

const NOVA: Api = Api { kind: "compute", version: "2.61" };
const PLACEMENT: Api = Api { kind: "placement", version: "1.14" };

struct Client<'a> {
    login: &'a OpenStackLogin,
    agent: ureq::Agent,
    token: String,
    catalog: Json,
}

fn failed(why: impl ToString) -> Error {
    ErrorKind::Failed.because(why).help("nothing was changed")
}

fn unreachable(url: &str) -> impl Fn(ureq::Error) -> Error {
    move |error| failed(format!("cannot get {url}: {error}"))
}

fn body_of(url: &str, mut response: Response<ureq::Body>) -> Result<Json, Error> {
    let body = response.body_mut().with_config().limit(LARGEST_ANSWER).read_to_vec();
    let parsed = serde_json::from_slice::<Json>(&body.map_err(unreachable(url))?);
    let status = response.status();
    if status.is_success() {
        return parsed.map_err(|error| failed(format!("cannot read {url}: {error}")));
    }
    // Each service wraps its message in a key of its own.
    let said = parsed.unwrap_or_default();
    let wrapped = said.as_object().and_then(|keys| keys.values().next()).unwrap_or(&Json::Null);
    let message = wrapped["message"].as_str().unwrap_or(text(&wrapped[0]["detail"]));
    let why = format!("{url} answered {status}. {:.300}", printable(message));
    Err(match status {
        StatusCode::UNAUTHORIZED => ErrorKind::Refused.because(why).help("check the OS_ variables"),
        StatusCode::FORBIDDEN => {
            ErrorKind::Refused.because(why).help("log in with the role `admin`")
        }
        _ => failed(why),
    })
}

fn parsed<T: DeserializeOwned>(what: &str, json: Json) -> Result<T, Error> {
    serde_json::from_value(json).map_err(|error| failed(format!("cannot read the {what}: {error}")))
}

/// The request for a token. Its secret comes from the environment alone, as others can read flags.
fn credentials(login: &OpenStackLogin) -> Result<Json, Error> {
    let missing = |name: &str| {
        ErrorKind::BadInput
            .because(format!("{name} is not set"))
            .help("source the cloud's openrc file")
    };
    let secret = |name| std::env::var(name).map_err(|_| missing(name));
    if let Some(id) = &login.application_credential_id {
        let credential = json!({"id": id, "secret": secret("OS_APPLICATION_CREDENTIAL_SECRET")?});
        let identity =
            json!({"methods": ["application_credential"], "application_credential": credential});
        return Ok(json!({"auth": {"identity": identity}}));
    }
    let name = login.username.as_ref().ok_or_else(|| missing("OS_USERNAME"))?;
    let user = json!({"name": name, "domain": {"name": login.user_domain_name}, "password": secret("OS_PASSWORD")?});
    let project = match (&login.project_id, &login.project_name) {
        (Some(id), _) => json!({"id": id}),
        (None, Some(name)) => json!({"name": name, "domain": {"name": login.project_domain_name}}),
        (None, None) => return Err(missing("OS_PROJECT_NAME")),
    };
    let identity = json!({"methods": ["password"], "password": {"user": user}});
    Ok(json!({"auth": {"identity": identity, "scope": {"project": project}}}))
}

impl Client<'_> {
    fn log_in(&mut self) -> Result<(), Error> {
        let base = self.login.auth_url.trim_end_matches('/').trim_end_matches("/v3");
        let url = format!("{base}/v3/auth/tokens");
        let request = self.agent.post(&url).content_type("application/json");
        let response =
            request.send(credentials(self.login)?.to_string()).map_err(unreachable(&url))?;
        let token = response.headers().get("x-subject-token").and_then(|value| value.to_str().ok());
        self.token = token.unwrap_or_default().to_owned();
        self.catalog = body_of(&url, response)?["token"]["catalog"].take();
        Ok(())
    }

    fn endpoint(&self, Api { kind, .. }: Api) -> Result<&str, Error> {
        let OpenStackLogin { interface, region_name, auth_url, .. } = self.login;
        let services = items(&self.catalog).filter(|service| service["type"] == kind);
        let fits = |endpoint: &&Json| {
            endpoint["interface"] == interface.trim_end_matches("URL")
                && region_name.iter().all(|region| endpoint["region_id"] == **region)
        };
        let found: Vec<_> =
            services.flat_map(|service| items(&service["endpoints"])).filter(fits).collect();
        let [endpoint] = found[..] else {
            let why = format!("the catalog has {} {interface} endpoints for {kind}", found.len());
            return Err(ErrorKind::BadInput
                .because(why)
                .help("choose one with OS_REGION_NAME and OS_INTERFACE"));
        };
        let url = text(&endpoint["url"]).trim_end_matches('/');
        if auth_url.starts_with("https://") && !url.starts_with("https://") {
            let why = format!("Keystone has TLS, but {url} would get the token without it");
            return Err(ErrorKind::Refused
                .because(why)
                .help("choose another endpoint with OS_INTERFACE"));
        }
        Ok(url)
    }

    fn send(&self, api: Api, url: &str) -> Result<Response<ureq::Body>, Error> {
        let request = self
            .agent
            .get(url)
            .header("accept", "application/json")
            .header("x-auth-token", &self.token);
        let request =
            request.header("openstack-api-version", format!("{} {}", api.kind, api.version));
        request.call().map_err(unreachable(url))
    }

    fn get(&mut self, api: Api, path: &str) -> Result<Json, Error> {
        let url = format!("{}/{path}", self.endpoint(api)?);
        let mut response = self.send(api, &url)?;
        // A token can run out in the middle of a long reading.
        if response.status() == StatusCode::UNAUTHORIZED {
            self.log_in()?;
            response = self.send(api, &url)?;
        }
        body_of(&url, response)
    }

    fn part<T: DeserializeOwned>(&mut self, api: Api, path: &str, key: &str) -> Result<T, Error> {
        parsed(key, self.get(api, path)?.get_mut(key).map(Json::take).unwrap_or_default())
    }

    /// Reads each page of one of Nova's lists. Behind a proxy its links may name the wrong address,
    /// so they only say whether there is more.
    fn pages<T: DeserializeOwned>(
        &mut self,
        path: &str,
        filter: &[(&str, &str)],
        key: &str,
        id: fn(&T) -> &str,
    ) -> Result<Vec<T>, Error> {
        let mut all = Vec::<T>::new();
        loop {
            let marker = all.last().map(id);
            let query: Vec<_> =
                filter.iter().copied().chain(marker.map(|id| ("marker", id))).collect();
            let query = serde_urlencoded::to_string(query).map_err(failed)?;
            let mut answer = self.get(NOVA, &format!("{path}?{query}"))?;
            let has_more = items(&answer[format!("{key}_links")]).any(|link| link["rel"] == "next");
            let page: Vec<T> =
                parsed(key, answer.get_mut(key).map(Json::take).unwrap_or_default())?;
            if page.last().is_some_and(|last| Some(id(last)) == marker) {
                return Err(failed(format!("Nova gives the same page of {key} again")));
            }
            let is_last = !has_more || page.is_empty();
            all.extend(page);
            if is_last {
                return Ok(all);
            }
        }
    }

    fn providers(&mut self) -> Result<Vec<Provider>, Error> {
        let mut all: Vec<Provider> =
            self.part(PLACEMENT, "resource_providers", "resource_providers")?;
        all.retain(|provider| provider.parent_provider_uuid.is_none());
        for provider in &mut all {
            let path = format!("resource_providers/{}", provider.uuid);
            provider.inventories =
                self.part(PLACEMENT, &format!("{path}/inventories"), "inventories")?;
            provider.allocations =
                self.part(PLACEMENT, &format!("{path}/allocations"), "allocations")?;
        }
        Ok(all)
    }
}

pub fn read(login: &OpenStackLogin) -> Result<Cloud, Error> {
    let trust = drover_host::trusting(login.cacert.as_deref(), true);
    let config = ureq::Agent::config_builder()
        .tls_config(trust.map_err(|why| ErrorKind::BadInput.because(why))?)
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent("drover")
        .timeout_global(Some(PATIENCE));
    let mut client = Client {
        login,
        agent: config.build().new_agent(),
        token: String::new(),
        catalog: Json::Null,
    };
    client.log_in()?;
    // Servers come last, so that each one that has room is known by name.
    Ok(Cloud {
        providers: client.providers()?,
        hypervisors: client.pages(
            "os-hypervisors/detail",
            &[],
            "hypervisors",
            |each: &Hypervisor| &each.id,
        )?,
        services: client.part(NOVA, "os-services?binary=nova-compute", "services")?,
        aggregates: client.part(NOVA, "os-aggregates", "aggregates")?,
        flavors: client.pages(
            "flavors/detail",
            &[("is_public", "None")],
            "flavors",
            |each: &Flavor| &each.id,
        )?,
        servers: client.pages(
            "servers/detail",
            &[("all_tenants", "true")],
            "servers",
            |each: &Server| &each.id,
        )?,
    })
}
