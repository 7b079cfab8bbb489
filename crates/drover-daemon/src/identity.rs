//! Talks to an OpenID Connect provider. Every call blocks.
//!
//! Invariant: an identity comes only from an ID token that the provider has signed, for this client
//! and for the sign-in whose verifier the caller holds.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use drover_model::{Error, ErrorKind, Oidc, SecretText, is_private_url};
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use jsonwebtoken::{DecodingKey, Validation};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use ureq::http::Response;

const PATIENCE: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: u64 = 1 << 20;

pub struct Identity {
    pub name: String,
    pub groups: Vec<String>,
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: String,
}

pub struct Provider {
    settings: Oidc,
    secret: Option<SecretText>,
    agent: ureq::Agent,
    metadata: Metadata,
}

fn failed(why: impl ToString) -> Error {
    ErrorKind::Failed.because(why).help("an admin should check `oidc` in the Cluster spec")
}

fn refused(why: impl std::fmt::Display) -> Error {
    ErrorKind::Refused.because(format!("the sign-in is not valid: {why}")).help("sign in again")
}

fn hashed(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(digest(&SHA256, text.as_bytes()))
}

/// Ties the ID token to the verifier, also at a provider that ignores PKCE.
fn nonce(verifier: &str) -> String {
    hashed(&format!("nonce {verifier}"))
}

fn read<T: DeserializeOwned>(
    url: &str,
    answer: Result<Response<ureq::Body>, ureq::Error>,
) -> Result<T, Error> {
    let unreachable = |error| failed(format!("cannot get {url}: {error}"));
    let mut response = answer.map_err(unreachable)?;
    let body = response
        .body_mut()
        .with_config()
        .limit(LARGEST_ANSWER)
        .read_to_vec()
        .map_err(unreachable)?;
    if response.status().is_success() {
        return serde_json::from_slice(&body)
            .map_err(|error| failed(format!("cannot read {url}: {error}")));
    }
    let said: Json = serde_json::from_slice(&body).unwrap_or_default();
    let [code, description] =
        ["error", "error_description"].map(|key| said[key].as_str().unwrap_or_default());
    let why = format!("{url} answered {} {code} {description}", response.status().as_u16());
    Err(if code == "invalid_grant" { refused(why.trim_end()) } else { failed(why.trim_end()) })
}

impl Provider {
    pub fn discover(settings: Oidc, secret: Option<SecretText>) -> Result<Self, Error> {
        let config = ureq::Agent::config_builder()
            .tls_config(drover_host::trusting(settings.ca.as_deref(), true).map_err(failed)?)
            .proxy(ureq::Proxy::try_from_env().filter(|_| settings.issuer.starts_with("https://")))
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent("drover")
            .timeout_global(Some(PATIENCE));
        let agent = config.build().new_agent();
        let url =
            format!("{}/.well-known/openid-configuration", settings.issuer.trim_end_matches('/'));
        let metadata: Metadata = read(&url, agent.get(&url).call())?;
        if metadata.issuer != settings.issuer {
            return Err(failed(format!(
                "the provider calls itself {}, not {}",
                metadata.issuer, settings.issuer
            )));
        }
        let urls = [&metadata.authorization_endpoint, &metadata.token_endpoint, &metadata.jwks_uri];
        let exposed =
            urls.into_iter().chain(&metadata.userinfo_endpoint).find(|url| !is_private_url(url));
        match exposed {
            Some(url) => {
                Err(failed(format!("the provider names {url}, which is not an https:// URL")))
            }
            None => Ok(Self { settings, secret, agent, metadata }),
        }
    }

    pub fn login_url(&self, redirect_uri: &str, state: &str, verifier: &str) -> String {
        let scopes =
            self.settings.scopes.as_ref().map_or("profile email".into(), |all| all.join(" "));
        let query = serde_urlencoded::to_string([
            ("response_type", "code"),
            ("client_id", &self.settings.client_id),
            ("redirect_uri", redirect_uri),
            ("scope", format!("openid {scopes}").trim_end()),
            ("state", state),
            ("nonce", &nonce(verifier)),
            ("code_challenge", &hashed(verifier)),
            ("code_challenge_method", "S256"),
        ]);
        let endpoint = &self.metadata.authorization_endpoint;
        format!(
            "{endpoint}{}{}",
            if endpoint.contains('?') { '&' } else { '?' },
            query.unwrap_or_default()
        )
    }

