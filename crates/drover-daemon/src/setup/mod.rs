//! Makes and changes a host's state folder by command: `init`, `join`, `restore` and `go-alone`.

pub mod backup;
pub mod enrol;
pub mod reconfigure;

pub use backup::Backup;
pub use enrol::{
    Application, Founding, JoinToken, Newcomer, Welcome, check_addresses, control_files, init,
    join, rejoin, shared_files,
};
pub use reconfigure::{ANNOUNCE, go_alone, leap, readdress, readdressed};
