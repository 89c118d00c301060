//! The loaded hipFile or cuFile library, and the meaning of its error codes.

use std::sync::atomic::AtomicU64;

use hipfile_sys::{Api, Status, Vendor, Version, code};
use once_cell::sync::OnceCell;

use crate::device::{Current, Device};
use crate::error::{Cause, Error, Result};
use crate::process::VendorCall;

pub(super) struct Library {
    pub api: Api,
    /// The library says that it needs no kernel module and no particular file system.
    pub standalone: bool,
    /// The one count that is kept for good: closing the driver to zero would drop every
    /// registration in the process, other libraries' too. A failed open is tried again.
    opened: OnceCell<()>,
    /// Bytes that could have gone the direct route while the driver was closed.
    pub passed_over: AtomicU64,
}

/// The version of the device's hipFile or cuFile. It does not open the driver.
pub fn version(device: &Device) -> Result<Version> {
    let library = Library::of(device)?;
    let current = device.enter()?;
    library.api.version().map_err(|status| library.error(&current, "GetVersion", status))
}

impl Library {
    /// Loads the library, and leaves its driver closed.
    pub fn of(device: &Device) -> Result<&Self> {
        let runtime = device
            .runtime()
            .ok_or_else(|| Error::Unsupported("the host has no direct route".into()))?;
        let load = || {
            let symbols = runtime.storage_symbols()?;
            // SAFETY: the symbols are the vendor's, and the runtime keeps them callable.
            let api = unsafe { Api::load(runtime.vendor(), &*symbols) }.map_err(|missing| {
                Error::LibraryUnusable {
                    library: runtime.vendor().prefix().into(),
                    reason: missing.to_string(),
                }
            })?;
            let standalone = symbols(c"gpu_lease_standalone").is_some();
            Ok(Self { api, standalone, opened: OnceCell::new(), passed_over: AtomicU64::new(0) })
        };
        runtime.storage_state::<Result<Self>>(load)?.as_ref().map_err(Error::clone)
    }

    /// The library with its driver open, and the device current.
    pub fn open(device: &Device) -> Result<(&Self, Current<'_>)> {
        let library = Self::of(device)?;
        let current = device.enter()?;
        let open = || {
            if library.api.vendor == Vendor::Nvidia
                && !library.standalone
                && std::fs::File::open("/proc/modules").is_err()
            {
                return Err(Error::Unsupported(
                    "cuFile would never finish opening, as /proc/modules cannot be read".into(),
                ));
            }
            // SAFETY: the call takes nothing.
            library.check(&current, "DriverOpen", unsafe { (library.api.driver_open)() })?;
            VendorCall::end_at_exit();
            Ok(())
        };
        library.opened.get_or_try_init(open)?;
        Ok((library, current))
    }

    pub fn is_open(&self) -> bool {
        self.opened.get().is_some()
    }

    /// `call` is the function's name without the vendor's prefix.
    pub fn check(&self, current: &Current<'_>, call: &str, status: Status) -> Result<()> {
        status.result().map_err(|status| self.error(current, call, status))
    }

    /// A function that old releases lack.
    pub fn require<F>(&self, call: &str, function: Option<F>) -> Result<F> {
        function.ok_or_else(|| {
            Error::Unsupported(format!("this library has no {}{call}", self.api.vendor.prefix()))
        })
    }

    /// Decodes what a blocking read or write returned, with the errno that it left.
    pub fn blocking_result(
        &self,
        current: &Current<'_>,
        call: &str,
        returned: isize,
        errno: i32,
    ) -> Result<usize, Cause> {
        let status = match (returned.saturating_neg() as i32, errno) {
            _ if returned >= 0 => return Ok(returned as usize),
            // cuFile leaves its own codes in errno too.
            (1, 1..) => return Err(self.cause(current, call, errno)),
            (code::GPU_DRIVER_ERROR, _) => {
                Status { err: code::GPU_DRIVER_ERROR, driver_err: current.last_error() }
            }
            // Up to 0.6, hipFile passes HIP's own codes on.
            (code @ ..code::BASE, _) if self.api.vendor == Vendor::Amd => Status::new(code),
            _ => return self.queued_result(current, call, returned),
        };
        Err(self.error(current, call, status).into())
    }

    /// Decodes the result slot of a read or write that ran on one of the library's threads.
    pub fn queued_result(
        &self,
        current: &Current<'_>,
        call: &str,
        result: isize,
    ) -> Result<usize, Cause> {
        match result {
            0.. => Ok(result as usize),
            // A system call failed, and its errno stayed on that thread.
            -1 => Err(Cause::Os(libc::EIO)),
            _ => Err(self.cause(current, call, result.saturating_neg() as i32)),
        }
    }

    fn cause(&self, current: &Current<'_>, call: &str, code: i32) -> Cause {
        if code < code::BASE {
            return Cause::Os(code);
        }
        self.error(current, call, Status::new(code)).into()
    }

    pub fn error(&self, current: &Current<'_>, call: &str, status: Status) -> Error {
        let name = match hipfile_sys::describe(self.api.vendor, status.err) {
            Some((name, _)) if status.err == code::GPU_DRIVER_ERROR && status.driver_err != 0 => {
                format!("{name}: {}", current.error_name(status.driver_err)).into()
            }
            Some((name, text)) => format!("{name}: {text}").into(),
            None => current.error_name(status.err),
        };
        Error::Driver {
            call: format!("{}{call}", self.api.vendor.prefix()).into(),
            code: status.err,
            name,
        }
    }
}
