//! Sums over episodes at each step t, which the per-step normalised estimators divide by.

use serde::{Deserialize, Serialize};

use super::Wide;

/// With W = ρ_{0:t} over 2^(128 `scale`): ΣW, ΣW², and ΣW x for the two [`Signal`]s.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sums {
    sums: [f64; 4],
    scale: f64,
}

/// What a step's weight multiplies.
#[derive(Clone, Copy)]
pub enum Signal {
    /// γᵗ R_{t+1}.
    Reward = 0,
    /// γᵗ (R_{t+1} + γ v(S_{t+1}) − q(S_t, A_t)).
    Residual = 1,
}

impl Sums {
    pub(super) fn new(sums: [f64; 4], scale: f64) -> Self {
        Self { sums, scale }
    }

    #[inline(always)]
    pub(super) fn merge(&mut self, other: Self) {
        if self.scale.to_bits() == other.scale.to_bits() {
            self.sums = std::array::from_fn(|i| self.sums[i] + other.sums[i]);
        } else {
            self.merge_across_scales(other);
        }
    }

    #[cold]
    fn merge_across_scales(&mut self, other: Self) {
        let takes_over = other.sums[0] != 0.0 && (other.scale > self.scale || self.sums[0] == 0.0);
        let (high, low) = if takes_over { (other, *self) } else { (*self, other) };
        let factor = Wide::shrinkage(high.scale - low.scale);
        let factors = [factor, factor * factor, factor, factor];
        *self = Self { sums: std::array::from_fn(|i| high.sums[i] + low.sums[i] * factors[i]), scale: high.scale };
    }

    pub fn weight(&self) -> Wide {
        Wide::new(self.sums[0], self.scale)
    }

    /// The weighted mean of a signal: NaN if there is no weight.
    pub fn mean(&self, signal: Signal) -> f64 {
        self.sums[2 + signal as usize] / self.sums[0]
    }

    pub fn effective_sample_size(&self) -> f64 {
        if self.sums[0] > 0.0 { self.sums[0] * self.sums[0] / self.sums[1] } else { 0.0 }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StepTotals {
    /// Over the episodes that take step t.
    pub(super) running: Vec<Sums>,
    /// Over those whose last step is t.
    pub(super) ended: Vec<Sums>,
    /// The largest weight that the ratio of any step but the first was applied to.
    pub heaviest: f64,
}

impl StepTotals {
    pub(super) fn reach(&mut self, steps: usize) {
        if self.running.len() < steps {
            self.running.resize(steps, Sums::default());
            self.ended.resize(steps, Sums::default());
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.reach(other.running.len());
        self.running.iter_mut().zip(&other.running).for_each(|(sums, &more)| sums.merge(more));
        self.ended.iter_mut().zip(&other.ended).for_each(|(sums, &more)| sums.merge(more));
        self.heaviest = self.heaviest.max(other.heaviest);
    }

    /// The sums over all episodes: one that has ended stays in them with its last weight.
    pub fn by_step(&self) -> Vec<Sums> {
        let mut over = Sums::default();
        let with_those_over = |(&running, &ended): (&Sums, &Sums)| {
            let mut all = running;
            all.merge(over);
            over.merge(ended);
            all
        };
        self.running.iter().zip(&self.ended).map(with_those_over).collect()
    }

    /// The length of the longest of a bootstrap's [records](super::LogPass::records).
    pub fn record_width(&self) -> usize {
        1 + 3 * self.running.len()
    }

    /// The estimate in each resample of `episodes`, with its own normalisers, from the sums of its records.
    pub fn resampled_estimates(&self, sums: &[f64], episodes: usize) -> Vec<f64> {
        // Each step's weight over the next one's turns a share of the former into a share of the latter.
        let steps = self.by_step();
        let factors: Vec<f64> =
            steps.windows(2).map(|pair| pair[0].weight().over(pair[1].weight())).chain([0.0]).collect();
        let estimate = |sums: &[f64]| {
            let (mut estimate, mut ended) = (sums[0] / episodes as f64, 0.0);
            for (&[weight, signal, last], factor) in sums[1..].as_chunks().0.iter().zip(&factors) {
                estimate += signal / (weight + ended);
                ended = (ended + last) * factor;
            }
            estimate
        };
        sums.chunks_exact(self.record_width()).map(estimate).collect()
    }
}
