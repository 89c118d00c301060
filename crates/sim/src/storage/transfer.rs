//! One read or write between a file and memory, however it was submitted.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::{io, slice};

use hipfile_sys::{MAX_IO_SIZE, code};

use super::registry::File;
use crate::fault::Effect;
use crate::machine::Driver;
use crate::runtime::Span;
use crate::runtime::error::ensure;
use crate::{Call, HipFile};

/// Totals of the storage library's successful reads and writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Bytes moved from files to memory.
    pub bytes_read: usize,
    /// Bytes moved from memory to files.
    pub bytes_written: usize,
    /// Transfers whose address, file offset or size was no multiple of 4 KiB: a vendor would use its fallback.
    pub unaligned: usize,
    /// Transfers whose base was not a registered one.
    pub unregistered: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    Read,
    Write,
}

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub operation: Operation,
    pub file: usize,
    pub base: usize,
    pub size: usize,
    pub file_offset: i64,
    pub buffer_offset: i64,
}

#[derive(Clone, Copy)]
pub(crate) enum Failure {
    /// The storage library's or the runtime's.
    Code(i32),
    Errno(i32),
}

impl From<i32> for Failure {
    fn from(code: i32) -> Self {
        Self::Code(code)
    }
}

impl Failure {
    /// For a submission, whose status has no room for an errno.
    pub(super) fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Errno(_) => code::INVALID_VALUE,
        }
    }
}

/// A valid request, which keeps its file and buffer in use.
pub(super) struct Transfer {
    operation: Operation,
    file: Arc<File>,
    registration: Option<Arc<usize>>,
    file_offset: u64,
    pub memory: Span,
}

impl Transfer {
    /// Stops early at the end of the file.
    fn move_bytes(&self, limit: usize) -> io::Result<usize> {
        let len = self.memory.range.len().min(limit);
        let mut done = 0;
        while done < len {
            let (file, offset) = (&self.file.buffered, self.file_offset + done as u64);
            // SAFETY: a span's pointer is valid for its length, and only the kernel looks at the bytes.
            let moved = unsafe {
                let rest = self.memory.as_ptr().add(done);
                match self.operation {
                    Operation::Read => {
                        file.read_at(slice::from_raw_parts_mut(rest, len - done), offset)
                    }
                    Operation::Write => {
                        file.write_at(slice::from_raw_parts(rest, len - done), offset)
                    }
                }
            };
            match moved? {
                0 => break,
                moved => done += moved,
            }
        }
        Ok(done)
    }
}

