//! A sparse Markov chain: its values and visits, within a number of steps or without a limit.

use std::ops::Range;

use crate::error::Result;
use crate::memory;

/// State `s` goes on by the links `offsets[s]..offsets[s + 1]`, each discounted by `gamma`.
pub struct MarkovChain<'a> {
    pub offsets: &'a [i32],
    pub next_states: &'a [i32],
    pub probabilities: &'a [f64],
    pub gamma: f64,
}

impl MarkovChain<'_> {
    fn links(&self) -> impl Iterator<Item = Range<usize>> {
        self.offsets.windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
    }

    /// `out` = `base` + `sign` × γ P `x`, or the same with P transposed.
    fn step(&self, base: &[f64], sign: f64, x: &[f64], transposed: bool, out: &mut [f64]) {
        let links = self.links().map(|links| self.next_states[links.clone()].iter().zip(&self.probabilities[links]));
        if transposed {
            out.copy_from_slice(base);
            for (links, mass) in links.zip(x.iter().map(|mass| sign * self.gamma * mass)) {
                links.for_each(|(&next, probability)| out[next as usize] += mass * probability);
            }
            return;
        }
        for ((slot, base), links) in out.iter_mut().zip(base).zip(links) {
            *slot = base
                + sign * self.gamma * links.map(|(&next, probability)| probability * x[next as usize]).sum::<f64>();
        }
    }

    /// Up to `iterations` of BiCGSTAB (van der Vorst, 1992) for x − γ P x = `right`, until the residual has shrunk by
    /// `tolerance`. `precondition` changes a vector in place. SciPy's spends four fifths of its time in Python.
    pub fn solve(
        &self,
        right: &[f64],
        transposed: bool,
        (tolerance, iterations): (f64, usize),
        mut precondition: impl FnMut(&mut [f64]) -> Result<()>,
    ) -> Result<Vec<f64>> {
        let vector = || memory::zeros::<f64>(right.len());
        let [mut x, mut residual, mut direction, mut trial, mut image, mut other_image] =
            [vector()?, vector()?, vector()?, vector()?, vector()?, vector()?];
        residual.copy_from_slice(right);
        let goal = tolerance * tolerance * dot(right, right);
        let (mut rho, mut alpha, mut omega) = (1.0, 1.0, 1.0);
        for _ in 0..iterations {
            let before = std::mem::replace(&mut rho, dot(right, &residual));
            let beta = (rho / before) * (alpha / omega);
            if dot(&residual, &residual) <= goal || !beta.is_normal() {
                break;
            }
            for ((direction, residual), image) in direction.iter_mut().zip(&residual).zip(&image) {
                *direction = residual + beta * (*direction - omega * image);
            }
            trial.copy_from_slice(&direction);
            precondition(&mut trial)?;
            self.step(&trial, -1.0, &trial, transposed, &mut image);
            alpha = rho / dot(right, &image);
            if !alpha.is_finite() {
                break;
            }
            advance([&mut x, &mut residual], alpha, &trial, &image);
            trial.copy_from_slice(&residual);
            precondition(&mut trial)?;
            self.step(&trial, -1.0, &trial, transposed, &mut other_image);
            omega = dot(&other_image, &residual) / dot(&other_image, &other_image);
            if !omega.is_finite() {
                break;
            }
            advance([&mut x, &mut residual], omega, &trial, &other_image);
        }
        Ok(x)
    }

    /// Whether over `least` of the discounted mass from `start` is left after so many `steps`.
    pub fn lasts_for(&self, start: &[f64], steps: usize, least: f64) -> Result<bool> {
        let (none, mut now, mut next) =
            (memory::zeros(start.len())?, memory::zeros(start.len())?, memory::zeros(start.len())?);
        now.copy_from_slice(start);
        Ok((0..steps).all(|_| {
            self.step(&none, 1.0, &now, true, &mut next);
            std::mem::swap(&mut now, &mut next);
            now.iter().sum::<f64>() > least
        }))
    }

    /// Where every link goes to a later state, and each state's probabilities are to be multiplied by its entry of
    /// `scales`: the values, and the discounted visits from `start`.
    pub fn solve_forward(&self, scales: &[f64], rewards: &[f64], start: &[f64]) -> Result<[Vec<f64>; 2]> {
        let [mut values, mut visits] = [memory::zeros(start.len())?, memory::zeros(start.len())?];
        let links = |state: usize| {
            let links = self.offsets[state] as usize..self.offsets[state + 1] as usize;
            self.next_states[links.clone()].iter().map(|&next| next as usize).zip(&self.probabilities[links])
        };
        for state in (0..start.len()).rev() {
            let onward: f64 = links(state).map(|(next, probability)| probability * values[next]).sum();
            values[state] = rewards[state] + self.gamma * scales[state] * onward;
        }
        visits.copy_from_slice(start);
        for (state, scale) in scales.iter().enumerate() {
            let mass = self.gamma * scale * visits[state];
            links(state).for_each(|(next, probability)| visits[next] += mass * probability);
        }
        Ok([values, visits])
    }

    /// Each state's value at steps 0 to `steps`, a step after another.
    pub fn values(&self, rewards: &[f64], steps: usize) -> Result<Vec<f64>> {
        let mut values = memory::zeros((steps + 1) * rewards.len())?;
        for step in (0..steps).rev() {
            let (now, later) = values[step * rewards.len()..].split_at_mut(rewards.len());
            self.step(rewards, 1.0, later, false, now);
        }
        Ok(values)
    }

    /// The discounted visits to each state; and for each link, the sum over steps of the visits to its origin times
    /// the next step's entry of `values` for its end.
    pub fn visits(&self, start: &[f64], values: &[f64]) -> Result<(Vec<f64>, Vec<f64>)> {
        let (mut visits, mut onward) = (memory::zeros::<f64>(start.len())?, memory::zeros(self.next_states.len())?);
        let (mut now, mut next) = (memory::zeros(start.len())?, memory::zeros(start.len())?);
        now.copy_from_slice(start);
        for later in values.chunks(start.len()).skip(1) {
            for ((&mass, total), links) in now.iter().zip(&mut visits).zip(self.links()) {
                // Subnormal numbers are slow, and so little counts for nothing.
                if mass < 1e-200 {
                    continue;
                }
                *total += mass;
                let ends = self.next_states[links.clone()].iter().zip(&self.probabilities[links.clone()]);
                for ((&end, probability), sum) in ends.zip(&mut onward[links]) {
                    next[end as usize] += self.gamma * mass * probability;
                    *sum += mass * later[end as usize];
                }
            }
            std::mem::swap(&mut now, &mut next);
            next.fill(0.0);
        }
        Ok((visits, onward))
    }
}

/// In eight running sums, so that none waits for the last addition.
fn dot(left: &[f64], right: &[f64]) -> f64 {
    let ((lefts, left_rest), (rights, right_rest)) = (left.as_chunks::<8>(), right.as_chunks::<8>());
    let sums = lefts.iter().zip(rights).fold([0.0; 8], |sums, (a, b)| std::array::from_fn(|i| sums[i] + a[i] * b[i]));
    sums.into_iter().chain(left_rest.iter().zip(right_rest).map(|(a, b)| a * b)).sum()
}

/// Moves x by `size` along `direction`, which takes that much of its `image` from the residual.
fn advance([x, residual]: [&mut [f64]; 2], size: f64, direction: &[f64], image: &[f64]) {
    x.iter_mut().zip(direction).for_each(|(x, direction)| *x += size * direction);
    residual.iter_mut().zip(image).for_each(|(residual, image)| *residual -= size * image);
}
