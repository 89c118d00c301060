//! Memory that is reused, read or written while a stream still works on it.

use gpu_lease::device::Vendor;
use gpu_lease::{Error, Lease, Memory, Pool, Stream};
use gpu_lease_sim::{Call, Fault};

use crate::support::*;

/// A pool of one pinned block, a lease of it full of 0xAA, and device memory to upload it to.
fn upload_parts(rig: &Rig) -> (Pool, Lease, Lease) {
    let pinned = rig.builder().memory(Memory::Pinned).budget(MIB).build().unwrap();
    let mut source = pinned.lease(MIB).unwrap();
    source.fill(0xAA).unwrap();
    (pinned, source, rig.lease_of(&vec![0; MIB]))
}

#[test]
fn a_destroyed_stream_is_never_named_again() {
    for rig in Rig::each_simulated() {
        let (pool, raw) = (rig.pool_of(MIB), rig.sim().create_stream(0));
        // SAFETY: the stream is destroyed only after this handle has dropped.
        let stream = unsafe { Stream::from_raw(&rig.device, raw) }.unwrap();
        let [dropped, mut kept] = [MIB / 2; 2].map(|len| pool.lease(len).unwrap());
        for lease in [&dropped, &kept] {
            rig.sim().fill(raw, lease.use_on(&stream).unwrap(), MIB / 2, 1);
        }
        kept.fill_on(2, &stream).unwrap();
        drop((dropped, stream));
        rig.sim().destroy_stream(raw);
        assert_holds(&kept, &vec![2; MIB / 2]);
        drop(kept);
        pool.try_lease(MIB).unwrap();
    }
}

#[test]
fn a_pinned_block_is_not_recycled_during_its_upload() {
    for rig in Rig::each_simulated() {
        let ((pinned, source, mut uploaded), stream) = (upload_parts(&rig), rig.stream());
        let paused = rig.pause(&stream);
        uploaded.copy_from_on(&source, &stream).unwrap();
        drop(source);
        assert!(
            matches!(pinned.try_lease(MIB), Err(Error::Exhausted(full)) if full.pending == MIB)
        );
        while_blocked(paused, || pinned.lease(MIB).unwrap().fill(0).unwrap());
        assert_holds(&uploaded, &vec![0xAA; MIB]);
    }
}

#[test]
fn refilling_the_source_of_an_upload_waits_for_it() {
    let refills: [fn(&Rig, &mut Lease); 3] = [
        |_, source| source.as_mut_slice().unwrap().fill(0),
        |_, source| source.split_off(1).unwrap().slice_mut(1..).unwrap().fill(0).unwrap(),
        |rig, source| _ = rig.patterned("file", MIB).read_into(source).unwrap(),
    ];
    for rig in Rig::each_simulated() {
        for refill in refills {
            let ((_pinned, mut source, mut uploaded), stream) = (upload_parts(&rig), rig.stream());
            let paused = rig.pause(&stream);
            uploaded.copy_from_on(&source, &stream).unwrap();
            assert_eq!(source.as_slice().unwrap()[0], 0xAA, "a reader need not wait");
            while_blocked(paused, || refill(&rig, &mut source));
            assert_holds(&uploaded, &vec![0xAA; MIB]);
        }
    }
}

#[test]
fn a_pinned_block_serves_two_gpus_and_is_withheld_when_its_stream_is_lost() {
    for rig in Rig::each_simulated() {
        let ((pinned, source, mut first), other) = (upload_parts(&rig), rig.second_gpu());
        let mut second = Pool::new(&other).unwrap().lease(MIB).unwrap();
        let stream = Stream::new(&other).unwrap();
        first.copy_from_on(&source, &rig.stream()).unwrap();
        second.copy_from_on(&source, &stream).unwrap();
        drop(source);
        let lease = pinned.lease(MIB).unwrap();
        [first, second].iter().for_each(|uploaded| assert_holds(uploaded, &vec![0xAA; MIB]));

        lease.use_on(&stream).unwrap();
        for call in [Call::EventRecord, Call::StreamSynchronize, Call::StreamQuery] {
            rig.sim().inject(Fault::on(call).onwards());
        }
        drop(lease);
        assert_eq!((pinned.stats().withheld, pinned.stats().free), (MIB, 0));
        rig.sim().clear_faults();
        pinned.trim();
        assert!(matches!(pinned.lease(1), Err(Error::Exhausted(full)) if full.withheld == MIB));
        rig.sim().allow_leaks();
    }
}

