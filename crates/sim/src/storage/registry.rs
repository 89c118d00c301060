//! The driver's use count, and registered files and buffers.

use std::ops::Range;
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::{fs, mem};

use hipfile_sys::{Descriptor, HANDLE_TYPE_FD, code};

use crate::live::Object;
use crate::machine::{Driver, unique_id};
use crate::runtime::Span;
use crate::runtime::error::{Result, ensure};
use crate::{HipFile, Rule};

pub(crate) struct File {
    /// The caller's, which is only borrowed.
    fd: RawFd,
    /// Device and inode.
    identity: (u64, u64),
    pub writable: bool,
    /// A second descriptor, as the vendors keep. It has no `O_DIRECT`, so any alignment works.
    pub buffered: fs::File,
}

impl File {
    fn is_still_open(&self) -> bool {
        // SAFETY: `stat` is plain integers, and `fstat` accepts any number, open or not.
        unsafe {
            let mut stat: libc::stat = mem::zeroed();
            libc::fstat(self.fd, &mut stat) == 0 && (stat.st_dev, stat.st_ino) == self.identity
        }
    }
}

impl Driver<'_> {
    pub(crate) fn open_storage(&mut self) -> Result {
        self.storage.use_count += 1;
        Ok(())
    }

    pub(crate) fn close_storage(&mut self) -> Result {
        ensure(self.storage.use_count > 0, code::DRIVER_NOT_INITIALIZED)?;
        if self.storage.use_count == 1 {
            if self.storage.files.values().any(|file| Arc::strong_count(file) > 1) {
                return Err(self.refuse(
                    code::DRIVER_CLOSING,
                    Rule::InUse,
                    "the driver was closed during I/O",
                ));
            }
            self.storage.files.clear();
            self.storage.buffers.clear();
        }
        self.storage.use_count -= 1;
        Ok(())
    }

    fn open_implicitly(&mut self) {
        self.storage.use_count = self.storage.use_count.max(1);
    }

    pub(crate) fn register_file(&mut self, descriptor: Descriptor) -> Result<usize> {
        ensure(descriptor.kind == HANDLE_TYPE_FD, code::IO_NOT_SUPPORTED)?;
        // SAFETY: the kind says which member is set, and `F_GETFL` accepts any number, open or not.
        let (fd, flags) =
            unsafe { (descriptor.handle.fd, libc::fcntl(descriptor.handle.fd, libc::F_GETFL)) };
        ensure(flags >= 0, code::INTERNAL_ERROR)?;
        let odd_flags = flags & (libc::O_APPEND | libc::O_NONBLOCK) != 0;
        ensure(self.config().is_amd() || !odd_flags, code::INVALID_FILE_OPEN_FLAG)?;
        ensure(
            self.storage.files.values().all(|file| file.fd != fd),
            code::HANDLE_ALREADY_REGISTERED,
        )?;

        let path = format!("/proc/self/fd/{fd}");
        let metadata = fs::metadata(&path).map_err(|_| code::INTERNAL_ERROR)?;
        ensure(metadata.is_file(), code::INVALID_FILE_TYPE)?;
        let (readable, writable) =
            (flags & libc::O_ACCMODE != libc::O_WRONLY, flags & libc::O_ACCMODE != libc::O_RDONLY);
        let buffered = fs::File::options()
            .read(readable)
            .write(writable)
            .append(flags & libc::O_APPEND != 0)
            .open(path);
        let buffered = buffered.map_err(|_| code::GET_NEW_FD_FAILED)?;

        self.open_implicitly();
        let (handle, identity) = (unique_id(), (metadata.dev(), metadata.ino()));
        self.storage.files.insert(handle, Arc::new(File { fd, identity, writable, buffered }));
        Ok(handle)
    }

    pub(super) fn file(&mut self, handle: usize) -> Result<Arc<File>> {
        let Some(file) = self.storage.files.get(&handle).cloned() else {
            let what = format_args!("{handle:#x} is no registered file");
            return Err(self.refuse(code::HANDLE_NOT_REGISTERED, Rule::DeadHandle, what));
        };
        if !file.is_still_open() {
            self.violate(
                Rule::StillRegistered,
                format_args!("fd {} was closed before it was deregistered", file.fd),
            );
        }
        Ok(file)
    }

    pub(crate) fn deregister_file(&mut self, handle: usize) -> Result {
        ensure(self.storage.use_count > 0, code::DRIVER_CLOSING)?;
        let file = self.file(handle)?;
        // The table holds one reference, and this function another.
        if Arc::strong_count(&file) > 2 {
            let what = format_args!("fd {} was deregistered during I/O", file.fd);
            return Err(self.refuse(code::INTERNAL_ERROR, Rule::InUse, what));
        }
        self.storage.files.remove(&handle);
        Ok(())
    }

    /// Checks that the library takes this memory, and that its GPU is current.
    pub(super) fn accept_memory(&mut self, span: &Span) -> Result {
        let takes_host =
            !self.config().is_amd() || (self.config().is_hipfile(HipFile::V0_7) && !span.pageable);
        match span.gpu {
            Some(gpu) => self.expect_current(gpu),
            None => ensure(takes_host, code::GPU_MEMORY_TYPE_INVALID),
        }
    }

    pub(crate) fn register_buffer(&mut self, base: usize, len: usize) -> Result {
        ensure(base != 0 && (len != 0 || self.config().is_amd()), code::INVALID_VALUE)?;
        self.span(base, 0).map_err(|_| code::GPU_POINTER_INVALID)?;
        let span = self.span(base, len).map_err(|_| code::GPU_POINTER_RANGE_ERROR)?;
        self.accept_memory(&span)?;
        ensure(!self.storage.buffers.contains_key(&base), code::MEMORY_ALREADY_REGISTERED)?;
        self.open_implicitly();
        self.excused.remove(&Object::Buffer(base));
        self.storage.buffers.insert(base, Arc::new(len));
        Ok(())
    }

    pub(crate) fn deregister_buffer(&mut self, base: usize) -> Result {
        ensure(self.storage.use_count > 0, code::DRIVER_CLOSING)?;
        let registration = self.storage.buffers.get(&base).ok_or(code::MEMORY_NOT_REGISTERED)?;
        if Arc::strong_count(registration) > 1 {
            let what = format_args!("{base:#x} was deregistered during I/O");
            return Err(self.refuse(code::INTERNAL_ERROR, Rule::InUse, what));
        }
        self.storage.buffers.remove(&base);
        Ok(())
    }

    /// For memory that is going away.
    pub(crate) fn check_deregistered(&mut self, range: &Range<usize>) {
        while let Some((&base, _)) = self.storage.buffers.range(range.clone()).next() {
            self.storage.buffers.remove(&base);
            if !self.excused.remove(&Object::Buffer(base)) {
                self.violate(
                    Rule::StillRegistered,
                    format_args!("{base:#x} was freed before it was deregistered"),
                );
            }
        }
    }
}
