//! Lower confidence bounds on the mean of numbers that cannot be negative, and may have any tail.

use crate::simd::vectorised;

#[derive(Clone, Copy)]
pub enum LowerBound {
    /// By empirical likelihood, with this quantile of χ²₁.
    Likelihood { chi_squared: f64 },
    /// By a test martingale, which errs with this probability over all sample sizes together.
    Betting { error: f64 },
}

/// A number for each episode. The last few may be stand-ins, each for the episodes that it `counts`.
#[derive(Clone, Copy)]
pub struct Numbers<'a> {
    pub all: &'a [f64],
    pub counts: &'a [f64],
}

impl<'a> Numbers<'a> {
    pub(super) fn real(self) -> &'a [f64] {
        &self.all[..self.all.len() - self.counts.len()]
    }

    pub(super) fn episodes(self) -> f64 {
        self.real().len() as f64 + self.counts.iter().sum::<f64>()
    }

    fn sum_of_stand_ins(self, term: impl Fn(f64) -> f64) -> f64 {
        self.all[self.real().len()..].iter().zip(self.counts).map(|(&x, count)| count * term(x)).sum()
    }

    #[inline(always)]
    pub(super) fn sum(self, term: impl Fn(f64) -> f64) -> f64 {
        sum(self.real(), &term) + self.sum_of_stand_ins(term)
    }
}

impl LowerBound {
    /// For the numbers `shift` + `scale` x.
    pub fn lower(self, x: Numbers, scale: f64, shift: f64) -> f64 {
        let n = x.episodes();
        let mean = shift + scale * (x.sum(|x| x) / n);
        let relative = Relative { x, scale: scale / mean, shift: shift / mean };
        match self {
            _ if !(mean > 0.0 && mean.is_finite() && relative.scale.is_finite()) => 0.0,
            Self::Likelihood { chi_squared } => mean * likelihood_share(relative, chi_squared / (2.0 * n)),
            Self::Betting { error } => mean * betting_share(relative, error),
        }
    }
}

/// The numbers over their mean, as `shift` + `scale` x.
#[derive(Clone, Copy)]
struct Relative<'a> {
    x: Numbers<'a>,
    scale: f64,
    shift: f64,
}

impl Relative<'_> {
    fn log_wealth(self, kept: f64, stake: f64) -> f64 {
        self.wealth::<false>(kept, stake).0
    }

    fn wealth<const INVERSES: bool>(self, kept: f64, stake: f64) -> (f64, f64) {
        let (kept, stake) = (kept + stake * self.shift, stake * self.scale);
        let ((logs, inverses), y) =
            (wealth::<INVERSES>(self.x.real(), kept, stake), |x: f64| (kept + stake * x).max(0.0));
        (logs + self.x.sum_of_stand_ins(|x| y(x).ln()), inverses + self.x.sum_of_stand_ins(|x| y(x).recip()))
    }
}

/// The likelihood bound over the mean.
///
/// By duality it is the largest 1 + (exp(mean ln y − budget) − 1) / u over stakes u in (0, 1], where
/// y = 1 − u + u x / mean. Every stake gives a valid bound, and the best is where
/// mean ln y + ln mean 1/y = budget. The left side grows about as u², so a secant in logarithms finds it.
fn likelihood_share(numbers: Relative, budget: f64) -> f64 {
    let n = numbers.x.episodes();
    let variance = numbers.x.sum(|x| (numbers.shift - 1.0 + numbers.scale * x).powi(2)) / n;
    let (mut low, mut high, mut best) = (0.0, f64::INFINITY, 0.0f64);
    let (mut stake, mut previous) = ((2.0 * budget / variance).sqrt().min(1.0), None);
    for _ in 0..60 {
        let (logs, inverses) = numbers.wealth::<true>(1.0 - stake, stake);
        best = best.max(1.0 + (logs / n - budget).exp_m1() / stake);
        let excess = if inverses.is_finite() {
            ((logs / n + (inverses / n).ln()).max(1e-300) / budget).ln()
        } else {
            f64::INFINITY
        };
        if excess.abs() < 1e-5 || (stake == 1.0 && excess < 0.0) || high - low < 1e-9 * low {
            break;
        }
        *(if excess < 0.0 { &mut low } else { &mut high }) = stake;
        let slope = previous
            .map_or(2.0, |(before, excess_before): (f64, f64)| (excess - excess_before) / (stake / before).ln());
        previous = excess.is_finite().then_some((stake, excess));
        let guess = (stake * (-excess / slope).exp()).min(1.0);
        stake = if low < guess && guess < high { guess } else { (low + high.min(1.0)) / 2.0 };
    }
    best
}

