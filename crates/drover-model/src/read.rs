//! Reads spec files: either every spec in them, or everything that is wrong with them.
//!
//! A file is decoded and split into documents. Each is parsed into a tree, given its variables,
//! conformed to its kind, deserialized, and validated.
//!
//! Only one spec's tree exists at a time. `conform` follows the schema derived from the spec
//! types, so a new key or kind needs no code here. No input causes a panic.

mod conform;
mod decode;
mod diagnostic;
mod document;
mod file;
mod foreign;
pub(crate) mod json;
mod kind;
mod outline;
mod shape;
pub(crate) mod tree;
mod variables;
mod yaml;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

pub use self::diagnostic::{Diagnostic, Excerpt};
use self::file::File;
pub use self::foreign::{Dialect, Foreign};
use self::outline::Outline;
use self::tree::{Budget, MAX_PROBLEMS, Node, Position, Problem};
use self::variables::{Filler, has_variables};
pub use self::variables::{Variables, escape_variables};
use crate::validate::cycles;
use crate::{Spec, SpecId, ValidationError};

pub const MAX_FILE_BYTES: usize = 64 << 20;
const MAX_DIAGNOSTICS: usize = 100;

/// The content of one file, and what to call it in messages.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub bytes: Vec<u8>,
}

/// Specs that are each valid on their own, and where they were written.
#[derive(Default)]
pub struct Loaded {
    /// In the order of the files.
    pub specs: Vec<Spec>,
    files: Vec<File>,
    origins: HashMap<SpecId, Origin>,
}

struct Origin {
    file: usize,
    outline: Outline,
}

/// Reads all the sources as one set. References to specs outside it are not errors here:
/// [`crate::Specs::validation_errors`] checks them, together with the rest of the cluster.
pub fn load(sources: &[Source]) -> Result<Loaded, Vec<Diagnostic>> {
    read(sources, Some(&Variables::default()), None)
}

/// Like [`load`], but fills in these variables, and hands each document of another tool to `dialect`.
pub fn load_with(
    sources: &[Source],
    variables: &Variables,
    dialect: &mut dyn Dialect,
) -> Result<Loaded, Vec<Diagnostic>> {
    read(sources, Some(variables), Some(dialect))
}

/// Reads another tool's own files, in which nothing is a variable of Drover's.
pub fn load_foreign(
    sources: &[Source],
    dialect: &mut dyn Dialect,
) -> Result<Loaded, Vec<Diagnostic>> {
    read(sources, None, Some(dialect))
}

fn read(
    sources: &[Source],
    variables: Option<&Variables>,
    dialect: Option<&mut dyn Dialect>,
) -> Result<Loaded, Vec<Diagnostic>> {
    let mut reader = Reader { dialect, ..Reader::default() };
    sources.iter().for_each(|source| reader.read_file(source, variables));
    reader.find_cycles();
    reader.finish()
}

impl Loaded {
    /// Locates a validation error in its file, if its spec was loaded from these sources.
    pub fn locate(&self, validation_error: &ValidationError) -> Option<Diagnostic> {
        let origin = self.origins.get(&validation_error.spec)?;
        Some(self.files[origin.file].diagnose(&origin.outline.place(validation_error)))
    }
}

/// Leaves out the files' text, which may hold secrets.
impl std::fmt::Debug for Loaded {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Loaded").field("specs", &self.specs).finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Reader<'a> {
    dialect: Option<&'a mut dyn Dialect>,
    loaded: Loaded,
    /// The first problems, each with the number of its file.
    problems: Vec<(usize, Problem)>,
    /// The file and position of the first problem that is not listed, and the count of such
    /// problems.
    unlisted: Option<(usize, Position, usize)>,
}

