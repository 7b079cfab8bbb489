//! Writes each long text once, however many of a host's orders use it.

use std::collections::BTreeMap;
use std::fmt;

use drover_model::Text;
use serde::{Deserialize, Serialize};

use super::order::Order;

const LONGEST_INLINE: usize = 128;
/// A text that has been taken out is replaced by this mark and its index.
const MARK: char = '\0';

/// A text that starts with the mark is taken out too, so that it cannot be mistaken for an index.
pub fn is_shared(text: &Text) -> bool {
    text.len() > LONGEST_INLINE || text.starts_with(MARK)
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SharedTexts(Vec<Text>);

impl SharedTexts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take_from<'a>(orders: impl Iterator<Item = &'a mut Order>) -> Self {
        let mut texts = Vec::new();
        let mut by_digest = BTreeMap::new();
        for text in orders.flat_map(Order::texts_mut).filter(|text| is_shared(text)) {
            let index = by_digest.entry(text.digest()).or_insert(texts.len());
            if texts.get(*index) != Some(&*text) {
                *index = texts.len();
                texts.push(text.clone());
            }
            *text = format!("{MARK}{index}").into();
        }
        Self(texts)
    }

    pub fn put_back(&self, order: &mut Order) {
        for text in order.texts_mut() {
            let index = text.strip_prefix(MARK).and_then(|index| index.parse::<usize>().ok());
            if let Some(shared) = index.and_then(|index| self.0.get(index)) {
                *text = shared.clone();
            }
        }
    }
}

/// Some of the texts are secret.
impl fmt::Debug for SharedTexts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "<{} texts>", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use drover_model::Epoch;
    use serde_json::json;

    use super::*;
    use crate::protocol::{Memory, Persisted};

    #[test]
    fn a_long_text_is_written_once_and_every_order_comes_back_whole() {
        let long = "x".repeat(5000);
        let order = |own: &str| -> Order {
            let env = json!({"LONG": long, "OWN": own});
            let resource = json!({"name": "main", "process": {"command": ["a"], "env": env}});
            let order = json!({
                "instance": {"service": "web", "number": 0}, "epoch": 1, "want": "stop", "frozen": false,
                "resources": [resource], "secrets": {"tls/key": long},
            });
            serde_json::from_value(order).unwrap()
        };
        let orders = ["short", "\x000", &"y".repeat(200)].map(order);
        let mut packed = orders.clone();
        let texts = SharedTexts::take_from(packed.iter_mut());
        let wire = serde_json::to_string(&(&texts, &packed)).unwrap();
        assert_eq!(wire.matches(&long).count(), 1);

        let (texts, mut read): (SharedTexts, Vec<Order>) = serde_json::from_str(&wire).unwrap();
        read.iter_mut().for_each(|order| texts.put_back(order));
        assert_eq!(read, orders);

        let numbered =
            (1..).zip(orders).map(|(epoch, order)| Order { epoch: Epoch(epoch), ..order });
        let runners = numbered.map(|order| (order.epoch, Persisted::new(order))).collect();
        let memory =
            Memory { boot: "b".parse().unwrap(), revision: 1, runners, health: Default::default() };
        let file = serde_json::to_string(&memory).unwrap();
        assert_eq!(file.matches(&long).count(), 1);
        assert_eq!(serde_json::from_str::<Memory>(&file).unwrap(), memory);
        assert_ne!(order(&"y".repeat(200)).digest(), order(&"z".repeat(200)).digest());
    }
}
