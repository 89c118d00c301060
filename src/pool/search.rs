//! The search for one block: in the heap, in a new segment, or in room that freeing makes.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use super::block::Block;
use super::heap::{Fit, Place};
use super::size_class::Want;
use super::store::{Ledger, Registering, Store};
use crate::error::{Error, Result};
use crate::register::Buffer;
use crate::sync::MutexGuard;
use crate::{HUGE_PAGE, PAGE};

/// Caches may keep this many segments' worth of idle blocks before they are emptied to avoid
/// growth. Emptying them at every miss would keep a mixed workload from ever getting warm.
const HOARD: usize = 4;

/// Ends the search with the block, or with `None` if the budget has no room, or goes round again.
type Round = Result<ControlFlow<Option<Box<Block>>>>;

pub(super) struct Search<'a> {
    store: &'a Arc<Store>,
    want: Want,
    fit: Fit,
    /// Whether it may free idle segments itself, which waits for the whole device.
    may_free: bool,
    /// Whether idle segments go before the pool grows. With no budget of the user's to stop it, a
    /// run of ever larger leases would otherwise keep each segment that it has outgrown.
    sheds: bool,
    /// Whether the next segment of an empty pool spans the budget.
    whole_budget: bool,
    /// The allocator's refusal, until something has been freed.
    out_of_memory: Option<Error>,
}

impl<'a> Search<'a> {
    pub fn new(store: &'a Arc<Store>, want: Want, may_free: bool) -> Self {
        let (settings, budget) = (&store.settings, store.settings.budget);
        let tiled = settings.tiled && want.class.is_some();
        Self {
            store,
            want,
            fit: if tiled { Fit::Tiled { budget } } else { Fit::Anywhere },
            may_free,
            sheds: !settings.tiled && want.size > settings.segment,
            whole_budget: budget <= settings.segment,
            out_of_memory: None,
        }
    }

    /// `ahead` gives the bytes that a new segment should have for the blocks that follow.
    pub fn run(mut self, ahead: impl Fn() -> usize) -> Result<Option<Box<Block>>> {
        loop {
            if let Break(found) = self.round(&ahead)? {
                return Ok(found);
            }
        }
    }

    fn round(&mut self, ahead: impl Fn() -> usize) -> Round {
        let store = self.store;
        let mut ledger = store.ledger.lock();
        if let found @ Some(_) = self.carve(&mut ledger, self.want, self.fit) {
            return Ok(Break(found));
        }
        if ledger.growing {
            drop(store.resized.wait(ledger, None));
            return Ok(Continue(()));
        }
        let can_grow = store.room(&ledger) >= self.want.size && self.out_of_memory.is_none();
        let hoard = store.settings.segment.saturating_mul(HOARD);
        if !can_grow || store.cached().1 > hoard {
            store.drain(&mut ledger);
            if let found @ Some(_) = self.carve(&mut ledger, self.want, self.fit) {
                return Ok(Break(found));
            }
        }
        if !can_grow {
            return self.make_room(ledger);
        }
        if std::mem::take(&mut self.sheds) && ledger.heap.idle() > hoard {
            store.free_idle_soon(ledger, self.may_free);
            return Ok(Continue(()));
        }
        let len = self.next_segment(&ledger, ahead());
        ledger.growing = true;
        drop(ledger);
        match self.grow(len) {
            Err(error @ Error::OutOfMemory { .. }) => self.out_of_memory = Some(error),
            grown => return grown.map(|block| Break(Some(block))),
        }
        Ok(Continue(()))
    }

    /// For a pool that cannot grow: takes any place that is left, or else frees idle segments.
    fn make_room(&mut self, mut ledger: MutexGuard<'_, Ledger>) -> Round {
        let (store, size) = (self.store, self.want.size);
        let (idle, tiled) = (ledger.heap.idle(), self.fit != Fit::Anywhere);
        let at_budget = self.out_of_memory.is_none();
        let freeing_helps = self.may_free && idle > 0 && store.room(&ledger) + idle >= size;
        // While one class alone is filling the budget, reshaping loses nothing to seams.
        let reshape = freeing_helps && tiled && at_budget && ledger.heap.holds_only(size);
        // A block off the tiling is not cached, so that it cannot spoil a later fill of the budget.
        let loose = if tiled { Want::pages(size) } else { self.want };
        if !reshape && let found @ Some(_) = self.carve(&mut ledger, loose, Fit::Anywhere) {
            return Ok(Break(found));
        }
        let refusal = self.out_of_memory.take();
        if freeing_helps {
            // A pool that has met its budget once becomes one segment, which suits any class.
            self.whole_budget |=
                store.settings.tiled && at_budget && idle == ledger.heap.reserved();
            store.free_idle(ledger);
        } else if self.may_free && ledger.freeing > 0 {
            drop(store.resized.wait(ledger, None));
        } else {
            return refusal.map_or(Ok(Break(None)), Err);
        }
        Ok(Continue(()))
    }

    fn carve(&self, ledger: &mut Ledger, want: Want, fit: Fit) -> Option<Box<Block>> {
        let place = self.store.settings.pooling.then(|| ledger.heap.carve(want.size, fit))??;
        Some(self.block(ledger, want, place))
    }

    fn block(&self, ledger: &Ledger, want: Want, place: Place) -> Box<Block> {
        let buffer = ledger.heap.backing(place).clone();
        Block::new(buffer, want.size, want.class, Some((self.store.clone(), place)))
    }

    /// The size of the segment to allocate, with `ahead` bytes needed soon.
    fn next_segment(&self, ledger: &Ledger, ahead: usize) -> usize {
        let (settings, Want { size, class }) = (&self.store.settings, self.want);
        let (room, segment) = (self.store.room(ledger), settings.segment);
        let usual = ledger.heap.reserved().clamp(segment / 4, segment);
        match class {
            _ if !settings.pooling => size,
            _ if self.whole_budget && room == settings.budget => room,
            // A power of two times the class is a multiple of many other classes as well.
            Some(_) => (size << (usual / size).max(1).ilog2()).max(ahead).min(room / size * size),
            // Whole huge pages, unless segments are so small that this would waste over 3%.
            None if ahead.max(segment) < 32 * HUGE_PAGE => ahead.min(room),
            None => ahead.next_multiple_of(HUGE_PAGE).min(room),
        }
    }

    /// Allocates a segment of `len` bytes, or less if memory is short, and cuts the block from it.
    fn grow(&self, mut len: usize) -> Result<Box<Block>> {
        let (store, size) = (self.store, self.want.size);
        let _done = store.on_resized(|ledger| ledger.growing = false);
        let region = loop {
            match store.allocator.allocate(len) {
                Err(Error::OutOfMemory { .. }) if len > size => {
                    len = (len / 2 / size).max(1) * size
                }
                result => break result?,
            }
        };
        if region.len() < len || !(region.as_ptr() as usize).is_multiple_of(PAGE) {
            return Err(Error::Invalid(format!(
                "the allocator gave {region:?} for {len} bytes at a multiple of {PAGE}"
            )));
        }
        tracing::debug!(?region, "the pool grew");
        let buffer = Buffer::lazy(region);
        if store.settings.registering == Registering::WhenMade {
            buffer.try_register();
        }
        let mut ledger = store.ledger.lock();
        let place = ledger.heap.add(Arc::new(buffer), len, size);
        Ok(self.block(&ledger, self.want, place))
    }
}
