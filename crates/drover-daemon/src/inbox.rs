//! The way to reach the core from any thread.

use drover_core::{Input, Moment, Node};
use drover_model::{Error, ErrorKind, HostId, HostName, Receipt, Submission};
use tokio::sync::{mpsc, oneshot};

use crate::links::Frame;

type Query = Box<dyn FnOnce(&Node, Moment) + Send>;

pub enum Message {
    Input(Input),
    Query(Query),
    Submit(Submission, oneshot::Sender<Result<Receipt, Error>>),
    Linked(HostName, HostId, mpsc::Sender<Frame>),
    Stop,
    /// Executes the program anew in this process, so that it picks up the staged files.
    Restart,
}

/// The way to reach the core from any thread.
#[derive(Clone)]
pub struct Core(pub mpsc::UnboundedSender<Message>);

impl Core {
    pub fn send(&self, message: Message) {
        let _ = self.0.send(message);
    }

    pub fn input(&self, input: Input) {
        self.send(Message::Input(input));
    }

    pub async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Node, Moment) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.send(Message::Query(Box::new(move |node, now| drop(reply.send(query(node, now))))));
        answer.await.map_err(stopping)
    }

    pub async fn submit(&self, submission: Submission) -> Result<Receipt, Error> {
        let (reply, answer) = oneshot::channel();
        self.send(Message::Submit(submission, reply));
        answer.await.map_err(stopping)?
    }
}

fn stopping(_: oneshot::error::RecvError) -> Error {
    ErrorKind::Unavailable.because("the daemon is stopping")
}
