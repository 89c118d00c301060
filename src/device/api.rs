//! The one table of runtime functions, filled from `libamdhip64` or `libcuda`.

use std::ffi::{CStr, c_char, c_void};

use super::Vendor;
use super::library::Symbols;
use crate::error::{Error, Result};

/// A stream, event, context or address, as the vendors pass it.
pub(crate) type Handle = *mut c_void;

// Status codes and flags, which have the same values in both runtimes.
pub(super) const INVALID_VALUE: i32 = 1;
pub(crate) const OUT_OF_MEMORY: i32 = 2;
pub(super) const NOT_READY: i32 = 600;
/// The legacy stream cannot be used, because a stream that it would wait for is capturing.
pub(super) const CAPTURE_IMPLICIT: i32 = 906;
/// A stub library, no device, and no valid device.
pub(super) const NO_GPU: [i32; 3] = [34, 100, 101];
pub(super) const CAPTURE_RELAXED: i32 = 2;
pub(super) const EVENT_DISABLE_TIMING: u32 = 2;
pub(super) const STREAM_NON_BLOCKING: u32 = 1;

/// A C function with its name, for error messages.
#[derive(Clone, Copy)]
pub(crate) struct Function<F> {
    pub name: &'static CStr,
    pub call: F,
}

impl<F: Copy> Function<F> {
    /// # Safety
    /// `F` must be the function pointer type of the symbol `name`.
    pub(super) unsafe fn load(symbols: &Symbols, name: &'static CStr) -> Result<Self> {
        const { assert!(size_of::<F>() == size_of::<Handle>()) };
        let address = symbols(name).ok_or_else(|| Error::LibraryUnusable {
            library: "the GPU runtime".into(),
            reason: format!("it has no function {}", name.to_string_lossy()),
        })?;
        // SAFETY: the sizes agree, and the caller vouches for the type.
        Ok(Self { name, call: unsafe { std::mem::transmute_copy(&address) } })
    }
}

/// A vendor function's status, with the function's name.
#[must_use]
#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub call: &'static CStr,
    pub code: i32,
}

/// Calls a [`Function`] and gives its [`Status`].
macro_rules! invoke {
    ($function:expr $(, $argument:expr)*) => {
        $crate::device::api::Status { call: $function.name, code: ($function.call)($($argument),*) }
    };
}
pub(crate) use invoke;

/// Declares a struct of C functions that return a status, with each one's symbol for one vendor
/// or for both.
macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $($field:ident($($argument:ty),*) = $($name:literal)|+;)* }) => {
        $(#[$doc])*
        pub(crate) struct $table {
            $(pub $field: $crate::device::api::Function<unsafe extern "C" fn($($argument),*) -> i32>,)*
        }

        impl $table {
            /// # Safety
            /// `symbols` must give the vendor's functions, with their C signatures.
            unsafe fn with_names(symbols: &Symbols, column: usize) -> Result<Self> {
                Ok(Self {
                    // SAFETY: each declaration restates the vendor's header.
                    $($field: unsafe { $crate::device::api::Function::load(symbols, [$($name),+][column]) }?,)*
                })
            }
        }
    };
}
pub(super) use functions;

