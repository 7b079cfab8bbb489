//! What the local search minimises, and how another problem adds its own costs and rules to it.

/// The local search prices this many fours of capacities. It keeps further ones only by chance.
pub const WIDEST: usize = 16;

/// Costs and rules beyond a `Problem`'s own. Each lane of the search works on its own clone.
///
/// An instance's `home` is its entry in `Demand::present`.
pub trait Costs: Clone + Send {
    /// Whether an instance that has moved still takes this capacity on its home as well.
    fn is_transient(&self, _capacity: usize) -> bool {
        false
    }

    /// What a host costs with this much of each capacity free. The capacities come four at a time,
    /// so that sums over them vectorise; ignore what follows the last.
    fn of_host(&self, _host: u32, _free: &[[f32; 4]]) -> f32 {
        0.0
    }

    /// What it costs that an instance is on a host other than its home.
    fn of_move(&self, demand: usize, home: u32, host: u32) -> f32;

    /// Follows a move, for whatever depends on several instances at once. Gives the change in cost,
    /// and in the number of breaches of its own hard rules, of which there are none at the start.
    fn shift(&mut self, _demand: usize, _home: u32, _from: u32, _to: u32) -> (f64, i64) {
        (0.0, 0)
    }

    /// How far the search has come, from 0 to 1, if something other than its work decides that.
    fn progress(&self) -> Option<f64> {
        None
    }
}

/// Fits the search to the size of the costs.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The rise in cost that is taken about one time in three, at the start and at the end.
    pub heat: (f64, f64),
    /// The least price of overfilling a typical host by the whole of one capacity.
    pub overload: f64,
    /// The least price of one breach of a hard rule.
    pub breach: f64,
    /// What a soft rule's breach costs for each unit of its weight.
    pub soft: f64,
    /// How many searches run side by side, up to 256. Unlike threads, they change the answer.
    pub lanes: usize,
}

/// Drover's own: each instance that moves costs this much.
#[derive(Clone)]
pub struct PerMove(pub f32);

impl Costs for PerMove {
    fn of_move(&self, _: usize, _: u32, _: u32) -> f32 {
        self.0
    }
}
