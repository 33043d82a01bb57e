//! Keeps the greedy policy in step with Q, at a cost that follows the states that changed.

use super::trial::Frozen;
use crate::memory::{PREFETCHED, prefetch_all};
use crate::run::Crew;

/// Less work than this, in changed words times actions, is not worth sharing out.
const SHARED_FROM: usize = 256;

#[derive(Clone, Copy)]
pub struct Rule<'a> {
    pub n_actions: usize,
    /// −∞ for pairs that are not allowed.
    pub q: &'a [f64],
    /// For each state, the action that ties are counted from.
    pub favourite: &'a [u32],
}

impl Rule<'_> {
    /// The one greedy rule: the action stays unless another is better by more than rounding, and of
    /// several such the first from the favourite wins.
    #[inline(always)]
    pub fn improve(self, state: usize, action: &mut u32) {
        let q = &self.q[state * self.n_actions..][..self.n_actions];
        let best = q.iter().fold(f64::NEG_INFINITY, |best, &q| if q > best { q } else { best });
        let is_best = |&action: &usize| q[action] >= best - 1e-12 * best.abs();
        if !is_best(&(*action as usize)) {
            let favourite = self.favourite[state] as usize;
            *action = (favourite..self.n_actions).chain(0..favourite).find(is_best).unwrap_or(0) as u32;
        }
    }

    /// A state's entries of a [`Frozen`].
    #[inline(always)]
    pub fn freeze(self, state: usize, action: u32) -> (u32, [f64; 2]) {
        let q = &self.q[state * self.n_actions..][..self.n_actions];
        let (sum, count) = q.iter().filter(|q| q.is_finite()).fold((0.0, 0), |(sum, count), q| (sum + q, count + 1));
        let values = if count > 0 { [q[action as usize], sum / f64::from(count)] } else { [0.0; 2] };
        ((state * self.n_actions) as u32 + action, values)
    }
}

/// The states whose Q has changed since the policy was last improved: one bit each, so that they
/// stay in the cache, and a list of the words that have any.
pub struct Stale {
    words: Vec<u64>,
    used: Vec<usize>,
}

/// One thread's range of the states.
struct Share<'a> {
    first: usize,
    actions: &'a mut [u32],
    pairs: &'a mut [u32],
    values: &'a mut [[f64; 2]],
    changes: &'a mut u64,
}

impl Stale {
    pub fn new(n_states: usize) -> Self {
        Self { words: vec![0; n_states.div_ceil(64)], used: Vec::new() }
    }

    #[inline(always)]
    pub fn insert(&mut self, state: usize) {
        if self.words[state / 64] == 0 {
            self.used.push(state / 64);
        }
        self.words[state / 64] |= 1 << (state % 64);
    }

    /// Improves `actions` and `frozen` in the stale states, and counts the changes of action.
    pub fn refresh(
        &mut self,
        rule: Rule,
        actions: &mut [u32],
        frozen: &mut Frozen,
        crew: &mut Crew,
        threads: usize,
    ) -> u64 {
        if self.used.len() > self.words.len() / 8 {
            self.used.clear();
            self.used.extend((0..self.words.len()).filter(|&word| self.words[word] != 0));
        }
        let mut changes = vec![0; threads.min(self.used.len() * rule.n_actions / SHARED_FROM + 1)];
        let size = 64 * self.words.len().div_ceil(changes.len());
        let tables = actions.chunks_mut(size).zip(frozen.greedy.chunks_mut(size).zip(frozen.values.chunks_mut(size)));
        let mut shares = tables.zip(&mut changes).enumerate().map(|(number, ((actions, (pairs, values)), changes))| {
            Share { first: number * size, actions, pairs, values, changes }
        });
        let (own, work) = (shares.next(), |share| self.refresh_share(rule, share));
        crew.share(shares, work, || own.into_iter().for_each(work));
        self.used.drain(..).for_each(|word| self.words[word] = 0);
        changes.iter().sum()
    }

    fn refresh_share(&self, rule: Rule, Share { first, actions, pairs, values, changes }: Share) {
        let range = first..first + actions.len();
        let mut words = self.used.iter().filter(|&word| range.contains(&(64 * word))).peekable();
        let (mut states, mut changed) = (Vec::with_capacity(PREFETCHED), 0);
        while words.peek().is_some() {
            states.clear();
            while let Some(&word) = words.next_if(|_| states.len() + 64 <= PREFETCHED) {
                let mut bits = self.words[word];
                while bits != 0 {
                    states.push(64 * word + bits.trailing_zeros() as usize);
                    bits &= bits - 1;
                }
            }
            prefetch_all(rule.q, states.iter().map(|state| state * rule.n_actions));
            prefetch_all(values, states.iter().map(|state| state - first));
            for &state in &states {
                let place = state - first;
                rule.improve(state, &mut actions[place]);
                let (pair, value) = rule.freeze(state, actions[place]);
                values[place] = value;
                // Every thread plays from `pairs`, and would have to fetch again whatever is written.
                if pair != pairs[place] {
                    (pairs[place], changed) = (pair, changed + 1);
                }
            }
        }
        *changes = changed;
    }
}
