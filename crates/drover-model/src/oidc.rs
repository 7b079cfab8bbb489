//! Single sign-on: the OpenID Connect provider, and the roles that its groups get.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validate::{Report, TOP};
use crate::{Rights, Span, Value, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    /// The provider's URL, exactly as its tokens give it.
    pub issuer: String,
    /// The name under which the provider knows Drover.
    pub client_id: String,
    /// From a Secret. Leave it out for a public client.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_secret: Option<Value>,
    /// What to ask for besides `openid`. The default is `profile` and `email`; many providers need `groups` too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scopes: Option<Vec<String>>,
    /// The claim that lists a person's groups. The default is `groups`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups_claim: Option<String>,
    /// By the provider's name for a group, what its members may do. Anyone else is refused.
    pub groups: BTreeMap<String, Rights>,
    /// How long a sign-in lasts, up to 7d. The default is 12h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub valid_for: Option<Span>,
    /// A PEM file on each control host with the CAs to trust. The default is the system's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca: Option<PathBuf>,
}

impl Oidc {
    pub fn valid_for(&self) -> Duration {
        self.valid_for.unwrap_or(Span::seconds(12 * 3600)).0
    }

    /// The highest role in each place that these groups have, if any has a role.
    pub fn rights_of(&self, groups: &[String]) -> Option<Rights> {
        let each = groups.iter().filter_map(|group| self.groups.get(group)).cloned();
        each.reduce(|mut all, more| {
            for (namespace, role) in more.namespaces {
                all.namespaces
                    .entry(namespace)
                    .and_modify(|own| *own = role.max(*own))
                    .or_insert(role);
            }
            all.cluster = all.cluster.max(more.cluster);
            all.user = all.user.or(more.user);
            all.root |= more.root;
            all
        })
    }

    pub(crate) fn check(&self, report: &mut Report) {
        let at = TOP.then(&"oidc");
        if !is_private_url(&self.issuer) {
            let help = "only a provider on a loopback address may go without TLS";
            report.is_not(at.then(&"issuer"), &self.issuer, "an https:// URL", help);
        }
        if self.client_secret.as_ref().is_some_and(|value| value.secret().is_none()) {
            let message = "every viewer and every host could read this";
            report.add(at.then(&"client_secret"), message, "write `{secret: NAME/KEY}`");
        }
        if !(Span::seconds(1)..=Span::seconds(7 * 86_400)).contains(&Span(self.valid_for())) {
            report.add(
                at.then(&"valid_for"),
                "a sign-in lasts from 1s to 7d",
                "write one like 12h",
            );
        }
        if self.ca.as_ref().is_some_and(|path| !path.is_absolute()) {
            report.add(at.then(&"ca"), "this path is not absolute", "begin it with `/`");
        }
        let at = at.then(&"groups");
        if self.groups.is_empty() {
            report.add(at, "nobody could sign in", "add a group, like `ops: {cluster: admin}`");
        }
        for (group, rights) in &self.groups {
            if let Some(flaw) = rights.flaw() {
                report.add(
                    at.then(group),
                    flaw.describe("`root`"),
                    "see `drover explain cluster.oidc.groups`",
                );
            }
        }
    }
}

/// Whether nobody on the network can read or change what is sent to the URL.
pub fn is_private_url(url: &str) -> bool {
    let authority = |scheme| url.strip_prefix(scheme)?.split(['/', '?', '#']).next();
    let is_loopback = |authority: &str| {
        let with_port = authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let host = with_port.map_or(authority, |(host, _)| host).trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    };
    url.bytes().all(|byte| byte.is_ascii_graphic())
        && (authority("https://").is_some_and(|host| !host.is_empty())
            || authority("http://").is_some_and(is_loopback))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_loopback_may_go_without_tls() {
        for good in ["https://id.example.com/a", "http://127.0.0.1:9/", "http://[::1]:9"] {
            assert!(is_private_url(good), "{good}");
        }
        for bad in ["http://id.example.com", "http://127.0.0.1:9@example.com", "https://", "a"] {
            assert!(!is_private_url(bad), "{bad}");
        }
    }

    #[test]
    fn a_person_gets_the_highest_role_of_their_groups_and_a_stranger_none() {
        let groups = json!({
            "all": {"cluster": "viewer", "namespaces": {"shop": "operator"}},
            "shop": {"namespaces": {"shop": "admin"}, "user": "shop"},
        });
        let oidc: Oidc =
            serde_json::from_value(json!({"issuer": "", "client_id": "", "groups": groups}))
                .unwrap();
        assert_eq!(
            json!(oidc.rights_of(&["shop".into(), "x".into(), "all".into()])),
            json!({"cluster": "viewer", "namespaces": {"shop": "admin"}, "user": "shop", "root": false})
        );
        assert_eq!(oidc.rights_of(&["x".into()]), None);
    }
}
