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

/// What an alias table can hold.
pub trait Drawn: Copy {
    /// Has the alignment that keeps a slot within one cache line.
    type Alignment: Copy;
}

impl Drawn for u32 {
    type Alignment = u128;
}

/// For values of 12 bytes.
#[derive(Clone, Copy)]
#[repr(align(32))]
pub struct HalfLine;

/// An equal share of a row's probability, split between two values.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Slot<T: Drawn> {
    alignment: [T::Alignment; 0],
    threshold: u64,
    sides: [T; 2],
}

/// Walker's alias tables, one slot for each value. Rows may share their slots.
pub struct Alias<T: Drawn> {
    pub(super) rows: Vec<Span>,
    slots: Slots<T>,
    /// The length of every row, if they lie end to end, so that no span need be looked up. Otherwise 0.
    stride: u32,
}

impl<T: Drawn> Default for Alias<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), slots: Slots { slots: Vec::new(), shares: Vec::new() }, stride: 0 }
    }
}

impl<T: Drawn> Alias<T> {
    pub(super) fn new(rows: Vec<Span>, slots: Slots<T>) -> Self {
        let mut alias = Self { rows, slots, stride: 0 };
        (0..alias.rows.len()).for_each(|row| alias.update_stride(row));
        alias
    }

    fn update_stride(&mut self, row: usize) {
        let Span { first, len } = self.rows[row];
        let goes_on = (row == 0 || len == self.stride) && first as usize == row * len as usize;
        self.stride = if goes_on { len } else { 0 };
    }

    pub fn reserve(&mut self, rows: usize, slots: usize) -> Result<()> {
        memory::reserve(&mut self.rows, rows)?;
        memory::reserve(&mut self.slots.slots, slots)
    }

    /// Of the spans and of the slots, for compiled simulators to draw from.
    pub fn addresses(&self) -> [usize; 2] {
        [self.rows.as_ptr().expose_provenance(), self.slots.slots.as_ptr().expose_provenance()]
    }

    pub fn with_room(rows: usize, slots: usize) -> Result<Self> {
        Ok(Self { rows: memory::room(rows)?, slots: Slots::with_room(slots)?, stride: 0 })
    }

    /// Adds a row of values with their probabilities, which sum to 1.
    pub fn push(&mut self, row: impl Iterator<Item = (T, f64)>) {
        self.rows.push(self.slots.push(row));
        self.update_stride(self.rows.len() - 1);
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
        AliasView { rows: &self.rows, slots: &self.slots.slots, stride: self.stride }
    }
}

/// An [`Alias`] as two slices, which a hot loop can keep in registers.
#[derive(Clone, Copy)]
pub struct AliasView<'a, T: Drawn> {
    rows: &'a [Span],
    slots: &'a [Slot<T>],
    stride: u32,
}

impl<'a, T: Drawn> AliasView<'a, T> {
    #[inline(always)]
    pub fn draw(self, row: u32, word: u64) -> T {
        let (slot, fraction) = self.slot(row, word);
        slot.sides[usize::from(fraction >= slot.threshold)]
    }

    /// Asks for what that draw will read. It reads the row's span.
    #[inline(always)]
    pub fn prefetch_draw(self, row: u32, word: u64) {
        memory::prefetch(self.slot(row, word).0);
    }

    /// A slot, and a fraction to choose its side by.
    #[inline(always)]
    fn slot(self, row: u32, word: u64) -> (&'a Slot<T>, u64) {
        let span = &self.rows[row as usize];
        let span = if self.stride > 0 { Span { first: row * self.stride, len: self.stride } } else { *span };
        let (offset, fraction) = split(word, span.len.into());
        // SAFETY: a span lies within the slots, or is empty and at slot 0, which `view` has seen to exist. Under a
        // stride, this one equals the row's.
        (unsafe { self.slots.get_unchecked(span.first as usize + offset) }, fraction)
    }

    /// Whether finding a slot would itself miss the cache.
    #[inline(always)]
    pub fn has_far_spans(self) -> bool {
        self.stride == 0 && size_of_val(self.rows) > 1 << 18
    }

    /// Asks for the first thing that a draw will have to wait for: its span if those are far, or else its slot.
    #[inline(always)]
    pub fn prefetch(self, row: u32, word: u64) {
        match self.has_far_spans() {
            true => memory::prefetch(self.rows.as_ptr().wrapping_add(row as usize)),
            false => self.prefetch_draw(row, word),
        }
    }

    /// Whether it fits the nearer caches.
    pub fn is_near(self) -> bool {
        memory::is_near(self.slots)
    }

    /// The same table for a loop in which it is near, and a look-up costs less than a choice.
    #[inline(always)]
    pub fn near(self) -> Self {
        Self { stride: 0, ..self }
    }
}

/// The slots of all rows, with the scratch space for laying out one more.
pub(super) struct Slots<T: Drawn> {
    slots: Vec<Slot<T>>,
    shares: Vec<f64>,
}

impl<T: Drawn> Slots<T> {
    pub fn with_room(slots: usize) -> Result<Self> {
        Ok(Self { slots: memory::room(slots)?, shares: Vec::new() })
    }

    pub fn push(&mut self, row: impl Iterator<Item = (T, f64)>) -> Span {
        let first = self.slots.len();
        self.shares.clear();
        for (value, probability) in row {
            self.slots.push(Slot { alignment: [], threshold: u64::MAX, sides: [value; 2] });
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
            slots.push((0u32..).zip(probabilities.iter().copied()));
            let mut implied = vec![0.0; logs.len()];
            for slot in &slots.slots {
                let kept = slot.threshold as f64 / 2f64.powi(64);
                implied[slot.sides[0] as usize] += kept / logs.len() as f64;
                implied[slot.sides[1] as usize] += (1.0 - kept) / logs.len() as f64;
            }
            for (implied, wanted) in implied.iter().zip(probabilities) {
                prop_assert!((implied - wanted).abs() < 1e-14);
            }
        }
    }
}
