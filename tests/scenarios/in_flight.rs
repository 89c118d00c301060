//! Transfers that outlast the code that started them.

use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use gpu_lease::io::faults::Call;
use gpu_lease::{Batch, Error, File, Lease, Pool, Routing, Stream, Transfer};

use crate::support::*;

/// Stalls a read into a pool's only block, gives up its handle and its file, and sees that both
/// the block and the descriptor stay until the read ends.
fn abandon_a_read(rig: &Rig, pool: &Pool, abandon: fn(Box<dyn Send>)) {
    let (path, stall) = (rig.scratch.patterned("file", MIB), ReadStall::new(rig));
    let file = stall.options().open(&path).unwrap();
    let descriptor = format!("/proc/self/fd/{}", file.as_fd().as_raw_fd());
    let path = path.canonicalize().unwrap();
    let is_open = || std::fs::read_link(&descriptor).is_ok_and(|target| target == path);

    let transfer = file.read_async(pool.lease(MIB).unwrap(), 0);
    stall.wait_until_reached();
    assert!(!transfer.is_done());
    abandon(Box::new(transfer));
    drop(file);
    assert!(matches!(pool.try_lease(MIB), Err(Error::Exhausted(_))) && is_open());
    drop(stall);
    eventually("the descriptor is closed", || !is_open());
}

fn on_every_route() -> impl Iterator<Item = Rig> {
    let routed = |routing| Rig::each_simulated().map(move |rig| rig.with_routing(routing));
    std::iter::once(Rig::host())
        .chain([Routing::Staged, Routing::Direct].into_iter().flat_map(routed))
}

#[test]
fn a_dropped_read_holds_its_block_and_file_until_it_ends() {
    for rig in on_every_route() {
        let pool = rig.pool_of(MIB);
        abandon_a_read(&rig, &pool, drop);
        pool.lease(MIB).unwrap();
    }
}

#[test]
fn a_forgotten_read_costs_its_block_and_nothing_else() {
    for rig in on_every_route() {
        let pool = rig.pool_of(MIB);
        abandon_a_read(&rig, &pool, std::mem::forget);
        assert!(matches!(pool.lease(MIB), Err(Error::Exhausted(full)) if full.leased == MIB));
        if rig.is_simulated() {
            rig.sim().allow_leaks();
        }
    }
}

#[test]
fn reads_queued_behind_a_stream_keep_their_own_arguments() {
    const LEN: usize = 2 * PAGE;
    let offset = |index: usize| (if index == 40 { 64 * LEN - 1 } else { index * LEN }) as u64;
    let queue = |file: File, pool: &Pool, stream: &Stream| -> Vec<Transfer<Vec<Lease>>> {
        let start = |index| {
            let (mut batch, range) = (Batch::new(), offset(index)..offset(index) + LEN as u64);
            batch.after(&stream.record().unwrap()).push(&file, range, 0, 0);
            batch.read_async(vec![pool.lease(LEN).unwrap()])
        };
        (0..64).map(start).collect()
    };
    for rig in on_every_route().filter(Rig::is_simulated) {
        let (pool, stream) = (rig.pool(), rig.stream());
        let paused = rig.pause(&stream);
        let transfers = queue(rig.patterned("file", 64 * LEN), &pool, &stream);
        assert!(!transfers.iter().any(Transfer::is_done));
        drop(paused);
        for (index, (leases, outcome)) in transfers.into_iter().map(Transfer::wait).enumerate() {
            match outcome.into_result() {
                Ok(_) if index != 40 => assert_holds(&leases[0], &pattern(offset(index), LEN)),
                other => {
                    assert_eq!((index, other.unwrap_err().kind()), (40, ErrorKind::UnexpectedEof))
                }
            }
        }
    }
}

#[test]
fn a_blocking_read_unwinds_only_after_its_other_steps() {
    static STALLED: AtomicUsize = AtomicUsize::new(0);
    static PANICKED: AtomicBool = AtomicBool::new(false);
    let (rig, stall) = (Rig::host(), Stall::default());
    let (hold, caller) = (stall.hook(), std::thread::current().id());
    let hook = move |call| {
        if matches!(call, Call::Read { .. }) {
            if std::thread::current().id() == caller {
                eventually("a worker reads", || STALLED.load(Ordering::SeqCst) > 0);
                PANICKED.store(true, Ordering::SeqCst);
                std::panic::resume_unwind(Box::new(()));
            }
            STALLED.fetch_add(1, Ordering::SeqCst);
            hold(call);
            STALLED.fetch_sub(1, Ordering::SeqCst);
        }
        None
    };
    let file = rig.options().faults(hook).open(rig.scratch.patterned("file", 8 * MIB)).unwrap();
    let mut lease = rig.pool().lease(8 * MIB).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            eventually("the caller panics", || PANICKED.load(Ordering::SeqCst));
            while_blocked(stall, || ());
        });
        catch_unwind(AssertUnwindSafe(|| file.read_into_at(&mut lease, 0))).unwrap_err();
        assert_eq!(STALLED.load(Ordering::SeqCst), 0);
    });
}

#[test]
fn pool_file_stream_and_lease_drop_in_any_order() {
    let order = |number: usize| [number % 4, number / 4 % 3, number / 12, 0];
    for rig in Rig::each_simulated() {
        for number in 0..24 {
            let (pool, file, stream) = (rig.pool(), rig.patterned("file", MIB), rig.stream());
            let mut lease = pool.lease(MIB - 1).unwrap();
            file.read_into_on(&mut lease, 0, &stream).unwrap();
            lease.use_on(&stream).unwrap();
            let mut parts: Vec<Box<dyn Send>> =
                vec![Box::new(pool), Box::new(file), Box::new(stream), Box::new(lease)];
            order(number).into_iter().for_each(|index| drop(parts.remove(index)));
            let live = || rig.sim().live();
            eventually("all is freed", || live().allocations + live().files == 0);
        }
    }
}
