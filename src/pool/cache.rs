//! The first two tiers of the pool: a cache per thread, and a shared list per class.
//!
//! A hit is one atomic swap on a cache line that no other thread writes. Any thread can empty a
//! cache, and leaves its slots *shut* when it does. Storing into a shut slot fails, so a release
//! cannot hide a block from a waiter, and never has to look at the pool after giving its block
//! up, when the pool may already be gone. A thread reopens its slots under the class's lock.

use std::ptr;

use crossbeam::utils::CachePadded;
use once_cell::race::OnceBox;

use super::lane::{self, LANES};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

/// Holds a box, or is empty (null), or is shut (dangling).
struct Slot<T>(AtomicPtr<T>);

/// Loom pays for each slot, and one shows all that eight do.
const SLOTS: usize = if cfg!(gpu_lease_loom) { 1 } else { 8 };

/// One thread's blocks of one class: one cache line.
#[repr(align(64))]
struct Row<T>([Slot<T>; SLOTS]);

struct Shared<T> {
    list: Vec<Box<T>>,
    /// The lanes whose row of this class is open.
    open_lanes: Vec<usize>,
}

pub(super) struct Caches<T> {
    lanes: [OnceBox<Box<[Row<T>]>>; LANES],
    shared: Box<[CachePadded<Mutex<Shared<T>>>]>,
    /// While set, nothing is cached. Read under a class's lock, which orders it.
    bypassed: AtomicBool,
}

impl<T> Slot<T> {
    const SHUT: *mut T = ptr::dangling_mut();

    #[inline]
    fn holds(pointer: *mut T) -> bool {
        pointer.addr() > Self::SHUT.addr()
    }

    #[inline]
    fn take(&self) -> Option<Box<T>> {
        let seen = self.0.load(Ordering::Relaxed);
        // Acquire pairs with `put`, so that the last holder's writes come before the next one's.
        let won = Self::holds(seen)
            && self
                .0
                .compare_exchange(seen, ptr::null_mut(), Ordering::Acquire, Ordering::Relaxed)
                .is_ok();
        // SAFETY: `put` stored a box, and the exchange made this thread its one owner.
        won.then(|| unsafe { Box::from_raw(seen) })
    }

    #[inline]
    fn put(&self, item: Box<T>) -> Result<(), Box<T>> {
        if !self.0.load(Ordering::Relaxed).is_null() {
            return Err(item);
        }
        let item = Box::into_raw(item);
        match self.0.compare_exchange(ptr::null_mut(), item, Ordering::Release, Ordering::Relaxed) {
            Ok(_) => Ok(()),
            // SAFETY: the box was not stored, so it is still ours.
            Err(_) => Err(unsafe { Box::from_raw(item) }),
        }
    }

    /// Leaves the slot empty or shut, and gives what it held.
    fn reset(&self, shut: bool) -> Option<Box<T>> {
        let old = self.0.swap(if shut { Self::SHUT } else { ptr::null_mut() }, Ordering::Acquire);
        // SAFETY: as in `take`.
        Self::holds(old).then(|| unsafe { Box::from_raw(old) })
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        self.reset(true);
    }
}

impl<T> Row<T> {
    #[inline]
    fn put(&self, mut item: Box<T>) -> Result<(), Box<T>> {
        for slot in &self.0 {
            match slot.put(item) {
                Ok(()) => return Ok(()),
                Err(back) => item = back,
            }
        }
        Err(item)
    }
}

impl<T: Send> Caches<T> {
    pub fn new(classes: usize) -> Self {
        let shared =
            || CachePadded::new(Mutex::new(Shared { list: Vec::new(), open_lanes: Vec::new() }));
        Self {
            lanes: [const { OnceBox::new() }; LANES],
            shared: std::iter::repeat_with(shared).take(classes).collect(),
            bypassed: AtomicBool::new(false),
        }
    }

    #[inline]
    fn row(&self, lane: usize, class: usize) -> Option<&Row<T>> {
        self.lanes.get(lane)?.get()?.get(class)
    }

    /// A block from this thread's own cache.
    #[inline]
    pub fn take_own(&self, class: usize) -> Option<Box<T>> {
        self.row(lane::peek(), class)?.0.iter().find_map(Slot::take)
    }

    /// Stores a block in this thread's own cache, if that is open and has room.
    #[inline]
    pub fn put_own(&self, class: usize, item: Box<T>) -> Result<(), Box<T>> {
        match self.row(lane::peek(), class) {
            Some(row) => row.put(item),
            None => Err(item),
        }
    }

    /// A block from this thread's cache or from the shared list, which also refills the cache.
    pub fn take(&self, class: usize) -> Option<Box<T>> {
        self.take_own(class).or_else(|| {
            // Blocks move under the lock, so that `drain` never misses one on its way.
            let mut shared = self.shared[class].lock();
            let item = shared.list.pop()?;
            for slot in self.open_row(class, &mut shared).map_or(&[][..], |row| &row.0) {
                let Some(next) = shared.list.pop() else { break };
                shared.list.extend(slot.put(next).err());
            }
            Some(item)
        })
    }

    /// Caches a block unless caching is bypassed. A full cache moves to the shared list.
    pub fn put(&self, class: usize, item: Box<T>) -> Result<(), Box<T>> {
        let mut shared = self.shared[class].lock();
        let Some(row) = self.open_row(class, &mut shared) else { return Err(item) };
        if let Err(item) = row.put(item) {
            shared.list.extend(row.0.iter().filter_map(Slot::take).chain([item]));
        }
        Ok(())
    }

    fn open_row(&self, class: usize, shared: &mut Shared<T>) -> Option<&Row<T>> {
        if self.bypassed.load(Ordering::Relaxed) {
            return None;
        }
        let lane = lane::claim();
        let shut_row = || Row(std::array::from_fn(|_| Slot(AtomicPtr::new(Slot::SHUT))));
        let rows = self.lanes[lane]
            .get_or_init(|| Box::new(self.shared.iter().map(|_| shut_row()).collect()));
        let row = &rows[class];
        if row.0[0].0.load(Ordering::Relaxed) == Slot::SHUT {
            shared.list.extend(row.0.iter().filter_map(|slot| slot.reset(false)));
            shared.open_lanes.push(lane);
        }
        Some(row)
    }

    /// Stops or resumes caching. Stopping takes effect with the next [`drain`](Self::drain).
    pub fn bypass(&self, bypassed: bool) {
        self.bypassed.store(bypassed, Ordering::Relaxed);
    }

    /// Takes every block from every cache and list.
    pub fn drain(&self, mut each: impl FnMut(Box<T>)) {
        for (class, shared) in self.shared.iter().enumerate() {
            let mut shared = shared.lock();
            for row in shared.open_lanes.drain(..).filter_map(|lane| self.row(lane, class)) {
                row.0.iter().filter_map(|slot| slot.reset(true)).for_each(&mut each);
            }
            shared.list.drain(..).for_each(&mut each);
        }
    }

    /// The number of cached blocks of each class. Other threads may change it meanwhile.
    pub fn counts(&self) -> impl Iterator<Item = usize> {
        self.shared.iter().enumerate().map(|(class, shared)| {
            let shared = shared.lock();
            let slots = shared
                .open_lanes
                .iter()
                .filter_map(|&lane| self.row(lane, class))
                .flat_map(|row| &row.0);
            shared.list.len()
                + slots.filter(|slot| Slot::holds(slot.0.load(Ordering::Relaxed))).count()
        })
    }
}
