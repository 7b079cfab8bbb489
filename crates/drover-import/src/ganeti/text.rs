//! The dump that `hscan` writes, and the other htools read with `-t`.

use std::collections::HashMap;

use drover_model::Error;

use super::{Cluster, Group, Instance, Node, Policy, Shape};
use crate::Draft;

pub const LARGEST: f64 = 1e12;

struct Row<'a> {
    line: usize,
    cells: Vec<&'a str>,
    draft: &'a Draft,
}

impl Row<'_> {
    fn fault(&self, why: String) -> Error {
        self.draft.fault(
            self.line,
            why,
            "`hscan -L` writes a dump of groups, nodes, instances, tags and policies",
        )
    }

    fn at_least(self, cells: usize, what: &str) -> Result<Self, Error> {
        match self.cells.len() {
            found if found < cells => {
                Err(self.fault(format!("{what} has {cells} or more columns, and this has {found}")))
            }
            _ => Ok(self),
        }
    }

    fn text(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |text| text.trim())
    }

    fn list(&self, column: usize) -> Vec<String> {
        self.text(column).split(',').filter(|part| !part.is_empty()).map(Into::into).collect()
    }

    fn parse(&self, text: &str) -> Result<f64, Error> {
        text.trim()
            .parse()
            .ok()
            .filter(|value: &f64| value.abs() <= LARGEST)
            .ok_or_else(|| self.fault(format!("`{text}` is no number")))
    }

    /// An offline node has `?` for its figures.
    fn number(&self, column: usize, usual: i64) -> Result<i64, Error> {
        match self.text(column) {
            "" | "?" | "-" => Ok(usual),
            text => Ok(self.parse(text)? as i64),
        }
    }

    fn shape(&self, text: &str) -> Result<Shape, Error> {
        let numbers = text
            .split(',')
            .map(|part| Ok(self.parse(part)? as i64))
            .collect::<Result<Vec<_>, Error>>()?;
        numbers.try_into().map_err(|_| self.fault(format!("`{text}` is not six numbers")))
    }

    fn policy(&self) -> Result<Policy, Error> {
        let shapes =
            self.text(2).split(';').map(|part| self.shape(part)).collect::<Result<Vec<_>, _>>()?;
        Ok(Policy {
            standard: Some(self.shape(self.text(1))?),
            bounds: shapes.as_chunks().0.to_vec(),
            templates: Some(self.list(3)),
            cpu_ratio: self.parse(self.text(4))?,
            spindle_ratio: self.parse(self.text(5))?,
        })
    }
}

pub fn read(text: &str, draft: &Draft) -> Result<Cluster, Error> {
    let mut cluster = Cluster::default();
    let mut section = 0;
    let mut nodes = HashMap::new();
    let mut usual = Policy::default();
    let mut own = Vec::new();
    for (line, text) in (1..).zip(text.lines()) {
        let row = Row { line, cells: text.split('|').collect(), draft };
        match section {
            _ if text.trim().is_empty() => section += 1,
            0 => {
                let row = row.at_least(3, "a group")?;
                let reluctance = ["preferred", "last_resort", "unallocable"]
                    .iter()
                    .position(|text| *text == row.text(2));
                let reluctance = reluctance.ok_or_else(|| {
                    row.fault(format!("`{}` is no allocation policy", row.text(2)))
                })?;
                let name = row.text(0).into();
                let uuid = row.text(1).into();
                cluster.groups.push(Group {
                    line,
                    name,
                    uuid,
                    reluctance,
                    networks: row.list(4),
                    policy: Policy::default(),
                });
            }
            1 => {
                let row = row.at_least(9, "a node")?;
                let group = cluster.groups.iter().position(|group| group.uuid == row.text(8));
                nodes.insert(row.text(0).to_owned(), cluster.nodes.len());
                cluster.nodes.push(Node {
                    line,
                    name: row.text(0).into(),
                    group: group
                        .ok_or_else(|| row.fault(format!("there is no group `{}`", row.text(8))))?,
                    is_offline: row.text(7) == "Y" || row.cells[1..7].contains(&"?"),
                    memory: [row.number(1, 0)?, row.number(2, 0)?, row.number(3, 0)?],
                    disk: [row.number(4, 0)?, row.number(5, 0)?],
                    spindles: [row.number(9, 1)?, row.number(12, 0)?],
                    cpus: [row.number(6, 0)?, row.number(13, 1)?],
                    is_exclusive: row.text(11) == "Y",
                    tags: row.list(10),
                });
            }
            2 => {
                let row = row.at_least(10, "an instance")?;
                let named = [row.text(6)]
                    .into_iter()
                    .chain(Some(row.text(7)).filter(|text| !text.is_empty()));
                let on = named.map(|text| {
                    nodes
                        .get(text)
                        .copied()
                        .ok_or_else(|| row.fault(format!("there is no node `{text}`")))
                });
                let state = row.text(4).to_lowercase();
                cluster.instances.push(Instance {
                    line,
                    name: row.text(0).into(),
                    memory: row.number(1, 0)?,
                    disk: row.number(2, 0)?,
                    disks: vec![row.number(2, 0)?],
                    cpus: row.number(3, 0)?,
                    is_running: !["admin_down", "admin_offline", "error_down", "user_down"]
                        .contains(&&*state),
                    is_offline: state == "admin_offline",
                    is_covered: row.text(5) == "Y" && state != "admin_offline",
                    nodes: on.collect::<Result<_, _>>()?,
                    template: row.text(8).into(),
                    tags: row.list(9),
                    spindle_use: row.number(10, 1)?,
                    spindles: Some(row.number(11, -1)?).filter(|spindles| *spindles >= 0),
                    ..Instance::default()
                });
            }
            3 => cluster.tags.push(text.trim().into()),
            _ => match row.at_least(6, "a policy")? {
                row if row.text(0).is_empty() => usual = row.policy()?,
                row => own.push((row.text(0).to_owned(), row.policy()?)),
            },
        }
    }
    if section < 2 {
        return Err(draft.fault(
            text.lines().count().max(1),
            "the dump ends before its instances",
            "it is cut short, or no dump of Ganeti's",
        ));
    }
    for group in &mut cluster.groups {
        group.policy =
            own.iter().find(|entry| entry.0 == group.name).map_or(&usual, |entry| &entry.1).clone();
    }
    Ok(cluster)
}
