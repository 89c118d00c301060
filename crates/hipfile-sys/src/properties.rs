//! The driver's properties, where cuFile has three narrower fields than hipFile.

use crate::layout::assert_layout;

/// The driver's version, abilities and limits. `Size` is the type of the fields whose width varies by vendor.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Properties<Size = u64> {
    /// The kernel driver's major version.
    pub major: u32,
    /// Its minor version.
    pub minor: u32,
    /// Requests up to this size are polled.
    pub poll_threshold_kib: u64,
    /// The size into which requests are cut.
    pub max_direct_io_kib: u64,
    /// One bit per supported kind of storage.
    pub status_flags: u32,
    /// The `CONTROL_*` bits.
    pub control_flags: u32,
    /// One bit per optional feature.
    pub feature_flags: u32,
    /// GPU memory for the library's bounce buffers.
    pub max_device_cache_kib: Size,
    /// The size of one bounce buffer.
    pub per_buffer_cache_kib: Size,
    /// The most GPU memory that may be registered.
    pub max_pinned_kib: Size,
    /// The most operations in a batch.
    pub max_batch_size: u32,
    /// How long a batch may take.
    pub max_batch_timeout_ms: u32,
}

/// `hipFileDriverProps_t`.
pub type HipDriverProps = Properties<u64>;
assert_layout!(
    HipDriverProps, 72, minor @ 4, poll_threshold_kib @ 8, max_direct_io_kib @ 16, status_flags @ 24,
    control_flags @ 28, feature_flags @ 32, max_device_cache_kib @ 40, per_buffer_cache_kib @ 48, max_pinned_kib @ 56,
    max_batch_size @ 64, max_batch_timeout_ms @ 68
);

/// `CUfileDrvProps_t`.
pub type CuDriverProps = Properties<u32>;
assert_layout!(
    CuDriverProps, 56, feature_flags @ 32, max_device_cache_kib @ 36, per_buffer_cache_kib @ 40, max_pinned_kib @ 44,
    max_batch_size @ 48, max_batch_timeout_ms @ 52
);

impl From<CuDriverProps> for Properties {
    fn from(narrow: CuDriverProps) -> Self {
        Self {
            major: narrow.major,
            minor: narrow.minor,
            poll_threshold_kib: narrow.poll_threshold_kib,
            max_direct_io_kib: narrow.max_direct_io_kib,
            status_flags: narrow.status_flags,
            control_flags: narrow.control_flags,
            feature_flags: narrow.feature_flags,
            max_device_cache_kib: narrow.max_device_cache_kib.into(),
            per_buffer_cache_kib: narrow.per_buffer_cache_kib.into(),
            max_pinned_kib: narrow.max_pinned_kib.into(),
            max_batch_size: narrow.max_batch_size,
            max_batch_timeout_ms: narrow.max_batch_timeout_ms,
        }
    }
}
