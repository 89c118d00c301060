//! The system calls on one file. Each passes the fault hooks first.

use std::hash::{BuildHasher, RandomState};
use std::io::IoSliceMut;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use once_cell::race::OnceBox;
use rustix::fs::{self, Advice, FallocateFlags, Mode, OFlags, SeekFrom};
use rustix::io::{Errno, ReadWriteFlags, retry_on_intr};

use super::faults::{Call, Hooks};
use crate::PAGE;
use crate::error::{Cause, Direction};

/// One read or write.
#[derive(Debug, Clone, Copy)]
pub(super) struct Io {
    pub direction: Direction,
    pub offset: u64,
    pub address: usize,
    pub len: usize,
}

impl Io {
    pub fn skip(self, bytes: usize) -> Self {
        Self {
            offset: self.offset + bytes as u64,
            address: self.address + bytes,
            len: self.len - bytes,
            ..self
        }
    }

    pub fn is_page_aligned(&self) -> bool {
        (self.offset as usize | self.address | self.len).is_multiple_of(PAGE)
    }
}

/// How far a read or write got before it failed.
#[derive(Debug, Clone)]
pub(super) struct Stop {
    pub done: usize,
    pub cause: Cause,
}

/// An open file, and its twin with `O_DIRECT` once that is needed.
pub(super) struct Descriptors {
    pub buffered: Arc<OwnedFd>,
    direct: OnceBox<Option<OwnedFd>>,
    direct_refused: AtomicBool,
    cachestat_refused: AtomicBool,
    pub hooks: Hooks,
}

impl Descriptors {
    pub fn open(
        hooks: Hooks,
        folder: BorrowedFd<'_>,
        path: &Path,
        flags: OFlags,
        mode: Mode,
    ) -> Result<Self, Errno> {
        hooks.permit(Call::Open)?;
        // Without NONBLOCK, opening a named pipe would wait for its other end.
        let file = retry_on_intr(|| {
            fs::openat(folder, path, flags | OFlags::CLOEXEC | OFlags::NONBLOCK, mode)
        })?;
        fs::fcntl_setfl(&file, OFlags::empty())?;
        let (direct, direct_refused, cachestat_refused) = Default::default();
        Ok(Self { buffered: Arc::new(file), direct, direct_refused, cachestat_refused, hooks })
    }

    /// The name that reaches this very file, whatever has happened to its path.
    pub fn link(&self) -> String {
        format!("/proc/self/fd/{}", self.buffered.as_raw_fd())
    }

