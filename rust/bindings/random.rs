//! The `rng` of a plain simulator, as far as single numbers go. `core/draws.py` has the rest.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::luck::{self, Luck, fraction};
use crate::random::split;

#[pyclass(subclass, module = "mcrs._native")]
pub struct Random(pub Luck);

type Given<'a, 'py> = Option<&'a Bound<'py, PyAny>>;
type Drawn<'py> = PyResult<Bound<'py, PyAny>>;

/// An argument, unless it is anything but one number.
fn single<'py, T: FromPyObjectOwned<'py>>(given: Given<'_, 'py>, default: T) -> Option<T> {
    given.map_or(Some(default), |given| given.extract().ok())
}

impl Random {
    /// What `draw` makes of a word. `None` from it leaves the call to Python, which makes arrays and says what is wrong.
    #[inline(always)]
    fn draw<'py, T: IntoPyObject<'py>>(
        this: &Bound<'py, Self>,
        (name, first, second, size): (&str, Given<'_, 'py>, Given<'_, 'py>, Given<'_, 'py>),
        draw: impl FnOnce(u64) -> Option<T>,
    ) -> Drawn<'py> {
        if size.is_none() {
            let mut own = this.try_borrow_mut()?;
            let mut luck = own.0;
            if let Some(value) = draw(luck.word()) {
                own.0 = luck;
                return pyo3::IntoPyObjectExt::into_bound_py_any(value, this.py());
            }
        }
        this.call_method1("several", (name, first, second, size))
    }
}

#[pymethods]
impl Random {
    #[new]
    fn new(seed: u64) -> Self {
        Self(Luck::of_run(seed, 0))
    }

    fn __reduce__(&self) -> PyResult<()> {
        Err(PyValueError::new_err("rng cannot be copied or kept in a state: use the one that each call is given"))
    }

    #[pyo3(signature = (size=None))]
    fn random<'py>(this: &Bound<'py, Self>, size: Given<'_, 'py>) -> Drawn<'py> {
        Self::draw(this, ("random", None, None, size), |word| Some(fraction(word)))
    }

    #[pyo3(signature = (low, high=None, size=None, dtype=None, endpoint=false))]
    fn integers<'py>(
        this: &Bound<'py, Self>,
        low: &Bound<'py, PyAny>,
        high: Given<'_, 'py>,
        size: Given<'_, 'py>,
        dtype: Given<'_, 'py>,
        endpoint: bool,
    ) -> Drawn<'py> {
        if dtype.is_some() || endpoint {
            return this.call_method1("integers_as", (low, high, size, dtype, endpoint));
        }
        Self::draw(this, ("integers", Some(low), high, size), |word| {
            let (low, high): (i64, i64) = (single(high.and(Some(low)), 0)?, single(high.or(Some(low)), 0)?);
            (low < high).then(|| low.wrapping_add(split(word, high.abs_diff(low)).0 as i64))
        })
    }

    #[pyo3(signature = (low=None, high=None, size=None))]
    fn uniform<'py>(
        this: &Bound<'py, Self>,
        low: Given<'_, 'py>,
        high: Given<'_, 'py>,
        size: Given<'_, 'py>,
    ) -> Drawn<'py> {
        Self::draw(this, ("uniform", low, high, size), |word| {
            let (low, high) = (single(low, 0.0)?, single(high, 1.0)?);
            (0.0..f64::INFINITY).contains(&(high - low)).then(|| low + (high - low) * fraction(word))
        })
    }

    #[pyo3(signature = (loc=None, scale=None, size=None))]
    fn normal<'py>(
        this: &Bound<'py, Self>,
        loc: Given<'_, 'py>,
        scale: Given<'_, 'py>,
        size: Given<'_, 'py>,
    ) -> Drawn<'py> {
        Self::draw(this, ("normal", loc, scale, size), |word| {
            let (loc, scale) = (single(loc, 0.0)?, single(scale, 1.0)?);
            (scale >= 0.0).then(|| loc + scale * luck::normal(word))
        })
    }

    #[pyo3(signature = (scale=None, size=None))]
    fn exponential<'py>(this: &Bound<'py, Self>, scale: Given<'_, 'py>, size: Given<'_, 'py>) -> Drawn<'py> {
        Self::draw(this, ("exponential", scale, None, size), |word| {
            single(scale, 1.0).filter(|&scale| scale >= 0.0).map(|scale| scale * luck::exponential(word))
        })
    }

    #[pyo3(signature = (lam=None, size=None))]
    fn poisson<'py>(this: &Bound<'py, Self>, lam: Given<'_, 'py>, size: Given<'_, 'py>) -> Drawn<'py> {
        Self::draw(this, ("poisson", lam, None, size), |word| {
            Some(luck::poisson(word, single(lam, 1.0)?)).filter(|&count| count >= 0)
        })
    }

    #[pyo3(signature = (n, p, size=None))]
    fn binomial<'py>(
        this: &Bound<'py, Self>,
        n: &Bound<'py, PyAny>,
        p: &Bound<'py, PyAny>,
        size: Given<'_, 'py>,
    ) -> Drawn<'py> {
        Self::draw(this, ("binomial", Some(n), Some(p), size), |word| {
            Some(luck::binomial(word, n.extract().ok()?, p.extract().ok()?)).filter(|&count| count >= 0)
        })
    }
}
