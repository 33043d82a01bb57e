//! The job of estimating a value table.

use std::marker::PhantomData;

use super::{Counting, Entries, Layout, Moments, Tally};
use crate::error::{Place, Result};
use crate::generate::{Block, Divisor, Lanes, Request, Source, Step};
use crate::importance::{InputBuffers, Inputs, Recursion, Weighting};
use crate::model::Next;
use crate::run::{Chunk, Counts, Grain, Job, Watch};

/// What the table has an entry for.
#[derive(Clone, Copy, PartialEq)]
pub enum Cells {
    States,
    Pairs,
    /// One entry, for the return of a whole episode.
    Episode,
}

/// The values that finish a return which is cut short.
#[derive(Clone, Copy)]
pub enum Tail<'a> {
    Constant(f64),
    ByState(&'a [f64]),
}

impl Tail<'_> {
    pub fn value(self, state: usize) -> Result<f64> {
        match self {
            Self::Constant(value) => Ok(value),
            Self::ByState(values) => values.get(state).copied().filter(|value| value.is_finite()).ok_or_else(|| {
                Place::state(state).invalid("a return is cut short here, but tail has no finite value for this state")
            }),
        }
    }
}

pub struct Question<'a> {
    pub cells: Cells,
    pub n_states: usize,
    pub n_actions: usize,
    pub gamma: f64,
    pub every_visit: bool,
    pub window: Option<u32>,
    pub tail: Tail<'a>,
    pub lookahead: Option<usize>,
    pub weighting: Weighting<'a>,
}

impl Question<'_> {
    pub fn n_cells(&self) -> usize {
        match self.cells {
            Cells::States => self.n_states,
            Cells::Pairs => self.n_states * self.n_actions,
            Cells::Episode => 1,
        }
    }
}

pub struct Prediction<'a, R, M> {
    source: &'a dyn Source,
    question: &'a Question<'a>,
    recursion: R,
    moments: PhantomData<M>,
}

pub struct Scratch<M: Moments> {
    lanes: Lanes,
    tally: Tally<M>,
    buffers: InputBuffers,
}

impl<M: Moments> Default for Scratch<M> {
    fn default() -> Self {
        Self { lanes: Lanes::default(), tally: Tally::default(), buffers: Default::default() }
    }
}

impl<'a, R: Recursion, M: Moments<Term = R::Term>> Prediction<'a, R, M> {
    pub fn new(source: &'a dyn Source, question: &'a Question<'a>, recursion: R) -> Self {
        Self { source, question, recursion, moments: PhantomData }
    }

    fn count(
        &self,
        tally: &mut Tally<M>,
        steps: &[Step],
        inputs: Inputs,
        cell: impl Fn(u32) -> usize + Copy,
        watch: &mut Watch,
    ) -> Result<()> {
        let &Question { every_visit, window, lookahead, .. } = self.question;
        let counting = Counting { every_visit, may_repeat: self.source.may_repeat(), window };
        let Some(lookahead) = lookahead else { return tally.add(steps, self.recursion, inputs, cell, counting) };
        self.look_ahead(lookahead, steps, inputs, tally.terms(steps.len())?, watch)?;
        tally.add_terms(steps, cell, counting)
    }

    /// The term of each step as if its episode were cut `lookahead` steps later.
    fn look_ahead(
        &self,
        lookahead: usize,
        steps: &[Step],
        inputs: Inputs,
        terms: &mut [R::Term],
        watch: &mut Watch,
    ) -> Result<()> {
        let (mut recursion, mut end) = (self.recursion, 0);
        for (i, &step) in steps.iter().enumerate().rev() {
            end = if step.next.ends() { i } else { end };
            if end - i < lookahead {
                terms[i] = recursion.back(step, i, inputs);
                continue;
            }
            let horizon = i + lookahead - 1;
            let Step { row, next, reward } = steps[horizon];
            let reward = reward + self.question.gamma * self.question.tail.value(next.state() as usize)?;
            terms[i] =
                recursion.back(Step { row, next: Next::new(next.state(), false, true), reward }, horizon, inputs);
            (i..horizon).rev().for_each(|j| terms[i] = recursion.back(steps[j], j, inputs));
            if i.is_multiple_of(256) {
                watch.check()?;
            }
        }
        Ok(())
    }
}

impl<R: Recursion, M: Moments<Term = R::Term>> Job for Prediction<'_, R, M> {
    type Scratch = Scratch<M>;
    type Batch = ();
    type Part = Entries;

    fn grain(&self, planned_steps: f64) -> Grain {
        Layout::of(self.question.n_cells(), planned_steps).grain(self.source.grain())
    }

    fn work(&self, _: &(), chunk: Chunk, scratch: &mut Scratch<M>, watch: &mut Watch) -> Result<(Counts, Entries)> {
        let Scratch { lanes, tally, buffers } = scratch;
        let question = self.question;
        tally.prepare(Layout::of(question.n_cells(), chunk.planned_steps))?;
        let mut sink = |mut block: Block, watch: &mut Watch| {
            if !matches!(question.tail, Tail::Constant(0.0)) {
                block.finish_cuts(question.gamma, |state| question.tail.value(state))?;
            }
            let inputs = question.weighting.read(&block.rows(question.n_actions), buffers)?;
            match question.cells {
                Cells::Episode => tally.add_episodes(block.steps, self.recursion, inputs),
                Cells::States if block.has_actions => {
                    let by_state = Divisor::new(question.n_actions);
                    self.count(tally, block.steps, inputs, move |pair| by_state.divide(pair), watch)
                }
                _ => self.count(tally, block.steps, inputs, |row| row as usize, watch),
            }
        };
        let needs_actions = question.cells == Cells::Pairs || question.weighting.reads_actions();
        let steps = self.source.play(Request { chunk, needs_actions, greedy: None }, lanes, &mut sink, watch)?;
        Ok((chunk.counts(steps), tally.table.drain()?))
    }
}
