//! What counts as a probability distribution.

/// The sum of `probabilities` if they form a distribution, or else what is wrong with them.
///
/// The tolerance admits single precision. A sum that is 1 but for rounding is given as 1, so that
/// dividing by it a second time changes no bits.
pub(super) fn checked_total(probabilities: impl Iterator<Item = f64>) -> Result<f64, String> {
    let mut total = 0.0;
    for probability in probabilities {
        if probability.is_nan() || probability < 0.0 {
            return Err(format!("include {probability}, but each must be a number from 0 to 1"));
        }
        total += probability;
    }
    match (total - 1.0).abs() {
        ..=1e-10 => Ok(1.0),
        ..=1e-5 => Ok(total),
        _ => Err(format!("sum to {total}, not 1")),
    }
}
