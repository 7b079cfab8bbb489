//! A host's BMC: OpenIPMI's simulator, wired to the host's plug on the power strip.
//!
//! Addresses and credentials are those of `examples/postgres.yaml`.

use std::fs;
use std::net::Ipv4Addr;

use crate::sandbox::FOLDER;
use crate::{Host, Link, run, wait_until};

const CONTROLLER: &str = "\
mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
mc_enable 0x20
";

pub struct Bmc {
    pub address: Ipv4Addr,
}

impl Bmc {
    /// It runs outside the host, so it answers while that is off, until the lab ends.
    pub fn start(host: &Host) -> Self {
        let name = &host.name;
        let address = Ipv4Addr::new(192, 0, 2, 10 + host.number);
        let settings = format!(
            r#"name "{name}"
set_working_mc 0x20
startlan 1
  addr {address} 623
  priv_limit admin
  allowed_auths_admin md5
  guid {guid:032x}
endlan
chassis_control "{FOLDER}/bin/chassis {name}"
user 2 true "admin" "change-me" admin 10 md5
"#,
            guid = host.number,
        );
        let folder = format!("{FOLDER}/bmc-{name}");
        fs::create_dir(&folder).expect("a host has one BMC");
        for (file, text) in [("lan.conf", settings.as_str()), ("commands", CONTROLLER)] {
            fs::write(format!("{folder}/{file}"), text).expect("the folder should be writable");
        }
        run(&format!(
            "ip address add {address}/24 dev {}
             cd {folder}
             setsid --fork ipmi_sim -n -c lan.conf -f commands -s . >log 2>&1",
            Link::First.switch()
        ));
        wait_until("ipmi_sim listens", || !run(&format!("ss -Hlun src {address}:623")).is_empty());
        Self { address }
    }
}
