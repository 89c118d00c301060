//! Raw regions of device, pinned and host memory.
//!
//! ```
//! use gpu_lease::alloc::{Allocator, SystemAllocator};
//! use gpu_lease::{Device, Memory};
//!
//! let region = SystemAllocator::new(&Device::auto()?, Memory::Pinned).allocate(1 << 20)?;
//! assert_eq!(region.as_ptr() as usize % 4096, 0);
//! # Ok::<(), gpu_lease::Error>(())
//! ```

mod pages;
mod region;
mod system;

pub use region::Region;
pub use system::{SystemAllocator, pinned_flags};

use crate::device::Device;
use crate::error::Result;

/// A kind of memory. With no GPU there is only [`Host`](Self::Host): the others fall back to it,
/// and pools and leases say so.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Memory {
    /// The GPU's own memory, which the CPU cannot address.
    #[default]
    Device,
    /// Page-locked host memory, which every GPU of the runtime can copy at full speed.
    Pinned,
    /// Ordinary host memory.
    Host,
}

impl Memory {
    /// What a request for this kind gives on `device`.
    pub(crate) fn on(self, device: &Device) -> Self {
        if device.is_host() { Self::Host } else { self }
    }
}

/// Where a pool gets its segments.
///
/// # Safety
/// Each region must be of the device and kind that the allocator states, and must overlap no
/// other memory in use.
pub unsafe trait Allocator: Send + Sync + 'static {
    /// The device of every region.
    fn device(&self) -> &Device;

    /// The kind of every region.
    fn memory(&self) -> Memory;

    /// Allocates at least `len` bytes at a multiple of 4 KiB.
    ///
    /// Return [`Error::OutOfMemory`](crate::Error::OutOfMemory) to make the pool free its idle
    /// segments and ask again. No pool lock is held during the call.
    fn allocate(&self, len: usize) -> Result<Region>;
}
