//! Finds blocks without waiting for their holders: from the caches, the heap or the allocator.

use std::sync::Arc;

use super::block::{Block, Blocks};
use super::heap::{Fit, Place};
use super::size_class::Want;
use super::store::{Ledger, Registering, Store};
use crate::error::{Error, Result};
use crate::register::Buffer;
use crate::{HUGE_PAGE, PAGE};

/// Caches may keep this many segments' worth of idle blocks before they are emptied to avoid
/// growth. Emptying them at every miss would keep a mixed workload from ever getting warm.
const HOARD: usize = 4;

/// A call for blocks, to be met in full or not at all.
pub(super) struct Order {
    /// What each lease would like, with the bytes that it needs.
    wants: Vec<(Want, usize)>,
    /// The bytes asked for, for error messages.
    pub requested: usize,
    /// The fewest bytes that could meet it.
    pub least: usize,
}

impl Order {
    pub fn new(wants: impl IntoIterator<Item = (Want, usize)>) -> Self {
        let wants: Vec<_> = wants.into_iter().collect();
        let total = |bytes: fn(usize) -> usize| {
            wants.iter().fold(0, |sum: usize, &(_, len)| sum.saturating_add(bytes(len)))
        };
        Self { requested: total(|len| len), least: total(|len| Want::pages(len).size), wants }
    }
}

/// What an attempt may do.
#[derive(Clone, Copy)]
pub(super) struct Rights {
    /// Free idle segments, which waits for the whole device.
    pub free: bool,
    /// Take memory that the first waiter could use now.
    pub first_in_line: bool,
}

/// The blocks, or `None` if the budget has no room.
pub(super) type Supplied<T = Blocks> = Result<Option<T>>;

impl Store {
    pub fn supply(self: &Arc<Self>, order: &Order, rights: Rights) -> Supplied {
        if let [(want, _)] = order.wants[..]
            && let Some(block) = want.class.and_then(|class| self.caches.take(class))
        {
            return Ok(Some(vec![block]));
        }
        if !self.admits(order, rights) {
            return Ok(None);
        }
        let liked: Vec<_> = order.wants.iter().map(|&(want, _)| want).collect();
        let first_try = self.supply_all(&liked, self.settings.segment, rights);
        if !matches!(first_try, Ok(None) | Err(Error::OutOfMemory { .. })) {
            return first_try;
        }
        // Rounding to classes, or the seams between segments, may be all that is in the way.
        let needed: Vec<_> = order.wants.iter().map(|&(_, len)| Want::pages(len)).collect();
        let ledger = self.ledger.lock();
        if needed.len() > 1 && rights.free && self.room(&ledger) + ledger.heap.idle() >= order.least
        {
            self.free_idle(ledger);
        } else {
            drop(ledger);
        }
        self.supply_all(&needed, usize::MAX, rights)
    }

    /// Whether the order fits by count of bytes, and is not ahead of its turn.
    fn admits(&self, order: &Order, rights: Rights) -> bool {
        let mut ledger = self.ledger.lock();
        if self.settings.budget - ledger.heap.carved() < order.least {
            self.drain(&mut ledger);
        }
        let unused = self.settings.budget - ledger.heap.carved();
        let promised = ledger
            .waiters
            .front()
            .map(|first| first.bytes)
            .filter(|&bytes| !rights.first_in_line && bytes <= unused);
        order.least <= unused - promised.unwrap_or(0)
    }

    /// A new segment is sized for the blocks that follow too, until it has `run` bytes.
    fn supply_all(self: &Arc<Self>, wants: &[Want], run: usize, rights: Rights) -> Supplied {
        let mut blocks = Vec::with_capacity(wants.len());
        for (index, &want) in wants.iter().enumerate() {
            let ahead = || {
                let alike = wants[index..].iter().take_while(|next| next.class == want.class);
                alike
                    .scan(0, |sum, next| (*sum < run).then(|| *sum += next.size).map(|()| *sum))
                    .last()
                    .unwrap_or(0)
            };
            match self.supply_one(want, ahead, rights) {
                Ok(Some(block)) => blocks.push(block),
                refusal => {
                    let mut ledger = self.ledger.lock();
                    blocks.into_iter().for_each(|block| _ = ledger.take_back(&block));
                    // The first waiter must not wake itself, or it would never sleep.
                    if rights.first_in_line {
                        drop(ledger)
                    } else {
                        super::store::wake_first(ledger)
                    }
                    if !self.settings.pooling && index > 0 {
                        self.free_idle(self.ledger.lock());
                    }
                    return refusal.map(|_| None);
                }
            }
        }
        Ok(Some(blocks))
    }

