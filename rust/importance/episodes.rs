//! What each episode of a log says about the value of a policy.
//!
//! These passes go forward, with W_t = ρ_{0:t}: the per-step normalisers need that order, and it
//! gives the other estimators at t = 0 on the way.

use fearless_simd::{f64x8, prelude::*};

use super::pass::{CHUNK_EPISODES, LogPass, Visitor};
use super::totals::Sums;
use super::walk::{Episode, Steps, WIDTH};
use super::{DiscountAware, Inputs, Recursion, Signal, StepTotals, Wide};
use crate::error::Result;
use crate::generate::Step;
use crate::memory;
use crate::model::Next;
use crate::run::Poller;
use crate::simd::total;

/// Columns with one number for each episode. A column is empty if it is not wanted, or if it would be all zeros.
type Columns<const N: usize> = [Vec<f64>; N];
const MANTISSAS: usize = 0;
const SCALES: usize = 1;

/// Adds an episode's `weight`, and the `others` of its numbers that are `wanted`.
#[inline(always)]
fn push<const N: usize>(columns: &mut [Vec<f64>], weight: Wide, others: [f64; N], wanted: &[bool]) {
    if weight.scale != 0.0 {
        let before = columns[MANTISSAS].len();
        columns[SCALES].resize(before, 0.0);
        columns[SCALES].push(weight.scale);
    }
    columns[MANTISSAS].push(weight.mantissa);
    for ((column, number), &is_wanted) in columns[SCALES + 1..].iter_mut().zip(others).zip(wanted) {
        if is_wanted {
            column.push(number);
        }
    }
}

/// Adds a chunk's columns to those of a log of so many `episodes`.
fn extend<const N: usize>(all: &mut Columns<N>, more: Columns<N>, episodes: usize) -> Result<()> {
    let (before, added) = (all[MANTISSAS].len(), more[MANTISSAS].len());
    for (column, more) in all.iter_mut().zip(more).filter(|(column, more)| column.len() + more.len() > 0) {
        memory::reserve(column, episodes - column.len())?;
        column.resize(before, 0.0);
        column.extend(more);
        column.resize(before + added, 0.0);
    }
    Ok(())
}

impl LogPass<'_> {
    /// The first pass, which also adds to `totals`. Gives the mantissa and scale of the whole weight; the return,
    /// unless every episode has one step; Σ_t W_t γᵗ R_{t+1}, if that is asked for; and with a value model, v(S₀) and
    /// the sum of the residuals, with W_t and without.
    pub fn terms(&self, totals: &mut StepTotals, per_decision: bool, poller: &mut Poller) -> Result<Columns<7>> {
        let (mut all, has_model) = (Columns::default(), self.input_columns.value_model.is_some());
        let wanted = [self.log.reward.len() > self.log.len(), per_decision, has_model, has_model, has_model];
        let merge = |mut part: TermsPart| {
            for (t, running) in part.totals.running.iter_mut().enumerate() {
                let [weights, squares, rewards, residuals] = part.unscaled[t / WIDTH].0.map(|sums| sums[t % WIDTH]);
                running.merge(Sums::new([weights, squares, rewards, if has_model { residuals } else { rewards }], 0.0));
            }
            part.totals.heaviest = part.heaviest.into_iter().fold(0.0, f64::max);
            totals.merge(&part.totals);
            extend(&mut all, part.terms, self.log.len())
        };
        match has_model {
            true => self.pass(poller, &TermsVisitor::<true> { wanted }, merge),
            false => self.pass(poller, &TermsVisitor::<false> { wanted }, merge),
        }?;
        Ok(all)
    }

    /// The mantissa and scale of the weight D₀, and the value N₀ / D₀, of the discounting-aware recursion.
    pub fn discount_aware(&self, poller: &mut Poller) -> Result<Columns<3>> {
        let mut all = Columns::default();
        self.pass(poller, &DiscountAwareVisitor, |terms| extend(&mut all, terms, self.log.len()))?;
        Ok(all)
    }

    /// The second pass: each episode's influence on Σ_{t < horizon} ΣW_t x_t / ΣW_t, by the delta method. It has one
    /// for each of the `horizons`, which rise.
    pub fn influence(
        &self,
        totals: &StepTotals,
        signal: Signal,
        horizons: &[usize],
        poller: &mut Poller,
    ) -> Result<Vec<f64>> {
        let normalisers = Normalisers::new(totals, signal);
        let later = horizons.iter().map(|&horizon| (horizon, normalisers.later_means(horizon))).collect();
        let mut all = memory::room(self.log.len() * horizons.len())?;
        self.reading(signal)
            .pass(poller, &InfluenceVisitor { normalisers, later }, |more| memory::append(&mut all, &more))?;
        Ok(all)
    }

    /// What a bootstrap of that sum resamples. For each episode: v(S₀), and then for each step its
    /// share w_t of the weight, w_t x_t, and w_t again if the step is the last.
    /// Gives the records end to end, and their offsets.
    pub fn records(&self, totals: &StepTotals, signal: Signal, poller: &mut Poller) -> Result<(Vec<f64>, Vec<i64>)> {
        let mut all = memory::room(self.log.len() + 3 * self.log.reward.len())?;
        self.reading(signal).pass(poller, &Normalisers::new(totals, signal), |more| memory::append(&mut all, &more))?;
        let mut offsets = memory::room(self.log.offsets.len())?;
        offsets.extend(self.log.offsets.iter().enumerate().map(|(episode, steps)| episode as i64 + 3 * steps));
        Ok((all, offsets))
    }

    /// Without a value model, the residual is the reward.
    fn reading(&self, signal: Signal) -> Self {
        let mut pass = *self;
        pass.input_columns.value_model.take_if(|_| matches!(signal, Signal::Reward));
        pass
    }
}

