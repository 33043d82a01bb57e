//! Floats whose exponent cannot run out.

use std::ops::{Add, Mul};

use bytemuck::{Pod, Zeroable};
use fearless_simd::{f64x8, prelude::*};
use serde::{Deserialize, Serialize};

const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

const STEP_BITS: i32 = 128;
const STEP: f64 = power_of_two(STEP_BITS);

/// The number `mantissa` × 2^(128 `scale`), where the mantissa is 0 or within 2^±128 in size, and
/// the scale is whole. Sums and products round as those of plain floats do, and while numbers stay
/// in that range they cost one more comparison.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Wide {
    pub mantissa: f64,
    pub scale: f64,
}

impl Wide {
    pub const ZERO: Self = Self { mantissa: 0.0, scale: 0.0 };
    pub const ONE: Self = Self { mantissa: 1.0, scale: 0.0 };

    #[inline(always)]
    pub fn new(mantissa: f64, scale: f64) -> Self {
        if is_in_range(mantissa) { Self { mantissa, scale } } else { Self::rescaled(mantissa, scale) }
    }

    #[cold]
    #[inline(always)] // a call would make the loops around it keep their state in memory
    fn rescaled(mut mantissa: f64, mut scale: f64) -> Self {
        while mantissa.is_finite() && !is_in_range(mantissa) {
            let up = mantissa.abs() > 1.0;
            (mantissa, scale) = if up { (mantissa / STEP, scale + 1.0) } else { (mantissa * STEP, scale - 1.0) };
        }
        Self { mantissa, scale }
    }

    /// Whether weights, as mantissas, are all in range.
    #[inline(always)]
    pub(super) fn need_no_rescaling<S: Simd>(weights: f64x8<S>) -> bool {
        weights.as_slice().iter().fold(true, |all, &weight| all & is_in_range(weight))
    }

    /// The factor that takes a mantissa up by `steps` of scale, where that is not negative. From three
    /// steps on, the number is lost in rounding beside any other at that scale, so it is 0.
    #[inline(always)]
    pub fn shrinkage(steps: f64) -> f64 {
        const FACTORS: [f64; 4] = [1.0, 1.0 / STEP, 1.0 / STEP / STEP, 0.0];
        let steps = if steps > 0.0 { steps } else { 0.0 };
        let steps = if steps < 3.0 { steps } else { 3.0 };
        FACTORS[(steps + power_of_two(52)).to_bits() as usize & 3]
    }

    /// The nearest float, which may be 0 or infinite.
    #[inline(always)]
    pub fn to_f64(self) -> f64 {
        if self.scale.to_bits() == 0 { self.mantissa } else { self.scaled_to_f64() }
    }

    #[cold]
    #[inline(always)]
    fn scaled_to_f64(self) -> f64 {
        let half = power_of_two(self.scale.clamp(-12.0, 12.0) as i32 * (STEP_BITS / 2));
        self.mantissa * half * half
    }

    /// The product, as a float.
    #[inline(always)]
    pub fn times(self, other: Self) -> f64 {
        let product = Self { mantissa: self.mantissa * other.mantissa, scale: self.scale + other.scale };
        if self.scale.to_bits() | other.scale.to_bits() == 0 { product.mantissa } else { product.scaled_to_f64() }
    }

    /// Likewise.
    #[inline(always)]
    pub fn times_float(self, factor: f64) -> f64 {
        if self.scale.to_bits() == 0 { self.mantissa * factor } else { (self * factor).to_f64() }
    }

    /// The quotient, as a float.
    #[inline(always)]
    pub fn over(self, other: Self) -> f64 {
        Self { mantissa: self.mantissa / other.mantissa, scale: self.scale - other.scale }.to_f64()
    }

    #[cold]
    fn add_across_scales(self, other: Self) -> Self {
        let (high, low) = if self.scale > other.scale { (self, other) } else { (other, self) };
        if high.mantissa == 0.0 {
            return low;
        }
        Self::new(high.mantissa + low.mantissa * Self::shrinkage(high.scale - low.scale), high.scale)
    }
}

/// Zero counts as in range, without a branch of its own.
#[inline(always)]
pub(super) fn is_in_range(mantissa: f64) -> bool {
    let size = |number: f64| (number.to_bits() >> 31) as u32; // the leading bits, less the sign
    (size(mantissa).wrapping_sub(1) >= size(1.0 / STEP) - 1) & (size(mantissa) <= size(STEP))
}

impl From<f64> for Wide {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self::new(value, 0.0)
    }
}

/// The factor must be 0 or within 2^±890 in size, so that the product of the floats is one too.
impl Mul<f64> for Wide {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f64) -> Self {
        Self::new(self.mantissa * factor, self.scale)
    }
}

impl Add for Wide {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        if self.scale == other.scale {
            Self::new(self.mantissa + other.mantissa, self.scale)
        } else {
            self.add_across_scales(other)
        }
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
        fn rounds_as_floats_do(a in -1.0..1.0f64, b in -1.0..1.0f64, i in -400..400, j in -400..400) {
            let (a, b) = (a * power_of_two(i), b * power_of_two(j));
            prop_assert_eq!((Wide::from(a) + Wide::from(b)).to_f64(), a + b);
            prop_assert_eq!((Wide::from(a) * b).to_f64(), a * b);
            prop_assert_eq!(Wide::from(a).over(b.into()), a / b);
        }
    }

    #[test]
    fn comes_back_from_beyond_the_floats() {
        let huge = (0..5000).fold(Wide::ONE, |product, _| product * 2.0);
        assert_eq!(huge.to_f64(), f64::INFINITY);
        assert_eq!((0..5001).fold(huge + huge, |product, _| product * 0.5).to_f64(), 1.0);
        assert_eq!((huge * 0.0 + Wide::ONE).to_f64(), 1.0);
    }
}
