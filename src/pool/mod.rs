//! The pool, and the leases that it hands out.

mod block;
mod builder;
mod cache;
mod copy;
mod heap;
mod lane;
mod lease;
pub(crate) mod packing;
mod search;
mod size_class;
mod span;
mod store;
mod supply;
mod uses;
mod waiting;
mod watcher;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use block::{Block, Blocks};
pub use builder::PoolBuilder;
pub use lease::{Lease, View};
use size_class::Want;
pub use span::{Slice, SliceMut, Span};
pub(crate) use store::{Lender, Returning};
use store::{Registering, Store};
use supply::Order;
pub(crate) use uses::Access;
pub(crate) use watcher::Watcher;

use crate::alloc::{Memory, Region};
use crate::device::{Device, Event};
use crate::error::{Error, Result};
use crate::register::Buffer;
use crate::sync;

/// Hands out [`Lease`]s of one kind of memory on one device, within a budget. Clones share it.
///
/// Leases may outlive the pool. Their memory is then freed as they drop.
///
/// ```
/// use gpu_lease::{Device, Pool};
///
/// let pool = Pool::builder(&Device::auto()?).budget(8 << 20).build()?;
/// let lease = pool.lease(6 << 20)?;
/// assert!(pool.try_lease(6 << 20).is_err());
/// drop(lease);
/// assert_eq!(pool.stats().leased, 0);
/// # Ok::<(), gpu_lease::Error>(())
/// ```
#[derive(Clone)]
pub struct Pool {
    store: Arc<Store>,
    _handle: sync::Arc<Handle>,
}

/// Closes the store when the last [`Pool`] goes. Blocks hold the store, but not this.
struct Handle(Arc<Store>);

/// A pool's state. `reserved` is always `leased + pending + free + withheld`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The most bytes that the pool may reserve.
    pub budget: usize,
    /// Bytes allocated from the driver or the system.
    pub reserved: usize,
    /// Bytes of blocks that a lease, a view or a transfer holds.
    pub leased: usize,
    /// Bytes of blocks that were released and wait for GPU work.
    pub pending: usize,
    /// Bytes ready to be leased.
    pub free: usize,
    /// Bytes of poisoned blocks, which never return.
    pub withheld: usize,
    /// Bytes allocated on top of `reserved` in order to align segments.
    pub padding: usize,
    /// Free blocks that are cached at their size.
    pub free_blocks: usize,
    /// Allocations.
    pub segments: usize,
    /// Segments that are registered with hipFile or cuFile.
    pub registered_segments: usize,
    /// Segments that the driver refused to register. They work all the same.
    pub failed_registrations: usize,
}

impl Pool {
    /// A pool of the device's own memory, with default settings.
    pub fn new(device: &Device) -> Result<Self> {
        Self::builder(device).build()
    }

    /// Starts a pool with other settings.
    pub fn builder(device: &Device) -> PoolBuilder {
        PoolBuilder::new(device)
    }

    /// The pool's device.
    pub fn device(&self) -> &Device {
        self.store.allocator.device()
    }

    /// The kind of memory that the pool really has.
    pub fn memory(&self) -> Memory {
        self.store.allocator.memory()
    }

    /// Leases `len` bytes, at a multiple of 4 KiB.
    ///
    /// At the budget it waits for memory that comes back by itself, from behind GPU work or from
    /// an abandoned transfer. It never waits for another holder, so it cannot deadlock.
    #[inline(always)]
    pub fn lease(&self, len: usize) -> Result<Lease> {
        self.lease_with(len, |store, order| store.obtain(&order))
    }

    /// As [`lease`](Self::lease), but it never waits for the GPU, and so frees nothing to make room.
    #[inline(always)]
    pub fn try_lease(&self, len: usize) -> Result<Lease> {
        self.lease_with(len, |store, order| store.obtain_now(&order))
    }

    /// As [`lease`](Self::lease), but it also waits for other holders, in order of arrival.
    #[inline(always)]
    pub fn lease_timeout(&self, len: usize, limit: Duration) -> Result<Lease> {
        self.lease_with(len, |store, order| store.obtain_within(order, limit))
    }

    /// As [`lease_timeout`](Self::lease_timeout), as a future with no limit, for any runtime.
    /// It joins the line when first polled, and leaves it when dropped.
    pub fn lease_async(&self, len: usize) -> impl Future<Output = Result<Lease>> + Send + use<> {
        let pool = self.clone();
        async move {
            let block = match pool.cached(len) {
                Some(block) => block,
                None => pool.next_block(
                    &mut pool.store.obtain_async(pool.order(&[len])).await?.into_iter(),
                    len,
                ),
            };
            Ok(Lease::new(block, len))
        }
    }

    /// A lease whose bytes are all zero.
    pub fn lease_zeroed(&self, len: usize) -> Result<Lease> {
        let mut lease = self.lease(len)?;
        lease.fill(0).map(|()| lease)
    }

    /// Leases all these sizes or none, waiting as [`lease_timeout`](Self::lease_timeout) does.
    /// Threads that each need several leases cannot deadlock one another this way.
    pub fn lease_many(&self, sizes: &[usize], limit: Duration) -> Result<Vec<Lease>> {
        Ok(self.leases(self.store.obtain_within(self.order(sizes), limit)?, sizes))
    }

    /// As [`lease_many`](Self::lease_many), as a future with no limit.
    pub fn lease_many_async(
        &self,
        sizes: &[usize],
    ) -> impl Future<Output = Result<Vec<Lease>>> + Send + use<> {
        let (pool, sizes) = (self.clone(), sizes.to_vec());
        async move { Ok(pool.leases(pool.store.obtain_async(pool.order(&sizes)).await?, &sizes)) }
    }

