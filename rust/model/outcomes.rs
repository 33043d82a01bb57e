//! A known model: the list of outcomes of each pair.

use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::alias::{Alias, Drawn, HalfLine};

/// The state after a step, with one bit for whether the episode ended there and one for whether it was cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Next(u32);

impl Next {
    /// Stands for a last state that the source does not give.
    pub const UNKNOWN: u32 = u32::MAX >> 2;
    /// The bit for whether the episode ended.
    pub const ENDS: u32 = 1;

    /// An episode that is both terminated and cut has terminated.
    #[inline(always)]
    pub fn new(state: u32, terminated: bool, cut: bool) -> Self {
        Self(state << 2 | u32::from(terminated)).cut_if(cut)
    }

    #[inline(always)]
    pub fn cut_if(self, cut: bool) -> Self {
        Self(self.0 | (3 * (u32::from(cut) & !self.0)))
    }

    #[inline(always)]
    pub fn state(self) -> u32 {
        self.0 >> 2
    }

    #[inline(always)]
    pub fn ends(self) -> bool {
        self.0 & Self::ENDS != 0
    }

    #[inline(always)]
    pub fn is_cut(self) -> bool {
        self.0 & 2 != 0
    }
}

/// What follows an action.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct Transition {
    pub next: Next,
    pub reward: f64,
}

impl Drawn for Transition {
    type Alignment = HalfLine;
}

#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct Outcome {
    pub transition: Transition,
    pub probability: f64,
}

impl Outcome {
    pub fn next(&self) -> Next {
        self.transition.next
    }

    pub fn reward(&self) -> f64 {
        self.transition.reward
    }

    /// The order within a row: endings first, and nothing that depends on the order of the input.
    pub(super) fn order(&self) -> (bool, Next, u64, u64) {
        (!self.next().ends(), self.next(), self.reward().to_bits(), self.probability.to_bits())
    }
}

/// A finite model. Pairs that are not allowed have no outcomes, and nor do terminal states.
pub struct Model {
    pub n_states: usize,
    pub n_actions: usize,
    /// Draws an outcome of a pair. Its slots run parallel to `outcomes`.
    pub alias: Alias<Transition>,
    /// No episode can visit a state twice.
    pub acyclic: bool,
    /// Every policy is known to end its episodes.
    pub always_ends: bool,
    /// The number of outcomes, counting those of a shared row for each pair that has them.
    pub n_outcomes: usize,
    /// No reward is positive, or none is negative.
    pub one_signed: bool,
    /// Equal for equal models.
    pub digest: u64,
    pub(super) outcomes: Vec<Outcome>,
    /// Of the probabilities in each row of `outcomes`.
    pub(super) running_totals: OnceLock<Vec<f64>>,
}

impl Model {
    pub fn outcomes(&self, pair: usize) -> &[Outcome] {
        &self.outcomes[self.alias.rows[pair].range()]
    }

    /// The outcome at this `fraction` of a pair's distribution. Unlike with an alias table, pairs that are alike
    /// then give outcomes that are alike.
    pub fn quantile(&self, pair: usize, fraction: f64) -> Transition {
        let totals = self.running_totals.get_or_init(|| {
            let mut totals = vec![0.0; self.outcomes.len()];
            for row in self.alias.rows.iter().map(|span| span.range()) {
                let mut total = 0.0;
                for place in row {
                    total += self.outcomes[place].probability;
                    totals[place] = total;
                }
            }
            totals
        });
        let row = self.alias.rows[pair].range();
        self.outcomes[row.start + totals[row.start..row.end - 1].partition_point(|&total| total <= fraction)].transition
    }

    pub fn pairs(&self, state: usize) -> std::ops::Range<usize> {
        state * self.n_actions..(state + 1) * self.n_actions
    }
}