    fn supply_one(
        self: &Arc<Self>,
        want: Want,
        ahead: impl Fn() -> usize,
        rights: Rights,
    ) -> Supplied<Box<Block>> {
        if let Some(block) = want.class.and_then(|class| self.caches.take(class)) {
            return Ok(Some(block));
        }
        let (budget, size) = (self.settings.budget, want.size);
        let tiled = self.settings.tiled && want.class.is_some();
        let fit = if tiled { Fit::Tiled { budget } } else { Fit::Anywhere };
        // A block off the tiling is not cached, so that it cannot spoil a later fill of the budget.
        let loose = if tiled { Want::pages(size) } else { want };
        let hoard = self.settings.segment.saturating_mul(HOARD);
        // With no budget of the user's to stop it, a run of ever larger leases would keep each
        // segment that it has outgrown, until the machine had no memory left.
        let mut sheds = !self.settings.tiled && size > self.settings.segment;
        let mut out_of_memory = None;
        let mut whole_budget = budget <= self.settings.segment;
        loop {
            let mut ledger = self.ledger.lock();
            if let Some(block) = self.carve(&mut ledger, want, fit) {
                return Ok(Some(block));
            }
            if ledger.growing {
                drop(self.resized.wait(ledger, None));
                continue;
            }
            let room = self.room(&ledger);
            let can_grow = room >= size && out_of_memory.is_none();
            if !can_grow || self.cached().1 > hoard {
                self.drain(&mut ledger);
                if let Some(block) = self.carve(&mut ledger, want, fit) {
                    return Ok(Some(block));
                }
            }
            if can_grow && std::mem::take(&mut sheds) && ledger.heap.idle() > hoard {
                self.free_idle_soon(ledger, rights.free);
                continue;
            }
            if can_grow {
                let len = self.next_segment(&ledger, want, ahead(), whole_budget);
                ledger.growing = true;
                drop(ledger);
                match self.grow(want, len) {
                    Err(error @ Error::OutOfMemory { .. }) => out_of_memory = Some(error),
                    grown => return grown.map(Some),
                }
                continue;
            }

            let idle = ledger.heap.idle();
            let freeing_helps = rights.free && idle > 0 && room + idle >= size;
            // While one class alone is filling the budget, reshaping loses nothing to seams.
            let reshape =
                freeing_helps && tiled && out_of_memory.is_none() && ledger.heap.holds_only(size);
            if !reshape && let Some(block) = self.carve(&mut ledger, loose, Fit::Anywhere) {
                return Ok(Some(block));
            }
            if freeing_helps {
                // A pool that has met its budget once becomes one segment, which suits any class.
                whole_budget |= self.settings.tiled
                    && out_of_memory.is_none()
                    && idle == ledger.heap.reserved();
                self.free_idle(ledger);
            } else if rights.free && ledger.freeing > 0 {
                drop(self.resized.wait(ledger, None));
            } else {
                return out_of_memory.map_or(Ok(None), Err);
            }
            out_of_memory = None;
        }
    }

    fn room(&self, ledger: &Ledger) -> usize {
        self.settings.budget - ledger.heap.reserved() - ledger.freeing
    }

    fn carve(self: &Arc<Self>, ledger: &mut Ledger, want: Want, fit: Fit) -> Option<Box<Block>> {
        let place = self.settings.pooling.then(|| ledger.heap.carve(want.size, fit))??;
        Some(self.block(ledger, want, place))
    }

    fn block(self: &Arc<Self>, ledger: &Ledger, want: Want, place: Place) -> Box<Block> {
        Block::new(
            ledger.heap.backing(place).clone(),
            want.size,
            want.class,
            Some((self.clone(), place)),
        )
    }

    /// The size of the segment to allocate for `want`, with `ahead` bytes needed soon.
    fn next_segment(&self, ledger: &Ledger, want: Want, ahead: usize, whole_budget: bool) -> usize {
        let (room, segment) = (self.room(ledger), self.settings.segment);
        let usual = ledger.heap.reserved().clamp(segment / 4, segment);
        match want.class {
            _ if !self.settings.pooling => want.size,
            _ if whole_budget && room == self.settings.budget => room,
            // A power of two times the class is a multiple of many other classes as well.
            Some(_) => (want.size << (usual / want.size).max(1).ilog2())
                .max(ahead)
                .min(room / want.size * want.size),
            // Whole huge pages, unless segments are so small that this would waste over 3%.
            None if ahead.max(segment) < 32 * HUGE_PAGE => ahead.min(room),
            None => ahead.next_multiple_of(HUGE_PAGE).min(room),
        }
    }

    /// Allocates a segment of `len` bytes, or less if memory is short, and cuts `want` from it.
    fn grow(self: &Arc<Self>, want: Want, mut len: usize) -> Result<Box<Block>> {
        let _done = self.on_resized(|ledger| ledger.growing = false);
        let region = loop {
            match self.allocator.allocate(len) {
                Err(Error::OutOfMemory { .. }) if len > want.size => {
                    len = (len / 2 / want.size).max(1) * want.size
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
        if self.settings.registering == Registering::WhenMade {
            buffer.try_register();
        }
        let mut ledger = self.ledger.lock();
        let place = ledger.heap.add(Arc::new(buffer), len, want.size);
        Ok(self.block(&ledger, want, place))
    }
}
