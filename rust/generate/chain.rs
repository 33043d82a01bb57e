//! The fast way to play: model, policy and start folded into one Markov chain over steps.
//!
//! A step is then one random word and one cache line. Building the
//! chain costs as much as several steps for each outcome, so it is for runs that are long beside the model.

use std::array::from_fn;
use std::hint::select_unpredictable;

use bytemuck::Zeroable;

use super::Step;
use super::lanes::{Buffers, MAX_LANES, NEAR_LANES, Walker, until_ending};
use crate::error::Result;
use crate::memory;
use crate::model::{Alias, Drawn, Model, Next, Span, Start};
use crate::random::{Stream, split};

/// Random words are made so many at a time, so that they stay in the nearest cache.
const WORDS_A_FILL: usize = 1024;

impl Drawn for Step {
    type Alignment = u64;
}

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
    /// Its `onward` is the row of first steps.
    origin: Side,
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
        Ok(Self { slots, origin: Side { threshold: 0, onward: first, step: Step::zeroed() }, has_actions })
    }
}

pub(super) struct ChainWalker<'a> {
    chain: &'a Chain,
    /// What each lane drew last.
    latest: [&'a Side; MAX_LANES],
    words: &'a mut Vec<u64>,
}

impl<'a> ChainWalker<'a> {
    pub fn new(chain: &'a Chain, buffers: &'a mut Buffers) -> Self {
        Self { chain, latest: [&chain.origin; MAX_LANES], words: &mut buffers.words }
    }
}

impl Walker for ChainWalker<'_> {
    fn is_near(&self) -> bool {
        memory::is_near(&self.chain.slots)
    }

    fn restart(&mut self, lane: usize, _: &mut Stream) {
        self.latest[lane] = &self.chain.origin;
    }

    fn swap(&mut self, lane: usize, other: usize) {
        self.latest.swap(lane, other);
    }

    fn advance(&mut self, bursts: &mut [&mut [Step]], stream: &mut Stream) -> Result<()> {
        let (buffer, slots) = (memory::scratch(self.words, WORDS_A_FILL)?, &self.chain.slots[..]);
        let (lanes, all_rounds) = (bursts.len(), bursts[0].len());
        for from in (0..all_rounds).step_by(WORDS_A_FILL / lanes) {
            let rounds = (all_rounds - from).min(WORDS_A_FILL / lanes);
            let (words, latest) = (stream.words(buffer, rounds * lanes), &mut self.latest[..lanes]);
            match lanes {
                NEAR_LANES => walk_unrolled(slots, latest, words, bursts, from),
                _ => walk(slots, latest, words, bursts, from),
            }
        }
        Ok(())
    }

    fn advance_alone(&mut self, lane: usize, burst: &mut [Step], stream: &mut Stream) -> usize {
        let (slots, mut side) = (&self.chain.slots[..], self.latest[lane]);
        let taken = until_ending(burst, stream, |[word]| {
            side = draw(slots, side, word);
            side.step
        });
        self.latest[lane] = side;
        taken
    }

    fn has_actions(&self) -> bool {
        self.chain.has_actions
    }
}

/// Takes a step for each of the `words`, round by round, which go in the `bursts` `from` that place on. Each slot is
/// fetched a round ahead.
#[inline(never)]
fn walk<'a>(slots: &'a [Line], latest: &mut [&'a Side], words: &[u64], bursts: &mut [&mut [Step]], from: usize) {
    let (rounds, fetch) = (words.chunks_exact(latest.len()), |side, word| memory::prefetch(slot(slots, side, word).0));
    latest.iter().zip(words).for_each(|(side, &word)| fetch(side, word));
    for ((round, words), coming) in (from..).zip(rounds.clone()).zip(rounds.cycle().skip(1)) {
        for (((side, steps), &word), &coming) in latest.iter_mut().zip(&mut *bursts).zip(words).zip(coming) {
            *side = draw(slots, side, word);
            steps[round] = side.step;
            fetch(side, coming);
        }
    }
}

/// The same for [`NEAR_LANES`]. Left scalar on purpose: with AVX-512 gathers this loop takes twice as long.
#[inline(never)]
fn walk_unrolled<'a>(
    slots: &'a [Line],
    latest: &mut [&'a Side],
    words: &[u64],
    bursts: &mut [&mut [Step]],
    from: usize,
) {
    let (words, mut sides) = (words.as_chunks::<NEAR_LANES>().0, from_fn::<_, NEAR_LANES, _>(|lane| latest[lane]));
    let bursts: [_; NEAR_LANES] = from_fn(|lane| bursts[lane][from..][..words.len()].as_mut_ptr());
    for (round, words) in words.iter().enumerate() {
        for (lane, steps) in bursts.into_iter().enumerate() {
            sides[lane] = draw(slots, sides[lane], words[lane]);
            // SAFETY: each burst was cut to as many steps as there are rounds, and is not otherwise in use.
            unsafe { steps.add(round).write(sides[lane].step) };
        }
    }
    latest.copy_from_slice(&sides);
}

/// What follows a `side`.
#[inline(always)]
fn draw<'a>(slots: &'a [Line], side: &Side, word: u64) -> &'a Side {
    let (Line([kept, other]), fraction) = slot(slots, side, word);
    select_unpredictable(fraction < kept.threshold, kept, other)
}

/// The slot of that draw, and a fraction to choose its side by.
#[inline(always)]
fn slot<'a>(slots: &'a [Line], side: &Side, word: u64) -> (&'a Line, u64) {
    let (slot, fraction) = split(word, side.onward.len.into());
    // SAFETY: every side has a span of this chain: so it lies within the slots, or is empty and at slot 0.
    (unsafe { slots.get_unchecked((side.onward.first + slot as u32) as usize) }, fraction)
}
