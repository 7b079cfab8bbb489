//! `drover attribute`: the operator's way to what resource agents have noted on hosts.

use drover_api::{ATTRIBUTES, Call};
use drover_model::{
    AttributeList, Error, HostEntry, HostName, HostNames, Lifetime, Operation, word,
};
use serde::Serialize;

use crate::args::{Attribute, AttributeCommand};
use crate::out::{cell, table};
use crate::{Session, change};

#[derive(Serialize)]
struct Row<'a> {
    host: &'a HostName,
    name: &'a str,
    lifetime: Lifetime,
    value: Option<&'a str>,
}

pub fn find_host<'a>(list: &'a AttributeList, name: &str) -> Result<&'a HostEntry, Error> {
    let found = list.hosts.iter().find(|host| host.name.as_str().eq_ignore_ascii_case(name));
    found.map(Ok).unwrap_or_else(|| {
        let known = HostNames::from_iter(list.hosts.iter().map(|host| &host.name));
        find_host(list, known.find(name)?.as_str())
    })
}

fn rows(host: &HostEntry) -> impl Iterator<Item = Row<'_>> {
    let kinds = [
        (Lifetime::Forever, &host.attributes.forever),
        (Lifetime::Reboot, &host.attributes.reboot),
    ];
    kinds.into_iter().flat_map(move |(lifetime, values)| {
        values.iter().map(move |(name, value)| Row {
            host: &host.name,
            name,
            lifetime,
            value: Some(value),
        })
    })
}

pub async fn attribute(session: &Session, command: AttributeCommand) -> Result<(), Error> {
    let list: AttributeList = session.fetch(&Call::get(ATTRIBUTES, &())).await?;
    let (Attribute { host, name, lifetime, .. }, value) = match command {
        AttributeCommand::Ls { host } => return list_attributes(session, &list, host),
        AttributeCommand::Set { attribute, value } => (attribute, Some(value)),
        AttributeCommand::Unset(attribute) => (attribute, None),
    };
    let host = find_host(&list, host.as_str())?;
    let present = rows(host).find(|row| row.name == name).map(|row| row.lifetime);
    let host = &host.name;
    let lifetime = lifetime.or(present).unwrap_or(Lifetime::Forever);
    let change = Operation::Attribute {
        host: host.clone(),
        lifetime,
        name: name.clone(),
        value: value.clone(),
    };
    change::submit(session, change, &Default::default()).await?;
    let row = Row { host, name: &name, lifetime, value: value.as_deref() };
    session.out.show(&row, || text(std::slice::from_ref(&row)));
    Ok(())
}

fn list_attributes(
    session: &Session,
    list: &AttributeList,
    only: Option<HostName>,
) -> Result<(), Error> {
    let all: Vec<_> = match only {
        Some(name) => rows(find_host(list, name.as_str())?).collect(),
        None => list.hosts.iter().flat_map(rows).collect(),
    };
    session.out.show(&all, || text(&all));
    Ok(())
}

fn text(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        [row.host.as_str(), row.name, &word(&row.lifetime), row.value.unwrap_or("(unset)")]
            .map(cell)
    };
    table(["HOST", "NAME", "LIFETIME", "VALUE"], rows.iter().map(cells))
}
