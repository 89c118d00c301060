//! The pages behind simulated memory.

use std::ops::Range;
use std::ptr;

use rustix::mm::{self, MapFlags, MsyncFlags, ProtFlags};

use super::error::{self, Result};

/// Zeroed pages that cost nothing until they are written.
pub(crate) struct Mapping {
    pub address: usize,
    len: usize,
}

impl Mapping {
    pub fn new(len: usize) -> Result<Self> {
        let (protection, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let pages = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, protection, flags) };
        Ok(Self { address: pages.map_err(|_| error::OUT_OF_MEMORY)? as usize, len })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are ours, and every transfer that uses them holds a reference to this mapping.
        _ = unsafe { mm::munmap(self.address as *mut _, self.len) };
    }
}

/// Whether the process has every page of `range`.
pub(super) fn is_mapped(range: &Range<usize>) -> bool {
    // SAFETY: `sysconf` only reads a constant.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let start = range.start - range.start % page;
    // SAFETY: on Linux an asynchronous sync only checks the range.
    unsafe {
        mm::msync(start as *mut _, range.end - start, MsyncFlags::ASYNC)
            != Err(rustix::io::Errno::NOMEM)
    }
}
