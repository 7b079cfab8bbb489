//! Takes over a server that Drover did not start, without a restart.

use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;

use drover_model::Failure;

use super::config;
use super::folders::Postmaster;
use super::server::Server;
use crate::failure::{OrFail, hard};
use crate::replica;

pub fn take_over(server: &Server, postmaster: Postmaster) -> Result<(), Failure> {
    let context = server.context;
    let data = server.folders.data.display();
    if !replica::order(context)?.adopting {
        return Err(hard(format!(
            "a server that Drover did not start runs in {data}; stop it, or delete the service and apply it with `--adopt`"
        )));
    } else if postmaster.port != server.spec.port().to_string() {
        return Err(hard(format!(
            "the server in {data} has port {}; put that in `port`",
            postmaster.port
        )));
    }
    server.folders.prepare()?;
    server.find_programs()?;
    link_outside_files(server)?;
    config::write_own_files(server)?;
    config::write_access(server)?;
    postmaster.process.signal(rustix::process::Signal::HUP);
    ensure_same_addresses(server)?;
    // From here on a stop ends it, so nothing that can fail comes after this.
    let recorded = context
        .state
        .leader_ledger()
        .and_then(|mut ledger| writeln!(ledger, "{}", postmaster.process));
    recorded.and_then(|()| context.family.adopt(postmaster.process)).or_cannot("record the process")
}

/// Debian keeps a server's files under /etc. The data folder gets ways to them.
fn link_outside_files(server: &Server) -> Result<(), Failure> {
    let folders = &server.folders;
    let own = folders.data.join("postgresql.conf");
    let options = folders.read(&folders.data.join("postmaster.opts"))?.unwrap_or_default();
    let outside =
        options.split('"').find_map(|word| word.strip_prefix("config_file=")).map(Path::new);
    let Some(outside) = outside.filter(|_| matches!(folders.read(&own), Ok(None))) else {
        return Ok(());
    };
    for name in ["pg_hba.conf", "pg_ident.conf"] {
        let link = folders.data.join(name);
        if folders.read(&link)?.is_none() {
            let what = format_args!("make {}", link.display());
            folders.access(what, || symlink(outside.with_file_name(name), &link))?;
        }
    }
    let path = outside.to_string_lossy().replace('\\', "\\\\").replace('\'', "''");
    folders.write(&own, &format!("include_if_exists = '{path}'\n")).map(drop)
}

/// Refuses a server whose clients would lose it at its next restart.
fn ensure_same_addresses(server: &Server) -> Result<(), Failure> {
    let listens_on = server.query("show listen_addresses;")?;
    if server.spec.settings.contains_key("listen_addresses")
        || listens_on == server.context.address().to_string()
    {
        return Ok(());
    }
    Err(hard(format!(
        "the server listens on `{listens_on}`; put that in `settings` as `listen_addresses`"
    )))
}
