//! Files that appear whole or not at all.

use std::ffi::OsString;
use std::fs::Metadata;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::faults::Call;
use super::options::NEW_FILE_MODE;
use super::{File, OpenOptions, Report};
use crate::error::{Error, Result};
use crate::pool::Span;
use crate::process::Origin;
use crate::register::Routing;

const WRITEBACK: u64 = 16 << 20;

/// A new file that takes the place of a path only when it is committed.
///
/// An error, a drop, a kill or a power cut before that leaves the old file whole. A replaced file
/// keeps its permissions. A symbolic link is itself replaced, as by `rename`: its target may be
/// shared, as the files of a Hugging Face cache are.
///
/// ```
/// use gpu_lease::{AtomicFile, Device, Pool};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("state.bin");
/// let weights = Pool::new(&Device::auto()?)?.lease_zeroed(2)?;
/// let mut file = AtomicFile::create(&path)?;
/// file.append_bytes(b"v1")?;
/// file.append(&weights)?;
/// assert!(!path.exists());
/// file.commit()?;
/// assert_eq!(std::fs::read(&path)?, b"v1\0\0");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing is saved without `commit`"]
pub struct AtomicFile {
    file: File,
    /// Held open, so that a change of the working directory cannot redirect the commit.
    folder: OwnedFd,
    name: OsString,
    /// The file's name until the commit. Where the file system allows, it has none, so that not
    /// even a kill leaves anything behind.
    temporary: Option<String>,
    /// The owner and permissions of the file that is replaced.
    old: Option<Metadata>,
    failure: Option<Error>,
    /// A forked child must neither commit nor delete its parent's file.
    origin: Origin,
}

fn temporary_name() -> String {
    format!(".gpu-lease-{:016x}.tmp", RandomState::new().hash_one(std::process::id()))
}

impl AtomicFile {
    /// Starts a file that will replace `path`, or create it.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        File::options().create_atomic(path)
    }

    pub(super) fn start(options: &OpenOptions, path: &Path) -> Result<Self> {
        let refuse = |cause: io::Error| Error::file("create", path, cause);
        let old = match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            old => Some(old.map_err(refuse)?),
        };
        let target = std::path::absolute(path).map_err(refuse)?;
        let names_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/")
            || old.as_ref().is_some_and(|old| old.is_dir());
        let (Some(folder), Some(name), false) = (target.parent(), target.file_name(), names_folder)
        else {
            return Err(refuse(Errno::ISDIR.into()));
        };
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(Error::Invalid(format!(
                "{path:?} is not a regular file, so it cannot be replaced"
            )));
        }
        let folder = fs::open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            .map_err(|errno| refuse(errno.into()))?;

        // Private from the start if it replaces a file, whose own permissions it gets at the commit.
        let mode = if old.is_some() { Mode::RUSR | Mode::WUSR } else { NEW_FILE_MODE };
        let open = |name: &str, flags| {
            options.open_in(folder.as_fd(), name.as_ref(), flags | OFlags::RDWR, mode, path)
        };
        // cuFile reopens a file by its name, and a nameless file gets one through /proc.
        let nameless =
            options.chosen_routing()? != Routing::Direct && Path::new("/proc/self/fd").exists();
        let (file, temporary) = match nameless.then(|| open(".", OFlags::TMPFILE)) {
            Some(Ok(file)) => (file, None),
            _ => {
                let name = temporary_name();
                (open(&name, OFlags::CREATE | OFlags::EXCL)?, Some(name))
            }
        };
        Ok(Self {
            file,
            folder,
            name: name.into(),
            temporary,
            old,
            failure: None,
            origin: Origin::here(),
        })
    }

    /// Appends a lease, a view or a part of one, from any device.
    pub fn append(&mut self, memory: &Span) -> Result<Report> {
        self.append_with(memory.len() as u64, |file, offset| file.write_from_at(memory, offset))
    }

    /// Appends ordinary host memory.
    pub fn append_bytes(&mut self, bytes: &[u8]) -> Result<Report> {
        self.append_with(bytes.len() as u64, |file, offset| file.write_bytes_at(bytes, offset))
    }

    /// Appends `len` bytes that `write` puts into the file from the given offset on, with a batch
    /// for example. If it fails, the file can no longer be committed.
    pub fn append_with<T>(
        &mut self,
        len: u64,
        write: impl FnOnce(&File, u64) -> Result<T>,
    ) -> Result<T> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let seek = |file: &mut File, to| {
            file.seek(to).map_err(|error| Error::file("extend", file.path(), error))
        };
        let offset = seek(&mut self.file, io::SeekFrom::Current(0))?;
        let written =
            write(&self.file, offset).inspect_err(|error| self.failure = Some(error.clone()))?;
        let end = seek(&mut self.file, io::SeekFrom::Start(offset.saturating_add(len)))?;
        // Small appends go through the page cache. Sending it on as it fills shortens the commit.
        self.file
            .open
            .sys
            .start_writeback(offset / WRITEBACK * WRITEBACK..end / WRITEBACK * WRITEBACK);
        Ok(written)
    }

    /// Syncs the file, gives it its name, and syncs the folder. It refuses after a failed append.
    ///
    /// If only that last sync fails, the new file is in place but may not survive a power cut.
    pub fn commit(mut self) -> Result<()> {
        self.origin.check()?;
        self.failure.take().map_or(Ok(()), Err)?;
        // Not earlier: direct I/O opens the file again, which a read-only mode would prevent.
        if let Some(old) = &self.old {
            // Only root may give a file away, but anyone may keep a group that they are in.
            let _ = std::os::unix::fs::fchown(&self.file, None, Some(old.gid()));
            let _ = std::os::unix::fs::fchown(&self.file, Some(old.uid()), None);
            fs::fchmod(&self.file, Mode::from_raw_mode(old.mode()))
                .map_err(|errno| Error::file("set the permissions of", self.file.path(), errno))?;
        }
        self.file.sync_all()?;
        self.rename().map_err(|errno| Error::file("replace", self.file.path(), errno))?;
        match self.file.open.sys.sync(&self.folder) {
            // Some file systems have nothing to sync in a folder, and say so.
            Ok(()) | Err(Errno::INVAL) => Ok(()),
            Err(errno) => Err(Error::file("sync the folder of", self.file.path(), errno)),
        }
    }

    fn rename(&mut self) -> Result<(), Errno> {
        let sys = &self.file.open.sys;
        let temporary = match &self.temporary {
            Some(name) => name,
            None => {
                // A link cannot replace a name, so it takes a fresh one first.
                let name = temporary_name();
                fs::linkat(CWD, sys.link(), &self.folder, &name, AtFlags::SYMLINK_FOLLOW)?;
                self.temporary.insert(name)
            }
        };
        sys.hooks.permit(Call::Rename)?;
        fs::renameat(&self.folder, temporary, &self.folder, &self.name)?;
        self.temporary = None;
        Ok(())
    }
}

impl Drop for AtomicFile {
    fn drop(&mut self) {
        if let Some(name) = self.temporary.as_ref().filter(|_| !self.origin.is_inherited()) {
            let _ = fs::unlinkat(&self.folder, name, AtFlags::empty());
        }
    }
}
