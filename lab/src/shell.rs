//! Runs shell lines under a deadline, so that a hung program fails a test rather than stalls it.

use std::fmt;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::wait::stretched;

const DEADLINE: Duration = Duration::from_secs(180);

/// How a shell line ended.
pub struct Outcome {
    line: String,
    /// Absent when it never ran, or a signal ended it, as the deadline does.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub(crate) fn not_run(line: &str, reason: String) -> Self {
        Self { line: line.to_owned(), code: None, stdout: String::new(), stderr: reason }
    }

    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// The trimmed output of a line that had to succeed.
    #[track_caller]
    pub fn output(self) -> String {
        assert!(self.succeeded(), "{self}");
        self.stdout.trim().to_owned()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { line, code, stdout, stderr } = self;
        let end = code.map_or("no exit code".to_owned(), |code| format!("exit {code}"));
        write!(out, "`{line}`: {end}\n{stdout}{stderr}")
    }
}

/// Runs a line in the lab, outside every host. It must succeed.
#[track_caller]
pub fn run(line: &str) -> String {
    try_run(&[], line).output()
}

/// Runs a line behind `wrapper`, a command that ends by executing its arguments.
pub(crate) fn try_run(wrapper: &[String], line: &str) -> Outcome {
    let output = Command::new("timeout")
        .args(["--signal=KILL", &stretched(DEADLINE).as_secs().to_string()])
        .args(wrapper)
        .args(["bash", "-ec", line])
        .stdin(Stdio::null())
        .output()
        .expect("`timeout` should start");
    Outcome {
        line: line.to_owned(),
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}
