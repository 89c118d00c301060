//! Values of the C enums and flags. Both vendors use the same ones unless the name says otherwise.

/// [`Descriptor::kind`](crate::Descriptor::kind): a POSIX file descriptor.
pub const HANDLE_TYPE_FD: i32 = 1;
/// A Windows handle, which Linux builds refuse.
pub const HANDLE_TYPE_WIN32: i32 = 2;
/// A user-space file system, which hipFile refuses.
pub const HANDLE_TYPE_USERSPACE_FS: i32 = 3;

/// The only value of [`IoParams::mode`](crate::IoParams::mode).
pub const BATCH_MODE: i32 = 1;
/// The most operations in one batch: hipFile's limit, and cuFile's default.
pub const MAX_BATCH_SIZE: u32 = 128;
/// [`IoParams::opcode`](crate::IoParams::opcode): from the file to memory.
pub const OPCODE_READ: i32 = 0;
/// From memory to the file.
pub const OPCODE_WRITE: i32 = 1;

/// [`IoEvent::status`](crate::IoEvent::status): not yet submitted.
pub const STATUS_WAITING: i32 = 1;
/// Queued or running.
pub const STATUS_PENDING: i32 = 2;
/// Ill-formed, and never queued.
pub const STATUS_INVALID: i32 = 4;
/// Cancelled before it started.
pub const STATUS_CANCELED: i32 = 8;
/// Finished, possibly short.
pub const STATUS_COMPLETE: i32 = 16;
/// Timed out.
pub const STATUS_TIMEOUT: i32 = 32;
/// Failed; the result holds the code.
pub const STATUS_FAILED: i32 = 64;

/// Stream flag: the buffer offset is final at submission.
pub const STREAM_FIXED_BUF_OFFSET: u32 = 1;
/// Stream flag: the file offset is final at submission.
pub const STREAM_FIXED_FILE_OFFSET: u32 = 2;
/// Stream flag: the size is final at submission.
pub const STREAM_FIXED_FILE_SIZE: u32 = 4;
/// Stream flag: every size and offset is a multiple of 4 KiB.
pub const STREAM_PAGE_ALIGNED_INPUTS: u32 = 8;
/// All valid stream flags.
pub const STREAM_FLAGS_MASK: u32 = 0xf;

/// Bit of [`Properties::control_flags`](crate::Properties::control_flags): completions are polled.
pub const CONTROL_POLL_MODE: u32 = 1 << 0;
/// Control bit: the library may fall back to POSIX I/O and a copy.
pub const CONTROL_ALLOW_COMPAT_MODE: u32 = 1 << 1;

/// The most bytes that one hipFile read or write moves. Larger requests come back short.
pub const MAX_IO_SIZE: usize = 0x7fff_f000;

/// cuFile's string parameter for the path of its log file.
pub const CU_PARAM_LOGFILE_PATH: i32 = 1;
/// cuFile's string parameter for the folder of its log file.
pub const CU_PARAM_LOG_DIR: i32 = 2;
