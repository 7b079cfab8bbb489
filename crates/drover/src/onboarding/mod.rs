//! `host ls`, `add`, `check`, `prepare`, `facts` and `key`.

mod add;
mod check;
mod key;
mod list;
mod reach;
mod remote_helper;

use drover_daemon::StateDir;
use drover_model::{CheckTopic, Error};

use crate::Session;
use crate::args::{OnboardingCommand, SshKeyCommand};
use crate::out::Failure;

pub async fn onboard(
    session: &Session,
    state_dir: &StateDir,
    command: OnboardingCommand,
) -> Result<(), Failure> {
    let done: Result<(), Error> = match command {
        OnboardingCommand::Ls(filter) => list::list_hosts(session, filter).await,
        OnboardingCommand::Add(adding) => add::add_hosts(session, state_dir, adding).await,
        OnboardingCommand::Check(checking) => {
            check::check_hosts(session, state_dir, checking, Vec::new(), false).await
        }
        OnboardingCommand::Prepare { checking, only, going } => {
            let topics = if only.is_empty() { CheckTopic::PREPARED.into() } else { only };
            check::check_hosts(session, state_dir, checking, topics, going.dry_run).await
        }
        OnboardingCommand::Facts(subjects) => check::host_facts(session, state_dir, subjects).await,
        OnboardingCommand::Key(SshKeyCommand::Show) => key::show_ssh_key(session, state_dir).await,
        OnboardingCommand::Key(SshKeyCommand::Rotate { logins, access, going }) => {
            key::rotate_ssh_key(session, state_dir, logins, access, going).await
        }
        OnboardingCommand::RemoteHelper => remote_helper::serve().await,
    };
    Ok(done?)
}
