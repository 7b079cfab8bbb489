//! Talks to a Ceph cluster through its own `ceph` command.

use std::fs;

use drover_import::{items, text};
use serde_json::Value as Json;
use tempfile::TempDir;

use crate::errors::{Result, cannot, not_yet};
use crate::host::RUN;
use crate::install::Install;

/// The user as which Drover asks `ok-to-stop` and sets `noout` on a daemon's own host.
pub const HELPER: &str = "client.drover";

pub struct Ceph {
    install: Install,
    name: String,
    /// This folder holds a key, so only root can enter it.
    folder: TempDir,
}

impl Ceph {
    pub fn new(install: &Install, config: &str, name: &str, keyring: &str) -> Result<Self> {
        let lay_out = || {
            fs::create_dir_all(RUN)?;
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
            let folder = tempfile::Builder::new().permissions(private).tempdir_in(RUN)?;
            let path = folder.path().display();
            fs::write(format!("{path}/keyring"), keyring)?;
            fs::write(
                format!("{path}/config"),
                format!("{config}\n[{name}]\nkeyring = {path}/keyring\n"),
            )?;
            std::io::Result::Ok(folder)
        };
        let folder = lay_out().map_err(cannot(format!("write in {RUN}")))?;
        Ok(Self { install: install.clone(), name: name.into(), folder })
    }

    /// The path of `name`, which is `config` or `keyring`.
    pub fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.path().display())
    }

    pub fn tool(&self, program: &str, words: &[&str]) -> Result<String> {
        let own = [program, "--conf", &self.file("config"), "--name", &self.name];
        self.install.run(25, &[], &[&own, words].concat())
    }

    /// `command` is split at its spaces, and `operands` follow as they are.
    pub fn ask(&self, command: &str, operands: &[&str]) -> Result<Json> {
        let start = ["--format=json", "--"].into_iter().chain(command.split(' '));
        let words: Vec<_> = start.chain(operands.iter().copied()).collect();
        Ok(serde_json::from_str(&self.tool("ceph", &words)?).unwrap_or_default())
    }

    pub fn order(&self, command: &str, operands: &[&str]) -> Result {
        self.ask(command, operands).map(drop)
    }

    pub fn order_surely(&self, command: &str, operands: &[&str]) -> Result {
        let words: Vec<_> = command
            .split(' ')
            .chain(operands.iter().copied())
            .chain(["--yes-i-really-mean-it"])
            .collect();
        self.tool("ceph", &words).map(drop)
    }

    /// Gives the entity these caps, and returns its key. It gets one if it has none.
    pub fn authorize(&self, entity: &str, caps: &[(&str, impl AsRef<str>)]) -> Result<String> {
        let caps = caps.iter().flat_map(|(service, cap)| [*service, cap.as_ref()]);
        let words: Vec<_> = [entity].into_iter().chain(caps).collect();
        // `get-or-create` refuses an existing key that has other caps.
        let found = self.ask("auth get-or-create", &words).or_else(|_| {
            self.order("auth caps", &words)?;
            self.ask("auth get", &[entity])
        })?;
        Ok(text(&found[0]["key"]).into())
    }

    /// Asks Ceph whether these daemons, all of one kind, can stop together.
    pub fn ok_to_stop(&self, kind: &str, ids: &[&str]) -> Result {
        match kind {
            "osd" => {
                // For some seconds Ceph still counts on an OSD that has just gone down.
                let map = self.ask("osd dump", &[])?;
                let down = items(&map["osds"])
                    .filter(|value| value["up"] == 0 && value["in"] == 1)
                    .map(|value| value["osd"].to_string());
                let down: Vec<_> = down.collect();
                self.order(
                    "osd ok-to-stop",
                    &down.iter().map(String::as_str).chain(ids.iter().copied()).collect::<Vec<_>>(),
                )
            }
            "mon" | "mds" => self.order(&format!("{kind} ok-to-stop"), ids),
            "mgr" if self.mgrs()?.iter().all(|text| ids.contains(&&**text)) => {
                Err(not_yet("no other mgr could take over"))
            }
            _ => Ok(()),
        }
    }

    /// The names of the mgrs, with the active one first.
    pub fn mgrs(&self) -> Result<Vec<String>> {
        let map = self.ask("mgr dump", &[])?;
        let standbys = items(&map["standbys"]).map(|value| &value["name"]);
        let all = [&map["active_name"]].into_iter().chain(standbys).map(text);
        Ok(all.filter(|text| !text.is_empty()).map(str::to_owned).collect())
    }
}

pub fn keyring(entity: &str, key: &str, caps: &[(&str, &str)]) -> String {
    let caps = caps
        .iter()
        .map(|(service, cap)| format!("\tcaps {service} = \"{}\"\n", cap.replace('"', "\\\"")));
    format!("[{entity}]\n\tkey = {key}\n{}", caps.collect::<String>())
}
