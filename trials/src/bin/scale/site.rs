//! The folders and the loopback addresses of one cluster, so that two can run side by side.

use std::net::Ipv4Addr;

use drover_lab::FOLDER;

#[derive(Clone, Copy, Default)]
pub struct Site {
    pub number: u8,
    /// Shell assignments for the control hosts' daemons.
    pub environment: &'static str,
}

impl Site {
    /// The agents' files are in this folder, and each control host's beside it.
    pub fn folder(self) -> String {
        format!("{FOLDER}/crowd{}", self.number)
    }

    pub fn control_address(self, number: u8) -> Ipv4Addr {
        Ipv4Addr::new(127, 0, self.number, number)
    }

    pub fn agent_address(self, number: usize) -> Ipv4Addr {
        Ipv4Addr::new(127, 1 + self.number, (number / 250) as u8, (number % 250) as u8 + 1)
    }
}
