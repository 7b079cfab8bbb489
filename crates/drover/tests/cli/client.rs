//! How the API's client uses its connections, against a server that notes each request.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{self, Sender};
use std::thread;

use drover_api::{Call, Client, SOCKET};

/// Answers with the connection's number. It hangs up on `/drop`, and on `/stale` unless that is the
/// connection's first request.
fn serve(stream: UnixStream, number: usize, notes: Sender<String>) {
    let mut reader = BufReader::new(&stream);
    for served in 0.. {
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(request) = head.first().and_then(|line| line.strip_suffix(" HTTP/1.1")) else {
            return;
        };
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        reader.read_exact(&mut vec![0; length.unwrap_or("0").parse().unwrap()]).unwrap();
        notes.send(request.trim_end_matches('?').to_owned()).unwrap();
        if request.contains("/drop") || (request.contains("/stale") && served > 0) {
            return;
        }
        write!(&stream, "HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\n{number}").unwrap();
    }
}

#[test]
fn reads_share_a_connection_and_a_change_is_sent_once_on_a_new_one() {
    let folder = tempfile::tempdir().unwrap();
    let client = Client::local(folder.path().into());
    let runtime = drover_daemon::runtime().unwrap();
    let call = |call: Call| {
        runtime.block_on(async {
            let answer = client.call::<usize>(&call).await;
            // This lets the connection return to the pool.
            tokio::task::yield_now().await;
            answer
        })
    };
    assert!(call(Call::get("/a", &())).unwrap_err().message.contains("No such file"));

    let listener = UnixListener::bind(folder.path().join(SOCKET)).unwrap();
    let (notes, noted) = mpsc::channel();
    thread::spawn(move || {
        for (number, stream) in listener.incoming().flatten().enumerate() {
            let notes = notes.clone();
            thread::spawn(move || serve(stream, number, notes));
        }
    });
    assert_eq!(call(Call::get("/a", &())).unwrap(), 0);
    assert_eq!(call(Call::get("/b", &())).unwrap(), 0);
    assert_eq!(call(Call::post("/c", &())).unwrap(), 1);
    assert_eq!(call(Call::get("/stale", &())).unwrap(), 2);
    assert!(call(Call::post("/drop", &())).is_err());
    let requests = ["GET /a", "GET /b", "POST /c", "GET /stale", "GET /stale", "POST /drop"];
    assert_eq!(noted.try_iter().collect::<Vec<_>>(), requests);
}
