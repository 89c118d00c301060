//! Finds and loads the vendors' shared libraries.

use std::ffi::{CStr, OsStr, OsString, c_void};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};

use crate::error::{Error, Result};

/// Looks a C function up by name.
pub(crate) type Symbols = Arc<dyn Fn(&CStr) -> Option<NonNull<c_void>> + Send + Sync>;

/// Where one library may be.
pub(super) struct Search {
    /// The environment variable that overrides the search.
    pub variable: &'static str,
    /// File names, the usual one first.
    pub names: &'static [&'static str],
    /// Folders to try after the loader's own.
    pub folders: fn() -> Vec<PathBuf>,
}

impl Search {
    /// The library that the variable names, if it is set.
    pub fn named(&self) -> Result<Option<Symbols>> {
        let Some(path) = std::env::var_os(self.variable).filter(|path| !path.is_empty()) else {
            return Ok(None);
        };
        open(&path, 0).map(Some).map_err(|reason| Error::LibraryUnusable {
            library: format!("{path:?}, named by {}", self.variable),
            reason,
        })
    }

    /// The library that the process has loaded already. Two copies of a runtime would not know
    /// each other's pointers, so this one comes before any on disk.
    pub fn loaded(&self) -> Option<Symbols> {
        self.names.iter().find_map(|name| open(name.as_ref(), libc::RTLD_NOLOAD).ok())
    }

    pub fn load(&self) -> Result<Symbols> {
        if let Some(symbols) = self.named()?.or_else(|| self.loaded()) {
            return Ok(symbols);
        }
        let folders = std::iter::once(PathBuf::new()).chain((self.folders)());
        let mut broken = None;
        for path in folders.flat_map(|folder| self.names.iter().map(move |name| folder.join(name)))
        {
            match open(path.as_os_str(), 0) {
                Ok(symbols) => return Ok(symbols),
                Err(reason) if was_found(&path, &reason) => {
                    broken.get_or_insert(Error::LibraryUnusable {
                        library: format!("{path:?}"),
                        reason,
                    });
                }
                Err(_) => {}
            }
        }
        Err(broken.unwrap_or(self.missing()))
    }

    pub fn missing(&self) -> Error {
        Error::LibraryMissing { name: self.names[0], variable: self.variable }
    }
}

/// The value of each of these variables that is set, as a path.
pub(super) fn roots<'a>(variables: &'a [&str]) -> impl Iterator<Item = PathBuf> + 'a {
    variables
        .iter()
        .filter_map(std::env::var_os)
        .filter(|root: &OsString| !root.is_empty())
        .map(PathBuf::from)
}

/// Whether a library that failed to load is there. glibc's message starts with the file at fault,
/// which is the bare name only if the loader's own search found nothing.
fn was_found(path: &Path, reason: &str) -> bool {
    if path.parent().is_some_and(|folder| !folder.as_os_str().is_empty()) {
        return path.exists();
    }
    cfg!(target_env = "gnu") && !reason.starts_with(&*path.to_string_lossy())
}

fn open(path: &OsStr, flags: i32) -> Result<Symbols, String> {
    // SAFETY: this runs the initialisers of a vendor library, or of one that the user named.
    let library = unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_LOCAL | flags) }
        .map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())?;
    // Vendor libraries start threads and register exit handlers, so none is ever unloaded.
    let library = std::mem::ManuallyDrop::new(library);
    Ok(Arc::new(move |name| {
        // SAFETY: the symbol is only taken as an address.
        let symbol = unsafe { library.get::<*mut c_void>(name) };
        NonNull::new(symbol.ok()?.into_raw())
    }))
}
