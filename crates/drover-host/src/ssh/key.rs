//! Makes SSH keys, lends one to `ssh`, and replaces one in a user's `authorized_keys`.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use drover_model::{Error, ErrorKind, SecretText};
use tokio::io::AsyncWriteExt;

use super::{Destination, Ssh, cannot_run, trouble};
use crate::os::output::memory_file;

const FIND: &str = r#"set -e; read -r key; read -r edit; file=$(readlink -f "$HOME/.ssh/authorized_keys");
grep -qF "$key" "$file" || { echo "~/.ssh/authorized_keys lacks the key of the cluster" >&2; exit 1; };"#;
/// The file is replaced whole, so that a full disk cannot lock the user out.
const REWRITE: &str = r#"draft=$(mktemp "$file.XXXXXX"); trap 'rm -f "$draft"' EXIT;
cp -p "$file" "$draft"; sed "$edit" "$file" >"$draft"; mv "$draft" "$file""#;

pub struct KeyPair {
    /// A line for `authorized_keys`.
    pub public: String,
    pub private: SecretText,
}

impl KeyPair {
    /// `ssh-keygen` writes only to files, so the key passes through a folder under `scratch`.
    pub fn generate(scratch: &Path) -> Result<Self, Error> {
        let folder = scratch.join(format!("ssh-key-{}", std::process::id()));
        let made = DirBuilder::new().mode(0o700).create(&folder);
        let pair = made.and_then(|()| Self::generate_in(&folder));
        let _ = fs::remove_dir_all(folder);
        pair.map_err(|error| cannot_run("ssh-keygen", &error))
    }

    fn generate_in(folder: &Path) -> io::Result<Self> {
        let mut command = Command::new("ssh-keygen");
        command.args(["-q", "-t", "ed25519", "-N", "", "-C", "drover", "-f"]);
        let output = command.arg(folder.join("key")).output()?;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim()));
        }
        let read = |name| fs::read_to_string(folder.join(name));
        Ok(Self {
            public: read("key.pub")?.trim().to_owned(),
            private: SecretText(read("key")?.into()),
        })
    }
}

/// A private key that `ssh` can open, and that is on no disk.
pub struct KeyFile(File);

impl KeyFile {
    pub fn holding(private: &SecretText) -> Result<Self, Error> {
        let write = |mut file: File| {
            file.set_permissions(Permissions::from_mode(0o600))?;
            writeln!(file, "{}", private.0.trim()).map(|()| Self(file))
        };
        memory_file()
            .and_then(write)
            .map_err(|error| ErrorKind::Failed.because(format!("cannot hold the key: {error}")))
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }
}

/// Each holds whole public keys.
#[derive(Clone)]
pub enum KeyEdit {
    /// Only makes sure that the key is there.
    Find(String),
    /// The new key gets the options, such as `from=`, that the old one has.
    Add {
        old: String,
        new: String,
    },
    Remove(String),
}

impl Ssh {
    pub async fn edit_keys(&self, to: &Destination, edit: &KeyEdit) -> Result<(), Error> {
        let (KeyEdit::Find(key) | KeyEdit::Add { old: key, .. } | KeyEdit::Remove(key)) = edit;
        let (kind, key) = kind_and_body(key)?;
        let (then, sed) = match edit {
            KeyEdit::Find(_) => ("", String::new()),
            KeyEdit::Add { new, .. } => {
                let (new_kind, new) = kind_and_body(new)?;
                (REWRITE, format!(r"\|{key}|{{p;s|{kind} *{key}|{new_kind} {new}|;}}"))
            }
            KeyEdit::Remove(_) => (REWRITE, format!(r"\|{key}|d")),
        };
        let mut child = self.spawn(to, &format!("{FIND} {then}"))?;
        if let Some(mut stdin) = child.stdin.take() {
            // If this fails, the exit code tells why.
            let _ = stdin.write_all(format!("{key}\n{sed}\n").as_bytes()).await;
        }
        let output = child.wait_with_output().await.map_err(|error| cannot_run("ssh", &error))?;
        match output.status.code() {
            Some(0) => Ok(()),
            code => Err(trouble::explain(code, &String::from_utf8_lossy(&output.stderr))),
        }
    }
}

/// Both are made of characters that mean nothing to `sed`.
fn kind_and_body(public: &str) -> Result<(&str, &str), Error> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "+/=-@.".contains(c);
    let mut words = public.split_whitespace().take(2).filter(|word| word.chars().all(is_plain));
    words.next().zip(words.next().filter(|body| body.starts_with("AAAA") && body.len() > 60)).ok_or(
        ErrorKind::BadInput
            .because("the cluster's public key is damaged")
            .help("delete secret/drover/ssh, and `drover host key show` makes a new one"),
    )
}