functions! {
    /// The functions that have the same shape in HIP and in the CUDA driver.
    Api {
        init(u32) = c"hipInit" | c"cuInit";
        version(*mut i32) = c"hipRuntimeGetVersion" | c"cuDriverGetVersion";
        device_count(*mut i32) = c"hipGetDeviceCount" | c"cuDeviceGetCount";
        device_name(*mut c_char, i32, i32) = c"hipDeviceGetName" | c"cuDeviceGetName";
        total_memory(*mut usize, i32) = c"hipDeviceTotalMem" | c"cuDeviceTotalMem_v2";
        alloc(*mut Handle, usize) = c"hipMalloc" | c"cuMemAlloc_v2";
        free(Handle) = c"hipFree" | c"cuMemFree_v2";
        host_alloc(*mut Handle, usize, u32) = c"hipHostMalloc" | c"cuMemHostAlloc";
        host_free(Handle) = c"hipHostFree" | c"cuMemFreeHost";
        host_register(Handle, usize, u32) = c"hipHostRegister" | c"cuMemHostRegister_v2";
        host_unregister(Handle) = c"hipHostUnregister" | c"cuMemHostUnregister";
        event_create(*mut Handle, u32) = c"hipEventCreateWithFlags" | c"cuEventCreate";
        event_record(Handle, Handle) = c"hipEventRecord" | c"cuEventRecord";
        event_query(Handle) = c"hipEventQuery" | c"cuEventQuery";
        event_synchronize(Handle) = c"hipEventSynchronize" | c"cuEventSynchronize";
        event_destroy(Handle) = c"hipEventDestroy" | c"cuEventDestroy_v2";
        stream_create(*mut Handle, u32) = c"hipStreamCreateWithFlags" | c"cuStreamCreate";
        stream_query(Handle) = c"hipStreamQuery" | c"cuStreamQuery";
        stream_synchronize(Handle) = c"hipStreamSynchronize" | c"cuStreamSynchronize";
        stream_destroy(Handle) = c"hipStreamDestroy" | c"cuStreamDestroy_v2";
        stream_wait_event(Handle, Handle, u32) = c"hipStreamWaitEvent" | c"cuStreamWaitEvent";
        stream_is_capturing(Handle, *mut i32) = c"hipStreamIsCapturing" | c"cuStreamIsCapturing";
        exchange_capture_mode(*mut i32) =
            c"hipThreadExchangeStreamCaptureMode" | c"cuThreadExchangeStreamCaptureMode";
    }
}

/// Which way a copy goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CopyKind {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
}

/// One GPU as its runtime names it.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub device: i32,
    /// CUDA's primary context. HIP has none.
    pub primary: usize,
}

/// What [`Dialect::leave`] must put back.
#[derive(Clone, Copy, Default)]
pub(super) struct Saved {
    /// The device that was current, if another had to be made so.
    pub switched_from: Option<i32>,
    /// Whether the caller had an error of its own waiting to be read.
    pub had_error: bool,
}

/// What differs between the vendors' runtimes.
pub(super) trait Dialect: Send + Sync {
    fn open(&self, ordinal: i32) -> Result<Context, Status>;
    /// Makes the GPU current on this thread.
    fn enter(&self, context: Context) -> Result<Saved, Status>;
    fn leave(&self, saved: Saved);
    /// # Safety
    /// The ranges and the stream must be valid until the copy has run.
    unsafe fn copy(
        &self,
        kind: CopyKind,
        to: Handle,
        from: Handle,
        len: usize,
        stream: Handle,
    ) -> Status;
    /// # Safety
    /// The range and the stream must be valid until the fill has run.
    unsafe fn fill(&self, to: Handle, byte: u8, len: usize, stream: Handle) -> Status;
    /// The code of this thread's last failure, where the runtime keeps one, and otherwise 0.
    fn last_error(&self) -> i32;
    /// Whether, in this version, asking about any event of a capturing stream ends the capture.
    fn captures_hide_events(&self, version: (i32, i32)) -> bool;
    /// A static C string, or null.
    fn error_name(&self, code: i32) -> *const c_char;
    /// Major and minor, from the runtime's one number.
    fn split_version(&self, version: i32) -> (i32, i32);
}

impl Status {
    pub(super) fn ok(self) -> Result<(), Self> {
        if self.code == 0 { Ok(()) } else { Err(self) }
    }
}

/// # Safety
/// `symbols` must give the functions of `vendor`, with their C signatures.
pub(super) unsafe fn load(vendor: Vendor, symbols: &Symbols) -> Result<(Api, Box<dyn Dialect>)> {
    // SAFETY: the caller's promise.
    unsafe {
        Ok(match vendor {
            Vendor::Amd => (Api::with_names(symbols, 0)?, super::hip::load(symbols)?),
            Vendor::Nvidia => (Api::with_names(symbols, 1)?, super::cuda::load(symbols)?),
        })
    }
}
