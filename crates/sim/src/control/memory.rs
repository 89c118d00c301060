//! Controls for memory, and stand-ins for a user's kernels.

use std::ffi::c_void;
use std::ptr;

use super::Sim;
use crate::live::Object;
use crate::machine::Driver;
use crate::runtime::error::{self, Result, ensure};
use crate::runtime::{Direction, Kind, Span};

/// An address, as a raw pointer or an integer. `u64` is CUDA's `CUdeviceptr`.
pub trait Address {
    /// The address as a number.
    fn address(self) -> usize;
}

impl<T> Address for *const T {
    fn address(self) -> usize {
        self as usize
    }
}

impl<T> Address for *mut T {
    fn address(self) -> usize {
        self as usize
    }
}

impl Address for usize {
    fn address(self) -> usize {
        self
    }
}

impl Address for u64 {
    fn address(self) -> usize {
        self as usize
    }
}

impl Driver<'_> {
    /// The controls are safe functions, so they take only memory that the machine knows to exist.
    fn known_span(&mut self, start: usize, len: usize) -> Result<Span> {
        let span = self.transfer_span(start, len)?;
        ensure(!span.pageable, error::INVALID_VALUE).map(|()| span)
    }
}

/// Memory. Addresses must lie in device or pinned memory.
impl Sim {
    /// Allocates zeroed device memory that the test owns. It need not be freed.
    #[track_caller]
    pub fn allocate(&self, gpu: usize, len: usize) -> *mut c_void {
        self.control(|driver| {
            let gpu = driver.ordinal(gpu as i32)?;
            let start = driver.allocate(gpu, len)?;
            driver.excuse(Object::Memory(start));
            Ok(start as *mut c_void)
        })
    }

    /// Frees device memory. Like the real call, it waits for every stream of that GPU.
    #[track_caller]
    pub fn free(&self, start: impl Address) {
        self.control(|driver| driver.release_memory(start.address(), Kind::Device));
    }

    /// Whether the address lies in live device or pinned memory.
    pub fn is_allocated(&self, address: impl Address) -> bool {
        self.lock().region_at(address.address()).is_some()
    }

    /// Queues a kernel that sets `len` bytes.
    #[track_caller]
    pub fn fill(&self, stream: *mut c_void, to: impl Address, len: usize, byte: u8) {
        self.control(|driver| driver.fill(to.address(), byte, len, stream as usize));
    }

    /// Queues a kernel that copies `len` bytes. It reads them when it runs.
    #[track_caller]
    pub fn copy(&self, stream: *mut c_void, to: impl Address, from: impl Address, len: usize) {
        let (to, from) = (to.address(), from.address());
        self.control(|driver| {
            driver.known_span(to, len)?;
            driver.known_span(from, len)?;
            driver.copy(to, from, len, Direction::Inferred, stream as usize)
        });
    }

    /// The bytes as they are now. Waits for nothing.
    #[track_caller]
    pub fn read(&self, from: impl Address, len: usize) -> Vec<u8> {
        let span = self.control(|driver| driver.known_span(from.address(), len));
        let mut bytes = vec![0; len];
        // SAFETY: a span's pointer is valid for its length, and the vector is new.
        unsafe { ptr::copy_nonoverlapping(span.as_ptr(), bytes.as_mut_ptr(), len) };
        bytes
    }

    /// Changes bytes at once. Waits for nothing.
    #[track_caller]
    pub fn write(&self, to: impl Address, bytes: &[u8]) {
        let span = self.control(|driver| driver.known_span(to.address(), bytes.len()));
        // SAFETY: a span's pointer is valid for its length, and `copy` allows an overlap.
        unsafe { ptr::copy(bytes.as_ptr(), span.as_ptr(), bytes.len()) };
    }
}
