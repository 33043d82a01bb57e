//! The job of estimating a value table.

use std::marker::PhantomData;

use super::{Accumulator, Counting, Entries, Layout, Moments};
use crate::error::{Place, Result};
use crate::generate::{Block, Divisor, Lanes, Request, Source, Step};
use crate::importance::{InputBuffers, InputColumns, Inputs, Recursion};
use crate::model::Next;
use crate::run::{Chunk, ChunkSizes, Counts, Interrupts, Job};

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

/// Which table to estimate, and from which returns.
pub struct TableSpec<'a> {
    pub cells: Cells,
    pub n_states: usize,
    pub n_actions: usize,
    pub gamma: f64,
    pub every_visit: bool,
    pub window: Option<u32>,
    pub tail: Tail<'a>,
    pub lookahead: Option<usize>,
    /// For each row of a log, that of its episode.
    pub sampling_weights: Option<&'a [f64]>,
    pub input_columns: InputColumns<'a>,
}

impl TableSpec<'_> {
    pub fn n_cells(&self) -> usize {
        match self.cells {
            Cells::States => self.n_states,
            Cells::Pairs => self.n_states * self.n_actions,
            Cells::Episode => 1,
        }
    }
}

pub struct PredictionJob<'a, R, M> {
    source: &'a dyn Source,
    spec: &'a TableSpec<'a>,
    recursion: R,
    moments: PhantomData<M>,
}

pub struct Scratch<M: Moments, T> {
    lanes: Lanes,
    accumulator: Accumulator<M, T>,
    buffers: InputBuffers,
}

impl<M: Moments, T> Default for Scratch<M, T> {
    fn default() -> Self {
        Self { lanes: Lanes::default(), accumulator: Accumulator::default(), buffers: Default::default() }
    }
}

impl<'a, R: Recursion<Term: Into<M::Term>>, M: Moments> PredictionJob<'a, R, M> {
    pub fn new(source: &'a dyn Source, spec: &'a TableSpec<'a>, recursion: R) -> Self {
        Self { source, spec, recursion, moments: PhantomData }
    }

    fn count(
        &self,
        accumulator: &mut Accumulator<M, R::Term>,
        &Block { ref steps, are_singles, first_row, .. }: &Block,
        inputs: Inputs,
        cell: impl Fn(u32) -> usize + Copy,
        interrupts: &mut Interrupts,
    ) -> Result<()> {
        let &TableSpec { cells, every_visit, window, lookahead, sampling_weights, input_columns, .. } = self.spec;
        let (may_repeat, is_cluster) = (self.source.may_repeat() && !are_singles, self.source.is_clustered());
        let counting = Counting { every_visit, may_repeat, window, is_cluster };
        // For Q the first action is given, but staying under observation after it is not.
        let staying = input_columns.ratios.and_then(|ratios| ratios.staying).filter(|_| cells == Cells::Pairs);
        let is_reweighed = staying.is_some() || sampling_weights.is_some();
        if lookahead.is_none() && !is_reweighed && !is_cluster {
            return accumulator.add(steps, self.recursion, inputs, cell, counting);
        }
        let terms = accumulator.terms(steps.len())?;
        self.look_ahead(lookahead.unwrap_or(usize::MAX), steps, inputs, terms, interrupts)?;
        if is_reweighed {
            for (term, row) in terms.iter_mut().zip(first_row..) {
                let [ratio, times] = [staying, sampling_weights].map(|column| column.map_or(1.0, |it| it[row]));
                *term = self.recursion.reweighed(*term, ratio, times);
            }
        }
        accumulator.add_terms(steps, cell, counting)
    }

    /// The term of each step as if its episode were cut `lookahead` steps later.
    fn look_ahead(
        &self,
        lookahead: usize,
        steps: &[Step],
        inputs: Inputs,
        terms: &mut [R::Term],
        interrupts: &mut Interrupts,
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
            let reward = reward + self.spec.gamma * self.spec.tail.value(next.state() as usize)?;
            terms[i] =
                recursion.back(Step { row, next: Next::new(next.state(), false, true), reward }, horizon, inputs);
            (i..horizon).rev().for_each(|j| terms[i] = recursion.back(steps[j], j, inputs));
            if i.is_multiple_of(256) {
                interrupts.check()?;
            }
        }
        Ok(())
    }
}

impl<R: Recursion<Term: Into<M::Term>>, M: Moments> Job for PredictionJob<'_, R, M> {
    type Scratch = Scratch<M, R::Term>;
    type Batch = ();
    type Part = Entries;

    fn chunk_sizes(&self, planned_steps: f64) -> ChunkSizes {
        Layout::of(self.spec.n_cells(), planned_steps).chunk_sizes(self.source.chunk_sizes())
    }

    fn work(
        &self,
        _: &(),
        chunk: Chunk,
        scratch: &mut Scratch<M, R::Term>,
        interrupts: &mut Interrupts,
    ) -> Result<(Counts, Entries)> {
        let Scratch { lanes, accumulator, buffers } = scratch;
        let spec = self.spec;
        accumulator.prepare(Layout::of(spec.n_cells(), chunk.planned_steps))?;
        let mut sink = |mut block: Block, interrupts: &mut Interrupts| {
            if !matches!(spec.tail, Tail::Constant(0.0)) {
                block.finish_cuts(spec.gamma, |state| spec.tail.value(state))?;
            }
            let inputs = spec.input_columns.read(&block.rows(spec.n_actions), buffers)?;
            match spec.cells {
                Cells::Episode => accumulator.add_episodes(block.steps, self.recursion, inputs),
                Cells::States if block.has_actions => {
                    let by_state = Divisor::new(spec.n_actions);
                    self.count(accumulator, &block, inputs, move |pair| by_state.divide(pair), interrupts)
                }
                _ => self.count(accumulator, &block, inputs, |row| row as usize, interrupts),
            }
        };
        let needs_actions = spec.cells == Cells::Pairs || spec.input_columns.reads_actions();
        let steps = self.source.play(Request { chunk, needs_actions, greedy: None }, lanes, &mut sink, interrupts)?;
        Ok((chunk.counts(steps), accumulator.table.drain()?))
    }
}
