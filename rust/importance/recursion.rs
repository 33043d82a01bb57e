//! Each estimator as a recursion from the end of an episode, with N_T = 0 and D_T = 1.
//!
//! For Q the visited step's action is given, so its ratio counts as 1 there.

use std::ops::{Add, Mul};

use super::wide::is_in_range;
use super::{Inputs, OrdinaryVisit, PooledReturns, Term, Visit, Wide};
use crate::generate::Step;

pub trait Recursion: Copy + Sync {
    type Term: Term;

    /// The columns that it reads, cut to `len`: a loop of that length then checks no bounds.
    #[inline(always)]
    fn cut(inputs: Inputs, len: usize) -> Inputs {
        Inputs { ratio: &inputs.ratio[..len], ..inputs }
    }

    /// Moves back over `step`, the `i`-th of its block, and gives the term of a visit there.
    /// An ending starts the recursion afresh, so a block is one loop with no branch.
    fn back(&mut self, step: Step, i: usize, inputs: Inputs) -> Self::Term;

    /// `term` with one more `ratio` in its weight, for a visit that counts `times` over.
    fn reweighed(&self, term: Self::Term, ratio: f64, times: f64) -> Self::Term;
}

/// Whether a step ends its episode, as factors to look up: a branch would be mispredicted.
#[derive(Clone, Copy)]
struct Endings {
    goes_on: [f64; 2],
    ends: [f64; 2],
}

impl Endings {
    const FACTORS: Self = Self { goes_on: [1.0, 0.0], ends: [0.0, 1.0] };

    /// 1 and 0 if the episode goes on, and 0 and 1 if not.
    #[inline(always)]
    fn of(&self, step: Step) -> [f64; 2] {
        [self.goes_on[usize::from(step.next.ends())], self.ends[usize::from(step.next.ends())]]
    }
}

/// G_t = R_{t+1} + γ G_{t+1}.
#[derive(Clone, Copy)]
pub struct Return {
    /// γ, and 0 for an ending.
    discounts: [f64; 2],
    value: f64,
}

impl Return {
    pub fn new(gamma: f64) -> Self {
        Self { discounts: [gamma, 0.0], value: 0.0 }
    }

    #[inline(always)]
    fn discount(&self, step: Step) -> f64 {
        self.discounts[usize::from(step.next.ends())]
    }
}

impl Recursion for Return {
    type Term = f64;

    #[inline(always)]
    fn cut(inputs: Inputs, _: usize) -> Inputs {
        inputs
    }

    #[inline(always)]
    fn back(&mut self, step: Step, _: usize, _: Inputs) -> f64 {
        self.value = self.discount(step).mul_add(self.value, step.reward);
        self.value
    }

    fn reweighed(&self, _: f64, _: f64, _: f64) -> f64 {
        unreachable!("weighted visits use a weighted recursion");
    }
}

/// The same, where every visit counts.
#[derive(Clone, Copy)]
pub struct EveryReturn(pub Return);

impl Recursion for EveryReturn {
    type Term = PooledReturns;

    #[inline(always)]
    fn cut(inputs: Inputs, _: usize) -> Inputs {
        inputs
    }

    #[inline(always)]
    fn back(&mut self, step: Step, i: usize, inputs: Inputs) -> PooledReturns {
        PooledReturns { first: self.0.back(step, i, inputs), excess: 0.0, count: 1.0 }
    }

    fn reweighed(&self, _: PooledReturns, _: f64, _: f64) -> PooledReturns {
        unreachable!("weighted visits use a weighted recursion");
    }
}

/// The weight D_t = ρ_t D_{t+1}, on the value G_t.
#[derive(Clone, Copy)]
pub struct PerTrajectory {
    returns: Return,
    endings: Endings,
    /// D_t is kept as these two factors: D_{t+1} and ρ_t.
    later: Wide,
    ratio: f64,
    action_given: bool,
}

impl PerTrajectory {
    pub fn new(gamma: f64, action_given: bool) -> Self {
        Self { returns: Return::new(gamma), endings: Endings::FACTORS, later: Wide::ONE, ratio: 1.0, action_given }
    }
}

impl Recursion for PerTrajectory {
    type Term = Visit;

    #[inline(always)]
    fn back(&mut self, step: Step, i: usize, inputs: Inputs) -> Visit {
        let ([goes_on, ends], Wide { mantissa, scale }) = (self.endings.of(step), self.later);
        // Only one operation stands between each weight and the next. Adding 0 keeps a scale from being −0.
        self.later = Wide::new(mantissa.mul_add(goes_on * self.ratio, ends), scale.mul_add(goes_on, 0.0));
        self.ratio = inputs.ratio[i];
        let weight = if self.action_given { self.later } else { self.later * self.ratio };
        Visit::new(weight, self.returns.back(step, i, inputs))
    }

    fn reweighed(&self, term: Visit, ratio: f64, times: f64) -> Visit {
        term.reweighed(ratio, times)
    }
}

