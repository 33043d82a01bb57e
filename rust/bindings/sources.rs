//! Python's descriptions of sources, and `rollout`.

use numpy::IntoPyArray;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrays::In;
use super::compiled::Compiled;
use super::host::{Role, WorkerResults};
use super::model::{Model, Policy, Start};
use super::simulator::Functions;
use crate::generate::{
    self, ClusteredLog, Limits, Log, LogColumns, ModelSource, RolloutJob, Setting, Simulator, SimulatorSource, Source,
};
use crate::model;

#[pyclass(module = "mcrs._native")]
#[derive(Default)]
pub struct Tape(pub generate::Tape);

#[pymethods]
impl Tape {
    #[new]
    fn new() -> Self {
        Self::default()
    }
}

#[derive(FromPyObject)]
pub enum SourceSpec<'py> {
    Played(PlaySpec<'py, Bound<'py, Policy>>),
    Logged(LogSpec<'py>),
    Clustered(ClusteredSpec<'py>),
    Taped(PyRef<'py, Tape>),
}

#[derive(FromPyObject)]
pub struct PlaySpec<'py, P> {
    pub world: World<'py>,
    pub policy: P,
    start: Option<Bound<'py, Start>>,
    cut_at: Option<u32>,
    max_steps: usize,
    accepts_truncation: bool,
    salt: u64,
    is_paired: bool,
}

#[derive(FromPyObject)]
pub enum World<'py> {
    Model(Bound<'py, Model>),
    Functions(Functions),
    Compiled(Compiled),
}

#[derive(FromPyObject)]
pub struct LogSpec<'py> {
    offsets: In<'py, i64>,
    state: In<'py, i32>,
    action: In<'py, i32>,
    reward: In<'py, f64>,
    truncated: In<'py, bool>,
    last_state: In<'py, i32>,
    n_actions: usize,
    weights: Option<In<'py, f64>>,
}

/// The episodes of a cluster are together, and `clusters` has the first of each, and then their number.
#[derive(FromPyObject)]
pub struct ClusteredSpec<'py> {
    log: LogSpec<'py>,
    clusters: In<'py, i64>,
}

impl LogSpec<'_> {
    pub fn log(&self) -> PyResult<Log<'_>> {
        Ok(Log {
            offsets: self.offsets.as_slice()?,
            state: self.state.as_slice()?,
            action: self.action.as_slice()?,
            reward: self.reward.as_slice()?,
            truncated: self.truncated.as_slice()?,
            last_state: self.last_state.as_slice()?,
            n_actions: self.n_actions,
            weights: self.weights.as_ref().map(|weights| weights.as_slice()).transpose()?,
        })
    }
}

impl<P> PlaySpec<'_, P> {
    pub fn stepped<'a>(&'a self, policy: &'a model::Policy, is_open: bool) -> SimulatorSource<'a> {
        let simulator: &dyn Simulator = match &self.world {
            World::Model(model) => &model.get().0,
            World::Functions(functions) => functions,
            World::Compiled(compiled) => compiled,
        };
        let &Self { cut_at, max_steps, accepts_truncation, salt, .. } = self;
        let (start, limits) = (self.start.as_ref().map(|start| &start.get().0), Limits { cut_at, max_steps });
        let is_compiled = !matches!(self.world, World::Functions(_));
        let setting = Setting { is_compiled, policy, start, limits, accepts_truncation, salt, is_open };
        SimulatorSource { simulator, setting }
    }
}

impl SourceSpec<'_> {
    pub fn source(&self) -> PyResult<Box<dyn Source + '_>> {
        let play = match self {
            Self::Logged(log) => return Ok(Box::new(log.log()?)),
            Self::Clustered(ClusteredSpec { log, clusters }) => {
                return Ok(Box::new(ClusteredLog { log: log.log()?, clusters: clusters.as_slice()? }));
            }
            Self::Taped(tape) => return Ok(Box::new(&tape.0)),
            Self::Played(play) => play,
        };
        let stepped = play.stepped(&play.policy.get().0, false);
        let Setting { policy, start, limits, .. } = stepped.setting;
        match (&play.world, start) {
            (World::Model(_), None) => Err(PyValueError::new_err("a model needs a start")),
            (World::Model(model), Some(start)) if !play.is_paired => {
                Ok(Box::new(ModelSource::new(&model.get().0, policy, start, limits)))
            }
            _ => Ok(Box::new(stepped)),
        }
    }
}

/// A driver's `columns` are filled even if the run is interrupted.
#[pyfunction]
#[pyo3(signature = (source, n_actions, role, episodes=0, columns=None))]
pub fn rollout(
    py: Python,
    source: SourceSpec,
    n_actions: usize,
    role: Role,
    episodes: u64,
    columns: Option<Bound<PyDict>>,
) -> PyResult<WorkerResults> {
    let (source, mut kept) = (source.source()?, LogColumns::default());
    let job = RolloutJob { source: &*source, n_actions };
    let served = role.perform(py, &job, |runner| runner.run(&(), episodes, |part| kept.append(part, episodes)));
    if let Some(columns) = columns {
        columns.set_item(intern!(py, "lengths"), kept.lengths.into_pyarray(py))?;
        columns.set_item(intern!(py, "state"), kept.state.into_pyarray(py))?;
        columns.set_item(intern!(py, "action"), kept.action.into_pyarray(py))?;
        columns.set_item(intern!(py, "reward"), kept.reward.into_pyarray(py))?;
        columns.set_item(intern!(py, "truncated"), kept.truncated.into_pyarray(py))?;
        columns.set_item(intern!(py, "last_state"), kept.last_state.into_pyarray(py))?;
    }
    served
}
