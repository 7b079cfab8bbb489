//! Random faults on real daemons and real etcd, judged from what the services and devices saw.
//!
//! Each episode strikes a whole cluster with one or two faults, makes a change meanwhile, mends
//! the faults and waits until the cluster is whole again. The seed fixes the kinds of fault and
//! their timing, but not Drover's response, so a run does not replay exactly.

mod changes;
mod dice;
mod fault;
mod journal;
mod stalls;
mod tally;

use std::collections::BTreeMap;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::sandbox::FOLDER;
use crate::{Cluster, Database, FAIL_AFTER, Host, Lab, Postgres, Status};
use dice::Dice;
use fault::Fault;
use stalls::Stalls;
pub use tally::Tally;

pub const HOSTS: u8 = 5;
const DATABASE: &str = "db";
const SCRIBES: [&str; 2] = ["left", "right"];
const SERVICES: [&str; 3] = [DATABASE, SCRIBES[0], SCRIBES[1]];
/// Far more than a recovery takes, so that only a cluster that is stuck misses it.
const RECOVERY: Duration = Duration::from_secs(90);
/// Longer than `retry_after`, `hold_for` and the pause between attempts to fence.
const QUIET: Duration = Duration::from_secs(8);

/// Each service's host.
type Holders = BTreeMap<&'static str, String>;
/// The error is a violation.
type Verdict<T = ()> = Result<T, String>;

/// Strikes faults for `span`, and prints each as it goes.
pub fn run(lab: &Lab, seed: u64, span: Duration) -> Tally {
    let cluster = Cluster::form(lab);
    cluster.apply("kind: Cluster\nretry_after: 3s\nhold_for: 5s");
    cluster.fence_with_power_strip();
    let spec = Postgres::service().replace("interval: 10s", "interval: 2s");
    let database = Database::start(lab, &cluster, &spec);
    cluster.apply(&SCRIBES.map(journal::spec).join("\n---\n"));

    let dice = Dice(seed);
    let stalls = Stalls::watch();
    let began = Instant::now();
    let mut campaign = Campaign { lab, database, dice, stalls, began, tally: Tally::default() };
    let violation = campaign.run(span).err().map(|violation| {
        for host in &lab.hosts {
            host.try_run("(drover status; drover events) >/var/log/drover-story.log 2>&1");
        }
        format!("{violation}\nThe hosts' logs stay in {FOLDER} until the next lab.")
    });
    let writes = campaign.database.ledger.commits();
    let stalls = campaign.stalls.count();
    Tally { writes, stalls, violation, ..campaign.tally }
}

struct Campaign<'lab> {
    lab: &'lab Lab,
    database: Database,
    dice: Dice,
    stalls: Stalls,
    began: Instant,
    tally: Tally,
}

impl<'lab> Campaign<'lab> {
    fn run(&mut self, span: Duration) -> Verdict {
        let mut holders = self.wait_until_whole()?;
        for number in 1.. {
            holders = self.episode(number, &holders)?;
            if self.began.elapsed() >= span {
                break;
            }
        }
        self.check_nothing_moves()?;
        self.check_no_overlap()?;
        none("acknowledged rows were lost", &self.database.ledger.lost_rows())?;
        let lost = changes::lost(&self.lab.hosts[0], &self.tally.changes);
        none("acknowledged changes were lost", &lost)
    }

    fn episode(&mut self, number: usize, before: &Holders) -> Verdict<Holders> {
        let lab = self.lab;
        let stalls = self.stalls.count();
        let marks = |host: &Host| (host.boots(), lab.power.off_requests(host).len());
        let marked: Vec<_> = lab.hosts.iter().map(|host| (host, marks(host))).collect();

        let faults = self.strike_and_mend(number, before);
        // A status taken sooner could miss a fence that these faults have yet to cause.
        sleep(FAIL_AFTER * 3 / 2);
        let after = self.wait_until_whole();
        self.check_no_overlap()?;
        let after = after?;

        for (host, (boots, off_requests)) in marked {
            if host.boots() > boots {
                let left = |text: &&&str| before[*text] == host.name && after[*text] != host.name;
                self.tally.takeovers += SERVICES.iter().filter(left).count();
            }
            if marks(host).1 > off_requests && !faults.iter().any(|fault| fault.may_silence(host)) {
                self.unless_stalled(stalls, format!("{} was fenced without cause", host.name))?;
            }
        }
        Ok(after)
    }

