//! What the clones of a `File` and its transfers share.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::FileType;
use rustix::io::Errno;

use super::sys::{Descriptors, Stop};
use super::{Engine, Reason};
use crate::device::{Device, Runtime};
use crate::error::{Direction, Error, Result, TransferError};
use crate::register::{self, RegisteredFile, Routing};

pub(super) struct OpenFile {
    pub sys: Descriptors,
    pub path: PathBuf,
    /// Device and inode, which are equal for every handle to one file.
    pub identity: (u64, u64),
    pub routing: Routing,
    engine: Option<Engine>,
    direct: Mutex<Vec<(Runtime, Direct)>>,
}

/// A file's standing with one runtime's storage driver.
#[derive(Clone)]
enum Direct {
    Possible,
    Registered(Arc<RegisteredFile>),
    Refused(Reason),
}

impl OpenFile {
    pub fn new(
        sys: Descriptors,
        path: PathBuf,
        routing: Routing,
        engine: Option<Engine>,
    ) -> Result<Self> {
        let about =
            rustix::fs::fstat(&sys.buffered).map_err(|errno| Error::file("open", &path, errno))?;
        match FileType::from_raw_mode(about.st_mode) {
            FileType::Directory => Err(Error::file("open", path, Errno::ISDIR)),
            FileType::Fifo | FileType::Socket => {
                Err(Error::file("use offsets in", path, Errno::SPIPE))
            }
            _ => Ok(Self {
                sys,
                path,
                identity: (about.st_dev, about.st_ino),
                routing,
                engine,
                direct: Mutex::default(),
            }),
        }
    }

    pub fn engine(&self) -> &Engine {
        self.engine.as_ref().map_or_else(|| Engine::shared(), Engine::or_shared)
    }

    #[cold]
    pub fn transfer_error(
        &self,
        direction: Direction,
        offset: u64,
        len: usize,
        stop: Stop,
    ) -> Error {
        let Stop { done, cause } = stop;
        Error::Transfer(Box::new(TransferError {
            direction,
            path: self.path.clone(),
            offset,
            len,
            done,
            cause,
        }))
    }

    /// Why the automatic choice would not be the direct route, without opening the driver.
    pub fn check_direct(&self, device: &Device) -> Result<(), (Reason, Error)> {
        register::check_machine(device).map_err(|error| match error {
            Error::Unsupported(_) => (Reason::NoMachineSupport, error),
            _ => (Reason::NoLibrary, error),
        })?;
        register::check_file_system(device, &self.sys.buffered)
            .map_err(|error| (Reason::FileSystem, error))
    }

    /// Runs `use_it` on the file's standing with a GPU's runtime, which is worked out once.
    fn standing<T>(&self, device: &Device, use_it: impl FnOnce(&mut Direct) -> T) -> T {
        let runtime = device.runtime().expect("only device memory has a direct route");
        let mut known = self.direct.lock();
        let index = known.iter().position(|(other, _)| other == runtime).unwrap_or_else(|| {
            let checked =
                if self.routing == Routing::Direct { Ok(()) } else { self.check_direct(device) };
            known.push((
                runtime.clone(),
                checked.map_or_else(|(reason, _)| Direct::Refused(reason), |()| Direct::Possible),
            ));
            known.len() - 1
        });
        use_it(&mut known[index].1)
    }

    /// What keeps this file off the direct route, whatever the range.
    pub fn direct_refusal(&self, device: &Device) -> Option<Reason> {
        if self.routing == Routing::Staged {
            return Some(Reason::StagedChosen);
        }
        self.standing(device, |direct| {
            if let Direct::Refused(reason) = direct { Some(*reason) } else { None }
        })
    }

    /// The vendor's handle, registered on first use. `None` once the file has been given up on.
    pub fn direct_handle(&self, device: &Device) -> Result<Option<Arc<RegisteredFile>>> {
        self.standing(device, |direct| match direct {
            Direct::Refused(_) => Ok(None),
            Direct::Registered(handle) => Ok(Some(handle.clone())),
            Direct::Possible => {
                let handle = Arc::new(RegisteredFile::new(device, self.sys.buffered.clone())?);
                *direct = Direct::Registered(handle.clone());
                Ok(Some(handle))
            }
        })
    }

    /// Moves the file to the staged route for good.
    pub fn give_up_direct(&self, device: &Device, cause: &dyn std::fmt::Display) {
        tracing::warn!(path = ?self.path, %cause, "the direct route failed, so this file is staged from now on");
        self.standing(device, |direct| {
            std::mem::replace(direct, Direct::Refused(Reason::DirectFailed))
        });
    }
}
