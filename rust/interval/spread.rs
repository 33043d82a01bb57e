//! What the episodes' influences say about an estimate's standard error.

use super::lower_bound::{Numbers, sum};
use crate::accumulate::error_if_spread;
use crate::simd::vectorised;

pub struct Spread {
    /// NaN where there is no spread.
    pub standard_error: f64,
    /// (Σ|z|)² / 4Σz², which is k where k episodes stand apart from many equal ones. One heavy episode
    /// among many that vary barely lowers it.
    pub support: f64,
    /// The extremes of the influences, and of 0.
    pub least: f64,
    pub most: f64,
    /// The episodes of the greatest influence, greatest first.
    pub influential: Vec<usize>,
}

/// Of an estimate `value`, on which each episode has the influence z = `unit` times its entry of `numbers`.
/// Stand-ins say nothing of Σ|z|, so in that each real episode counts by its entry of `shares`, if there are any.
pub fn spread(numbers: Numbers, shares: &[f64], unit: f64, value: f64, listed: usize) -> Spread {
    let (influences, mut most, mut least) = (numbers.real(), Vec::<usize>::new(), 0.0);
    for (group, first) in influences.chunks(64).zip((0..).step_by(64)) {
        if !group.iter().fold(false, |any, influence| any | (influence.abs() > least)) {
            continue;
        }
        for (influence, episode) in group.iter().zip(first..) {
            if influence.abs() > least {
                most.insert(most.partition_point(|&other| influences[other].abs() >= influence.abs()), episode);
                most.truncate(listed);
                least = most.get(listed - 1).map_or(0.0, |&last| influences[last].abs());
            }
        }
    }
    // Measuring against the greatest keeps the powers in range.
    let (lowest, highest) = extremes(numbers.all);
    let greatest = if highest > lowest { highest.max(-lowest).max(f64::MIN_POSITIVE) } else { 1.0 };
    let size = |influence: f64| influence.abs() * greatest.recip();
    let others: f64 = influences.iter().zip(shares).map(|(&influence, share)| (share - 1.0) * size(influence)).sum();
    let (sizes, squares) = (sum(influences, size) + others, numbers.sum(|influence| size(influence).powi(2)));
    let n = numbers.episodes();
    let error = unit * (greatest * squares.sqrt()) * (n / (n - 1.0)).sqrt();
    Spread {
        least: unit * lowest,
        most: unit * highest,
        standard_error: error_if_spread(error, n, value),
        support: sizes * sizes / (4.0 * squares),
        influential: most,
    }
}

fn extremes(x: &[f64]) -> (f64, f64) {
    let widened = |(least, most), x: f64| (if x < least { x } else { least }, if x > most { x } else { most });
    let (rows, rest) = x.as_chunks::<16>();
    let (least, most) = vectorised(
        #[inline(always)]
        || {
            let (mut least, mut most) = ([0.0; 16], [0.0; 16]);
            for row in rows {
                (0..16).for_each(|i| (least[i], most[i]) = widened((least[i], most[i]), row[i]));
            }
            (least, most)
        },
    );
    least.iter().chain(&most).chain(rest).copied().fold((0.0, 0.0), widened)
}
