//! The classes `Checkpoint` and `StoredTensor`, and saving.

use std::collections::BTreeMap;
use std::os::fd::{IntoRawFd, RawFd};
use std::path::PathBuf;

use gpu_lease::safetensors::{self, Load, Save};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyTuple;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::error::{OrRaise, SafetensorError};
use crate::layout::{Element, Layout};
use crate::memory::{Access, Part};
use crate::operand::Operands;
use crate::pool::Pool;
use crate::report::Report;
use crate::span::Array;
use crate::{fresh, interrupt};

/// What the library calls invalid here is a request that the format cannot meet.
fn or_refuse<T>(result: gpu_lease::Result<T>) -> PyResult<T> {
    match result {
        Err(gpu_lease::Error::Invalid(reason)) => Err(SafetensorError::new_err(reason)),
        result => result.or_raise(),
    }
}

/// A tensor in a file, or a slice of one. It holds no data, and keeps its file open.
#[pyclass(frozen, from_py_object, module = "gpu_lease")]
#[derive(Clone)]
pub struct StoredTensor {
    inner: safetensors::StoredTensor,
    /// Whether it is known to be a single range of its file.
    whole: bool,
}

impl StoredTensor {
    fn whole(tensor: &safetensors::StoredTensor) -> Self {
        Self { inner: tensor.clone(), whole: true }
    }

    fn part(result: gpu_lease::Result<safetensors::StoredTensor>) -> PyResult<Self> {
        Ok(Self { inner: or_refuse(result)?, whole: false })
    }
}

#[pymethods]
impl StoredTensor {
    /// Its name.
    #[getter]
    fn name(&self) -> &str {
        self.inner.name()
    }

    /// The file's name for the element type, such as `"BF16"`.
    #[getter]
    fn dtype(&self) -> String {
        self.inner.dtype().to_string()
    }

    /// Its shape in elements, also where two share a byte.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.inner.shape())
    }

    /// The bytes that it takes in memory.
    #[getter]
    fn nbytes(&self) -> usize {
        self.inner.len()
    }

    /// The dtype and the shape of an array that holds it.
    fn layout(&self) -> PyResult<(&'static str, Vec<usize>)> {
        Layout::of(&self.inner).map(|layout| (layout.element.name, layout.shape))
    }

    /// The part whose index along `dim` is in `range(start, stop, step)`.
    #[pyo3(signature = (dim, start, stop, step=1))]
    fn slice(&self, dim: usize, start: usize, stop: usize, step: usize) -> PyResult<Self> {
        Self::part(self.inner.slice_by(dim, start..stop, step))
    }

    /// The share of one rank along `dim`, as `torch.tensor_split` cuts it.
    fn shard(&self, dim: usize, rank: usize, ranks: usize) -> PyResult<Self> {
        Self::part(self.inner.shard(dim, rank, ranks))
    }

    fn __repr__(&self) -> String {
        format!(
            "<gpu_lease.StoredTensor {:?} {}{:?}>",
            self.name(),
            self.dtype(),
            self.inner.shape()
        )
    }
}

/// A safetensors file, an index, or a folder that holds either. Only its headers have been read.
#[pyclass(frozen, module = "gpu_lease")]
pub struct Checkpoint(safetensors::Checkpoint);

