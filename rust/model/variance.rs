//! How much a policy's return varies in a model, rare outcomes and all.
//!
//! A sample that lacks a rare outcome cannot show that its standard error is too small. The model can.

use super::{Model, Policy};
use crate::error::Result;
use crate::memory;
use crate::ratio::clipped_ratio;

/// A state's moments are known once the steps not yet counted have less (discounted) probability than this.
const NEGLIGIBLE: f64 = 1e-6;
/// A model too large for this many sweeps is not begun.
const FEWEST_SWEEPS: usize = 4;

pub struct Returns<'a> {
    pub model: &'a Model,
    pub target: &'a Policy,
    /// Where it takes an action more often than the target, it shrinks that action's part in the variance. Taking
    /// one less often is not counted, so the variance is one that weighted returns have at least.
    pub behavior: &'a Policy,
    pub gamma: f64,
    pub limit: Option<u32>,
}

/// The mean and variance of the return, and the probability of the steps that they leave out.
type Moments = [f64; 3];

impl Returns<'_> {
    /// The mean and variance for each state, or pair. They are NaN where `budget` outcomes examined do not settle them.
    pub fn moments(&self, by_pair: bool, budget: usize) -> Result<Option<Vec<[f64; 2]>>> {
        let (model, sweeps) = (self.model, budget / (self.model.n_outcomes + self.target.probabilities.len()));
        if sweeps < FEWEST_SWEEPS {
            return Ok(None);
        }
        let mut states: Vec<Moments> = memory::zeros(model.n_states)?;
        states.fill([0.0, 0.0, 1.0]);
        let steps = self.limit.map(|limit| limit as usize - usize::from(by_pair));
        for sweep in 0..sweeps.min(steps.unwrap_or(usize::MAX)) {
            // Without a limit, the latest moments serve at once, and sweeps go to and fro along any corridor.
            let (before, mut is_moving) = (steps.map(|_| states.clone()), false);
            for place in 0..model.n_states {
                let state = if sweep % 2 == 0 { model.n_states - 1 - place } else { place };
                let moments = self.of_state(state, before.as_deref().unwrap_or(&states));
                is_moving |= moments[2] > NEGLIGIBLE;
                states[state] = moments;
            }
            if !is_moving {
                break;
            }
        }
        let is_whole = steps.is_some_and(|steps| steps <= sweeps);
        let known = |[mean, variance, left]: Moments| match is_whole || left <= NEGLIGIBLE {
            true => [mean, variance],
            false => [f64::NAN; 2],
        };
        Ok(Some(match by_pair {
            true => (0..model.n_states * model.n_actions).map(|pair| known(self.of_pair(pair, &states))).collect(),
            false => states.into_iter().map(known).collect(),
        }))
    }

    fn of_state(&self, state: usize, states: &[Moments]) -> Moments {
        let pairs = self.model.pairs(state).filter(|&pair| self.target.plays(pair));
        mixture(pairs.map(|pair| {
            let (target, behavior) = (self.target.probabilities[pair], self.behavior.probabilities[pair]);
            (target, clipped_ratio(target, behavior, 1.0), self.of_pair(pair, states))
        }))
    }

    fn of_pair(&self, pair: usize, states: &[Moments]) -> Moments {
        mixture(self.model.outcomes(pair).iter().map(|outcome| {
            let (gamma, [mean, variance, left]) =
                (self.gamma * f64::from(!outcome.next().ends()), states[outcome.next().state() as usize]);
            (outcome.probability, 1.0, [outcome.reward() + gamma * mean, gamma * gamma * variance, gamma * left])
        }))
    }
}

/// Of parts that each have a probability, a factor for their share of the variance, and moments.
fn mixture(parts: impl Iterator<Item = (f64, f64, Moments)>) -> Moments {
    let (mut shift, mut sums) = (None, [0.0; 5]);
    for (probability, factor, [mean, variance, left]) in parts {
        let distance = mean - *shift.get_or_insert(mean);
        let terms = [distance, left, factor, factor * distance, factor * (distance * distance + variance)];
        sums = std::array::from_fn(|i| sums[i] + probability * terms[i]);
    }
    let [excess, left, factors, distances, squares] = sums;
    [shift.unwrap_or(0.0) + excess, (squares - excess * (2.0 * distances - excess * factors)).max(0.0), left]
}

/// The distance from the least to the most of 0 and the rewards of the pairs that `policy` plays.
pub fn reward_span(model: &Model, policy: &Policy) -> f64 {
    let pairs = (0..model.n_states * model.n_actions).filter(|&pair| policy.plays(pair));
    let rewards = pairs.flat_map(|pair| model.outcomes(pair)).map(|outcome| outcome.reward());
    // Rewards are finite, and `f64::min` and `max` would pay for handling NaN.
    let (least, most) = rewards.fold((0.0, 0.0), |(least, most), reward| {
        (if reward < least { reward } else { least }, if reward > most { reward } else { most })
    });
    most - least
}
