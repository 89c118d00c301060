//! The class `Batch`.

use std::sync::{Arc, Mutex};

use gpu_lease::Strided;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::closable::lock;
use crate::file::File;
use crate::interrupt;
use crate::memory::Access;
use crate::operand::{Operand, Operands};
use crate::report::Report;
use crate::transfer::Transfer;

/// Runs a batch to its end or to a signal. `access` is what it does to the memory.
pub fn run(
    py: Python<'_>,
    batch: &gpu_lease::Batch,
    access: Access,
    operands: &mut [Operand],
    check: bool,
) -> PyResult<Report> {
    let outcome = interrupt::run(py, |signals| match access {
        Access::Write => batch.read_with(operands, |_| signals.check()),
        Access::Read => batch.write_with(operands, |_| signals.check()),
    });
    Report::of(outcome?, check)
}

/// Pairs of a file range and a place in memory, to be read or written in one call.
///
/// It holds no memory, so it can be run many times.
// A run shares the list, and adding to it meanwhile makes a copy.
#[pyclass(frozen, module = "gpu_lease")]
#[derive(Default)]
pub struct Batch(Mutex<Arc<gpu_lease::Batch>>);

/// A list or a tuple of buffers, or a single one.
fn listed<'py>(buffers: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    if buffers.is_instance_of::<PyList>() || buffers.is_instance_of::<PyTuple>() {
        buffers.extract()
    } else {
        Ok(vec![buffers.clone()])
    }
}

/// Arrays are turned into lists first, which is many times faster than going through their scalars.
fn numbers<T: for<'py> FromPyObjectOwned<'py>>(values: &Bound<'_, PyAny>) -> PyResult<Vec<T>> {
    let list = values.getattr_opt("tolist")?.map_or(Ok(values.clone()), |tolist| tolist.call0())?;
    list.try_iter()?.map(|value| value?.extract().map_err(Into::into)).collect()
}

impl Batch {
    fn run<'py>(
        &self,
        access: Access,
        buffers: &Bound<'py, PyAny>,
        stream: Option<&Bound<'py, PyAny>>,
        check: bool,
    ) -> PyResult<Report> {
        let (py, batch) = (buffers.py(), lock(&self.0).clone());
        run(py, &batch, access, &mut Operands::ready(py, &listed(buffers)?, access, stream)?, check)
    }

    fn start<'py>(
        &self,
        access: Access,
        buffers: &Bound<'py, PyAny>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Transfer> {
        let (py, buffers) = (buffers.py(), listed(buffers)?);
        let operands = Operands::gather(py, buffers.iter().map(|it| (it, access)), stream)?;
        let batch = gpu_lease::Batch::clone(&lock(&self.0));
        Transfer::start(py, batch, access, operands)
    }
}

#[pymethods]
impl Batch {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Pairs `size` bytes at `offset` of `file` with the bytes from `at` on in buffer number
    /// `buffer`. With `count`, that many runs, `stride` apart in the file, follow one another.
    #[pyo3(signature = (file, offset, size, *, buffer=0, at=0, stride=0, count=1))]
    #[expect(clippy::too_many_arguments, reason = "most are keywords")]
    fn add(
        &self,
        file: &File,
        offset: u64,
        size: usize,
        buffer: usize,
        at: usize,
        stride: u64,
        count: usize,
    ) -> PyResult<()> {
        let (file, runs) = (file.file.get()?, Strided { offset, len: size, stride, count });
        Arc::make_mut(&mut lock(&self.0)).push(&file, runs, buffer, at);
        Ok(())
    }

    /// Adds many ranges of one file, which follow one another in the buffer from `at` on.
    #[pyo3(signature = (file, offsets, sizes, *, buffer=0, at=0))]
    fn extend(
        &self,
        file: &File,
        offsets: &Bound<'_, PyAny>,
        sizes: &Bound<'_, PyAny>,
        buffer: usize,
        mut at: usize,
    ) -> PyResult<()> {
        let (file, offsets) = (file.file.get()?, numbers::<u64>(offsets)?);
        let sizes = match sizes.extract::<usize>() {
            Ok(size) if sizes.len().is_err() => vec![size; offsets.len()],
            _ => numbers(sizes)?,
        };
        if sizes.len() != offsets.len() {
            let (offsets, sizes) = (offsets.len(), sizes.len());
            return Err(PyValueError::new_err(format!("{offsets} offsets have {sizes} sizes")));
        }
        let mut batch = lock(&self.0);
        let batch = Arc::make_mut(&mut batch);
        for (offset, len) in offsets.into_iter().zip(sizes) {
            batch.push(&file, Strided { offset, len, stride: 0, count: 1 }, buffer, at);
            at = at.saturating_add(len);
        }
        Ok(())
    }

    /// Reads the ranges. With `check=False`, failed items are in `Report.errors`, not raised.
    #[pyo3(signature = (buffers, *, stream=None, check=true))]
    fn read<'py>(
        &self,
        buffers: &Bound<'py, PyAny>,
        stream: Option<&Bound<'py, PyAny>>,
        check: bool,
    ) -> PyResult<Report> {
        self.run(Access::Write, buffers, stream, check)
    }

    /// Writes the ranges.
    #[pyo3(signature = (buffers, *, stream=None, check=true))]
    fn write<'py>(
        &self,
        buffers: &Bound<'py, PyAny>,
        stream: Option<&Bound<'py, PyAny>>,
        check: bool,
    ) -> PyResult<Report> {
        self.run(Access::Read, buffers, stream, check)
    }

    /// Starts the reads in the background.
    #[pyo3(signature = (buffers, *, stream=None))]
    fn read_async<'py>(
        &self,
        buffers: &Bound<'py, PyAny>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Transfer> {
        self.start(Access::Write, buffers, stream)
    }

    /// Starts the writes in the background.
    #[pyo3(signature = (buffers, *, stream=None))]
    fn write_async<'py>(
        &self,
        buffers: &Bound<'py, PyAny>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Transfer> {
        self.start(Access::Read, buffers, stream)
    }

    fn __len__(&self) -> usize {
        lock(&self.0).len()
    }

    fn __repr__(&self) -> String {
        format!("<gpu_lease.{:?}>", lock(&self.0))
    }
}
