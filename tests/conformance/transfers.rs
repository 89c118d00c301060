//! Reads and writes in the background. Those that stall start at offset 1, which keeps them off
//! the direct route and so within reach of the hooks.

use std::io::ErrorKind;
use std::time::Duration;

use gpu_lease::error::Cause;
use gpu_lease::{Batch, Engine, Error};

use crate::support::*;

pub fn a_transfer_is_awaited_on_any_thread(rig: &Rig) {
    let (source, copy, pool) = (rig.patterned("source", 3 * MIB), rig.create("copy"), rig.pool());
    let path = copy.path().to_owned();
    let task = async move {
        let (lease, read) = source.read_async(pool.lease_async(3 * MIB).await?, 0).await;
        let (view, written) = copy.write_async(lease.freeze(), 0).await;
        Ok::<_, Error>([read?.bytes(), written?.bytes(), view.len() as u64])
    };
    let counts = std::thread::spawn(|| block_on(task)).join().unwrap();
    assert_eq!(counts.unwrap(), [3 * MIB as u64; 3]);
    assert_bytes(&std::fs::read(path).unwrap(), &pattern(0, 3 * MIB));
}

pub fn many_transfers_run_without_being_polled(rig: &Rig) {
    let (file, pool) = (rig.patterned("file", MIB), rig.pool());
    let start = |offset: u64| file.read_async(pool.lease(300 * KIB).unwrap(), offset * 1024);
    let transfers: Vec<_> = (0..40).map(start).collect();
    eventually("all have ended", || transfers.iter().all(|transfer| transfer.is_done()));
    for (offset, transfer) in (0..).zip(transfers) {
        assert_eq!(transfer.bytes_done(), 300 * KIB as u64);
        let (lease, result) = transfer.wait();
        result.unwrap();
        assert_holds(&lease, &pattern(offset * 1024, 300 * KIB));
    }
}

pub fn a_failed_transfer_gives_its_memory_back(rig: &Rig) {
    let file = rig.open(&rig.scratch.patterned("read-only", 100));
    let (lease, result) = file.read_async(rig.lease_of(&[GUARD; 10]), 100).wait();
    assert_eq!(result.unwrap_err().kind(), ErrorKind::UnexpectedEof);
    let mut batch = Batch::new();
    batch.push(&file, 0..10, 0, 0);
    let (leases, outcome) = batch.write_async(vec![lease]).wait();
    assert_eq!(outcome.into_result().unwrap_err().raw_os_error(), Some(libc::EBADF));
    assert_holds(&leases[0], &[GUARD; 10]);
}

pub fn cancelling_ends_the_step_in_flight_and_skips_the_rest(rig: &Rig) {
    let (pool, path) = (rig.pool(), rig.scratch.patterned("file", 7 * MIB));
    let (engine, stall) = (Engine::builder().threads(1).build().unwrap(), Stall::default());
    let file = rig.options().engine(&engine).faults(stall.hook()).open(path).unwrap();
    let transfer = file.read_async(pool.lease_zeroed(6 * MIB).unwrap(), 1);
    stall.wait_until_reached();
    transfer.cancel();
    assert!(!transfer.wait_timeout(Duration::from_millis(10)));
    let (lease, result) = while_blocked(stall, || block_on(transfer));
    let Err(Error::Transfer(error)) = result else { panic!("{result:?}") };
    assert!(matches!(error.cause, Cause::Cancelled) && error.done > 0, "{error}");
    assert_holds(&lease, &[pattern(1, error.done), vec![0; 6 * MIB - error.done]].concat());
}

pub fn a_transfer_behind_the_gpu_is_cancelled_at_once(rig: &Rig) {
    let (file, pool, stream) = (rig.patterned("file", MIB), rig.pool(), rig.stream());
    let lease = pool.lease_zeroed(MIB).unwrap();
    let paused = rig.pause(&stream);
    lease.use_on(&stream).unwrap();
    let transfer = file.read_async(lease, 0);
    transfer.cancel();
    let (lease, result) = block_on(transfer);
    drop(paused);
    assert!(result.is_err() || !rig.is_simulated());
    assert_holds(&lease, &if result.is_ok() { pattern(0, MIB) } else { vec![0; MIB] });
}

pub fn a_dropped_write_finishes_and_returns_its_block(rig: &Rig) {
    let (pool, path) = (rig.pool_of(3 * MIB), rig.scratch.path("file"));
    let (mut lease, stall) = (pool.lease(3 * MIB).unwrap(), Stall::default());
    lease.copy_from_host(&pattern(0, 3 * MIB)).unwrap();
    let file = rig.options().create(true).faults(stall.hook()).open(&path).unwrap();
    drop((file.write_async(lease, 1), file));
    stall.wait_until_reached();
    assert!(pool.try_lease(1).is_err());
    while_blocked(stall, || pool.lease(3 * MIB)).unwrap();
    assert_bytes(&std::fs::read(path).unwrap()[1..], &pattern(0, 3 * MIB));
}
