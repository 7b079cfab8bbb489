//! Prepares a person's command to run where a resource runs: in its container, or else as its user
//! with its variables and its limits. A stop of the resource ends the command too.

use std::time::Duration;

use drover_model::{Failure, Task, Terminal};

use super::{Drivers, Launch};
use crate::driver::container;
use crate::os::interactive::Interactive;

const PREPARING: Duration = Duration::from_secs(20);

impl Drivers {
    pub fn exec(
        &self,
        task: &Task,
        words: &[String],
        terminal: Option<&Terminal>,
    ) -> Result<Interactive, Failure> {
        let Launch { name, command, setup } = self.beside(task, PREPARING, |context| {
            match container::enter(context, words, terminal)? {
                Some(launch) => Ok(launch),
                None => Launch::program(context, words, context.limited_setup()?),
            }
        })?;
        Interactive::start(&name, command, setup, terminal)
    }
}
