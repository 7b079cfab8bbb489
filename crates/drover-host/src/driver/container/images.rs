//! What an engine knows of images, for upgrades.
//!
//! Invariant: asking leaves each of the host's tags where it was. A spec that says `:latest` would
//! otherwise change version at its next restart, and have nothing to roll back to.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use drover_model::{Engine, Failure, InstanceId, ResourceName, Secrets};
use serde::Deserialize;

use super::engine::{self, client};
use super::reference::Reference;
use crate::clock::Deadline;
use crate::failure::OrFail;
use crate::os::child::Run;
use crate::os::launch::{Setup, detached_cgroup};
use crate::os::output::Capture;
use crate::os::worker;
use crate::resource::Site;

const TIME_TO_RESTORE: Duration = Duration::from_secs(30);

/// An engine, and the time by which it must have answered.
#[derive(Clone, Copy)]
pub struct Images {
    engine: Engine,
    deadline: Deadline,
}

pub struct Pulled {
    pub id: String,
    /// The digest by which its repository knows it.
    pub digest: Option<String>,
    /// No registry has it.
    pub is_local: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Stored {
    id: String,
    repo_tags: Option<Vec<String>>,
    repo_digests: Option<Vec<String>>,
}

impl Stored {
    fn tags(&self) -> impl Iterator<Item = &String> {
        self.repo_tags.iter().flatten()
    }

    fn digests(&self, asked: Reference) -> impl Iterator<Item = &String> {
        self.repo_digests.iter().flatten().filter(move |text| Reference::of(text).completes(asked))
    }

    /// Podman files such images under `localhost/`, and docker gives them no digest.
    fn is_local(&self, asked: Reference) -> bool {
        self.digests(asked).all(|digest| digest.starts_with("localhost/"))
    }

    fn pulled(&self, name: Option<&str>, is_local: bool) -> Pulled {
        let digest = name.and_then(|name| Reference::of(name).digest).map(str::to_owned);
        Pulled { id: bare(&self.id), digest, is_local }
    }
}

fn bare(id: &str) -> String {
    id.trim_start_matches("sha256:").to_owned()
}

impl Images {
    pub fn new(engine: Option<Engine>, limit: Duration) -> Self {
        Self { engine: engine::chosen(engine), deadline: Deadline::after(limit) }
    }

    /// Fetches what the name now stands for.
    pub async fn pull(self, image: String) -> Result<Pulled, Failure> {
        worker::run(self.deadline, move || self.resolve(&image)).await
    }

    /// The image id of a resource's container if that runs, and the id that `image` has here.
    pub async fn running(
        self,
        site: &Site,
        instance: &InstanceId,
        resource: &ResourceName,
        image: String,
    ) -> Result<(Option<String>, Option<String>), Failure> {
        let name = engine::name_at(site, instance, resource);
        let work = move || {
            let filter = format!("--filter=label={}", engine::label(&name));
            if self.ask(&["ps", "--quiet", &filter])?.is_empty() {
                return Ok((None, None));
            }
            let id = self.ask(&["container", "inspect", "--format={{.Image}}", "--", &name])?;
            Ok((Some(bare(&id)), self.stored(&image).ok().map(|stored| bare(&stored.id))))
        };
        worker::run(self.deadline, work).await
    }

    pub async fn local_tags(self, repository: String) -> Result<BTreeSet<String>, Failure> {
        let work = move || {
            let all = self.ask(&["images", "--format={{.Repository}}:{{.Tag}}"])?;
            let ours = all.lines().map(Reference::of);
            let ours = ours.filter(|reference| reference.completes(Reference::of(&repository)));
            Ok(ours
                .filter_map(|reference| reference.tag)
                .filter(|text| *text != "<none>")
                .map(Into::into)
                .collect())
        };
        worker::run(self.deadline, work).await
    }

    pub async fn registry_tags(self, repository: String) -> Result<BTreeSet<String>, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Found {
            tags: Vec<String>,
        }
        if repository.starts_with("localhost/") {
            return Ok(BTreeSet::new());
        } else if self.engine == Engine::Docker {
            return Err(Failure::new("docker cannot list a registry's tags"));
        }
        let work = move || {
            let search = ["search", "--list-tags", "--limit=100000", "--format=json", "--"];
            let found = self.ask(&[&search[..], &[&repository]].concat())?;
            let found: Vec<Found> = serde_json::from_str(&found).or_cannot("read the tags")?;
            Ok(found.into_iter().flat_map(|found| found.tags).collect())
        };
        worker::run(self.deadline, work).await
    }

    fn resolve(self, image: &str) -> Result<Pulled, Failure> {
        // Another pull would take a tag that is about to be put back for the host's own.
        static PULLING: Mutex<()> = Mutex::new(());
        let asked = Reference::of(image);
        if asked.digest.is_some() {
            let stored = self.stored(image).or_else(|_| self.fetch(image))?;
            return Ok(stored.pulled(Some(image), stored.is_local(asked)));
        }
        let local =
            |stored: &Stored| stored.pulled(stored.digests(asked).next().map(String::as_str), true);
        if image.starts_with("localhost/") {
            return Ok(local(&self.stored(image)?));
        }
        let _alone = PULLING.lock().unwrap_or_else(PoisonError::into_inner);
        let before = self.stored(image).ok();
        let after = match (self.fetch(image), &before) {
            (Err(_), Some(before)) if before.is_local(asked) => return Ok(local(before)),
            // A registry's image is not taken from here instead, as that could be an older one.
            (after, _) => after?,
        };
        if let Some(before) = before.filter(|stored| stored.id != after.id) {
            let patient = Self { deadline: Deadline::after(TIME_TO_RESTORE), ..self };
            for tag in before.tags().filter(|tag| after.tags().any(|other| other == *tag)) {
                patient.ask(&["tag", "--", &before.id, tag])?;
            }
        }
        // Podman also lists digests that the registry never had, as of an image that was built here.
        let served = after.digests(asked).find(|digest| self.fetch(digest).is_ok());
        Ok(after.pulled(served.map(String::as_str), false))
    }

    fn fetch(self, image: &str) -> Result<Stored, Failure> {
        self.ask(&["pull", "--quiet", "--", image])?;
        self.stored(image)
    }

    fn stored(self, image: &str) -> Result<Stored, Failure> {
        let text = self.ask(&["image", "inspect", "--", image])?;
        let [stored] = serde_json::from_str(&text).or_cannot("read the engine's answer")?;
        Ok(stored)
    }

    fn ask(self, words: &[&str]) -> Result<String, Failure> {
        let (name, command) = client(self.engine.program(), words);
        let setup = Setup { cgroup: detached_cgroup(), ..Setup::default() };
        let run = Run { name, command, setup, capture: Capture::in_memory()? };
        let finished = run.until(self.deadline, || false).success(&Secrets::new())?;
        Ok(finished.stdout().trim().to_owned())
    }
}
