//! The routes of the placement questions.

use drover_model::{Amounts, Error, ErrorKind, ServiceName, SizeName, Span, Spec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{comma_list, parse_comma_list};

pub const PLACE: &str = "/v1/place";
pub const CAPACITY: &str = "/v1/capacity";
pub const GROUPS: &str = "/v1/groups";
pub const WHAT_IF: &str = "/v1/what-if";
pub const PROVE: &str = "/v1/prove";
pub const PROOF: &str = "/v1/proof";
pub const RECORDING: &str = "/v1/recording";
pub const CHECK: &str = "/v1/check";
pub const REBALANCE: &str = "/v1/rebalance";

// This is `MaybeStale` for the answers whose fields are at the top level.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}")]
pub struct WithStale<T> {
    /// Whether the answer rests only on what one host last knew.
    #[serde(default)]
    pub stale: bool,
    #[serde(flatten)]
    pub value: T,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Suppose {
    /// Each is `HOST` or `LEVEL=NAME`.
    pub lose: Vec<String>,
    /// Each is `HOST` or `HOST,PEER`.
    pub cut: Vec<String>,
    pub fail: Vec<ServiceName>,
    /// Each is written as `what-if --fault` takes it, such as `rack=r1` or `store`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<String>,
    /// These specs are applied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub apply: Vec<Spec>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PlaceQuery {
    /// Place what fits, by priority, as recovery does.
    #[serde(default)]
    pub partial: bool,
    /// How long to search. The default is 10 s, and the most is 10 minutes.
    pub time_limit: Option<Span>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CheckQuery {
    /// `host`, which is the default, or a key of the hosts' locations.
    pub lose: Option<String>,
    /// How long to search. The default is 10 s, and the most is 10 minutes.
    pub time_limit: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RebalanceQuery {
    /// The default is 100.
    pub max_moves: Option<usize>,
    /// How long to search. The default is 10 s, and the most is 10 minutes.
    pub time_limit: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CapacityQuery {
    /// Size specs, separated by commas. The default is all of them, unless there are `needs`.
    sizes: Option<String>,
    /// A size of your own, such as `cpu=2,memory=4GiB`.
    needs: Option<String>,
    /// Also count with room left to lose a domain of this level. The default is the cluster's.
    pub survive: Option<String>,
    /// How long to search. The default is 10 s, and the most is 10 minutes.
    pub time_limit: Option<Span>,
}

impl CapacityQuery {
    pub fn new(
        sizes: &[SizeName],
        needs: &Amounts,
        survive: Option<String>,
        time_limit: Span,
    ) -> Self {
        let needs = comma_list(needs.iter().map(|(name, amount)| format!("{name}={amount}")));
        Self { sizes: comma_list(sizes), needs, survive, time_limit: Some(time_limit) }
    }

    pub fn sizes(&self) -> Result<Vec<SizeName>, Error> {
        parse_comma_list(self.sizes.as_deref())
    }

    pub fn needs(&self) -> Result<Amounts, Error> {
        let need = |pair: &str| -> Result<_, String> {
            let (name, amount) =
                pair.split_once('=').ok_or("write NAME=AMOUNT, such as memory=4GiB")?;
            Ok((name.trim().to_owned(), amount.parse()?))
        };
        let pairs = self.needs.iter().flat_map(|list| list.split_terminator(','));
        pairs.map(need).collect::<Result<_, _>>().map_err(|why| ErrorKind::BadInput.because(why))
    }
}
