//! Who chooses the actions: a policy's table, or the ε-greedy policy of control.

use std::hint::select_unpredictable;

use crate::memory;
use crate::model::{AliasView, Policy};

/// The greedy pair of each state, played with probability 1 − ε in place of a uniform policy's choice.
#[derive(Clone, Copy, PartialEq)]
pub struct Greedy<'a> {
    /// Each may be marked [`Self::ALL_TIED`].
    pub pairs: &'a [u32],
    pub epsilon: f64,
}

impl Greedy<'_> {
    /// Every action is as greedy as the marked pair's, so each step draws among them afresh.
    pub const ALL_TIED: u32 = 1 << 31;

    #[inline(always)]
    pub fn pair(self, state: usize) -> usize {
        (self.pairs[state] & !Self::ALL_TIED) as usize
    }

    /// The probability of a pair of `state`, which the policy that explores gives `exploring`.
    #[inline(always)]
    pub fn probability(self, state: usize, pair: usize, exploring: f64) -> f64 {
        if self.pairs[state] >= Self::ALL_TIED {
            return exploring;
        }
        self.epsilon * exploring + if self.pairs[state] as usize == pair { 1.0 - self.epsilon } else { 0.0 }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Actor<'a> {
    pub policy: AliasView<'a, u32>,
    /// The greedy pairs, and ε as a fraction of 2³².
    pub greedy: Option<(&'a [u32], u64)>,
}

impl<'a> Actor<'a> {
    pub fn new(policy: &'a Policy, greedy: Option<Greedy<'a>>) -> Self {
        let greedy = greedy.map(|greedy| (greedy.pairs, (greedy.epsilon * 2f64.powi(32)).ceil() as u64));
        Self { policy: policy.alias.view(), greedy }
    }

    /// Without `greedy`, a policy's certain actions are the greedy ones, so that they take one look-up.
    pub fn alone(policy: &'a Policy, greedy: Option<Greedy<'a>>) -> Self {
        Self::new(policy, greedy.or(Some(Greedy { pairs: &policy.certain, epsilon: 0.0 })))
    }

    #[inline(always)]
    pub fn prefetch(self, state: u32) {
        self.policy.prefetch_row(state);
        if let Some((greedy, _)) = self.greedy {
            memory::prefetch(greedy.as_ptr().wrapping_add(state as usize));
        }
    }

    /// The pair to play.
    #[inline(always)]
    pub fn choose(self, state: u32, word: u64) -> u32 {
        self.overrule(self.policy.draw(state, word), state, word)
    }

    /// The same, for a lone episode: a branch keeps the table's draw off its chain of look-ups.
    #[inline(always)]
    pub fn choose_alone(self, state: u32, word: u64) -> u32 {
        match self.greedy {
            Some((greedy, epsilon)) if !explores(word, epsilon, greedy[state as usize]) => greedy[state as usize],
            _ => self.policy.draw(state, word),
        }
    }

    /// The pair to play, given the one that `word` drew from the table. A uniform draw rests on the
    /// high half of the word, which leaves the low half to say whether to explore.
    #[inline(always)]
    pub fn overrule(self, drawn: u32, state: u32, word: u64) -> u32 {
        let Some((greedy, epsilon)) = self.greedy else { return drawn };
        select_unpredictable(explores(word, epsilon, greedy[state as usize]), drawn, greedy[state as usize])
    }
}

#[inline(always)]
fn explores(word: u64, epsilon: u64, greedy: u32) -> bool {
    (u64::from(word as u32) < epsilon) | (greedy >= Greedy::ALL_TIED)
}
