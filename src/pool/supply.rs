//! Meets an order for blocks, in full or not at all, without waiting for their holders.

use std::sync::Arc;

use super::block::{Block, Blocks};
use super::search::Search;
use super::size_class::Want;
use super::store::{Store, wake_first};
use crate::error::{Error, Result};

/// A call for blocks.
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
pub(super) type Supplied = Result<Option<Blocks>>;

impl Store {
    pub fn supply(self: &Arc<Self>, order: &Order, rights: Rights) -> Supplied {
        if let [(want, _)] = order.wants[..]
            && let Some(block) = self.take_cached(want)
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
            let search = || Search::new(self, want, rights.free).run(ahead);
            match self.take_cached(want).map_or_else(search, |block| Ok(Some(block))) {
                Ok(Some(block)) => blocks.push(block),
                refusal => {
                    self.give_back(blocks, rights);
                    return refusal.map(|_| None);
                }
            }
        }
        Ok(Some(blocks))
    }

    fn take_cached(&self, want: Want) -> Option<Box<Block>> {
        self.caches.take(want.class?)
    }

    /// Undoes the part of an order that was met.
    fn give_back(&self, blocks: Blocks, rights: Rights) {
        let frees = !self.settings.pooling && !blocks.is_empty();
        let mut ledger = self.ledger.lock();
        blocks.into_iter().for_each(|block| _ = ledger.take_back(&block));
        // The first waiter must not wake itself, or it would never sleep.
        if rights.first_in_line {
            drop(ledger)
        } else {
            wake_first(ledger)
        }
        if frees {
            self.free_idle(self.ledger.lock());
        }
    }
}
