//! How a file is opened.

use std::os::fd::BorrowedFd;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags};

use super::faults::Hooks;
use super::open_file::OpenFile;
use super::sys::Descriptors;
use super::{AtomicFile, Engine, File};
use crate::error::{Error, Result};
use crate::register::Routing;

/// Settings for opening a [`File`]. Start with [`File::options`]. Files are always readable.
#[derive(Clone, Default)]
#[must_use]
pub struct OpenOptions {
    write: bool,
    create: bool,
    truncate: bool,
    routing: Option<Routing>,
    engine: Option<Engine>,
    hooks: Hooks,
}

/// For everyone, less the umask.
pub(super) const NEW_FILE_MODE: Mode = Mode::from_raw_mode(0o666);

impl OpenOptions {
    /// Allows writes.
    pub fn write(self, write: bool) -> Self {
        Self { write, ..self }
    }

    /// Allows writes, and creates the file if it is missing.
    pub fn create(self, create: bool) -> Self {
        Self { create, ..self }
    }

    /// Allows writes, and empties the file.
    pub fn truncate(self, truncate: bool) -> Self {
        Self { truncate, ..self }
    }

    /// Chooses the route for device memory, in place of `GPU_LEASE_ROUTE`.
    pub fn routing(self, routing: Routing) -> Self {
        Self { routing: Some(routing), ..self }
    }

    /// Runs the file's transfers on this engine rather than the shared one.
    pub fn engine(self, engine: &Engine) -> Self {
        Self { engine: Some(engine.clone()), ..self }
    }

    /// Calls `hook` before each of the file's system calls, on whichever thread makes it.
    #[cfg(feature = "fault-hooks")]
    pub fn faults(
        self,
        hook: impl Fn(super::faults::Call) -> Option<super::faults::Fault> + Send + Sync + 'static,
    ) -> Self {
        Self { hooks: Hooks { hook: Some(std::sync::Arc::new(hook)) }, ..self }
    }

    /// Opens the file.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<File> {
        let mut flags =
            if self.write || self.create || self.truncate { OFlags::RDWR } else { OFlags::RDONLY };
        flags.set(OFlags::CREATE, self.create);
        flags.set(OFlags::TRUNC, self.truncate);
        self.open_in(CWD, path.as_ref(), flags, NEW_FILE_MODE, path.as_ref())
    }

    /// Starts a file that replaces `path` when it is committed.
    pub fn create_atomic(&self, path: impl AsRef<Path>) -> Result<AtomicFile> {
        AtomicFile::start(self, path.as_ref())
    }

    pub(super) fn chosen_routing(&self) -> Result<Routing> {
        self.routing.map_or_else(Routing::from_env, Ok)
    }

    /// Opens `name` in `folder`. Errors call the file `path`.
    pub(super) fn open_in(
        &self,
        folder: BorrowedFd<'_>,
        name: &Path,
        flags: OFlags,
        mode: Mode,
        path: &Path,
    ) -> Result<File> {
        // Before the open, which may truncate.
        let routing = self.chosen_routing()?;
        let sys = Descriptors::open(self.hooks.clone(), folder, name, flags, mode)
            .map_err(|errno| Error::file("open", path, errno))?;
        OpenFile::new(sys, path.into(), routing, self.engine.clone()).map(File::new)
    }
}

impl std::fmt::Debug for OpenOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OpenOptions")
            .field("routing", &self.routing)
            .field("engine", &self.engine)
            .finish_non_exhaustive()
    }
}
