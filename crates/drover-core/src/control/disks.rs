//! What the cluster knows of disks. Each host looks at its own, and has the last word on them.

use drover_model::*;

use super::inspect::Inspector;
use super::plan::{Plan, find_host};
use super::world::World;

const LONGEST_ID: usize = 400;

pub fn plan(world: World<'_>, host: &HostName, task: &DiskTask) -> Result<Plan, Error> {
    find_host(world, host)?;
    let id = task.id();
    let is_retired = || world.disk_marks().any(|marked| marked == (host, DiskMark::Retired, id));
    let why = match task {
        _ if !(1..=LONGEST_ID).contains(&id.len()) || id.contains(char::is_control) => {
            "that is no disk's id".to_owned()
        }
        DiskTask::Release { .. } if !is_retired() => format!("{id} is not retired on {host}"),
        _ => {
            let step = Step::Upkeep { host: host.clone(), task: Upkeep::Disk(task.clone()) };
            return Ok(Plan {
                subject: format!("{host} {id}"),
                steps: vec![step],
                ..Plan::default()
            });
        }
    };
    Err(ErrorKind::BadInput.because(why).or_see("drover disk ls"))
}

impl<'a> World<'a> {
    fn disk_marks(self) -> impl Iterator<Item = (&'a HostName, DiskMark, &'a str)> {
        self.view.slates.iter().flat_map(|(host, slate)| {
            DiskMark::all_in(&slate.attributes).map(move |(mark, id)| (host, mark, id))
        })
    }
}

impl Inspector<'_> {
    pub fn disk_rules(&self, host: &HostName) -> DiskRules {
        let mut rules = self.specs().disk_rules(host);
        for (on, mark, id) in self.world.disk_marks() {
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
        self.world.disk_marks().filter_map(|(host, mark, id)| {
            let DiskMark::Lit(light) = mark else { return None };
            let light = word(&light);
            Some(format!(
                "a disk's {light} light is on until `drover disk light {light} off {host} {id}`"
            ))
        })
    }
}
