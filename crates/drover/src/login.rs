//! `login`: signs in through the cluster's identity provider in a browser, and gives a token.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use drover_api::{
    Call, Client, OIDC_BEGIN, OIDC_FINISH, OidcBeginning, OidcChallenge, OidcEnding, Remote, Token,
};
use drover_daemon::OrCannot;
use drover_model::{Error, ErrorKind, printable};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::access::open_in_browser;
use crate::out::Out;

const PATIENCE: Duration = Duration::from_secs(600);
const LONGEST_REQUEST: u64 = 64 << 10;
const PAGE: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\nYou can close this page, and go back to the terminal.\n";

/// Passes on the request's first line, which holds its URL.
async fn answer(stream: TcpStream, sender: mpsc::UnboundedSender<String>) -> std::io::Result<()> {
    let mut lines = BufReader::new(stream.take(LONGEST_REQUEST)).lines();
    let first = lines.next_line().await?.unwrap_or_default();
    // Closing with unread headers would reset the connection before the page has arrived.
    while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    let written = lines.into_inner().into_inner().into_inner().write_all(PAGE.as_bytes()).await;
    let _ = sender.send(first.split(' ').nth(1).unwrap_or_default().to_owned());
    written
}

/// Waits for the URL that the provider sends the browser back to, from the browser or from stdin.
async fn await_code(listener: TcpListener, state: &str) -> Result<String, Error> {
    let (sender, mut urls) = mpsc::unbounded_channel();
    let pasted = sender.clone();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| pasted.send(line))
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer(stream, sender.clone()));
        }
    });
    while let Some(url) = urls.recv().await {
        let query = url.trim().split_once('?').map_or("", |(_, query)| query);
        let mut fields: BTreeMap<String, String> =
            serde_urlencoded::from_str(query).unwrap_or_default();
        if fields.get("state").is_some_and(|given| given == state) {
            return fields.remove("code").ok_or_else(|| {
                let why = fields.get("error_description").or(fields.get("error"));
                ErrorKind::Refused.because(format!(
                    "the provider refused: {}",
                    why.map_or("it gave no code", String::as_str)
                ))
            });
        }
    }
    Err(ErrorKind::Failed.because("cannot wait for the browser any longer"))
}

pub async fn sign_in(out: Out, remote: &Remote, port: u16) -> Result<String, Error> {
    let client = Client::new(PathBuf::new(), Some(remote.clone()));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .or_cannot(format!("listen on port {port}"))?;
    let redirect_uri = format!("http://127.0.0.1:{port}/");
    let beginning = OidcBeginning { redirect_uri: redirect_uri.clone() };
    let OidcChallenge { url, state, verifier } =
        client.call(&Call::post(OIDC_BEGIN, &beginning)).await?;
    out.note(format!("Sign in at this address:\n\n  {}\n", printable(&url)));
    out.note("If your browser is on another machine, paste here the address at which it ends up.");
    open_in_browser(&url);
    let late = |_| ErrorKind::Failed.because("nobody signed in for ten minutes");
    let code =
        tokio::time::timeout(PATIENCE, await_code(listener, &state)).await.map_err(late)??;
    let ending = OidcEnding { redirect_uri, code, verifier, session: false };
    client.call(&Call::post(OIDC_FINISH, &ending)).await.map(|Token { token }| token)
}
