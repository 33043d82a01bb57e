//! NumPy arrays as slices. All are one-dimensional, so none can be read in the wrong order.

use std::ops::Deref;

use bytemuck::Pod;
use numpy::{Element, IntoPyArray, PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PySlice, PyString};

use crate::simd::vectorised;
use crate::{memory, sorting};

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

/// `N` equally long columns that lie end to end, as views of one array.
pub fn split<const N: usize>(py: Python<'_>, numbers: Vec<f64>) -> PyResult<[Out<'_, f64>; N]> {
    let (len, whole) = ((numbers.len() / N) as isize, numbers.into_pyarray(py));
    let mut columns: [_; N] = std::array::from_fn(|_| whole.clone());
    for (column, i) in columns.iter_mut().zip(0..) {
        *column = whole.get_item(PySlice::new(py, i * len, (i + 1) * len, 1))?.cast_into()?;
    }
    Ok(columns)
}

/// A column for each of the `fields` of `rows`.
pub fn columns<'py, T, const N: usize>(
    py: Python<'py>,
    rows: &[T],
    fields: impl Fn(&T) -> [f64; N],
) -> PyResult<[Out<'py, f64>; N]> {
    let mut numbers = memory::zeros(N * rows.len())?;
    for (i, row) in rows.iter().enumerate() {
        for (column, number) in fields(row).into_iter().enumerate() {
            numbers[column * rows.len() + i] = number;
        }
    }
    split(py, numbers)
}

pub fn check_len(what: &str, len: usize, expected: usize) -> PyResult<()> {
    if len != expected {
        return Err(PyValueError::new_err(format!("{what} must have {expected} numbers, not {len}")));
    }
    Ok(())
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

#[pyfunction]
pub fn ranked<'py>(py: Python<'py>, keys: In<i64>) -> PyResult<(Out<'py, i64>, Out<'py, u32>)> {
    let keys = keys.as_slice()?;
    let (distinct, places) = py.detach(|| sorting::ranked(keys))?;
    Ok((distinct.into_pyarray(py), places.into_pyarray(py)))
}

#[pyfunction]
pub fn by_first_appearance<'py>(py: Python<'py>, keys: In<u64>) -> PyResult<(Out<'py, u64>, Out<'py, i64>)> {
    let keys = keys.as_slice()?;
    let (distinct, places) = py.detach(|| sorting::by_first_appearance(keys))?;
    Ok((distinct.into_pyarray(py), places.into_pyarray(py)))
}

/// Which of `size` codes there are among `codes`.
#[pyfunction]
pub fn present<'py>(py: Python<'py>, codes: In<i32>, size: usize) -> PyResult<Out<'py, bool>> {
    let mut flags = memory::zeros(size)?;
    for block in codes.as_slice()?.chunks(size.max(1 << 12)) {
        block.iter().for_each(|&code| flags[code as usize] = true);
        if !flags.contains(&false) {
            break;
        }
    }
    Ok(flags.into_pyarray(py))
}

/// Whether any of the `numbers` is NaN, or outside the range.
#[pyfunction]
pub fn outside(py: Python, numbers: In<f64>, least: f64, most: f64) -> PyResult<bool> {
    let numbers = numbers.as_slice()?;
    Ok(!py.detach(|| {
        vectorised(
            #[inline(always)]
            || numbers.iter().fold(true, |all, &x| all & (least <= x) & (x <= most)),
        )
    }))
}
