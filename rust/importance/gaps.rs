//! How much of the target policy goes where a log cannot follow.

use super::Ratios;
use crate::error::Result;
use crate::generate::Log;
use crate::memory;
use crate::ratio::clipped_ratio;

/// A logged probability this near to 1 is 1, and a target's is so at single precision.
const CERTAIN: [f64; 2] = [1.0 - 1e-12, 1.0 - 1e-6];

/// The target's probability, at one step, of an action that the behaviour policy never takes.
pub struct SupportGaps<'a> {
    pub by_state: &'a [f64],
    /// The states in which a logged probability of 1 shows that all other actions are such.
    pub heeds_certainty: &'a [bool],
}

impl SupportGaps<'_> {
    /// For each row, an estimate of the probability of coming to such an action: M_t = gap_t + ρ_t M_{t+1}.
    pub fn onward(&self, log: &Log, Ratios { target, behavior, staying, .. }: Ratios) -> Result<Vec<f64>> {
        let mut sums = memory::zeros(log.reward.len())?;
        for episode in 0..log.len() {
            let mut sum = 0.0f64;
            for row in log.rows_of(episode).rev() {
                let (state, pair) = (log.state[row] as usize, log.pair(row));
                let (target, behavior) =
                    (target.at(row, state, pair), behavior.map_or(1.0, |it| it.at(row, state, pair)));
                let is_left_out = behavior >= CERTAIN[0] && target < CERTAIN[1] && self.heeds_certainty[state];
                let gap = self.by_state[state].max(if is_left_out { 1.0 - target } else { 0.0 });
                let ratio = clipped_ratio(target, behavior, f64::INFINITY) * staying.map_or(1.0, |it| it[row]);
                sum = (gap + ratio * sum).min(1e50);
                sums[row] = sum;
            }
        }
        Ok(sums)
    }
}
