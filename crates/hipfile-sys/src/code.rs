//! Values of [`Status::err`](crate::Status::err). The vendors agree up to 5038, and differ from there on.

use crate::Vendor;

macro_rules! codes {
    ($($constant:ident = $value:literal, $name:literal, $text:literal;)*) => {
        $(#[doc = concat!("`", $name, "`: ", $text, ".")] pub const $constant: i32 = $value;)*
        pub(crate) const TABLE: &[(i32, &str, &str)] = &[$(($value, $name, $text)),*];
    };
}

/// Every error code is above this, and every errno and GPU runtime error below it.
pub const BASE: i32 = 5000;

codes! {
    SUCCESS = 0, "Success", "no error";
    DRIVER_NOT_INITIALIZED = 5001, "DriverNotInitialized", "the storage driver is not open";
    DRIVER_INVALID_PROPS = 5002, "DriverInvalidProps", "a driver property is invalid";
    DRIVER_UNSUPPORTED_LIMIT = 5003, "DriverUnsupportedLimit", "a driver property is out of range";
    DRIVER_VERSION_MISMATCH = 5004, "DriverVersionMismatch", "the library does not match the kernel driver";
    DRIVER_VERSION_READ_ERROR = 5005, "DriverVersionReadError", "the kernel driver's version cannot be read";
    DRIVER_CLOSING = 5006, "DriverClosing", "the storage driver is closed or closing";
    PLATFORM_NOT_SUPPORTED = 5007, "PlatformNotSupported", "this machine cannot do direct GPU I/O";
    IO_NOT_SUPPORTED = 5008, "IONotSupported", "this file cannot be used for direct GPU I/O";
    DEVICE_NOT_SUPPORTED = 5009, "DeviceNotSupported", "this GPU cannot do direct I/O";
    DRIVER_ERROR = 5010, "DriverError", "the kernel driver refused a request";
    GPU_DRIVER_ERROR = 5011, "GpuDriverError", "the GPU runtime reported an error";
    GPU_POINTER_INVALID = 5012, "GpuPointerInvalid", "the address is not one that the GPU runtime knows";
    GPU_MEMORY_TYPE_INVALID = 5013, "GpuMemoryTypeInvalid", "this kind of memory is not accepted";
    GPU_POINTER_RANGE_ERROR = 5014, "GpuPointerRangeError", "the range runs past the end of its allocation";
    GPU_CONTEXT_MISMATCH = 5015, "GpuContextMismatch", "the memory belongs to another context";
    INVALID_MAPPING_SIZE = 5016, "InvalidMappingSize", "the limit on registered memory would be exceeded";
    INVALID_MAPPING_RANGE = 5017, "InvalidMappingRange", "the range runs past the end of its registration";
    INVALID_FILE_TYPE = 5018, "InvalidFileType", "this type of file is not accepted";
    INVALID_FILE_OPEN_FLAG = 5019, "InvalidFileOpenFlag", "the file was opened with unsuitable flags";
    DIO_NOT_SET = 5020, "DIONotSet", "the file was not opened with O_DIRECT";
    INVALID_VALUE = 5022, "InvalidValue", "an argument is invalid";
    MEMORY_ALREADY_REGISTERED = 5023, "MemoryAlreadyRegistered", "the buffer is registered already";
    MEMORY_NOT_REGISTERED = 5024, "MemoryNotRegistered", "the buffer is not registered";
    PERMISSION_DENIED = 5025, "PermissionDenied", "access to the driver or the file was denied";
    DRIVER_ALREADY_OPEN = 5026, "DriverAlreadyOpen", "the storage driver is open already";
    HANDLE_NOT_REGISTERED = 5027, "HandleNotRegistered", "the file is not registered, or could not be";
    HANDLE_ALREADY_REGISTERED = 5028, "HandleAlreadyRegistered", "the file descriptor is registered already";
    DEVICE_NOT_FOUND = 5029, "DeviceNotFound", "the GPU was not found";
    INTERNAL_ERROR = 5030, "InternalError", "the library failed internally, or does not implement the call";
    GET_NEW_FD_FAILED = 5031, "GetNewFDFailed", "the file could not be opened a second time";
    DRIVER_SETUP_ERROR = 5033, "DriverSetupError", "the kernel driver could not be set up";
    IO_DISABLED = 5034, "IODisabled", "the configuration turns direct GPU I/O off for this file";
    BATCH_SUBMIT_FAILED = 5035, "BatchSubmitFailed", "the batch could not be submitted";
    GPU_MEMORY_PINNING_FAILED = 5036, "GPUMemoryPinningFailed", "GPU memory could not be pinned";
    BATCH_FULL = 5037, "BatchFull", "the batch has no room for more operations";
    ASYNC_NOT_SUPPORTED = 5038, "AsyncNotSupported", "stream-ordered I/O is not available";
}

/// Codes that only hipFile has.
pub mod hip {
    codes! {
        IO_MAX_ERROR = 5039, "IOMaxError", "the end of the list of codes";
    }
}

/// Codes that only cuFile has.
pub mod cu {
    codes! {
        INTERNAL_BATCH_SETUP_ERROR = 5039, "InternalBatchSetupError", "setting up the batch failed; a retry may work";
        INTERNAL_BATCH_SUBMIT_ERROR = 5040, "InternalBatchSubmitError", "submitting the batch failed; a retry may work";
        INTERNAL_BATCH_GET_STATUS_ERROR = 5041, "InternalBatchGetStatusError", "polling failed; a retry may work";
        INTERNAL_BATCH_CANCEL_ERROR = 5042, "InternalBatchCancelError", "cancelling the batch failed; a retry may work";
        NO_MEMORY = 5043, "NoMemory", "the library ran out of memory; a retry may work";
        IO_ERROR = 5044, "IOError", "the transfer failed";
        INTERNAL_BUF_REGISTER_ERROR = 5045, "InternalBufRegisterError", "registering the buffer failed internally";
        HASH_OPERATION_ERROR = 5046, "HashOperationError", "an internal table look-up failed";
        INVALID_CONTEXT = 5047, "InvalidContext", "the CUDA context is invalid";
        NVFS_INTERNAL_DRIVER_ERROR = 5048, "NvfsInternalDriverError", "nvidia-fs failed internally";
        BATCH_NO_COMPAT = 5049, "BatchNoCompat", "the batch needs compatibility mode, which is off";
        IO_MAX_ERROR = 5050, "IOMaxError", "the end of the list of codes";
    }
}

/// A code's name and a short explanation, or `None` if the vendor has no such code.
///
/// The names are hipFile's without their prefix, with `Gpu` where the vendors write `Hip` or `CUDA`.
///
/// ```
/// use hipfile_sys::{Vendor, describe};
///
/// assert_eq!(describe(Vendor::Amd, 5039).unwrap().0, "IOMaxError");
/// assert_eq!(describe(Vendor::Nvidia, 5039).unwrap().0, "InternalBatchSetupError");
/// assert_eq!(describe(Vendor::Amd, 5021), None);
/// ```
pub fn describe(vendor: Vendor, code: i32) -> Option<(&'static str, &'static str)> {
    let own = match vendor {
        Vendor::Amd => hip::TABLE,
        Vendor::Nvidia => cu::TABLE,
    };
    TABLE.iter().chain(own).find(|entry| entry.0 == code).map(|&(_, name, text)| (name, text))
}
