//! Which hosts a spec means.

use std::net::IpAddr;

use drover_model::{HostName, Labels, is_default};
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Placement {
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts: Vec<HostEntry>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub label: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_pattern: Option<Pattern>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub count: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub count_per_host: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum HostEntry {
    /// `HOST[:NETWORK][=NAME]`
    Short(String),
    Long {
        hostname: String,
        #[serde(default)]
        network: String,
        #[serde(default)]
        name: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Pattern {
    Glob(String),
    Typed { pattern: String, pattern_type: Option<PatternType> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PatternType {
    Fnmatch,
    Regex,
}

/// A host entry, taken apart.
#[derive(Clone, Debug)]
pub struct Slot {
    pub host: HostName,
    /// An address counts as a network of one.
    pub network: Option<IpNet>,
    /// A mon's addresses with their ports, as in `[v2:192.0.2.1:3300,v1:192.0.2.1:6789]`.
    pub vector: Option<String>,
    pub name: Option<String>,
}

pub fn network(text: &str) -> Option<IpNet> {
    let bare = text.trim_start_matches('[').trim_end_matches(']');
    text.parse().ok().or(bare.parse::<IpAddr>().ok().map(IpNet::from))
}

/// The address of a vector such as `[v2:192.0.2.1:3300/0,v1:192.0.2.1:6789/0]`.
pub fn vector_address(text: &str) -> Option<IpAddr> {
    let inner = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    let address = |one: &str| {
        let one = one.strip_prefix("v1:").or(one.strip_prefix("v2:"))?.trim_end_matches("/0");
        one.parse::<std::net::SocketAddr>().ok().map(|address| address.ip())
    };
    inner.split(',').map(address).collect::<Option<Vec<_>>>()?.first().copied()
}

impl HostEntry {
    pub fn slot(&self) -> Result<Slot, String> {
        let (host, place, name) = match self {
            Self::Long { hostname, network, name } => (&**hostname, &**network, &**name),
            Self::Short(text) => {
                let (rest, name) = text.split_once('=').unwrap_or((text, ""));
                let (host, place) = rest.split_once(':').unwrap_or((rest, ""));
                (host, place, name)
            }
        };
        let by_vector = vector_address(place);
        let network = by_vector.map(IpNet::from).or(network(place));
        if network.is_none() && !place.is_empty() {
            return Err(format!("`{place}` is no address, subnet or address vector"));
        } else if !name.is_empty() && !super::check::is_id(name) {
            return Err(format!("`{name}` cannot name a daemon"));
        }
        let name = Some(name.to_owned()).filter(|text| !text.is_empty());
        Ok(Slot { host: host.parse()?, network, vector: by_vector.map(|_| place.into()), name })
    }
}

type Matcher = Box<dyn Fn(&str) -> bool>;

impl Pattern {
    pub fn matcher(&self) -> Result<Matcher, String> {
        match self {
            Self::Typed { pattern, pattern_type: Some(PatternType::Regex) } => {
                // Python's `re.match` is anchored at the start alone.
                let regex = regex_lite::Regex::new(pattern).map_err(|error| error.to_string())?;
                Ok(Box::new(move |host| regex.find(host).is_some_and(|found| found.start() == 0)))
            }
            Self::Glob(pattern) | Self::Typed { pattern, .. } => {
                let glob = glob::Pattern::new(pattern).map_err(|error| error.msg.to_owned())?;
                Ok(Box::new(move |host| glob.matches(host)))
            }
        }
    }
}

impl Placement {
    /// The places that it allows among these hosts.
    pub fn slots<'a>(&self, hosts: impl Iterator<Item = (&'a HostName, &'a Labels)>) -> Vec<Slot> {
        if !self.hosts.is_empty() {
            return self.hosts.iter().filter_map(|host| host.slot().ok()).collect();
        }
        let matcher = self.host_pattern.as_ref().and_then(|pattern| pattern.matcher().ok());
        let fits = hosts.filter(|(host, labels)| {
            self.label.iter().all(|text| labels.contains_key(text))
                && matcher.iter().all(|matches| matches(host.as_str()))
        });
        fits.map(|(host, _)| Slot { host: host.clone(), network: None, vector: None, name: None })
            .collect()
    }
}
