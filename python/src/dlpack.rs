//! DLPack, in both directions.

use dlpark::ffi::{DLDevice, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned};
use dlpark::metadata::Dynamic;
use dlpark::python::{ImportedDlpack, from_dlpack};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase};
use gpu_lease::device::Vendor;
use gpu_lease::{Device, Memory, Stream};
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;

use crate::error::OrRaise;
use crate::memory::{Access, Part};
use crate::operand::{Foreign, not_contiguous};
use crate::span::Array;
use crate::{buffer, device, fresh, interop};

fn refusal(reason: impl ToString) -> PyErr {
    PyBufferError::new_err(reason.to_string())
}

/// Pinned memory is CPU memory here: torch does not take DLPack's own types for it.
pub fn device_of(part: &Part) -> DLDevice {
    let device = part.device();
    let device_type = match device.runtime().map(|runtime| runtime.vendor()) {
        Some(Vendor::Nvidia) if part.memory() == Memory::Device => DLDeviceType::CUDA,
        Some(Vendor::Amd) if part.memory() == Memory::Device => DLDeviceType::ROCM,
        _ => return DLDevice::CPU,
    };
    DLDevice { device_type, device_id: device.ordinal().unwrap_or(0) as i32 }
}

/// The array on the device that the consumer wants, and whether that took a copy.
pub fn placed(
    py: Python<'_>,
    array: Array,
    wanted: Option<(u32, i32)>,
    copy: Option<bool>,
) -> PyResult<(Array, bool)> {
    let (here, cpu) = (device_of(&array.part).into(), DLDevice::CPU.into());
    let target = match (wanted.unwrap_or(here), copy) {
        (wanted, None | Some(false)) if wanted == here => return Ok((array, false)),
        (wanted, None | Some(true)) if wanted == cpu => Device::host(),
        (wanted, Some(true)) if wanted == here => array.part.device(),
        (wanted, _) => {
            return Err(refusal(format!("memory of device {here:?} is not on device {wanted:?}")));
        }
    };
    let claim = array.part.claim(Access::Read)?;
    let lease = py.detach(|| {
        let mut lease = fresh::allocate(&target, array.part.len())?;
        lease.copy_from(claim.as_ref()).map(|()| lease)
    });
    Ok((Array { layout: array.layout, ..lease.or_raise()?.into() }, true))
}

pub fn export<'py>(
    py: Python<'py>,
    (array, copied): (Array, bool),
    stream: Option<&Bound<'py, PyAny>>,
    versioned: bool,
) -> PyResult<Bound<'py, PyAny>> {
    if array.readonly && !versioned {
        return Err(refusal("a view is read-only, which only DLPack 1.0 and later can say"));
    }
    prepare(py, &array.part, stream.map(|stream| stream.extract()).transpose()?)?;
    if !versioned {
        return describe::<DLManagedTensor>(array)?.into_pyobject(py);
    }
    let mut flags = DlpackFlags::empty();
    flags.set(DlpackFlags::READ_ONLY, array.readonly);
    flags.set(DlpackFlags::IS_COPIED, copied);
    let mut tensor = describe::<DLManagedTensorVersioned>(array)?;
    // SAFETY: a copy belongs to this tensor alone, as its flag says.
    *unsafe { tensor.flags_mut() } = flags;
    tensor.into_pyobject(py)
}

/// Applies the protocol's rules for the consumer's stream.
fn prepare(py: Python<'_>, part: &Part, stream: Option<isize>) -> PyResult<()> {
    let (kind, device) = (device_of(part).device_type, part.device());
    let stream = match (kind, stream) {
        (DLDeviceType::CPU, None) => return buffer::prepare(py, part),
        (_, Some(-1)) => return part.claim(Access::Read).map(drop),
        (_, None) | (DLDeviceType::CUDA, Some(1 | 2)) | (DLDeviceType::ROCM, Some(0)) => {
            Stream::legacy(&device).or_raise()?
        }
        (DLDeviceType::CUDA | DLDeviceType::ROCM, Some(handle @ 3..)) => {
            device::stream(&interop!(py, "stream_owner", (handle, device.ordinal()))?, &device)?
        }
        (_, Some(other)) => {
            let allowed = match kind {
                DLDeviceType::CUDA => "on CUDA it is None, -1, 1, 2 or a handle",
                DLDeviceType::ROCM => "on ROCm it is None, -1, 0 or a handle",
                _ => "for host and pinned memory it is None or -1",
            };
            return Err(PyValueError::new_err(format!("the stream cannot be {other}: {allowed}")));
        }
    };
    part.hand_to(py, &stream)
}

/// The deleter drops a `Part`, which needs neither the GIL nor any particular thread.
fn describe<M: ManagedTensorBase>(array: Array) -> PyResult<Managed<M>> {
    let (layout, address, device) = (array.layout(), array.part.address(), device_of(&array.part));
    let owner = Box::new(array.part);
    let mut tensor = Dynamic::compact(layout.shape).initialize_as::<M>(owner).map_err(refusal)?;
    tensor.set_data(address as _).set_device(device).set_dtype(layout.element.dlpack);
    // SAFETY: the layout covers exactly the bytes that the owner keeps alive.
    Ok(unsafe { tensor.finish() })
}

/// Owns another library's tensor. As a Python object, it calls the deleter only with the GIL.
#[pyclass(frozen)]
struct Imported(ImportedDlpack);

/// Takes over a capsule that was made for the legacy default stream.
pub fn import(capsule: &Bound<'_, PyAny>) -> PyResult<Foreign> {
    let py = capsule.py();
    let owner = Bound::new(py, Imported(from_dlpack(capsule.as_borrowed(), None, None)?))?;
    let (tensor, flags) = match &owner.get().0 {
        ImportedDlpack::Legacy(tensor) => (tensor.validate(), tensor.flags()),
        ImportedDlpack::Versioned(tensor) => (tensor.validate(), tensor.flags()),
    };
    let tensor = tensor.map_err(refusal)?;
    if !tensor.is_compact().map_err(refusal)? {
        return Err(not_contiguous());
    }
    let DLDevice { device_type, device_id } = tensor.device();
    let device = match device_type {
        DLDeviceType::CPU | DLDeviceType::CUDAHOST | DLDeviceType::ROCMHOST => Device::host(),
        DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED => {
            device::named(py, &format!("cuda:{device_id}"))?
        }
        DLDeviceType::ROCM => device::named(py, &format!("hip:{device_id}"))?,
        other => return Err(refusal(format!("DLPack device type {} is not supported", other.0))),
    };
    Ok(Foreign {
        address: tensor.data_ptr() as usize + tensor.byte_offset() as usize,
        len: tensor.num_bytes(),
        // Filling a copy would leave the caller's array as it was.
        readonly: flags.intersects(DlpackFlags::READ_ONLY | DlpackFlags::IS_COPIED),
        device,
        owner: owner.into_any().unbind(),
    })
}
