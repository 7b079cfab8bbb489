//! `host hand-over`: by the cluster if it has a quorum, and else by this host alone.

use drover_api::{Call, LOCAL_HAND_OVER, Leftover};
use drover_daemon::StateDir;
use drover_model::{Error, ErrorKind, HostName, Operation, listed};
use serde_json::json;

use crate::args::How;
use crate::look::{POLL, within};
use crate::out::Failure;
use crate::{Session, change, render};

pub async fn hand_over(
    session: &Session,
    home: &StateDir,
    host: Option<HostName>,
    how: How,
) -> Result<(), Failure> {
    how.refuse_at()?;
    let own = home.host().map(|own| own.peer.name);
    let host = host.map_or_else(|| own.clone(), Ok)?;
    let is_own = session.context.is_none() && own.is_ok_and(|own| own == host);
    match change::change(session, Operation::HandOver { host: host.clone() }, how.clone()).await {
        Err(failure) if is_own && !how.dry_run && failure.error.kind == ErrorKind::Unavailable => {
            Ok(stop_all_here(session, &host, &failure.error, &how).await?)
        }
        result => result,
    }
}

async fn stop_all_here(
    session: &Session,
    host: &HostName,
    why: &Error,
    how: &How,
) -> Result<(), Error> {
    // Asking again changes nothing, but it does tell a daemon that has restarted meanwhile.
    let call = Call::post(LOCAL_HAND_OVER, &());
    let mut left: Vec<Leftover> = session.client.call(&call).await?;
    let warning = format!("{}; {host} stops its services itself", why.message);
    session.out.note(render::warning(&warning));
    let stopping = within(how.timeout, async {
        while !how.detach && left.iter().any(|leftover| !leftover.stuck) {
            tokio::time::sleep(POLL).await;
            left = session.client.call(&call).await?;
        }
        Ok::<_, Error>(())
    });
    stopping.await.transpose()?;
    let names = listed(left.iter().map(|leftover| &leftover.instance));
    if !left.is_empty() && !how.detach {
        let error = ErrorKind::Failed.because(format!("{host} still runs {names}"));
        return Err(error.help("Drover keeps trying to stop that; `drover status` says why"));
    }
    session.out.show(&json!({"job": null, "host": host, "left": left}), || {
        if left.is_empty() {
            format!("Nothing runs on {host} any more.\n")
        } else {
            format!("{host} is stopping {names}.\n")
        }
    });
    Ok(())
}
