//! Who chooses the actions: a policy's table, or the ε-greedy policy of control.

use std::hint::select_unpredictable;

use serde::{Deserialize, Serialize};

use crate::memory;
use crate::model::{AliasView, Policy};
use crate::random::split;

/// The probability of exploring.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Epsilon {
    /// In the states beyond `by_state`, which is empty unless ε goes by their visits.
    pub usual: f64,
    pub by_state: Vec<f64>,
}

impl Epsilon {
    #[inline(always)]
    pub fn at(&self, state: usize) -> f64 {
        self.by_state.get(state).copied().unwrap_or(self.usual)
    }

    pub fn always_explores(&self) -> bool {
        self.usual == 1.0 && self.by_state.is_empty()
    }
}

/// The greedy pair of each state, played with probability 1 − ε in place of a uniform policy's choice.
#[derive(Clone, Copy, PartialEq)]
pub struct Greedy<'a> {
    /// Each may be marked [`Self::ALL_TIED`].
    pub pairs: &'a [u32],
    pub epsilon: &'a Epsilon,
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
        let epsilon = self.epsilon.at(state);
        epsilon * exploring + if self.pairs[state] as usize == pair { 1.0 - epsilon } else { 0.0 }
    }
}

/// A [`Greedy`], ready to meet random words.
#[derive(Clone, Copy, Default)]
pub struct GreedyTable<'a> {
    pub pairs: &'a [u32],
    /// The usual ε, as a fraction of 2³².
    pub threshold: u64,
    pub epsilon_by_state: &'a [f64],
}

impl GreedyTable<'_> {
    /// A uniform draw rests on the high half of the word, which leaves the low half to say whether to explore.
    #[inline(always)]
    fn explores(self, state: u32, word: u64) -> bool {
        let is_drawn = match self.epsilon_by_state.get(state as usize) {
            None => u64::from(word as u32) < self.threshold,
            Some(epsilon) => f64::from(word as u32) < epsilon * HALF_WORDS,
        };
        is_drawn | (self.pairs[state as usize] >= Greedy::ALL_TIED)
    }
}

const HALF_WORDS: f64 = (1u64 << 32) as f64;

#[derive(Clone, Copy)]
pub(super) struct Actor<'a> {
    pub policy: AliasView<'a, u32>,
    /// The number of actions, if the policy draws them all alike, which takes no table.
    pub uniform: Option<u32>,
    pub greedy: Option<GreedyTable<'a>>,
}

impl<'a> Actor<'a> {
    pub fn new(policy: &'a Policy, greedy: Option<Greedy<'a>>) -> Self {
        let greedy = greedy.map(|Greedy { pairs, epsilon }| GreedyTable {
            pairs,
            threshold: (epsilon.usual * HALF_WORDS).ceil() as u64,
            epsilon_by_state: &epsilon.by_state,
        });
        Self { policy: policy.alias.view(), uniform: policy.is_uniform.then_some(policy.n_actions as u32), greedy }
    }

    /// Without `greedy`, a policy's certain actions are the greedy ones, so that they take one look-up.
    pub fn alone(policy: &'a Policy, greedy: Option<Greedy<'a>>) -> Self {
        let (actor, certain) =
            (Self::new(policy, greedy), GreedyTable { pairs: &policy.certain, ..Default::default() });
        Self { greedy: actor.greedy.or(Some(certain)), ..actor }
    }

    #[inline(always)]
    pub fn prefetch(self, state: u32, word: u64) {
        if self.uniform.is_none() {
            self.policy.prefetch(state, word);
        }
        if let Some(greedy) = self.greedy {
            memory::prefetch(greedy.pairs.as_ptr().wrapping_add(state as usize));
        }
    }

    /// The policy's own choice.
    #[inline(always)]
    fn draw(self, state: u32, word: u64) -> u32 {
        match self.uniform {
            Some(n_actions) => state * n_actions + split(word, n_actions.into()).0 as u32,
            None => self.policy.draw(state, word),
        }
    }

    /// The pair to play.
    #[inline(always)]
    pub fn choose(self, state: u32, word: u64) -> u32 {
        let drawn = self.draw(state, word);
        let Some(greedy) = self.greedy else { return drawn };
        select_unpredictable(greedy.explores(state, word), drawn, greedy.pairs[state as usize])
    }

    /// The same, for a lone episode: a branch keeps the table's draw off its chain of look-ups.
    #[inline(always)]
    pub fn choose_alone(self, state: u32, word: u64) -> u32 {
        match self.greedy {
            Some(greedy) if !greedy.explores(state, word) => greedy.pairs[state as usize],
            _ => self.draw(state, word),
        }
    }
}
