//! An image's name, taken apart.

/// `repository[:tag][@digest]`
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reference<'a> {
    pub repository: &'a str,
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> Reference<'a> {
    pub fn of(text: &'a str) -> Self {
        let (name, digest) =
            text.split_once('@').map_or((text, None), |entry| (entry.0, Some(entry.1)));
        // A colon before a slash belongs to the registry's port.
        let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        Self {
            repository: tagged.map_or(name, |entry| entry.0),
            tag: tagged.map(|entry| entry.1),
            digest,
        }
    }

    /// Its repository, in one spelling: `nginx` and `docker.io/library/nginx` are the same.
    pub fn origin(self) -> &'a str {
        let short = self.repository.strip_prefix("docker.io/").unwrap_or(self.repository);
        short.strip_prefix("library/").unwrap_or(short)
    }

    /// Whether an engine may have completed `short` to this, by adding a registry.
    pub(super) fn completes(self, short: Reference) -> bool {
        let first = short.repository.split_once('/').map_or("", |entry| entry.0);
        let has_registry = first == "localhost" || first.contains(['.', ':']);
        let path = self.repository.split_once('/').map(|entry| entry.1);
        self.origin() == short.origin() || (!has_registry && path == Some(short.repository))
    }
}
