//! An interval for a policy's value that widens by itself where a log lacks weight.

use super::LowerBound;
use super::lower_bound::sum;
use crate::error::Result;
use crate::memory;

pub struct Evidence<'a> {
    /// Each episode's whole, unclipped weight W, whose expectation is 1. All are finite.
    pub weights: &'a [f64],
    pub returns: &'a [f64],
    /// Every return, seen or not, lies in this range.
    pub range: (f64, f64),
    /// The most that a weight can be when it first passes all those seen, or infinity if that is unknown.
    pub weight_bound: f64,
}

impl Evidence<'_> {
    /// For `E[W G]`; or, if `paired`, for its excess over `E[G]`, the value of the policy that made the log.
    ///
    /// With d the distance of a return from one end of the range, W d cannot be negative, so its mean
    /// has a lower bound: weight that the log lacks counts as being at that end.
    pub fn interval(&self, bound: LowerBound, paired: bool) -> Result<(f64, f64)> {
        let (low, high) = self.range;
        let mut buffer = memory::zeros(self.weights.len())?;
        let above = self.least_distance(bound, paired, |value| value - low, &mut buffer);
        let below = self.least_distance(bound, paired, |value| high - value, &mut buffer);
        Ok(if paired { (above, -below) } else { (low + above, high - below) })
    }

    fn least_distance(
        &self,
        bound: LowerBound,
        paired: bool,
        distance: impl Fn(f64) -> f64,
        buffer: &mut [f64],
    ) -> f64 {
        let (n, span) = (self.weights.len() as f64, self.range.1 - self.range.0);
        let mean_weight = sum(self.weights, |weight| weight) / n;
        let (pairing, floor) = if paired { (1.0, span) } else { (0.0, 0.0) };
        let episodes = || self.weights.iter().zip(self.returns).map(|(&weight, &value)| (weight, distance(value)));

        // Dividing by a mean weight over 1 keeps the weighted estimate inside, and the ends from crossing.
        let shrink = 1.0 / mean_weight.max(1.0);
        buffer.iter_mut().zip(episodes()).for_each(|(x, (weight, d))| *x = (weight * shrink - pairing) * d + floor);
        let plain = bound.lower(buffer) - floor;

        // Where weights have a known bound, W − 1 is a control variate: W (d − c) + c has the same mean, and
        // cannot fall below c (1 − bound). With c the weighted mean of d, the noise of the weights cancels.
        let centre =
            (sum(buffer, |x| x) / n - floor + pairing * sum(self.returns, &distance) / n) / (mean_weight * shrink);
        let floor = floor + centre * self.weight_bound;
        if !(floor.is_finite() && matches!(bound, LowerBound::Likelihood { .. })) {
            return plain;
        }
        buffer
            .iter_mut()
            .zip(episodes())
            .for_each(|(x, (weight, d))| *x = (weight * (d - centre) - pairing * d + floor).max(0.0));
        plain.max(bound.lower(buffer) - floor + centre)
    }
}
