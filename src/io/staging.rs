//! The memory that bytes pass through when they cannot go straight into a lease.

use std::time::Duration;

use super::plan::CHUNK;
use crate::alloc::{Allocator, Memory, Region, SystemAllocator};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::pool::{Lease, Pool};
use crate::register::Routing;

/// The most that one step needs. Segments are multiples of it, so any idle one suits any step,
/// and staging never has to free memory, which would wait for the whole GPU.
pub(super) const LARGEST_SLOT: usize = 2 * CHUNK;

/// One device's staging memory: pinned for a GPU, and plain for the host.
pub(super) struct Staging(Pool);

/// Pinned memory where the runtime grants it. Copies from ordinary memory are slower, but right.
struct PinnedIfPossible([SystemAllocator; 2]);

// SAFETY: both allocators give host memory of the same device.
unsafe impl Allocator for PinnedIfPossible {
    fn device(&self) -> &Device {
        self.0[0].device()
    }

    fn memory(&self) -> Memory {
        Memory::Host
    }

    fn allocate(&self, len: usize) -> Result<Region> {
        let [pinned, plain] = &self.0;
        pinned.allocate(len).or_else(|error| {
            tracing::warn!(%error, "staging through memory that is not pinned");
            plain.allocate(len)
        })
    }
}

impl Staging {
    pub fn new(device: &Device, budget: usize) -> Result<Self> {
        let allocator = PinnedIfPossible(
            [Memory::Pinned, Memory::Host].map(|memory| SystemAllocator::new(device, memory)),
        );
        let builder = Pool::builder(device).allocator(allocator).routing(Routing::Staged);
        builder
            .ceiling(budget / LARGEST_SLOT * LARGEST_SLOT)
            .segment_size(4 * LARGEST_SLOT)
            .build()
            .map(Self)
    }

    pub fn device(&self) -> &Device {
        self.0.device()
    }

    pub fn reserved(&self) -> usize {
        self.0.stats().reserved
    }

    /// Whether failed GPU work has cost it memory for good.
    pub fn is_damaged(&self) -> bool {
        self.0.stats().withheld > 0
    }

    pub fn try_slot(&self, len: usize) -> Result<Lease> {
        self.0.try_lease(len.next_power_of_two())
    }

    /// Waits for other steps to finish. The caller must hold no slot, or two could deadlock.
    pub fn slot(&self, len: usize) -> Result<Lease> {
        loop {
            match self.0.lease_timeout(len.next_power_of_two(), Duration::from_secs(1)) {
                Err(Error::Timeout(shortage)) if shortage.withheld == 0 => {}
                result => return result,
            }
        }
    }
}
