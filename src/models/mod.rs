//! Loom models of the real pool and engine. Run them with `scripts/loom`.
//!
//! Each uses a pool of one block. Loom fails a model on a deadlock, which is how a lost wake-up
//! shows, and on a data race on the cell that stands for the block's bytes.

mod caches;
mod sharing;
mod transfers;
mod waiters;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::thread::JoinHandle;

use crate::alloc::{Allocator, Region};
use crate::{Device, Lease, Memory, PAGE, Pool, Result, Routing};

/// A limit that no clock reaches, so the wait ends only if it is woken.
const FOR_EVER: Duration = Duration::MAX;

/// Runs `model` under each order of its threads' steps.
fn explore(model: impl Fn(Pool, Witness) + Send + Sync + 'static) {
    let (model, runs) = (Arc::new(model), Arc::new(AtomicUsize::new(0)));
    let counted = runs.clone();
    loom::model(move || {
        counted.fetch_add(1, Ordering::Relaxed);
        let model = model.clone();
        spawn(move || {
            let witness = Witness::default();
            let allocator = Witnessed(Device::host(), witness.clone());
            let builder = Pool::builder(&Device::host()).routing(Routing::Staged);
            model(builder.allocator(allocator).budget(PAGE).build().unwrap(), witness);
        });
    });
    print!("{} interleavings: ", runs.load(Ordering::Relaxed));
}

fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    crate::sync::builder().spawn(work).unwrap()
}

/// Runs `work` on another thread, with its own handles.
fn spawn_with<T: Send + 'static>(
    pool: &Pool,
    witness: &Witness,
    work: impl FnOnce(&Pool, &Witness) -> T + Send + 'static,
) -> JoinHandle<T> {
    let (pool, witness) = (pool.clone(), witness.clone());
    spawn(move || work(&pool, &witness))
}

/// The block is back exactly once: it can be leased, and nothing more can.
#[track_caller]
fn assert_whole(pool: &Pool, witness: &Witness) {
    let stats = pool.stats();
    assert_eq!((stats.leased, stats.pending, stats.free), (0, 0, stats.reserved));
    assert!(stats.free_blocks <= 1);
    let lease = pool.try_lease(PAGE).unwrap();
    witness.write(&lease);
    assert!(pool.try_lease(PAGE).is_err());
}

/// Stands for the block's bytes, and counts the segments that exist.
#[derive(Clone, Default)]
struct Witness(Arc<Facts>);

#[derive(Default)]
struct Facts {
    bytes: UnsafeCell<()>,
    /// Not loom's, so that counting orders nothing.
    segments: AtomicUsize,
}

// SAFETY: the cell holds no data. It is there so that loom reports accesses that race.
unsafe impl Sync for Facts {}

impl Witness {
    fn read(&self, _held: &crate::Span) {
        self.0.bytes.with(|_| assert_eq!(self.segments(), 1));
    }

    fn write(&self, _held: &Lease) {
        self.0.bytes.with_mut(|_| assert_eq!(self.segments(), 1));
    }

    fn segments(&self) -> usize {
        self.0.segments.load(Ordering::Relaxed)
    }
}

struct Witnessed(Device, Witness);

#[repr(C, align(4096))]
struct Segment([u8; PAGE], Witness);

// SAFETY: each region is a fresh page of host memory.
unsafe impl Allocator for Witnessed {
    fn device(&self) -> &Device {
        &self.0
    }

    fn memory(&self) -> Memory {
        Memory::Host
    }

    fn allocate(&self, len: usize) -> Result<Region> {
        let others = self.1.0.segments.fetch_add(1, Ordering::Relaxed);
        assert_eq!((len, others), (PAGE, 0), "the budget was exceeded");
        let mut segment = Box::new(Segment([0; PAGE], self.1.clone()));
        // SAFETY: the region owns the box, whose bytes do not move with it.
        unsafe {
            Region::from_raw_parts(&self.0, Memory::Host, segment.0.as_mut_ptr(), len, segment)
        }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        let facts = &self.1.0;
        facts.bytes.with_mut(|_| facts.segments.fetch_sub(1, Ordering::Relaxed));
    }
}