/// The weight D_t = ρ_t (1 − γ + γ D_{t+1}), on the value N_t / D_t, where N_t = R_{t+1} D_t + γ ρ_t N_{t+1}.
#[derive(Clone, Copy)]
pub struct DiscountAware {
    gamma: f64,
    endings: Endings,
    /// D_t is kept as two factors, of which this is the one without ρ_t.
    later: Wide,
    ratio: f64,
    value: f64,
    action_given: bool,
}

impl DiscountAware {
    pub fn new(gamma: f64, action_given: bool) -> Self {
        Self { gamma, endings: Endings::FACTORS, later: Wide::ONE, ratio: 1.0, value: 0.0, action_given }
    }
}

impl Recursion for DiscountAware {
    type Term = Visit;

    #[inline(always)]
    fn back(&mut self, step: Step, i: usize, inputs: Inputs) -> Visit {
        let ([goes_on, ends], gamma, Wide { mantissa, scale }) = (self.endings.of(step), self.gamma, self.later);
        let surviving =
            Wide { mantissa: mantissa * (gamma * goes_on * self.ratio), scale: scale.mul_add(goes_on, 0.0) };
        let stopping = goes_on.mul_add(1.0 - gamma, ends);
        self.later = match scale.to_bits() {
            0 => (surviving.mantissa + stopping).into(),
            _ => Wide::new(surviving.mantissa, surviving.scale) + stopping.into(),
        };
        let share = if gamma == 1.0 { goes_on } else { surviving.over(self.later) };
        (self.value, self.ratio) = (step.reward + share * self.value, inputs.ratio[i]);
        Visit::new(if self.action_given { self.later } else { self.later * self.ratio }, self.value)
    }

    fn reweighed(&self, term: Visit, ratio: f64, times: f64) -> Visit {
        term.reweighed(ratio, times)
    }
}

/// The ordinary form of a weighted recursion: the value D_t (G_t − c) + c, for a baseline c.
#[derive(Clone, Copy)]
pub struct Ordinary<R> {
    pub weighted: R,
    pub baseline: f64,
}

impl<R: Recursion<Term = Visit>> Recursion for Ordinary<R> {
    type Term = OrdinaryVisit;

    #[inline(always)]
    fn back(&mut self, step: Step, i: usize, inputs: Inputs) -> OrdinaryVisit {
        let visit = self.weighted.back(step, i, inputs);
        OrdinaryVisit { visit, term: visit.weight.times_float(visit.value - self.baseline) + self.baseline }
    }

    fn reweighed(&self, term: OrdinaryVisit, ratio: f64, times: f64) -> OrdinaryVisit {
        term.reweighed(ratio, times, self.baseline)
    }
}

/// N_t = v(S_t) + ρ_t (R_{t+1} + γ N_{t+1} − q(S_t, A_t)): doubly robust or, with q = v = 0, per-decision.
/// A baseline c adds c (1 − D_t), as in [`Ordinary`].
#[derive(Clone, Copy)]
pub struct PerDecision {
    weighted: PerTrajectory,
    value: Wide,
    baseline: f64,
}

impl PerDecision {
    pub fn new(gamma: f64, action_given: bool, baseline: f64) -> Self {
        Self { weighted: PerTrajectory::new(gamma, action_given), value: Wide::ZERO, baseline }
    }
}

/// From N_{t+1}: what follows the action, and N_t.
#[inline(always)]
fn decided<N>(later: N, [discount, reward, ratio, q, v]: [f64; 5]) -> [N; 2]
where
    N: Copy + From<f64> + Add<Output = N> + Mul<f64, Output = N>,
{
    let after_action = later * discount + reward.into();
    [after_action, (after_action + (-q).into()) * ratio + v.into()]
}

impl Recursion for PerDecision {
    type Term = OrdinaryVisit;

    #[inline(always)]
    fn cut(inputs: Inputs, len: usize) -> Inputs {
        Inputs { ratio: &inputs.ratio[..len], q: &inputs.q[..len], v: &inputs.v[..len] }
    }

    #[inline(always)]
    fn back(&mut self, step: Step, i: usize, inputs: Inputs) -> OrdinaryVisit {
        let (visit, given) = (self.weighted.back(step, i, inputs), self.weighted.action_given);
        let numbers = [self.weighted.returns.discount(step), step.reward, inputs.ratio[i], inputs.q[i], inputs.v[i]];
        // Plain floats round alike, and need only one check of their range.
        let [after_action, value] = decided(self.value.mantissa, numbers);
        if self.value.scale.to_bits() | visit.weight.scale.to_bits() == 0 && is_in_range(value) {
            self.value.mantissa = value;
            let value = if given { after_action } else { value };
            return OrdinaryVisit { visit, term: (value - visit.weight.mantissa * self.baseline) + self.baseline };
        }
        std::hint::cold_path();
        let [after_action, value] = decided(if step.next.ends() { Wide::ZERO } else { self.value }, numbers);
        self.value = value;
        let value = if given { after_action } else { value };
        OrdinaryVisit { visit, term: (value + visit.weight * -self.baseline).to_f64() + self.baseline }
    }

    fn reweighed(&self, term: OrdinaryVisit, ratio: f64, times: f64) -> OrdinaryVisit {
        term.reweighed(ratio, times, self.baseline)
    }
}
