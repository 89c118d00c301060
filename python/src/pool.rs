//! The class `Pool`.

use std::time::Duration;

use gpu_lease::alloc::SystemAllocator;
use gpu_lease::{Error, Lease, Memory};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::closable::{Closable, drop_detached};
use crate::error::OrRaise;
use crate::report::Stats;
use crate::span::{Array, memory_name};
use crate::{device, interrupt};

/// Hands out leases of one kind of memory on one device, within a budget.
#[pyclass(frozen, weakref, module = "gpu_lease")]
pub struct Pool(pub Closable<gpu_lease::Pool>);

impl Drop for Pool {
    fn drop(&mut self) {
        self.close();
    }
}

/// Waits only for memory that comes back by itself.
fn lease_soon(py: Python<'_>, pool: gpu_lease::Pool, size: usize) -> PyResult<Lease> {
    match py.detach(|| pool.try_lease(size)) {
        Err(Error::Exhausted(_) | Error::OutOfMemory { .. }) => {
            interrupt::on_thread(py, move || pool.lease(size))?
        }
        result => result,
    }
    .or_raise()
}

/// Waits in line, for other holders too.
fn lease_within(
    py: Python<'_>,
    pool: gpu_lease::Pool,
    sizes: &[usize],
    seconds: f64,
) -> PyResult<Vec<Lease>> {
    interrupt::block_on(py, interrupt::deadline(seconds)?, pool.lease_many_async(sizes))?
        // One last try, whose refusal has the pool's figures.
        .unwrap_or_else(|| py.detach(|| pool.lease_many(sizes, Duration::ZERO)))
        .or_raise()
}

#[pymethods]
impl Pool {
    #[new]
    #[pyo3(signature = (
        device=None, *, memory="device", budget=None, segment_size=None, classes=None,
        pooling=true, route=None, pinned_flags=None
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are keywords")]
    fn new(
        py: Python<'_>,
        device: Option<&Bound<'_, PyAny>>,
        memory: &str,
        budget: Option<usize>,
        segment_size: Option<usize>,
        classes: Option<Vec<usize>>,
        pooling: bool,
        route: Option<&str>,
        pinned_flags: Option<u32>,
    ) -> PyResult<Self> {
        let mut kinds = [Memory::Device, Memory::Pinned, Memory::Host].into_iter();
        let kind = kinds.find(|&kind| memory_name(kind) == memory).ok_or_else(|| {
            PyValueError::new_err(format!("memory is 'device', 'pinned' or 'host', not {memory:?}"))
        })?;
        let device = device::chosen(py, device)?;
        let builder = gpu_lease::Pool::builder(&device).pooling(pooling);
        let mut builder = match (kind, pinned_flags) {
            (_, None) => builder.memory(kind),
            (Memory::Pinned, Some(flags)) => {
                builder.allocator(SystemAllocator::pinned_with_flags(&device, flags))
            }
            _ => return Err(PyValueError::new_err("pinned_flags needs memory='pinned'")),
        };
        builder = budget.into_iter().fold(builder, |builder, bytes| builder.budget(bytes));
        builder = segment_size.into_iter().fold(builder, |it, bytes| it.segment_size(bytes));
        builder = classes.into_iter().flatten().fold(builder, |it, bytes| it.class(bytes));
        if let Some(route) = route {
            builder = builder.routing(route.parse().or_raise()?);
        }
        Ok(Self(Closable::new(py.detach(|| builder.build()).or_raise()?, "the pool is closed")))
    }

    /// The device, such as `"cuda:0"`, `"hip:1"` or `"host"`.
    #[getter]
    fn device(&self) -> PyResult<String> {
        Ok(self.0.get()?.device().to_string())
    }

    /// The kind of memory that the pool really has: with no GPU, always `"host"`.
    #[getter]
    fn memory(&self) -> PyResult<&'static str> {
        Ok(memory_name(self.0.get()?.memory()))
    }

    /// Leases `size` bytes.
    ///
    /// At the budget it waits for memory that is only behind GPU work, and otherwise raises
    /// `MemoryError`. With a timeout in seconds it also waits for other holders, in order of
    /// arrival, and raises `TimeoutError`.
    #[pyo3(signature = (size, *, timeout=None, zeroed=false))]
    fn lease<'py>(
        &self,
        py: Python<'py>,
        size: usize,
        timeout: Option<f64>,
        zeroed: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let mut lease = match timeout {
            None => lease_soon(py, self.0.get()?, size)?,
            Some(limit) => lease_within(py, self.0.get()?, &[size], limit)?.remove(0),
        };
        if zeroed {
            py.detach(|| lease.fill(0)).or_raise()?;
        }
        Array::from(lease).into_object(py)
    }

    /// A lease if there is room now, and otherwise `None`.
    fn try_lease<'py>(&self, py: Python<'py>, size: usize) -> PyResult<Option<Bound<'py, PyAny>>> {
        let pool = self.0.get()?;
        match py.detach(|| pool.try_lease(size)) {
            Err(Error::Exhausted(_) | Error::OutOfMemory { .. }) => Ok(None),
            lease => Array::from(lease.or_raise()?).into_object(py).map(Some),
        }
    }

    /// Leases all these sizes or none, waiting for other holders for `timeout` seconds.
    #[pyo3(signature = (sizes, *, timeout))]
    fn lease_many<'py>(
        &self,
        py: Python<'py>,
        sizes: Vec<usize>,
        timeout: f64,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let leases = lease_within(py, self.0.get()?, &sizes, timeout)?;
        leases.into_iter().map(|lease| Array::from(lease).into_object(py)).collect()
    }

    /// Allocates room for `count` leases of `size` bytes ahead of use.
    #[pyo3(signature = (size, count=1))]
    fn reserve(&self, py: Python<'_>, size: usize, count: usize) -> PyResult<()> {
        let pool = self.0.get()?;
        interrupt::on_thread(py, move || pool.reserve(size, count))?.or_raise()
    }

    /// The pool's state, after taking back what the GPU has finished with.
    fn stats(&self, py: Python<'_>) -> PyResult<Stats> {
        let pool = self.0.get()?;
        Ok(py.detach(|| pool.stats()).into())
    }

    /// Frees every segment that is wholly idle.
    fn trim(&self, py: Python<'_>) -> PyResult<()> {
        self.0.get().map(|pool| py.detach(|| pool.trim()))
    }

    /// Frees the idle memory. Leases stay valid, and theirs is freed as they go.
    fn close(&self) {
        self.0.close().into_iter().for_each(drop_detached);
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().0.get().map(|_| this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.close();
    }

    fn __repr__(&self) -> String {
        match (self.memory(), self.device()) {
            (Ok(memory), Ok(device)) => format!("<gpu_lease.Pool of {memory} memory on {device}>"),
            _ => "<closed gpu_lease.Pool>".into(),
        }
    }
}
