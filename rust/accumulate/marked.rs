//! Lists the steps that are marked, several at a time and without a branch.

use fearless_simd::{dispatch, prelude::*, u32x8};

use crate::error::Result;
use crate::memory;
use crate::simd::level;

const GROUP: usize = 8;

/// For each byte, the places of its ones.
static PLACES: [[u32; GROUP]; 1 << GROUP] = {
    let (mut table, mut bits) = ([[0; GROUP]; 1 << GROUP], 0);
    while bits < table.len() {
        let (mut place, mut found) = (0, 0);
        while place < GROUP {
            table[bits][found] = place as u32;
            found += bits >> place & 1;
            place += 1;
        }
        bits += 1;
    }
    table
};

#[derive(Default)]
pub struct Marked {
    marks: Vec<bool>,
    places: Vec<u32>,
    steps: usize,
}

impl Marked {
    /// For the caller to set.
    pub fn marks(&mut self, steps: usize) -> Result<&mut [bool]> {
        memory::scratch(&mut self.places, steps + 2 * GROUP)?;
        let (marks, padding) = memory::scratch(&mut self.marks, steps + GROUP)?.split_at_mut(steps);
        padding.fill(false);
        self.steps = steps;
        Ok(marks)
    }

    /// Of the steps that are marked, in rising order.
    pub fn places(&mut self) -> &[u32] {
        let (groups, places) = (self.marks[..self.steps + GROUP].as_chunks::<GROUP>().0, &mut self.places[..]);
        let found = dispatch!(level(), simd => list(simd, groups, places));
        &self.places[..found]
    }

    /// The entries of two columns for those steps.
    #[inline(always)]
    pub fn picked<'a, A, B>(
        &'a mut self,
        left: &'a [A],
        right: &'a [B],
    ) -> impl ExactSizeIterator<Item = (&'a A, &'a B)> + Clone {
        let (left, right) = (&left[..self.steps], &right[..self.steps]);
        // SAFETY: only the first `steps` can be marked, and both columns are that long.
        let entries = move |place| unsafe { (left.get_unchecked(place), right.get_unchecked(place)) };
        self.places().iter().map(move |&place| entries(place as usize))
    }
}

#[inline(always)]
fn list<S: Simd>(simd: S, groups: &[[bool; GROUP]], places: &mut [u32]) -> usize {
    let (mut first, mut found) = (u32x8::splat(simd, 0), 0);
    for &group in groups {
        // The product has the lowest bit of every byte in its highest byte.
        let bits = (u64::from_le_bytes(bytemuck::cast(group)).wrapping_mul(0x0102_0408_1020_4080) >> 56) as usize;
        (u32x8::from_slice(simd, &PLACES[bits]) + first).store_slice(&mut places[found..][..GROUP]);
        (first, found) = (first + GROUP as u32, found + bits.count_ones() as usize);
    }
    found
}