#[test]
fn every_piece_of_a_poisoned_block_refuses_access() {
    for rig in Rig::each_simulated() {
        let (pool, file, stream) = (rig.pool_of(MIB), rig.patterned("file", MIB), rig.stream());
        let mut head = pool.lease(MIB / 2).unwrap();
        let tail = head.split_off(1).unwrap().freeze();
        head.fill_on(1, &stream).unwrap();
        rig.sim().inject(Fault::on(Call::EventSynchronize));
        assert!(matches!(head.synchronize(), Err(Error::Driver { .. })));
        let refusals = [
            tail.to_vec().err(),
            tail.use_on(&stream).err(),
            file.write_from_at(&tail, 0).err(),
            file.read_into_at(&mut head, 0).err(),
        ];
        assert!(
            refusals.iter().all(|error| matches!(error, Some(Error::Poisoned))),
            "{refusals:?}"
        );
        drop((head, tail));
        assert_eq!(pool.stats().withheld, MIB / 2);
        pool.lease_zeroed(MIB / 2).unwrap();
        rig.sim().allow_leaks();
    }
}

#[test]
fn a_graph_capture_survives_the_pool_and_defers_its_blocks() {
    for rig in Rig::each_simulated() {
        let (pool, stream, file) = (rig.pool_of(2 * MIB), rig.stream(), rig.patterned("file", MIB));
        let [noted, mut fresh] = [MIB; 2].map(|len| pool.lease(len).unwrap());
        noted.use_on(&stream).unwrap();

        rig.sim().begin_capture(stream.as_raw());
        assert!(matches!(fresh.use_on(&stream), Err(Error::Capturing)));
        assert!(matches!(fresh.fill_on(0, &stream), Err(Error::Capturing)));
        assert!(matches!(noted.to_vec(), Err(Error::Capturing)));
        drop((noted, fresh));
        let other_thread = || {
            let mut lease = pool.lease(MIB).unwrap();
            file.read_into_at(&mut lease, 0).unwrap();
            assert_holds(&lease, &pattern(0, MIB));
            assert!(matches!(pool.lease(MIB), Err(Error::Exhausted(full)) if full.pending == MIB));
            drop(rig.lease_of(b"allocated and freed"));
        };
        std::thread::scope(|scope| _ = scope.spawn(other_thread));
        assert!(rig.sim().end_capture(stream.as_raw()));

        assert_eq!(rig.sim().capture_mode(), 0);
        pool.lease(2 * MIB).unwrap().fill_on(0, &stream).unwrap();
    }
}

#[test]
fn old_hip_is_not_asked_about_an_event_while_its_stream_captures() {
    let rig = Rig::simulated(Vendor::Amd);
    let (sim, stream) = (rig.sim(), rig.stream());
    let event = stream.record().unwrap();
    sim.begin_capture(stream.as_raw());
    assert!(!event.is_done().unwrap());
    assert!(matches!(event.synchronize(), Err(Error::Capturing)));
    assert_eq!(sim.count(Call::EventQuery) + sim.count(Call::EventSynchronize), 0);
    assert!(sim.end_capture(stream.as_raw()));
    event.synchronize().unwrap();
}

#[test]
fn a_direct_write_follows_a_queued_kernel() {
    for rig in Rig::each_simulated() {
        let (lease, file, stream) = (rig.lease_of(&vec![0; MIB]), rig.create("file"), rig.stream());
        let paused = rig.pause(&stream);
        rig.sim().fill(stream.as_raw(), lease.use_on(&stream).unwrap(), MIB, 0x11);
        let report = while_blocked(paused, || file.write_from_at(&lease, 0)).unwrap();
        assert_eq!(report.direct, MIB as u64);
        assert_bytes(&std::fs::read(file.path()).unwrap(), &vec![0x11; MIB]);
    }
}

#[test]
fn a_late_kernel_cannot_overwrite_the_next_holders_read() {
    for rig in Rig::each_simulated() {
        let (pool, file, stream) = (rig.pool_of(MIB), rig.create("file"), rig.stream());
        file.write_bytes_at(&vec![0x22; MIB], 0).unwrap();
        let (lease, paused) = (pool.lease(MIB).unwrap(), rig.pause(&stream));
        rig.sim().fill(stream.as_raw(), lease.use_on(&stream).unwrap(), MIB, 0x11);
        drop(lease);
        let lease = while_blocked(paused, || {
            let mut lease = pool.lease(MIB).unwrap();
            assert_eq!(file.read_into_at(&mut lease, 0).unwrap().direct, MIB as u64);
            lease
        });
        stream.synchronize().unwrap();
        assert_holds(&lease, &vec![0x22; MIB]);
    }
}
