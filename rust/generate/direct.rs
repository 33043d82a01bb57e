//! The general way to play: draw an action from the policy, then an outcome from the model.
//!
//! It needs no preparation. Each look-up is made for all lanes, and prefetched, before the next
//! one is: so on a model larger than the cache, every lane has a miss in flight.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::Step;
use super::actor::Actor;
use super::lanes::{Buffers, MAX_LANES, Walker};
use crate::error::Result;
use crate::memory;
use crate::model::{AliasView, Start, Transition};
use crate::random::{GROUP, Stream};
use crate::simd::vectorised;

/// So few have too little to overlap to pay for the stages.
const FEW_LANES: usize = 6;

pub(super) struct DirectWalker<'a> {
    outcomes: AliasView<'a, Transition>,
    actor: Actor<'a>,
    start: &'a Start,
    /// The pair that each lane plays next.
    pairs: [u32; MAX_LANES],
    /// Its `indices` are a stock of first pairs, and its `steps` the latest rounds.
    buffers: &'a mut Buffers,
}

impl<'a> DirectWalker<'a> {
    pub fn new(
        outcomes: AliasView<'a, Transition>,
        actor: Actor<'a>,
        start: &'a Start,
        buffers: &'a mut Buffers,
    ) -> Self {
        buffers.indices.clear();
        Self { outcomes, actor, start, pairs: [0; MAX_LANES], buffers }
    }

    /// Makes sure that there are `wanted` first pairs in stock.
    #[inline(always)]
    fn stock_starts(&mut self, wanted: usize, stream: &mut Stream) -> Result<()> {
        let Buffers { words, indices: stock, .. } = self.buffers;
        if stock.len() < wanted {
            let (missing, start, actor) = (wanted.next_multiple_of(GROUP), self.start.alias.view(), self.actor);
            let words = stream.words(memory::scratch(words, 2 * missing)?, 2 * missing).as_chunks().0;
            let first = stock.len();
            stock.extend(words.iter().map(|&[word, _]| start.draw(0, word)));
            if !self.start.by_pair {
                stock[first..].iter_mut().zip(words).for_each(|(cell, &[_, word])| *cell = actor.choose(*cell, word));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn round(&mut self, lanes: Range<usize>, round: usize, stream: &mut Stream) -> Result<()> {
        self.stock_starts(lanes.len(), stream)?;
        let Buffers { words, indices: stock, steps } = self.buffers;
        let (outcomes, actor, n) = (self.outcomes, self.actor, lanes.len().min(MAX_LANES));
        let (for_outcomes, for_actions) = stream.words(memory::scratch(words, 2 * MAX_LANES)?, 2 * n).split_at(n);
        let (pairs, steps) = (&mut self.pairs[lanes.clone()][..n], &mut steps[round * MAX_LANES..][lanes][..n]);

        let (mut outcome_draws, mut action_draws) = ([None; MAX_LANES], [None; MAX_LANES]);
        for ((draw, &pair), &word) in outcome_draws.iter_mut().zip(&*pairs).zip(for_outcomes) {
            *draw = Some(outcomes.begin_draw(pair, word).prefetched());
        }
        for ((step, &row), draw) in steps.iter_mut().zip(&*pairs).zip(outcome_draws.iter().map_while(|draw| *draw)) {
            let Transition { next, reward } = draw.read();
            *step = Step { row, next, reward };
            actor.prefetch(next.state());
        }
        for ((draw, step), &word) in action_draws.iter_mut().zip(&*steps).zip(for_actions) {
            *draw = Some(actor.policy.begin_draw(step.next.state(), word).prefetched());
        }
        let mut left = stock.len();
        for (((pair, step), &word), draw) in
            pairs.iter_mut().zip(&*steps).zip(for_actions).zip(action_draws.iter().map_while(|draw| *draw))
        {
            let chosen = actor.overrule(draw.read(), step.next.state(), word);
            *pair = select_unpredictable(step.next.ends(), stock[left - 1], chosen);
            left -= usize::from(step.next.ends());
            outcomes.prefetch_row(*pair);
        }
        stock.truncate(left);
        Ok(())
    }

    /// Whole steps, one after another.
    fn few(&mut self, lanes: Range<usize>, rounds: usize, stream: &mut Stream) -> Result<()> {
        let (Buffers { words, steps, .. }, count) = (&mut *self.buffers, 3 * rounds * lanes.len());
        let words = stream.words(memory::scratch(words, count.next_multiple_of(GROUP))?, count).as_chunks().0;
        let (outcomes, actor, start) = (self.outcomes, self.actor, self.start);
        for (steps, words) in steps.chunks_mut(MAX_LANES).zip(words.chunks(lanes.len())) {
            for (lane, &[for_outcome, for_action, for_start]) in lanes.clone().zip(words) {
                let row = self.pairs[lane];
                let Transition { next, reward } = outcomes.draw(row, for_outcome);
                steps[lane] = Step { row, next, reward };
                self.pairs[lane] = match next.ends() {
                    false => actor.choose_alone(next.state(), for_action),
                    true if start.by_pair => start.alias.view().draw(0, for_start),
                    true => actor.choose(start.alias.view().draw(0, for_start), for_action),
                };
            }
        }
        Ok(())
    }
}

impl Walker for DirectWalker<'_> {
    const LANES: usize = MAX_LANES;

    fn restart(&mut self, lane: usize, stream: &mut Stream) -> Result<()> {
        self.stock_starts(1, stream)?;
        self.pairs[lane] = self.buffers.indices.pop().unwrap_or_default();
        Ok(())
    }

    fn swap(&mut self, lane: usize, other: usize) {
        self.pairs.swap(lane, other);
    }

    fn advance(&mut self, lanes: Range<usize>, rounds: usize, stream: &mut Stream) -> Result<()> {
        memory::scratch(&mut self.buffers.steps, rounds * MAX_LANES)?;
        if lanes.len() <= FEW_LANES {
            return self.few(lanes, rounds, stream);
        }
        vectorised(
            #[inline(always)]
            || {
                for round in 0..rounds {
                    self.round(lanes.clone(), round, stream)?;
                }
                Ok(())
            },
        )
    }

    fn append(&self, lane: usize, rounds: usize, steps: &mut Vec<Step>) -> u64 {
        let (recorded, mut ended) = (&self.buffers.steps.as_chunks::<MAX_LANES>().0[..rounds], 0);
        steps.extend(recorded.iter().map(|round| {
            ended += u64::from(round[lane].next.ends());
            round[lane]
        }));
        ended
    }

    fn has_actions(&self) -> bool {
        true
    }
}
