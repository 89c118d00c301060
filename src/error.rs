//! The crate's one error type, and the details that its variants carry.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong. Each message is complete: it includes its cause.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A vendor library is not installed.
    #[error("{name} was not found: install it, or set {variable} to its path")]
    LibraryMissing {
        /// The library's usual file name.
        name: &'static str,
        /// The environment variable that can name it.
        variable: &'static str,
    },
    /// A vendor library was named or found, but cannot be used.
    #[error("cannot load {library}: {reason}")]
    LibraryUnusable {
        /// Which library.
        library: String,
        /// What the loader said.
        reason: String,
    },
    /// The runtime loaded, but has no such GPU.
    #[error("there is no GPU {device}: {reason}")]
    NoDevice {
        /// The device asked for.
        device: String,
        /// What the runtime said.
        reason: String,
    },
    /// A call to a vendor library failed.
    #[error("{call} failed with {name} ({code})")]
    Driver {
        /// The C function.
        call: Box<str>,
        /// The vendor's code.
        code: i32,
        /// The vendor's name for the code.
        name: Box<str>,
    },
    /// The driver or the system has no more memory to give.
    #[error("out of memory: {source_name} refused {requested} bytes")]
    OutOfMemory {
        /// The size of the last attempt.
        requested: usize,
        /// Who refused.
        source_name: String,
    },
    /// The pool's budget has no room for a lease.
    #[error("the pool has no room: {0}")]
    Exhausted(Box<Shortage>),
    /// No room appeared in the pool within the time limit.
    #[error("timed out waiting for the pool: {0}")]
    Timeout(Box<Shortage>),
    /// A range does not lie within a lease or view.
    #[error("the range {start}..{end} does not lie within {len} bytes")]
    OutOfRange {
        /// Where the range starts.
        start: usize,
        /// Where it ends, saturated on overflow.
        end: usize,
        /// The bytes that there are.
        len: usize,
    },
    /// Memory was used with a stream or memory of another device.
    #[error("memory of {memory} cannot be used on {used_on}")]
    WrongDevice {
        /// The memory's device.
        memory: String,
        /// The other device.
        used_on: String,
    },
    /// The CPU was asked to address device memory.
    #[error("device memory has no host address: copy it with to_vec or copy_to_host")]
    NotHostMemory,
    /// An argument or setting makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// This machine or library version cannot do what was asked.
    #[error("{0}")]
    Unsupported(String),
    /// A file could not be opened, synced, renamed or the like.
    #[error("cannot {action} {path:?}: {cause}")]
    File {
        /// What was tried.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// The system's error.
        cause: Arc<io::Error>,
    },
    /// A read or write did not move all its bytes.
    #[error("{0}")]
    Transfer(Box<TransferError>),
    /// A checkpoint is not what it should be.
    #[error("{path:?}: {reason}")]
    Checkpoint {
        /// The file at fault.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A checkpoint has no tensor of that name.
    #[error("{path:?} has no tensor named {name:?}")]
    NoTensor {
        /// The checkpoint.
        path: PathBuf,
        /// The name asked for.
        name: String,
    },
    /// A progress callback asked a load or a save to stop.
    #[error("cancelled")]
    Cancelled,
    /// GPU work on this memory failed, so nobody knows when it is safe to touch.
    #[error("the memory is poisoned: GPU work on it failed, so its state is unknown")]
    Poisoned,
    /// The stream is being captured into a graph.
    #[error(
        "the stream is capturing a graph, so its work cannot be tracked until the capture ends"
    )]
    Capturing,
    /// The object was inherited through `fork`.
    #[error(
        "this was made before the process forked: make a new host pool in the child, or spawn it"
    )]
    Forked,
    /// The process is exiting, and vendor libraries may be gone.
    #[error("the process is exiting")]
    Exiting,
}

