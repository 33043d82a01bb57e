//! Putting keys in order, and numbering them.

use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::memory;
use crate::simd::vectorised;

/// Keys from 0 up to a bound, which can be read more than once without all being in memory.
pub trait Keys {
    fn count(&self) -> usize;
    fn bound(&self) -> i64;
    fn for_each_block(&self, visit: impl FnMut(&[i64])) -> Result<()>;
}

impl Keys for &[i64] {
    fn count(&self) -> usize {
        self.len()
    }

    fn bound(&self) -> i64 {
        vectorised(|| self.iter().fold(0, |most, &key| most.max(key))) + 1
    }

    fn for_each_block(&self, mut visit: impl FnMut(&[i64])) -> Result<()> {
        visit(self);
        Ok(())
    }
}

/// The distinct `keys` in rising order, and the place of each key among them.
pub fn ranked(keys: impl Keys) -> Result<(Vec<i64>, Vec<u32>)> {
    let (words, mut distinct) = ((keys.bound() as usize).div_ceil(64), Vec::new());
    if words > keys.count() {
        let (mut sorted, mut places) = (memory::room::<(i64, u32)>(keys.count())?, memory::zeros(keys.count())?);
        keys.for_each_block(|block| sorted.extend(block.iter().copied().zip(sorted.len() as u32..)))?;
        sorted.sort_unstable_by_key(|&(key, _)| key);
        memory::reserve(&mut distinct, keys.count())?;
        for run in sorted.chunk_by(|left, right| left.0 == right.0) {
            run.iter().for_each(|&(_, row)| places[row as usize] = distinct.len() as u32);
            distinct.push(run[0].0);
        }
        return Ok((distinct, places));
    }
    // A bit for each possible key. Its place is then the number of bits before it.
    let (mut bits, mut before) = (memory::zeros::<u64>(words)?, memory::room(words)?);
    keys.for_each_block(|block| block.iter().for_each(|&key| bits[key as usize / 64] |= 1 << (key & 63)))?;
    memory::reserve(&mut distinct, bits.iter().map(|word| word.count_ones() as usize).sum())?;
    for (mut word, first) in bits.iter().copied().zip((0..).step_by(64)) {
        before.push(distinct.len() as u32);
        while word != 0 {
            distinct.push(first + i64::from(word.trailing_zeros()));
            word &= word - 1;
        }
    }
    let mut places = memory::room(keys.count())?;
    keys.for_each_block(|block| {
        let first = places.len();
        places.resize(first + block.len(), 0);
        vectorised(
            #[inline(always)]
            || {
                for (place, &key) in places[first..].iter_mut().zip(block) {
                    let word = key as usize / 64;
                    *place = before[word] + (bits[word] & ((1 << (key & 63)) - 1)).count_ones();
                }
            },
        );
    })?;
    Ok((distinct, places))
}

/// The distinct `keys` in the order that they first come, and the place of each key among them.
pub fn by_first_appearance(keys: &[u64]) -> Result<(Vec<u64>, Vec<i64>)> {
    let (mut distinct, mut places, mut seen) = (Vec::new(), memory::room(keys.len())?, FxHashMap::default());
    for &key in keys {
        memory::reserve_entries(&mut seen, 1)?;
        let place = *seen.entry(key).or_insert(distinct.len());
        if place == distinct.len() {
            memory::append(&mut distinct, &[key])?;
        }
        places.push(place as i64);
    }
    Ok((distinct, places))
}

/// The first pass of a sort too large for the cache. Deals rows into at most `piles` equal ranges of their keys, keeping their order within each.
/// Gives each row's place, and the bounds of the piles.
pub fn deal(keys: &[i64], piles: usize) -> Result<(Vec<u32>, Vec<u32>)> {
    let (least, most) = keys.iter().fold((i64::MAX, i64::MIN), |(least, most), &key| (least.min(key), most.max(key)));
    let shift = u64::BITS - (most.abs_diff(least) / piles as u64).leading_zeros();
    let pile = |key: &i64| key.abs_diff(least).unbounded_shr(shift) as usize;
    let mut bounds = vec![0; piles + 1];
    keys.iter().for_each(|key| bounds[pile(key) + 1] += 1);
    (0..piles).for_each(|pile| bounds[pile + 1] += bounds[pile]);
    let (mut places, mut next) = (memory::room(keys.len())?, bounds.clone());
    places.extend(keys.iter().map(pile).map(|pile| {
        next[pile] += 1;
        next[pile] - 1
    }));
    Ok((places, bounds))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn ranks_lead_back_to_the_keys(keys in prop::collection::vec(0..i64::MAX, 1..80), bits in 40..64) {
            let keys: Vec<i64> = keys.iter().map(|key| key >> bits).collect();
            let (distinct, places) = ranked(&keys[..]).unwrap();
            prop_assert!(distinct.is_sorted_by(|left, right| left < right));
            prop_assert!(distinct.iter().all(|key| keys.contains(key)));
            prop_assert_eq!(places.iter().map(|&place| distinct[place as usize]).collect::<Vec<_>>(), keys);
        }

        #[test]
        fn sorting_each_pile_sorts_the_whole(keys in prop::collection::vec(any::<i64>(), 1..80), bits in 0..64, piles in 1..9usize) {
            let mut keys: Vec<i64> = keys.iter().map(|key| key >> bits).collect();
            let ((places, bounds), mut dealt) = (deal(&keys, piles).unwrap(), vec![0; keys.len()]);
            places.iter().zip(&keys).for_each(|(&place, &key)| dealt[place as usize] = key);
            bounds.windows(2).for_each(|pile| dealt[pile[0] as usize..pile[1] as usize].sort());
            keys.sort();
            prop_assert_eq!(dealt, keys);
        }
    }
}