/// Without a value model it leaves out the residuals, which are then the rewards.
struct TermsVisitor<const HAS_MODEL: bool> {
    wanted: [bool; 5],
}

#[derive(Default)]
struct TermsPart {
    terms: Columns<7>,
    totals: StepTotals,
    /// The running [`Sums`] of weights that need no scale, in a form that adds as vectors.
    unscaled: Vec<Unscaled>,
    /// Likewise, the largest weights that a ratio was applied to.
    heaviest: [f64; WIDTH],
}

impl TermsPart {
    #[inline(always)]
    fn reach(&mut self, steps: usize) {
        if self.totals.running.len() < steps {
            self.totals.reach(steps);
            self.unscaled.resize(steps.div_ceil(WIDTH), Default::default());
        }
    }
}

#[derive(Clone, Default)]
#[repr(align(64))]
struct Unscaled([[f64; WIDTH]; 4]);

impl<const HAS_MODEL: bool> Visitor for TermsVisitor<HAS_MODEL> {
    type Part = TermsPart;

    #[inline(always)]
    fn visit<S: Simd>(&self, part: &mut TermsPart, episode: Episode<S>) {
        part.reach(episode.len);
        let (TermsPart { terms, totals, unscaled, heaviest }, Episode { simd, len, .. }) = (part, episode);
        let (mut own, mut most) = ([f64x8::splat(simd, 0.0); 4], episode.vector(heaviest, 0));
        let weight @ Wide { mantissa, scale } = Episode { model: episode.model.filter(|_| HAS_MODEL), ..episode }.walk(
            #[inline(always)]
            |Steps { t, len: count, may_end, scale, weights, signals }| {
                let mut sums = [weights, weights * weights, weights * signals[0], weights * signals[1]];
                if scale.to_bits() == 0 && t % WIDTH == 0 {
                    for (total, more) in unscaled[t / WIDTH].0[..3 + usize::from(HAS_MODEL)].iter_mut().zip(sums) {
                        (episode.vector(total, 0) + more).store_slice(total);
                    }
                } else {
                    sums = add_scaled(&mut totals.running[t..t + count], sums.map(|sum| *sum), scale)
                        .map(|sum| sum.simd_into(simd));
                }
                own = [own[0] + signals[0], own[1] + sums[2], own[2] + sums[3], own[3] + signals[1]];
                most = most.max(if may_end { episode.within(len - 1, t, sums[0]) } else { sums[0] });
            },
        );
        most.store_slice(heaviest);
        totals.ended[len - 1].merge(Sums::new([mantissa, mantissa * mantissa, 0.0, 0.0], scale));
        let [returns, per_decision] = [total(own[0]), total(own[1])];
        match HAS_MODEL {
            true => push(
                terms,
                weight,
                [returns, per_decision, episode.first_value(), total(own[2]), total(own[3])],
                &self.wanted,
            ),
            false => push(terms, weight, [returns, per_decision], &self.wanted),
        }
    }

