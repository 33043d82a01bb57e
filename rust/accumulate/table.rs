//! The moments of one chunk, at a cost that follows its visits rather than the number of cells.

use serde::{Deserialize, Serialize};

use super::Moments;
use crate::error::Result;
use crate::memory::{self, PREFETCHED};
use crate::run::ChunkSizes;
use crate::simd::vectorised;

/// Tables of up to this many cells stay in the nearer caches.
const SMALL: usize = 1 << 16;
/// How many of its latest entries a list can find again.
const RECENT: usize = 1 << 13;

/// How a chunk keeps its moments.
#[derive(Clone, Copy)]
pub struct Layout {
    pub cells: usize,
    /// In a list, not in a cell each. A chunk that seldom comes back to a cell of a large table
    /// would miss the cache to fill it, and again to empty it.
    is_list: bool,
}

impl Layout {
    pub fn of(cells: usize, planned_steps: f64) -> Self {
        let ChunkSizes { target_chunks, max_steps, .. } = ChunkSizes::NATIVE;
        Self {
            cells,
            is_list: cells > SMALL && (planned_steps as u64 / target_chunks).min(max_steps) < 2 * cells as u64,
        }
    }

    /// A list should fit the cache. Otherwise a larger table needs larger chunks, as each cell touched is merged.
    pub fn chunk_sizes(self, sizes: ChunkSizes) -> ChunkSizes {
        match self.is_list {
            true => {
                ChunkSizes { min_steps: sizes.min_steps.div_ceil(4), max_steps: sizes.max_steps.min(1 << 15), ..sizes }
            }
            false => ChunkSizes { min_steps: sizes.min_steps * (self.cells as u64 / 512).clamp(1, 8), ..sizes },
        }
    }
}

pub struct Table<M> {
    /// Empty while there is a list.
    cells: Vec<M>,
    /// The first `n_touched` are the cells that are not empty.
    touched: Vec<u32>,
    n_touched: usize,
    list: Entries,
    /// By the low bits of a cell, where in the list the latest such cell is.
    recent: Vec<u32>,
}

impl<M> Default for Table<M> {
    fn default() -> Self {
        Self { cells: Vec::new(), touched: Vec::new(), n_touched: 0, list: Entries::default(), recent: Vec::new() }
    }
}

impl<M: Moments> Table<M> {
    /// Allocates, the first time.
    pub fn prepare(&mut self, layout: Layout) -> Result<()> {
        let (cells, recent) = if layout.is_list { (0, RECENT) } else { (layout.cells, 0) };
        if (self.cells.len(), self.recent.len()) != (cells, recent) {
            (self.cells, self.touched, self.recent) = (memory::zeros(cells)?, memory::zeros(cells)?, vec![0; recent]);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn add_all(&mut self, visits: impl ExactSizeIterator<Item = (usize, M::Term)> + Clone) -> Result<()> {
        if let Some(recent) = self.recent.first_chunk_mut() {
            return self.list.add_all::<M>(recent, visits);
        }
        memory::prefetch_all(&self.cells, visits.clone().map(|(cell, _)| cell));
        let (cells, touched, before) = (&mut self.cells[..], &mut self.touched[..], self.n_touched);
        self.n_touched = vectorised(
            #[inline(always)]
            move || add_all(cells, touched, before, visits),
        );
        Ok(())
    }

    /// Takes out what has been added, and leaves the table empty.
    pub fn drain(&mut self) -> Result<Entries> {
        if self.cells.is_empty() {
            let (cells, moments) = (self.list.cells.len() * 9 / 8, self.list.moments.len() * 9 / 8);
            let next = Entries { cells: memory::room(cells)?, moments: memory::room(moments)? };
            return Ok(std::mem::replace(&mut self.list, next));
        }
        let touched = &mut self.touched[..std::mem::take(&mut self.n_touched)];
        if touched.len() > self.cells.len() / 8 && size_of_val(&self.cells[..]) > 1 << 17 {
            // Reading in order costs less than jumping, here and when the entries are merged.
            let filled = (0..self.cells.len() as u32).filter(|&cell| !self.cells[cell as usize].is_empty());
            touched.iter_mut().zip(filled).for_each(|(slot, cell)| *slot = cell);
        }
        let mut entries = Entries { cells: Vec::new(), moments: memory::room(touched.len() * size_of::<M>() / 8)? };
        for &cell in &*touched {
            entries.moments.extend_from_slice(bytemuck::cast_slice(std::slice::from_ref(&self.cells[cell as usize])));
            self.cells[cell as usize] = M::zeroed();
        }
        memory::append(&mut entries.cells, touched)?;
        Ok(entries)
    }
}

/// Gives the new number of cells `touched`.
#[inline(always)]
fn add_all<M: Moments>(
    cells: &mut [M],
    touched: &mut [u32],
    mut count: usize,
    visits: impl Iterator<Item = (usize, M::Term)>,
) -> usize {
    for (cell, term) in visits {
        cells[cell].add(
            term,
            #[inline(always)]
            || (touched[count], count) = (cell as u32, count + 1),
        );
    }
    count
}

/// The cells that a chunk visited, with their moments. A cell may be there several times.
#[derive(Default, Serialize, Deserialize)]
pub struct Entries {
    cells: Vec<u32>,
    moments: Vec<f64>,
}

impl Entries {
    fn add_all<M: Moments>(
        &mut self,
        recent: &mut [u32; RECENT],
        visits: impl ExactSizeIterator<Item = (usize, M::Term)>,
    ) -> Result<()> {
        let Self { cells, moments } = self;
        memory::reserve(cells, visits.len())?;
        memory::reserve(moments, visits.len() * size_of::<M>() / 8)?;
        vectorised(
            #[inline(always)]
            || {
                for (cell, term) in visits {
                    // A place left by an earlier chunk cannot hold this cell: listing it would have replaced that.
                    let place = &mut recent[cell % RECENT];
                    if cells.get(*place as usize) == Some(&(cell as u32)) {
                        let width = size_of::<M>() / 8;
                        bytemuck::cast_slice_mut::<_, M>(&mut moments[*place as usize * width..][..width])[0]
                            .add(term, || ());
                        continue;
                    }
                    let mut first = M::zeroed();
                    first.add(term, || ());
                    *place = cells.len() as u32;
                    cells.push(cell as u32);
                    moments.extend_from_slice(bytemuck::cast_slice(&[first]));
                }
            },
        );
        Ok(())
    }

    /// The cells and their moments, in groups of a size to prefetch for.
    pub fn groups<M: Moments>(&self) -> impl Iterator<Item = (&[u32], &[M])> {
        self.cells.chunks(PREFETCHED).zip(bytemuck::cast_slice(&self.moments).chunks(PREFETCHED))
    }

    pub fn merge_into<M: Moments>(&self, total: &mut [M]) {
        for (cells, moments) in self.groups() {
            memory::claim_all(total, cells.iter().map(|&cell| cell as usize));
            cells.iter().zip(moments).for_each(|(&cell, moments)| total[cell as usize].merge(moments));
        }
    }
}
