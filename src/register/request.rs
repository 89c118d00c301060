//! One read or write for the vendors' stream and batch calls.

use std::ops::Range;
use std::sync::Arc;

use super::{Buffer, RegisteredFile};
use crate::alloc::Memory;
use crate::device::Device;
use crate::error::{Cause, Direction, Error, Result};

/// A range of a buffer and the place in a file that it is read from or written to.
#[derive(Debug, Clone)]
pub struct Request {
    pub(super) direction: Direction,
    pub(super) file: Arc<RegisteredFile>,
    pub(super) buffer: usize,
    pub(super) range: Range<usize>,
    pub(super) offset: u64,
}

impl Request {
    /// Fills `range` of the first buffer with the file's bytes from `offset` on.
    pub fn read(file: &Arc<RegisteredFile>, range: Range<usize>, offset: u64) -> Self {
        Self { direction: Direction::Read, file: file.clone(), buffer: 0, range, offset }
    }

    /// Writes `range` of the first buffer at `offset`.
    pub fn write(file: &Arc<RegisteredFile>, range: Range<usize>, offset: u64) -> Self {
        Self { direction: Direction::Write, ..Self::read(file, range, offset) }
    }

    /// Uses the buffer with this index instead of the first.
    #[must_use]
    pub fn buffer(self, index: usize) -> Self {
        Self { buffer: index, ..self }
    }

    /// The request's buffer, if one vendor call on `device` can carry the request out.
    pub(super) fn admit<'a>(&self, buffers: &'a [Buffer], device: &Device) -> Result<&'a Buffer> {
        let buffer = buffers.get(self.buffer).ok_or_else(|| {
            Error::Invalid(format!(
                "the request names buffer {}, but there are {}",
                self.buffer,
                buffers.len()
            ))
        })?;
        self.file.admit(buffer, &self.range, self.offset)?;
        let home = buffer.region().device();
        let on_gpu = buffer.region().memory() == Memory::Device;
        if home.runtime() != device.runtime() || on_gpu && home != device {
            return Err(Error::WrongDevice {
                memory: home.to_string(),
                used_on: device.to_string(),
            });
        }
        if self.range.len() > hipfile_sys::MAX_IO_SIZE {
            return Err(Error::Invalid(format!(
                "one request moves at most {} bytes, not {}: split it",
                hipfile_sys::MAX_IO_SIZE,
                self.range.len()
            )));
        }
        Ok(buffer)
    }

    /// Whether running both at once would be a race on memory.
    pub(super) fn conflicts_with(&self, other: &Self) -> bool {
        self.buffer == other.buffer
            && self.range.start.max(other.range.start) < self.range.end.min(other.range.end)
            && [self.direction, other.direction].contains(&Direction::Read)
    }

    /// Turns the vendor's answer into the caller's, for whom a short count is a failure.
    pub(super) fn verdict(&self, moved: Result<usize, Cause>) -> Result<usize> {
        let len = self.range.len();
        let (done, cause) = match moved {
            Ok(moved) if moved >= len => return Ok(len),
            Ok(moved) if self.direction == Direction::Read => (moved, Cause::EndOfFile),
            Ok(moved) => (moved, Cause::Os(libc::ENOSPC)),
            Err(cause) => (0, cause),
        };
        Err(self.file.error(self.direction, self.offset, len, done, cause))
    }
}
