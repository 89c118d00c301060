//! What all handles and blocks of a pool share, and the ways back into it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use super::Stats;
use super::block::Block;
use super::cache::Caches;
use super::heap::Heap;
use super::size_class::Classes;
use super::watcher::Watcher;
use crate::alloc::{Allocator, Memory};
use crate::device::Event;
use crate::error::Shortage;
use crate::process::Origin;
use crate::register::Buffer;
use crate::sync::{self, Condvar, Mutex, MutexGuard};

/// When a device segment is registered with the storage driver, at the latest on first direct use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Registering {
    Lazily,
    WhenReserved,
    WhenMade,
}

pub(super) struct Settings {
    /// Whole pages.
    pub budget: usize,
    /// Whether blocks are placed so that one class can fill the budget to the last block.
    pub tiled: bool,
    /// The size that segments grow to.
    pub segment: usize,
    pub pooling: bool,
    pub registering: Registering,
}

pub(super) struct Store {
    pub origin: Origin,
    pub classes: Classes,
    pub caches: Caches<Block>,
    pub settings: Settings,
    pub allocator: Box<dyn Allocator>,
    pub watcher: Arc<Watcher>,
    /// Taken before any lock of `caches`, and never held across a driver call.
    pub ledger: Mutex<Ledger>,
    /// Signalled when a segment has been allocated or freed.
    pub resized: Condvar,
}

pub(super) struct Ledger {
    pub heap: Heap<Arc<Buffer>>,
    /// Whether a thread is allocating a segment. Only one does at a time.
    pub growing: bool,
    /// Bytes that have left the heap but are still being freed, and so count against the budget.
    pub freeing: usize,
    pub pending: usize,
    pub withheld: usize,
    /// Transfers whose handle was dropped, and whose leases will therefore come back.
    pub abandoned: usize,
    pub waiters: VecDeque<Waiter>,
    /// The last `Pool` handle is gone, so memory is freed as soon as it is idle.
    closed: bool,
}

pub(super) struct Waiter {
    pub ticket: u64,
    pub bytes: usize,
    pub waker: Waker,
}

impl Ledger {
    /// Says whether the block's segment is now idle.
    pub fn take_back(&mut self, block: &Block) -> bool {
        block.home.as_ref().is_some_and(|(_, place)| self.heap.release(*place, block.size))
    }
}

/// Unlocks the ledger, and tells the first waiter that something has changed.
pub(super) fn wake_first(ledger: MutexGuard<'_, Ledger>) {
    let waker = ledger.waiters.front().map(|waiter| waiter.waker.clone());
    drop(ledger);
    if let Some(waker) = waker {
        waker.wake();
    }
}

impl Store {
    pub fn new(allocator: Box<dyn Allocator>, classes: Classes, settings: Settings) -> Arc<Self> {
        let ledger = Ledger {
            heap: Heap::new(),
            growing: false,
            freeing: 0,
            pending: 0,
            withheld: 0,
            abandoned: 0,
            waiters: VecDeque::new(),
            closed: false,
        };
        Arc::new(Self {
            origin: Origin::here(),
            caches: Caches::new(classes.count()),
            classes,
            settings,
            allocator,
            watcher: Arc::default(),
            ledger: Mutex::new(ledger),
            resized: Condvar::default(),
        })
    }

    /// The bytes that the pool may still grow by.
    pub fn room(&self, ledger: &Ledger) -> usize {
        self.settings.budget - ledger.heap.reserved() - ledger.freeing
    }

    /// Moves every cached block into the heap, where it can coalesce.
    pub fn drain(&self, ledger: &mut Ledger) {
        self.caches.drain(|block| {
            ledger.take_back(&block);
        });
    }

    /// The count and the bytes of cached blocks.
    pub fn cached(&self) -> (usize, usize) {
        let counts = self.caches.counts().enumerate();
        counts.fold((0, 0), |(blocks, bytes), (class, count)| {
            (blocks + count, bytes + count * self.classes.size(class))
        })
    }

    /// Hands the block back if it has no class, or caching is bypassed.
    fn cache(&self, block: Box<Block>) -> Result<(), Box<Block>> {
        match block.class {
            Some(class) => self.caches.put(class, block),
            None => Err(block),
        }
    }

    pub fn recycle(self: &Arc<Self>, block: Box<Block>) {
        if let Err(block) = self.cache(block) {
            self.return_to_heap(self.ledger.lock(), block);
        }
    }

    fn return_to_heap(self: &Arc<Self>, mut ledger: MutexGuard<'_, Ledger>, block: Box<Block>) {
        let (idle, closed) = (ledger.take_back(&block), ledger.closed);
        // Its hold on the segment must go before another thread can free that.
        drop(block);
        wake_first(ledger);
        if !idle || self.settings.pooling && !closed {
            return;
        }
        self.free_idle_soon(self.ledger.lock(), closed);
    }

