//! The file's sections and keywords, with their scopes and references.

use std::cell::Cell;

use drover_model::Error;

use crate::Draft;

const DEEPEST: usize = 10;
const LONGEST: usize = 64 << 10;

pub struct Keyword {
    pub line: usize,
    pub name: String,
    pub scope: Option<String>,
    pub value: String,
    /// Something in the specs has come of it, or it asks for what Drover does anyway.
    pub is_honoured: Cell<bool>,
}

pub struct Section {
    pub line: usize,
    pub name: String,
    pub keywords: Vec<Keyword>,
}

pub fn read(text: &str, draft: &Draft) -> Result<Vec<Section>, Error> {
    let mut all = Vec::<Section>::new();
    let mut indent = 0;
    let help = "an OpenSVC file has [sections] of `key = value`; `om PATH print config` prints one";
    for (line, whole) in (1..).zip(text.lines()) {
        let text = whole.trim();
        let depth = whole.len() - whole.trim_start().len();
        let last = all.last_mut().and_then(|section| section.keywords.last_mut());
        if text.is_empty() || text.starts_with(['#', ';']) {
            continue;
        } else if let Some(last) = last.filter(|_| depth > indent) {
            last.value = format!("{} {text}", last.value).trim().into();
        } else if let Some((name, _)) = text.strip_prefix('[').and_then(|text| text.split_once(']'))
        {
            let name = if name.eq_ignore_ascii_case("default") { "DEFAULT" } else { name.trim() };
            if all.iter().any(|section| section.name == name) {
                return Err(draft.fault(line, format!("[{name}] is there twice"), "merge the two"));
            }
            all.push(Section { line, name: name.into(), keywords: Vec::new() });
        } else {
            let ((key, value), section) = text
                .split_once('=')
                .zip(all.last_mut())
                .ok_or_else(|| draft.fault(line, "this is no keyword of a section", help))?;
            let (name, scope) = key
                .trim()
                .split_once('@')
                .map_or((key.trim(), None), |entry| (entry.0, Some(entry.1.to_lowercase())));
            section.keywords.push(Keyword {
                line,
                name: name.to_lowercase(),
                scope,
                value: without_comment(value).into(),
                is_honoured: false.into(),
            });
            indent = depth;
        }
    }
    if all.is_empty() { Err(draft.fault(1, "it has no section", help)) } else { Ok(all) }
}

/// A `#` after a space begins one, unless it is in quotes. A `;` may be a shell's.
fn without_comment(value: &str) -> &str {
    let is_bare = |before: &&str| {
        ['"', '\''].iter().all(|quote| before.matches(*quote).count().is_multiple_of(2))
    };
    let mut starts = value
        .match_indices('#')
        .map(|entry| &value[..entry.0])
        .filter(|text| text.ends_with([' ', '\t']));
    starts.find(is_bare).unwrap_or(value).trim()
}

/// The file as one node sees it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub sections: &'a [Section],
    pub namespace: &'a str,
    pub name: &'a str,
    pub given: &'a [(String, String)],
    /// With the scopes that apply there, the narrowest first.
    pub scopes: &'a [String],
    /// It is seen from inside the service's virtual machine, which runs the `encap` resources.
    pub is_inside: bool,
}

