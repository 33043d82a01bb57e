//! The first pass of a sort too large for the cache.

use crate::error::Result;
use crate::memory;

/// Deals rows into at most `piles` equal ranges of their keys, keeping their order within each.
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
