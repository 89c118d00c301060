//! The class `Transfer`.

use std::sync::{OnceLock, PoisonError, RwLock};
use std::time::Instant;

use gpu_lease::{Batch, Lease, Outcome};
use pyo3::exceptions::PyTimeoutError;
use pyo3::prelude::*;

use crate::error::{OrRaise, exception};
use crate::memory::Access;
use crate::operand::{Operand, Operands};
use crate::report::Report;
use crate::{interop, interrupt};

type Work = gpu_lease::Transfer<Vec<Lease>>;

/// A read or write in the background. Its buffers are in use until `wait` or `done` has seen it end.
///
/// Deleting it cancels a read; a write goes on to its end.
#[pyclass(frozen, module = "gpu_lease")]
pub struct Transfer {
    /// Threads wait and cancel under the read lock. The write lock is taken only after the end.
    work: RwLock<Option<Work>>,
    outcome: OnceLock<Outcome>,
    process: u32,
}

impl Transfer {
    pub fn start(
        py: Python<'_>,
        mut batch: Batch,
        access: Access,
        operands: Operands,
    ) -> PyResult<Self> {
        let Operands { list, mut streams } = operands;
        // The engine takes leases, so a claim goes in as foreign memory that the claim owns.
        let as_lease = |operand| match operand {
            Operand::Foreign(lease) => Ok(lease),
            Operand::Own(claim) => {
                claim.as_ref().check_usable()?;
                streams.extend(claim.part().streams());
                let span = claim.as_ref();
                let (device, memory) = (span.device().clone(), span.memory());
                let (address, len) = (span.as_ptr().cast_mut(), span.len());
                // SAFETY: the claim keeps the bytes alive and reserved, and the batch follows the
                // work on their streams.
                unsafe { Lease::from_raw_parts(&device, memory, address, len, claim) }
            }
        };
        let leases = list.into_iter().map(as_lease).collect::<Result<_, _>>().or_raise()?;
        let work = py.detach(|| {
            for stream in &streams {
                batch.after(&stream.record()?);
            }
            Ok(match access {
                Access::Write => batch.read_async(leases),
                Access::Read => batch.write_async(leases),
            })
        });
        let work = Some(work.or_raise()?).into();
        Ok(Self { work, outcome: OnceLock::new(), process: std::process::id() })
    }

    /// `None` once the outcome has been collected.
    fn while_running<T>(&self, call: impl FnOnce(&Work) -> T) -> Option<T> {
        self.work.read().unwrap_or_else(PoisonError::into_inner).as_ref().map(call)
    }

    fn check_process(&self) -> PyResult<()> {
        if self.process == std::process::id() {
            return Ok(());
        }
        Err(exception(&gpu_lease::Error::Forked))
    }

    /// Waits for the end, and then lets go of the buffers.
    fn collect(&self, py: Python<'_>, deadline: Option<Instant>) -> PyResult<Option<&Outcome>> {
        self.check_process()?;
        interrupt::repeat(py, deadline, |limit| {
            if self.while_running(|work| work.wait_timeout(limit)) == Some(false) {
                return None;
            }
            let mut work = self.work.write().unwrap_or_else(PoisonError::into_inner);
            Some(self.outcome.get_or_init(|| work.take().expect("it is collected once").wait().1))
        })
    }
}

#[pymethods]
impl Transfer {
    /// Waits for the end. After `TimeoutError` or Ctrl-C the work goes on.
    #[pyo3(signature = (timeout=None, *, check=true))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>, check: bool) -> PyResult<Report> {
        match self.collect(py, interrupt::deadline(timeout.unwrap_or(f64::INFINITY))?)? {
            Some(outcome) => Report::of(outcome.clone(), check),
            None => Err(PyTimeoutError::new_err("the transfer has not ended yet")),
        }
    }

    /// Whether it has ended, well or not.
    fn done(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.collect(py, Some(Instant::now()))?.is_some())
    }

    /// Skips what has not started. If that leaves anything undone, `wait` raises `CancelledError`.
    fn cancel(&self, py: Python<'_>) -> PyResult<()> {
        self.check_process()?;
        py.detach(|| self.while_running(Work::cancel));
        Ok(())
    }

    /// The bytes moved so far.
    #[getter]
    fn bytes_done(&self, py: Python<'_>) -> PyResult<u64> {
        self.check_process()?;
        let so_far = py.detach(|| self.while_running(Work::bytes_done));
        Ok(so_far.or_else(|| self.outcome.get().map(|it| it.report().bytes())).unwrap_or(0))
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        interop!(this.py(), "finish", (this,))?.call_method0("__await__")
    }
}
