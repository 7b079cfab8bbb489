//! `drover doctor`: prints what the daemon finds would hurt in a failure.

use drover_api::{Call, DOCTOR};
use drover_model::{Diagnosis, DoctorFinding, Error, printable, word};

use crate::out::{BAD, Failure};
use crate::{Session, place};

pub async fn doctor(session: &Session) -> Result<(), Failure> {
    let diagnosis = diagnose(session).await?;
    let line = |DoctorFinding { check, problem, remedy }: &DoctorFinding| {
        let check = word(check);
        let problem = printable(problem);
        let remedy = printable(remedy);
        format!("{BAD}{check}:{BAD:#} {problem}\n  remedy: {remedy}\n")
    };
    place::answer(session, diagnosis.sound, &diagnosis, || {
        if diagnosis.sound {
            "Nothing was found that would hurt in a failure.\n".to_owned()
        } else {
            diagnosis.findings.iter().map(line).collect()
        }
    })
}

pub async fn diagnose(session: &Session) -> Result<Diagnosis, Error> {
    session.client.call(&Call::get(DOCTOR, &())).await
}
