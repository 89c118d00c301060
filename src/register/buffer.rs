//! Memory that is registered with the storage driver, or can be.

use std::io;
use std::sync::OnceLock;

use super::library::Library;
use crate::alloc::Region;
use crate::device::or_leak;
use crate::error::{Error, Result};

/// A region with its registration. Dropping it deregisters, and then frees.
///
/// For memory that someone else owns, make the region with [`Region::from_raw_parts`]. The
/// buffer is then the scope of the registration, and frees nothing.
#[derive(Debug)]
pub struct Buffer {
    region: Region,
    /// Whether registering succeeded. Empty until it has been tried.
    registered: OnceLock<bool>,
}

/// A failed [`Buffer::register`], which hands the memory back. `?` turns it into its error.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Refused {
    /// The memory, not registered. [`Buffer::unregistered`] still takes it.
    pub region: Region,
    /// Why it was refused.
    pub error: Error,
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        refused.error
    }
}

impl From<Refused> for io::Error {
    fn from(refused: Refused) -> Self {
        refused.error.into()
    }
}

impl Buffer {
    /// Registers the region, passing `flags` to the vendor. hipFile refuses host memory.
    pub fn register(region: Region, flags: i32) -> Result<Self, Refused> {
        match register(&region, flags) {
            Ok(()) => Ok(Self { region, registered: true.into() }),
            Err(error) => Err(Refused { region, error }),
        }
    }

    /// A buffer that [`try_register`](Self::try_register) may register later.
    pub(crate) fn lazy(region: Region) -> Self {
        Self { region, registered: OnceLock::new() }
    }

    /// A buffer that is never registered. The vendors read and write such memory too.
    pub fn unregistered(region: Region) -> Self {
        Self { region, registered: false.into() }
    }

    /// Registers the buffer unless that has been tried. A failure costs only speed.
    pub(crate) fn try_register(&self) {
        self.registered.get_or_init(|| {
            let result = register(&self.region, 0);
            result
                .inspect_err(
                    |error| tracing::warn!(%error, region = ?self.region, "stays unregistered"),
                )
                .is_ok()
        });
    }

    /// `None` until registering has been tried.
    pub(crate) fn registration(&self) -> Option<bool> {
        self.registered.get().copied()
    }

    /// Whether the driver knows this buffer.
    pub fn is_registered(&self) -> bool {
        self.registration() == Some(true)
    }

    /// The memory.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Deregisters, and hands the region back. If that fails the driver may still use the memory,
    /// so it is never freed.
    pub fn deregister(mut self) -> Result<Region> {
        self.release()?;
        let nothing = Region::empty(self.region.device(), self.region.memory());
        Ok(std::mem::replace(&mut self.region, nothing))
    }

    fn release(&mut self) -> Result<()> {
        if self.registered.take() != Some(true) {
            return Ok(());
        }
        let released = Library::open(self.region.device()).and_then(|(library, current)| {
            // SAFETY: this address was registered, and `&mut self` shows that no I/O uses it.
            let status = unsafe { (library.api.buf_deregister)(self.region.as_ptr().cast()) };
            library.check(&current, "BufDeregister", status)
        });
        released.inspect_err(|_| self.region.leak())
    }
}

fn register(region: &Region, flags: i32) -> Result<()> {
    if region.is_empty() {
        return Err(Error::Invalid("an empty region cannot be registered".into()));
    }
    let (library, current) = Library::open(region.device())?;
    // SAFETY: the region is valid, and its buffer deregisters before freeing it.
    let status = unsafe { (library.api.buf_register)(region.as_ptr().cast(), region.len(), flags) };
    library.check(&current, "BufRegister", status)
}

impl Drop for Buffer {
    fn drop(&mut self) {
        or_leak("registered memory", self.release());
    }
}