#[pymethods]
impl Checkpoint {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        py.detach(|| safetensors::Checkpoint::open(path)).or_raise().map(Self)
    }

    /// Every tensor's name, in the order of the files and of their bytes.
    fn keys(&self) -> Vec<&str> {
        self.0.tensors().iter().map(|tensor| tensor.name()).collect()
    }

    /// Every tensor, in the same order.
    fn tensors(&self) -> Vec<StoredTensor> {
        self.0.tensors().iter().map(StoredTensor::whole).collect()
    }

    /// The tensor with this name.
    fn tensor(&self, name: &str) -> PyResult<StoredTensor> {
        self.0.tensor(name).map(StoredTensor::whole).or_raise()
    }

    /// The free-form `__metadata__` of all the files together.
    fn metadata(&self) -> Option<BTreeMap<&String, &String>> {
        self.0.metadata().map(|metadata| metadata.iter().collect())
    }

    /// Reads tensors, all at once, into leases that have their dtypes and shapes.
    ///
    /// With no pool they are host memory, which goes back to the system as they are deleted.
    #[staticmethod]
    #[pyo3(signature = (tensors, pool=None))]
    fn load<'py>(
        py: Python<'py>,
        tensors: Vec<StoredTensor>,
        pool: Option<&Pool>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let pool = pool.map(|pool| pool.0.get()).transpose()?;
        let layouts: Vec<_> =
            tensors.iter().map(|it| Layout::of(&it.inner)).collect::<PyResult<_>>()?;
        let sizes: Vec<_> = tensors.iter().map(StoredTensor::nbytes).collect();
        let leases = interrupt::run(py, |signals| {
            let lease = |pool: &gpu_lease::Pool| pool.lease_packed(&sizes);
            let mut leases = pool.as_ref().map_or_else(|| fresh::allocate_all(&sizes), lease)?;
            read(tensors, &mut leases, signals).map(|_| leases)
        });
        let part = if pool.is_some() { Part::new } else { Part::discarding };
        let object = |(lease, layout)| {
            Array { part: part(lease), layout: Some(layout), readonly: false }.into_object(py)
        };
        leases?.or_raise()?.into_iter().zip(layouts).map(object).collect()
    }

    /// Reads each tensor into the lease or array at the same index, which has exactly its size.
    #[staticmethod]
    #[pyo3(signature = (tensors, buffers, *, stream=None))]
    fn load_into<'py>(
        py: Python<'py>,
        tensors: Vec<StoredTensor>,
        buffers: Vec<Bound<'py, PyAny>>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Report> {
        let mut operands = Operands::ready(py, &buffers, Access::Write, stream)?;
        let report = interrupt::run(py, |signals| read(tensors, &mut operands, signals))?;
        report.map(Report::from).or_raise()
    }
}

fn read(
    tensors: Vec<StoredTensor>,
    buffers: &mut [impl AsMut<gpu_lease::Span>],
    signals: &mut interrupt::Signals,
) -> gpu_lease::Result<gpu_lease::Report> {
    // Planning a batch would cost a tiny tensor more than its read.
    if let ([StoredTensor { inner, whole: true }], [buffer]) = (&tensors[..], &mut *buffers)
        && inner.len() < interrupt::BRIEF
        && inner.len() == buffer.as_mut().len()
    {
        return inner.file().read_into_at(buffer.as_mut(), inner.offset());
    }
    let load = Load::new(tensors.into_iter().map(|tensor| tensor.inner));
    load.progress(|_, _| signals.check()).into_memory(buffers)
}

/// Saves `buffers`, whose names, dtypes and shapes are `entries`, as a safetensors file.
#[pyfunction]
pub fn save(
    py: Python<'_>,
    path: PathBuf,
    entries: Vec<(String, PyBackedStr, Vec<usize>)>,
    buffers: Vec<Bound<'_, PyAny>>,
    metadata: Option<BTreeMap<String, String>>,
) -> PyResult<()> {
    if entries.len() != buffers.len() {
        return Err(PyValueError::new_err("each entry needs a buffer"));
    }
    let operands = Operands::ready(py, &buffers, Access::Read, None)?;
    let mut save = metadata.into_iter().fold(Save::new(), Save::metadata);
    for ((name, dtype, shape), operand) in entries.into_iter().zip(&operands) {
        let Some(element @ &Element { stored: Some(stored), .. }) = Element::named(&dtype) else {
            let reason = format!("cannot save tensor {name:?}: the format has no dtype {dtype}");
            return Err(SafetensorError::new_err(reason));
        };
        let shape = Layout { element, shape }.stored_shape();
        save = save.tensor(name, stored, &shape, operand.as_ref());
    }
    or_refuse(interrupt::run(py, |signals| save.progress(|_, _| signals.check()).to(path))?)
        .map(drop)
}

/// The descriptor of a new file in memory. Not every build of Python has `os.memfd_create`.
#[pyfunction]
pub fn memory_file() -> std::io::Result<RawFd> {
    Ok(memfd_create("safetensors", MemfdFlags::CLOEXEC)?.into_raw_fd())
}
