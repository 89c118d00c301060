//! A file that leases are read from and written to.

use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, slice};

use super::open_file::OpenFile;
use super::sys::Io;
use super::{Batch, OpenOptions, Outcome, Report, Route, Strided, Transfer};
use crate::alloc::Memory;
use crate::device::{Device, Stream};
use crate::error::{Direction, Error, Result};
use crate::pool::{Access, Lease, Span};

/// Below this, a host transfer is one buffered system call: planning would cost more than it
/// saves, and a run of such reads gets the kernel's readahead.
const SMALL: usize = 256 << 10;

/// An open file. Clones share the descriptor, and each has a position of its own.
///
/// A read or write moves exactly as many bytes as its lease has, or fails. It first waits for the
/// GPU work that is pending on the lease, and changes nothing outside its range.
///
/// ```
/// use gpu_lease::{Device, File, Pool};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("shard.bin");
/// std::fs::write(&path, b"0123456789")?;
/// let mut lease = Pool::new(&Device::auto()?)?.lease(4)?;
/// File::open(&path)?.read_into_at(&mut lease, 3)?;
/// assert_eq!(lease.to_vec()?, b"3456");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct File {
    pub(super) open: Arc<OpenFile>,
    position: u64,
}

impl File {
    pub(super) fn new(open: OpenFile) -> Self {
        Self { open: Arc::new(open), position: 0 }
    }