impl<'a> View<'a> {
    pub fn section(&self, name: &str) -> Option<&'a Section> {
        self.sections.iter().find(|section| section.name == name)
    }

    pub fn keyword(&self, section: &'a Section, name: &str) -> Option<&'a Keyword> {
        let scopes = self.scopes.iter().map(Some).chain([None]);
        scopes.into_iter().find_map(|scope| {
            section
                .keywords
                .iter()
                .rfind(|keyword| keyword.name == name && keyword.scope.as_ref() == scope)
        })
    }

    /// The value under the first of these names that it has, unless that is blank.
    pub fn peek(&self, section: &'a Section, names: &str) -> Option<String> {
        let keyword = names.split(' ').find_map(|part| self.keyword(section, part))?;
        Some(self.expand(section, &keyword.value, &mut 1000, 0)).filter(|text| !text.is_empty())
    }

    pub fn honour(&self, section: &'a Section, names: &str) {
        names
            .split(' ')
            .filter_map(|part| self.keyword(section, part))
            .for_each(|keyword| keyword.is_honoured.set(true));
    }

    pub fn take(&self, section: &'a Section, names: &str) -> Option<String> {
        self.honour(section, names);
        self.peek(section, names)
    }

    /// What is not known stays as it is written.
    fn expand(&self, section: &'a Section, text: &str, budget: &mut u32, depth: usize) -> String {
        let mut out = String::new();
        let mut rest = text;
        while let Some((before, (name, after))) =
            rest.split_once('{').and_then(|entry| Some((entry.0, entry.1.split_once('}')?)))
        {
            *budget = budget.saturating_sub(1);
            let is_open =
                depth < DEEPEST && *budget > 0 && out.len() < LONGEST && !before.ends_with('$');
            out += before;
            out += &is_open
                .then(|| self.reference(section, name, budget, depth))
                .flatten()
                .unwrap_or(format!("{{{name}}}"));
            rest = after;
        }
        out + rest
    }

    fn reference(
        &self,
        section: &'a Section,
        name: &str,
        budget: &mut u32,
        depth: usize,
    ) -> Option<String> {
        let mut inner = |name: &str| {
            self.reference(section, name, budget, depth + 1).filter(|_| depth < DEEPEST)
        };
        if let Some((_, value)) = self
            .given
            .iter()
            .find(|entry| entry.0 == name || name.strip_prefix("env.") == Some(&entry.0))
        {
            return Some(value.clone());
        } else if depth >= DEEPEST {
            return None;
        } else if let Some(list) = name.strip_prefix('#') {
            return inner(list)
                .filter(|text| !text.contains(['{', '*']))
                .map(|text| text.split_whitespace().count().to_string());
        } else if let Some((list, index)) =
            name.strip_suffix(']').and_then(|text| text.rsplit_once('['))
        {
            return inner(list)?.split_whitespace().nth(index.parse().ok()?).map(Into::into);
        } else if let Some((change, name)) = name.split_once(':') {
            return inner(name)
                .and_then(|text| {
                    [("upper", text.to_uppercase()), ("lower", text.to_lowercase())]
                        .into_iter()
                        .find(|entry| entry.0 == change)
                })
                .map(|entry| entry.1);
        }
        Some(match name {
            "name" | "svcname" => self.name.into(),
            "short_name" | "short_svcname" => self.name.split('.').next()?.into(),
            "namespace" => self.namespace.into(),
            "kind" => "svc".into(),
            "path" | "svcpath" if self.namespace == "root" => self.name.into(),
            "path" | "svcpath" => format!("{}/svc/{}", self.namespace, self.name),
            "fqdn" => format!("{}.{}.svc.{}", self.name, self.namespace, inner("clustername")?),
            "rid" => section.name.clone(),
            "rindex" => section.name.split_once('#')?.1.into(),
            "nodename" | "short_nodename" => "{host}".into(),
            "var" => "/var/lib/opensvc".into(),
            "etc" => "/etc/opensvc".into(),
            _ => {
                let (owner, key) = name.rsplit_once('.').unwrap_or(("DEFAULT", name));
                let owner = self
                    .section(owner)
                    .filter(|section| name.contains('.') || self.keyword(section, key).is_some())
                    .or(Some(section).filter(|_| !name.contains('.')))?;
                if key == "exposed_devs" {
                    return super::storage::device(self, owner);
                }
                let keyword = self.keyword(owner, &key.to_lowercase())?;
                self.expand(owner, &keyword.value, budget, depth + 1)
            }
        })
    }
}
