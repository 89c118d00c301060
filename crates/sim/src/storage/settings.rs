//! Properties, parameters and statistics. cuFile's settings are stored and read back, but change nothing.

use std::collections::HashMap;

use hipfile_sys::{CONTROL_POLL_MODE, CuDriverProps, HipStatsLevel3, MAX_BATCH_SIZE, code};

use crate::machine::Driver;
use crate::runtime::error::{Result, ensure};

/// The parameters of one type, by number. Those never set are zero, false or empty.
type Parameters<T> = HashMap<i32, T>;

/// What the four `DriverSet` calls change.
pub(crate) enum Limit {
    Poll(bool),
    DirectIo,
    Cache,
    Pinned,
}

pub(crate) struct Settings {
    properties: CuDriverProps,
    pub sizes: Parameters<usize>,
    pub bools: Parameters<bool>,
    pub texts: Parameters<String>,
}

impl Default for Settings {
    fn default() -> Self {
        let properties = CuDriverProps {
            major: 2,
            minor: 26,
            poll_threshold_kib: 4,
            max_direct_io_kib: 16 << 10,
            // NVMe.
            status_flags: 1 << 4,
            control_flags: 0,
            // Batches, streams and parallel I/O.
            feature_flags: 0b1110,
            max_device_cache_kib: 128 << 10,
            per_buffer_cache_kib: 1 << 10,
            max_pinned_kib: u32::MAX,
            max_batch_size: MAX_BATCH_SIZE,
            max_batch_timeout_ms: 5,
        };
        Self { properties, sizes: HashMap::new(), bools: HashMap::new(), texts: HashMap::new() }
    }
}

impl Driver<'_> {
    /// hipFile has only stubs for these calls.
    pub(crate) fn settings(&mut self) -> Result<&mut Settings> {
        ensure(!self.config().is_amd(), code::INTERNAL_ERROR)?;
        Ok(&mut self.storage.settings)
    }

    pub(crate) fn properties(&mut self) -> Result<CuDriverProps> {
        Ok(self.settings()?.properties)
    }

    pub(crate) fn set_limit(&mut self, limit: Limit, kib: usize) -> Result {
        let properties = &mut self.settings()?.properties;
        let narrow = u32::try_from(kib).unwrap_or(u32::MAX);
        match limit {
            Limit::Poll(poll) => {
                properties.control_flags = if poll { CONTROL_POLL_MODE } else { 0 };
                properties.poll_threshold_kib = kib as u64;
            }
            Limit::DirectIo => {
                ensure((64..=16 << 10).contains(&kib), code::DRIVER_UNSUPPORTED_LIMIT)?;
                properties.max_direct_io_kib = kib as u64;
            }
            Limit::Cache => properties.max_device_cache_kib = narrow,
            Limit::Pinned => properties.max_pinned_kib = narrow,
        }
        Ok(())
    }

    /// Parameters can be changed only before the driver opens.
    pub(crate) fn settings_to_change(&mut self) -> Result<&mut Settings> {
        self.settings()?;
        ensure(self.storage.use_count == 0, code::DRIVER_ALREADY_OPEN)?;
        self.settings()
    }

    /// cuFile's layout is not simulated: it answers as if statistics were off.
    pub(crate) fn stats(&self) -> Result<HipStatsLevel3> {
        ensure(self.config().is_amd(), code::INVALID_VALUE)?;
        Ok(HipStatsLevel3 {
            num_gpus: self.gpus.len().min(self.storage.stats.per_gpu.len()) as u32,
            ..self.storage.stats
        })
    }
}
