//! Numbers the labels of a compiled simulator, each of which is a few integers.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::luck::Luck;
use crate::memory;

/// A collision takes a call and a mispredicted branch: so at most one slot in this many is used, in a small table and
/// in a large one.
const SPARSENESS: [usize; 2] = [64, 4];
const SMALL: usize = 1 << 16;

/// A hash table with linear probing.
#[derive(Clone, Serialize, Deserialize)]
pub struct WordTable {
    width: usize,
    /// The labels, end to end.
    words: Vec<i64>,
    /// The high half of a label's hash, and then its index plus one; or 0. There are a power of two.
    slots: Vec<[u32; 2]>,
}

impl WordTable {
    pub fn new(width: usize) -> Self {
        Self { width, words: Vec::new(), slots: vec![[0; 2]; 64] }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn words(&self) -> &[i64] {
        &self.words
    }

    /// For compiled code, which tries a label's first slot itself: the address of the slots, the shift that takes a
    /// 64-bit hash to one, and the address of the words.
    pub fn layout(&self) -> [u64; 3] {
        let (slots, words) = (self.slots.as_ptr().expose_provenance(), self.words.as_ptr().expose_provenance());
        [slots as u64, (64 - self.slots.len().ilog2()).into(), words as u64]
    }

    #[inline(always)]
    pub fn label(&self, index: usize) -> &[i64] {
        &self.words[index * self.width..][..self.width]
    }

    #[inline(always)]
    pub fn find(&self, label: &[i64]) -> Option<u32> {
        let hash = hash(label);
        let mut place = self.home(hash);
        loop {
            let [own_hash, number] = self.slots[place];
            let index = number.checked_sub(1)?;
            // Not `==`, which would call `memcmp`.
            let differences = |own: &[i64]| own.iter().zip(label).fold(0, |bits, (own, word)| bits | (own ^ word));
            if own_hash == hash && differences(&self.words[index as usize * label.len()..][..label.len()]) == 0 {
                return Some(index);
            }
            place = (place + 1) & (self.slots.len() - 1);
        }
    }

    /// Adds a label that is not there yet.
    pub fn push(&mut self, label: &[i64]) -> Result<()> {
        memory::append(&mut self.words, label)?;
        let count = self.words.len() / self.width;
        if SPARSENESS[usize::from(self.slots.len() >= SMALL)] * count > self.slots.len() {
            let larger = memory::zeros(2 * self.slots.len())?;
            let old = std::mem::replace(&mut self.slots, larger);
            old.into_iter().filter(|slot| slot[1] > 0).for_each(|slot| self.place(slot));
        }
        self.place([hash(label), count as u32]);
        Ok(())
    }

    /// The indices of the labels, from the least label to the greatest.
    pub fn order(&self) -> Vec<u32> {
        let mut order: Vec<u32> = (0..(self.words.len() / self.width) as u32).collect();
        order.sort_unstable_by_key(|&index| self.label(index as usize));
        order
    }

    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize
    }

    fn place(&mut self, slot: [u32; 2]) {
        let mut place = self.home(slot[0]);
        while self.slots[place][1] > 0 {
            place = (place + 1) & (self.slots.len() - 1);
        }
        self.slots[place] = slot;
    }
}

#[inline(always)]
fn hash(label: &[i64]) -> u32 {
    let (mut total, mut factor) = (0u64, Luck::STEP);
    for &word in label {
        (total, factor) = (total.wrapping_add((word as u64).wrapping_mul(factor)), factor.wrapping_mul(Luck::STEP));
    }
    ((total ^ (total >> 32)).wrapping_mul(Luck::WORD) >> 32) as u32
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn it_numbers_and_sorts_as_a_map_does(labels in prop::collection::vec([-3..4i64, -9..9i64], 0..400)) {
            let (mut table, mut map) = (WordTable::new(2), BTreeMap::new());
            for label in labels {
                prop_assert_eq!(table.find(&label), map.get(&label).copied());
                if !map.contains_key(&label) {
                    table.push(&label).unwrap();
                    map.insert(label, map.len() as u32);
                }
            }
            prop_assert_eq!(table.order(), map.into_values().collect::<Vec<_>>());
        }
    }
}
