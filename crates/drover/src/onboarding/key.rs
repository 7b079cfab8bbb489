//! `host key`: the cluster's own SSH key, which is a Secret like any other.
//!
//! A rotation authorises the new key everywhere before it stores it, and only then withdraws the
//! old one. So wherever it breaks off, the stored key still opens every login that it was given.

use std::rc::Rc;

use drover_api::{Call, SSH_KEY_SECRET, SSH_PUBLIC_KEY};
use drover_daemon::{OrCannot, StateDir};
use drover_host::ssh::{Destination, KeyEdit, KeyFile, KeyPair, Ssh};
use drover_model::{Error, ErrorKind, Operation, Secret, SecretText, Spec, listed, printable};
use serde_json::json;

use super::reach::{Reach, each, no_cluster_key};
use crate::args::{Access, Going, How};
use crate::change::{self, ask};
use crate::{Session, follow};

async fn public_key(session: &Session) -> Result<Option<String>, Error> {
    session.fetch(&Call::get(SSH_PUBLIC_KEY, &())).await
}

async fn store_key(session: &Session, pair: &KeyPair) -> Result<(), Error> {
    let halves =
        [("public", SecretText(pair.public.as_str().into())), ("private", pair.private.clone())];
    let secret = Secret {
        is_fallback: false,
        name: SSH_KEY_SECRET.parse().or_cannot("name the key")?,
        data: halves.map(|(half, text)| (half.to_owned(), text)).into(),
        versions: Default::default(),
    };
    let apply = Operation::apply(vec![Spec::Secret(secret)]);
    if let Some(job) = change::submit(session, apply, &How::default()).await?.job {
        follow::follow(session, job, None).await.map_err(|failure| *failure.error)?;
    }
    Ok(())
}

pub async fn show_ssh_key(session: &Session, state_dir: &StateDir) -> Result<(), Error> {
    if public_key(session).await?.is_none() {
        store_key(session, &KeyPair::generate(&state_dir.run_root())?).await?;
    }
    let public = public_key(session).await?.ok_or_else(no_cluster_key)?;
    session.out.show(&json!({"public_key": public}), || printable(public.trim()) + "\n");
    Ok(())
}

pub async fn rotate_ssh_key(
    session: &Session,
    state_dir: &StateDir,
    mut logins: Vec<Destination>,
    access: Access,
    going: Going,
) -> Result<(), Error> {
    logins.sort();
    logins.dedup();
    let old = public_key(session).await?.ok_or_else(no_cluster_key)?;
    let cluster_key = access.ssh_key.is_none();
    let reach =
        Rc::new(Reach::new(&session.client, session.out, Access { cluster_key, ..access }).await?);
    let everywhere = async |ssh: &Ssh, edit| edit_all(&reach, ssh, &logins, edit).await;
    let unchanged = |failed: Vec<String>| {
        if failed.is_empty() {
            Ok(())
        } else {
            Err(ErrorKind::Failed
                .because(format!("the key cannot be replaced for {}", listed(failed)))
                .help("the old key stays; mend those logins, or leave them out"))
        }
    };
    unchanged(everywhere(&reach.ssh, KeyEdit::Find(old.clone())).await)?;
    let names: Vec<_> = logins.iter().map(Destination::to_string).collect();
    if going.dry_run {
        let text = format!("The key would be replaced, also for {} logins.\n", names.len());
        session.out.show(&json!({"public_key": old, "logins": names}), || text);
        return Ok(());
    } else if !going.yes {
        ask(
            "Replace the cluster's SSH key? Logins that you did not name will not admit the new one.",
        )?;
    }

    let new = KeyPair::generate(&state_dir.run_root())?;
    let failed =
        everywhere(&reach.ssh, KeyEdit::Add { old: old.clone(), new: new.public.clone() }).await;
    if !failed.is_empty() {
        let added = Vec::from_iter(
            logins.iter().filter(|destination| !failed.contains(&destination.to_string())).cloned(),
        );
        edit_all(&reach, &reach.ssh, &added, KeyEdit::Remove(new.public)).await;
        return unchanged(failed);
    }
    store_key(session, &new).await?;

    // Logging in with the new key proves that it works before the old one is removed.
    let held = KeyFile::holding(&new.private)?;
    let ssh = Ssh { key: Some(held.path()), ..reach.ssh.clone() };
    let failed = everywhere(&ssh, KeyEdit::Remove(old.clone())).await;
    if !failed.is_empty() {
        return Err(ErrorKind::Failed
            .because(format!("the key is replaced, but {} still admit the old", listed(failed)))
            .help(format!("remove this from their authorized_keys: {old}")));
    }
    session
        .out
        .show(&json!({"public_key": new.public, "logins": names}), || format!("{}\n", new.public));
    Ok(())
}

/// Edits the authorised keys of each login. Prints the failures and returns the logins that failed.
async fn edit_all(
    reach: &Rc<Reach>,
    ssh: &Ssh,
    logins: &[Destination],
    edit: KeyEdit,
) -> Vec<String> {
    let one = async |reach: &Reach, (ssh, login, edit): (Ssh, Destination, KeyEdit)| {
        let outcome = reach.in_time(ssh.edit_keys(&login, &edit)).await;
        outcome.inspect_err(|error| reach.tell(&login, &format!("{error}; {}", error.help)))
    };
    let work = logins.iter().map(|login| (ssh.clone(), login.clone(), edit.clone()));
    let outcomes = logins.iter().zip(each(reach, work, one).await);
    outcomes.filter(|(_, outcome)| outcome.is_err()).map(|(login, _)| login.to_string()).collect()
}
