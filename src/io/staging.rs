//! The memory that bytes pass through when they cannot go straight into a lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::plan::CHUNK;
use crate::alloc::{Allocator, Memory, Region, SystemAllocator};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::pool::{Lease, Pool, Stats};
use crate::register::Routing;

/// The most that one step needs. Segments are multiples of it, so any idle one suits any step,
/// and staging never has to free memory, which would wait for the whole GPU.
pub(super) const LARGEST_SLOT: usize = 2 * CHUNK;

/// One device's staging memory: pinned for a GPU, and plain for the host.
pub(super) struct Staging {
    pool: Pool,
    /// Takes over the count of withheld bytes when this is dropped.
    written_off: Arc<AtomicUsize>,
}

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
    pub fn new(device: &Device, budget: usize, written_off: Arc<AtomicUsize>) -> Result<Self> {
        let allocator = PinnedIfPossible(
            [Memory::Pinned, Memory::Host].map(|memory| SystemAllocator::new(device, memory)),
        );
        let builder = Pool::builder(device).allocator(allocator).routing(Routing::Staged);
        builder
            .ceiling(budget / LARGEST_SLOT * LARGEST_SLOT)
            .segment_size(4 * LARGEST_SLOT)
            .build()
            .map(|pool| Self { pool, written_off })
    }

    pub fn device(&self) -> &Device {
        self.pool.device()
    }

    pub fn stats(&self) -> Stats {
        self.pool.stats()
    }

    pub fn try_slot(&self, len: usize) -> Result<Lease> {
        self.pool.try_lease(len.next_power_of_two())
    }

    /// Waits for other steps to finish. The caller must hold no slot, or two could deadlock.
    pub fn slot(&self, len: usize) -> Result<Lease> {
        loop {
            match self.pool.lease_timeout(len.next_power_of_two(), Duration::from_secs(1)) {
                Err(Error::Timeout(shortage)) if shortage.withheld == 0 => {}
                result => return result,
            }
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.written_off.fetch_add(self.stats().withheld, Ordering::Relaxed);
    }
}