    /// Opens a file for reading.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::options().open(path)
    }

    /// Creates or empties a file, for writing and reading. To replace a file safely, use an
    /// [`AtomicFile`](super::AtomicFile).
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        Self::options().create(true).truncate(true).open(path)
    }

    /// Starts opening a file with other settings.
    pub fn options() -> OpenOptions {
        OpenOptions::default()
    }

    /// Fills `memory` with the next bytes. After an error the position is where it was.
    #[inline]
    pub fn read_into(&mut self, memory: &mut Span) -> Result<Report> {
        self.read_into_at(memory, self.position).inspect(|_| self.position += memory.len() as u64)
    }

    /// Fills `memory` with the bytes from `offset` on. They are then visible to every stream.
    #[inline]
    pub fn read_into_at(&self, memory: &mut Span, offset: u64) -> Result<Report> {
        // SAFETY: the memory is borrowed uniquely.
        unsafe { self.small(Direction::Read, memory, offset) }
            .unwrap_or_else(|| self.whole(memory, offset).read(&mut [memory]).into_result())
    }

    /// As [`read_into_at`](Self::read_into_at), but it returns once the last copy to the GPU is
    /// queued, and makes `stream` wait for the copies.
    pub fn read_into_on(&self, memory: &mut Span, offset: u64, stream: &Stream) -> Result<Report> {
        self.whole(memory, offset).read_on(&mut [memory], stream).into_result()
    }

    /// Starts a read in the background. The lease comes back with the result.
    pub fn read_async(&self, lease: Lease, offset: u64) -> Transfer<Lease, Result<Report>> {
        let batch = self.whole(&lease, offset);
        Transfer::start(batch, Direction::Read, lease, |lease| vec![lease], Outcome::into_result)
    }

    /// Writes `memory` at the position, and moves on. After an error the position is where it was.
    pub fn write_from(&mut self, memory: &Span) -> Result<Report> {
        self.write_from_at(memory, self.position).inspect(|_| self.position += memory.len() as u64)
    }

    /// Writes `memory` at `offset`. It is durable only after [`sync_all`](Self::sync_all).
    pub fn write_from_at(&self, memory: &Span, offset: u64) -> Result<Report> {
        // SAFETY: a write only reads the memory.
        unsafe { self.small(Direction::Write, memory, offset) }.unwrap_or_else(|| {
            self.whole(memory, offset).write(slice::from_ref(&memory)).into_result()
        })
    }

    /// Starts writing a lease or a view in the background. It comes back with the result.
    pub fn write_async<M: AsRef<Span> + Send + 'static>(
        &self,
        memory: M,
        offset: u64,
    ) -> Transfer<M, Result<Report>> {
        let batch = self.whole(memory.as_ref(), offset);
        Transfer::start(
            batch,
            Direction::Write,
            memory,
            |memory| vec![memory.as_ref()],
            Outcome::into_result,
        )
    }

    /// Fills ordinary host memory with the bytes from `offset` on.
    pub fn read_bytes_at(&self, bytes: &mut [u8], offset: u64) -> Result<Report> {
        // SAFETY: the lease ends within the borrow, and sees no GPU work.
        let mut lease = unsafe { borrowed(bytes.as_mut_ptr(), bytes.len()) }?;
        self.read_into_at(&mut lease, offset)
    }

    /// Writes ordinary host memory at `offset`.
    pub fn write_bytes_at(&self, bytes: &[u8], offset: u64) -> Result<Report> {
        // SAFETY: the lease ends within the borrow, and is only read.
        let lease = unsafe { borrowed(bytes.as_ptr().cast_mut(), bytes.len()) }?;
        self.write_from_at(&lease, offset)
    }

    fn whole(&self, memory: &Span, offset: u64) -> Batch {
        let mut batch = Batch::new();
        batch.push(self, Strided { offset, len: memory.len(), stride: 0, count: 1 }, 0, 0);
        batch
    }

    /// Does the transfer, if it is a small one on the host.
    ///
    /// # Safety
    /// For a read, the caller must have borrowed `memory` uniquely.
    #[inline]
    unsafe fn small(
        &self,
        direction: Direction,
        memory: &Span,
        offset: u64,
    ) -> Option<Result<Report>> {
        let io = Io { direction, offset, address: memory.as_ptr() as usize, len: memory.len() };
        if io.len >= SMALL || offset > i64::MAX as u64 / 2 || memory.is_on_gpu() {
            return None;
        }
        Some(memory.wait(direction.into()).and_then(|()| {
            // SAFETY: the memory is the host's, it is borrowed, and its GPU work has ended.
            unsafe { self.open.sys.all(io) }
                .map_err(|stop| self.open.transfer_error(direction, offset, io.len, stop))?;
            let mut report = Report::default();
            report.count(Route::Host, io.len);
            Ok(report)
        }))
    }

    /// The path that the file was opened by.
    pub fn path(&self) -> &Path {
        &self.open.path
    }

    /// The file's size now.
    pub fn len(&self) -> Result<u64> {
        self.explain("measure", self.open.sys.len())
    }

    /// Whether the file has no bytes.
    pub fn is_empty(&self) -> Result<bool> {
        self.len().map(|len| len == 0)
    }

    /// Cuts the file or extends it with zeros.
    pub fn set_len(&self, len: u64) -> Result<()> {
        self.explain("resize", rustix::fs::ftruncate(self, len))
    }

    /// Extends the file to at least `len` bytes, and takes their disk space now where the file
    /// system can, so that a full disk shows here.
    pub fn allocate(&self, len: u64) -> Result<()> {
        let allocated =
            len == 0 || self.explain("allocate space for", self.open.sys.allocate(0..len))?;
        if !allocated && self.len()? < len { self.set_len(len) } else { Ok(()) }
    }

    /// Makes all finished writes durable.
    pub fn sync_all(&self) -> Result<()> {
        self.explain("sync", self.open.sys.sync(self))
    }

    /// How much of the file is in the page cache. Linux says so from 6.5 on, and only of files
    /// that the user owns or may write.
    pub fn cached_bytes(&self) -> Result<u64> {
        Ok(self
            .explain("ask the page cache about", self.open.sys.cached_bytes(0, 0))?
            .min(self.len()?))
    }

    /// Drops the file's clean pages from the page cache. It needs no write access.
    pub fn evict(&self) -> Result<()> {
        self.explain("evict", self.open.sys.evict())
    }

    /// Whether uncached bytes can bypass the page cache, with `O_DIRECT`.
    pub fn can_bypass_cache(&self) -> bool {
        self.open.sys.direct().is_some()
    }

    fn explain<T>(&self, action: &'static str, result: rustix::io::Result<T>) -> Result<T> {
        result.map_err(|errno| Error::file(action, self.path(), errno))
    }
}

/// # Safety
/// The range must be host memory that stays borrowed for as long as the lease lives.
unsafe fn borrowed(address: *mut u8, len: usize) -> Result<Lease> {
    // SAFETY: the caller's promise.
    unsafe { Lease::from_raw_parts(&Device::host(), Memory::Host, address, len, ()) }
}

impl From<Direction> for Access {
    fn from(direction: Direction) -> Self {
        match direction {
            Direction::Read => Self::Write,
            Direction::Write => Self::Read,
        }
    }
}

impl Seek for File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.len()?.checked_add_signed(step),
        };
        self.position =
            position.ok_or_else(|| Error::Invalid(format!("{to:?} lies outside any file")))?;
        Ok(self.position)
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.open.sys.buffered.as_fd()
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File")
            .field("path", &self.path())
            .field("position", &self.position)
            .finish()
    }
}
