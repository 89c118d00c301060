//! The memory that a call is given: leases, views, and other libraries' arrays.

use gpu_lease::{Device, Lease, Memory, Span, Stream};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMemoryView, PyTuple};

use crate::error::OrRaise;
use crate::memory::{Access, Claim};
use crate::{buffer, device, dlpack, interop, span};

/// Contiguous memory of another library.
pub struct Foreign {
    /// Keeps it alive. Any thread may drop this: PyO3 puts the release off until it has the GIL.
    pub owner: Py<PyAny>,
    pub address: usize,
    pub len: usize,
    pub device: Device,
    pub readonly: bool,
}

pub fn not_contiguous() -> PyErr {
    PyValueError::new_err("the array is not contiguous in row-major order")
}

pub enum Operand {
    Own(Claim),
    Foreign(Lease),
}

pub struct Operands {
    pub list: Vec<Operand>,
    /// The streams whose queued work must end first, besides those that the leases know of.
    pub streams: Vec<Stream>,
}

impl Operands {
    /// Takes hold of `objects` until this is dropped.
    pub fn gather<'a, 'py: 'a>(
        py: Python<'py>,
        objects: impl IntoIterator<Item = (&'a Bound<'py, PyAny>, Access)>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Self> {
        // Pairs of a device's name and a stream, each under a key that keeps it from repeating.
        let streams = PyDict::new(py);
        let operand = |(object, access): (&Bound<'py, PyAny>, _)| match object.cast::<span::Span>()
        {
            Ok(span) => span.get().claim(access).map(Operand::Own),
            Err(_) => Foreign::locate(object, access, &streams)?.into_operand(access),
        };
        let list: Vec<_> = objects.into_iter().map(operand).collect::<PyResult<_>>()?;
        let mut streams: Vec<_> = streams
            .iter()
            .map(|(_, pair)| {
                let (name, stream): (String, Bound<'_, PyAny>) = pair.extract()?;
                device::stream(&stream, &device::named(py, &name)?)
            })
            .collect::<PyResult<_>>()?;
        if let Some(stream) = stream {
            let devices = || list.iter().map(AsRef::as_ref).filter(|it| !it.device().is_host());
            let near = devices().find(|it| it.memory() == Memory::Device).or(devices().next());
            streams.push(device::stream(stream, near.map_or(&Device::host(), Span::device))?);
        }
        Ok(Self { list, streams })
    }

    /// As [`gather`](Self::gather), and waits for the streams.
    pub fn ready<'py>(
        py: Python<'py>,
        objects: &[Bound<'py, PyAny>],
        access: Access,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Vec<Operand>> {
        Self::gather(py, objects.iter().map(|object| (object, access)), stream)?.wait(py)
    }

    fn wait(self, py: Python<'_>) -> PyResult<Vec<Operand>> {
        if !self.streams.is_empty() {
            let wait = |stream: &Stream| stream.record()?.synchronize();
            py.detach(|| self.streams.iter().try_for_each(wait)).or_raise()?;
        }
        Ok(self.list)
    }
}

impl Foreign {
    fn locate(
        object: &Bound<'_, PyAny>,
        access: Access,
        streams: &Bound<'_, PyDict>,
    ) -> PyResult<Self> {
        let py = object.py();
        let found = interop!(py, "locate", (object, access == Access::Write, streams))?;
        if found.is_instance_of::<PyMemoryView>() {
            buffer::import(found)
        } else if found.is_instance_of::<PyTuple>() {
            let (owner, address, len, gpu): (_, _, _, Option<String>) = found.extract()?;
            let device = gpu.map_or(Ok(Device::host()), |name| device::named(py, &name))?;
            Ok(Self { owner, address, len, device, readonly: false })
        } else {
            let foreign = dlpack::import(&found)?;
            if !foreign.device.is_host() {
                let legacy = (foreign.device.to_string(), 0);
                streams.set_item(&legacy, &legacy)?;
            }
            Ok(foreign)
        }
    }

    fn into_operand(self, access: Access) -> PyResult<Operand> {
        let Self { owner, address, len, device, readonly } = self;
        if readonly && access == Access::Write {
            return Err(PyTypeError::new_err("the destination is read-only"));
        }
        // SAFETY: the array's own library gave the range, and `owner` keeps it alive. As with
        // `readinto`, a Python thread that uses the array meanwhile sees unfinished bytes.
        unsafe { Lease::from_raw_parts(&device, Memory::Device, address as _, len, owner) }
            .map(Operand::Foreign)
            .or_raise()
    }
}

impl AsRef<Span> for Operand {
    fn as_ref(&self) -> &Span {
        match self {
            Self::Own(claim) => claim.as_ref(),
            Self::Foreign(lease) => lease,
        }
    }
}

impl AsMut<Span> for Operand {
    fn as_mut(&mut self) -> &mut Span {
        match self {
            Self::Own(claim) => claim.as_mut(),
            Self::Foreign(lease) => lease,
        }
    }
}

/// Between leases, a copy with a stream is queued there. Another library would not know to wait
/// for it, so a copy with its array is done once the stream is.
pub fn copy<'py>(
    destination: &Bound<'py, PyAny>,
    source: &Bound<'py, PyAny>,
    stream: Option<&Bound<'py, PyAny>>,
) -> PyResult<()> {
    let py = destination.py();
    let sides = [(destination, Access::Write), (source, Access::Read)];
    let mut operands = Operands::gather(py, sides, stream)?;
    if let ([Operand::Own(to), Operand::Own(from)], [stream]) =
        (&mut operands.list[..], &operands.streams[..])
        && [&*to, &*from].iter().any(|side| side.as_ref().memory() == Memory::Device)
    {
        to.part().remember(stream);
        from.part().remember(stream);
        return py.detach(|| to.as_mut().copy_from_on(from.as_ref(), stream)).or_raise();
    }
    let [to, from] = &mut operands.wait(py)?[..] else { unreachable!("there are two sides") };
    let (to, from) = (to.as_mut(), from.as_ref());
    if (to.as_ptr() as usize).abs_diff(from.as_ptr() as usize) < to.len().min(from.len()) {
        return Err(PyValueError::new_err("the source and the destination overlap"));
    }
    py.detach(|| to.copy_from(from)).or_raise()
}