    #[inline(always)]
    fn visit_singles<S: Simd>(&self, part: &mut TermsPart, all: Episode<S>) -> bool {
        let (Episode { len, ratios, rewards, .. }, mut sums) = (all, [f64x8::splat(all.simd, 0.0); 4]);
        for t in (0..len).step_by(WIDTH) {
            let weights = all.within(len, t, all.vector(ratios, t));
            sums = [
                sums[0] + weights,
                sums[1] + weights * weights,
                sums[2] + weights * all.vector(rewards, t),
                sums[3] + weights * all.errors(t),
            ];
            all.upcoming.fetch(all.first_row + t);
        }
        let sums = [total(sums[0]), total(sums[1]), total(sums[2]), total(sums[3])];
        part.reach(1);
        part.totals.running[0].merge(Sums::new(sums, 0.0));
        part.totals.ended[0].merge(Sums::new([sums[0], sums[1], 0.0, 0.0], 0.0));
        let [weights, _, returns, per_decision, values, corrections, residuals] = &mut part.terms;
        let (ratios, rewards) = (&ratios[..len], &rewards[..len]);
        weights.reserve(CHUNK_EPISODES.saturating_sub(weights.len()));
        weights.extend(ratios);
        if self.wanted[0] {
            returns.extend(rewards);
        }
        if self.wanted[1] {
            per_decision.extend(ratios.iter().zip(rewards).map(|(weight, reward)| weight * reward));
        }
        if let Some([_, v]) = all.model {
            values.extend(&v[..len]);
            all.push_errors(residuals);
            let own = &residuals[residuals.len() - len..];
            corrections.extend(ratios.iter().zip(own).map(|(weight, residual)| weight * residual));
        }
        true
    }
}

/// Adds `sums` to the `running` ones step by step, and gives them as floats, with the weights kept finite.
#[cold]
#[inline(never)]
fn add_scaled(running: &mut [Sums], sums: [[f64; WIDTH]; 4], scale: f64) -> [[f64; WIDTH]; 4] {
    running.iter_mut().enumerate().for_each(|(i, total)| total.merge(Sums::new(sums.map(|sum| sum[i]), scale)));
    let mut floats = sums.map(|sum| sum.map(|mantissa| Wide { mantissa, scale }.to_f64()));
    floats[0] = floats[0].map(|weight| weight.min(f64::MAX));
    floats
}

struct DiscountAwareVisitor;

impl Visitor for DiscountAwareVisitor {
    type Part = Columns<3>;

    #[inline(always)]
    fn visit<S: Simd>(&self, terms: &mut Self::Part, Episode { len, gamma, ratios, rewards, .. }: Episode<S>) {
        let (mut recursion, inputs) = (DiscountAware::new(gamma, false), Inputs { ratio: ratios, ..Inputs::default() });
        let step = |t: usize| Step { row: 0, next: Next::new(0, t + 1 == len, false), reward: rewards[t] };
        for t in (1..len).rev() {
            recursion.back(step(t), t, inputs);
        }
        let visit = recursion.back(step(0), 0, inputs);
        push(terms, visit.weight, [visit.value], &[true]);
    }
}

struct InfluenceVisitor {
    normalisers: Normalisers,
    /// Each horizon, with its [`Normalisers::later_means`].
    later: Vec<(usize, Vec<Wide>)>,
}

impl Visitor for InfluenceVisitor {
    type Part = Vec<f64>;

    #[inline(always)]
    fn visit<S: Simd>(&self, influences: &mut Vec<f64>, episode: Episode<S>) {
        let (mut influence, mut ahead) = (f64x8::splat(episode.simd, 0.0), &self.later[..]);
        let weight = episode.walk(
            #[inline(always)]
            |steps| {
                let terms = self.normalisers.shares(&episode, steps)
                    * (steps.signals[1] - episode.vector(&self.normalisers.means, steps.t));
                while let [(horizon, _), rest @ ..] = ahead
                    && *horizon < steps.t + steps.len
                {
                    influences.push(total(influence + episode.within(*horizon, steps.t, terms)));
                    ahead = rest;
                }
                influence += terms;
            },
        );
        for (_, later) in ahead {
            influences.push(total(influence) - weight.times(later[episode.len]));
        }
    }

    #[inline(always)]
    fn visit_singles<S: Simd>(&self, influences: &mut Vec<f64>, all: Episode<S>) -> bool {
        let [(1.., later)] = &self.later[..] else { return false };
        let (inverse, mean, later) = (self.normalisers.unscaled[0], self.normalisers.means[0], later[1]);
        let first = influences.len();
        all.push_errors(influences);
        for (signal, &weight) in influences[first..].iter_mut().zip(all.ratios) {
            *signal = weight * inverse * (*signal - mean) - Wide { mantissa: weight, scale: 0.0 }.times(later);
        }
        true
    }
}

impl Visitor for Normalisers {
    type Part = Vec<f64>;

