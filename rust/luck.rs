//! The random numbers of simulators. They are counted, not streamed: a word is a hash of the seed, the episode, the
//! step and its place within the step. So two policies meet the same luck at each step, whatever they drew before.
//!
//! Each variate comes from one word, so a draw never shifts those that follow it.

use std::cell::RefCell;

use rand_distr::{Binomial, Distribution, Exp1, Poisson, StandardNormal};
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::SeedableRng;

/// A counter, whose words are those of SplitMix64. `environments/compiled/random.py` counts in the same way.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Luck(pub u64);

impl Luck {
    pub const WORD: u64 = 0x9e37_79b9_7f4a_7c15;
    pub const STEP: u64 = 0xd1b5_4a32_d192_ed03;

    /// Runs with one seed and different `salt`s have nothing in common.
    pub fn of_run(seed: u64, salt: u64) -> Self {
        Self(mix(mix(seed) ^ salt))
    }

    /// What the episode with this `number` begins with.
    #[inline(always)]
    pub fn of_episode(self, number: u64) -> Self {
        Self(mix(self.0.wrapping_add(number.wrapping_mul(Self::WORD))))
    }

    #[inline(always)]
    pub fn next_step(self) -> Self {
        Self(self.0.wrapping_add(Self::STEP))
    }

    /// The policy's luck, in the step where the world has this.
    #[inline(always)]
    pub fn of_policy(self) -> Self {
        Self(!self.0)
    }

    #[inline(always)]
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(Self::WORD);
        mix(self.0)
    }
}

#[inline(always)]
fn mix(mut word: u64) -> u64 {
    word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

/// Uniform on [0, 1).
#[inline(always)]
pub fn fraction(word: u64) -> f64 {
    (word >> 11) as f64 / (1u64 << 53) as f64
}

pub extern "C" fn normal(word: u64) -> f64 {
    StandardNormal.sample(&mut SplitMix64::seed_from_u64(word))
}

pub extern "C" fn exponential(word: u64) -> f64 {
    Exp1.sample(&mut SplitMix64::seed_from_u64(word))
}

/// −1 if there is no such distribution.
pub extern "C" fn binomial(word: u64, trials: i64, probability: f64) -> i64 {
    let known = u64::try_from(trials).ok().filter(|&trials| trials < 1 << 62);
    let known = known.and_then(|trials| Binomial::new(trials, probability).ok());
    known.map_or(-1, |it| it.sample(&mut SplitMix64::seed_from_u64(word)) as i64)
}

/// −1 if there is no such distribution. For a small mean, the count rises with the word and with the mean.
pub extern "C" fn poisson(word: u64, mean: f64) -> i64 {
    thread_local! {
        static RECENT: RefCell<[SmallPoisson; 16]> = const { RefCell::new([SmallPoisson::UNUSED; 16]) };
    }
    if !(0.0..SmallPoisson::MOST_MEAN).contains(&mean) {
        let known = Poisson::new(mean).ok().filter(|_| mean < 1e18);
        return known.map_or(-1, |it| it.sample(&mut SplitMix64::seed_from_u64(word)) as i64);
    }
    let place = (mean.to_bits().wrapping_mul(Luck::WORD) >> 60) as usize;
    RECENT.with_borrow_mut(|recent| recent[place].count(mean, fraction(word)))
}

/// The distribution function, as far as any draw has needed it.
struct SmallPoisson {
    mean: f64,
    len: usize,
    /// The probability of `len − 1`.
    last: f64,
    cumulative: [f64; Self::MOST_COUNT],
    /// For each equal slice of the fractions, a count that none of them is under.
    guide: [u8; Self::SLICES],
}

impl SmallPoisson {
    const MOST_MEAN: f64 = 30.0;
    const MOST_COUNT: usize = 96;
    const SLICES: usize = 128;
    const UNUSED: Self =
        Self { mean: f64::NAN, len: 0, last: 0.0, cumulative: [0.0; Self::MOST_COUNT], guide: [0; Self::SLICES] };

    #[inline(always)]
    fn count(&mut self, mean: f64, fraction: f64) -> i64 {
        if mean != self.mean {
            (self.mean, self.len, self.last, self.guide) = (mean, 1, (-mean).exp(), [0; Self::SLICES]);
            self.cumulative[0] = self.last;
        }
        let slice = (fraction * Self::SLICES as f64) as usize;
        let mut count = usize::from(self.guide[slice]);
        while fraction >= self.cumulative[count] && count + 1 < Self::MOST_COUNT {
            if slice as f64 / Self::SLICES as f64 >= self.cumulative[count] {
                self.guide[slice] = count as u8 + 1;
            }
            count += 1;
            if count == self.len {
                self.last *= mean / count as f64;
                (self.cumulative[count], self.len) = (self.cumulative[count - 1] + self.last, count + 1);
            }
        }
        count as i64
    }
}

#[cfg(test)]
mod tests {
    use rand_xoshiro::rand_core::Rng;

    use super::*;

    #[test]
    fn the_words_are_those_of_splitmix64() {
        let (mut luck, mut known) = (Luck(7), SplitMix64::seed_from_u64(7));
        assert!((0..100).all(|_| luck.word() == known.next_u64()));
    }

    #[test]
    fn a_poisson_count_does_not_depend_on_earlier_draws() {
        let mut luck = Luck(0);
        for _ in 0..100_000 {
            let (word, mean) = (luck.word(), (luck.word() % 30) as f64);
            let mut fresh = SmallPoisson::UNUSED;
            assert_eq!(poisson(word, mean), fresh.count(mean, fraction(word)));
        }
    }
}
