//! The record of one block, and what happens when its last piece is dropped.

use std::ptr::NonNull;
use std::sync::Arc;

use super::heap::Place;
use super::store::Store;
use super::watcher::Watcher;
use crate::device::Event;
use crate::process::Origin;
use crate::register::Buffer;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicUsize, Ordering};

const POISONED: usize = 1 << (usize::BITS - 1);
const HAS_EVENTS: usize = POISONED >> 1;
const PIECES: usize = HAS_EVENTS - 1;

/// A free block is owned by its box. A leased one is shared by its pieces, which count themselves.
pub(super) struct Block {
    pub address: usize,
    pub size: usize,
    pub class: Option<usize>,
    /// The count of pieces and two flags, in one word so that a plain release reads just this.
    state: AtomicUsize,
    /// The block holds the pool, so that a lease need not touch the pool's shared count.
    /// Memory that someone else allocated has none.
    pub home: Option<(Arc<Store>, Place)>,
    pub buffer: Arc<Buffer>,
    pub origin: Origin,
    /// Left by pieces that were dropped with GPU work pending.
    events: Mutex<Vec<Event>>,
}

pub(super) type Blocks = Vec<Box<Block>>;

impl Block {
    /// A whole buffer that belongs to no pool.
    pub fn foreign(buffer: Buffer) -> Box<Self> {
        let len = buffer.region().len();
        Self::new(Arc::new(buffer), len, None, None)
    }

    pub fn new(
        buffer: Arc<Buffer>,
        size: usize,
        class: Option<usize>,
        home: Option<(Arc<Store>, Place)>,
    ) -> Box<Self> {
        let address =
            buffer.region().as_ptr() as usize + home.as_ref().map_or(0, |(_, place)| place.offset);
        let (state, events) = (AtomicUsize::new(1), Mutex::default());
        Box::new(Self { address, size, class, state, home, buffer, origin: Origin::here(), events })
    }

    pub fn add_piece(&self) {
        self.state.fetch_add(1, Ordering::Relaxed);
    }

    pub fn poison(&self) {
        self.state.fetch_or(POISONED, Ordering::Relaxed);
    }

    #[inline]
    pub fn is_poisoned(&self) -> bool {
        self.state.load(Ordering::Relaxed) & POISONED != 0
    }

    /// Gives up a piece that no GPU work uses.
    ///
    /// # Safety
    /// The caller must own a piece, and not use the block again.
    #[inline]
    pub unsafe fn release(this: NonNull<Self>) {
        // SAFETY: the caller's piece keeps the block alive.
        let block = unsafe { this.as_ref() };
        // Acquire pairs with the release of each other piece.
        if block.state.load(Ordering::Acquire) == 1
            && let (Some(class), Some((store, _))) = (block.class, &block.home)
        {
            let store = Arc::as_ptr(store);
            // SAFETY: this is the only piece, so the box is ours. The block keeps the store alive
            // up to the exchange that publishes it, which is the last thing that `put_own` does.
            match unsafe { (*store).caches.put_own(class, Box::from_raw(this.as_ptr())) } {
                Ok(()) => {}
                Err(block) => block.retire(),
            }
        } else {
            // SAFETY: the caller's promise.
            unsafe { Self::release_after(this, Vec::new()) }
        }
    }

    /// Gives up a piece whose GPU work ends with `events`.
    ///
    /// # Safety
    /// As for [`release`](Self::release).
    pub unsafe fn release_after(this: NonNull<Self>, events: Vec<Event>) {
        // SAFETY: the caller's piece keeps the block alive until it is subtracted.
        let block = unsafe { this.as_ref() };
        if block.origin.is_inherited() {
            return;
        }
        if !events.is_empty() {
            block.events.lock().extend(events);
            block.state.fetch_or(HAS_EVENTS, Ordering::Relaxed);
        }
        if block.state.fetch_sub(1, Ordering::AcqRel) & PIECES == 1 {
            // SAFETY: that was the last piece.
            let block = unsafe { Box::from_raw(this.as_ptr()) };
            block.add_piece();
            block.retire();
        }
    }

    /// Sends a block that has no holder on its way.
    fn retire(self: Box<Self>) {
        if self.origin.is_inherited() {
            return std::mem::forget(self);
        }
        let mut events = Vec::new();
        if self.state.load(Ordering::Relaxed) & HAS_EVENTS != 0 {
            self.state.fetch_and(!HAS_EVENTS, Ordering::Relaxed);
            events = std::mem::take(&mut *self.events.lock());
        }
        match self.home.as_ref().map(|(store, _)| store.clone()) {
            Some(store) if self.is_poisoned() => store.withhold(self),
            Some(store) if events.is_empty() => store.recycle(self),
            Some(store) => store.recycle_after(self, events),
            // No work can touch an empty lease, and leaking it would keep its GPU's state for good.
            None if self.size == 0 => drop(self),
            None if self.is_poisoned() => std::mem::forget(self),
            None if events.is_empty() => drop(self),
            None => Watcher::process_wide().hold(events, self),
        }
    }
}
