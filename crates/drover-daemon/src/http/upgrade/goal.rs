//! Checks the goal of an upgrade, whose names go on to container engines.

use drover_api::UpgradeGoal;
use drover_host::Reference;
use drover_model::{Error, ErrorKind, Reimaging, ServiceName};

pub fn validate(goal: &UpgradeGoal) -> Result<(), Error> {
    match (&goal.image, &goal.version) {
        (Some(_), Some(_)) => {
            Err(ErrorKind::BadInput.because("give an image or a version, not both"))
        }
        (Some(image), None) => validate_image(image),
        (None, Some(tag)) if !is_tag(tag) => Err(ErrorKind::BadInput
            .because(format!("{tag:?} is not a version"))
            .help("write a tag like 1.27; a whole name goes to --image")),
        _ => Ok(()),
    }
}

pub fn validate_image(text: &str) -> Result<(), Error> {
    let Reference { repository, tag, digest } = Reference::of(text);
    let is_image = is_made_of(repository, "._-/:")
        && !repository.contains("//")
        && tag.is_none_or(is_tag)
        && digest.is_none_or(|digest| is_made_of(digest, ":") && digest.contains(':'));
    is_image.then_some(()).ok_or_else(|| {
        ErrorKind::BadInput
            .because(format!("{text:?} is not an image"))
            .help("write one like docker.io/library/nginx:1.27")
    })
}

fn is_tag(text: &str) -> bool {
    is_made_of(text, "._-") && text.len() <= 128
}

fn is_made_of(text: &str, marks: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || marks.contains(letter))
}

/// Whether pinning this goal could have given these services and images.
pub fn could_give(goal: &UpgradeGoal, pinned: &[Reimaging]) -> bool {
    let mut named: Vec<&ServiceName> = Vec::new();
    for service in &goal.services {
        if !named.contains(&service) {
            named.push(service);
        }
    }
    let is_target = |new: &String| match &goal.image {
        Some(image) => new == image || new.split_once('@').is_some_and(|(name, _)| name == image),
        None => Reference::of(new).tag == goal.version.as_deref(),
    };
    !pinned.is_empty()
        && (named.is_empty() || pinned.iter().map(|share| &share.service).eq(named))
        && pinned.iter().flat_map(|share| share.images.values()).all(is_target)
}
