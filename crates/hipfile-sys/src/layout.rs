//! The structs and handles that both vendors lay out alike.

use std::ffi::{c_int, c_void};
use std::ptr;

use crate::{HANDLE_TYPE_FD, code};

/// Fails the build unless a struct has this size and these field offsets.
macro_rules! assert_layout {
    ($type:ty, $size:literal $(, $field:ident @ $offset:literal)*) => {
        const _: () = {
            assert!(size_of::<$type>() == $size);
            $(assert!(std::mem::offset_of!($type, $field) == $offset);)*
        };
    };
}
pub(crate) use assert_layout;

/// A registered file.
pub type FileHandle = *mut c_void;
/// A batch of operations.
pub type BatchHandle = *mut c_void;
/// A `hipStream_t` or `CUstream`.
pub type Stream = *mut c_void;

/// `hipFileError_t` and `CUfileError_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Status {
    /// Zero, or a value from [`code`].
    pub err: i32,
    /// The GPU runtime's error, when `err` is [`code::GPU_DRIVER_ERROR`].
    pub driver_err: i32,
}
assert_layout!(Status, 8, err @ 0, driver_err @ 4);

impl Status {
    /// Success.
    pub const OK: Self = Self::new(code::SUCCESS);

    /// A status with no error from the GPU runtime.
    pub const fn new(err: i32) -> Self {
        Self { err, driver_err: 0 }
    }

    /// `Ok` for success, and otherwise the status itself.
    pub const fn result(self) -> Result<(), Self> {
        if self.err == code::SUCCESS { Ok(()) } else { Err(self) }
    }
}

/// The operating system's name for an open file.
#[repr(C)]
#[derive(Clone, Copy)]
pub union OsHandle {
    /// On Linux.
    pub fd: c_int,
    /// On Windows.
    pub handle: *mut c_void,
}

/// `hipFileDescr_t` and `CUfileDescr_t`: a file to register.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Descriptor {
    /// A `HANDLE_TYPE_*` constant.
    pub kind: i32,
    /// The file.
    pub handle: OsHandle,
    /// Callbacks of a user-space file system, or null.
    pub fs_ops: *const c_void,
}
assert_layout!(Descriptor, 24, kind @ 0, handle @ 8, fs_ops @ 16);

impl Descriptor {
    /// Describes `fd`, which the library borrows until the file is deregistered.
    pub const fn from_fd(fd: c_int) -> Self {
        // The wider member goes first, so that no byte of the union is left undefined.
        let mut handle = OsHandle { handle: ptr::null_mut() };
        handle.fd = fd;
        Self { kind: HANDLE_TYPE_FD, handle, fs_ops: ptr::null() }
    }
}

/// `hipFileIOParams_t` and `CUfileIOParams_t`: one operation of a batch.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct IoParams {
    /// Always [`BATCH_MODE`](crate::BATCH_MODE).
    pub mode: i32,
    /// The buffer's registered base.
    pub base: *mut c_void,
    /// Where the bytes start in the file.
    pub file_offset: i64,
    /// Where they start after `base`.
    pub buffer_offset: i64,
    /// How many bytes to move.
    pub size: usize,
    /// The file.
    pub handle: FileHandle,
    /// An `OPCODE_*` constant.
    pub opcode: i32,
    /// Comes back in the operation's [`IoEvent`].
    pub cookie: *mut c_void,
}
assert_layout!(
    IoParams, 64, mode @ 0, base @ 8, file_offset @ 16, buffer_offset @ 24, size @ 32, handle @ 40, opcode @ 48,
    cookie @ 56
);

/// `hipFileIOEvents_t` and `CUfileIOEvents_t`: how one operation of a batch ended.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct IoEvent {
    /// From the operation's [`IoParams`].
    pub cookie: *mut c_void,
    /// A `STATUS_*` constant.
    pub status: i32,
    /// Bytes moved, or a negated errno or [`code`]. The headers declare it unsigned.
    pub ret: isize,
}
assert_layout!(IoEvent, 24, cookie @ 0, status @ 8, ret @ 16);

/// `struct timespec`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Timespec {
    /// Whole seconds.
    pub tv_sec: i64,
    /// Nanoseconds, below one second.
    pub tv_nsec: i64,
}
assert_layout!(Timespec, 16, tv_sec @ 0, tv_nsec @ 8);
