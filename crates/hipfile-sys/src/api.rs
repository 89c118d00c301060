//! The table of function pointers.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::NonNull;
use std::{fmt, mem};

use crate::{
    BatchHandle, CuDriverProps, Descriptor, FileHandle, HipDriverProps, IoEvent, IoParams,
    Properties, Status, Stream, Timespec, Vendor, Version, code,
};

/// A blocking read or write. Returns the bytes moved, -1 with errno set, or a negated code.
pub type IoFn = unsafe extern "C" fn(
    file: FileHandle,
    base: *mut c_void,
    size: usize,
    file_offset: i64,
    buffer_offset: i64,
) -> isize;

/// A stream-ordered read or write. All four slots must stay valid until the stream has passed it.
pub type AsyncIoFn = unsafe extern "C" fn(
    file: FileHandle,
    base: *mut c_void,
    size: *mut usize,
    file_offset: *mut i64,
    buffer_offset: *mut i64,
    result: *mut isize,
    stream: Stream,
) -> Status;

/// The library lacks the function of this name, which every supported version exports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MissingSymbol(pub String);

impl fmt::Display for MissingSymbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the library does not export {}", self.0)
    }
}

impl std::error::Error for MissingSymbol {}

/// The functions of hipFile or cuFile. Those that an older library may lack are optional.
#[derive(Clone, Copy, Debug)]
pub struct Api {
    /// Whose library this is.
    pub vendor: Vendor,
    /// Adds one to the process-wide use count.
    pub driver_open: unsafe extern "C" fn() -> Status,
    /// Takes one from the count. At zero, every registration in the process is dropped.
    pub driver_close: unsafe extern "C" fn() -> Status,
    /// The use count.
    pub use_count: unsafe extern "C" fn() -> i64,
    /// Registers a file.
    pub handle_register:
        unsafe extern "C" fn(file: *mut FileHandle, descriptor: *mut Descriptor) -> Status,
    /// Deregisters a file. Fails silently while the file has I/O in flight.
    pub handle_deregister: unsafe extern "C" fn(file: FileHandle),
    /// Registers memory.
    pub buf_register:
        unsafe extern "C" fn(base: *const c_void, length: usize, flags: i32) -> Status,
    /// Deregisters memory by its base.
    pub buf_deregister: unsafe extern "C" fn(base: *const c_void) -> Status,
    /// Reads from a file into memory.
    pub read: IoFn,
    /// Writes memory, which it does not change, to a file.
    pub write: IoFn,
    /// Queues a read on a stream.
    pub read_async: Option<AsyncIoFn>,
    /// Queues a write on a stream.
    pub write_async: Option<AsyncIoFn>,
    /// Registers a stream, with `STREAM_*` flags.
    pub stream_register: Option<unsafe extern "C" fn(stream: Stream, flags: u32) -> Status>,
    /// Deregisters a stream.
    pub stream_deregister: Option<unsafe extern "C" fn(stream: Stream) -> Status>,
    /// Makes a batch with room for `capacity` operations.
    pub batch_io_set_up:
        Option<unsafe extern "C" fn(batch: *mut BatchHandle, capacity: u32) -> Status>,
    /// Starts operations.
    pub batch_io_submit: Option<
        unsafe extern "C" fn(
            batch: BatchHandle,
            count: u32,
            params: *mut IoParams,
            flags: u32,
        ) -> Status,
    >,
    /// Waits for `min` completions. `count` is the room in `events` on entry, and the number filled on return.
    pub batch_io_get_status: Option<BatchStatusFn>,
    /// Cancels the operations that have not started.
    pub batch_io_cancel: Option<unsafe extern "C" fn(batch: BatchHandle) -> Status>,
    /// Destroys a batch.
    pub batch_io_destroy: Option<unsafe extern "C" fn(batch: BatchHandle)>,
    /// Turns polling on or off for requests up to a size.
    pub driver_set_poll_mode:
        Option<unsafe extern "C" fn(poll: bool, threshold_kib: usize) -> Status>,
    /// Sets the size into which requests are cut.
    pub driver_set_max_direct_io_size: Option<unsafe extern "C" fn(kib: usize) -> Status>,
    /// Limits the GPU memory used for bounce buffers.
    pub driver_set_max_cache_size: Option<unsafe extern "C" fn(kib: usize) -> Status>,
    /// Limits the GPU memory that may be registered.
    pub driver_set_max_pinned_mem_size: Option<unsafe extern "C" fn(kib: usize) -> Status>,
    /// Reads a numeric setting.
    pub get_parameter_size_t:
        Option<unsafe extern "C" fn(parameter: i32, value: *mut usize) -> Status>,
    /// Reads a Boolean setting.
    pub get_parameter_bool:
        Option<unsafe extern "C" fn(parameter: i32, value: *mut bool) -> Status>,
    /// Reads a text setting.
    pub get_parameter_string:
        Option<unsafe extern "C" fn(parameter: i32, value: *mut c_char, length: i32) -> Status>,
    /// Changes a numeric setting, before the first open.
    pub set_parameter_size_t: Option<unsafe extern "C" fn(parameter: i32, value: usize) -> Status>,
    /// Changes a Boolean setting, before the first open.
    pub set_parameter_bool: Option<unsafe extern "C" fn(parameter: i32, value: bool) -> Status>,
    /// Changes a text setting, before the first open.
    pub set_parameter_string:
        Option<unsafe extern "C" fn(parameter: i32, value: *const c_char) -> Status>,
    /// Fills the vendor's own struct: on AMD, a [`HipStatsLevel1`](crate::HipStatsLevel1).
    pub get_stats_l1: Option<unsafe extern "C" fn(stats: *mut c_void) -> Status>,
    /// Fills the vendor's own struct: on AMD, a [`HipStatsLevel2`](crate::HipStatsLevel2).
    pub get_stats_l2: Option<unsafe extern "C" fn(stats: *mut c_void) -> Status>,
    /// Fills the vendor's own struct: on AMD, a [`HipStatsLevel3`](crate::HipStatsLevel3).
    pub get_stats_l3: Option<unsafe extern "C" fn(stats: *mut c_void) -> Status>,
    /// hipFile's static text for a code. cuFile exports none; [`describe`](crate::describe) serves both.
    pub get_op_error_string: Option<unsafe extern "C" fn(code: i32) -> *const c_char>,
    get_version: Option<GetVersion>,
    get_properties: Option<unsafe extern "C" fn(properties: *mut c_void) -> Status>,
}

