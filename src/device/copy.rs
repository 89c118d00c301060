//! Queues copies and fills by raw address. The safe forms are on `Span`.

use super::Stream;
use super::api::{CopyKind, Handle, INVALID_VALUE};
use super::gpu::Current;
use crate::PAGE;
use crate::error::Result;

impl Stream {
    /// # Safety
    /// The stream must be a GPU's. Both ranges must be of the memory that `kind` says, and be
    /// left alone until the stream has passed this point, also after an error.
    pub(crate) unsafe fn copy(
        &self,
        kind: CopyKind,
        to: usize,
        from: usize,
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy_in_parts(&self.enter()?, kind, to, from, len) }
    }

    /// Runtimes refuse a copy whose host side spans two registrations, and other people's memory
    /// is often pinned in pieces. So a refused copy is halved, at a page boundary.
    unsafe fn copy_in_parts(
        &self,
        current: &Current<'_>,
        kind: CopyKind,
        to: usize,
        from: usize,
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let status = unsafe {
            current.dialect().copy(kind, to as Handle, from as Handle, len, self.as_raw())
        };
        let host = if kind == CopyKind::HostToDevice { from } else { to };
        let first = ((host + len / 2) / PAGE * PAGE).max(host / PAGE * PAGE + PAGE) - host;
        if status.code != INVALID_VALUE || kind == CopyKind::DeviceToDevice || first >= len {
            return current.check(status);
        }
        // SAFETY: the two parts make up the caller's ranges.
        unsafe {
            self.copy_in_parts(current, kind, to, from, first)?;
            self.copy_in_parts(current, kind, to + first, from + first, len - first)
        }
    }

    /// # Safety
    /// As for [`copy`](Self::copy), with one range of device memory.
    pub(crate) unsafe fn fill(&self, to: usize, byte: u8, len: usize) -> Result<()> {
        let current = self.enter()?;
        // SAFETY: the caller's promise.
        current.check(unsafe { current.dialect().fill(to as Handle, byte, len, self.as_raw()) })
    }

    /// An event for all the work queued so far, which cannot fail to be made.
    pub(crate) fn cover(&self) -> super::Event {
        self.timeline().map_or(super::Event::DONE, super::Event::cover)
    }

    /// Waits for the queued work, in two ways. After an error nobody can tell when it ends.
    pub(crate) fn drain(&self) -> Result<()> {
        self.synchronize().or_else(|error| self.cover().synchronize().map_err(|_| error))
    }

    fn enter(&self) -> Result<Current<'_>> {
        self.timeline().expect("host streams queue nothing").gpu.enter()
    }
}
