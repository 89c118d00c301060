//! Leasing and releasing.

use std::alloc::{GlobalAlloc, Layout};
use std::collections::HashMap;
use std::hint::black_box;
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::time::Duration;

use gpu_lease::Pool;
use mimalloc::MiMalloc;

use crate::suite::{Run, Suite, Work, run, scaled, timed};

/// The design of CuPy's pinned pool: one lock, a map of free blocks by size and one of blocks in
/// use. Its blocks are only numbers, which flatters it.
#[derive(Default)]
struct LockedPool(Mutex<Maps>);

#[derive(Default)]
struct Maps {
    free: HashMap<usize, Vec<usize>>,
    in_use: HashMap<usize, usize>,
    next: usize,
}

struct LockedBlock<'a>(&'a LockedPool, usize);

impl LockedPool {
    fn lease(&self, len: usize) -> LockedBlock<'_> {
        let (size, mut maps) = (len.next_power_of_two(), self.0.lock().unwrap());
        let address = maps.free.entry(size).or_default().pop().unwrap_or_else(|| {
            maps.next += size;
            maps.next
        });
        maps.in_use.insert(address, size);
        LockedBlock(self, address)
    }
}

impl Drop for LockedBlock<'_> {
    fn drop(&mut self) {
        let mut maps = self.0.0.lock().unwrap();
        let size = maps.in_use.remove(&self.1).unwrap();
        maps.free.entry(size).or_default().push(self.1);
    }
}

#[derive(Clone, Copy)]
enum Pattern {
    Threads(usize),
    /// One thread leases and another releases. Leases cross in groups, so the channel costs little.
    HandOver,
}

/// The time for `count` leases on each thread, going round the powers of two from 4 KiB to 64 MiB.
fn measure<T: Send>(pattern: Pattern, count: usize, lease: impl Fn(usize) -> T + Sync) -> Duration {
    const GROUP: usize = 240;
    let sizes: [usize; 15] = black_box(std::array::from_fn(|doubling| 4096 << doubling));
    std::thread::scope(|scope| match pattern {
        Pattern::Threads(threads) => {
            let start = Arc::new(Barrier::new(threads));
            let work = |start: Arc<Barrier>| {
                let lease = &lease;
                scope.spawn(move || {
                    start.wait();
                    timed(|| {
                        (0..count / sizes.len())
                            .for_each(|_| sizes.iter().for_each(|&len| _ = black_box(&lease(len))))
                    })
                    .0
                })
            };
            let threads: Vec<_> = std::iter::repeat_n(start, threads).map(work).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).max().unwrap()
        }
        Pattern::HandOver => {
            let (send, receive) = mpsc::sync_channel::<Vec<T>>(2);
            let releaser = scope.spawn(move || receive.into_iter().for_each(drop));
            let work = || {
                for _ in 0..count.div_ceil(GROUP) {
                    send.send(sizes.iter().cycle().take(GROUP).map(|&len| lease(len)).collect())
                        .unwrap();
                }
                drop(send);
                releaser.join().unwrap();
            };
            timed(work).0
        }
    })
}

pub fn contests(suite: &mut Suite) {
    let count = scaled(1_200_000);
    let patterns = [
        ("one thread", Pattern::Threads(1)),
        ("two threads", Pattern::Threads(2)),
        ("released on another thread", Pattern::HandOver),
    ];
    for (name, pattern) in patterns {
        suite.contest(
            &format!("alloc/4 KiB to 64 MiB, {name}"),
            Work::Operations(count),
            &["mutex and hash maps"],
            |device| {
                let (pool, locked) = (Pool::new(device).unwrap(), LockedPool::default());
                vec![
                    run(move || measure(pattern, count, |len| pool.lease(len).unwrap())),
                    run(move || measure(pattern, count, |len| locked.lease(len))),
                ]
            },
        );
    }

    suite.contest("alloc/4 KiB", Work::Operations(count), &["mimalloc"], |device| {
        let pool = Pool::new(device).unwrap();
        let mimalloc = || {
            let layout = Layout::from_size_align(black_box(4096), 16).unwrap();
            // SAFETY: the size is not zero, and the block is freed with the layout that made it.
            unsafe { MiMalloc.dealloc(black_box(MiMalloc.alloc(layout)), layout) }
        };
        vec![
            repeated(count, move || _ = black_box(&pool.lease(black_box(4096)).unwrap())),
            repeated(count, mimalloc),
        ]
    });
}

pub fn repeated(count: usize, mut once: impl FnMut() + 'static) -> Run {
    run(move || timed(|| (0..count).for_each(|_| once())).0)
}