    /// A free waits for the whole GPU, so unless the caller may, another thread does it.
    pub fn free_idle_soon(self: &Arc<Self>, ledger: MutexGuard<'_, Ledger>, may_wait: bool) {
        if may_wait || self.allocator.memory() == Memory::Host {
            self.free_idle(ledger);
        } else {
            let store = self.clone();
            let _ = sync::spawn("gpu-lease-free", move || store.free_idle(store.ledger.lock()));
        }
    }

    pub fn recycle_after(self: &Arc<Self>, block: Box<Block>, events: Vec<Event>) {
        self.ledger.lock().pending += block.size;
        let store = self.clone();
        self.watcher.after(events, move |ok| store.settle(block, ok));
        let ledger = self.ledger.lock();
        let unattended = ledger.closed || !self.settings.pooling;
        // A waiter that sleeps has to start polling.
        wake_first(ledger);
        if unattended {
            self.watcher.poll_in_background();
        }
    }

    /// Ends a block's time as pending. One lock covers its move, so that a thread at the budget
    /// finds it either pending or free.
    fn settle(self: &Arc<Self>, block: Box<Block>, ok: bool) {
        let mut ledger = self.ledger.lock();
        ledger.pending -= block.size;
        if !ok {
            Self::write_off(ledger, block);
        } else if let Err(block) = self.cache(block) {
            self.return_to_heap(ledger, block);
        }
    }

    pub fn withhold(&self, block: Box<Block>) {
        Self::write_off(self.ledger.lock(), block);
    }

    fn write_off(mut ledger: MutexGuard<'_, Ledger>, block: Box<Block>) {
        ledger.withheld += block.size;
        // Forgetting it keeps its segment allocated for good.
        std::mem::forget(block);
        wake_first(ledger);
    }

    /// Deregisters and frees the idle segments, with the ledger unlocked.
    pub fn free_idle(&self, mut ledger: MutexGuard<'_, Ledger>) {
        let (segments, bytes) = ledger.heap.remove_idle();
        if bytes > 0 {
            ledger.freeing += bytes;
            drop(ledger);
            let _done = self.on_resized(|ledger| ledger.freeing -= bytes);
            tracing::debug!(bytes, "freeing idle segments");
            drop(segments);
        }
    }

    /// A guard that updates the ledger and tells all who wait, even if an allocator panics.
    pub fn on_resized(&self, update: impl FnOnce(&mut Ledger)) -> impl Drop {
        scopeguard::guard((), move |()| {
            let mut ledger = self.ledger.lock();
            update(&mut ledger);
            self.resized.notify_all();
            wake_first(ledger);
        })
    }

    pub fn trim(&self) {
        self.watcher.poll();
        let mut ledger = self.ledger.lock();
        self.drain(&mut ledger);
        self.free_idle(ledger);
    }

    /// Stops caching. That also breaks the cycle from cached blocks back to the store.
    pub fn close(&self) {
        self.ledger.lock().closed = true;
        self.caches.bypass(true);
        self.trim();
        self.watcher.poll_in_background();
    }

    pub fn stats(&self, ledger: &Ledger) -> Stats {
        let Ledger { ref heap, pending, withheld, .. } = *ledger;
        let (free_blocks, cached) = self.cached();
        // Saturating, because a block that changes threads during the count may be seen twice.
        let leased = (heap.carved() - pending - withheld).saturating_sub(cached);
        let count = |registration| {
            heap.backings().filter(|buffer| buffer.registration() == registration).count()
        };
        Stats {
            budget: self.settings.budget,
            reserved: heap.reserved(),
            leased,
            pending,
            free: heap.reserved() - leased - pending - withheld,
            withheld,
            padding: heap.backings().map(|buffer| buffer.region().padding()).sum(),
            free_blocks,
            segments: heap.backings().count(),
            registered_segments: count(Some(true)),
            failed_registrations: count(Some(false)),
        }
    }

    pub fn shortage(&self, requested: usize) -> Box<Shortage> {
        let mut ledger = self.ledger.lock();
        self.drain(&mut ledger);
        let Stats { budget, leased, pending, withheld, free, .. } = self.stats(&ledger);
        Box::new(Shortage {
            requested,
            budget,
            leased,
            pending,
            withheld,
            free,
            largest_free: ledger.heap.largest_free(),
        })
    }
}

/// While this lives, [`Pool::lease`](super::Pool::lease) at the budget waits rather than fails:
/// a transfer that nobody waits for is about to give leases back.
pub(crate) struct Returning(Arc<Store>);

/// Makes a [`Returning`] for a pool.
#[derive(Clone)]
pub(crate) struct Lender(pub(super) Arc<Store>);

impl Lender {
    pub fn expect_return(self) -> Returning {
        self.0.ledger.lock().abandoned += 1;
        Returning(self.0)
    }
}

impl PartialEq for Lender {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Drop for Returning {
    fn drop(&mut self) {
        self.0.ledger.lock().abandoned -= 1;
    }
}
