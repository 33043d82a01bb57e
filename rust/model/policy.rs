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
    /// For each state, its only action; or `u32::MAX` if there are several or none.
    pub certain: Vec<u32>,
    /// Draws the pair to play in a state.
    pub alias: Alias<u32>,
    /// Equal for equal tables.
    pub digest: u64,
}

impl Policy {
    pub fn new(table: &[f64], n_actions: usize) -> Result<Self> {
        let mut probabilities = Vec::new();
        memory::append(&mut probabilities, table)?;
        let mut defined = memory::room(table.len() / n_actions)?;
        let mut certain = memory::room(defined.capacity())?;
        let slots = probabilities.iter().filter(|&&probability| probability > 0.0).count() + defined.capacity();
        let mut alias = Alias::with_room(defined.capacity(), slots)?;
        for (row, first) in probabilities.chunks_mut(n_actions).zip((0u32..).step_by(n_actions)) {
            let total = checked_total(row.iter().copied()).ok();
            defined.push(total.is_some());
            row.iter_mut().for_each(|probability| *probability = total.map_or(0.0, |total| *probability / total));
            certain
                .push(row.iter().position(|&probability| probability == 1.0).map_or(u32::MAX, |action| action as u32));
            // The generator draws an action even in a last state, and drops it: so no row is empty.
            let played = (first..).zip(row.iter().copied()).filter(|&(_, probability)| probability > 0.0);
            alias.push(played.chain(total.is_none().then_some((first, 1.0))));
        }
        let digest = xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(&probabilities));
        Ok(Self { n_actions, probabilities, defined, certain, alias, digest })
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
