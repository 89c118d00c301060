//! The buffer protocol in both directions, and `__cuda_array_interface__`.

use std::ffi::{CStr, c_int};
use std::ptr;

use gpu_lease::{Device, Memory, Stream};
use pyo3::exceptions::{PyAttributeError, PyBufferError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::device::current_streams;
use crate::error::OrRaise;
use crate::layout::Layout;
use crate::memory::Part;
use crate::operand::{Foreign, not_contiguous};
use crate::span::Array;

/// The owner of a buffer export. It is not the lease, which can be released, because
/// `torch.frombuffer` ends the export at once and keeps only its owner.
#[pyclass(frozen, module = "gpu_lease")]
struct Export {
    array: Array,
    layout: Layout,
    strides: Vec<usize>,
}

/// Whether this is the request of `numpy.ndarray(buffer=...)`, which keeps neither the export nor
/// its owner, only the object that it was given.
pub fn is_kept_past_release(flags: c_int) -> bool {
    flags & !ffi::PyBUF_WRITABLE == ffi::PyBUF_ANY_CONTIGUOUS
}

/// Gets memory ready for a consumer that names no stream. It may still hand the memory to the
/// GPU, most likely on a framework's current stream.
pub fn prepare(py: Python<'_>, part: &Part) -> PyResult<()> {
    part.synchronize(py)?;
    if part.memory() == Memory::Host {
        return Ok(());
    }
    current_streams(py, &part.device())?.iter().try_for_each(|stream| part.use_on(py, stream))
}

/// # Safety
/// `view` must be valid for writes.
pub unsafe fn export(
    py: Python<'_>,
    array: Array,
    view: *mut ffi::Py_buffer,
    flags: c_int,
) -> PyResult<()> {
    if array.part.memory() == Memory::Device {
        return Err(PyBufferError::new_err(
            "the CPU cannot address device memory: use tobytes, copy_to or DLPack",
        ));
    }
    prepare(py, &array.part)?;
    let layout = array.layout();
    let owner = Bound::new(py, Export { array, strides: layout.strides(), layout })?;
    // SAFETY: the caller's promise.
    unsafe { Export::__getbuffer__(owner, view, flags) }
}

#[pymethods]
impl Export {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let Self { array, layout: Layout { element, shape }, strides } = this.get();
        let asks = |flag| flags & flag == flag;
        let format = element.codes.map(|(format, _)| format);
        let refusal = if asks(ffi::PyBUF_WRITABLE) && array.readonly {
            Some("a view is read-only")
        } else if asks(ffi::PyBUF_FORMAT) && format.is_none() {
            Some("the buffer protocol has no format for this dtype: use DLPack")
        } else if asks(ffi::PyBUF_F_CONTIGUOUS) && shape.len() > 1 {
            Some("the memory is row-major")
        } else {
            None
        };
        refusal.map_or(Ok(()), |reason| Err(PyBufferError::new_err(reason)))?;

        let sizes = |flag, sizes: &[usize]| match asks(flag) && !sizes.is_empty() {
            true => sizes.as_ptr().cast_mut().cast(),
            false => ptr::null_mut(),
        };
        let mut filled = ffi::Py_buffer::new();
        (filled.buf, filled.len) = (array.part.address() as _, array.part.len() as isize);
        (filled.itemsize, filled.readonly) = (element.size() as isize, array.readonly.into());
        filled.ndim = if asks(ffi::PyBUF_ND) { shape.len() as c_int } else { 1 };
        filled.shape = sizes(ffi::PyBUF_ND, shape);
        filled.strides = sizes(ffi::PyBUF_STRIDES, strides);
        filled.format =
            format.filter(|_| asks(ffi::PyBUF_FORMAT)).map_or(ptr::null(), CStr::as_ptr).cast_mut();
        filled.obj = this.into_ptr();
        // SAFETY: Python passes a view to fill. All that it points at lives as long as `obj`.
        unsafe { view.write(filled) };
        Ok(())
    }
}

/// Takes over a `memoryview` that nobody else has, and which keeps its export open.
pub fn import(view: Bound<'_, PyAny>) -> PyResult<Foreign> {
    let mut buffer = ffi::Py_buffer::new();
    // SAFETY: the GIL is held, and the buffer is released once it has been filled. PyO3's own
    // type refuses a buffer with no dimensions.
    let (contiguous, ffi::Py_buffer { buf, len, readonly, .. }) = unsafe {
        if ffi::PyObject_GetBuffer(view.as_ptr(), &mut buffer, ffi::PyBUF_FULL_RO) != 0 {
            return Err(PyErr::fetch(view.py()));
        }
        let found = (ffi::PyBuffer_IsContiguous(&buffer, b'C' as _) != 0, buffer);
        ffi::PyBuffer_Release(&mut buffer);
        found
    };
    let (owner, device, readonly) = (view.unbind(), Device::host(), readonly != 0);
    let foreign = Foreign { owner, address: buf as usize, len: len as usize, device, readonly };
    contiguous.then_some(foreign).ok_or_else(not_contiguous)
}

pub fn cuda_array_interface<'py>(py: Python<'py>, array: &Array) -> PyResult<Bound<'py, PyDict>> {
    let (Layout { element, shape }, part) = (array.layout(), &array.part);
    let (_, typestr) = element.codes.ok_or_else(|| {
        PyAttributeError::new_err(format!("this interface has no {}: use DLPack", element.name))
    })?;
    // The wait is done here rather than asked of the consumer, since torch ignores the request.
    prepare(py, part)?;
    part.use_on(py, &Stream::legacy(&part.device()).or_raise()?)?;
    let address = if part.len() == 0 { 0 } else { part.address() };
    let interface = PyDict::new(py);
    interface.set_item("version", 3)?;
    interface.set_item("shape", PyTuple::new(py, shape)?)?;
    interface.set_item("typestr", typestr)?;
    interface.set_item("data", (address, array.readonly))?;
    interface.set_item("strides", py.None())?;
    interface.set_item("stream", py.None())?;
    Ok(interface)
}
