//! `host check`, `prepare` and `facts`: on this host, through the daemons, or over SSH.

use std::fmt;
use std::net::Ipv4Addr;
use std::rc::Rc;

use drover_api::{Call, HOST_CHECKUP, HOST_FACTS, HostQuery, STATUS};
use drover_daemon::StateDir;
use drover_host::ssh::Destination;
use drover_model::{
    CheckGrade, CheckTopic, Checkup, CheckupResult, Error, ErrorKind, HostFacts, HostFinding,
    HostName, HostNames, HostNeeds, Role, Status, listed, printable, word,
};
use jiff::Timestamp;

use super::reach::{Reach, conclude, each, sockets};
use super::remote_helper::Introduction;
use crate::Session;
use crate::args::{Checking, Subjects};
use crate::out::{BAD, BUSY, FAINT, GOOD, cell, styled, table};

#[derive(Clone)]
enum Subject {
    /// This host, when no daemon answers on it.
    Here,
    Member(HostName),
    Login(Destination),
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Here => out.write_str(&printable(&drover_host::summary().hostname)),
            Self::Member(name) => name.fmt(out),
            Self::Login(login) => login.fmt(out),
        }
    }
}

struct Checker {
    reach: Reach,
    state_dir: StateDir,
    role: Option<Role>,
    port: u16,
    prepare: Vec<CheckTopic>,
    dry_run: bool,
}

async fn subjects(
    session: &Session,
    state_dir: &StateDir,
    given: &Subjects,
) -> Result<Vec<Subject>, Error> {
    let status = session.client.call::<Status>(&Call::get(STATUS, &())).await;
    if given.all {
        session.warn_if(status.as_ref().is_ok_and(|status| status.stale));
    }
    let members =
        status.map(|status| Vec::from_iter(status.hosts.into_iter().map(|host| host.name)));
    if given.all {
        return Ok(members?.into_iter().map(Subject::Member).collect());
    } else if given.hosts.is_empty() {
        let own = members.and_then(|_| state_dir.host());
        return Ok(vec![
            own.map_or(Subject::Here, |host_file| Subject::Member(host_file.peer.name)),
        ]);
    }
    let subject = |text: &String| {
        if given.ssh || text.contains(['@', ':']) {
            return text
                .parse()
                .map(Subject::Login)
                .map_err(|text| ErrorKind::BadInput.because(text));
        }
        let members = members.as_ref().map_err(Error::clone)?;
        let member = HostNames::from_iter(members).find(text);
        member.cloned().map(Subject::Member).map_err(|error| error.or_see("drover host ls"))
    };
    given.hosts.iter().map(subject).collect()
}

pub async fn check_hosts(
    session: &Session,
    state_dir: &StateDir,
    Checking { role, port, subjects: given }: Checking,
    prepare: Vec<CheckTopic>,
    dry_run: bool,
) -> Result<(), Error> {
    let subjects = subjects(session, state_dir, &given).await?;
    let reach = Reach::new(&session.client, session.out, given.access).await?;
    let checker =
        Rc::new(Checker { reach, state_dir: state_dir.clone(), role, port, prepare, dry_run });
    let outcomes = each(&checker, subjects.clone(), Checker::check).await;
    let describe = |host: &str, result: &CheckupResult| {
        let packages = match (&result.packages[..], dry_run) {
            _ if checker.prepare.is_empty() => String::new(),
            ([], _) => " nothing to install".into(),
            (packages, true) => format!(" would install {}", listed(packages)),
            (packages, false) => format!(" installed {}", listed(packages)),
        };
        format!("{host}:{}\n{}", printable(&packages), findings(&result.findings))
    };
    // A preview succeeds if the real thing would.
    let is_to_be_mended = |host_finding: &HostFinding| {
        dry_run && host_finding.preparable && checker.prepare.contains(&host_finding.topic)
    };
    let is_fit = |result: &CheckupResult| {
        result.findings.iter().all(|host_finding| {
            host_finding.grade != CheckGrade::Fail || is_to_be_mended(host_finding)
        })
    };
    conclude(session.out, subjects.iter().map(Subject::to_string).zip(outcomes), is_fit, describe);
    Ok(())
}

pub async fn host_facts(
    session: &Session,
    state_dir: &StateDir,
    given: Subjects,
) -> Result<(), Error> {
    let subjects = subjects(session, state_dir, &given).await?;
    let reach = Rc::new(Reach::new(&session.client, session.out, given.access).await?);
    let outcomes = each(&reach, subjects.clone(), facts_of).await;
    conclude(session.out, subjects.iter().map(Subject::to_string).zip(outcomes), |_| true, facts);
    Ok(())
}

