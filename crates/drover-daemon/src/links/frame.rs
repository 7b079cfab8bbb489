//! Messages on a stream: a format byte, a length, then JSON.

use std::io;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

const FORMAT: u8 = 1;
const LONGEST: u32 = 64 << 20;
/// How many frames may wait for a slow stream. Later ones are dropped, and heartbeats mend the gap.
const BACKLOG: usize = 256;

/// A message that is encoded once, however many streams it goes to.
pub type Frame = Arc<[u8]>;

pub fn queue() -> (mpsc::Sender<Frame>, mpsc::Receiver<Frame>) {
    mpsc::channel(BACKLOG)
}

pub fn encode(message: &impl Serialize) -> Frame {
    let body = serde_json::to_vec(message).unwrap_or_default();
    [&[FORMAT][..], &(body.len() as u32).to_be_bytes(), &body].concat().into()
}

pub async fn read<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let format = stream.read_u8().await?;
    let length = stream.read_u32().await?;
    if format != FORMAT || length > LONGEST {
        return Err(io::Error::other(format!(
            "cannot take a message of format {format} and {length} bytes"
        )));
    }
    // Memory is taken as the bytes come, not as the length promises.
    let mut body = Vec::with_capacity(length.min(4096) as usize);
    if stream.take(length.into()).read_to_end(&mut body).await? < length as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(serde_json::from_slice(&body)?)
}

/// Sends what is queued and delivers what arrives, until the stream fails or the queue closes.
pub async fn pump<T: DeserializeOwned>(
    stream: impl AsyncRead + AsyncWrite,
    outgoing: &mut mpsc::Receiver<Frame>,
    deliver: impl Fn(T),
) -> io::Result<()> {
    let (reader, mut writer) = tokio::io::split(stream);
    let mut reader = BufReader::with_capacity(512, reader);
    let receive = async {
        loop {
            deliver(read(&mut reader).await?);
        }
    };
    let send = async {
        while let Some(frame) = outgoing.recv().await {
            // Frames that are ready together leave in one packet.
            let ready =
                std::iter::once(frame).chain(std::iter::from_fn(|| outgoing.try_recv().ok()));
            writer.write_all(&ready.collect::<Vec<_>>().concat()).await?;
            writer.flush().await?;
        }
        Ok(())
    };
    tokio::select! { ended = receive => ended, ended = send => ended }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_frame_that_is_cut_short_too_long_or_of_another_format_is_refused() {
        let frame = encode(&123).to_vec();
        assert_eq!(read::<u32>(&mut &frame[..]).await.unwrap(), 123);
        for length in 0..frame.len() {
            let error = read::<u32>(&mut &frame[..length]).await.unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
        }
        for head in [[2, 0, 0, 0, 1], [FORMAT, 4, 0, 0, 1]] {
            let error = read::<u32>(&mut &head[..]).await.unwrap_err();
            assert!(error.to_string().starts_with("cannot take a message"));
        }
    }
}
