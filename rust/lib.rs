//! The engine of mcrs. Data flows one way:
//!
//! `model` → `generate` → `importance` → `accumulate` → `control` or `interval`
//!
//! `run` cuts that work into chunks and spreads them over threads. Only `bindings` knows Python.
//!
//! An episode is S₀, A₀, R₁, …, S_T, and its return from step t is G_t = R_{t+1} + γ G_{t+1}. The
//! target policy is π, the behaviour policy b, and ρ_t = π(A_t|S_t) / b(A_t|S_t). A *pair* is the
//! index `state * n_actions + action`. A *cell* is an entry of a value table: a state or a pair.
//!
//! # Example
//!
//! A coin is tossed until it shows heads, and each toss pays 1. So the only state is worth 2.
//!
//! ```
//! use mcrs::*;
//!
//! struct Silent;
//!
//! impl Host for Silent {
//!     fn poll(&self, _done: u64) -> Result<()> {
//!         Ok(())
//!     }
//! }
//!
//! let outcomes = OutcomeColumns {
//!     state: &[0, 0],
//!     action: &[0, 0],
//!     next_state: &[0, 0],
//!     probability: &[0.5, 0.5],
//!     reward: &[1.0, 1.0],
//!     terminated: &[true, false],
//! };
//! let model = Model::new(&outcomes, 1, 1, None)?;
//! let (policy, start) = (Policy::new(&[1.0], 1)?, Start::new(&[0], &[1.0], false)?);
//! let source = ModelSource::new(&model, &policy, &start, Limits { cut_at: None, max_steps: 1000 });
//! let spec = TableSpec {
//!     cells: Cells::States,
//!     n_states: 1,
//!     n_actions: 1,
//!     gamma: 1.0,
//!     every_visit: false,
//!     window: None,
//!     tail: Tail::Constant(0.0),
//!     lookahead: None,
//!     sampling_weights: None,
//!     input_columns: InputColumns::default(),
//! };
//! let job = PredictionJob::<_, VisitMoments>::new(&source, &spec, Return::new(spec.gamma));
//!
//! let mut table: [VisitMoments; 1] = bytemuck::Zeroable::zeroed();
//! let (seed, threads, mut counts) = (0, 2, Counts::default());
//! Runner::new(&job, seed, &mut counts, threads, &Silent).run(&(), 10_000, |entries| {
//!     entries.merge_into(&mut table);
//!     Ok(())
//! })?;
//!
//! let Summary { value, standard_error, .. } = table[0].summary();
//! assert_eq!(counts.episodes, 10_000);
//! assert!((value - 2.0).abs() < 4.0 * standard_error);
//! # Ok::<(), Error>(())
//! ```

mod accumulate;
mod control;
mod error;
mod generate;
mod importance;
mod interval;
mod luck;
mod memory;
mod model;
mod random;
mod ratio;
mod run;
mod simd;
mod sorting;

#[cfg(feature = "python")]
mod bindings;
#[cfg(test)]
mod layers;

pub use accumulate::{
    Cells, Diagnostics, Effects, Entries, FEATURES, Folded, History, HistorySums, Moments, MoveKeys, NodeKeys, NodeLog,
    NodeSums, OrdinaryMoments, PredictionJob, RangedMoments, RangedWeightedMoments, ReturnMoments, ReturnsJob, STOPS,
    Summary, TableSpec, Tail, TestedMove, VisitMoments, WeightedMoments,
};
pub use control::{ControlJob, HISTORY_POINTS, HistoryPoint, Learner, Method, Schedule, Ties, default_batch};
pub use error::{Error, Kind, Place, Result};
pub use generate::{
    Agent, Answer, ClusteredLog, Limits, Log, LogColumns, ModelSource, Position, Propensities, RolloutJob, Setting,
    Simulator, SimulatorSource, Source, Stepper, Tape, WordTable,
};
pub use importance::{
    Column, DiscountAware, EveryReturn, InputColumns, LogPass, Ordinary, PerDecision, PerTrajectory, Ratios, Recursion,
    Return, RowFolds, Signal, StepTotals, SupportGaps, Wide, discounted_sums,
};
pub use interval::{Divided, Division, LowerBound, Numbers, Ranking, Records, Spread, Term, resampled_sums, spread};
pub use luck::{Luck, binomial, exponential, normal, poisson};
pub use model::{
    MAX_SIZE, MarkovChain, Model, Outcome, OutcomeColumns, Policy, Returns, Start, always_returns, ending_actions,
    exact_entries, ill_defined_states, may_never_end, reachable, reward_span,
};
pub use random::Draws;
pub use ratio::{MIN_PROBABILITY, pair_ratios};
pub use run::{Counts, Dispatcher, Host, Job, Poller, Runner, serve};
pub use sorting::{Keys, by_first_appearance, deal, ranked};
