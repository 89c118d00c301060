//! The classes `Lease` and `View`, and `Span` with what they have in common.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::OnceLock;

use gpu_lease::Memory;
use pyo3::exceptions::{PyAttributeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PySlice, PyTuple};

use crate::closable::Closable;
use crate::error::OrRaise;
use crate::layout::{Element, Layout};
use crate::memory::{Access, Claim, Part};
use crate::{buffer, device, dlpack, interop, operand};

/// Memory, and how it is to be seen.
#[derive(Clone)]
pub struct Array {
    pub part: Part,
    /// `None` for plain bytes, which spares most leases an allocation.
    pub layout: Option<Layout>,
    pub readonly: bool,
}

impl Array {
    pub fn layout(&self) -> Layout {
        self.layout.clone().unwrap_or_else(|| Layout::bytes(self.part.len()))
    }

    fn rows(&self) -> PyResult<usize> {
        let rows =
            self.layout.as_ref().map_or(Some(self.part.len()), |it| it.shape.first().copied());
        rows.ok_or_else(|| PyTypeError::new_err("memory with no dimensions has no length"))
    }

    fn row_bytes(&self) -> usize {
        self.layout.as_ref().map_or(1, |layout| layout.strides()[0])
    }

    /// The same kind of rows, in `part`.
    fn with_rows(&self, part: Part, rows: usize) -> Self {
        let mut layout = self.layout.clone();
        layout.iter_mut().for_each(|layout| layout.shape[0] = rows);
        Self { part, layout, readonly: self.readonly }
    }

    fn slice(&self, rows: Range<usize>) -> Self {
        let bytes = self.row_bytes();
        self.with_rows(self.part.slice(rows.start * bytes..rows.end * bytes), rows.len())
    }

    /// A `Lease`, or a `View` if it is read-only.
    pub fn into_object(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let readonly = self.readonly;
        let array = Closable::new(self, "the memory has been released");
        let span = PyClassInitializer::from(Span { array, lent: OnceLock::new() });
        Ok(match readonly {
            true => Bound::new(py, span.add_subclass(View))?.into_any(),
            false => Bound::new(py, span.add_subclass(Lease))?.into_any(),
        })
    }
}

impl From<gpu_lease::Lease> for Array {
    fn from(lease: gpu_lease::Lease) -> Self {
        Self { part: Part::new(lease), layout: None, readonly: false }
    }
}

pub fn memory_name(memory: Memory) -> &'static str {
    match memory {
        Memory::Device => "device",
        Memory::Pinned => "pinned",
        Memory::Host => "host",
    }
}

/// Bytes of device, pinned or host memory: what `Lease` and `View` have in common.
#[pyclass(frozen, subclass, mapping, weakref, module = "gpu_lease")]
pub struct Span {
    array: Closable<Array>,
    /// Set for consumers that keep only this object, and never say when they are done.
    lent: OnceLock<Part>,
}

/// Writable memory from a pool. A recycled lease holds old bytes.
#[pyclass(frozen, extends = Span, module = "gpu_lease")]
pub struct Lease;

/// Read-only memory, from `Lease.freeze`.
#[pyclass(frozen, extends = Span, module = "gpu_lease")]
pub struct View;

impl Span {
    fn part(&self) -> PyResult<Part> {
        self.array.with(|array| Ok(array.part.clone()))
    }

    pub fn claim(&self, access: Access) -> PyResult<Claim> {
        self.array.with(|array| match access {
            Access::Write if array.readonly => Err(PyTypeError::new_err("a view is read-only")),
            _ => array.part.claim(access),
        })
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.release();
        self.lent.take().into_iter().for_each(Part::release);
    }
}

#[pymethods]
impl Span {
    /// The number of bytes.
    #[getter]
    fn nbytes(&self) -> PyResult<usize> {
        Ok(self.part()?.len())
    }

