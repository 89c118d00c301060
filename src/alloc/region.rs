//! A range of memory, with whatever frees it.

use std::fmt;

use super::Memory;
use crate::device::Device;
use crate::error::{Error, Result};

/// One allocation. Dropping it drops its owner, which frees the memory.
pub struct Region {
    address: usize,
    len: usize,
    padding: usize,
    device: Device,
    memory: Memory,
    owner: Box<dyn Send + Sync>,
}

impl Region {
    /// Describes `len` bytes at `address`, which `owner` keeps alive.
    ///
    /// # Safety
    /// Until `owner` drops, the range must be valid, initialised memory of that device and kind.
    /// Nobody else may change it while the library uses it, nor read it while the library writes
    /// it, other than through GPU work noted with [`Span::use_on`](crate::Span::use_on).
    pub unsafe fn from_raw_parts(
        device: &Device,
        memory: Memory,
        address: *mut u8,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let address = address as usize;
        if address == 0 && len > 0 {
            return Err(Error::Invalid(format!("{len} bytes cannot lie at a null address")));
        }
        if address.checked_add(len).is_none() || len > isize::MAX as usize {
            return Err(Error::Invalid(format!(
                "{len} bytes at {address:#x} overflow the address space"
            )));
        }
        Ok(Self::new(device, memory, address, len, owner))
    }

    pub(super) fn new(
        device: &Device,
        memory: Memory,
        address: usize,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        // Even an empty slice needs an address that is not null.
        let address = if address == 0 { crate::PAGE } else { address };
        Self {
            address,
            len,
            padding: 0,
            device: device.clone(),
            memory: memory.on(device),
            owner: Box::new(owner),
        }
    }

    /// No bytes, and no allocation.
    pub(crate) fn empty(device: &Device, memory: Memory) -> Self {
        Self::new(device, memory, 0, 0, ())
    }

    /// Keeps the `len` bytes from the first page boundary on, and counts the rest as padding.
    pub(super) fn aligned(mut self, len: usize) -> Self {
        self.address = self.address.next_multiple_of(crate::PAGE);
        self.padding = self.len - len;
        self.len = len;
        self
    }

    /// Keeps the memory allocated for good.
    pub(crate) fn leak(&mut self) {
        std::mem::forget(std::mem::replace(&mut self.owner, Box::new(())));
    }

    /// The first byte. The CPU cannot follow the address of device memory.
    pub fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }

    /// The usable bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes allocated beyond [`len`](Self::len) in order to align the region.
    pub(crate) fn padding(&self) -> usize {
        self.padding
    }

    /// The device that the memory belongs to, or was pinned through.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The kind of memory.
    pub fn memory(&self) -> Memory {
        self.memory
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Region({} bytes of {:?} memory at {:#x} on {})",
            self.len, self.memory, self.address, self.device
        )
    }
}
