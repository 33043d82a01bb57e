//! One episode of a log, [`WIDTH`] steps at a time.

use fearless_simd::{f64x8, prelude::*, u64x8};

use super::{Column, InputColumns, Wide};
use crate::generate::Log;
use crate::memory;

pub(super) const WIDTH: usize = 8;

/// One episode's columns. Each runs on for at least [`WIDTH`] more finite numbers, which mean nothing.
#[derive(Clone, Copy)]
pub(super) struct Episode<'a, S> {
    pub simd: S,
    pub first_row: usize,
    pub len: usize,
    pub gamma: f64,
    pub ratios: &'a [f64],
    pub rewards: &'a [f64],
    /// q and v, which has one more number still.
    pub model: Option<[&'a [f64]; 2]>,
    /// γᵗ.
    pub discounts: &'a [f64],
    pub upcoming: &'a Upcoming,
}

/// Up to [`WIDTH`] steps from `t` on, whose weights share a scale. Past the last, every number is 0.
#[derive(Clone, Copy)]
pub(super) struct Steps<S: Simd> {
    pub t: usize,
    pub len: usize,
    /// Whether the episode's last step may be one of them.
    pub may_end: bool,
    pub scale: f64,
    pub weights: f64x8<S>,
    /// The two [`Signal`](super::Signal)s.
    pub signals: [f64x8<S>; 2],
}

impl<S: Simd> Episode<'_, S> {
    /// `len` of its steps, as an episode of their own.
    #[inline(always)]
    pub fn part(self, first: usize, len: usize) -> Self {
        let (ratios, rewards) = (&self.ratios[first..], &self.rewards[first..]);
        let model = self.model.map(
            #[inline(always)]
            |[q, v]| [&q[first..], &v[first..]],
        );
        Self { first_row: self.first_row + first, len, ratios, rewards, model, ..self }
    }

    /// v(S₀), or 0 without a value model.
    #[inline(always)]
    pub fn first_value(&self) -> f64 {
        self.model.map_or(0.0, |[_, v]| v[0])
    }

    #[inline(always)]
    pub fn vector(&self, numbers: &[f64], first: usize) -> f64x8<S> {
        f64x8::from_slice(self.simd, &numbers[first..first + WIDTH])
    }

    /// R - q for the steps from `t` on, which is the residual of a last step. It is R without a value model.
    #[inline(always)]
    pub fn errors(&self, t: usize) -> f64x8<S> {
        let rewards = self.vector(self.rewards, t);
        if let Some([q, _]) = self.model { rewards - self.vector(q, t) } else { rewards }
    }

    /// The [`errors`](Self::errors) of all the steps.
    #[inline(always)]
    pub fn push_errors(&self, numbers: &mut Vec<f64>) {
        let end = numbers.len() + self.len;
        for t in (0..self.len).step_by(WIDTH) {
            numbers.extend_from_slice(self.errors(t).as_slice());
        }
        numbers.truncate(end);
    }

    /// All the bits for each of the steps from `t` on that comes before `end`, and none for the others.
    #[inline(always)]
    fn before(&self, end: usize, t: usize) -> u64x8<S> {
        static MASKS: [[u64; WIDTH]; 2] = [[u64::MAX; WIDTH], [0; WIDTH]];
        u64x8::from_slice(self.simd, &MASKS.as_flattened()[WIDTH - (end - t).min(WIDTH)..][..WIDTH])
    }

    /// Whether each ratio could be a weight as it is.
    #[inline(always)]
    pub fn needs_no_scale(&self) -> bool {
        let mut fits = true;
        for t in (0..self.len).step_by(WIDTH) {
            fits &= Wide::need_no_rescaling(self.within(self.len, t, self.vector(self.ratios, t)));
        }
        fits
    }

    /// The `numbers` of the steps from `t` on, with 0 from the `end` on.
    #[inline(always)]
    pub fn within(&self, end: usize, t: usize, numbers: f64x8<S>) -> f64x8<S> {
        (self.before(end, t) & numbers.bitcast::<u64x8<S>>()).bitcast()
    }

    /// Shows `visit` all the steps in order, and gives the last weight.
    #[inline(always)]
    pub fn walk(&self, mut visit: impl FnMut(Steps<S>)) -> Wide {
        let (mut t, mut last) = (0, 1.0);
        while t + WIDTH < self.len {
            let Some(weights) = running_products(last, self.vector(self.ratios, t)) else {
                return self.walk_with_scales(t, last.into(), visit);
            };
            visit(self.steps(t, WIDTH, false, weights, 0.0));
            (t, last) = (t + WIDTH, weights[WIDTH - 1]);
        }
        let ones = f64x8::splat(self.simd, 1.0);
        let ratios = self.within(self.len, t, self.vector(self.ratios, t)) + (ones - self.within(self.len, t, ones));
        let Some(weights) = running_products(last, ratios) else {
            return self.walk_with_scales(t, last.into(), visit);
        };
        visit(self.steps(t, self.len - t, true, weights, 0.0));
        Wide { mantissa: weights[WIDTH - 1], scale: 0.0 }
    }

    /// The rest of a walk from `t` on, once a weight is out of the range of mantissas.
    #[inline(always)]
    fn walk_with_scales(&self, mut t: usize, mut last: Wide, mut visit: impl FnMut(Steps<S>)) -> Wide {
        while t < self.len {
            let (mantissas, len);
            (mantissas, len, last) = share_a_scale(last, &self.ratios[t..self.len]);
            visit(self.steps(t, len, true, mantissas.simd_into(self.simd), last.scale));
            t += len;
        }
        last
    }

    #[inline(always)]
    fn steps(&self, t: usize, len: usize, may_end: bool, mut weights: f64x8<S>, scale: f64) -> Steps<S> {
        self.upcoming.fetch(self.first_row + t);
        let (mut discounts, rewards) = (self.vector(self.discounts, t), self.vector(self.rewards, t));
        if may_end {
            (weights, discounts) = (self.within(t + len, t, weights), self.within(t + len, t, discounts));
        }
        let mut residuals = self.errors(t);
        if let Some([_, v]) = self.model {
            let onward =
                if may_end { self.within(self.len - 1, t, self.vector(v, t + 1)) } else { self.vector(v, t + 1) };
            residuals += onward * self.gamma;
        }
        Steps { t, len, may_end, scale, weights, signals: [rewards * discounts, residuals * discounts] }
    }
}