    /// The element type: `"uint8"` unless the memory was cast.
    #[getter]
    fn dtype(&self) -> PyResult<&'static str> {
        self.array.with(|array| Ok(array.layout.as_ref().map_or("uint8", |it| it.element.name)))
    }

    /// The shape: one dimension unless the memory was cast.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.array.with(|array| Ok(array.layout().shape))?)
    }

    /// The device that the memory belongs to, or was pinned through.
    #[getter]
    fn device(&self) -> PyResult<String> {
        Ok(self.part()?.device().to_string())
    }

    /// `"device"`, `"pinned"` or `"host"`.
    #[getter]
    fn memory(&self) -> PyResult<&'static str> {
        Ok(memory_name(self.part()?.memory()))
    }

    /// Where these bytes start in the block that the pool handed out.
    #[getter]
    fn offset(&self) -> PyResult<usize> {
        Ok(self.part()?.offset())
    }

    /// The address, which the pool does not track. For a kernel, call `use_on`.
    #[getter]
    fn ptr(&self) -> PyResult<usize> {
        Ok(self.part()?.address())
    }

    /// Whether `release` has been called.
    #[getter]
    fn released(&self) -> bool {
        self.array.is_closed()
    }

    /// Gives up this object's hold. The memory returns once its slices, exports and GPU work end.
    fn release(&self) {
        if let Some(array) = self.array.close() {
            array.part.release();
        }
    }

    /// The same memory as a row-major array. One dimension of `shape` may be -1.
    #[pyo3(signature = (dtype, shape=None))]
    fn cast<'py>(
        &self,
        dtype: &Bound<'py, PyAny>,
        shape: Option<Vec<isize>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (element, array) = (Element::of(dtype)?, self.array.get()?);
        let layout =
            Layout::covering(array.part.len(), element, shape.as_deref().unwrap_or(&[-1]))?;
        if !array.part.address().is_multiple_of(element.size()) {
            let (name, size) = (element.name, element.size());
            return Err(PyValueError::new_err(format!(
                "{name} must start at a multiple of {size}"
            )));
        }
        Array { layout: Some(layout), ..array }.into_object(dtype.py())
    }

    /// The address, for kernels queued on `stream`. I/O and reuse wait for that stream from now on.
    fn use_on(&self, stream: &Bound<'_, PyAny>) -> PyResult<usize> {
        let part = self.part()?;
        part.use_on(stream.py(), &device::stream(stream, &part.device())?)?;
        Ok(part.address())
    }

    /// Waits until no GPU work that the pool knows of is using the memory.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        self.part()?.synchronize(py)
    }

    /// A copy of the bytes.
    fn tobytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let claim = self.claim(Access::Read)?;
        let span = claim.as_ref();
        PyBytes::new_with(py, span.len(), |bytes| py.detach(|| span.copy_to_host(bytes)).or_raise())
    }

    /// Copies the bytes into a lease or an array of the same size.
    #[pyo3(signature = (destination, *, stream=None))]
    fn copy_to(
        this: &Bound<'_, Self>,
        destination: &Bound<'_, PyAny>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        operand::copy(destination, this, stream)
    }

    fn __bytes__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        self.tobytes(py)
    }

    fn __len__(&self) -> PyResult<usize> {
        self.array.with(|array| array.rows())
    }

    fn __getitem__<'py>(&self, rows: &Bound<'py, PySlice>) -> PyResult<Bound<'py, PyAny>> {
        let array = self.array.get()?;
        let found = rows.indices(array.rows()? as isize)?;
        if found.step != 1 {
            return Err(PyValueError::new_err("a slice of memory cannot have a step"));
        }
        let start = found.start as usize;
        array.slice(start..start + found.slicelength).into_object(rows.py())
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().part().map(|_| this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.release();
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let class = this.get_type().name()?;
        let Ok(array) = this.get().array.get() else {
            return Ok(format!("<released gpu_lease.{class}>"));
        };
        let (Layout { element, shape }, memory) =
            (array.layout(), memory_name(array.part.memory()));
        let (dtype, device) = (element.name, array.part.device());
        Ok(format!("<gpu_lease.{class} {dtype}{shape:?} of {memory} memory on {device}>"))
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let array = dlpack::placed(py, self.array.get()?, dl_device, copy)?;
        dlpack::export(py, array, stream, max_version.is_some_and(|(major, _)| major >= 1))
    }

    fn __dlpack_device__(&self) -> PyResult<(u32, i32)> {
        Ok(dlpack::device_of(&self.part()?).into())
    }

    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let array = self.array.get()?;
        if array.part.memory() != Memory::Device {
            return Err(PyAttributeError::new_err("only device memory has this interface"));
        }
        let interface = buffer::cuda_array_interface(py, &array)?;
        self.lent.get_or_init(|| array.part);
        Ok(interface)
    }

    // NumPy comes here when the buffer protocol has failed. It would otherwise make an array that
    // holds this one object.
    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<&Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        interop!(this.py(), "as_numpy", (this, dtype, copy))
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut pyo3::ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let array = this.get().array.get()?;
        let lent = buffer::is_kept_past_release(flags).then(|| array.part.clone());
        // SAFETY: Python passes a view to fill.
        unsafe { buffer::export(this.py(), array, view, flags) }?;
        lent.map(|part| this.get().lent.get_or_init(|| part));
        Ok(())
    }

    // The export owns its memory. But unless a type has this method, `numpy.frombuffer` keeps the
    // object in place of the export.
    unsafe fn __releasebuffer__(&self, _view: *mut pyo3::ffi::Py_buffer) {}
}

#[pymethods]
impl Lease {
    /// Overwrites the bytes with those of a lease or an array of the same size.
    #[pyo3(signature = (source, *, stream=None))]
    fn copy_from(
        this: &Bound<'_, Self>,
        source: &Bound<'_, PyAny>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        operand::copy(this, source, stream)
    }

    /// Sets every byte. With a stream, the fill is queued there.
    #[pyo3(signature = (byte, *, stream=None))]
    fn fill(this: &Bound<'_, Self>, byte: u8, stream: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let (py, mut claim) = (this.py(), this.as_super().get().claim(Access::Write)?);
        let Some(stream) = stream else {
            return py.detach(|| claim.as_mut().fill(byte)).or_raise();
        };
        let stream = device::stream(stream, claim.as_ref().device())?;
        claim.part().remember(&stream);
        py.detach(|| claim.as_mut().fill_on(byte, &stream)).or_raise()
    }

    /// Cuts the lease in two, and gives the part from `at` on. Each is then tracked by itself.
    fn split_off<'py>(this: &Bound<'py, Self>, at: usize) -> PyResult<Bound<'py, PyAny>> {
        let tail = this.as_super().get().array.with(|head| {
            let rows = head.rows()?;
            if at > rows {
                return Err(PyValueError::new_err(format!("cannot split {rows} items at {at}")));
            }
            let cut = at * head.row_bytes();
            let tail = head.part.split_off(cut)?;
            *head = head.with_rows(head.part.clone(), at);
            Ok(head.with_rows(tail, rows - at))
        });
        tail?.into_object(this.py())
    }

    /// Releases the lease, and gives a read-only view of its memory.
    fn freeze<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let span = this.as_super().get();
        let array = span.array.with(|it| it.part.check_alone("freeze").map(|()| it.clone()))?;
        span.release();
        Array { readonly: true, ..array }.into_object(this.py())
    }
}