    pub fn redeem(
        &self,
        redirect_uri: &str,
        code: &str,
        verifier: &str,
    ) -> Result<Identity, Error> {
        let client = self.settings.client_id.as_str();
        let url = &self.metadata.token_endpoint;
        let mut request = self.agent.post(url);
        if let Some(secret) = &self.secret {
            // RFC 6749 has both parts form-encoded before they are joined.
            let pair = serde_urlencoded::to_string([(client, &*secret.0)]).unwrap_or_default();
            request = request.header(
                "authorization",
                format!("Basic {}", STANDARD.encode(pair.replace('=', ":"))),
            );
        }
        let form = [
            ("grant_type", "authorization_code"),
            ("client_id", client),
            ("code", code),
            ("redirect_uri", redirect_uri),
            ("code_verifier", verifier),
        ];
        let tokens: Tokens = read(url, request.send_form(form))?;
        let keys: Json =
            read(&self.metadata.jwks_uri, self.agent.get(&self.metadata.jwks_uri).call())?;
        let mut claims = verify(&self.settings, &keys, &tokens.id_token, verifier)?;

        // Many providers keep the groups out of the ID token.
        let claim = self.settings.groups_claim.as_deref().unwrap_or("groups");
        if let Some(url) =
            self.metadata.userinfo_endpoint.as_ref().filter(|_| claims[claim].is_null())
        {
            let request = self
                .agent
                .get(url)
                .header("authorization", format!("Bearer {}", tokens.access_token));
            let more: Json = read(url, request.call())?;
            claims = Some(more)
                .filter(|more| more["sub"] == claims["sub"])
                .ok_or_else(|| refused("it is about two people"))?;
        }
        let name =
            ["preferred_username", "email", "sub"].iter().find_map(|key| claims[key].as_str());
        let groups =
            claims[claim].as_array().map_or(std::slice::from_ref(&claims[claim]), Vec::as_slice);
        let groups = groups.iter().filter_map(Json::as_str).map(str::to_owned).collect();
        Ok(Identity { name: name.unwrap_or_default().to_owned(), groups })
    }
}

/// Gives the claims of a sound ID token.
fn verify(settings: &Oidc, keys: &Json, token: &str, verifier: &str) -> Result<Json, Error> {
    let header = jsonwebtoken::decode_header(token).map_err(refused)?;
    let keys =
        keys["keys"].as_array().into_iter().flatten().filter_map(|key| Jwk::deserialize(key).ok());
    // A published key that both signs and verifies would let anyone sign.
    let keys = keys.filter(|key| !matches!(key.algorithm, AlgorithmParameters::OctetKey(_)));
    let mut rules = Validation::new(header.alg);
    rules.set_issuer(&[&settings.issuer]);
    rules.set_audience(&[&settings.client_id]);
    rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
    let tries = keys
        .filter(|key| header.kid.is_none() || key.common.key_id == header.kid)
        .map(|key| jsonwebtoken::decode::<Json>(token, &DecodingKey::from_jwk(&key)?, &rules));
    let verdict = tries
        .reduce(Result::or)
        .ok_or_else(|| refused("no key of the provider's has signed it"))?;
    let claims = verdict.map_err(refused)?.claims;
    if claims["nonce"] != nonce(verifier) {
        Err(refused("it belongs to another sign-in"))
    } else if claims["azp"].as_str().is_some_and(|client| client != settings.client_id) {
        Err(refused("it was given to another client"))
    } else {
        Ok(claims)
    }
}

#[cfg(test)]
mod tests {
    use jsonwebtoken::{Algorithm, EncodingKey, Header};
    use ring::signature::{Ed25519KeyPair, KeyPair};
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_token_that_is_signed_current_and_meant_for_this_sign_in_passes() {
        let [own, other] = [(); 2]
            .map(|()| Ed25519KeyPair::generate_pkcs8(&ring::rand::SystemRandom::new()).unwrap());
        let public =
            URL_SAFE_NO_PAD.encode(Ed25519KeyPair::from_pkcs8(own.as_ref()).unwrap().public_key());
        let keys = json!({"keys": [{"kty": "oct", "k": "a2V5"}, {"kty": "OKP", "crv": "Ed25519", "x": public}]});
        let settings = json!({"issuer": "https://id", "client_id": "drover", "groups": {}});
        let settings: Oidc = serde_json::from_value(settings).unwrap();
        let now = jiff::Timestamp::now().as_second();
        let good = json!({"iss": "https://id", "aud": "drover", "sub": "1", "exp": now + 60, "nonce": nonce("v")});
        let passes = |algorithm, key: &EncodingKey, claims: &Json| {
            let token = jsonwebtoken::encode(&Header::new(algorithm), claims, key).unwrap();
            verify(&settings, &keys, &token, "v").is_ok()
        };
        let key = EncodingKey::from_ed_der(own.as_ref());
        assert!(passes(Algorithm::EdDSA, &key, &good));
        assert!(!passes(Algorithm::EdDSA, &EncodingKey::from_ed_der(other.as_ref()), &good));
        assert!(!passes(Algorithm::HS256, &EncodingKey::from_secret(b"key"), &good));
        for claim in ["iss", "aud", "nonce", "azp", "exp"] {
            let mut claims = good.clone();
            claims[claim] = if claim == "exp" { json!(now - 600) } else { json!("other") };
            assert!(!passes(Algorithm::EdDSA, &key, &claims), "{claim}");
        }
    }
}
