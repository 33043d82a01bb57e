//! The importance ratio.

use crate::error::Result;
use crate::memory;
use crate::simd::vectorised;

/// The least behaviour probability, which keeps ratios within the 2^±890 that a weight may be multiplied by.
pub const MIN_PROBABILITY: f64 = 1e-250;

/// ρ = π / b.
#[inline(always)]
pub fn importance_ratio(target: f64, behavior: f64) -> f64 {
    target / behavior
}

/// min(ρ, `clip`).
#[inline(always)]
pub fn clipped_ratio(target: f64, behavior: f64, clip: f64) -> f64 {
    let ratio = importance_ratio(target, behavior);
    if ratio < clip { ratio } else { clip }
}

/// The ratio of each pair of two policies' tables: 0 where the behaviour policy never plays it.
pub fn pair_ratios(target: &[f64], behavior: &[f64], clip: f64) -> Result<Vec<f64>> {
    let mut ratios = memory::zeros(target.len())?;
    vectorised(
        #[inline(always)]
        || {
            for ((slot, &target), &behavior) in ratios.iter_mut().zip(target).zip(behavior) {
                let ratio = clipped_ratio(target, behavior.max(MIN_PROBABILITY), clip);
                *slot = if behavior > 0.0 { ratio } else { 0.0 };
            }
        },
    );
    Ok(ratios)
}
