//! The way to reach the core from any thread.

use std::time::Duration;

use drover_core::protocol::Fingerprinted;
use drover_core::{Input, Inspector, Moment, Node, Up};
use drover_model::{Error, ErrorKind, HostId, HostName, Receipt, Submission};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::links::Frame;
use crate::state_dir::random_id;

const GATHERING: Duration = Duration::from_millis(2);

type Query = Box<dyn FnOnce(&Node, Moment) + Send>;

pub enum Message {
    Input(Input),
    Query(Query),
    Submit(Fingerprinted, oneshot::Sender<Result<Receipt, Error>>),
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

    /// A way in that keeps the order of inputs, and holds heartbeats back for a moment, so that the
    /// core of a large fleet is woken once for many.
    pub fn with_heartbeats_gathered(&self) -> mpsc::UnboundedSender<Input> {
        let (sender, mut inputs) = mpsc::unbounded_channel();
        let core = self.clone();
        let is_heartbeat = |input: &Input| matches!(input, Input::Up { message: Up::Beat(_), .. });
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while inputs.recv_many(&mut batch, usize::MAX).await > 0 {
                let until = Instant::now() + GATHERING;
                while batch.iter().all(is_heartbeat)
                    && let Ok(Some(input)) = timeout_at(until, inputs.recv()).await
                {
                    batch.push(input);
                }
                batch.drain(..).for_each(|input| core.input(input));
            }
        });
        sender
    }

    /// Runs a query between two turns of the core, so it must be quick.
    pub async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Node, Moment) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.send(Message::Query(Box::new(move |node, now| drop(reply.send(query(node, now))))));
        answer.await.map_err(stopping)
    }

    /// Runs a query on another thread, against the cluster as it is now, so that however long it
    /// takes it delays no decision. Returns `None` on a host that has no copy of the state.
    pub async fn inspect<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Inspector<'_>) -> T + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let view =
            self.query(|node, now| node.inspect(now).as_ref().map(Inspector::to_view)).await?;
        let Some(view) = view else { return Ok(None) };
        let answer = tokio::task::spawn_blocking(move || query(&view.inspect()));
        answer.await.map(Some).map_err(stopping)
    }

    pub async fn submit(&self, submission: Submission) -> Result<Receipt, Error> {
        let prepare = || Fingerprinted::from(submission).with_generated_secrets(random_id);
        let submission = tokio::task::spawn_blocking(prepare).await.map_err(stopping)?;
        let (reply, answer) = oneshot::channel();
        self.send(Message::Submit(submission, reply));
        answer.await.map_err(stopping)?
    }
}

fn stopping(_: impl std::error::Error) -> Error {
    ErrorKind::Unavailable.because("the daemon is stopping")
}
