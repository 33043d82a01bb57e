//! The Python module `mcrs._native`. Python coerces types; `_native.pyi` says what each call takes.

mod arrays;
mod census;
mod chain;
mod columns;
mod compiled;
mod control;
mod discovery;
mod evaluate;
mod fitted;
mod host;
mod interval;
mod model;
mod moments;
mod names;
mod newcomers;
mod nodes;
mod predict;
mod random;
mod simulator;
mod sources;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    use pyo3::prelude::*;
    use pyo3::types::PyTuple;

    #[pymodule_export]
    use super::{
        arrays::{by_first_appearance, deal, digest, outside, present, ranked, text_digests},
        census::{Census, is_plain},
        chain::{lasts_for, solve_chain, timed_values, timed_visits},
        columns::{largest_of_two_actions, pair_ratios, step_ratios},
        compiled::agent_calls,
        control::{learn, next_batch},
        discovery::discover,
        evaluate::{
            StepTotals, discount_aware, discounted_sums, episode_terms, fingerprints, onward_gaps, propensities,
        },
        fitted::{model_effects, moves, tally},
        host::{Counts, Fault, cores},
        interval::{divide, lower_bound, resample, spread},
        model::{Model, Policy, Start},
        moments::{diagnose, merge_moments, summarise, variance_support},
        nodes::{node_influence, node_sums, node_values, nodes},
        predict::{moments_kind, predict, returns},
        random::Random,
        sources::{Tape, rollout},
    };

    #[pymodule_export]
    const MIN_PROBABILITY: f64 = crate::ratio::MIN_PROBABILITY;
    #[pymodule_export]
    const STOPS: usize = crate::accumulate::STOPS;
    #[pymodule_export]
    const HISTORY_FEATURES: usize = crate::accumulate::FEATURES;
    #[pymodule_export]
    const MAX_SIZE: usize = crate::model::MAX_SIZE;
    #[pymodule_export]
    const HISTORY_POINTS: usize = crate::control::HISTORY_POINTS;
    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        module.add("HISTORY_FIELDS", PyTuple::new(module.py(), crate::control::HistoryPoint::FIELDS)?)?;
        module.add("MOMENT_WIDTHS", super::moments::widths(module.py())?)?;
        module.delattr("__all__") // or the stub would have to repeat it
    }
}
