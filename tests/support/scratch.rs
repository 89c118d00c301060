//! Folders for a test's files, on a real file system.

use std::path::{Path, PathBuf};

use rustix::fs::Advice;
use tempfile::TempDir;

use super::pattern;

/// A folder that is removed on drop.
pub struct Scratch(TempDir);

impl Scratch {
    /// Under cargo's target folder, since the system's is often a tmpfs, which has no `O_DIRECT`.
    /// A binary that was copied elsewhere falls back on `TMPDIR`.
    pub fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).or_else(|_| TempDir::new()).unwrap())
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Makes a file of `len` bytes of [`pattern`]. It is in the page cache.
    pub fn patterned(&self, name: &str, len: usize) -> PathBuf {
        let path = self.path(name);
        std::fs::write(&path, pattern(0, len)).unwrap();
        path
    }

    /// The names in the folder, sorted.
    pub fn names(&self) -> Vec<String> {
        let entries = self.root().read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

/// Drops the file's pages from `offset` on out of the page cache, dirty ones included.
pub fn evict(path: &Path, offset: u64) {
    let file = std::fs::File::open(path).unwrap();
    file.sync_data().unwrap();
    rustix::fs::fadvise(&file, offset, None, Advice::DontNeed).unwrap();
}
