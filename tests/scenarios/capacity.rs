//! Pools that run out too early, or never say why.

use std::time::Duration;

use gpu_lease::{Error, Memory, Pool};

use crate::support::*;

#[test]
fn rounding_does_not_double_a_large_pinned_lease() {
    for rig in Rig::each() {
        let pool = rig.builder().memory(Memory::Pinned).budget(72 * MIB).build().unwrap();
        assert_eq!(pool.lease(64 * MIB + 1).unwrap().len(), 64 * MIB + 1);
    }
}

#[test]
fn blocks_dropped_on_two_streams_coalesce() {
    for rig in Rig::each_simulated() {
        let (pool, streams) = (rig.pool_of(64 * MIB), [rig.stream(), rig.stream()]);
        let leases = [MIB; 64].map(|len| pool.lease(len).unwrap());
        for (lease, stream) in leases.into_iter().zip(streams.iter().cycle()) {
            lease.use_on(stream).unwrap();
        }
        streams.iter().for_each(|stream| stream.synchronize().unwrap());
        assert_eq!(pool.try_lease(48 * MIB).unwrap().len(), 48 * MIB);
    }
}

#[test]
fn a_full_pool_times_out_with_figures_and_serves_threads_in_turn() {
    const LEN: usize = 15_734_784;
    for rig in Rig::each() {
        let exact = rig.builder().class(LEN).budget(4 * LEN.next_multiple_of(PAGE));
        for pool in [rig.pool_of(64 * MIB), exact.build().unwrap()] {
            let (held, budget) =
                ([LEN; 4].map(|len| pool.lease(len).unwrap()), pool.stats().budget);
            let error = pool.lease_timeout(LEN, Duration::from_millis(50)).unwrap_err();
            assert!(matches!(error, Error::Timeout(_)), "{error}");
            for figure in [format!("requested {LEN} "), format!("{budget} leased")] {
                assert!(error.to_string().contains(&figure), "{error}");
            }
            assert!(matches!(pool.lease_timeout(budget + 1, PATIENCE), Err(Error::Exhausted(_))));
            drop(held);

            let take_three =
                || (0..50).for_each(|_| _ = pool.lease_many(&[LEN; 3], PATIENCE).unwrap());
            std::thread::scope(|scope| {
                scope.spawn(take_three);
                take_three();
            });
        }
    }
}

#[test]
fn a_finished_stream_frees_its_blocks_while_another_is_stuck() {
    for (rig, waiting) in
        [false, true].into_iter().flat_map(|w| Rig::each_simulated().map(move |rig| (rig, w)))
    {
        let (pool, stuck, moving) = (rig.pool_of(2 * MIB), rig.stream(), rig.stream());
        let (_stuck, paused) = (rig.pause(&stuck), rig.pause(&moving));
        pool.lease(MIB).unwrap().use_on(&stuck).unwrap();
        let address = pool.lease(MIB).unwrap().use_on(&moving).unwrap();
        assert_eq!(pool.stats().pending, 2 * MIB);
        if waiting {
            let lease = while_blocked(paused, || pool.lease_timeout(MIB, PATIENCE)).unwrap();
            assert_eq!(lease.as_ptr(), address);
        } else {
            drop(paused);
            moving.synchronize().unwrap();
        }
        assert_eq!((pool.stats().pending, pool.stats().free), (MIB, MIB));
    }
}

#[test]
fn ever_larger_leases_do_not_keep_the_segments_that_they_outgrow() {
    for rig in Rig::each() {
        for lease in [Pool::lease, Pool::try_lease] {
            let pool = rig.builder().segment_size(MIB).build().unwrap();
            for size in (8..40).map(|size| size * 2 * MIB) {
                let _held = lease(&pool, size).unwrap();
                eventually("the outgrown segment is freed", || pool.stats().free == 0);
            }
        }
    }
}
