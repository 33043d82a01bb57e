//! Keeps the greedy policy in step with Q, at a cost that follows the states that changed.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::job::FrozenPolicy;
use crate::generate::Greedy;
use crate::importance::Wide;
use crate::memory::{PREFETCHED, prefetch_all};
use crate::run::ThreadPool;

/// Less work than this, in changed words times actions, is not worth sharing out.
const SHARED_FROM: usize = 256;

/// What becomes of actions whose Q are exactly equal. Keeping to one would seldom find a sparse reward.
#[derive(Clone, Copy, PartialEq)]
pub enum Ties {
    /// The policy is being evaluated, and stays as it is.
    Kept,
    Drawn,
    /// The first policy was the user's, and stands until its rivals have been tried.
    DrawnOnceTried,
}

#[derive(Clone, Copy)]
pub struct GreedyRule<'a> {
    pub n_actions: usize,
    /// −∞ for pairs that are not allowed.
    pub q: &'a [f64],
    pub weights: &'a [Wide],
    pub ties: Ties,
    /// Whether an untried action's first value may not beat a tried one's.
    pub prefers_tried: bool,
    /// Makes each batch's draws among ties its own.
    pub salt: u64,
}

impl GreedyRule<'_> {
    /// The one greedy rule: the action stays unless another is better by more than rounding, and is then drawn
    /// among the best.
    #[inline(always)]
    pub fn improve(self, state: usize, action: &mut u32) {
        let (q, larger) = (self.row(state), |best, &q: &f64| if q > best { q } else { best });
        let best = match self.prefers_tried {
            true => q.iter().zip(self.tried(state)).filter(|(_, tried)| *tried).map(|(q, _)| q).fold(f64::MIN, larger),
            false => folded(q, f64::MIN, larger).iter().fold(f64::MIN, larger),
        };
        if (q[*action as usize] - best).abs() > 1e-12 * best.abs() && best > f64::MIN {
            *action = self.draw(state, best);
        }
    }

    /// A state's entries of a [`FrozenPolicy`], and whether `action` ties with some of the others but not with all.
    #[inline(always)]
    pub fn freeze(self, state: usize, action: u32) -> ((u32, [f64; 2]), bool) {
        let (q, first) = (self.row(state), state * self.n_actions);
        let own = q[action as usize];
        let sum = total(q, |q| if q > f64::NEG_INFINITY { q } else { 0.0 });
        let count = total(q, |q| if q > f64::NEG_INFINITY { 1.0 } else { 0.0 });
        let tied = total(q, |q| if q == own { 1.0 } else { 0.0 });
        let is_open = tied > 1.0
            && match self.ties {
                Ties::Kept => false,
                Ties::Drawn => true,
                Ties::DrawnOnceTried => q.iter().zip(self.tried(state)).all(|(&q, tried)| q != own || tried),
            };
        let mark = if is_open && tied == count { Greedy::ALL_TIED } else { 0 };
        let values = if count > 0.0 { [own, sum / count] } else { [0.0; 2] };
        (((first as u32 + action) | mark, values), is_open && tied < count)
    }

    #[inline(always)]
    fn row(&self, state: usize) -> &[f64] {
        &self.q[state * self.n_actions..][..self.n_actions]
    }

    fn tried(&self, state: usize) -> impl Iterator<Item = bool> {
        self.weights[state * self.n_actions..].iter().map(|weight| weight.mantissa > 0.0)
    }

    /// Any of the actions that are worth `value`, alike.
    #[inline(always)]
    fn draw(self, state: usize, value: f64) -> u32 {
        // The action with the greatest hash wins, which takes no branch.
        let key = xxh3_64_with_seed(&state.to_le_bytes(), self.salt);
        let ticket = |(action, &q): (u64, &f64)| {
            let hash = (key ^ (key >> 29).wrapping_mul(2 * action + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (hash & !0xffff_ffff | 1 << 32 | action) * u64::from(q == value)
        };
        (0..).zip(self.row(state)).map(ticket).fold(0, u64::max) as u32
    }
}

/// Two folds of every other number, which make one vector.
#[inline(always)]
fn folded(numbers: &[f64], first: f64, fold: impl Fn(f64, &f64) -> f64) -> [f64; 2] {
    let (twos, rest) = numbers.as_chunks::<2>();
    let [even, odd] = twos.iter().fold([first; 2], |[even, odd], two| [fold(even, &two[0]), fold(odd, &two[1])]);
    [rest.iter().fold(even, &fold), odd]
}

#[inline(always)]
fn total(numbers: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    let [even, odd] = folded(numbers, 0.0, |sum, &number| sum + term(number));
    even + odd
}

/// The states whose Q has changed since the policy was last improved: one bit each, so that they
/// stay in the cache, and a list of the words that have any.
pub struct StaleStates {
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

impl StaleStates {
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
        rule: GreedyRule,
        actions: &mut [u32],
        frozen: &mut FrozenPolicy,
        pool: &mut ThreadPool,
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
        let (own, work) = (shares.next(), |share| {
            // Most problems have few actions, and with their number known the loops over them unroll.
            match rule.n_actions {
                2 => self.refresh_share(GreedyRule { n_actions: 2, ..rule }, share),
                3 => self.refresh_share(GreedyRule { n_actions: 3, ..rule }, share),
                4 => self.refresh_share(GreedyRule { n_actions: 4, ..rule }, share),
                _ => self.refresh_share(rule, share),
            }
        });
        pool.share(shares, work, || own.into_iter().for_each(work));
        self.used.drain(..).for_each(|word| self.words[word] = 0);
        changes.iter().sum()
    }

    #[inline(always)]
    fn refresh_share(&self, rule: GreedyRule, Share { first, actions, pairs, values, changes }: Share) {
        let range = first..first + actions.len();
        let mut words = self.used.iter().filter(|&word| range.contains(&(64 * word))).peekable();
        let (mut buffer, mut changed) = ([0; PREFETCHED], 0);
        while words.peek().is_some() {
            let mut found = 0;
            while let Some(&word) = words.next_if(|_| found + 64 <= PREFETCHED) {
                let mut bits = self.words[word];
                while bits != 0 {
                    (buffer[found], found) = (64 * word as u32 + bits.trailing_zeros(), found + 1);
                    bits &= bits - 1;
                }
            }
            let states = buffer[..found].iter().map(|&state| state as usize);
            prefetch_all(rule.q, states.clone().map(|state| state * rule.n_actions));
            prefetch_all(values, states.clone().map(|state| state - first));
            for state in states {
                let place = state - first;
                rule.improve(state, &mut actions[place]);
                let ((mut pair, value), is_tied) = rule.freeze(state, actions[place]);
                changed += u64::from((pair ^ pairs[place]) & !Greedy::ALL_TIED != 0);
                if is_tied {
                    actions[place] = rule.draw(state, value[0]);
                    pair = (state * rule.n_actions) as u32 + actions[place];
                }
                values[place] = value;
                // Every thread plays from `pairs`, and would have to fetch again whatever is written.
                if pair != pairs[place] {
                    pairs[place] = pair;
                }
            }
        }
        *changes = changed;
    }
}
