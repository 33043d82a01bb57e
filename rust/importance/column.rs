//! The numbers that go with each step, wherever they are kept.

use crate::error::Result;
use crate::generate::{Divisor, Log, Pairs, Rows};
use crate::memory;
use crate::ratio::{clipped_ratio, importance_ratio};
use crate::simd::vectorised;

const BLOCK_STEPS: usize = 1024;

#[derive(Clone, Copy)]
pub enum Column<'a> {
    Constant(f64),
    ByState(&'a [f64]),
    ByPair(&'a [f64]),
    /// One number for each row of a log.
    ByRow(&'a [f64]),
    /// With an entry for each fold, side by side.
    ByStateAndFold(&'a [f64], RowFolds<'a>),
    ByPairAndFold(&'a [f64], RowFolds<'a>),
}

/// The fold of each row of a log, among `count`.
#[derive(Clone, Copy)]
pub struct RowFolds<'a> {
    pub rows: &'a [u8],
    pub count: usize,
}

impl<'a> Column<'a> {
    #[inline(always)]
    pub fn at(self, row: usize, state: usize, pair: usize) -> f64 {
        match self {
            Self::ByRow(column) => column[row],
            Self::ByPair(table) => table[pair],
            Self::ByState(table) => table[state],
            Self::Constant(constant) => constant,
            Self::ByStateAndFold(table, folds) => table[state * folds.count + usize::from(folds.rows[row])],
            Self::ByPairAndFold(table, folds) => table[pair * folds.count + usize::from(folds.rows[row])],
        }
    }

    /// This column's number for each of `rows`.
    #[inline(always)]
    pub fn read(self, rows: &Rows<impl Pairs>, buffer: &'a mut Vec<f64>) -> Result<&'a [f64]> {
        self.read_past(rows, 0, buffer)
    }

    /// And then so many `more` finite numbers, which mean nothing.
    #[inline(always)]
    pub fn read_past(self, rows: &Rows<impl Pairs>, more: usize, buffer: &'a mut Vec<f64>) -> Result<&'a [f64]> {
        let (len, pairs) = (rows.pairs.len(), rows.pairs.clone());
        if let Self::ByRow(column) = self
            && let Some(numbers) = column[rows.first..].get(..len + more)
        {
            return Ok(numbers);
        }
        let numbers = memory::scratch(buffer, len + more)?;
        let by_state = Divisor::new(rows.n_actions);
        match self {
            Self::ByRow(column) => numbers[..len].copy_from_slice(&column[rows.first..][..len]),
            Self::Constant(constant) => numbers.fill(constant),
            Self::ByPair(table) => gather(numbers, table, pairs, |_, pair| pair as usize),
            Self::ByState(table) => gather(numbers, table, pairs, move |_, pair| by_state.divide(pair)),
            Self::ByPairAndFold(table, RowFolds { rows: folds, count }) => {
                let folds = &folds[rows.first..];
                gather(numbers, table, pairs, move |i, pair| pair as usize * count + usize::from(folds[i]));
            }
            Self::ByStateAndFold(table, RowFolds { rows: folds, count }) => {
                let folds = &folds[rows.first..];
                gather(numbers, table, pairs, move |i, pair| by_state.divide(pair) * count + usize::from(folds[i]));
            }
        }
        Ok(numbers)
    }
}

/// Writes the entry of `table` at the `place` of each step's index and pair. Within a large kernel, the compiler
/// would leave a call in this loop.
#[inline(never)]
fn gather(numbers: &mut [f64], table: &[f64], pairs: impl Pairs, place: impl Fn(usize, u32) -> usize) {
    numbers.iter_mut().zip(pairs).enumerate().for_each(|(i, (number, pair))| *number = table[place(i, pair)]);
}

/// ρ_t = min(target / behavior, clip) × staying.
#[derive(Clone, Copy)]
pub struct Ratios<'a> {
    pub target: Column<'a>,
    /// `None` where `target` is the finished ratio.
    pub behavior: Option<Column<'a>>,
    pub clip: f64,
    /// For each row of a log, the ratio of staying under observation, which the target always does.
    pub staying: Option<&'a [f64]>,
}

impl Ratios<'_> {
    /// The ratio of each row of `log`.
    pub fn by_row(self, log: &Log) -> Result<Vec<f64>> {
        let (mut all, mut targets, mut behaviors) = (memory::room(log.reward.len())?, Vec::new(), Vec::new());
        for first in (0..log.reward.len()).step_by(BLOCK_STEPS) {
            let rows = log.rows_in(first..log.reward.len().min(first + BLOCK_STEPS));
            all.resize(rows.first + rows.pairs.len(), 0.0);
            vectorised(
                #[inline(always)]
                || self.fill(&rows, [&mut targets, &mut behaviors], &mut all[rows.first..]).map(drop),
            )?;
        }
        Ok(all)
    }

    /// The largest ratio of any row's action, or of another that has all the probability left, less `slack` of the
    /// target's.
    pub fn largest_of_two_actions(self, log: &Log, slack: f64) -> Result<f64> {
        let (mut most, mut targets, mut behaviors, mut ratios) = (0.0, Vec::new(), Vec::new(), [0.0; BLOCK_STEPS]);
        for first in (0..log.reward.len()).step_by(BLOCK_STEPS) {
            let rows = log.rows_in(first..log.reward.len().min(first + BLOCK_STEPS));
            most = vectorised(
                #[inline(always)]
                || {
                    let [target, behavior] = self.fill(&rows, [&mut targets, &mut behaviors], &mut ratios)?;
                    // The bits are in the same order, and as signed numbers they vectorise.
                    let bits_of = |ratio: f64| ratio.to_bits().cast_signed();
                    let mut bits = bits_of(most);
                    for ((&own, target), behavior) in ratios.iter().zip(target).zip(behavior) {
                        let other = importance_ratio(1.0 - slack - target, 1.0 - behavior);
                        let other = if (*behavior < 1.0) & (other > own) { other } else { own };
                        bits = bits.max(bits_of(other));
                    }
                    Result::Ok(f64::from_bits(bits.cast_unsigned()))
                },
            )?;
        }
        Ok(most)
    }

    /// Writes the ratio of each of `rows`, and gives the two columns that it read.
    #[inline(always)]
    pub(crate) fn fill<'b>(
        self,
        rows: &Rows<impl Pairs>,
        [targets, behaviors]: [&'b mut Vec<f64>; 2],
        ratios: &mut [f64],
    ) -> Result<[&'b [f64]; 2]>
    where
        Self: 'b,
    {
        let target = self.target.read(rows, targets)?;
        let behavior = self.behavior.unwrap_or(Column::Constant(1.0)).read(rows, behaviors)?;
        let columns = ratios.iter_mut().zip(target).zip(behavior);
        match self.behavior {
            None => columns.for_each(|((ratio, &target), _)| *ratio = clipped_ratio(target, 1.0, self.clip)),
            Some(_) => columns.for_each(|((ratio, &target), &own)| *ratio = clipped_ratio(target, own, self.clip)),
        }
        if let Some(staying) = self.staying {
            ratios.iter_mut().zip(&staying[rows.first..][..target.len()]).for_each(|(ratio, stays)| *ratio *= stays);
        }
        Ok([target, behavior])
    }
}

/// Where the columns that a recursion reads come from.
#[derive(Clone, Copy, Default)]
pub struct InputColumns<'a> {
    pub ratios: Option<Ratios<'a>>,
    /// q and v.
    pub value_model: Option<[Column<'a>; 2]>,
}

/// The columns of some steps. Those that the [`InputColumns`] lack are empty.
#[derive(Clone, Copy, Default)]
pub struct Inputs<'a> {
    pub ratio: &'a [f64],
    pub q: &'a [f64],
    pub v: &'a [f64],
}

pub type InputBuffers = [Vec<f64>; 5];

impl<'a> InputColumns<'a> {
    #[inline(always)]
    pub fn read(self, rows: &Rows<impl Pairs>, buffers: &'a mut InputBuffers) -> Result<Inputs<'a>> {
        let ([targets, behaviors, ratios, qs, vs], mut inputs) = (buffers, Inputs::default());
        match self.ratios {
            Some(Ratios { target, behavior: None, staying: None, .. }) => inputs.ratio = target.read(rows, targets)?,
            Some(own) => {
                let ratios = memory::scratch(ratios, rows.pairs.len())?;
                own.fill(rows, [targets, behaviors], ratios)?;
                inputs.ratio = ratios;
            }
            None => {}
        }
        if let Some([q, v]) = self.value_model {
            (inputs.q, inputs.v) = (q.read(rows, qs)?, v.read(rows, vs)?);
        }
        Ok(inputs)
    }

    pub fn reads_actions(self) -> bool {
        self.value_model.is_some() || self.ratios.is_some_and(|ratios| !matches!(ratios.target, Column::Constant(_)))
    }
}
