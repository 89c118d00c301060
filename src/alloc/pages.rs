//! Anonymous mappings on huge pages.

use std::ptr;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::error::{Error, Result};
use crate::{HUGE_PAGE, PAGE};

/// Zeroed host memory that starts on a huge page. Huge pages make first touches, pinning and
/// direct I/O several times cheaper.
pub(super) struct Pages {
    mapping: usize,
    mapped: usize,
    len: usize,
}

impl Pages {
    pub fn map(len: usize) -> Result<Self> {
        let refused = || Error::OutOfMemory { requested: len, source_name: "the system".into() };
        // The slack is address space alone: nothing ever touches it.
        let mapped = len.checked_add(HUGE_PAGE).ok_or_else(refused)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks a fresh range.
        let mapping =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), mapped, access, MapFlags::PRIVATE) };
        let pages = Self { mapping: mapping.map_err(|_| refused())? as usize, mapped, len };
        // SAFETY: the range lies in the mapping. The advice is a hint, so failure is harmless.
        let _ = unsafe { mm::madvise(pages.address() as _, len, Advice::LinuxHugepage) };
        Ok(pages)
    }

    pub fn address(&self) -> usize {
        self.mapping.next_multiple_of(HUGE_PAGE)
    }

    /// Leaves the pages out of forked children. Copy on write could otherwise move this process
    /// to new pages while a GPU keeps the old ones, and on AMD each fork would stall the GPU.
    pub fn keep_from_children(&self) {
        // SAFETY: the range lies in the mapping, and children are refused pinned memory.
        let _ = unsafe { mm::madvise(self.address() as _, self.len, Advice::LinuxDontFork) };
    }

    /// Faults every page in, on several threads. A GPU runtime would do it on one while pinning.
    pub fn touch(&mut self) {
        /// Less than this is not worth a thread.
        const SHARE: usize = 8 * HUGE_PAGE;
        let threads = (self.len / SHARE).clamp(1, crate::machine::cores());
        let share = self.len.div_ceil(threads).next_multiple_of(HUGE_PAGE).max(HUGE_PAGE);
        // SAFETY: the mapping is initialised, and `&mut self` makes the access unique.
        let bytes = unsafe { std::slice::from_raw_parts_mut(self.address() as *mut u8, self.len) };
        let touch = |part: &mut [u8]| {
            // SAFETY: the pointer comes from a live reference.
            part.iter_mut().step_by(PAGE).for_each(|byte| unsafe { ptr::write_volatile(byte, 0) });
        };
        std::thread::scope(|scope| {
            let mut parts = bytes.chunks_mut(share);
            let own = parts.next();
            for part in parts {
                // Without a thread, pinning faults that part in.
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || touch(part));
            }
            own.map(touch);
        });
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and its region is gone.
        let _ = unsafe { mm::munmap(self.mapping as _, self.mapped) };
    }
}
