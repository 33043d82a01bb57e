//! A Markov chain with rewards, over a limited number of steps.

use std::ops::Range;

use crate::error::Result;
use crate::memory;

/// State `s` goes on by the links `offsets[s]..offsets[s + 1]`, whose probabilities have the discount in them.
pub struct TimedChain<'a> {
    pub offsets: &'a [i32],
    pub next_states: &'a [i32],
    pub probabilities: &'a [f64],
    pub steps: usize,
}

impl TimedChain<'_> {
    fn links(&self) -> impl Iterator<Item = Range<usize>> {
        self.offsets.windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
    }

    /// Each state's value at steps 0 to `steps`, a step after another.
    pub fn values(&self, rewards: &[f64]) -> Result<Vec<f64>> {
        let mut values = memory::zeros((self.steps + 1) * rewards.len())?;
        for step in (0..self.steps).rev() {
            let (now, later) = values[step * rewards.len()..].split_at_mut(rewards.len());
            for ((value, reward), links) in now.iter_mut().zip(rewards).zip(self.links()) {
                let onward = self.next_states[links.clone()].iter().zip(&self.probabilities[links]);
                *value = onward.fold(*reward, |sum, (&next, probability)| sum + probability * later[next as usize]);
            }
        }
        Ok(values)
    }

    /// The discounted visits to each state; and for each link, the sum over steps of the visits to its origin times
    /// the next step's entry of `values` for its end.
    pub fn visits(&self, start: &[f64], values: &[f64]) -> Result<(Vec<f64>, Vec<f64>)> {
        let (mut visits, mut onward) = (memory::zeros::<f64>(start.len())?, memory::zeros(self.next_states.len())?);
        let (mut now, mut next) = (memory::zeros(start.len())?, memory::zeros(start.len())?);
        now.copy_from_slice(start);
        for later in values.chunks(start.len()).skip(1) {
            for ((&mass, total), links) in now.iter().zip(&mut visits).zip(self.links()) {
                // Subnormal numbers are slow, and so little counts for nothing.
                if mass < 1e-200 {
                    continue;
                }
                *total += mass;
                let ends = self.next_states[links.clone()].iter().zip(&self.probabilities[links.clone()]);
                for ((&end, probability), sum) in ends.zip(&mut onward[links]) {
                    next[end as usize] += mass * probability;
                    *sum += mass * later[end as usize];
                }
            }
            std::mem::swap(&mut now, &mut next);
            next.fill(0.0);
        }
        Ok((visits, onward))
    }
}
