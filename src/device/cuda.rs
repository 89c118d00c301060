//! What is particular to NVIDIA's CUDA driver.

use std::ffi::c_char;
use std::path::PathBuf;
use std::ptr;

use super::api::{Context, CopyKind, Dialect, Handle, Saved, Status, functions, invoke};
use super::library::{Search, Symbols, roots};
use crate::error::Result;

pub(super) const RUNTIME: Search =
    Search { variable: "GPU_LEASE_CUDA_LIBRARY", names: &["libcuda.so.1"], folders };

pub(super) const STORAGE: Search =
    Search { variable: "GPU_LEASE_CUFILE_LIBRARY", names: &["libcufile.so.0"], folders };

fn folders() -> Vec<PathBuf> {
    roots(&["CUDA_HOME", "CUDA_PATH"])
        .chain(["/usr/local/cuda".into(), "/usr/local/nvidia".into()])
        .map(|root| root.join("lib64"))
        .chain(["/usr/lib/wsl/lib".into()])
        .collect()
}

functions! {
    Cuda {
        get_device(*mut i32, i32) = c"cuDeviceGet";
        retain_primary(*mut Handle, i32) = c"cuDevicePrimaryCtxRetain";
        current(*mut Handle) = c"cuCtxGetCurrent";
        push(Handle) = c"cuCtxPushCurrent_v2";
        pop(*mut Handle) = c"cuCtxPopCurrent_v2";
        upload(Handle, Handle, usize, Handle) = c"cuMemcpyHtoDAsync_v2";
        download(Handle, Handle, usize, Handle) = c"cuMemcpyDtoHAsync_v2";
        copy(Handle, Handle, usize, Handle) = c"cuMemcpyDtoDAsync_v2";
        fill(Handle, u8, usize, Handle) = c"cuMemsetD8Async";
        error_name(i32, *mut *const c_char) = c"cuGetErrorName";
    }
}

/// # Safety
/// `symbols` must give the CUDA driver's functions.
pub(super) unsafe fn load(symbols: &Symbols) -> Result<Box<dyn Dialect>> {
    // SAFETY: the caller's promise.
    Ok(Box::new(unsafe { Cuda::with_names(symbols, 0) }?))
}

impl Dialect for Cuda {
    /// The primary context is the one that frameworks share. It is never released, because the
    /// last release resets the GPU under anyone who holds a pointer.
    fn open(&self, ordinal: i32) -> Result<Context, Status> {
        let (mut device, mut primary) = (0, ptr::null_mut());
        // SAFETY: both out pointers are valid.
        unsafe {
            invoke!(self.get_device, &mut device, ordinal).ok()?;
            invoke!(self.retain_primary, &mut primary, device).ok()?;
        }
        Ok(Context { device, primary: primary as usize })
    }

    fn enter(&self, context: Context) -> Result<Saved, Status> {
        let mut current = ptr::null_mut();
        // SAFETY: the out pointer is valid, and the context is retained for good.
        unsafe {
            invoke!(self.current, &mut current).ok()?;
            if current as usize == context.primary {
                return Ok(Saved::default());
            }
            invoke!(self.push, context.primary as Handle).ok()?;
        }
        // The driver's own stack remembers which context was current.
        Ok(Saved { switched_from: Some(0), had_error: false })
    }

    fn leave(&self, saved: Saved) {
        if saved.switched_from.is_some() {
            // SAFETY: the out pointer is valid, and `enter` pushed what this pops.
            let _ = unsafe { invoke!(self.pop, &mut ptr::null_mut()) };
        }
    }

    unsafe fn copy(
        &self,
        kind: CopyKind,
        to: Handle,
        from: Handle,
        len: usize,
        stream: Handle,
    ) -> Status {
        let function = match kind {
            CopyKind::HostToDevice => self.upload,
            CopyKind::DeviceToHost => self.download,
            CopyKind::DeviceToDevice => self.copy,
        };
        // SAFETY: the caller's promise.
        unsafe { invoke!(function, to, from, len, stream) }
    }

    unsafe fn fill(&self, to: Handle, byte: u8, len: usize, stream: Handle) -> Status {
        // SAFETY: the caller's promise.
        unsafe { invoke!(self.fill, to, byte, len, stream) }
    }

    fn last_error(&self) -> i32 {
        0
    }

    fn captures_hide_events(&self, _: (i32, i32)) -> bool {
        false
    }

    fn error_name(&self, code: i32) -> *const c_char {
        let mut name = ptr::null();
        // SAFETY: the out pointer is valid. An unknown code leaves it null.
        let _ = unsafe { invoke!(self.error_name, code, &mut name) };
        name
    }

    fn split_version(&self, version: i32) -> (i32, i32) {
        (version / 1000, version % 1000 / 10)
    }
}
