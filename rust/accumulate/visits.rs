//! Which steps of a block count as visits, and their way into a table.

use std::hint::select_unpredictable;

use super::marked::Marked;
use super::{Layout, Moments, Table};
use crate::error::Result;
use crate::generate::Step;
use crate::importance::{Inputs, Recursion, Term};
use crate::memory;
use crate::simd::vectorised;

#[derive(Clone, Copy)]
pub struct Counting {
    pub every_visit: bool,
    /// Whether an episode can come back to a cell.
    pub may_repeat: bool,
    /// Only this many steps from the start of an episode count.
    pub window: Option<u32>,
    /// Whether the block is one cluster, all of whose visits to a cell pool.
    pub is_cluster: bool,
}

/// For each cell, when it was last visited. Times run on from block to block, so nothing is cleared.
#[derive(Default)]
pub struct VisitTimes {
    times: Vec<u32>,
    now: u32,
}

impl VisitTimes {
    /// The times, and the time of the first of `steps` more. They are a power of two, so that a mask keeps in bounds.
    fn advance(&mut self, cells: usize, steps: usize) -> Result<(&mut [u32], u32)> {
        let cells = cells.next_power_of_two();
        if self.times.len() != cells || self.now.checked_add(steps as u32 + 1).is_none() {
            *self = Self { times: memory::zeros(cells)?, now: 0 };
        }
        self.now += steps as u32;
        Ok((&mut self.times, self.now - steps as u32 + 1))
    }

    /// Tells `visit`, for each step: its index, the index of its episode's first visit to the same
    /// cell, and the number of steps before it in the episode.
    #[inline(always)]
    pub fn trace(
        &mut self,
        cells: usize,
        steps: &[Step],
        cell: impl Fn(u32) -> usize,
        mut visit: impl FnMut(usize, usize, u32),
    ) -> Result<()> {
        let (times, origin) = self.advance(cells, steps.len())?;
        let (mut began, last) = (origin, times.len().checked_sub(1).expect("a table has cells"));
        for (i, step) in steps.iter().enumerate() {
            let (time, now) = (&mut times[cell(step.row) & last], origin + i as u32);
            *time = select_unpredictable(*time < began, now, *time);
            visit(i, (*time - origin) as usize, now - began);
            began = select_unpredictable(step.next.ends(), now + 1, began);
        }
        Ok(())
    }
}

/// A table, with the working memory for adding blocks to it.
pub struct Accumulator<M: Moments, T = <M as Moments>::Term> {
    pub table: Table<M>,
    pub visit_times: VisitTimes,
    cells: usize,
    terms: Vec<T>,
    firsts: Marked,
    repeats: Marked,
    /// For each step, its episode's first visit to the same cell.
    origins: Vec<u32>,
}

impl<M: Moments, T> Default for Accumulator<M, T> {
    fn default() -> Self {
        Self {
            table: Table::default(),
            visit_times: VisitTimes::default(),
            cells: 0,
            terms: Vec::new(),
            firsts: Marked::default(),
            repeats: Marked::default(),
            origins: Vec::new(),
        }
    }
}

impl<M: Moments, T: Term + Into<M::Term>> Accumulator<M, T> {
    pub fn prepare(&mut self, layout: Layout) -> Result<()> {
        self.cells = layout.cells;
        self.table.prepare(layout)
    }

    /// Adds the visits of `steps` to the cells that `cell` finds from their rows.
    pub fn add<R: Recursion<Term = T>>(
        &mut self,
        steps: &[Step],
        recursion: R,
        inputs: Inputs,
        cell: impl Fn(u32) -> usize + Copy,
        counting: Counting,
    ) -> Result<()> {
        let terms = memory::scratch(&mut self.terms, steps.len())?;
        if counting.window.is_some() || (counting.every_visit && counting.may_repeat) {
            vectorised(
                #[inline(always)]
                || fill_terms(terms, steps, recursion, inputs),
            );
            return self.add_terms(steps, cell, counting);
        }
        if !counting.may_repeat && size_of::<T>() > size_of::<f64>() {
            vectorised(
                #[inline(always)]
                || fill_terms(terms, steps, recursion, inputs),
            );
            return self
                .table
                .add_all(steps.iter().zip(&*terms).map(move |(step, &term)| (cell(step.row), term.into())));
        }
        if !counting.may_repeat {
            // So small a recursion leaves registers enough to add each term as it comes.
            let (mut recursion, inputs) = (recursion, R::cut(inputs, steps.len()));
            return self.table.add_all(steps.iter().enumerate().rev().map(
                #[inline(always)]
                move |(i, &step)| (cell(step.row), recursion.back(step, i, inputs).into()),
            ));
        }
        let (marks, (times, now)) =
            (self.firsts.marks(steps.len())?, self.visit_times.advance(self.cells, steps.len())?);
        memory::prefetch_all(times, steps.iter().map(|step| cell(step.row)));
        vectorised(
            #[inline(always)]
            || fill_terms_and_marks(terms, marks, (times, now), steps, recursion, inputs, cell),
        );
        self.table.add_all(self.firsts.picked(steps, terms).map(move |(step, &term)| (cell(step.row), term.into())))
    }

