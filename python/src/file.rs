//! The class `File`.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpu_lease::{Batch, Strided};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::batch;
use crate::closable::Closable;
use crate::error::OrRaise;
use crate::interrupt::BRIEF;
use crate::memory::Access;
use crate::operand::Operands;
use crate::report::Report;
use crate::transfer::Transfer;

/// An open file. A read or write moves exactly as many bytes as its buffer has, or raises.
#[pyclass(frozen, weakref, module = "gpu_lease")]
pub struct File {
    pub file: Closable<gpu_lease::File>,
    path: PathBuf,
    position: AtomicU64,
}

fn whole(file: &gpu_lease::File, offset: u64, len: usize) -> Batch {
    let mut batch = Batch::new();
    batch.push(file, Strided { offset, len, stride: 0, count: 1 }, 0, 0);
    batch
}

impl File {
    fn transfer<'py>(
        &self,
        access: Access,
        buffer: &Bound<'py, PyAny>,
        offset: Option<u64>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Report> {
        let (py, file) = (buffer.py(), self.file.get()?);
        let mut operands = Operands::ready(py, slice::from_ref(buffer), access, stream)?;
        let len = operands[0].as_ref().len();
        // The range is taken first, so that threads which share the position get one each.
        let start = offset.unwrap_or_else(|| self.position.fetch_add(len as u64, Relaxed));
        let result = if len < BRIEF {
            let moved = py.detach(|| match access {
                Access::Write => file.read_into_at(operands[0].as_mut(), start),
                Access::Read => file.write_from_at(operands[0].as_ref(), start),
            });
            moved.map(Report::from).or_raise()
        } else {
            batch::run(py, &whole(&file, start, len), access, &mut operands, true)
        };
        if result.is_err() && offset.is_none() {
            let end = start.wrapping_add(len as u64);
            let _ = self.position.compare_exchange(end, start, Relaxed, Relaxed);
        }
        result
    }

    fn start<'py>(
        &self,
        access: Access,
        buffer: &Bound<'py, PyAny>,
        offset: u64,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Transfer> {
        let operands = Operands::gather(buffer.py(), [(buffer, access)], stream)?;
        let batch = whole(&self.file.get()?, offset, operands.list[0].as_ref().len());
        Transfer::start(buffer.py(), batch, access, operands)
    }

    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&gpu_lease::File) -> gpu_lease::Result<T> + Send,
    ) -> PyResult<T> {
        let file = self.file.get()?;
        py.detach(|| call(&file)).or_raise()
    }
}

#[pymethods]
impl File {
    #[new]
    #[pyo3(signature = (path, mode="r", *, route=None))]
    fn new(py: Python<'_>, path: PathBuf, mode: &str, route: Option<&str>) -> PyResult<Self> {
        let options = gpu_lease::File::options();
        let mut options = match mode.replacen('b', "", 1).as_str() {
            "r" => options,
            "r+" => options.write(true),
            "w" | "w+" => options.create(true).truncate(true),
            _ => return Err(PyValueError::new_err(format!("mode {mode:?} is not r, r+ or w"))),
        };
        if let Some(route) = route {
            options = options.routing(route.parse().or_raise()?);
        }
        let file = py.detach(|| options.open(&path)).or_raise()?;
        Ok(Self { file: Closable::new(file, "the file is closed"), path, position: 0.into() })
    }

    /// Fills a lease or an array with the bytes from `offset` on, or with the next ones.
    #[pyo3(signature = (buffer, offset=None, *, stream=None))]
    fn read_into<'py>(
        &self,
        buffer: &Bound<'py, PyAny>,
        offset: Option<u64>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Report> {
        self.transfer(Access::Write, buffer, offset, stream)
    }

    /// Writes a lease, a view or an array at `offset`, or at the position.
    #[pyo3(signature = (buffer, offset=None, *, stream=None))]
    fn write_from<'py>(
        &self,
        buffer: &Bound<'py, PyAny>,
        offset: Option<u64>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Report> {
        self.transfer(Access::Read, buffer, offset, stream)
    }

    /// Starts a read in the background.
    #[pyo3(signature = (buffer, offset, *, stream=None))]
    fn read_async<'py>(
        &self,
        buffer: &Bound<'py, PyAny>,
        offset: u64,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Transfer> {
        self.start(Access::Write, buffer, offset, stream)
    }

    /// Starts a write in the background.
    #[pyo3(signature = (buffer, offset, *, stream=None))]
    fn write_async<'py>(
        &self,
        buffer: &Bound<'py, PyAny>,
        offset: u64,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Transfer> {
        self.start(Access::Read, buffer, offset, stream)
    }

    /// Moves the position, as `os.lseek` does, and gives the new one.
    #[pyo3(signature = (offset, whence=0))]
    fn seek(&self, py: Python<'_>, offset: i64, whence: i32) -> PyResult<u64> {
        let base = match whence {
            0 => self.tell().map(|_| 0)?,
            1 => self.tell()?,
            2 => self.size(py)?,
            _ => return Err(PyValueError::new_err(format!("whence is 0, 1 or 2, not {whence}"))),
        };
        let position = base.checked_add_signed(offset);
        let position = position.ok_or_else(|| PyValueError::new_err("negative seek position"))?;
        self.position.store(position, Relaxed);
        Ok(position)
    }

    /// The position.
    fn tell(&self) -> PyResult<u64> {
        self.file.with(|_| Ok(self.position.load(Relaxed)))
    }

    /// The file's size now.
    fn size(&self, py: Python<'_>) -> PyResult<u64> {
        self.call(py, gpu_lease::File::len)
    }

    /// Cuts the file or extends it with zeros.
    fn truncate(&self, py: Python<'_>, size: u64) -> PyResult<()> {
        self.call(py, |file| file.set_len(size))
    }

    /// Extends the file to at least `size` bytes, and takes their disk space now.
    fn allocate(&self, py: Python<'_>, size: u64) -> PyResult<()> {
        self.call(py, |file| file.allocate(size))
    }

    /// Makes all finished writes durable.
    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, gpu_lease::File::sync_all)
    }

    /// How much of the file is in the page cache, on Linux 6.5 and later.
    fn cached_bytes(&self, py: Python<'_>) -> PyResult<u64> {
        self.call(py, gpu_lease::File::cached_bytes)
    }

    /// Drops the file's clean pages from the page cache.
    fn evict(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, gpu_lease::File::evict)
    }

    /// The descriptor.
    fn fileno(&self) -> PyResult<i32> {
        self.file.with(|file| Ok(file.as_fd().as_raw_fd()))
    }

    /// The path that the file was opened by.
    #[getter]
    fn name(&self) -> OsString {
        self.path.clone().into()
    }

    /// Whether `close` has been called.
    #[getter]
    fn closed(&self) -> bool {
        self.file.is_closed()
    }

    /// Closes the file, once the batches and transfers that use it have gone.
    fn close(&self, py: Python<'_>) {
        let file = self.file.close();
        py.detach(|| drop(file));
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().tell().map(|_| this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.close(_exception.py());
    }

    fn __repr__(&self) -> String {
        format!("<{}gpu_lease.File {:?}>", if self.closed() { "closed " } else { "" }, self.path)
    }
}
