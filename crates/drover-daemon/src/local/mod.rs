//! What every part of a running daemon shares: this host, and its ways to the core and to other
//! hosts.

pub mod relay;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use drover_api::Pool;
use drover_host::Drivers;
use drover_model::{Error, InstanceId, Peer, ServiceName};

use crate::inbox::Core;
use crate::state_dir::{HostFile, StateDir, Tls};
use crate::store::Records;
pub use relay::{CHANGING, LOOKING, MOST_HOPS, no_quorum};

pub struct LocalHost {
    pub state_dir: StateDir,
    pub host: HostFile,
    pub tls: Tls,
    pub connections: Pool<Peer>,
    pub drivers: Drivers,
    pub core: Core,
    /// Only a control host has a store.
    pub records: Option<Arc<Records>>,
    /// Where the program is installed.
    pub program: PathBuf,
    /// Whatever changes the state folder holds this lock.
    pub reconfiguring: tokio::sync::Mutex<()>,
    /// The control host that an agent asks first, as an index into the roster.
    pub preferred: AtomicUsize,
}

impl LocalHost {
    /// The instance as this host's drivers know it, also if its service has been renamed.
    pub async fn instance_on_host(
        &self,
        service: &ServiceName,
        number: u32,
    ) -> Result<InstanceId, Error> {
        let service = service.clone();
        self.core.query(move |node, _| node.roster().name_on_hosts(&service).instance(number)).await
    }

    pub fn votes(&self) -> bool {
        self.host.role.votes()
    }
}
