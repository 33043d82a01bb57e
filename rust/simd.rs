//! Run-time choice of vector instructions.
//!
//! Kernels are plain loops, or use vectors of a fixed width, and are compiled once for each instruction set. The
//! compiler neither fuses nor reorders floating-point operations, and `mul_add` rounds once on any
//! processor, so every level gives the same bits. Outside a kernel, `mul_add` is a slow library call.

use fearless_simd::{Level, dispatch, f64x8, prelude::*};

/// Runs `kernel` with the best instructions of this processor. Mark the closure, and what it calls,
/// `#[inline(always)]`: only inlined code is compiled again.
#[inline(always)]
pub fn vectorised<T>(kernel: impl FnOnce() -> T) -> T {
    dispatch!(level(), _ => kernel())
}

#[inline(always)]
pub fn total<S: Simd>(numbers: f64x8<S>) -> f64 {
    let (low, high) = numbers.split();
    let (low, high) = (low + high).split();
    let two = low + high;
    two[0] + two[1]
}

#[cfg(not(test))]
#[inline(always)]
pub fn level() -> Level {
    Level::new()
}

#[cfg(test)]
pub use tests::{level, same_at_every_level};

#[cfg(test)]
mod tests {
    use std::{cell::Cell, fmt::Debug};

    use super::*;

    thread_local!(static LEVEL: Cell<Level> = Cell::new(Level::new()));

    pub fn level() -> Level {
        LEVEL.get()
    }

    /// Checks that `compute` gives one answer with each instruction set that this processor has.
    pub fn same_at_every_level<T: PartialEq + Debug>(compute: impl Fn() -> T) {
        let (best, expected) = (Level::new(), compute());
        #[cfg(target_arch = "x86_64")]
        let lesser = [Some(Level::baseline()), best.as_sse4_2().map(Level::Sse4_2), best.as_avx2().map(Level::Avx2)];
        #[cfg(not(target_arch = "x86_64"))]
        let lesser = [Some(Level::baseline())];
        for level in lesser.into_iter().flatten() {
            LEVEL.set(level);
            assert_eq!(compute(), expected);
        }
        LEVEL.set(best);
    }
}
