//! The general way to play: draw an action from the policy, then an outcome from the model.
//!
//! It needs no preparation. On a model larger than the cache, each look-up is made for all lanes, and prefetched,
//! before the next one is: so every lane has a miss in flight.

use std::hint::select_unpredictable;

use bytemuck::Zeroable;

use super::Step;
use super::actor::{Actor, GreedyTable};
use super::lanes::{Buffers, MAX_LANES, NEAR_LANES, Walker, until_ending};
use crate::error::Result;
use crate::memory;
use crate::model::{AliasView, Next, Start, Transition};
use crate::random::{GROUP, Stream};

/// Random words are made for so many steps at a time.
const STEPS_A_FILL: usize = 512;

pub(super) struct DirectWalker<'a> {
    outcomes: AliasView<'a, Transition>,
    starts: Starts<'a>,
    /// The pair that each lane plays next.
    pairs: [u32; MAX_LANES],
    words: &'a mut Vec<u64>,
}

/// First pairs, which are drawn ahead so that taking one needs no branch.
struct Starts<'a> {
    start: &'a Start,
    actor: Actor<'a>,
    stock: &'a mut Vec<u32>,
}

impl Starts<'_> {
    fn stock_up(&mut self, wanted: usize, buffer: &mut [u64], stream: &mut Stream) {
        let (start, actor, first) = (self.start, self.actor, self.stock.len());
        if first < wanted {
            let (words, cells) = (stream.words(buffer, 2 * (wanted - first)).as_chunks().0, start.alias.view());
            if !cells.is_near() {
                words.iter().for_each(|&[word, _]| cells.prefetch_draw(0, word));
            }
            self.stock.extend(words.iter().map(|&[word, _]| cells.draw(0, word)));
            if !start.by_pair {
                let states = self.stock[first..].iter_mut().zip(words);
                states.for_each(|(cell, &[_, word])| *cell = actor.choose(*cell, word));
            }
        }
    }
}

impl<'a> DirectWalker<'a> {
    pub fn new(
        outcomes: AliasView<'a, Transition>,
        actor: Actor<'a>,
        start: &'a Start,
        Buffers { words, stock }: &'a mut Buffers,
    ) -> Self {
        stock.clear();
        Self { outcomes, starts: Starts { start, actor, stock }, pairs: [0; MAX_LANES], words }
    }
}

impl Walker for DirectWalker<'_> {
    fn is_near(&self) -> bool {
        self.outcomes.is_near()
    }

    fn restart(&mut self, lane: usize, stream: &mut Stream) {
        self.starts.stock_up(1, &mut [0; GROUP], stream);
        self.pairs[lane] = self.starts.stock.pop().unwrap_or_default();
    }

    fn swap(&mut self, lane: usize, other: usize) {
        self.pairs.swap(lane, other);
    }

    fn advance(&mut self, bursts: &mut [&mut [Step]], stream: &mut Stream) -> Result<()> {
        let (lanes, all_rounds, outcomes, actor) = (bursts.len(), bursts[0].len(), self.outcomes, self.starts.actor);
        let (buffer, pairs) = (memory::scratch(self.words, 2 * STEPS_A_FILL)?, &mut self.pairs[..lanes]);
        for from in (0..all_rounds).step_by(STEPS_A_FILL / lanes) {
            let steps = lanes * (all_rounds - from).min(STEPS_A_FILL / lanes);
            self.starts.stock_up(steps, buffer, stream);
            let words = stream.words(buffer, 2 * steps).as_chunks().0;
            let fill = Fill { pairs, bursts, from, words, stock: self.starts.stock };
            match actor {
                _ if lanes > NEAR_LANES => fill.in_stages(outcomes, actor),
                // Control's usual actor gets a loop with no choices left in it.
                Actor { uniform: Some(_), greedy: Some(greedy), .. } if greedy.epsilon_by_state.is_empty() => {
                    let greedy = Some(GreedyTable { epsilon_by_state: &[], ..greedy });
                    fill.in_whole_steps(outcomes.near(), Actor { greedy, ..actor });
                }
                _ => fill.in_whole_steps(outcomes.near(), Actor { policy: actor.policy.near(), ..actor }),
            }
        }
        Ok(())
    }

    /// One lane waits on every look-up, so here branches pay.
    fn advance_alone(&mut self, lane: usize, burst: &mut [Step], stream: &mut Stream) -> usize {
        let (outcomes, actor, mut pair) = (self.outcomes, self.starts.actor, self.pairs[lane]);
        let taken = until_ending(burst, stream, |[for_outcome, for_action]| {
            let taken = step(outcomes, pair, for_outcome);
            pair = actor.choose_alone(taken.next.state(), for_action);
            taken
        });
        self.pairs[lane] = pair;
        taken
    }

    fn has_actions(&self) -> bool {
        true
    }
}

