//! Devices and streams, as Python's libraries name them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use gpu_lease::Device;
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::closable::lock;
use crate::error::OrRaise;
use crate::interop;

/// The device with one of the library's own names. GPUs are kept, for their spare events and streams.
pub fn named(py: Python<'_>, name: &str) -> PyResult<Device> {
    static GPUS: Mutex<BTreeMap<String, Device>> = Mutex::new(BTreeMap::new());
    if let Some(device) = lock(&GPUS).get(name) {
        return Ok(device.clone());
    }
    let device: Device = py.detach(|| name.parse()).or_raise()?;
    if !device.is_host() {
        lock(&GPUS).insert(device.to_string(), device.clone());
    }
    Ok(device)
}

/// The device that a string, a number or a framework's object stands for.
pub fn chosen(py: Python<'_>, device: Option<&Bound<'_, PyAny>>) -> PyResult<Device> {
    named(py, interop!(py, "device_name", (device,))?.extract()?)
}

/// What a `stream` argument stands for. One that does not say which GPU it is on is on `near`.
pub fn stream(object: &Bound<'_, PyAny>, near: &Device) -> PyResult<gpu_lease::Stream> {
    if let Ok(own) = object.cast::<Stream>() {
        return Ok(own.get().stream.clone());
    }
    let py = object.py();
    let (handle, ordinal) = handle_and_ordinal(object)?;
    let device = match (near.runtime(), ordinal) {
        (Some(_), None) => near.clone(),
        (Some(_), same) if same == near.ordinal() => near.clone(),
        (Some(runtime), Some(ordinal)) => py.detach(|| runtime.device(ordinal)).or_raise()?,
        (None, _) => named(py, &format!("gpu:{}", ordinal.unwrap_or(0)))?,
    };
    // SAFETY: a stream object keeps its handle valid. For a bare number that is the caller's
    // documented duty, as it is with every other library that takes one.
    unsafe { gpu_lease::Stream::from_raw_with_owner(&device, handle as _, object.clone().unbind()) }
        .or_raise()
}

fn handle_and_ordinal(stream: &Bound<'_, PyAny>) -> PyResult<(usize, Option<usize>)> {
    let py = stream.py();
    if stream.is_instance_of::<PyInt>() {
        return Ok((stream.extract()?, None));
    }
    let torch = (intern!(py, "cuda_stream"), intern!(py, "device_index"));
    let cupy = (intern!(py, "ptr"), intern!(py, "device_id"));
    for (handle, ordinal) in [torch, cupy] {
        if let Some(handle) = stream.getattr_opt(handle)?
            && let Some(ordinal) = stream.getattr_opt(ordinal)?
        {
            // CuPy's default streams are on device -1.
            return Ok((handle.extract()?, ordinal.extract::<isize>()?.try_into().ok()));
        }
    }
    match stream.getattr_opt(intern!(py, "__cuda_stream__"))? {
        Some(protocol) => Ok((protocol.call0()?.extract::<(u32, usize)>()?.1, None)),
        None => Err(PyTypeError::new_err(format!(
            "a stream is one of gpu_lease, torch or CuPy, or a handle, not {}",
            stream.get_type()
        ))),
    }
}

/// The streams that torch and CuPy are queueing work on at the moment.
pub fn current_streams(py: Python<'_>, device: &Device) -> PyResult<Vec<gpu_lease::Stream>> {
    let streams = interop!(py, "current_streams", (device.ordinal(),))?;
    streams.try_iter()?.map(|object| stream(&object?, device)).collect()
}

/// A queue of GPU work: a new one, or `existing` wrapped once for repeated use.
#[pyclass(frozen, module = "gpu_lease")]
pub struct Stream {
    stream: gpu_lease::Stream,
    made_here: bool,
}

/// Streams are reused and never destroyed, as in torch: a lease may know one only by its handle.
static SPARE_STREAMS: Mutex<Vec<gpu_lease::Stream>> = Mutex::new(Vec::new());

impl Drop for Stream {
    fn drop(&mut self) {
        if self.made_here {
            lock(&SPARE_STREAMS).push(self.stream.clone());
        }
    }
}

#[pymethods]
impl Stream {
    #[new]
    #[pyo3(signature = (device=None, existing=None))]
    fn new(
        py: Python<'_>,
        device: Option<&Bound<'_, PyAny>>,
        existing: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let device = chosen(py, device)?;
        if let Some(existing) = existing {
            return Ok(Self { stream: stream(existing, &device)?, made_here: false });
        }
        let spare = lock(&SPARE_STREAMS).extract_if(.., |spare| spare.device() == device).next();
        let new = || py.detach(|| gpu_lease::Stream::new(&device)).or_raise();
        Ok(Self { stream: spare.map_or_else(new, Ok)?, made_here: true })
    }

    /// The device that runs it.
    #[getter]
    fn device(&self) -> String {
        self.stream.device().to_string()
    }

    /// The `CUstream` or `hipStream_t`.
    #[getter]
    fn handle(&self) -> usize {
        self.stream.as_raw() as usize
    }

    /// Waits for all the work queued so far.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.stream.synchronize()).or_raise()
    }

    fn __cuda_stream__(&self) -> (u32, usize) {
        (0, self.handle())
    }

    fn __repr__(&self) -> String {
        format!("<gpu_lease.Stream {:#x} on {}>", self.handle(), self.device())
    }
}