type BatchStatusFn = unsafe extern "C" fn(
    batch: BatchHandle,
    min: u32,
    count: *mut u32,
    events: *mut IoEvent,
    timeout: *mut Timespec,
) -> Status;

#[derive(Clone, Copy, Debug)]
enum GetVersion {
    Parts(unsafe extern "C" fn(*mut u32, *mut u32, *mut u32) -> Status),
    Packed(unsafe extern "C" fn(*mut u32) -> Status),
}

struct Symbols<'a> {
    vendor: Vendor,
    lookup: &'a dyn Fn(&CStr) -> Option<NonNull<c_void>>,
}

impl Symbols<'_> {
    /// # Safety
    ///
    /// `F` must be the pointer type of the function whose name ends in `suffix`.
    unsafe fn get<F>(&self, suffix: &str) -> Result<F, MissingSymbol> {
        const { assert!(size_of::<F>() == size_of::<NonNull<c_void>>()) };
        let name = format!("{}{suffix}", self.vendor.prefix());
        let address = CString::new(name.as_str()).ok().and_then(|name| (self.lookup)(&name));
        // SAFETY: the sizes agree, and the caller vouches for the type.
        address.map(|address| unsafe { mem::transmute_copy(&address) }).ok_or(MissingSymbol(name))
    }
}