impl Checker {
    async fn check(&self, subject: Subject) -> Result<CheckupResult, Error> {
        let reach = &self.reach;
        if !self.prepare.is_empty() && !self.dry_run {
            reach.tell(&subject, "installing what it lacks");
        }
        match subject {
            Subject::Member(name) => {
                let through_the_daemons = async {
                    let checkup = self.checkup(reach.needs(name, self.role).await?);
                    reach.client.call(&Call::post(HOST_CHECKUP, &checkup)).await
                };
                reach.in_time(through_the_daemons).await
            }
            Subject::Here => {
                let anywhere = Some(Ipv4Addr::UNSPECIFIED.into());
                let checkup =
                    self.checkup_for(&Introduction::of(&self.state_dir)?, anywhere).await?;
                reach.in_time(drover_host::check_up(checkup)).await
            }
            Subject::Login(login) => {
                let visit = reach.visiting(&login, async |mut host| {
                    let checkup = self.checkup_for(&host.introduction, host.address).await?;
                    host.check_up(checkup).await
                });
                visit.await
            }
        }
    }

    async fn checkup_for(
        &self,
        host: &Introduction,
        address: Option<std::net::IpAddr>,
    ) -> Result<Checkup, Error> {
        let name = host.name()?;
        let role = self.role.or(host.joined.as_ref().map(|entry| entry.1));
        let mut needs = match self.reach.needs(name.clone(), role).await {
            Err(error) if error.kind == ErrorKind::Unavailable => {
                HostNeeds::new(name, role.unwrap_or(Role::Agent))
            }
            answer => answer?,
        };
        if host.joined.is_none() {
            needs.listen = sockets(&needs, address.as_slice(), self.port);
        }
        Ok(self.checkup(needs))
    }

    fn checkup(&self, needs: HostNeeds) -> Checkup {
        Checkup {
            needs,
            sent: Timestamp::now(),
            prepare: self.prepare.clone(),
            dry_run: self.dry_run,
        }
    }
}

async fn facts_of(reach: &Reach, subject: Subject) -> Result<HostFacts, Error> {
    match subject {
        Subject::Here => Ok(drover_host::summary()),
        Subject::Member(host) => {
            let call = Call::get(HOST_FACTS, &HostQuery { host });
            reach.in_time(reach.client.call(&call)).await
        }
        Subject::Login(login) => {
            reach.visiting(&login, async |visit| Ok(visit.introduction.facts)).await
        }
    }
}

pub fn findings(findings: &[HostFinding]) -> String {
    let lines = |HostFinding { topic, grade, text, remedy, .. }: &HostFinding| {
        let style = match grade {
            CheckGrade::Ok => GOOD,
            CheckGrade::Warn => BUSY,
            CheckGrade::Fail => BAD,
        };
        let grade = word(grade);
        let topic = word(topic);
        let line = format!("  {style}{grade:4}{style:#}  {topic:15}  {}\n", printable(text));
        if remedy.is_empty() {
            line
        } else {
            format!("{line}{:25}{FAINT}remedy:{FAINT:#} {}\n", "", printable(remedy))
        }
    };
    findings.iter().map(lines).collect()
}

fn facts(host: &str, facts: &HostFacts) -> String {
    let rows = [
        ("hostname", facts.hostname.clone()),
        ("system", format!("{}, Linux {} on {}", facts.os, facts.kernel, facts.arch)),
        ("machine", format!("{} {}", facts.vendor, facts.model).trim().to_owned()),
        ("processors", format!("{} {}", facts.cpus, facts.cpu_model)),
        ("memory", format!("{:.1} GiB", facts.memory_bytes as f64 / f64::from(1 << 30))),
        ("up for", format!("{}h {}m", facts.uptime_seconds / 3600, facts.uptime_seconds / 60 % 60)),
        ("systemd", if facts.systemd { "yes" } else { "no" }.to_owned()),
        ("drover", facts.version.clone()),
    ];
    let cards = facts.interfaces.iter().map(|(name, addresses)| (name.as_str(), listed(addresses)));
    let rows = rows.into_iter().chain(cards).filter(|(_, value)| !value.is_empty());
    let row = |(name, value)| [styled(format!("  {name}"), FAINT), cell(value)];
    table([&format!("{host}:"), ""], rows.map(row))
}
