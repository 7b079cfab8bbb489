//! The routes of tokens, of signing in, and of the audit trail.

use drover_model::{Access, HostName, Rights, Span, Time};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const ACCESS: &str = "/v1/access";
pub const REVOKE: &str = "/v1/access/revoke";
pub const WHO_AM_I: &str = "/v1/access/self";
pub const PIN: &str = "/v1/access/pin";
pub const LINK: &str = "/v1/ui/link";
pub const SESSION: &str = "/v1/ui/session";
pub const SIGN_IN: &str = "/v1/ui/sign-in";
pub const SIGN_OUT: &str = "/v1/ui/sign-out";
pub const OIDC: &str = "/v1/oidc";
pub const OIDC_BEGIN: &str = "/v1/oidc/begin";
pub const OIDC_FINISH: &str = "/v1/oidc/finish";
pub const AUDIT: &str = "/v1/audit";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AccessRequest {
    /// Letters, digits and `-_.`
    pub name: String,
    pub rights: Rights,
    pub valid_for: Span,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    pub name: String,
    pub rights: Rights,
    #[schemars(with = "Option<Time>")]
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Issued {
    /// It is shown only here.
    pub token: String,
    /// The control hosts, as `HOST:PORT`.
    pub servers: Vec<String>,
    /// The digest of the cluster's CA.
    pub pin: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Revocation {
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LinkRequest {
    /// The most that the session may do.
    pub role: Access,
}

/// Both carry one code, which works once.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Links {
    /// For a browser on that host.
    pub local: Option<String>,
    pub network: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    pub code: String,
}

/// The body of a request that needs none.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Empty {}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditQuery {
    pub host: HostName,
    /// Only the latest so many. The default is 1,000.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Deed")]
pub struct AuditEntry {
    #[schemars(with = "Time")]
    pub time: Timestamp,
    pub who: String,
    /// An address, or `socket`.
    pub from: String,
    pub what: String,
    /// That of HTTP.
    pub status: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OidcBeginning {
    /// Where the provider is to send the browser back to. It must know this URL.
    pub redirect_uri: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OidcChallenge {
    /// Where to send the browser.
    pub url: String,
    /// The browser must come back with this as its `state`.
    pub state: String,
    /// To be kept secret until the sign-in is finished.
    pub verifier: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OidcEnding {
    pub redirect_uri: String,
    /// What the browser came back with.
    pub code: String,
    pub verifier: String,
    /// Gives a session on this host, which signing out ends. Otherwise the token works on all.
    #[serde(default)]
    pub session: bool,
}

/// What a client needs to reach the cluster.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterAddress {
    /// The control hosts, as `HOST:PORT`.
    pub servers: Vec<String>,
    /// The digest of the cluster's CA.
    pub pin: String,
}
