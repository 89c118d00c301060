//! The HIP runtime that the feature `hip-link` links at build time.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use super::library::Symbols;
use super::{Device, Stream};
use crate::error::Result;

/// Only addresses are taken from `hip-runtime-sys`. Its enums date from HIP 5.4, and receiving a
/// later value through one would be undefined behaviour.
pub(super) fn symbols() -> Symbols {
    macro_rules! by_name {
        ($($function:ident)*) => {
            Arc::new(|name| match name.to_str() {
                $(Ok(stringify!($function)) => NonNull::new(hip_runtime_sys::$function as *mut c_void),)*
                _ => None,
            })
        };
    }
    by_name! {
        hipInit hipRuntimeGetVersion hipGetDeviceCount hipDeviceGetName hipDeviceTotalMem
        hipGetDevice hipSetDevice hipPeekAtLastError hipGetLastError hipGetErrorName
        hipMalloc hipFree hipHostMalloc hipHostFree hipHostRegister hipHostUnregister
        hipEventCreateWithFlags hipEventRecord hipEventQuery hipEventSynchronize hipEventDestroy
        hipStreamCreateWithFlags hipStreamQuery hipStreamSynchronize hipStreamDestroy
        hipStreamWaitEvent hipStreamIsCapturing hipThreadExchangeStreamCaptureMode
        hipMemcpyAsync hipMemsetAsync
    }
}

impl Stream {
    /// Borrows a stream of `hip-runtime-sys`.
    ///
    /// # Safety
    /// As for [`Stream::from_raw`].
    pub unsafe fn from_hip(device: &Device, stream: hip_runtime_sys::hipStream_t) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::from_raw(device, stream.cast()) }
    }
}