    fn strike_and_mend(&mut self, number: usize, holders: &Holders) -> Vec<Fault<'lab>> {
        let lab = self.lab;
        let began = self.began;
        let dice = &mut self.dice;
        let [first, second] = [(); 2].map(|()| Fault::draw(dice, lab, holders));
        let overlaps = dice.pick(&[true, true, false]) && !second.orphans_with(&first);
        let faults: Vec<_> = [first].into_iter().chain(overlaps.then_some(second)).collect();
        // Some faults end just before Drover acts, some as it acts, and some after.
        let pauses = [dice.up_to(FAIL_AFTER * 3 / 2), FAIL_AFTER / 2 + dice.up_to(FAIL_AFTER * 4)];
        let operator = &lab.hosts[dice.below(lab.hosts.len())];

        // In threads, because a command may hang until the faults are mended.
        thread::scope(|scope| {
            let change = scope.spawn(|| changes::apply(operator, number));
            let mut strikes = Vec::new();
            for fault in &faults {
                println!("{:>7.1}s  episode {number}: {fault}", began.elapsed().as_secs_f64());
                strikes.push(scope.spawn(|| fault.strike(lab)));
                sleep(pauses[0]);
            }
            sleep(pauses[1]);
            faults.iter().for_each(|fault| fault.mend(lab));
            for (fault, strike) in faults.iter().zip(strikes) {
                if strike.join().expect("the fault should strike") {
                    *self.tally.faults.entry(fault.kind).or_default() += 1;
                }
                // Again, as on a slow machine the strike may have come after the first mending.
                fault.mend(lab);
            }
            if change.join().expect("the command should run") {
                self.tally.changes.push(number);
            }
        });
        faults
    }

    /// Whole: every host says that everything is up, and every service is seen to write.
    fn wait_until_whole(&self) -> Verdict<Holders> {
        let progress = || {
            let [left, right] = SCRIBES.map(journal::size);
            [left, right, self.database.ledger.commits() as u64]
        };
        let began = Instant::now();
        while began.elapsed() < RECOVERY {
            let before = progress();
            sleep(FAIL_AFTER / 4);
            let holders = self.agreed_holders();
            let all_write = progress().iter().zip(before).all(|(now, then)| *now > then);
            if let Some(holders) = holders.filter(|_| all_write) {
                return Ok(holders);
            }
        }
        let status = self.lab.hosts[0].try_run("drover status");
        Err(format!("not whole {RECOVERY:?} after the faults ended\n{status}"))
    }

    fn agreed_holders(&self) -> Option<Holders> {
        let hosts = &self.lab.hosts;
        let mut views = hosts.iter().map(|host| -> Option<Holders> {
            let status = Status::on(host).filter(Status::is_current)?;
            hosts.iter().all(|host| status.host_is(host, "up")).then_some(())?;
            SERVICES
                .iter()
                .map(|service| Some((*service, status.host_of(service)?.to_owned())))
                .collect()
        });
        let first = views.next()??;
        views.all(|view| view.as_ref() == Some(&first)).then_some(first)
    }

    fn check_no_overlap(&self) -> Verdict {
        SCRIBES.into_iter().try_for_each(|service| journal::copies(service).map(drop))?;
        none("two hosts held the same thing at once", &self.database.overlap.overlaps())
    }

    fn check_nothing_moves(&mut self) -> Verdict {
        let lab = self.lab;
        let state = || {
            let fences: Vec<_> =
                lab.hosts.iter().map(|host| lab.power.off_requests(host).len()).collect();
            let copies = SCRIBES.map(journal::copies);
            let server = Postgres::identity();
            format!("fences {fences:?}, copies {copies:?}, server {server}")
        };
        let stalls = self.stalls.count();
        let before = state();
        sleep(QUIET);
        self.wait_until_whole()?;
        let after = state();
        if after == before {
            return Ok(());
        }
        self.unless_stalled(stalls, format!("it did not rest: from {before} to {after}"))
    }

    fn unless_stalled(&mut self, stalls_before: usize, violation: String) -> Verdict {
        if self.stalls.count() == stalls_before {
            return Err(violation);
        }
        println!("excused, as the machine stalled: {violation}");
        self.tally.excused += 1;
        Ok(())
    }
}

fn none(what: &str, found: &[impl std::fmt::Debug]) -> Verdict {
    if found.is_empty() { Ok(()) } else { Err(format!("{what}: {found:?}")) }
}
