//! Rows of discrete distributions, each drawn from with one random word and one cache line.

use bytemuck::{Pod, Zeroable};

use crate::error::Result;
use crate::memory;
use crate::random::split;

/// Where a row's slots lie.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub first: u32,
    pub len: u32,
}

impl Span {
    pub fn range(self) -> std::ops::Range<usize> {
        self.first as usize..self.first as usize + self.len as usize
    }
}

/// An equal share of a row's probability, split between two values.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Slot<T> {
    threshold: u64,
    sides: [T; 2],
}

/// Walker's alias tables, one slot for each value. Rows may share their slots.
pub struct Alias<T> {
    pub(super) rows: Vec<Span>,
    pub(super) slots: Slots<T>,
}

impl<T> Default for Alias<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), slots: Slots { slots: Vec::new(), shares: Vec::new() } }
    }
}

impl<T: Copy> Alias<T> {
    pub fn reserve(&mut self, rows: usize, slots: usize) -> Result<()> {
        memory::reserve(&mut self.rows, rows)?;
        memory::reserve(&mut self.slots.slots, slots)
    }

    /// Of the spans and of the slots, for compiled simulators to draw from.
    pub fn addresses(&self) -> [usize; 2] {
        [self.rows.as_ptr().expose_provenance(), self.slots.slots.as_ptr().expose_provenance()]
    }

    pub fn with_room(rows: usize, slots: usize) -> Result<Self> {
        Ok(Self { rows: memory::room(rows)?, slots: Slots::with_room(slots)? })
    }

    /// Adds a row of values with their probabilities, which sum to 1.
    pub fn push(&mut self, row: impl Iterator<Item = (T, f64)>) {
        self.rows.push(self.slots.push(row));
    }

    pub fn spans(&self) -> &[Span] {
        &self.rows
    }

    /// Each slot's threshold, as a fraction of 2⁶⁴, and the values under and over it.
    pub fn slots(&self) -> impl ExactSizeIterator<Item = (u64, [T; 2])> {
        self.slots.slots.iter().map(|slot| (slot.threshold, slot.sides))
    }

    #[inline(always)]
    pub fn view(&self) -> AliasView<'_, T> {
        assert!(self.rows.is_empty() || !self.slots.slots.is_empty());
        AliasView { rows: &self.rows, slots: &self.slots.slots }
    }
}

/// An [`Alias`] as two slices, which a hot loop can keep in registers.
#[derive(Clone, Copy)]
pub struct AliasView<'a, T> {
    rows: &'a [Span],
    slots: &'a [Slot<T>],
}

/// The first half of a draw: a slot, and a fraction to choose its side by.
#[derive(Clone, Copy)]
pub struct PendingDraw<'a, T> {
    slot: &'a Slot<T>,
    fraction: u64,
}

impl<T: Copy> PendingDraw<'_, T> {
    #[inline(always)]
    pub fn prefetched(self) -> Self {
        memory::prefetch(self.slot);
        self
    }

    #[inline(always)]
    pub fn read(self) -> T {
        self.slot.sides[usize::from(self.fraction >= self.slot.threshold)]
    }
}

impl<'a, T: Copy> AliasView<'a, T> {
    #[inline(always)]
    pub fn draw(self, row: u32, word: u64) -> T {
        self.begin_draw(row, word).read()
    }

    #[inline(always)]
    pub fn begin_draw(self, row: u32, word: u64) -> PendingDraw<'a, T> {
        let span = self.rows[row as usize];
        let (offset, fraction) = split(word, span.len.into());
        // SAFETY: a span lies within the slots, or is empty and at slot 0, which `view` has seen to exist.
        PendingDraw { slot: unsafe { self.slots.get_unchecked(span.first as usize + offset) }, fraction }
    }

    #[inline(always)]
    pub fn prefetch_row(self, row: u32) {
        memory::prefetch(self.rows.as_ptr().wrapping_add(row as usize));
    }
}

/// The slots of all rows, with the scratch space for laying out one more.
pub(super) struct Slots<T> {
    slots: Vec<Slot<T>>,
    shares: Vec<f64>,
}

impl<T: Copy> Slots<T> {
    pub fn with_room(slots: usize) -> Result<Self> {
        Ok(Self { slots: memory::room(slots)?, shares: Vec::new() })
    }

    pub fn push(&mut self, row: impl Iterator<Item = (T, f64)>) -> Span {
        let first = self.slots.len();
        self.shares.clear();
        for (value, probability) in row {
            self.slots.push(Slot { threshold: u64::MAX, sides: [value; 2] });
            self.shares.push(probability);
        }
        let (slots, shares) = (&mut self.slots[first..], &mut self.shares[..]);
        let len = slots.len();
        shares.iter_mut().for_each(|share| *share *= len as f64);

        // Each slot with less than its share is topped up from one with more, which may then need the same.
        let next_large = |shares: &[f64], from| (from..len).find(|&i| shares[i] >= 1.0);
        let mut large = next_large(shares, 0);
        for scanned in 0..len {
            let mut small = scanned;
            while let Some(donor) = large.filter(|_| shares[small] < 1.0) {
                slots[small].threshold = (shares[small] * 2f64.powi(64)) as u64;
                slots[small].sides[1] = slots[donor].sides[0];
                shares[donor] -= 1.0 - shares[small];
                if shares[donor] >= 1.0 {
                    break;
                }
                large = next_large(shares, donor + 1);
                if donor > scanned {
                    break;
                }
                small = donor;
            }
        }
        Span { first: if len == 0 { 0 } else { first as u32 }, len: len as u32 }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn slots_add_up_to_the_probabilities(logs in prop::collection::vec(-12.0..0.0f64, 1..60)) {
            let total: f64 = logs.iter().map(|log| log.exp()).sum();
            let probabilities: Vec<f64> = logs.iter().map(|log| log.exp() / total).collect();
            let mut slots = Slots::with_room(0).unwrap();
            slots.push(probabilities.iter().copied().enumerate());
            let mut implied = vec![0.0; logs.len()];
            for slot in &slots.slots {
                let kept = slot.threshold as f64 / 2f64.powi(64);
                implied[slot.sides[0]] += kept / logs.len() as f64;
                implied[slot.sides[1]] += (1.0 - kept) / logs.len() as f64;
            }
            for (implied, wanted) in implied.iter().zip(probabilities) {
                prop_assert!((implied - wanted).abs() < 1e-14);
            }
        }
    }
}
