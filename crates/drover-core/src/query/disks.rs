//! Says which disks a host may use, and which lights are on.

use drover_model::{DiskMark, DiskRules, HostName, word};

use super::inspector::Inspector;

impl Inspector<'_> {
    pub fn disk_rules(&self, host: &HostName) -> DiskRules {
        let mut rules = self.specs().disk_rules(host);
        for (on, mark, id) in self.snapshot.disk_marks() {
            match mark {
                // A WWN is the same disk anywhere. Virtual machines repeat their serial numbers.
                DiskMark::Retired if on == host || id.starts_with("wwn-") => {
                    rules.retired.insert(id.to_owned(), on.clone());
                }
                DiskMark::Lit(light) if on == host => rules.lights.push((id.to_owned(), light)),
                _ => {}
            }
        }
        rules
    }

    pub(super) fn lit_disks(&self) -> impl Iterator<Item = String> {
        self.snapshot.disk_marks().filter_map(|(host, mark, id)| {
            let DiskMark::Lit(light) = mark else { return None };
            let light = word(&light);
            Some(format!(
                "a disk's {light} light is on until `drover disk light {light} off {host} {id}`"
            ))
        })
    }
}
