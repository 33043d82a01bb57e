//! The engine of mcrs. Data flows one way:
//!
//! [`model`] → [`generate`] → [`importance`] → [`accumulate`] → [`control`] or [`interval`]
//!
//! [`run`] cuts that work into chunks and spreads them over threads. Only `bindings` knows Python.
//!
//! An episode is S₀, A₀, R₁, …, S_T, and its return from step t is G_t = R_{t+1} + γ G_{t+1}. The
//! target policy is π, the behaviour policy b, and ρ_t = π(A_t|S_t) / b(A_t|S_t). A *pair* is the
//! index `state * n_actions + action`. A *cell* is an entry of a value table: a state or a pair.

pub mod accumulate;
pub mod control;
pub mod error;
pub mod generate;
pub mod importance;
pub mod interval;
pub mod memory;
pub mod model;
pub mod random;
pub mod ratio;
pub mod run;
pub mod simd;
pub mod sorting;

#[cfg(feature = "python")]
mod bindings;
#[cfg(test)]
mod layers;
