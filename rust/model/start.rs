//! Where episodes begin.

use super::Alias;
use super::distribution::checked_total;
use crate::error::{Place, Result};

/// A distribution over states or, where the first action is given too, over pairs.
pub struct Start {
    /// In rising order.
    pub cells: Vec<u32>,
    pub probabilities: Vec<f64>,
    pub by_pair: bool,
    pub alias: Alias<u32>,
}

impl Start {
    pub fn new(cells: &[u32], probabilities: &[f64], by_pair: bool) -> Result<Self> {
        if !cells.is_sorted_by(|a, b| a < b) || cells.len() != probabilities.len() {
            return Err(Place::NOWHERE.invalid("a start needs one probability for each of its cells, in rising order"));
        }
        let total = checked_total(probabilities.iter().copied());
        let total = total.map_err(|why| Place::NOWHERE.invalid(format!("the probabilities in start {why}")))?;
        let probabilities: Vec<f64> = probabilities.iter().map(|probability| probability / total).collect();
        let mut alias = Alias::with_room(1, cells.len())?;
        alias.push(cells.iter().copied().zip(probabilities.iter().copied()));
        Ok(Self { cells: cells.to_vec(), probabilities, by_pair, alias })
    }
}
