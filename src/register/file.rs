//! A file that is registered with the storage driver, and the vendors' blocking reads and writes.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::{fmt, fs, ptr};

use hipfile_sys::{Descriptor, FileHandle};
use rustix::fs::OFlags;

use super::Buffer;
use super::library::Library;
use crate::device::{Device, or_leak};
use crate::error::{Cause, Direction, Error, Result, TransferError};
use crate::process::VendorCall;

/// A file handle of hipFile or cuFile, for every GPU of one runtime. It keeps the file open.
pub struct RegisteredFile {
    pub(super) device: Device,
    pub(super) handle: usize,
    file: Box<dyn AsFd + Send + Sync>,
}

impl RegisteredFile {
    /// Registers `file`. Drivers open it a second time, so it costs one more descriptor.
    pub fn new(device: &Device, file: impl AsFd + Send + Sync + 'static) -> Result<Self> {
        if rustix::fs::fcntl_getfl(&file).is_ok_and(|flags| flags.contains(OFlags::APPEND)) {
            return Err(Error::Invalid("a file opened for appending ignores offsets".into()));
        }
        let (library, current) = Library::open(device)?;
        let mut descriptor = Descriptor::from_fd(file.as_fd().as_raw_fd());
        let mut handle: FileHandle = ptr::null_mut();
        // SAFETY: both pointers are valid, and the descriptor stays open until deregistration.
        let status = unsafe { (library.api.handle_register)(&mut handle, &mut descriptor) };
        library.check(&current, "HandleRegister", status)?;
        Ok(Self { device: device.clone(), handle: handle as usize, file: Box::new(file) })
    }

    /// One vendor call that reads from `offset` into `range` of the buffer. It returns the bytes
    /// moved, which may be fewer, and is ordered against no stream.
    pub fn read_at(&self, buffer: &mut Buffer, range: Range<usize>, offset: u64) -> Result<usize> {
        self.blocking(Direction::Read, buffer, range, offset)
    }

    /// The same for a write.
    pub fn write_at(&self, buffer: &Buffer, range: Range<usize>, offset: u64) -> Result<usize> {
        self.blocking(Direction::Write, buffer, range, offset)
    }

    fn blocking(
        &self,
        direction: Direction,
        buffer: &Buffer,
        range: Range<usize>,
        offset: u64,
    ) -> Result<usize> {
        self.admit(buffer, &range, offset)?;
        let len = range.len();
        // SAFETY: both callers have borrowed the buffer, the one that reads into it uniquely.
        unsafe { self.transfer(direction, buffer, range, offset) }
            .map_err(|cause| self.error(direction, offset, len, 0, cause))
    }

    /// Whether this handle is good for memory of `device`.
    fn serves(&self, device: &Device) -> bool {
        self.device.runtime() == device.runtime()
    }

    /// Checks what the vendors check loosely or not at all, and gives the offset as they take it.
    pub(super) fn admit(&self, buffer: &Buffer, range: &Range<usize>, offset: u64) -> Result<i64> {
        let region = buffer.region();
        if range.start > range.end || range.end > region.len() {
            return Err(Error::OutOfRange {
                start: range.start,
                end: range.end,
                len: region.len(),
            });
        }
        if !self.serves(region.device()) {
            return Err(Error::WrongDevice {
                memory: region.device().to_string(),
                used_on: self.device.to_string(),
            });
        }
        i64::try_from(offset)
            .map_err(|_| Error::Invalid(format!("offset {offset} is past the largest file")))
    }

    /// # Safety
    /// Nothing else may write `range` meanwhile, nor read it if this is a read.
    pub(crate) unsafe fn transfer(
        &self,
        direction: Direction,
        buffer: &Buffer,
        range: Range<usize>,
        offset: u64,
    ) -> Result<usize, Cause> {
        let offset = self.admit(buffer, &range, offset)?;
        if range.is_empty() {
            return Ok(0);
        }
        let (library, current) = Library::open(buffer.region().device())?;
        let (name, function) = match direction {
            Direction::Read => ("Read", library.api.read),
            Direction::Write => ("Write", library.api.write),
        };
        // The base goes with an offset: an interior pointer would count as unregistered.
        let (base, len) =
            (buffer.region().as_ptr().cast(), range.len().min(hipfile_sys::MAX_IO_SIZE));
        // SAFETY: the handle is live, the range lies in the buffer, and errno is this thread's.
        let (returned, errno) = unsafe {
            *libc::__errno_location() = 0;
            let returned =
                function(self.handle as FileHandle, base, len, offset, range.start as i64);
            (returned, *libc::__errno_location())
        };
        library.blocking_result(&current, name, returned, errno)
    }

    pub(super) fn error(
        &self,
        direction: Direction,
        offset: u64,
        len: usize,
        done: usize,
        cause: Cause,
    ) -> Error {
        let link = format!("/proc/self/fd/{}", self.file.as_fd().as_raw_fd());
        let path = fs::read_link(&link).unwrap_or_else(|_| link.into());
        Error::Transfer(Box::new(TransferError { direction, path, offset, len, done, cause }))
    }
}

impl Drop for RegisteredFile {
    fn drop(&mut self) {
        // No GPU is made current, which could fail: a handle that outlived its descriptor would
        // have the driver refuse every later file that gets the same number.
        let call =
            Library::of(&self.device).and_then(|library| Ok((library, VendorCall::begin()?)));
        if let Some((library, _call)) = or_leak("a file handle", call) {
            // SAFETY: the handle is ours, and `&mut self` shows that no I/O uses it.
            unsafe { (library.api.handle_deregister)(self.handle as FileHandle) };
        }
    }
}

impl fmt::Debug for RegisteredFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegisteredFile").field("device", &self.device).finish_non_exhaustive()
    }
}
