//! Gets and renews this host's certificates.

use std::sync::Arc;
use std::time::Duration;

use drover_api::{Call, decode};
use drover_model::{Error, ErrorKind};
use tokio::time::sleep;

use crate::errors::OrCannot;
use crate::local::{LOOKING, LocalHost};
use crate::setup::{Application, Welcome};
use crate::state_dir::{Files, integrity, pki};

pub const RENEW: &str = "/v1/renew";
pub const CREDENTIALS: &str = "/v1/credentials";

/// Gets a new key and certificate from a control host, with all that goes with its role.
pub async fn fetch_credentials(local: &LocalHost) -> Result<(Welcome, Files), Error> {
    let mut files = Files::new();
    let public_key = pki::create_key(&mut files, pki::HOST)?;
    let application =
        Application { secret: String::new(), peer: local.host.peer.clone(), public_key };
    let answer = local.ask_controls(&Call::post(CREDENTIALS, &application), LOOKING).await;
    let welcome: Welcome =
        decode(&answer.ok_or(ErrorKind::Unavailable.because("no control host answers"))??)?;
    welcome.unpack(&local.state_dir, &mut files).map(|()| (welcome, files))
}

pub async fn keep_fresh(local: Arc<LocalHost>) {
    loop {
        for damage in integrity::survey(&local.state_dir, &local.host) {
            tracing::warn!("{damage}; {}", damage.help);
        }
        let renewed =
            if pki::is_renewal_due(&local.state_dir) { renew(&local).await } else { Ok(()) };
        let pause = renewed.inspect_err(|error| {
            tracing::warn!("cannot renew this host's certificate yet: {error}")
        });
        sleep(Duration::from_secs(if pause.is_ok() { 3600 } else { 30 })).await;
    }
}

async fn renew(local: &LocalHost) -> Result<(), Error> {
    let _alone = local.reconfiguring.lock().await;
    let state_dir = &local.state_dir;
    let peer = local.host.peer.clone();
    if local.host.role.votes() {
        let mut files = Files::new();
        pki::certify_self(state_dir, &mut files, &local.host)?;
        state_dir.stage(state_dir.draft()?, &files).and_then(|()| state_dir.settle())?;
    } else {
        let application = Application {
            secret: String::new(),
            peer,
            public_key: pki::public_key(state_dir, pki::HOST)?,
        };
        let answer = local.ask_controls(&Call::post(RENEW, &application), LOOKING).await;
        let certificate: String =
            decode(&answer.ok_or("none answers").or_cannot("reach a control host")??)?;
        state_dir.write(&format!("{}.pem", pki::HOST), &certificate)?;
    }
    local.tls.reload(state_dir)
}