impl Driver<'_> {
    /// The blocking call, with its result and the errno that it sets, if any.
    pub(crate) fn transfer_now(&mut self, request: Request) -> (isize, Option<i32>) {
        let effect = self.begin_transfer(request.operation);
        let result =
            self.prepare(request).and_then(|transfer| self.run_transfer(&transfer, effect, false));
        let config = self.config();
        match result {
            Ok(bytes) => (bytes as isize, None),
            Err(Failure::Errno(errno)) => (-1, Some(errno)),
            // cuFile puts these in errno, whatever its header says.
            Err(Failure::Code(
                code @ (code::INVALID_MAPPING_RANGE
                | code::INVALID_VALUE
                | code::INVALID_FILE_OPEN_FLAG),
            )) if !config.is_amd() => (-1, Some(code)),
            Err(Failure::Code(code)) if code < code::BASE => {
                self.note_error(code);
                let reported =
                    if config.is_hipfile(HipFile::V0_4) { code } else { code::GPU_DRIVER_ERROR };
                (-reported as isize, None)
            }
            Err(Failure::Code(code)) => (-code as isize, None),
        }
    }

    /// Counts a transfer and draws its fault.
    fn begin_transfer(&mut self, operation: Operation) -> Option<Effect> {
        self.begin(if operation == Operation::Read { Call::Read } else { Call::Write })
    }

    pub(super) fn prepare(&mut self, request: Request) -> Result<Transfer, Failure> {
        let is_amd = self.config().is_amd();
        if self.storage.use_count == 0 {
            return Err(Failure::Errno(libc::EINVAL));
        }
        let file = self.file(request.file)?;
        let (Ok(file_offset), Ok(offset)) =
            (u64::try_from(request.file_offset), usize::try_from(request.buffer_offset))
        else {
            return Err(if is_amd {
                Failure::Errno(libc::EINVAL)
            } else {
                Failure::Code(code::INVALID_VALUE)
            });
        };
        ensure(
            is_amd || file.writable || request.operation == Operation::Read,
            code::INVALID_FILE_OPEN_FLAG,
        )?;

        // Any other pointer counts as unregistered, even one inside a registered buffer.
        let registration = self.storage.buffers.get(&request.base).cloned();
        if let Some(&len) = registration.as_deref() {
            let fits = offset < len && request.size <= len - offset;
            ensure(fits, if is_amd { code::INVALID_VALUE } else { code::INVALID_MAPPING_RANGE })?;
        }
        let start = request.base.checked_add(offset).ok_or(code::INVALID_VALUE)?;
        let memory = self.transfer_span(start, request.size).map_err(|_| code::INVALID_VALUE)?;
        self.accept_memory(&memory)?;
        ensure(
            !is_amd || memory.gpu.is_some() || registration.is_some(),
            code::GPU_MEMORY_TYPE_INVALID,
        )?;
        Ok(Transfer { operation: request.operation, file, registration, file_offset, memory })
    }

    fn run_transfer(
        &mut self,
        transfer: &Transfer,
        effect: Option<Effect>,
        stream_ordered: bool,
    ) -> Result<usize, Failure> {
        let access = transfer.memory.access("file I/O", transfer.operation == Operation::Read);
        if !stream_ordered {
            self.check_against_queues(&access);
        }
        let bytes = self.claiming(&[access], |driver| {
            let mut limit = MAX_IO_SIZE;
            match effect {
                Some(Effect::Fail) => return Err(Failure::Errno(libc::EIO)),
                Some(Effect::Errno(errno)) => return Err(Failure::Errno(errno)),
                Some(Effect::Code(code)) => return Err(Failure::Code(code)),
                Some(Effect::Short(bytes)) => limit = limit.min(bytes),
                Some(Effect::Stall) => driver.stall(),
                None => {}
            }
            let moved = driver.unlocked(|| transfer.move_bytes(limit));
            moved.map_err(|error| Failure::Errno(error.raw_os_error().unwrap_or(libc::EIO)))
        })?;
        self.account(transfer, bytes);
        Ok(bytes)
    }

    fn account(&mut self, transfer: &Transfer, bytes: usize) {
        let range = &transfer.memory.range;
        let aligned =
            (range.start | range.len() | transfer.file_offset as usize).is_multiple_of(4096);
        let traffic = &mut self.storage.traffic;
        traffic.unaligned += usize::from(!aligned);
        traffic.unregistered += usize::from(transfer.registration.is_none());
        match transfer.operation {
            Operation::Read => traffic.bytes_read += bytes,
            Operation::Write => traffic.bytes_written += bytes,
        }
        if let Some(stats) =
            transfer.memory.gpu.and_then(|gpu| self.storage.stats.per_gpu.get_mut(gpu))
        {
            *match (transfer.operation, aligned) {
                (Operation::Read, true) => &mut stats.n_nvfs_reads,
                (Operation::Read, false) => &mut stats.n_posix_reads,
                (Operation::Write, true) => &mut stats.n_nvfs_writes,
                (Operation::Write, false) => &mut stats.n_posix_writes,
            } += 1;
        }
    }

    /// Runs a transfer for a stream or a batch, on their thread.
    pub(super) fn run_queued(
        &mut self,
        transfer: &Transfer,
        stream_ordered: bool,
    ) -> Result<usize, Failure> {
        let effect = self.begin_transfer(transfer.operation);
        let result = self.run_transfer(transfer, effect, stream_ordered);
        self.call = None;
        result.map_err(|failure| match failure {
            Failure::Code(code) if code < code::BASE => Failure::Code(code::GPU_DRIVER_ERROR),
            other => other,
        })
    }
}
