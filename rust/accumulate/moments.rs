//! Mergeable sums, from which an estimate and its standard error follow.
//!
//! Values are summed as distances from a `shift`, the first one seen, so returns like 1e9 ± 1 lose
//! no accuracy and equal returns have no spread at all. The unit of each sum is the episode, since
//! an episode's visits are not independent.

use std::hint::cold_path;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::importance::{OrdinaryVisit, Visit, Wide};

/// All zeros is the state before any visit, and every field is an `f64`.
pub trait Moments: Pod + Send + Sync {
    type Term: Copy;

    fn is_empty(&self) -> bool;

    /// Counts what one episode gave this cell. It calls `opening` first if the cell is empty, which is then
    /// one test for both.
    fn add(&mut self, term: Self::Term, opening: impl FnOnce());

    fn merge(&mut self, other: &Self);

    /// The weighted mean of the values, and their whole weight.
    fn mean(&self) -> (f64, Wide);

    fn summary(&self) -> Summary;

    fn diagnostics(&self) -> Diagnostics;
}

pub struct Summary {
    pub visits: f64,
    /// NaN where there is no weight.
    pub value: f64,
    /// NaN where there is no spread.
    pub standard_error: f64,
    pub effective_sample_size: f64,
    pub degrees_of_freedom: f64,
}

/// What says whether a [`Summary`] can be trusted.
pub struct Diagnostics {
    /// The extremes of the returns that have any weight.
    pub least: f64,
    pub most: f64,
    /// How far the one most extreme episode moves the value, down and up, in standard errors.
    pub pull_down: f64,
    pub pull_up: f64,
    /// The weighted mean of the returns and its standard error, whatever the estimator.
    pub mean_of_returns: f64,
    pub error_of_returns: f64,
    pub mean_weight: f64,
    pub mean_weight_error: f64,
}

impl Diagnostics {
    fn unweighted(
        Summary { value, standard_error, effective_sample_size, .. }: Summary,
        least: f64,
        most: f64,
    ) -> Self {
        let pull = |distance: f64| distance / (effective_sample_size * standard_error);
        Self {
            least,
            most,
            pull_down: pull(value - least),
            pull_up: pull(most - value),
            mean_of_returns: value,
            error_of_returns: standard_error,
            mean_weight: 1.0,
            mean_weight_error: 0.0,
        }
    }
}

/// Unlike `f64::min`, one instruction. An extreme that is NaN, being unknown, stays so.
#[inline(always)]
fn lesser(extreme: f64, value: f64) -> f64 {
    if value < extreme { value } else { extreme }
}

#[inline(always)]
fn greater(extreme: f64, value: f64) -> f64 {
    if value > extreme { value } else { extreme }
}

/// The standard `error` of a `value` from `episodes`, or NaN if they show no spread: there is only one, or they differ
/// by mere rounding beside the value.
pub fn error_if_spread(error: f64, episodes: f64, value: f64) -> f64 {
    if episodes > 1.0 && error * episodes.sqrt() > 1e-14 * value.abs() { error } else { f64::NAN }
}

/// The standard error of `value` from the sum of the squared residuals of `episodes`, and their whole `weight`.
/// That sum is a difference from the `raw` squares, and counts only if it exceeds their rounding.
fn standard_error(residuals: f64, raw: f64, episodes: f64, weight: f64, value: f64) -> f64 {
    let error = (residuals * episodes / (episodes - 1.0)).sqrt() / weight;
    if residuals > 1e-13 * raw { error_if_spread(error, episodes, value) } else { f64::NAN }
}

/// For one unweighted return an episode: the count, the shift, and the sums of powers from 1 on. If `RANGED`, the
/// last two numbers are the least and the most return.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Powers<const N: usize, const RANGED: bool>([f64; N]);

/// For the hottest loops: control, and tables of a model, which knows its own rare outcomes.
pub type VisitMoments = Powers<4, false>;
pub type RangedMoments = Powers<6, true>;
/// With the fourth power, which tells whether a few episodes make up the variance.
pub type ReturnMoments = Powers<8, true>;

impl<const N: usize, const RANGED: bool> Powers<N, RANGED> {
    const SUMS: Range<usize> = 2..if RANGED { N - 2 } else { N };

    #[inline(always)]
    fn include(&mut self, least: f64, most: f64) {
        if RANGED {
            (self.0[N - 2], self.0[N - 1]) = (lesser(self.0[N - 2], least), greater(self.0[N - 1], most));
        }
    }

    /// The sum of the `power`-th powers of the distances from `centre`.
    fn about(&self, centre: f64, power: usize) -> f64 {
        let (distance, mut binomial, mut sum) = (self.0[1] - centre, 1.0, self.0[0]);
        for lower in 1..=power {
            binomial *= (power + 1 - lower) as f64 / lower as f64;
            sum = sum * distance + binomial * self.0[lower + 1];
        }
        sum
    }
}

