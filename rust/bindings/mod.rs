//! The Python module `mcrs._native`. Python coerces types; `_native.pyi` says what each call takes.

mod arrays;
mod compiled;
mod control;
mod evaluate;
mod fitted;
mod host;
mod model;
mod predict;
mod simulator;
mod sources;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::{
        arrays::{deal, digest, text_digests},
        compiled::agent_calls,
        control::learn,
        evaluate::{
            Totals, discount_aware, discounted_sums, fingerprints, onward_gaps, propensities, resample, spread,
            value_interval,
        },
        fitted::{fill_alternate, model_effects, tally},
        host::{Fault, cores},
        model::{Model, Policy, Start},
        predict::{diagnose, merge_moments, predict, summarise, variance_support},
        simulator::Random,
        sources::rollout,
    };

    #[pymodule_export]
    const MAX_SIZE: usize = crate::model::MAX_SIZE;
    #[pymodule_export]
    const HISTORY_POINTS: usize = crate::control::HISTORY_POINTS;
    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const version: &str = env!("CARGO_PKG_VERSION");
}