    #[inline(always)]
    fn visit<S: Simd>(&self, numbers: &mut Vec<f64>, episode: Episode<S>) {
        numbers.push(episode.first_value());
        episode.walk(
            #[inline(always)]
            |steps| {
                let shares = (*self.shares(&episode, steps)).into_iter().zip(*steps.signals[1]).take(steps.len);
                numbers.extend(shares.flat_map(|(share, signal)| [share, share * signal, 0.0]));
            },
        );
        if let [.., share, _, last] = &mut numbers[..] {
            *last = *share;
        }
    }
}

/// For each step, and [`WIDTH`] more. All are 0 for a step with no weight.
struct Normalisers {
    /// 1 / ΣW_t.
    inverses: Vec<Wide>,
    /// The same as finite floats, for weights that need no scale.
    unscaled: Vec<f64>,
    means: Vec<f64>,
}

impl Normalisers {
    fn new(totals: &StepTotals, signal: Signal) -> Self {
        let steps = totals.by_step();
        let normaliser = |t: usize| match steps.get(t).filter(|sums| sums.weight().mantissa > 0.0) {
            Some(sums) => (Wide::new(1.0 / sums.weight().mantissa, 0.0 - sums.weight().scale), sums.mean(signal)),
            None => (Wide::ZERO, 0.0),
        };
        let (inverses, means): (Vec<Wide>, _) = (0..steps.len() + WIDTH).map(normaliser).unzip();
        Self { unscaled: inverses.iter().map(|inverse| inverse.to_f64().min(f64::MAX)).collect(), inverses, means }
    }

    /// From each step on to the `horizon`, Σ mean / ΣW: an episode that has ended goes on diluting the later means.
    fn later_means(&self, horizon: usize) -> Vec<Wide> {
        let mut later = vec![Wide::ZERO; self.means.len() + 1];
        (0..self.means.len().min(horizon))
            .rev()
            .for_each(|t| later[t] = later[t + 1] + self.inverses[t] * self.means[t]);
        later
    }

    /// w_t.
    #[inline(always)]
    fn shares<S: Simd>(&self, episode: &Episode<S>, Steps { t, scale, weights, .. }: Steps<S>) -> f64x8<S> {
        #[cold]
        #[inline(never)]
        fn scaled(weights: [f64; WIDTH], scale: f64, inverses: &[Wide]) -> [f64; WIDTH] {
            std::array::from_fn(|i| Wide { mantissa: weights[i], scale }.times(inverses[i]))
        }
        match scale.to_bits() {
            0 => weights * episode.vector(&self.unscaled, t),
            _ => scaled(*weights, scale, &self.inverses[t..]).simd_into(episode.simd),
        }
    }
}

/// Σ_k factorᵏ terms[t + k], to the end of the episode, for each step t.
pub fn discounted_sums(offsets: &[i64], terms: &[f64], factor: f64) -> Result<Vec<f64>> {
    let mut sums = memory::zeros(terms.len())?;
    for bounds in offsets.windows(2) {
        let (rows, mut sum) = (bounds[0] as usize..bounds[1] as usize, 0.0);
        for (slot, term) in sums[rows.clone()].iter_mut().zip(&terms[rows]).rev() {
            sum = term + factor * sum;
            *slot = sum;
        }
    }
    Ok(sums)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::Log;
    use crate::importance::{Column, InputColumns, Ratios};
    use crate::run::Idle;
    use crate::simd::same_at_every_level;

    #[test]
    fn passes_are_the_same_with_any_instructions() {
        let numbers: Vec<f64> = (0..3000).map(|i| 1.3 + f64::from(i).sin()).collect();
        let (offsets, codes, column) = (&[0, 1, 9, 30, 700, 3000], &[0; 3000], Column::ByRow(&numbers));
        let log = Log {
            offsets,
            state: codes,
            action: codes,
            reward: &numbers,
            truncated: &[false; 5],
            last_state: &[0; 5],
            n_actions: 1,
            weights: None,
        };
        let ratios = Some(Ratios { target: column, behavior: Some(Column::Constant(1.0)), clip: 2.2, staying: None });
        let pass = LogPass {
            log,
            input_columns: InputColumns { ratios, value_model: Some([column; 2]) },
            gamma: 0.99,
            threads: 1,
        };
        same_at_every_level(|| {
            let (mut totals, poller) = (StepTotals::default(), &mut Poller::new(&Idle));
            let terms = pass.terms(&mut totals, true, poller).unwrap();
            (terms, pass.influence(&totals, Signal::Residual, &[5, usize::MAX], poller).unwrap())
        });
    }
}
