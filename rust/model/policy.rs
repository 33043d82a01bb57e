//! A policy as a table of probabilities.

use super::Alias;
use super::distribution::checked_total;
use crate::error::{Error, Place, Result};
use crate::memory;

/// A row that is no distribution is *undefined*, and held as zeros. That is an error only in a
/// state where the policy has to act, which it cannot know by itself.
pub struct Policy {
    pub n_actions: usize,
    pub probabilities: Vec<f64>,
    pub defined: Vec<bool>,
    /// For each state, the pair of its only action; or `u32::MAX` if there are several or none.
    pub certain: Vec<u32>,
    /// Whether every row that is defined has all the actions alike.
    pub is_uniform: bool,
    /// Draws the pair to play in a state.
    pub alias: Alias<u32>,
}

impl Policy {
    pub fn new(table: &[f64], n_actions: usize) -> Result<Self> {
        let mut policy = Self::empty(n_actions);
        policy.extend(table)?;
        Ok(policy)
    }

    pub fn empty(n_actions: usize) -> Self {
        Self {
            n_actions,
            probabilities: Vec::new(),
            defined: Vec::new(),
            certain: Vec::new(),
            is_uniform: true,
            alias: Alias::default(),
        }
    }

    /// Adds the rows of more states.
    pub fn extend(&mut self, table: &[f64]) -> Result<()> {
        let (before, rows) = (self.probabilities.len(), table.len() / self.n_actions);
        memory::append(&mut self.probabilities, table)?;
        memory::reserve(&mut self.defined, rows)?;
        memory::reserve(&mut self.certain, rows)?;
        self.alias.reserve(rows, table.iter().filter(|&&probability| probability > 0.0).count() + rows)?;
        let firsts = (before as u32..).step_by(self.n_actions);
        for (row, first) in self.probabilities[before..].chunks_mut(self.n_actions).zip(firsts) {
            let total = checked_total(row.iter().copied()).ok();
            self.defined.push(total.is_some());
            row.iter_mut().for_each(|probability| *probability = total.map_or(0.0, |total| *probability / total));
            self.is_uniform &= row.iter().all(|&probability| probability == row[0]);
            let certain = row.iter().position(|&probability| probability == 1.0);
            self.certain.push(certain.map_or(u32::MAX, |action| first + action as u32));
            // The generator draws an action even in a last state, and drops it: so no row is empty.
            let played = (first..).zip(row.iter().copied()).filter(|&(_, probability)| probability > 0.0);
            self.alias.push(played.chain(total.is_none().then_some((first, 1.0))));
        }
        Ok(())
    }

    pub fn n_states(&self) -> usize {
        self.defined.len()
    }

    /// Equal for equal tables.
    pub fn digest(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(&self.probabilities))
    }

    pub fn plays(&self, pair: usize) -> bool {
        self.probabilities[pair] > 0.0
    }

    /// Fails unless `row`, as the user gave it for `state`, is a distribution.
    pub fn check_row(state: usize, row: &[f64]) -> Result<()> {
        let fault = |why| Place::state(state).invalid(format!("the policy's probabilities {why}"));
        checked_total(row.iter().copied()).map(drop).map_err(fault)
    }

    pub fn undefined_in(state: usize) -> Error {
        Place::state(state).invalid("episodes reach this state, but the policy gives no probabilities for it")
    }
}
