//! Hooks that fail, shorten or stall a file's system calls. They exist only with the feature
//! `fault-hooks`, which is for tests.
#![cfg_attr(not(feature = "fault-hooks"), allow(dead_code))]

use rustix::io::Errno;

/// A system call that is about to be made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Call {
    /// Opening the file.
    Open,
    /// Opening it again with `O_DIRECT`.
    OpenDirect,
    /// Asking the kernel whether a range is cached. [`Fault::Short`] answers that it is not.
    Probe,
    /// A read, by `pread` or on the ring.
    Read {
        /// Whether it bypasses the page cache.
        direct: bool,
    },
    /// A write, by `pwrite` or on the ring.
    Write {
        /// Whether it bypasses the page cache.
        direct: bool,
    },
    /// `fallocate`.
    Allocate,
    /// `fsync` of the file, or of an atomic file's folder.
    Sync,
    /// Giving an atomic file its name.
    Rename,
    /// Setting up, or taking, an io_uring.
    RingSetup,
}

/// What to do to a call. To stall it, block in the hook.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Fail with this `errno`, without making the call.
    Fail(i32),
    /// Move at most this many bytes.
    Short(usize),
}

#[derive(Clone, Default)]
pub(super) struct Hooks {
    #[cfg(feature = "fault-hooks")]
    pub hook: Option<std::sync::Arc<dyn Fn(Call) -> Option<Fault> + Send + Sync>>,
}

impl Hooks {
    /// The most bytes that the call may move.
    #[inline]
    pub fn permit(&self, _call: Call) -> Result<usize, Errno> {
        #[cfg(feature = "fault-hooks")]
        match self.hook.as_ref().and_then(|hook| hook(_call)) {
            Some(Fault::Fail(errno)) => return Err(Errno::from_raw_os_error(errno)),
            Some(Fault::Short(len)) => return Ok(len),
            None => {}
        }
        Ok(usize::MAX)
    }
}
