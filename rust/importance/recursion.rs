//! Each estimator as a recursion from the end of an episode, with N_T = 0 and D_T = 1.
//!
//! For Q the visited step's action is given, so its ratio counts as 1 there.

use bytemuck::Zeroable;

use super::{Inputs, Wide};
use crate::generate::Step;

pub trait Recursion: Copy + Sync {
    type Term: Copy + Zeroable + Send;

    /// Moves back over `step`, the `i`-th of its block, and gives the term of a visit there.
    /// An ending starts the recursion afresh, so a block is one loop with no branch.
    fn back(&mut self, step: Step, i: usize, inputs: Inputs) -> Self::Term;

    /// `term` with one more `ratio` in its weight, for a visit that counts `times` over.
    fn reweighed(&self, term: Self::Term, ratio: f64, times: f64) -> Self::Term;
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

    fn reweighed(self, ratio: f64, times: f64) -> Self {
        Self { weight: self.weight * (ratio * times), count: self.count * times, ..self }
    }
}

/// A visit to an estimator that divides by the number of visits, with its `term` N_t.
#[derive(Clone, Copy, Zeroable)]
pub struct OrdinaryVisit {
    pub visit: Visit,
    pub term: f64,
}

impl OrdinaryVisit {
    fn reweighed(self, ratio: f64, times: f64, baseline: f64) -> Self {
        Self { visit: self.visit.reweighed(ratio, times), term: baseline + ratio * (self.term - baseline) }
    }
}

/// G_t = R_{t+1} + γ G_{t+1}.
#[derive(Clone, Copy)]
pub struct Return {
    gamma: f64,
    value: f64,
}

impl Return {
    pub fn new(gamma: f64) -> Self {
        Self { gamma, value: 0.0 }
    }
}

impl Recursion for Return {
    type Term = f64;

    #[inline(always)]
    fn back(&mut self, step: Step, _: usize, _: Inputs) -> f64 {
        self.value = (self.gamma * step.next.goes_on()).mul_add(self.value, step.reward);
        self.value
    }

    fn reweighed(&self, _: f64, _: f64, _: f64) -> f64 {
        unreachable!("weighted visits use a weighted recursion");
    }
}

/// The weight D_t = ρ_t D_{t+1}, on the value G_t.
#[derive(Clone, Copy)]
pub struct PerTrajectory {
    returns: Return,
    weight: Wide,
    action_given: bool,
}

impl PerTrajectory {
    pub fn new(gamma: f64, action_given: bool) -> Self {
        Self { returns: Return::new(gamma), weight: Wide::ONE, action_given }
    }
}

impl Recursion for PerTrajectory {
    type Term = Visit;

    #[inline(always)]
    fn back(&mut self, step: Step, i: usize, inputs: Inputs) -> Visit {
        let (goes_on, ratio, Wide { mantissa, scale }) = (step.next.goes_on(), inputs.ratio[i], self.weight);
        let later = self.weight.or_else(goes_on, 1.0);
        // This is `later * ratio`, with one operation rather than two between each weight and the next.
        self.weight = Wide::new(mantissa.mul_add(goes_on * ratio, (1.0 - goes_on) * ratio), scale * goes_on);
        Visit::new(if self.action_given { later } else { self.weight }, self.returns.back(step, i, inputs))
    }

    fn reweighed(&self, term: Visit, ratio: f64, times: f64) -> Visit {
        term.reweighed(ratio, times)
    }
}

/// The weight D_t = ρ_t (1 − γ + γ D_{t+1}), on the value N_t / D_t, where N_t = R_{t+1} D_t + γ ρ_t N_{t+1}.
#[derive(Clone, Copy)]
pub struct DiscountAware {
    gamma: f64,
    weight: Wide,
    value: f64,
    action_given: bool,
}

impl DiscountAware {
    pub fn new(gamma: f64, action_given: bool) -> Self {
        Self { gamma, weight: Wide::ONE, value: 0.0, action_given }
    }
}

impl Recursion for DiscountAware {
    type Term = Visit;

    #[inline(always)]
    fn back(&mut self, step: Step, i: usize, inputs: Inputs) -> Visit {
        let surviving = self.weight.or_else(step.next.goes_on(), 1.0) * self.gamma;
        let later = surviving + (1.0 - self.gamma).into();
        let share = if self.gamma == 1.0 { 1.0 } else { surviving.over(later) };
        self.value = step.reward + share * step.next.goes_on() * self.value;
        self.weight = later * inputs.ratio[i];
        Visit::new(if self.action_given { later } else { self.weight }, self.value)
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
        OrdinaryVisit { visit, term: (visit.weight * (visit.value - self.baseline)).to_f64() + self.baseline }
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

impl Recursion for PerDecision {
    type Term = OrdinaryVisit;

    #[inline(always)]
    fn back(&mut self, step: Step, i: usize, inputs: Inputs) -> OrdinaryVisit {
        let visit = self.weighted.back(step, i, inputs);
        let after_action =
            self.value.or_else(step.next.goes_on(), 0.0) * self.weighted.returns.gamma + step.reward.into();
        self.value = (after_action + (-inputs.q[i]).into()) * inputs.ratio[i] + inputs.v[i].into();
        let value = if self.weighted.action_given { after_action } else { self.value };
        OrdinaryVisit { visit, term: (value + visit.weight * -self.baseline).to_f64() + self.baseline }
    }

    fn reweighed(&self, term: OrdinaryVisit, ratio: f64, times: f64) -> OrdinaryVisit {
        term.reweighed(ratio, times, self.baseline)
    }
}