impl Reader<'_> {
    fn report(&mut self, file: usize, problem: Problem) {
        if self.problems.len() < MAX_DIAGNOSTICS {
            self.problems.push((file, problem));
        } else {
            self.unlisted.get_or_insert((file, problem.at, 0)).2 += 1;
        }
    }

    fn has_given_up(&self) -> bool {
        self.unlisted.is_some_and(|(.., count)| MAX_DIAGNOSTICS + count >= MAX_PROBLEMS)
    }

    fn read_file(&mut self, source: &Source, variables: Option<&Variables>) {
        let file = self.loaded.files.len();
        self.loaded.files.push(File::new(&source.name));
        let text = match decode::decode(&source.bytes) {
            Ok(text) => text,
            Err(problem) => return self.report(file, problem),
        };
        let mut budget = Budget::default();
        let mut filler = variables.map(Filler::new);
        for document in document::split(&text) {
            if self.has_given_up() {
                break;
            } else if document.may_hold_secret {
                self.loaded.files[file].hide(document.lines.clone());
            }
            document.parse(&mut budget, &mut |tree| {
                match tree {
                    Ok(tree)
                        if let Some(filler) = filler.as_mut().filter(|_| has_variables(&tree)) =>
                    {
                        match filler.spec(&tree) {
                            Ok(tree) => self.read_spec(file, &tree),
                            Err(all) => {
                                all.into_iter().for_each(|problem| self.report(file, problem))
                            }
                        }
                    }
                    Ok(tree) => self.read_spec(file, &tree),
                    Err(problem) => self.report(file, problem),
                }
                !self.has_given_up()
            });
        }
        self.loaded.files[file].text = text;
    }

    fn read_spec(&mut self, file: usize, tree: &Node) {
        let name = &self.loaded.files[file].name;
        if let Some(problems) =
            self.dialect.as_mut().and_then(|dialect| foreign::read(*dialect, name, tree))
        {
            return problems.into_iter().for_each(|problem| self.report(file, problem));
        }
        let (spec, mut findings) = kind::read(tree);
        std::mem::take(&mut findings.problems)
            .into_iter()
            .for_each(|problem| self.report(file, problem));
        let Some(spec) = spec else { return };
        let validation_errors = spec.validation_errors();
        for validation_error in validation_errors
            .iter()
            .filter(|validation_error| !findings.made_up(&validation_error.path))
        {
            self.report(file, findings.outline.place(validation_error));
        }
        // A spec that is refused as a whole may be huge, so it is not kept.
        let is_whole =
            validation_errors.iter().all(|validation_error| !validation_error.path.is_empty());
        if is_whole && !findings.made_up(&["name"]) && !findings.made_up(&["namespace"]) {
            self.keep(spec, Origin { file, outline: findings.outline });
        }
    }

    fn keep(&mut self, spec: Spec, origin: Origin) {
        match self.loaded.origins.entry(spec.id()) {
            Entry::Vacant(slot) => {
                slot.insert(origin);
                self.loaded.specs.push(spec);
            }
            Entry::Occupied(first) => {
                let file = &self.loaded.files[first.get().file].name;
                let line = first.get().outline.find(&["name"]).line;
                let problem = Problem::new(
                    origin.outline.find(&["name"]),
                    format!("{} is defined twice", first.key()),
                    format!("the first is at {file}:{line}; keep one"),
                );
                self.report(origin.file, problem);
            }
        }
    }

    fn find_cycles(&mut self) {
        let services = self.loaded.specs.iter().filter_map(|spec| match spec {
            Spec::Service(service) => Some(service),
            _ => None,
        });
        let groups = self
            .loaded
            .specs
            .iter()
            .filter_map(|spec| if let Spec::Group(group) = spec { Some(group) } else { None });
        for validation_error in cycles(services, groups) {
            if let Some(origin) = self.loaded.origins.get(&validation_error.spec) {
                self.report(origin.file, origin.outline.place(&validation_error));
            }
        }
    }

    fn finish(mut self) -> Result<Loaded, Vec<Diagnostic>> {
        if self.problems.is_empty() {
            return Ok(self.loaded);
        }
        // A mistake under an anchor is met once for each alias.
        self.problems.sort();
        self.problems.dedup();
        if let Some((file, at, count)) = self.unlisted {
            let least = if self.has_given_up() { "at least " } else { "" };
            let message = format!("not listed: {least}{count} more, the first of them here");
            self.problems.push((file, Problem::new(at, message, "fix the errors above first")));
        }
        let files = &self.loaded.files;
        Err(self.problems.iter().map(|(file, problem)| files[*file].diagnose(problem)).collect())
    }
}

impl Source {
    /// Decodes the file, with `\n` for each line end. An error gives its line, cause and remedy.
    pub fn text(&self) -> Result<String, (usize, String, String)> {
        decode::decode(&self.bytes)
            .map_err(|problem| (problem.at.line as usize, problem.message, problem.help))
    }
}