/// The weights that follow the `last`, unless one would need a scale.
#[inline(always)]
fn running_products<S: Simd>(last: f64, ratios: f64x8<S>) -> Option<f64x8<S>> {
    let mut products = ratios * ratios.shift_elements_right::<1>(1.0);
    products *= products.shift_elements_right::<2>(1.0);
    products *= products.shift_elements_right::<4>(1.0);
    products *= last;
    Wide::need_no_rescaling(products).then_some(products)
}

/// The mantissas of the next weights after `last`, for as long as they have one scale; their number;
/// and the last of them.
#[cold]
#[inline(never)]
fn share_a_scale(mut last: Wide, ratios: &[f64]) -> ([f64; WIDTH], usize, Wide) {
    let (mut mantissas, mut len) = ([0.0; WIDTH], 0);
    for &ratio in ratios.iter().take(WIDTH) {
        let next = last * ratio;
        if len > 0 && next.scale != last.scale {
            break;
        }
        (mantissas[len], len, last) = (next.mantissa, len + 1, next);
    }
    (mantissas, len, last)
}

/// The columns that a pass reads from memory. The reward takes the place of any that it does not.
pub(super) struct Upcoming {
    numbers: [*const f64; 5],
    labels: Option<[*const i32; 2]>,
}

impl Upcoming {
    /// Two blocks.
    const ROWS_AHEAD: usize = 1024;

    #[inline(always)]
    pub fn new(log: &Log, InputColumns { ratios, value_model }: InputColumns) -> Self {
        let [q, v] = value_model.map_or([None; 2], |model| model.map(Some));
        let columns = [None, ratios.map(|it| it.target), ratios.and_then(|it| it.behavior), q, v];
        let has_table = columns.iter().flatten().any(|it| !matches!(it, Column::ByRow(_) | Column::Constant(_)));
        Self {
            numbers: columns.map(|it| if let Some(Column::ByRow(own)) = it { own } else { log.reward }.as_ptr()),
            labels: has_table.then_some([log.state.as_ptr(), log.action.as_ptr()]),
        }
    }

    /// For a pass that has come to this `row`.
    #[inline(always)]
    pub fn fetch(&self, row: usize) {
        let row = row + Self::ROWS_AHEAD;
        self.numbers.iter().for_each(|column| memory::prefetch(column.wrapping_add(row)));
        if let Some(labels) = self.labels {
            labels.iter().for_each(|column| memory::prefetch(column.wrapping_add(row)));
        }
    }
}
