//! `init`, `token` and `join`.

use std::path::PathBuf;

use drover_api::{Call, TOKENS, Token, TokenRequest};
use drover_daemon::{Founding, HostFile, Newcomer, OrCannot, StateDir, StoreKind, random_id};
use drover_model::{Error, ErrorKind, Role, Span, word};

use crate::Session;
use crate::args::NewHost;
use crate::out::Out;

impl From<NewHost> for Newcomer {
    fn from(NewHost { name, addresses, port }: NewHost) -> Self {
        Self { name, addresses, port }
    }
}

fn announce(out: Out, state_dir: &StateDir, host: &HostFile) {
    let name = &host.peer.name;
    let role = word(&host.role);
    let dir = state_dir.dir.display();
    let value =
        serde_json::json!({"name": name, "id": host.peer.id, "role": role, "dir": dir.to_string()});
    out.show(&value, || {
        format!("{name} is set up in {dir}, with the role {role}. Now run `drover daemon`.\n")
    });
}

pub fn store_kind(store: &str, has_tls: bool) -> Result<StoreKind, Error> {
    match store {
        urls if urls.contains("://") => Ok(StoreKind::External {
            urls: urls.split(',').map(|url| url.trim().to_owned()).collect(),
            prefix: format!("/drover/{}/", random_id()),
        }),
        _ if has_tls => Err(ErrorKind::BadInput
            .because("--store-ca is for an existing etcd")
            .help("give its URLs with --store")),
        "embedded" => Ok(StoreKind::Embedded),
        "etcd" => Ok(StoreKind::Managed),
        other => Err(ErrorKind::BadInput
            .because(format!("`{other}` is not a store"))
            .help("use embedded, etcd or a URL such as https://192.0.2.1:2379")),
    }
}

pub fn read_token(token: String) -> Result<String, Error> {
    if token == "-" {
        std::io::read_to_string(std::io::stdin()).or_cannot("read the token")
    } else {
        Ok(token)
    }
}

pub fn init(
    out: Out,
    state_dir: &StateDir,
    host: NewHost,
    store: &str,
    store_tls: Option<[PathBuf; 3]>,
    fail_after: Option<Span>,
    witness: bool,
) -> Result<(), Error> {
    let store = store_kind(store, store_tls.is_some())?;
    let role = if witness { Role::Witness } else { Role::Control };
    drover_daemon::init(state_dir, host.into(), Founding { role, store, store_tls, fail_after })
        .map(|host| announce(out, state_dir, &host))
}

pub async fn join(
    out: Out,
    state_dir: &StateDir,
    token: String,
    host: NewHost,
) -> Result<(), Error> {
    drover_daemon::join(state_dir, &read_token(token)?, host.into())
        .await
        .map(|host| announce(out, state_dir, &host))
}

pub async fn token(session: &Session, role: Role, valid_for: Span) -> Result<(), Error> {
    let token: Token =
        session.client.call(&Call::post(TOKENS, &TokenRequest { role, valid_for })).await?;
    session.out.show(&token, || format!("{}\n", token.token));
    Ok(())
}