impl ReturnMoments {
    /// (Σ z²)² / Σ z⁴ for the deviations z, which is k where k episodes stand apart from many equal ones.
    pub fn variance_support(&self) -> f64 {
        let mean = self.mean().0;
        self.about(mean, 2).powi(2) / self.about(mean, 4)
    }
}

impl<const N: usize, const RANGED: bool> Moments for Powers<N, RANGED> {
    type Term = f64;

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.0[0].to_bits() == 0
    }

    #[inline(always)]
    fn add(&mut self, value: f64, opening: impl FnOnce()) {
        if self.is_empty() {
            cold_path();
            opening();
            self.0[1] = value;
            self.0[Self::SUMS.end..].fill(value);
        }
        let (distance, mut power) = (value - self.0[1], 1.0);
        self.0[0] += 1.0;
        for sum in &mut self.0[Self::SUMS] {
            power *= distance;
            *sum += power;
        }
        self.include(value, value);
    }

    #[inline(always)]
    fn merge(&mut self, other: &Self) {
        if RANGED && self.is_empty() {
            self.0[Self::SUMS.end..].copy_from_slice(&other.0[Self::SUMS.end..]);
        } else if !other.is_empty() {
            self.include(other.0[N - 2], other.0[N - 1]);
        }
        self.0[1] = if self.is_empty() { other.0[1] } else { self.0[1] };
        self.0[0] += other.0[0];
        Self::SUMS.for_each(|i| self.0[i] += other.about(self.0[1], i - 1));
    }

    fn mean(&self) -> (f64, Wide) {
        (self.0[1] + self.0[2] / self.0[0], self.0[0].into())
    }

    fn summary(&self) -> Summary {
        let (count, value) = (self.0[0], self.mean().0);
        let residuals = self.0[3] - self.0[2] * self.0[2] / count;
        let standard_error = standard_error(residuals, self.0[3], count, count, value);
        Summary { visits: count, value, standard_error, effective_sample_size: count, degrees_of_freedom: count - 1.0 }
    }

    fn diagnostics(&self) -> Diagnostics {
        let (least, most) = if RANGED { (self.0[N - 2], self.0[N - 1]) } else { (f64::NAN, f64::NAN) };
        Diagnostics::unweighted(self.summary(), least, most)
    }
}

/// For the ratio ΣN / ΣD, where an episode's weight is d = D / 2^(128 `scale`) and its excess is
/// e = d (N / D − `shift`). The standard error is the delta method's.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WeightedMoments {
    episodes: f64,
    visits: f64,
    shift: f64,
    scale: f64,
    d: f64,
    e: f64,
    dd: f64,
    ee: f64,
    de: f64,
}

impl WeightedMoments {
    /// The same sums at a `scale` that is no lower, and about another `shift`.
    #[inline(always)]
    fn recast(&self, scale: f64, shift: f64) -> Self {
        let (factor, gap) = (Wide::shrinkage(scale - self.scale), self.shift - shift);
        let (e, de) = (self.e + gap * self.d, self.de + gap * self.dd);
        let ee = self.ee + gap * (self.de + de);
        let (d, e, [dd, ee, de]) = (self.d * factor, e * factor, [self.dd, ee, de].map(|sum| sum * factor * factor));
        Self { shift, scale, d, e, dd, ee, de, ..*self }
    }

    /// Makes ready for the first weight, or for one at a higher scale.
    #[inline(always)]
    fn make_room(&mut self, scale: f64, value: f64) {
        let shift = if value.is_finite() { value } else { 0.0 };
        if self.is_empty() { (self.scale, self.shift) = (scale, shift) } else { *self = self.recast(scale, shift) }
    }

    /// As [`Moments::add`], which also calls `weighing` before the cell's first weight.
    #[inline(always)]
    fn add_after(&mut self, Visit { weight, value, count }: Visit, opening: impl FnOnce(), weighing: impl FnOnce()) {
        let mut d = weight.mantissa;
        if self.d.to_bits() == 0 || weight.scale.to_bits() != self.scale.to_bits() {
            cold_path();
            if self.is_empty() {
                opening();
            }
            if self.d == 0.0 && d != 0.0 {
                weighing();
            }
            if (weight.scale > self.scale || self.d == 0.0) && d != 0.0 {
                self.make_room(weight.scale, value);
            }
            d *= Wide::shrinkage(self.scale - weight.scale);
        }
        let e = d * (value - self.shift);
        self.episodes += 1.0;
        self.visits += count;
        self.d += d;
        self.e += e;
        self.dd += d * d;
        self.ee += e * e;
        self.de += d * e;
    }

    fn effective_sample_size(&self) -> f64 {
        if self.d > 0.0 { self.d * self.d / self.dd } else { 0.0 }
    }
}

