//! What a forked child can and cannot do. The simulator aborts a child that calls its parent's GPU.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use gpu_lease::{Device, Error, File, Lease, Memory, Pool, Routing, Stats, Stream};
use rustix::mm::{MsyncFlags, msync};

use crate::child::{in_fork, isolated, simulating};
use crate::support::*;

#[test]
fn inherited_pools_fail_fast_while_the_parent_is_busy() {
    isolated(vec![], || {
        for rig in Rig::each() {
            let (pool, stream, done) = (rig.pool_of(MIB), rig.stream(), AtomicBool::new(false));
            let mut inherited = Some(pool.lease(PAGE).unwrap());
            inherited.as_mut().unwrap().fill_on(7, &stream).unwrap();
            std::thread::scope(|scope| {
                let _stop = scopeguard::guard((), |()| done.store(true, Ordering::Relaxed));
                scope.spawn(|| {
                    while !done.load(Ordering::Relaxed) {
                        for len in [PAGE, MIB / 2, 3 * MIB / 4] {
                            pool.lease(len).unwrap().use_on(&stream).unwrap();
                        }
                    }
                });
                for _ in 0..100 {
                    in_fork(|| {
                        let refusals = [
                            pool.lease(PAGE).err(),
                            pool.try_lease(PAGE).err(),
                            pool.lease_timeout(PAGE, PATIENCE).err(),
                            pool.lease_many(&[PAGE], PATIENCE).err(),
                            pool.lease_packed(&[1]).err(),
                            pool.reserve(PAGE, 1).err(),
                            block_on(pool.lease_async(PAGE)).err(),
                        ];
                        assert!(refusals.iter().all(|error| matches!(error, Some(Error::Forked))));
                        inherited = None;
                        pool.trim();
                        assert_eq!(pool.stats(), Stats::default());
                    });
                }
            });
            assert_holds(&inherited.unwrap(), &[7; PAGE]);
            pool.lease(MIB).unwrap();
        }
    });
}

#[test]
fn a_child_cannot_reach_the_gpu_and_drops_everything_quietly() {
    for vendor in VENDORS {
        isolated(simulating(vendor), || {
            let (scratch, device) = (Scratch::new(), Device::auto().unwrap());
            let (pool, stream) = (Pool::new(&device).unwrap(), Stream::new(&device).unwrap());
            let file = File::open(scratch.patterned("file", MIB)).unwrap();
            let mut lease = pool.lease(MIB - 1).unwrap();
            file.read_into_on(&mut lease, 0, &stream).unwrap();
            let (event, transfer) = (stream.record(), file.read_async(pool.lease(MIB).unwrap(), 0));
            assert!(transfer.wait_timeout(PATIENCE));
            wait_until_other_threads_sleep();
            let pinned = Pool::builder(&device).memory(Memory::Pinned).budget(PAGE).build();
            let pinned = pinned.unwrap().lease(PAGE).unwrap();
            let mut inherited = Some((lease, stream, file, event, transfer, pool));
            in_fork(|| {
                let (mut lease, stream, file, ..) = inherited.take().unwrap();
                let refusals = [
                    Device::auto().err(),
                    Pool::new(&device).err(),
                    Stream::new(&device).err(),
                    stream.synchronize().err(),
                    lease.to_vec().err(),
                    pinned.as_slice().err(),
                    lease.fill_on(0, &stream).err(),
                    file.read_into_at(&mut lease, 0).err(),
                    file.read_async(lease, 0).wait().1.err(),
                ];
                assert!(
                    refusals.iter().all(|error| matches!(error, Some(Error::Forked))),
                    "{refusals:?}"
                );
            });
            assert_holds(&inherited.unwrap().0, &pattern(0, MIB - 1));
        });
    }
}

#[test]
fn a_child_inherits_plain_host_pages_but_not_pinned_ones() {
    let is_mapped = |lease: &Lease| {
        // SAFETY: on Linux an asynchronous sync only checks the range.
        unsafe { msync(lease.as_ptr().cast_mut().cast(), PAGE, MsyncFlags::ASYNC) }.is_ok()
    };
    isolated(vec![], || {
        for memory in [Memory::Host, Memory::Pinned] {
            for rig in Rig::each_simulated().map(|rig| rig.with_memory(memory)) {
                let lease = rig.pool().lease(PAGE).unwrap();
                assert!(is_mapped(&lease));
                in_fork(|| assert_eq!(is_mapped(&lease), memory == Memory::Host));
            }
        }
    });
}

#[test]
fn a_child_reads_inherited_files_and_host_bytes_and_makes_its_own_pool() {
    isolated(vec![], || {
        let rig = Rig::host();
        let own_engine = rig.patterned("file", 5 * MIB + 1);
        let files = [File::open(own_engine.path()).unwrap(), own_engine];
        let read_both = |pool: &Pool| {
            for file in &files {
                evict(file.path(), 2 * MIB as u64);
                let (lease, result) = file.read_async(pool.lease(5 * MIB).unwrap(), 1).wait();
                result.unwrap();
                assert_holds(&lease, &pattern(1, 5 * MIB));
            }
        };
        let (pool, view) = (rig.pool(), rig.lease_of(b"inherited").freeze());
        read_both(&pool);
        wait_until_other_threads_sleep();
        in_fork(|| {
            assert_eq!(view.slice(2..).unwrap().as_slice().unwrap(), b"herited");
            read_both(&Pool::new(&Device::host()).unwrap());
        });
        read_both(&pool);
    });
}

/// A thread that is starting or ending holds a lock of the standard library's, which a child that
/// starts threads of its own must not inherit.
fn wait_until_other_threads_sleep() {
    eventually("only this thread runs", || {
        let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
        let states = tasks.flat_map(|task| fs::read_to_string(task.path().join("stat")));
        states.filter(|state| !state.contains(") S ")).count() <= 1
    });
}

#[test]
fn a_child_that_drops_an_atomic_file_leaves_it_to_the_parent() {
    isolated(vec![], || {
        // The direct route gives the file a temporary name, which a drop removes.
        let rig = Rig::host().with_routing(Routing::Direct);
        let mut file = rig.options().create_atomic(rig.scratch.path("state")).ok();
        in_fork(|| file = None);
        file.unwrap().commit().unwrap();
        assert_eq!(rig.scratch.names(), ["state"]);
    });
}