/// A pool's state when it refused a request. All figures are bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortage {
    /// What was asked for.
    pub requested: usize,
    /// The pool's limit.
    pub budget: usize,
    /// Held by leases and views.
    pub leased: usize,
    /// Released, but still behind GPU work.
    pub pending: usize,
    /// Poisoned, and never to return.
    pub withheld: usize,
    /// Reserved and unused.
    pub free: usize,
    /// The largest contiguous part of `free`.
    pub largest_free: usize,
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { requested, budget, leased, pending, withheld, free, largest_free } = self;
        let advice = if requested > budget { "ask for less" } else { "drop some leases" };
        write!(
            f,
            "requested {requested} bytes of a budget of {budget}, with {leased} leased, \
             {pending} pending, {withheld} withheld and {free} free (largest free run \
             {largest_free}); {advice} or raise the budget"
        )
    }
}

/// Which way bytes move, seen from the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the file into memory.
    Read,
    /// From memory into the file.
    Write,
}

/// A read or write that stopped short.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TransferError {
    /// Read or write.
    pub direction: Direction,
    /// The file.
    pub path: PathBuf,
    /// Where in the file the transfer starts.
    pub offset: u64,
    /// The bytes asked for.
    pub len: usize,
    /// The leading bytes that were moved. The rest of the destination may hold anything.
    pub done: usize,
    /// Why it stopped.
    pub cause: Cause,
}

impl fmt::Display for TransferError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { direction, path, offset, len, done, cause } = self;
        let verb = if *direction == Direction::Read { "read" } else { "write" };
        write!(
            f,
            "cannot {verb} {len} bytes at offset {offset} of {path:?}: {cause}, after {done} bytes"
        )
    }
}

/// Why a transfer stopped.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The range runs past the end of the file.
    #[error("end of file")]
    EndOfFile,
    /// A system call failed with this `errno`.
    #[error("{}", io::Error::from_raw_os_error(*.0))]
    Os(i32),
    /// The caller cancelled it.
    #[error("cancelled")]
    Cancelled,
    /// A vendor library or the staging pool failed.
    #[error("{0}")]
    Other(Error),
}

impl From<Error> for Cause {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<rustix::io::Errno> for Cause {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Os(errno.raw_os_error())
    }
}

impl Error {
    pub(crate) fn file(
        action: &'static str,
        path: impl Into<PathBuf>,
        cause: impl Into<io::Error>,
    ) -> Self {
        Self::File { action, path: path.into(), cause: Arc::new(cause.into()) }
    }

    /// The system's `errno`, where a system call is the cause.
    pub fn raw_os_error(&self) -> Option<i32> {
        match self {
            Self::File { cause, .. } => cause.raw_os_error(),
            Self::Transfer(transfer) => match transfer.cause {
                Cause::Os(errno) => Some(errno),
                _ => None,
            },
            _ => None,
        }
    }

    /// The nearest kind of [`std::io::Error`].
    pub fn kind(&self) -> io::ErrorKind {
        use io::ErrorKind as Kind;
        match self {
            Self::LibraryMissing { .. } | Self::NoDevice { .. } | Self::NoTensor { .. } => {
                Kind::NotFound
            }
            Self::OutOfMemory { .. } | Self::Exhausted(_) => Kind::OutOfMemory,
            Self::Timeout(_) => Kind::TimedOut,
            Self::OutOfRange { .. }
            | Self::WrongDevice { .. }
            | Self::NotHostMemory
            | Self::Invalid(_) => Kind::InvalidInput,
            Self::Unsupported(_) => Kind::Unsupported,
            Self::Checkpoint { .. } => Kind::InvalidData,
            Self::File { cause, .. } => cause.kind(),
            Self::Transfer(transfer) => match &transfer.cause {
                Cause::EndOfFile => Kind::UnexpectedEof,
                Cause::Os(errno) => io::Error::from_raw_os_error(*errno).kind(),
                // Not `Interrupted`, which callers of `std::io` retry.
                Cause::Cancelled => Kind::Other,
                Cause::Other(error) => error.kind(),
            },
            _ => Kind::Other,
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.kind(), error)
    }
}