impl Moments for WeightedMoments {
    type Term = Visit;

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.episodes.to_bits() == 0
    }

    #[inline(always)]
    fn add(&mut self, visit: Visit, opening: impl FnOnce()) {
        self.add_after(visit, opening, || ());
    }

    #[inline(always)]
    fn merge(&mut self, other: &Self) {
        if other.d != 0.0 && (other.scale > self.scale || self.d == 0.0) {
            self.make_room(other.scale, other.shift);
        }
        let other = other.recast(self.scale, self.shift);
        self.episodes += other.episodes;
        self.visits += other.visits;
        self.d += other.d;
        self.e += other.e;
        self.dd += other.dd;
        self.ee += other.ee;
        self.de += other.de;
    }

    fn mean(&self) -> (f64, Wide) {
        (self.shift + self.e / self.d, Wide::new(self.d, self.scale))
    }

    fn summary(&self) -> Summary {
        let (excess, value) = (self.e / self.d, self.mean().0);
        let raw = self.ee + excess * excess * self.dd;
        let effective_sample_size = self.effective_sample_size();
        Summary {
            visits: self.visits,
            value,
            standard_error: standard_error(raw - 2.0 * excess * self.de, raw, self.episodes, self.d, value),
            effective_sample_size,
            degrees_of_freedom: effective_sample_size - 1.0,
        }
    }

    fn diagnostics(&self) -> Diagnostics {
        RangedWeightedMoments { sums: *self, least: f64::NAN, most: f64::NAN, pooling: 0.0 }.diagnostics()
    }
}

/// With the extremes of the values that have any weight.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RangedWeightedMoments {
    sums: WeightedMoments,
    least: f64,
    most: f64,
    /// Σ (D − 1)² less Σ (D − visits)², as an episode's expected weight is its number of visits.
    pooling: f64,
}

impl RangedWeightedMoments {
    #[inline(always)]
    fn include(&mut self, least: f64, most: f64) {
        if self.sums.d == 0.0 {
            (self.least, self.most) = (least, most);
        }
        (self.least, self.most) = (lesser(self.least, least), greater(self.most, most));
    }
}

impl Moments for RangedWeightedMoments {
    type Term = Visit;

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.sums.is_empty()
    }

    #[inline(always)]
    fn add(&mut self, visit @ Visit { weight, value, count }: Visit, opening: impl FnOnce()) {
        self.sums.add_after(visit, opening, || (self.least, self.most) = (value, value));
        // With no branch: a value that has no weight becomes NaN, which is neither less nor more.
        let value = f64::from_bits(value.to_bits() | u64::from(weight.mantissa == 0.0).wrapping_neg());
        (self.least, self.most) = (lesser(self.least, value), greater(self.most, value));
        if count != 1.0 {
            self.pooling += (count - 1.0) * (2.0 * weight.to_f64() - count - 1.0);
        }
    }

    #[inline(always)]
    fn merge(&mut self, other: &Self) {
        if other.sums.d != 0.0 {
            self.include(other.least, other.most);
        }
        self.pooling += other.pooling;
        self.sums.merge(&other.sums);
    }

    fn mean(&self) -> (f64, Wide) {
        self.sums.mean()
    }

    fn summary(&self) -> Summary {
        self.sums.summary()
    }

    fn diagnostics(&self) -> Diagnostics {
        let WeightedMoments { episodes, visits, scale, dd, .. } = self.sums;
        let (sum, squares) = (self.mean().1.to_f64(), Wide::new(dd, 2.0 * scale).to_f64());
        let excesses = squares - 2.0 * sum + episodes - self.pooling;
        let spread = (excesses - (sum - visits).powi(2) / episodes).max(0.0);
        Diagnostics {
            mean_weight: sum / visits,
            mean_weight_error: (spread * episodes / (episodes - 1.0)).sqrt() / visits,
            ..Diagnostics::unweighted(self.summary(), self.least, self.most)
        }
    }
}

/// For ΣN / visits. The weighted returns give the effective sample size and the diagnostics.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct OrdinaryMoments {
    terms: RangedWeightedMoments,
    returns: RangedWeightedMoments,
}

impl Moments for OrdinaryMoments {
    type Term = OrdinaryVisit;

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    #[inline(always)]
    fn add(&mut self, OrdinaryVisit { visit, term }: OrdinaryVisit, opening: impl FnOnce()) {
        self.terms.add(Visit { weight: Wide { mantissa: visit.count, scale: 0.0 }, value: term, ..visit }, opening);
        self.returns.add(visit, || ());
    }

    fn merge(&mut self, other: &Self) {
        self.terms.merge(&other.terms);
        self.returns.merge(&other.returns);
    }

    fn mean(&self) -> (f64, Wide) {
        self.terms.mean()
    }

    fn summary(&self) -> Summary {
        Summary { effective_sample_size: self.returns.sums.effective_sample_size(), ..self.terms.summary() }
    }

    fn diagnostics(&self) -> Diagnostics {
        let (terms, returns) = (self.terms.diagnostics(), self.returns.diagnostics());
        let (pull_down, pull_up) = (terms.pull_down.max(returns.pull_down), terms.pull_up.max(returns.pull_up));
        Diagnostics { pull_down, pull_up, ..returns }
    }
}
