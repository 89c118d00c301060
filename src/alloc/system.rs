//! The allocator that pools use unless given another.

use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use super::pages::Pages;
use super::{Allocator, Memory, Region};
use crate::PAGE;
use crate::device::api::{Function, Handle, OUT_OF_MEMORY, Status, invoke};
use crate::device::{Current, Device, or_leak};
use crate::error::{Error, Result};

/// Flags for the vendor's own pinned allocator. Both vendors give these values the same meaning.
pub mod pinned_flags {
    /// Pinned for every GPU. Always set, since a pinned lease may be used on any of them.
    pub const PORTABLE: u32 = 1;
    /// Mapped into the GPU's address space.
    pub const MAPPED: u32 = 2;
    /// Write-combined: faster to upload on some systems, and very slow for the CPU to read.
    pub const WRITE_COMBINED: u32 = 4;
}

/// Allocates device memory from the GPU runtime, and host and pinned memory on huge pages.
#[derive(Debug)]
pub struct SystemAllocator {
    device: Device,
    memory: Memory,
    flags: u32,
    /// Set once the runtime has returned an address that is not on a page boundary.
    must_pad: AtomicBool,
}

/// Gives an address back to the runtime, and then drops the pages behind it, if there are any.
struct Release {
    device: Device,
    function: Function<unsafe extern "C" fn(Handle) -> i32>,
    address: usize,
    pages: Option<Pages>,
}

impl SystemAllocator {
    /// An allocator of this kind of memory.
    pub fn new(device: &Device, memory: Memory) -> Self {
        let flags = pinned_flags::PORTABLE;
        Self {
            device: device.clone(),
            memory: memory.on(device),
            flags,
            must_pad: AtomicBool::new(false),
        }
    }

    /// An allocator of pinned memory with [`pinned_flags`], from the vendor's host allocator.
    pub fn pinned_with_flags(device: &Device, flags: u32) -> Self {
        Self { flags: flags | pinned_flags::PORTABLE, ..Self::new(device, Memory::Pinned) }
    }

    fn pin(&self, len: usize) -> Result<Region> {
        let mut pages = Pages::map(len)?;
        pages.keep_from_children();
        pages.touch();
        let (current, address) = (self.device.enter()?, pages.address());
        // SAFETY: the range is mapped, and stays so until it is unregistered.
        let status =
            unsafe { invoke!(current.api().host_register, address as Handle, len, self.flags) };
        self.check(&current, status, len)?;
        let function = current.api().host_unregister;
        let owner = Release { device: self.device.clone(), function, address, pages: Some(pages) };
        Ok(Region::new(&self.device, self.memory, address, len, owner))
    }

    fn ask_runtime(&self, len: usize) -> Result<Region> {
        let current = self.device.enter()?;
        let (api, mut address) = (current.api(), ptr::null_mut());
        // SAFETY: the out pointer is valid.
        let (status, function) = unsafe {
            match self.memory {
                Memory::Device => (invoke!(api.alloc, &mut address, len), api.free),
                _ => (invoke!(api.host_alloc, &mut address, len, self.flags), api.host_free),
            }
        };
        self.check(&current, status, len)?;
        let address = address as usize;
        let owner = Release { device: self.device.clone(), function, address, pages: None };
        Ok(Region::new(&self.device, self.memory, address, len, owner))
    }

    /// Neither runtime promises page alignment, though large allocations have it in practice.
    /// Padding each one would cost a whole 2 MiB GPU page, so that starts at the first miss.
    fn ask_runtime_aligned(&self, len: usize) -> Result<Region> {
        if !self.must_pad.load(Ordering::Relaxed) {
            let region = self.ask_runtime(len)?;
            if (region.as_ptr() as usize).is_multiple_of(PAGE) {
                return Ok(region);
            }
            self.must_pad.store(true, Ordering::Relaxed);
        }
        Ok(self.ask_runtime(len.saturating_add(PAGE))?.aligned(len))
    }

    fn check(&self, current: &Current<'_>, status: Status, requested: usize) -> Result<()> {
        if status.code == OUT_OF_MEMORY {
            let source_name = format!("{} on {}", status.call.to_string_lossy(), self.device);
            return Err(Error::OutOfMemory { requested, source_name });
        }
        current.check(status)
    }
}

// SAFETY: each region is a fresh allocation of the stated device and kind, on a page boundary.
unsafe impl Allocator for SystemAllocator {
    fn device(&self) -> &Device {
        &self.device
    }

    fn memory(&self) -> Memory {
        self.memory
    }

    fn allocate(&self, len: usize) -> Result<Region> {
        match self.memory {
            _ if len == 0 => Ok(Region::empty(&self.device, self.memory)),
            Memory::Host => Pages::map(len)
                .map(|pages| Region::new(&self.device, self.memory, pages.address(), len, pages)),
            Memory::Pinned if self.flags == pinned_flags::PORTABLE => self.pin(len),
            Memory::Pinned | Memory::Device => self.ask_runtime_aligned(len),
        }
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        let released = self.device.enter().and_then(|current| {
            // SAFETY: the address came from this runtime, and its region is gone.
            current.check(unsafe { invoke!(self.function, self.address as Handle) })
        });
        if or_leak("memory", released).is_none() {
            // The runtime still counts these pages as pinned, so their address must not be reused.
            std::mem::forget(self.pages.take());
        }
    }
}