    /// The descriptor with `O_DIRECT`, where the file system has that.
    pub fn direct(&self) -> Option<BorrowedFd<'_>> {
        const TMPFS: u32 = 0x0102_1994;
        if self.direct_refused.load(Ordering::Relaxed) {
            return None;
        }
        let open = || {
            self.hooks.permit(Call::OpenDirect)?;
            // tmpfs takes the flag, but has no disk to go to.
            if fs::fstatfs(&self.buffered)?.f_type as u32 == TMPFS {
                return Err(Errno::INVAL);
            }
            let access = fs::fcntl_getfl(&self.buffered)? & OFlags::RWMODE;
            fs::open(self.link(), access | OFlags::DIRECT | OFlags::CLOEXEC, Mode::empty())
        };
        let opened = self.direct.get_or_try_init(|| match open() {
            // Running out of descriptors says nothing about the next time.
            Err(passing @ (Errno::MFILE | Errno::NFILE | Errno::INTR)) => Err(passing),
            settled => Ok(Box::new(settled.ok())),
        });
        opened.ok()?.as_ref().map(OwnedFd::as_fd)
    }

    pub fn refuse_direct(&self) {
        self.direct_refused.store(true, Ordering::Relaxed);
    }

    /// Passes the hooks, which may shorten `io`.
    #[inline]
    pub fn permit(&self, io: Io, direct: bool) -> Result<Io, Errno> {
        let call = if io.direction == Direction::Read {
            Call::Read { direct }
        } else {
            Call::Write { direct }
        };
        Ok(Io { len: io.len.min(self.hooks.permit(call)?), ..io })
    }

    /// One `pread` or `pwrite`, on the `direct` descriptor if one is given.
    ///
    /// # Safety
    /// The range must be initialised host memory that nothing else writes meanwhile, nor reads
    /// if this is a read.
    #[inline]
    pub unsafe fn once(&self, io: Io, direct: Option<BorrowedFd<'_>>) -> Result<usize, Errno> {
        let Io { direction, offset, address, len } = self.permit(io, direct.is_some())?;
        let file = direct.unwrap_or(self.buffered.as_fd());
        // SAFETY: the caller's promise.
        unsafe {
            match direction {
                Direction::Read => rustix::io::pread(
                    file,
                    std::slice::from_raw_parts_mut(address as *mut u8, len),
                    offset,
                ),
                Direction::Write => rustix::io::pwrite(
                    file,
                    std::slice::from_raw_parts(address as *const u8, len),
                    offset,
                ),
            }
        }
    }

    /// Moves all of `io` through the page cache.
    ///
    /// # Safety
    /// As for [`once`](Self::once).
    #[inline]
    pub unsafe fn all(&self, io: Io) -> Result<(), Stop> {
        // SAFETY: the caller's promise covers each remainder.
        exactly(io, |rest| Ok(unsafe { self.once(rest, None) }?))
    }

    pub fn len(&self) -> Result<u64, Errno> {
        // Unlike `fstat`, this knows the size of a block device. Nothing uses the position.
        fs::seek(&self.buffered, SeekFrom::End(0))
    }

    /// The bytes of the range's pages that are in the page cache, where the kernel will say.
    pub fn cached_bytes(&self, offset: u64, len: u64) -> Result<u64, Errno> {
        const SYS_CACHESTAT: libc::c_long = 451;
        if self.hooks.permit(Call::Probe)? != usize::MAX {
            return Ok(0);
        }
        let (range, mut counts) = ([offset, len], [0u64; 5]);
        // SAFETY: the arrays have the layouts of `struct cachestat_range` and `struct cachestat`.
        match unsafe {
            libc::syscall(SYS_CACHESTAT, self.buffered.as_raw_fd(), &range, &mut counts, 0)
        } {
            0 => Ok(counts[0] * PAGE as u64),
            _ => {
                Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::NOSYS))
            }
        }
    }

    /// Whether a range is better read from the page cache than from the disk.
    pub fn is_cached(&self, offset: u64, len: usize) -> bool {
        if !self.cachestat_refused.load(Ordering::Relaxed) {
            match self.cached_bytes(offset, len as u64) {
                // A few missing pages cost less than reading all of them again.
                Ok(cached) => return cached as usize >= len - len / 16,
                Err(_) => self.cachestat_refused.store(true, Ordering::Relaxed),
            }
        }
        // Old kernels lack `cachestat`, and new ones refuse it on files that we cannot write. A
        // read that may not wait tells the truth, but fetches its page: a fixed choice of page
        // would look cached the next time.
        let sample = offset + RandomState::new().hash_one(offset) % len as u64;
        rustix::io::preadv2(
            &self.buffered,
            &mut [IoSliceMut::new(&mut [0])],
            sample,
            ReadWriteFlags::NOWAIT,
        ) != Err(Errno::AGAIN)
    }

    pub fn evict(&self) -> Result<(), Errno> {
        fs::fadvise(&self.buffered, 0, None, Advice::DontNeed)
    }

    /// Gives the range its disk space, and says whether the file system can do that.
    pub fn allocate(&self, range: Range<u64>) -> Result<bool, Errno> {
        let allocate = || {
            self.hooks.permit(Call::Allocate)?;
            fs::fallocate(
                &self.buffered,
                FallocateFlags::empty(),
                range.start,
                range.end - range.start,
            )
        };
        match retry_on_intr(allocate) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::NODEV | Errno::INVAL) => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Has the kernel start writing the range's dirty pages. A failure shows at the next sync.
    pub fn start_writeback(&self, range: Range<u64>) {
        if !range.is_empty() {
            let (file, len) = (self.buffered.as_raw_fd(), range.end - range.start);
            // SAFETY: the call takes plain values.
            unsafe {
                libc::sync_file_range(file, range.start as _, len as _, libc::SYNC_FILE_RANGE_WRITE)
            };
        }
    }

    /// Makes `file`, which is this file or its folder, durable.
    pub fn sync(&self, file: impl AsFd) -> Result<(), Errno> {
        retry_on_intr(|| self.hooks.permit(Call::Sync).and_then(|_| fs::fsync(&file)))
    }
}

/// Repeats a call that may be interrupted or return short, until all of `io` has moved.
#[inline]
pub(super) fn exactly(
    io: Io,
    mut call: impl FnMut(Io) -> Result<usize, Cause>,
) -> Result<(), Stop> {
    let mut done = 0;
    while done < io.len {
        match call(io.skip(done)) {
            Ok(0) if io.direction == Direction::Read => {
                return Err(Stop { done, cause: Cause::EndOfFile });
            }
            Ok(0) => return Err(Stop { done, cause: Errno::NOSPC.into() }),
            Ok(moved) => done += moved,
            Err(Cause::Os(libc::EINTR)) => {}
            Err(cause) => return Err(Stop { done, cause }),
        }
    }
    Ok(())
}