    /// Leases all these sizes or none, for long-lived data such as a model's tensors.
    ///
    /// Nothing is rounded to a size class: large leases take whole pages, and small ones share
    /// blocks, each at a multiple of 256 bytes. It waits as [`lease`](Self::lease) does.
    pub fn lease_packed(&self, sizes: &[usize]) -> Result<Vec<Lease>> {
        let groups = packing::pack(sizes);
        let blocks = self
            .store
            .obtain(&Order::new(groups.iter().map(|group| (Want::pages(group.len), group.len))))?;
        let wholes: Vec<_> = blocks
            .into_iter()
            .zip(&groups)
            .map(|(block, group)| Lease::new(block, group.len))
            .collect();
        let mut leases: Vec<_> = sizes.iter().map(|_| None).collect();
        for (mut rest, group) in wholes.into_iter().zip(groups) {
            for index in group.members.into_iter().rev() {
                let start = rest.len() - packing::stride(sizes[index]);
                leases[index] = Some(rest.split_off(start)?.trimmed_to(sizes[index]));
            }
        }
        Ok(leases
            .into_iter()
            .map(|lease| lease.unwrap_or_else(|| Lease::new(self.empty(), 0)))
            .collect())
    }

    /// Allocates room for `count` leases of `len` bytes ahead of use, and registers it where
    /// direct I/O is possible.
    pub fn reserve(&self, len: usize, count: usize) -> Result<()> {
        self.store.origin.check()?;
        if Want::pages(len).size.saturating_mul(count) > self.store.settings.budget {
            return Err(Error::Exhausted(self.store.shortage(len.saturating_mul(count))));
        }
        let sizes = vec![len; if len == 0 { 0 } else { count }];
        for block in self.store.obtain(&self.order(&sizes))? {
            if self.store.settings.registering != Registering::Lazily {
                block.buffer.try_register();
            }
            self.store.recycle(block);
        }
        Ok(())
    }

    /// Keeps `object` until `event` has finished, and then drops it, on any thread. If the GPU
    /// work fails, the object is leaked.
    pub fn hold_until(&self, event: &Event, object: impl Send + 'static) {
        if self.store.origin.is_inherited() {
            return std::mem::forget(object);
        }
        self.store.watcher.hold(vec![event.clone()], object);
    }

    /// The pool's state, after taking back what the GPU has finished with. In a forked child,
    /// all zero.
    pub fn stats(&self) -> Stats {
        if self.store.origin.is_inherited() {
            return Stats::default();
        }
        self.store.watcher.poll();
        self.store.stats(&self.store.ledger.lock())
    }

    /// Frees every segment that is wholly idle. On a GPU, that waits for all its streams.
    pub fn trim(&self) {
        if !self.store.origin.is_inherited() {
            self.store.trim();
        }
    }

    #[inline]
    fn cached(&self, len: usize) -> Option<Box<Block>> {
        if self.store.origin.is_inherited() {
            return None;
        }
        self.store.caches.take_own(self.store.classes.class(len)?)
    }

    /// Both paths give a block, so that the lease is put together once, in the caller's frame.
    #[inline(always)]
    fn lease_with(
        &self,
        len: usize,
        obtain: impl FnOnce(&Arc<Store>, Order) -> Result<Blocks>,
    ) -> Result<Lease> {
        let block = match self.cached(len) {
            Some(block) => block,
            None => self.missed(len, obtain)?,
        };
        Ok(Lease::new(block, len))
    }

    #[cold]
    #[inline(never)]
    fn missed(
        &self,
        len: usize,
        obtain: impl FnOnce(&Arc<Store>, Order) -> Result<Blocks>,
    ) -> Result<Box<Block>> {
        let store = &self.store;
        store.origin.check()?;
        let cached = || store.caches.take(store.classes.class(len)?);
        let polled = || {
            store.watcher.poll();
            cached()
        };
        match cached().or_else(polled) {
            Some(block) => Ok(block),
            None => Ok(self.next_block(&mut obtain(store, self.order(&[len]))?.into_iter(), len)),
        }
    }

    /// Empty leases need no block, so they are left out.
    fn order(&self, sizes: &[usize]) -> Order {
        let want = |len| {
            if self.store.settings.pooling {
                self.store.classes.want(len)
            } else {
                Want::pages(len)
            }
        };
        Order::new(sizes.iter().filter(|&&len| len > 0).map(|&len| (want(len), len)))
    }

    fn leases(&self, blocks: Blocks, sizes: &[usize]) -> Vec<Lease> {
        let mut blocks = blocks.into_iter();
        sizes.iter().map(|&len| Lease::new(self.next_block(&mut blocks, len), len)).collect()
    }

    fn next_block(&self, blocks: &mut impl Iterator<Item = Box<Block>>, len: usize) -> Box<Block> {
        (len > 0).then(|| blocks.next()).flatten().unwrap_or_else(|| self.empty())
    }

    fn empty(&self) -> Box<Block> {
        Block::foreign(Buffer::unregistered(Region::empty(self.device(), self.memory())))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.0.origin.is_inherited() {
            // One count that is never given back keeps the child from tearing anything down.
            std::mem::forget(self.0.clone());
        } else {
            self.0.close();
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let budget = self.store.settings.budget;
        f.debug_struct("Pool")
            .field("device", self.device())
            .field("memory", &self.memory())
            .field("budget", &budget)
            .finish()
    }
}
