//! Which way a transfer's bytes went, and why.

use std::fmt;
use std::ops::AddAssign;

/// A way between a file and memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Device memory, handed to hipFile or cuFile. Whether that used DMA, only the vendor knows.
    Direct,
    /// Device memory, through pinned memory.
    Staged,
    /// Host or pinned memory.
    Host,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Direct => "direct",
            Self::Staged => "staged",
            Self::Host => "host",
        })
    }
}

macro_rules! reasons {
    ($($name:ident => $text:literal,)*) => {
        /// Why some bytes went the way that they did.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Reason {
            $(#[doc = concat!("Shown as \"", $text, "\".")] $name,)*
        }

        const REASONS: &[(Reason, &str)] = &[$((Reason::$name, $text)),*];
    };
}

reasons! {
    HostMemory => "the memory is on the host",
    StagedChosen => "the staged route was chosen",
    NoLibrary => "neither hipFile nor cuFile could be loaded",
    NoMachineSupport => "this machine has no storage-to-GPU path",
    FileSystem => "the file system has no storage-to-GPU path",
    SlowToOpen => "opening cuFile would take longer than it saves",
    DirectFailed => "hipFile or cuFile failed on this file",
    Misaligned => "file offset and address differ modulo 4 KiB",
    Small => "small ranges and partial pages are staged",
    Cached => "data was in the page cache",
    NoDirectIo => "O_DIRECT was refused, so the page cache was used",
    NoIoUring => "io_uring is not available, so threads were used",
    NotPinned => "staging memory could not be pinned",
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(REASONS[*self as usize].1)
    }
}

/// The bytes that a call moved, by route. Reports can be added up with `+=`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Report {
    /// Bytes on [`Route::Direct`].
    pub direct: u64,
    /// Bytes on [`Route::Staged`].
    pub staged: u64,
    /// Bytes on [`Route::Host`].
    pub host: u64,
    /// Those of the staged and host bytes that bypassed the page cache.
    pub uncached: u64,
    reasons: u16,
}

impl Report {
    /// All the bytes.
    pub fn bytes(&self) -> u64 {
        self.direct + self.staged + self.host
    }

    /// The route that most bytes took.
    pub fn route(&self) -> Route {
        match self.direct.max(self.staged) {
            most if self.host >= most => Route::Host,
            most if self.direct == most => Route::Direct,
            _ => Route::Staged,
        }
    }

    /// Every reason that applied to some of the bytes.
    pub fn reasons(&self) -> impl Iterator<Item = Reason> {
        REASONS.iter().map(|&(reason, _)| reason).filter(|&reason| self.has(reason))
    }

    /// Whether this reason applied.
    pub fn has(&self, reason: Reason) -> bool {
        self.reasons & 1 << reason as u16 != 0
    }

    #[inline]
    pub(super) fn note(&mut self, reason: Reason) {
        self.reasons |= 1 << reason as u16;
    }

    #[inline]
    pub(super) fn count(&mut self, route: Route, bytes: usize) {
        match route {
            Route::Direct => self.direct += bytes as u64,
            Route::Staged => self.staged += bytes as u64,
            Route::Host => {
                self.host += bytes as u64;
                self.note(Reason::HostMemory);
            }
        }
    }
}

impl AddAssign for Report {
    fn add_assign(&mut self, other: Self) {
        self.direct += other.direct;
        self.staged += other.staged;
        self.host += other.host;
        self.uncached += other.uncached;
        self.reasons |= other.reasons;
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.route())?;
        let reasons: Vec<_> = self.reasons().map(|reason| reason.to_string()).collect();
        if reasons.is_empty() { Ok(()) } else { write!(f, " ({})", reasons.join("; ")) }
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { direct, staged, host, uncached, .. } = self;
        let reasons: Vec<_> = self.reasons().collect();
        write!(
            f,
            "Report {{ direct: {direct}, staged: {staged}, host: {host}, uncached: {uncached}, reasons: {reasons:?} }}"
        )
    }
}
