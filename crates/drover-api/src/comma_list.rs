//! Lists in a query string, where commas separate the items.

use std::fmt::Display;
use std::str::FromStr;

use drover_model::{Error, ErrorKind};

/// Joins the items. An empty list is left out of the query.
pub fn comma_list(items: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    (!items.is_empty()).then(|| items.join(","))
}

pub fn parse_comma_list<T: FromStr<Err: Display>>(list: Option<&str>) -> Result<Vec<T>, Error> {
    let parse = |item: &str| item.parse::<T>().map_err(|why| ErrorKind::BadInput.because(why));
    list.unwrap_or_default().split_terminator(',').map(parse).collect()
}
