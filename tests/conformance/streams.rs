//! Order between GPU work, reuse and file I/O. Only a simulated stream can be held back, so only
//! there do these also check that the work really was pending.

use std::sync::Arc;

use gpu_lease::{Batch, Lease, Memory, Stream};

use crate::support::*;

/// Queues a copy of `byte`s into the lease, which runs late on pinned memory too. Keep the source
/// that it gives: freeing that waits for the stream.
fn overwrite_on(rig: &Rig, lease: &mut Lease, byte: u8, stream: &Stream) -> Lease {
    let pool = rig.builder().memory(Memory::Device).budget(MIB).build().unwrap();
    let mut source = pool.lease(lease.len()).unwrap();
    source.fill(byte).unwrap();
    lease.copy_from_on(&source, stream).unwrap();
    source
}

pub fn a_block_is_pending_until_every_stream_has_passed(rig: &Rig) {
    let (pool, streams) = (rig.pool_of(MIB), [rig.stream(), rig.stream()]);
    let [first, second] = streams.each_ref().map(|stream| rig.pause(stream));
    let mut head = pool.lease(MIB).unwrap();
    let tail = head.split_off(1).unwrap().freeze();
    assert_eq!(head.use_on(&streams[0]).unwrap().cast_const(), head.as_ptr());
    tail.slice(5..).unwrap().use_on(&streams[1]).unwrap();
    drop((head, tail, first));
    streams[0].synchronize().unwrap();
    if rig.is_simulated() {
        assert_eq!((pool.stats().pending, pool.try_lease(1).is_err()), (MIB, true));
    }
    assert_eq!(while_blocked(second, || pool.lease(MIB)).unwrap().len(), MIB);
}

pub fn an_async_lease_wakes_when_the_gpu_finishes(rig: &Rig) {
    let (pool, stream) = (rig.pool_of(MIB), rig.stream());
    let paused = rig.pause(&stream);
    pool.lease(MIB).unwrap().use_on(&stream).unwrap();
    assert_eq!(while_blocked(paused, || block_on(pool.lease_async(MIB))).unwrap().len(), MIB);
}

pub fn leases_released_together_share_an_event(rig: &Rig) {
    let (pool, stream) = (rig.pool_of(16 * PAGE), rig.stream());
    let paused = rig.pause(&stream);
    let leases = [PAGE; 16].map(|len| pool.lease(len).unwrap());
    leases.iter().for_each(|lease| _ = lease.use_on(&stream).unwrap());
    Lease::release_all(leases);
    if rig.is_simulated() {
        assert_eq!(rig.sim().count(gpu_lease_sim::Call::EventRecord), 1);
        assert_eq!(pool.stats().pending, 16 * PAGE);
    }
    drop(paused);
    eventually("all are free", || pool.stats().free == 16 * PAGE);
}

pub fn an_object_is_held_until_its_event(rig: &Rig) {
    let (pool, stream, object) = (rig.pool(), rig.stream(), Arc::new(()));
    let paused = rig.pause(&stream);
    let event = stream.record().unwrap();
    pool.hold_until(&event, object.clone());
    drop(pool);
    assert!(!rig.is_simulated() || !event.is_done().unwrap() && Arc::strong_count(&object) == 2);
    drop(paused);
    eventually("the object is dropped", || Arc::strong_count(&object) == 1);
    assert!(event.is_done().unwrap());
}

pub fn host_access_waits_for_queued_work(rig: &Rig) {
    let (mut lease, stream) = (rig.lease_of(&[0; PAGE]), rig.stream());
    let paused = rig.pause(&stream);
    let _source = overwrite_on(rig, &mut lease, 7, &stream);
    let tail = lease.split_off(1).unwrap();
    while_blocked(paused, || assert_holds(&tail, &[7; PAGE - 1]));
}

