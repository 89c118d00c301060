//! The runtimes' error codes, on which HIP and CUDA agree.

use std::ffi::CStr;

use crate::Vendor;

/// A runtime error, or from 5001 a storage library's.
pub(crate) type Result<T = ()> = std::result::Result<T, i32>;

macro_rules! errors {
    ($($cuda:ident = $code:literal, $hip:literal, $text:literal;)*) => {
        $(pub(crate) const $cuda: i32 = $code;)*

        /// A code's name and text.
        pub(crate) fn describe(vendor: Vendor, code: i32) -> Option<(&'static CStr, &'static CStr)> {
            let (hip, cuda, text) = match code {
                0 => ("hipSuccess\0", "CUDA_SUCCESS\0", c"no error"),
                $($cuda => (concat!("hipError", $hip, "\0"), concat!("CUDA_ERROR_", stringify!($cuda), "\0"), $text),)*
                _ => return None,
            };
            let name = if vendor == Vendor::Amd { hip } else { cuda };
            Some((CStr::from_bytes_with_nul(name.as_bytes()).ok()?, text))
        }
    };
}

errors! {
    INVALID_VALUE = 1, "InvalidValue", c"invalid argument";
    OUT_OF_MEMORY = 2, "OutOfMemory", c"out of memory";
    NOT_INITIALIZED = 3, "NotInitialized", c"the runtime is not initialized";
    DEINITIALIZED = 4, "Deinitialized", c"the runtime is shutting down";
    NO_DEVICE = 100, "NoDevice", c"no GPU was found";
    INVALID_DEVICE = 101, "InvalidDevice", c"invalid device ordinal";
    INVALID_CONTEXT = 201, "InvalidContext", c"invalid context";
    INVALID_HANDLE = 400, "InvalidHandle", c"invalid handle";
    ILLEGAL_STATE = 401, "IllegalState", c"not possible in this state";
    NOT_FOUND = 500, "NotFound", c"not found";
    NOT_READY = 600, "NotReady", c"not ready";
    ILLEGAL_ADDRESS = 700, "IllegalAddress", c"illegal memory access";
    CONTEXT_IS_DESTROYED = 709, "ContextIsDestroyed", c"the context is destroyed";
    HOST_MEMORY_ALREADY_REGISTERED = 712, "HostMemoryAlreadyRegistered", c"the host memory is registered already";
    HOST_MEMORY_NOT_REGISTERED = 713, "HostMemoryNotRegistered", c"the host memory is not registered";
    LAUNCH_FAILED = 719, "LaunchFailure", c"a launch failed";
    NOT_SUPPORTED = 801, "NotSupported", c"not supported";
    STREAM_CAPTURE_UNSUPPORTED = 900, "StreamCaptureUnsupported", c"not permitted during a capture";
    STREAM_CAPTURE_INVALIDATED = 901, "StreamCaptureInvalidated", c"the capture was invalidated";
    STREAM_CAPTURE_IMPLICIT = 906, "StreamCaptureImplicit", c"the legacy stream would depend on a capture";
    CAPTURED_EVENT = 907, "CapturedEvent", c"the event was recorded in a capture";
    UNKNOWN = 999, "Unknown", c"unknown error";
}

/// Fails with `code` unless `condition` holds.
pub(crate) fn ensure(condition: bool, code: i32) -> Result {
    if condition { Ok(()) } else { Err(code) }
}
