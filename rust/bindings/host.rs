//! Python as the engine's host: errors, signals, progress and executors.

use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3::{ffi, intern};

use crate::error::{Error, Kind, Place, Result};
use crate::run::{self, Dispatcher, Job, Runner};

pyo3::create_exception!(mcrs._native, Fault, PyValueError, "Has the attributes `kind`, `state` and `action`.");

/// The attributes are in the exception's `__dict__`, which pickles with it.
fn fault(py: Python, kind: Kind, place: Place, message: String) -> PyResult<PyErr> {
    let error = Fault::new_err(message);
    let value = error.value(py);
    value.setattr(intern!(py, "kind"), format!("{kind:?}"))?;
    value.setattr(intern!(py, "state"), place.state)?;
    value.setattr(intern!(py, "action"), place.action)?;
    Ok(error)
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Fault { kind, place, message } => {
                Python::attach(|py| fault(py, kind, place, message)).unwrap_or_else(|error| error)
            }
            Error::OutOfMemory { .. } => PyMemoryError::new_err(error.to_string()),
            Error::Stopped => PyValueError::new_err(error.to_string()),
            Error::Host(error) => {
                error.downcast().map_or_else(|other| PyValueError::new_err(other.to_string()), |error| *error)
            }
        }
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self::Host(Box::new(error))
    }
}

/// Numba lets go of the GIL without PyO3's knowledge, so under a compiled simulator `attach` would not take it.
pub fn with_gil<T>(work: impl FnOnce(Python) -> T) -> T {
    // SAFETY: the interpreter is running, as it made this call; and the state is released on the same thread.
    let state = unsafe { ffi::PyGILState_Ensure() };
    let outcome = Python::attach(work);
    unsafe { ffi::PyGILState_Release(state) };
    outcome
}

#[derive(Default, FromPyObject)]
pub struct Host {
    progress: Option<Py<PyAny>>,
    dispatch: Option<Py<PyAny>>,
}

impl run::Host for Host {
    fn poll(&self, done: u64) -> Result<()> {
        Ok(with_gil(|py| {
            py.check_signals()?;
            self.progress.iter().try_for_each(|progress| progress.call1(py, (done,)).map(drop))
        })?)
    }

    fn dispatcher(&self) -> Option<&dyn Dispatcher> {
        self.dispatch.as_ref().map(|_| self as _)
    }
}

impl Dispatcher for Host {
    fn run(&self, order: &[u8], chunks: u64, receive: &mut dyn FnMut(&[u8]) -> Result<u64>) -> Result<()> {
        let Some(dispatch) = &self.dispatch else { return Ok(()) };
        Python::attach(|py| {
            for result in dispatch.bind(py).call1((order, chunks))?.try_iter()? {
                run::Host::poll(self, receive(result?.cast::<PyBytes>().map_err(PyErr::from)?.as_bytes())?)?;
            }
            Ok(())
        })
    }
}

/// The work that a run has done.
#[pyclass(get_all, set_all, module = "mcrs._native")]
pub struct Counts {
    episodes: u64,
    steps: u64,
    chunks: u64,
}

#[pymethods]
impl Counts {
    #[new]
    #[pyo3(signature = (episodes=0, steps=0, chunks=0))]
    fn new(episodes: u64, steps: u64, chunks: u64) -> Self {
        Self { episodes, steps, chunks }
    }

    fn __getnewargs__(&self) -> (u64, u64, u64) {
        (self.episodes, self.steps, self.chunks)
    }

    fn __repr__(&self) -> String {
        format!("Counts(episodes={}, steps={}, chunks={})", self.episodes, self.steps, self.chunks)
    }
}

impl Counts {
    pub fn plain(&self) -> run::Counts {
        run::Counts { episodes: self.episodes, steps: self.steps, chunks: self.chunks }
    }
}

/// A call either drives a job, or serves some of its chunks for a driver elsewhere.
#[derive(FromPyObject)]
pub enum Role<'py> {
    Driver { seed: u64, threads: usize, counts: Bound<'py, Counts>, host: Host },
    Worker { order: Bound<'py, PyBytes>, first: u64, last: u64 },
}

/// A worker's results. A driver's are in the arrays that it was given.
pub type WorkerResults = Vec<Vec<u8>>;

impl Role<'_> {
    pub fn perform<J: Job>(
        self,
        py: Python,
        job: &J,
        drive: impl FnOnce(&mut Runner<J>) -> Result<()> + Send,
    ) -> PyResult<WorkerResults> {
        match self {
            Self::Driver { seed, threads, counts, host } => {
                // A copy, so that the host's callbacks never find the object borrowed.
                let mut done = counts.try_borrow()?.plain();
                let outcome = py.detach(|| drive(&mut Runner::new(job, seed, &mut done, threads, &host)));
                *counts.try_borrow_mut()? = Counts::new(done.episodes, done.steps, done.chunks);
                outcome?;
                Ok(Vec::new())
            }
            Self::Worker { order, first, last } => {
                let order = order.as_bytes();
                Ok(py.detach(|| run::serve(job, order, first..last, &Host::default()))?)
            }
        }
    }
}

/// The cores that this process may use, which a container or an affinity mask can limit.
#[pyfunction]
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
