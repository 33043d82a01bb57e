//! What a visit contributes, and how the visits of one episode to one cell pool.

use bytemuck::Zeroable;

use super::Wide;

pub trait Term: Copy + Zeroable + Send {
    /// Combines two visits of one episode into one term.
    fn pool(&mut self, other: Self);
}

impl Term for f64 {
    fn pool(&mut self, _: f64) {
        unreachable!("every-visit estimates use terms that count their visits");
    }
}

/// Returns with no weights: their `count`, the `first`, and the sum of the others' excesses over that.
#[derive(Clone, Copy, Zeroable)]
pub struct PooledReturns {
    pub first: f64,
    pub excess: f64,
    pub count: f64,
}

impl Term for PooledReturns {
    #[inline(always)]
    fn pool(&mut self, other: Self) {
        self.excess += other.excess + other.count * (other.first - self.first);
        self.count += other.count;
    }
}

/// What off-policy visits contribute: a `value`, and the importance `weight` behind it.
#[derive(Clone, Copy, Zeroable)]
pub struct Visit {
    pub weight: Wide,
    pub value: f64,
    /// More than 1 once an episode's visits to a cell are pooled.
    pub count: f64,
}

impl Visit {
    #[inline(always)]
    pub fn new(weight: Wide, value: f64) -> Self {
        Self { weight, value, count: 1.0 }
    }

    pub(super) fn reweighed(self, ratio: f64, times: f64) -> Self {
        Self { weight: self.weight * (ratio * times), count: self.count * times, ..self }
    }
}

impl Term for Visit {
    #[inline(always)]
    fn pool(&mut self, other: Self) {
        let weight = self.weight + other.weight;
        let share = if weight.mantissa == 0.0 { 0.0 } else { other.weight.over(weight) };
        let value = if share == 1.0 { other.value } else { self.value + share * (other.value - self.value) };
        *self = Self { weight, value, count: self.count + other.count };
    }
}

impl From<PooledReturns> for Visit {
    #[inline(always)]
    fn from(PooledReturns { first, excess, count }: PooledReturns) -> Self {
        Self { weight: Wide { mantissa: count, scale: 0.0 }, value: first + excess / count, count }
    }
}

/// A visit to an estimator that divides by the number of visits, with its `term` N_t.
#[derive(Clone, Copy, Zeroable)]
pub struct OrdinaryVisit {
    pub visit: Visit,
    pub term: f64,
}

impl OrdinaryVisit {
    pub(super) fn reweighed(self, ratio: f64, times: f64, baseline: f64) -> Self {
        Self { visit: self.visit.reweighed(ratio, times), term: baseline + ratio * (self.term - baseline) }
    }
}

impl Term for OrdinaryVisit {
    #[inline(always)]
    fn pool(&mut self, other: Self) {
        self.visit.pool(other.visit);
        self.term += (other.term - self.term) * (other.visit.count / self.visit.count);
    }
}