impl Api {
    /// Fills the table. Calls nothing in the library.
    ///
    /// # Safety
    ///
    /// Every address that `lookup` returns must be the vendor's function of that name, or one that behaves like it,
    /// and must stay callable for as long as the table or a copy of it is used.
    pub unsafe fn load(
        vendor: Vendor,
        lookup: &dyn Fn(&CStr) -> Option<NonNull<c_void>>,
    ) -> Result<Self, MissingSymbol> {
        let symbols = Symbols { vendor, lookup };
        // SAFETY: each field has the signature that the vendors' headers give to its name.
        unsafe {
            Ok(Self {
                vendor,
                driver_open: symbols.get("DriverOpen")?,
                driver_close: symbols.get(match vendor {
                    Vendor::Amd => "DriverClose",
                    Vendor::Nvidia => "DriverClose_v2",
                })?,
                use_count: symbols.get("UseCount")?,
                handle_register: symbols.get("HandleRegister")?,
                handle_deregister: symbols.get("HandleDeregister")?,
                buf_register: symbols.get("BufRegister")?,
                buf_deregister: symbols.get("BufDeregister")?,
                read: symbols.get("Read")?,
                write: symbols.get("Write")?,
                read_async: symbols.get("ReadAsync").ok(),
                write_async: symbols.get("WriteAsync").ok(),
                stream_register: symbols.get("StreamRegister").ok(),
                stream_deregister: symbols.get("StreamDeregister").ok(),
                batch_io_set_up: symbols.get("BatchIOSetUp").ok(),
                batch_io_submit: symbols.get("BatchIOSubmit").ok(),
                batch_io_get_status: symbols.get("BatchIOGetStatus").ok(),
                batch_io_cancel: symbols.get("BatchIOCancel").ok(),
                batch_io_destroy: symbols.get("BatchIODestroy").ok(),
                driver_set_poll_mode: symbols.get("DriverSetPollMode").ok(),
                driver_set_max_direct_io_size: symbols.get("DriverSetMaxDirectIOSize").ok(),
                driver_set_max_cache_size: symbols.get("DriverSetMaxCacheSize").ok(),
                driver_set_max_pinned_mem_size: symbols.get("DriverSetMaxPinnedMemSize").ok(),
                get_parameter_size_t: symbols.get("GetParameterSizeT").ok(),
                get_parameter_bool: symbols.get("GetParameterBool").ok(),
                get_parameter_string: symbols.get("GetParameterString").ok(),
                set_parameter_size_t: symbols.get("SetParameterSizeT").ok(),
                set_parameter_bool: symbols.get("SetParameterBool").ok(),
                set_parameter_string: symbols.get("SetParameterString").ok(),
                get_stats_l1: symbols.get("GetStatsL1").ok(),
                get_stats_l2: symbols.get("GetStatsL2").ok(),
                get_stats_l3: symbols.get("GetStatsL3").ok(),
                get_op_error_string: symbols.get("GetOpErrorString").ok(),
                get_version: match vendor {
                    Vendor::Amd => symbols.get("GetVersion").ok().map(GetVersion::Parts),
                    Vendor::Nvidia => symbols.get("GetVersion").ok().map(GetVersion::Packed),
                },
                get_properties: symbols.get("DriverGetProperties").ok(),
            })
        }
    }

    /// The library's version. Does not open the driver.
    ///
    /// A library too old to say gives [`code::DRIVER_VERSION_READ_ERROR`].
    pub fn version(&self) -> Result<Version, Status> {
        let mut version = Version::new(0, 0, 0);
        match self.get_version.ok_or(Status::new(code::DRIVER_VERSION_READ_ERROR))? {
            GetVersion::Parts(get) => {
                // SAFETY: `load` vouched for the function, which writes one integer through each pointer.
                unsafe { get(&mut version.major, &mut version.minor, &mut version.patch) }
                    .result()?;
            }
            GetVersion::Packed(get) => {
                let mut packed = 0;
                // SAFETY: as above.
                unsafe { get(&mut packed) }.result()?;
                version = Version::from_packed(packed);
            }
        }
        Ok(version)
    }

    /// The driver's properties. hipFile does not implement the call, and gives [`code::INTERNAL_ERROR`].
    pub fn properties(&self) -> Result<Properties, Status> {
        let get = self.get_properties.ok_or(Status::new(code::INTERNAL_ERROR))?;
        let (mut hip, mut cu) = (HipDriverProps::default(), CuDriverProps::default());
        // SAFETY: `load` vouched for the function, and each vendor gets its own struct.
        unsafe {
            match self.vendor {
                Vendor::Amd => get((&raw mut hip).cast()).result().map(|()| hip),
                Vendor::Nvidia => get((&raw mut cu).cast()).result().map(|()| cu.into()),
            }
        }
    }
}
