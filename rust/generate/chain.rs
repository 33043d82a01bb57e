//! The fast way to play: model, policy and start folded into one Markov chain over steps.
//!
//! A step is then one random word and one cache line, and the record of it one index. Building the
//! chain costs as much as several steps for each outcome, so it is for runs that are long beside the model.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::Step;
use super::lanes::{Buffers, Walker};
use crate::error::Result;
use crate::memory;
use crate::model::{Alias, Model, Next, Span, Start};
use crate::random::{GROUP, Stream, split};

const LANES: usize = 32;
/// Random words are made for this many rounds at a time, so that they stay in the nearest cache.
const ROUNDS_A_FILL: usize = 16;

/// One of the two values of an alias slot.
#[derive(Clone, Copy)]
#[repr(C, align(32))]
struct Side {
    /// The slot's threshold.
    threshold: u64,
    /// The slots to draw the following step from.
    onward: Span,
    step: Step,
}

/// There is a row of slots for each state, and one for the first step of an episode.
pub(super) struct Chain {
    /// Each slot's two sides, in one cache line.
    slots: Vec<Line>,
    first: Span,
    has_actions: bool,
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([Side; 2]);

impl Chain {
    /// `probability` is the policy's, of each pair. Without actions, steps that differ only in theirs are merged.
    pub fn new(model: &Model, start: &Start, probability: impl Fn(usize) -> f64, has_actions: bool) -> Result<Self> {
        let mut alias = Alias::with_room(model.n_states + 1, 2 * model.n_outcomes)?;
        let mut latest: Vec<u32> = memory::zeros(model.n_states)?; // where in a row each next state last stood
        let mut add = |row: &mut Vec<(Step, f64)>, pair: usize, share: f64| {
            for outcome in model.outcomes(pair).iter().filter(|_| share > 0.0) {
                let mut step = Step { row: pair as u32, next: outcome.next(), reward: outcome.reward() };
                if !has_actions {
                    step.row /= model.n_actions as u32;
                    step.next = if step.next.ends() { Next::new(0, true, false) } else { step.next };
                }
                let latest = &mut latest[outcome.next().state() as usize];
                match row.get_mut(*latest as usize) {
                    Some((same, total)) if *same == step => *total += share * outcome.probability,
                    _ => {
                        *latest = row.len() as u32;
                        row.push((step, share * outcome.probability));
                    }
                }
            }
        };
        let (mut row, mut first_row) = (Vec::new(), Vec::new());
        let mut starts =
            start.cells.iter().map(|&cell| cell as usize).zip(start.probabilities.iter().copied()).peekable();
        for state in 0..model.n_states {
            row.clear();
            model.pairs(state).for_each(|pair| add(&mut row, pair, probability(pair)));
            alias.push(row.iter().copied());
            if let Some((_, share)) = starts.next_if(|&(cell, _)| !start.by_pair && cell == state) {
                first_row.extend(row.iter().map(|&(step, probability)| (step, share * probability)));
            }
        }
        starts.for_each(|(pair, share)| add(&mut first_row, pair, share));
        alias.push(first_row.into_iter());

        let (rows, first) = (alias.spans(), alias.spans()[model.n_states]);
        let onward = |step: Step| if step.next.ends() { first } else { rows[step.next.state() as usize] };
        let mut slots = memory::room(alias.slots().len())?;
        slots.extend(
            alias
                .slots()
                .map(|(threshold, sides)| Line(sides.map(|step| Side { threshold, onward: onward(step), step }))),
        );
        assert!(!slots.is_empty());
        Ok(Self { slots, first, has_actions })
    }

    /// The side that is `offset` bytes into the slots.
    ///
    /// # Safety
    /// The offset must be that of a side.
    #[inline(always)]
    unsafe fn side(slots: &[Line], offset: usize) -> &Side {
        unsafe { &*slots.as_ptr().byte_add(offset).cast() }
    }
}

pub(super) struct ChainWalker<'a> {
    chain: &'a Chain,
    rows: [Span; LANES],
    /// Its `indices` are the offsets of the sides drawn, round by round.
    buffers: &'a mut Buffers,
}

impl<'a> ChainWalker<'a> {
    pub fn new(chain: &'a Chain, buffers: &'a mut Buffers) -> Self {
        buffers.indices.clear();
        Self { chain, rows: [chain.first; LANES], buffers }
    }
}

impl Walker for ChainWalker<'_> {
    const LANES: usize = LANES;

    fn restart(&mut self, lane: usize, _: &mut Stream) -> Result<()> {
        self.rows[lane] = self.chain.first;
        Ok(())
    }

    fn swap(&mut self, lane: usize, other: usize) {
        self.rows.swap(lane, other);
    }

    fn advance(&mut self, lanes: Range<usize>, rounds: usize, stream: &mut Stream) -> Result<()> {
        let recorded = memory::scratch(&mut self.buffers.indices, rounds * LANES)?.as_chunks_mut().0;
        let buffer = memory::scratch(&mut self.buffers.words, ROUNDS_A_FILL * LANES + GROUP)?;
        for recorded in recorded.chunks_mut(ROUNDS_A_FILL) {
            let (words, slots) = (stream.words(buffer, recorded.len() * lanes.len()), &self.chain.slots[..]);
            match lanes.len() {
                LANES => walk(slots, &mut self.rows, 0..LANES, words, recorded), // unrolled
                _ => walk(slots, &mut self.rows, lanes.clone(), words, recorded),
            }
        }
        Ok(())
    }

    fn append(&self, lane: usize, rounds: usize, steps: &mut Vec<Step>) -> u64 {
        let (recorded, slots, mut ended) =
            (&self.buffers.indices.as_chunks::<LANES>().0[..rounds], &self.chain.slots[..], 0);
        steps.extend(recorded.iter().map(|offsets| {
            // SAFETY: the buffer was cleared for this chain, and holds only zeros and what `walk` wrote.
            let step = unsafe { Chain::side(slots, offsets[lane % LANES] as usize) }.step;
            ended += u64::from(step.next.ends());
            step
        }));
        ended
    }

    fn has_actions(&self) -> bool {
        self.chain.has_actions
    }
}

/// Left scalar on purpose: with AVX-512 gathers this loop takes twice as long.
#[inline(always)]
fn walk(slots: &[Line], rows: &mut [Span; LANES], lanes: Range<usize>, words: &[u64], recorded: &mut [[u32; LANES]]) {
    for (offsets, words) in recorded.iter_mut().zip(words.chunks_exact(lanes.len())) {
        let slot = |(row, &word): (&Span, &u64)| row.first as usize + split(word, row.len.into()).0;
        memory::prefetch_all(slots, rows[lanes.clone()].iter().zip(words).map(slot));
        for ((row, offset), &word) in rows[lanes.clone()].iter_mut().zip(&mut offsets[lanes.clone()]).zip(words) {
            let (slot, fraction) = split(word, row.len.into());
            let kept = (row.first as usize + slot) * size_of::<Line>();
            // SAFETY: every row is a span of this chain: so it lies within the slots, or is empty and at slot 0.
            let side = |offset| unsafe { Chain::side(slots, offset) };
            let drawn = select_unpredictable(fraction < side(kept).threshold, kept, kept + size_of::<Side>());
            (*offset, *row) = (drawn as u32, side(drawn).onward);
        }
    }
}