    /// Room for the term of each of `steps`, for the caller to fill before [`Self::add_terms`].
    pub fn terms(&mut self, steps: usize) -> Result<&mut [T]> {
        memory::scratch(&mut self.terms, steps)
    }

    /// The general way of counting, in which an episode's visits to a cell may pool.
    pub fn add_terms(&mut self, steps: &[Step], cell: impl Fn(u32) -> usize + Copy, counting: Counting) -> Result<()> {
        let (is_first, is_repeat) = (self.firsts.marks(steps.len())?, self.repeats.marks(steps.len())?);
        let (origins, terms) = (memory::scratch(&mut self.origins, steps.len())?, &mut self.terms[..]);
        match counting.window {
            None => self.visit_times.trace(self.cells, steps, cell, |i, first, _| origins[i] = first as u32),
            Some(window) => self.visit_times.trace(self.cells, steps, cell, |i, first, age| {
                origins[i] = if age < window { first as u32 } else { u32::MAX };
            }),
        }?;
        vectorised(
            #[inline(always)]
            || {
                for (((first, repeat), &origin), i) in is_first.iter_mut().zip(is_repeat).zip(&*origins).zip(0..) {
                    (*first, *repeat) = (origin == i, origin < i);
                }
            },
        );
        if counting.every_visit {
            for &repeat in self.repeats.places() {
                let term = terms[repeat as usize];
                terms[origins[repeat as usize] as usize].pool(term);
            }
        }
        if !counting.is_cluster {
            let firsts = self.firsts.picked(steps, terms);
            return self.table.add_all(firsts.map(move |(step, &term)| (cell(step.row), term.into())));
        }
        let mut visits: Vec<_> = self.firsts.picked(steps, terms).map(|(step, &term)| (cell(step.row), term)).collect();
        visits.sort_by_key(|&(cell, _)| cell);
        visits.dedup_by(|(cell, term), (kept, pooled)| (cell == kept).then(|| pooled.pool(*term)).is_some());
        self.table.add_all(visits.iter().map(|&(cell, term)| (cell, term.into())))
    }

    /// Adds the term of each episode's first step to cell 0.
    pub fn add_episodes<R: Recursion<Term = T>>(&mut self, steps: &[Step], recursion: R, inputs: Inputs) -> Result<()> {
        let terms = memory::scratch(&mut self.terms, steps.len() + 1)?;
        let found = vectorised(
            #[inline(always)]
            || fill_first_terms(terms, steps, recursion, inputs),
        );
        self.table.add_all(terms[1..=found].iter().map(|&term| (0, term.into())))
    }
}

#[inline(always)]
fn fill_terms<R: Recursion>(terms: &mut [R::Term], steps: &[Step], mut recursion: R, inputs: Inputs) {
    let (terms, inputs) = (&mut terms[..steps.len()], R::cut(inputs, steps.len()));
    for i in (0..steps.len()).rev() {
        terms[i] = recursion.back(steps[i], i, inputs);
    }
}

/// Keeps only the term of each episode's first step, from `terms[1]` on, and counts the episodes.
#[inline(always)]
fn fill_first_terms<R: Recursion>(terms: &mut [R::Term], steps: &[Step], mut recursion: R, inputs: Inputs) -> usize {
    let mut found = 0;
    for (i, &step) in steps.iter().enumerate().rev() {
        found += usize::from(step.next.ends());
        terms[found] = recursion.back(step, i, inputs);
    }
    found
}

/// Marks the first visits too. The recursion is one long dependency: running it backward in the loop
/// that finds first visits going forward hides its latency behind that work.
#[inline(always)]
fn fill_terms_and_marks<R: Recursion>(
    terms: &mut [R::Term],
    marks: &mut [bool],
    (times, mut now): (&mut [u32], u32),
    steps: &[Step],
    mut recursion: R,
    inputs: Inputs,
    cell: impl Fn(u32) -> usize,
) {
    let (terms, marks, inputs) = (&mut terms[..steps.len()], &mut marks[..steps.len()], R::cut(inputs, steps.len()));
    let last = times.len().checked_sub(1).expect("a table has cells");
    let mut backward = steps.iter().zip(terms).enumerate().rev();
    for (step, is_first) in steps.iter().zip(marks) {
        // SAFETY: both go through all the steps.
        let (i, (&earlier, term)) = unsafe { backward.next().unwrap_unchecked() };
        *term = recursion.back(earlier, i, inputs);
        *is_first = std::mem::replace(&mut times[cell(step.row) & last], now) < now;
        now += u32::from(step.next.ends());
    }
}
