//! The caller's own count on the storage driver.

use hipfile_sys::Properties;

use super::library::Library;
use crate::device::Device;
use crate::error::Result;

/// One count on the hipFile or cuFile driver, given back on drop.
///
/// The library keeps a count of its own for good, so closing never drops a registration.
#[derive(Debug)]
pub struct Driver {
    device: Device,
    open: bool,
}

impl Driver {
    /// Opens the driver. The first open of cuFile takes 0.2 to 2 s, and writes `cufile.log` into
    /// the working directory unless cuFile is configured otherwise.
    pub fn open(device: &Device) -> Result<Self> {
        let (library, current) = Library::open(device)?;
        // SAFETY: the call takes nothing.
        library.check(&current, "DriverOpen", unsafe { (library.api.driver_open)() })?;
        Ok(Self { device: device.clone(), open: true })
    }

    /// Gives the count back, and reports a failure that a drop would hide.
    pub fn close(mut self) -> Result<()> {
        self.release()
    }

    /// The process-wide count of opens, which includes the library's own.
    pub fn use_count(&self) -> Result<i64> {
        let (library, _current) = Library::open(&self.device)?;
        // SAFETY: the call takes nothing.
        Ok(unsafe { (library.api.use_count)() })
    }

    /// The driver's limits and flags. hipFile does not implement this, and gives code 5030.
    pub fn properties(&self) -> Result<Properties> {
        let (library, current) = Library::open(&self.device)?;
        library
            .api
            .properties()
            .map_err(|status| library.error(&current, "DriverGetProperties", status))
    }

    fn release(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.open) {
            return Ok(());
        }
        let (library, current) = Library::open(&self.device)?;
        // SAFETY: this gives back the count that `open` took.
        library.check(&current, "DriverClose", unsafe { (library.api.driver_close)() })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = self.release();
    }
}