#[inline(always)]
fn step(outcomes: AliasView<Transition>, row: u32, word: u64) -> Step {
    let Transition { next, reward } = outcomes.draw(row, word);
    Step { row, next, reward }
}

/// The rounds that one fill of random words is for.
struct Fill<'a, 'b> {
    pairs: &'a mut [u32],
    bursts: &'a mut [&'b mut [Step]],
    /// The place of the first round in the bursts.
    from: usize,
    /// For each round and lane: one for the outcome, and one for the next action.
    words: &'a [[u64; 2]],
    /// It has a first pair for each of those steps.
    stock: &'a mut Vec<u32>,
}

impl Fill<'_, '_> {
    #[inline(always)]
    fn in_whole_steps(self, outcomes: AliasView<Transition>, actor: Actor) {
        let mut stock = &self.stock[..];
        for (round, words) in (self.from..).zip(self.words.chunks_exact(self.pairs.len())) {
            for ((pair, steps), words) in self.pairs.iter_mut().zip(&mut *self.bursts).zip(words) {
                let taken = step(outcomes, *pair, words[0]);
                (steps[round], *pair) = (taken, following(taken.next, actor, words[1], &mut stock));
            }
        }
        self.stock.truncate(stock.len());
    }

    #[inline(never)]
    fn in_stages(self, outcomes: AliasView<Transition>, actor: Actor) {
        let (mut stock, mut nexts) = (&self.stock[..], [Next::zeroed(); MAX_LANES]);
        let rounds = self.words.chunks_exact(self.pairs.len());
        for ((round, words), coming) in (self.from..).zip(rounds.clone()).zip(rounds.cycle().skip(1)) {
            if outcomes.has_far_spans() || round == self.from {
                self.pairs.iter().zip(words).for_each(|(&pair, words)| outcomes.prefetch_draw(pair, words[0]));
            }
            for (((&pair, steps), words), next) in self.pairs.iter().zip(&mut *self.bursts).zip(words).zip(&mut nexts) {
                let taken = step(outcomes, pair, words[0]);
                (steps[round], *next) = (taken, taken.next);
                actor.prefetch(next.state(), words[1]);
            }
            if actor.uniform.is_none() && actor.policy.has_far_spans() {
                nexts.iter().zip(words).for_each(|(next, words)| actor.policy.prefetch_draw(next.state(), words[1]));
            }
            for (((pair, &next), words), coming) in self.pairs.iter_mut().zip(&nexts).zip(words).zip(coming) {
                *pair = following(next, actor, words[1], &mut stock);
                outcomes.prefetch(*pair, coming[0]);
            }
        }
        self.stock.truncate(stock.len());
    }
}

/// The pair to play after `next`: the actor's or, at an ending, the last of the `stock`.
#[inline(always)]
fn following(next: Next, actor: Actor, word: u64, stock: &mut &[u32]) -> u32 {
    let pair = select_unpredictable(next.ends(), stock[stock.len() - 1], actor.choose(next.state(), word));
    *stock = &stock[..stock.len() - usize::from(next.ends())];
    pair
}
