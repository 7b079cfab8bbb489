//! `host ls`, `add`, `check`, `prepare`, `facts` and `key`.

mod add;
mod check;
mod envoy;
mod key;
mod list;
mod reach;

use drover_daemon::Home;
use drover_model::{CheckTopic, Error};

use crate::Session;
use crate::args::{OnboardingCommand, SshKeyCommand};
use crate::out::Failure;

impl Session {
    pub async fn onboard(&self, home: &Home, command: OnboardingCommand) -> Result<(), Failure> {
        let done: Result<(), Error> = match command {
            OnboardingCommand::Ls(filter) => self.list_hosts(filter).await,
            OnboardingCommand::Add(adding) => self.add_hosts(home, adding).await,
            OnboardingCommand::Check(checking) => {
                self.check_hosts(home, checking, Vec::new(), false).await
            }
            OnboardingCommand::Prepare { checking, only, going } => {
                let topics = if only.is_empty() { CheckTopic::PREPARED.into() } else { only };
                self.check_hosts(home, checking, topics, going.dry_run).await
            }
            OnboardingCommand::Facts(subjects) => self.host_facts(home, subjects).await,
            OnboardingCommand::Key(SshKeyCommand::Show) => self.show_ssh_key(home).await,
            OnboardingCommand::Key(SshKeyCommand::Rotate { logins, access, going }) => {
                self.rotate_ssh_key(home, logins, access, going).await
            }
            OnboardingCommand::Envoy => envoy::serve().await,
        };
        Ok(done?)
    }
}
