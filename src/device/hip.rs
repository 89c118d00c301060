//! What is particular to AMD's HIP runtime.

use std::ffi::c_char;
use std::path::PathBuf;

use super::api::{Context, CopyKind, Dialect, Function, Handle, Saved, Status, functions, invoke};
use super::library::{Search, Symbols, roots};
use crate::error::{Error, Result};

const HOST_TO_DEVICE: i32 = 1;
const DEVICE_TO_HOST: i32 = 2;
const DEVICE_TO_DEVICE: i32 = 3;

pub(super) const RUNTIME: Search = Search {
    variable: "GPU_LEASE_HIP_LIBRARY",
    names: &[
        "libamdhip64.so.7",
        "libamdhip64.so.8",
        "libamdhip64.so.6",
        "libamdhip64.so.5",
        "libamdhip64.so",
    ],
    folders,
};

pub(super) const STORAGE: Search = Search {
    variable: "GPU_LEASE_HIPFILE_LIBRARY",
    names: &["libhipfile.so.0", "libhipfile.so"],
    folders,
};

fn folders() -> Vec<PathBuf> {
    // From ROCm 7.14 on, each release has a folder of its own. The latest install comes first.
    let mut releases: Vec<_> =
        std::fs::read_dir("/opt/rocm").into_iter().flatten().flatten().collect();
    releases.retain(|entry| entry.file_name().as_encoded_bytes().starts_with(b"core"));
    releases.sort_by_cached_key(|entry| entry.metadata().and_then(|about| about.modified()).ok());
    roots(&["ROCM_PATH", "HIP_PATH"])
        .chain(["/opt/rocm".into()])
        .chain(releases.iter().rev().map(|entry| entry.path()))
        .chain(["/opt/hipfile".into()])
        .map(|root| root.join("lib"))
        .collect()
}

/// hipFile is linked against HIP, and a second copy of HIP would not know our pointers.
pub(super) fn load_storage(runtime: &Symbols, major: i32) -> Result<Symbols> {
    if major < 7 && STORAGE.named()?.is_none() {
        return Err(Error::Unsupported(format!(
            "HIP {major} is too old for hipFile: install ROCm 7.14 or later"
        )));
    }
    let storage = STORAGE.load()?;
    // A look-up in a library searches what it is linked against too.
    if storage(c"hipInit").is_some_and(|theirs| Some(theirs) != runtime(c"hipInit")) {
        return Err(Error::LibraryUnusable {
            library: "hipFile".into(),
            reason: "it is linked against another HIP runtime than the one in use".into(),
        });
    }
    Ok(storage)
}

functions! {
    Functions {
        get_device(*mut i32) = c"hipGetDevice";
        set_device(i32) = c"hipSetDevice";
        peek_error() = c"hipPeekAtLastError";
        take_error() = c"hipGetLastError";
        copy(Handle, Handle, usize, i32, Handle) = c"hipMemcpyAsync";
        fill(Handle, i32, usize, Handle) = c"hipMemsetAsync";
    }
}

struct Hip {
    api: Functions,
    error_name: Function<unsafe extern "C" fn(i32) -> *const c_char>,
}

/// # Safety
/// `symbols` must give HIP's functions.
pub(super) unsafe fn load(symbols: &Symbols) -> Result<Box<dyn Dialect>> {
    // SAFETY: the caller's promise, and the type restates the header.
    unsafe {
        let error_name = Function::load(symbols, c"hipGetErrorName")?;
        Ok(Box::new(Hip { api: Functions::with_names(symbols, 0)?, error_name }))
    }
}

impl Dialect for Hip {
    fn open(&self, ordinal: i32) -> Result<Context, Status> {
        Ok(Context { device: ordinal, primary: 0 })
    }

    fn enter(&self, context: Context) -> Result<Saved, Status> {
        let mut current = 0;
        // SAFETY: these calls take plain values and one valid out pointer.
        unsafe {
            let saved =
                Saved { switched_from: None, had_error: invoke!(self.api.peek_error).code != 0 };
            let give_up = |_: &Status| self.leave(saved);
            invoke!(self.api.get_device, &mut current).ok().inspect_err(give_up)?;
            if current == context.device {
                return Ok(saved);
            }
            invoke!(self.api.set_device, context.device).ok().inspect_err(give_up)?;
            Ok(Saved { switched_from: Some(current), ..saved })
        }
    }

    fn leave(&self, saved: Saved) {
        // SAFETY: these calls take plain values.
        unsafe {
            if let Some(device) = saved.switched_from {
                let _ = invoke!(self.api.set_device, device);
            }
            // From HIP 7 a failure stays until it is read, and would surface in the caller's
            // next check. An error of the caller's own is not ours to clear.
            if !saved.had_error {
                let _ = invoke!(self.api.take_error);
            }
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
        let kind = match kind {
            CopyKind::HostToDevice => HOST_TO_DEVICE,
            CopyKind::DeviceToHost => DEVICE_TO_HOST,
            CopyKind::DeviceToDevice => DEVICE_TO_DEVICE,
        };
        // SAFETY: the caller's promise.
        unsafe { invoke!(self.api.copy, to, from, len, kind, stream) }
    }

    unsafe fn fill(&self, to: Handle, byte: u8, len: usize, stream: Handle) -> Status {
        // SAFETY: the caller's promise.
        unsafe { invoke!(self.api.fill, to, byte.into(), len, stream) }
    }

    fn last_error(&self) -> i32 {
        // SAFETY: the call takes nothing.
        unsafe { invoke!(self.api.peek_error) }.code
    }

    /// Relaxed mode does not help. The fix came in a patch release of 7.2.
    fn captures_hide_events(&self, version: (i32, i32)) -> bool {
        version < (7, 3)
    }

    fn error_name(&self, code: i32) -> *const c_char {
        // SAFETY: any code may be asked for.
        unsafe { (self.error_name.call)(code) }
    }

    fn split_version(&self, version: i32) -> (i32, i32) {
        (version / 10_000_000, version / 100_000 % 100)
    }
}
