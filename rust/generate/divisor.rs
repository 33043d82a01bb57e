//! Division by a fixed number, as one multiplication: it turns pairs into states.

#[derive(Clone, Copy)]
pub struct Divisor(u64);

impl Divisor {
    pub fn new(divisor: usize) -> Self {
        Self(u64::MAX / divisor as u64)
    }

    #[inline(always)]
    pub fn divide(self, number: u32) -> usize {
        ((u128::from(self.0) * (u128::from(number) + 1)) >> 64) as usize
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
        fn divisor_divides(number: u32, bits in 0..30u32, offset in 0..3u32) {
            let divisor = (1 << bits) + offset;
            for number in [number, number / divisor * divisor, (number / divisor * divisor).saturating_sub(1)] {
                prop_assert_eq!(Divisor::new(divisor as usize).divide(number), (number / divisor) as usize);
            }
        }
    }
}