pub fn reads_and_writes_follow_the_work_on_their_lease(rig: &Rig) {
    let (file, stream) = (rig.patterned("file", 2 * MIB), rig.stream());
    for len in [100, MIB] {
        let mut lease = rig.lease_of(&vec![0; len]);
        let paused = rig.pause(&stream);
        let _source = overwrite_on(rig, &mut lease, 7, &stream);
        while_blocked(paused, || file.write_from_at(&lease, 0)).unwrap();
        assert_bytes(&std::fs::read(file.path()).unwrap()[..len], &vec![7; len]);

        let paused = rig.pause(&stream);
        let _source = overwrite_on(rig, &mut lease, 8, &stream);
        while_blocked(paused, || file.read_into_at(&mut lease, MIB as u64)).unwrap();
        stream.synchronize().unwrap();
        assert_holds(&lease, &pattern(MIB as u64, len));
    }
}

pub fn a_background_write_follows_the_work_on_its_lease(rig: &Rig) {
    let (file, stream, mut lease) = (rig.create("file"), rig.stream(), rig.lease_of(&vec![0; MIB]));
    let paused = rig.pause(&stream);
    let _source = overwrite_on(rig, &mut lease, 7, &stream);
    let transfer = file.write_async(lease, 0);
    let early = transfer.is_done();
    drop(paused);
    transfer.wait().1.unwrap();
    assert!(!(early && rig.is_simulated()));
    assert_bytes(&std::fs::read(file.path()).unwrap(), &vec![7; MIB]);
}

pub fn a_batch_starts_after_its_event(rig: &Rig) {
    let (file, stream, pool) = (rig.patterned("file", MIB), rig.stream(), rig.pool());
    let paused = rig.pause(&stream);
    let mut batch = Batch::new();
    batch.after(&stream.record().unwrap()).push(&file, 0..MIB as u64, 0, 0);
    let transfer = batch.read_async(vec![pool.lease(MIB).unwrap()]);
    if rig.is_simulated() {
        assert!(!transfer.wait_timeout(std::time::Duration::from_millis(20)));
        assert_eq!(transfer.bytes_done(), 0);
    }
    drop(paused);
    let (leases, outcome) = transfer.wait();
    outcome.into_result().unwrap();
    assert_holds(&leases[0], &pattern(0, MIB));
}

pub fn a_stream_waits_for_a_read_while_the_host_goes_on(rig: &Rig) {
    let (file, stream, pool) = (rig.patterned("file", 6 * MIB), rig.stream(), rig.pool());
    for offset in [0, 1] {
        let mut lease = pool.lease_zeroed(5 * MIB).unwrap();
        let mut copy = pool.lease_zeroed(5 * MIB).unwrap();
        let late = rig.is_simulated().then(|| {
            rig.sim().pause_all();
            scopeguard::guard(rig.sim(), |sim| sim.resume_all())
        });
        let report = file.read_into_on(&mut lease, offset, &stream).unwrap();
        assert_eq!(report.bytes(), 5 * MIB as u64);
        if let Some(sim) = late {
            // A kernel that the library knows nothing of, with only the stream to order it.
            sim.copy(stream.as_raw(), copy.as_ptr(), lease.as_ptr(), lease.len());
            while_blocked(sim, || stream.synchronize()).unwrap();
        } else {
            copy.copy_from_on(&lease, &stream).unwrap();
        }
        assert_holds(&copy, &pattern(offset, 5 * MIB));
    }
}

pub fn default_and_borrowed_streams_order_work_too(rig: &Rig) {
    let (owned, mut lease) = (rig.stream(), rig.lease_of(&[0; PAGE]));
    // SAFETY: `owned` outlives the first borrower, and a clone of it is the second's owner.
    let streams = unsafe {
        [
            Stream::from_raw(&rig.device, owned.as_raw()),
            Stream::from_raw_with_owner(&rig.device, owned.as_raw(), owned.clone()),
            Stream::legacy(&rig.device),
        ]
    };
    for (byte, stream) in (1..).zip(streams.map(Result::unwrap)) {
        assert_eq!(stream.device(), rig.device);
        let paused = rig.pause(&stream);
        let _source = overwrite_on(rig, &mut lease, byte, &stream);
        while_blocked(paused, || {
            drop(stream);
            assert_holds(&lease, &[byte; PAGE]);
        });
    }
}
