//! Settings for a new pool.

use super::size_class::{Classes, Want};
use super::store::{Registering, Settings, Store};
use super::{Handle, Pool};
use crate::PAGE;
use crate::alloc::{Allocator, Memory, SystemAllocator};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::register::{self, Routing};
use crate::sync;

/// Builds a [`Pool`]. Start with [`Pool::builder`].
#[must_use]
pub struct PoolBuilder {
    device: Device,
    allocator: Box<dyn Allocator>,
    budget: Option<usize>,
    tiled: bool,
    segment: usize,
    classes: Vec<usize>,
    pooling: bool,
    routing: Option<Routing>,
}

impl PoolBuilder {
    pub(super) fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            allocator: Box::new(SystemAllocator::new(device, Memory::Device)),
            budget: None,
            tiled: false,
            segment: 64 << 20,
            classes: Vec::new(),
            pooling: true,
            routing: None,
        }
    }

    /// The most bytes that the pool may reserve, rounded down to whole pages of 4 KiB.
    ///
    /// The default is the device's memory; for pinned memory, half of the RAM that the process
    /// may use. A budget of at most one segment is reserved whole at the first lease.
    pub fn budget(self, bytes: usize) -> Self {
        Self { budget: Some(bytes), tiled: true, ..self }
    }

    /// A budget that is only a ceiling: nobody counts on filling it to the last block.
    pub(crate) fn ceiling(self, bytes: usize) -> Self {
        Self { budget: Some(bytes), tiled: false, ..self }
    }

    /// The kind of memory. The default is the device's own.
    pub fn memory(self, memory: Memory) -> Self {
        let allocator = SystemAllocator::new(&self.device, memory);
        self.allocator(allocator)
    }

    /// Takes segments from `allocator`, which also decides the kind of memory.
    pub fn allocator(self, allocator: impl Allocator) -> Self {
        Self { allocator: Box::new(allocator), ..self }
    }

    /// Adds a size class of `bytes`, rounded up to whole pages, for a size that you lease often.
    pub fn class(mut self, bytes: usize) -> Self {
        self.classes.push(bytes);
        self
    }

    /// How much the pool grows at a time, 64 MiB by default. Larger leases get a segment each.
    pub fn segment_size(self, bytes: usize) -> Self {
        Self { segment: Want::pages(bytes.max(1)).size, ..self }
    }

    /// With `false`, each lease is an allocation of its own and is freed after use. That helps
    /// memory checkers, and shows what pooling saves.
    pub fn pooling(self, pooling: bool) -> Self {
        Self { pooling, ..self }
    }

    /// With [`Routing::Staged`], segments are not registered ahead of use, so the pool never
    /// opens the storage driver. The default comes from `GPU_LEASE_ROUTE`.
    pub fn routing(self, routing: Routing) -> Self {
        Self { routing: Some(routing), ..self }
    }

    /// Makes the pool. It allocates nothing yet.
    pub fn build(self) -> Result<Pool> {
        let Self { device, allocator, budget, tiled, segment, classes, pooling, routing } = self;
        if *allocator.device() != device {
            return Err(Error::WrongDevice {
                memory: allocator.device().to_string(),
                used_on: device.to_string(),
            });
        }
        device.gpu().map_or(Ok(()), |gpu| gpu.check_process())?;
        let budget = match (budget, allocator.memory()) {
            // No allocation is larger, and sums of sizes within it cannot overflow.
            (Some(budget), _) => budget.min(isize::MAX as usize),
            (None, Memory::Device) => device.total_memory()?,
            (None, Memory::Pinned) => crate::machine::memory() / 2,
            (None, Memory::Host) => crate::machine::memory(),
        };
        let routing = routing.map_or_else(Routing::from_env, Ok)?;
        let direct = allocator.memory() == Memory::Device
            && routing != Routing::Staged
            && register::check_machine(&device).is_ok();
        let registering = match direct {
            false => Registering::Lazily,
            true if register::opens_quickly(&device) => Registering::WhenMade,
            true => Registering::WhenReserved,
        };
        let settings =
            Settings { budget: budget / PAGE * PAGE, tiled, segment, pooling, registering };
        let store = Store::new(allocator, Classes::new(&classes), settings);
        Ok(Pool { _handle: sync::Arc::new(Handle(store.clone())), store })
    }
}