/// The betting bound over the mean: the largest m against which a fixed mixture of constant stakes
/// multiplies its money by 1 / `error`. No stake depends on the data or their order.
fn betting_share(numbers: Relative, error: f64) -> f64 {
    const STAKES: usize = 16;
    let stakes = (0..STAKES as i32).map(|i| if i < 2 { 0.95 - 0.2 * f64::from(i) } else { 0.5f64.powi(i - 1) });
    let (mut stakes, goal, mut share): (Vec<f64>, _, _) = (stakes.collect(), STAKES as f64 / error, 0.0);
    for digit in 1..=24 {
        let tried = share + 0.5f64.powi(digit);
        let money: Vec<f64> = stakes.iter().map(|stake| numbers.log_wealth(1.0 - stake, stake / tried).exp()).collect();
        if money.iter().sum::<f64>() >= goal {
            // Money only falls as the share rises, so a stake that is lost in rounding here stays so.
            let mut money = money.into_iter();
            stakes.retain(|_| money.next().is_some_and(|money| money > 1e-18 * goal));
            share = tried;
        }
    }
    share
}

const WIDTH: usize = 16;

/// Σ ln y and Σ 1/y, for y = `kept` + `stake` x. The latter may be left out where no y is 0. Factors are multiplied,
/// and the exponent is moved out of each product as it goes, so that there is no logarithm for each.
fn wealth<const INVERSES: bool>(x: &[f64], kept: f64, stake: f64) -> (f64, f64) {
    const EXPONENT: u64 = 0x7ff << 52;
    let (rows, rest) = x.as_chunks::<WIDTH>();
    let (products, exponents, inverses) = vectorised(
        #[inline(always)]
        move || {
            let (mut products, mut exponents, mut inverses) = ([1.0f64; WIDTH], [0u64; WIDTH], [0.0; WIDTH]);
            for row in rows {
                for i in 0..WIDTH {
                    let y = kept + stake * row[i];
                    let bits = (products[i] * y).to_bits();
                    (products[i], exponents[i]) =
                        (f64::from_bits(bits & !EXPONENT | 1f64.to_bits()), exponents[i] + (bits >> 52));
                    inverses[i] += if INVERSES { 1.0 / y } else { 0.0 };
                }
            }
            (products, exponents, inverses)
        },
    );
    let rest = rest.iter().map(|x| kept + stake * x);
    let inverses = inverses.iter().sum::<f64>() + rest.clone().map(f64::recip).sum::<f64>();
    let doublings = exponents.iter().sum::<u64>() as i64 - 1023 * (WIDTH * rows.len()) as i64;
    let logs = products.iter().product::<f64>().ln()
        + doublings as f64 * std::f64::consts::LN_2
        + rest.map(f64::ln).sum::<f64>();
    (if inverses.is_finite() { logs } else { f64::NEG_INFINITY }, inverses)
}

/// Σ `term`(x), in an order that vectorises.
#[inline(always)]
pub(super) fn sum(x: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    let (rows, rest) = x.as_chunks::<WIDTH>();
    let sums = vectorised(
        #[inline(always)]
        || rows.iter().fold([0.0; WIDTH], |sums, row| std::array::from_fn(|i| sums[i] + term(row[i]))),
    );
    sums.into_iter().chain(rest.iter().map(|&x| term(x))).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::{Draws, Stream};
    use crate::simd::same_at_every_level;

    #[test]
    fn bounds_are_the_same_with_any_instructions() {
        let mut draws = Draws::new(Stream::new(0, 0));
        let x: Vec<f64> = (0..1000).map(|_| crate::luck::normal(draws.word()).exp()).collect();
        same_at_every_level(|| {
            [LowerBound::Likelihood { chi_squared: 3.84 }, LowerBound::Betting { error: 0.025 }]
                .map(|bound| bound.lower(Numbers { all: &x, counts: &[] }, 1.0, 0.0))
        });
    }

    #[test]
    fn equal_numbers_leave_room_for_unseen_zeros() {
        let fifty = Numbers { all: &[1.0; 21], counts: &[30.0] };
        let bound = LowerBound::Likelihood { chi_squared: 4.0 }.lower(fifty, 2.0, 1.0);
        assert!((bound - 3.0 * (-4.0f64 / 100.0).exp()).abs() < 1e-12);
    }
}
