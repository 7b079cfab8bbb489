//! What a person needs to see when a test has failed.

use crate::{Lab, shell};

pub(crate) fn print(lab: &Lab) {
    for host in &lab.hosts {
        let power = match (host.is_on(), host.is_running()) {
            (false, _) => "off",
            (true, false) => "frozen",
            (true, true) => "on",
        };
        let name = &host.name;
        let boots = host.boots();
        let requests = lab.power.off_requests(host);
        eprintln!("\n===== {name}: {power}, boot {boots}, plugs asked to switch off {requests:?}");
        // Through the lab's view of its disk, which also works when it is off.
        let disk = host.disk();
        let logs = match host.machine() {
            Some(_) => format!("tail -n 30 {}.console", disk.display()),
            None => format!(
                "find {}/var/{{log,lib/drover/log}} -type f ! -name '*.times' -exec tail -vn 150 {{}} +",
                disk.display()
            ),
        };
        eprintln!("{}", shell::try_run(&[], &logs).stdout);
        if host.machine().is_some() {
            eprintln!("{}", host.try_run("journalctl --no-pager --lines 600"));
        }
        if host.try_run("test -d /var/lib/drover").succeeded() {
            for command in ["status", "events", "attribute ls"] {
                eprintln!("{}", host.try_run(&format!("timeout 10 drover {command}")));
            }
        }
    }
}
