//! NumPy arrays as slices. All are one-dimensional, so none can be read in the wrong order.

use std::ops::Deref;

use bytemuck::Pod;
use numpy::{Element, IntoPyArray, PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::sorting;

/// An array to read. One that cannot be a slice is copied: unpickling can leave arrays misaligned.
pub struct In<'py, T: Element>(PyReadonlyArray1<'py, T>);

impl<'py, T: Element> FromPyObject<'_, 'py> for In<'py, T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let array: PyReadonlyArray1<T> = object.extract()?;
        Ok(Self(if array.as_slice().is_ok() { array } else { object.call_method0("copy")?.extract()? }))
    }
}

impl<'py, T: Element> Deref for In<'py, T> {
    type Target = PyReadonlyArray1<'py, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

pub type InOut<'py, T> = PyReadwriteArray1<'py, T>;
pub type Out<'py, T> = Bound<'py, PyArray1<T>>;

/// Numbers, as the records that they make up.
pub fn records<T: Pod, R: Pod>(numbers: &[T]) -> PyResult<&[R]> {
    bytemuck::try_cast_slice(numbers).map_err(|error| PyValueError::new_err(error.to_string()))
}

pub fn records_mut<T: Pod, R: Pod>(numbers: &mut [T]) -> PyResult<&mut [R]> {
    bytemuck::try_cast_slice_mut(numbers).map_err(|error| PyValueError::new_err(error.to_string()))
}

#[pyfunction]
pub fn digest(bytes: In<u8>) -> PyResult<u64> {
    Ok(xxhash_rust::xxh3::xxh3_64(bytes.as_slice()?))
}

#[pyfunction]
pub fn text_digests<'py>(py: Python<'py>, texts: Vec<Bound<PyString>>) -> Out<'py, u64> {
    let digest = |text: &Bound<PyString>| xxhash_rust::xxh3::xxh3_64(text.to_string_lossy().as_bytes());
    texts.iter().map(digest).collect::<Vec<_>>().into_pyarray(py)
}

#[pyfunction]
pub fn deal<'py>(py: Python<'py>, keys: In<i64>, piles: usize) -> PyResult<(Out<'py, u32>, Vec<u32>)> {
    let keys = keys.as_slice()?;
    let (places, bounds) = py.detach(|| sorting::deal(keys, piles))?;
    Ok((places.into_pyarray(py), bounds))
}
