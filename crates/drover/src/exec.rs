//! `exec`: runs a command in an instance, and joins it to this process's input and output.

use std::io::{self, IsTerminal, Read, Write};
use std::time::Duration;

use drover_api::{
    Base64, Call, EXEC, EXEC_INPUT, EXEC_OUTPUT, ExecHandle, ExecInput, ExecOutput, ExecRequest,
    Input,
};
use drover_daemon::OrCannot;
use drover_model::{Error, ErrorKind, HostName, InstanceRole, Terminal};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::args::ExecArgs;
use crate::look::service_status;
use crate::{Session, fan_out};

/// This keeps input and output together below a token's limit on requests.
const PAUSE: Duration = Duration::from_millis(25);
const CHUNK: usize = 64 << 10;
const CHUNKS_AT_ONCE: usize = 8;

async fn choose(session: &Session, args: &ExecArgs) -> Result<(HostName, u32), Error> {
    let host = fan_out::host_meant(session, args.host.as_ref()).await?;
    let status = service_status(session, &args.service).await?.value;
    let fitting = status.instances.into_iter().filter(|instance| {
        instance.epoch.is_some()
            && args.instance.is_none_or(|number| instance.number == number)
            && (host.is_none() || instance.host == host)
    });
    let chosen = fitting
        .min_by_key(|instance| (instance.role != Some(InstanceRole::Primary), instance.state));
    chosen.and_then(|instance| Some((instance.host?, instance.number))).ok_or_else(|| {
        let which = if args.instance.is_some() || host.is_some() { "such " } else { "" };
        ErrorKind::Refused.because(format!("no {which}instance of {} runs", args.service)).help(
            format!(
                "see `drover ps`; `drover start {} --keep-failed` keeps a start that fails",
                args.service
            ),
        )
    })
}

fn terminal() -> Option<Terminal> {
    let size = tcgetwinsize(io::stdout()).ok().filter(|_| io::stdin().is_terminal())?;
    Some(Terminal {
        kind: std::env::var("TERM").unwrap_or("dumb".into()),
        rows: size.ws_row,
        columns: size.ws_col,
    })
}

/// Passes every key on, Ctrl-C too, until it is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let usual = tcgetattr(io::stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

async fn send(session: &Session, handle: &ExecHandle, input: Input) -> Result<bool, Error> {
    session.client.call(&Call::post(EXEC_INPUT, &ExecInput { handle: handle.clone(), input })).await
}

async fn pass_input(session: &Session, handle: &ExecHandle) -> Result<bool, Error> {
    let (sender, mut receiver) = mpsc::channel(CHUNKS_AT_ONCE);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK];
        while let Ok(length @ 1..) = io::stdin().read(&mut buffer)
            && sender.blocking_send(buffer[..length].to_vec()).is_ok()
        {}
    });
    let mut chunks = Vec::new();
    while receiver.recv_many(&mut chunks, CHUNKS_AT_ONCE).await > 0 {
        send(session, handle, Input::Bytes(Base64(std::mem::take(&mut chunks).concat()))).await?;
        sleep(PAUSE).await;
    }
    send(session, handle, Input::End).await
}

/// Gives the command's exit code.
async fn pass_output(session: &Session, handle: &ExecHandle) -> Result<i32, Error> {
    loop {
        for output in
            session.client.call::<Vec<ExecOutput>>(&Call::post(EXEC_OUTPUT, handle)).await?
        {
            let written = match output {
                ExecOutput::Stdout(Base64(bytes)) => {
                    io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())
                }
                ExecOutput::Stderr(Base64(bytes)) => io::stderr().write_all(&bytes),
                ExecOutput::Exit(code) => return Ok(code),
            };
            written.or_cannot("write the command's output")?;
        }
        sleep(PAUSE).await;
    }
}

async fn attend(session: &Session, handle: &ExecHandle) -> Result<i32, Error> {
    let listen = |kind| signal(kind).or_cannot("handle signals");
    let mut resized = listen(SignalKind::window_change())?;
    let mut interrupted = listen(SignalKind::interrupt())?;
    let mut terminated = listen(SignalKind::terminate())?;
    let mut output = std::pin::pin!(pass_output(session, handle));
    let mut input = std::pin::pin!(pass_input(session, handle));
    let mut has_input = true;
    loop {
        tokio::select! {
            code = &mut output => return code,
            sent = &mut input, if has_input => match sent {
                // A command may end before it has read all, and its exit code is then on its way.
                Err(error) if error.kind != ErrorKind::BadInput => return Err(error),
                _ => has_input = false,
            },
            _ = resized.recv() => if let Some(size) = terminal() {
                let _ = send(session, handle, Input::Resize(size)).await;
            },
            _ = interrupted.recv() => return Err(ErrorKind::Failed.because("the command was interrupted")),
            _ = terminated.recv() => return Err(ErrorKind::Failed.because("the command was interrupted")),
        }
    }
}

/// Exits as the command did.
pub async fn exec(session: &Session, args: ExecArgs) -> Result<(), Error> {
    let (host, number) = choose(session, &args).await?;
    let ExecArgs { service, resource, command, .. } = args;
    let request = ExecRequest {
        host,
        service,
        number,
        resource,
        command,
        terminal: terminal(),
        rights: None,
    };
    let handle: ExecHandle = session.client.call(&Call::post(EXEC, &request)).await?;
    let raw_mode =
        request.terminal.map(|_| RawMode::enter()).transpose().or_cannot("set the terminal up")?;
    let ended = attend(session, &handle).await;
    drop(raw_mode);
    if ended.is_err() {
        let _ = send(session, &handle, Input::Kill).await;
    }
    std::process::exit(ended?)
}
