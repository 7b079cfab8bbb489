//! Turns what `ssh` or `sudo` said as it gave up into a message with a remedy.

use drover_model::{Error, ErrorKind};

/// The code with which `ssh` itself fails. Any other is the remote command's.
const SSH_FAILED: i32 = 255;

pub fn explain(code: Option<i32>, stderr: &str) -> Error {
    let says = |words: &[&str]| words.iter().any(|word| stderr.contains(word));
    let last = stderr.trim().lines().last().unwrap_or("no reason was given").trim();
    let (message, help) = match code {
        Some(SSH_FAILED) if says(&["IDENTIFICATION HAS CHANGED", "has changed and", "REVOKED"]) => {
            (
                "its host key has changed, so it may be another machine".into(),
                "if you know why, forget the old key with `ssh-keygen -R ADDRESS`",
            )
        }
        Some(SSH_FAILED) if says(&["Host key verification failed"]) => (
            "its host key is unknown".into(),
            "put the key in your known_hosts, or trust it with --accept-new-host-keys",
        ),
        Some(SSH_FAILED) if says(&["UNPROTECTED PRIVATE KEY"]) => {
            ("ssh ignores a key that others can read".into(), "`chmod 600` the key's file")
        }
        Some(SSH_FAILED) if says(&["Permission denied (", "Too many authentication failures"]) => (
            format!("it refused the login ({last})"),
            "put the public key in that user's authorized_keys, or choose another with --ssh-key or --cluster-key",
        ),
        Some(SSH_FAILED) if says(&["connect to host", "Could not resolve", "timed out"]) => (
            format!("it is unreachable ({last})"),
            "check the address, and that the host is on and runs sshd",
        ),
        Some(SSH_FAILED) | None => {
            (format!("the connection failed ({last})"), "see whether plain `ssh` gets there")
        }
        _ if last.contains("sudo") => (
            format!("the user is not root and cannot use sudo ({last})"),
            "log in as root, or install sudo and let the user run it without a password",
        ),
        _ => (format!("a command failed there: {last}"), "put that right, and run this again"),
    };
    ErrorKind::Failed.because(message).help(help)
}
