//! The Secret that holds a cluster's keys.
//!
//! Invariant: Drover makes no key of Ceph's itself, as releases differ in the ciphers that they take.

use drover_model::Spec;

use crate::admin::keyring;
use crate::errors::{Result, failed};
use crate::state::secret;

pub const ADMIN: &str = "client.admin";
/// The keys of the Secret, each with the variable in which a task gets its value.
pub const VARIABLES: [(&str, &str); 5] = [
    ("admin", "CEPH_ADMIN"),
    ("founding", "CEPH_FOUNDING"),
    ("helper", "CEPH_HELPER"),
    ("token", "CEPH_TOKEN"),
    ("options", "CEPH_OPTIONS"),
];
/// The helper may look, set and clear `noout`, and make a mgr step down.
pub const HELPER_CAPS: [(&str, &str); 2] = [
    (
        "mon",
        concat!(
            r#"allow r, allow command "mgr fail", "#,
            r#"allow command "osd set-group" with flags=noout, "#,
            r#"allow command "osd unset-group" with flags=noout"#
        ),
    ),
    ("mgr", "allow r"),
];

/// The keyrings are empty until a task has filled them in.
#[derive(Default)]
pub struct Keys {
    pub admin: String,
    /// The keyring with which a mon's store is made.
    pub founding: String,
    pub helper: String,
    /// By this the gateway knows a mgr's module.
    pub token: String,
    /// The cluster's first options, which may have passwords among them.
    pub options: String,
}

impl Keys {
    /// Those that this task was given.
    pub fn given() -> Result<Self> {
        let [admin, founding, helper, token, options] = VARIABLES.map(|(key, name)| {
            std::env::var(name).map_err(|_| failed(format!("this step lacks the secret `{key}`")))
        });
        Ok(Self {
            admin: admin?,
            founding: founding?,
            helper: helper?,
            token: token?,
            options: options?,
        })
    }

    pub fn set_founders(&mut self, admin_key: &str, mon_key: &str) {
        let caps = ["mon", "osd", "mds", "mgr"].map(|service| (service, "allow *"));
        self.admin = keyring(ADMIN, admin_key, &caps);
        self.founding = keyring("mon.", mon_key, &[("mon", "allow *")]) + &self.admin;
    }

    pub fn as_spec(&self) -> Result<Spec> {
        let values = [&self.admin, &self.founding, &self.helper, &self.token, &self.options];
        let data = VARIABLES.iter().zip(values).map(|((key, _), value)| (*key, value.as_str()));
        secret("cluster", &data.collect::<Vec<_>>())
    }
}
