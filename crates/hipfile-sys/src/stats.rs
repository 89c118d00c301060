//! hipFile's statistics, from 0.5. Only the counters that tell the fast path from the fallback are named.
//!
//! The offsets were computed from the header, and have not been checked against a running library.

use crate::layout::assert_layout;

/// Process-wide totals, as opaque words.
pub type HipStatsLevel1 = [u64; 64];
/// The totals and size histograms, as opaque words.
pub type HipStatsLevel2 = [u64; 128];

/// One GPU's counters.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct HipGpuStats {
    before_reads: [u64; 8],
    /// Reads that took the fast path.
    pub n_nvfs_reads: u64,
    /// Reads that took the fallback.
    pub n_posix_reads: u64,
    before_writes: [u64; 11],
    /// Writes that took the fast path.
    pub n_nvfs_writes: u64,
    /// Writes that took the fallback.
    pub n_posix_writes: u64,
    after_writes: [u64; 8],
}
assert_layout!(HipGpuStats, 248, n_nvfs_reads @ 64, n_posix_reads @ 72, n_nvfs_writes @ 168, n_posix_writes @ 176);

/// What `hipFileGetStatsL3` fills. cuFile's struct is longer: never pass it this one.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct HipStatsLevel3 {
    /// The level below.
    pub detailed: HipStatsLevel2,
    /// How many GPUs have counters.
    pub num_gpus: u32,
    /// Indexed by device ordinal.
    pub per_gpu: [HipGpuStats; 16],
}
assert_layout!(HipStatsLevel3, 5000, num_gpus @ 1024, per_gpu @ 1032);

impl Default for HipStatsLevel3 {
    fn default() -> Self {
        Self { detailed: [0; _], num_gpus: 0, per_gpu: Default::default() }
    }
}
