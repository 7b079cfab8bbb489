//! One SSH session, in which a copy of this program answers questions as root.
//!
//! The copy is verified before it runs, and is removed however the session ends.

use std::net::IpAddr;
use std::time::Duration;

use drover_model::{Error, ErrorKind};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::{Destination, Ssh, quoted, trouble};

/// Comes before each answer, to tell it from whatever a login script prints.
pub const MARK: &str = "@drover ";
/// For the far end to finish or undo what it has begun.
const PARTING: Duration = Duration::from_secs(30);

/// The copy lies beside its final place, as temporary folders often forbid running programs.
const RECEIVE: &str = r#"set -e; PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin;
copy=$(mktemp /usr/local/bin/.drover.XXXXXX); trap 'rm -f "$copy"' EXIT; trap exit HUP INT PIPE TERM;
echo "@drover ready"; read -r size digest; head -c "$size" >"$copy"; sum=$(sha256sum <"$copy");
[ "${sum%% *}" = "$digest" ] || { echo "the program was damaged on its way" >&2; exit 1; };
chmod 755 "$copy"; echo "@drover verified"; "$copy" host envoy"#;

/// This very program, ready to be sent.
pub struct Parcel {
    bytes: Vec<u8>,
    digest: String,
}

impl Parcel {
    pub fn of_this_program() -> Result<Self, Error> {
        let bytes = std::fs::read("/proc/self/exe")
            .map_err(|error| ErrorKind::Failed.because(format!("cannot read myself: {error}")))?;
        let digest = ring::digest::digest(&ring::digest::SHA256, &bytes);
        Ok(Self {
            bytes,
            digest: digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect(),
        })
    }
}

pub struct Visit {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
    complaints: Option<JoinHandle<String>>,
}

impl Visit {
    pub fn begin(ssh: &Ssh, to: &Destination) -> Result<Self, Error> {
        let script = format!(
            r#"echo "{MARK}$(uname -m) $SSH_CONNECTION"; as=; [ "$(id -u)" = 0 ] || as="sudo -n";
            exec $as sh -c {}"#,
            quoted(RECEIVE)
        );
        let mut child = ssh.spawn(to, &script)?;
        let (stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).expect("pipes");
        let complaints = tokio::spawn(async move {
            let mut bytes = Vec::new();
            let _ = stderr.read_to_end(&mut bytes).await;
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Ok(Self { child, answers: BufReader::new(stdout).lines(), complaints: Some(complaints) })
    }

    /// Sends the program and starts it. Gives the address at which the host took the connection.
    pub async fn deliver(&mut self, parcel: &Parcel) -> Result<Option<IpAddr>, Error> {
        let greeting = self.hear().await?;
        let mut words = greeting.split(' ');
        let theirs = words.next().unwrap_or_default();
        let address = words.nth(2);
        let ours = rustix::system::uname().machine().to_string_lossy().into_owned();
        if theirs != ours {
            return Err(ErrorKind::Refused
                .because(format!("it is an {theirs} machine, and this program is for {ours}"))
                .help("install a build for it by hand, and use `drover join` there"));
        }
        self.hear().await?;
        self.say(format!("{} {}\n", parcel.bytes.len(), parcel.digest).as_bytes()).await?;
        self.say(&parcel.bytes).await?;
        // `head` might swallow anything that was sent before this answer.
        self.hear().await?;
        Ok(address.and_then(|text| text.parse().ok()).map(|address: IpAddr| address.to_canonical()))
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T, Error> {
        self.say((serde_json::to_string(request).unwrap_or_default() + "\n").as_bytes()).await?;
        serde_json::from_str::<Result<T, Error>>(&self.hear().await?).map_err(|error| {
            ErrorKind::Failed.because(format!("cannot read the host's answer: {error}"))
        })?
    }

    /// Returns once the host has tidied up, if it `listens` at all.
    pub async fn end(mut self, listens: bool) {
        drop(self.child.stdin.take());
        let _ = timeout(if listens { PARTING } else { Duration::ZERO }, self.child.wait()).await;
    }

    async fn say(&mut self, bytes: &[u8]) -> Result<(), Error> {
        if let Some(stdin) = &mut self.child.stdin
            && stdin.write_all(bytes).await.is_ok()
        {
            return Ok(());
        }
        Err(self.why_it_ended().await)
    }

    async fn hear(&mut self) -> Result<String, Error> {
        loop {
            match self.answers.next_line().await {
                Ok(Some(line)) => {
                    if let Some((_, answer)) = line.split_once(MARK) {
                        return Ok(answer.to_owned());
                    }
                }
                Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {}
                Ok(None) | Err(_) => return Err(self.why_it_ended().await),
            }
        }
    }

    async fn why_it_ended(&mut self) -> Error {
        let code = self.child.wait().await.ok().and_then(|status| status.code());
        let said = match self.complaints.take() {
            Some(complaints) => complaints.await.unwrap_or_default(),
            None => String::new(),
        };
        trouble::explain(code, &said)
    }
}
