//! The budget is never exceeded, and can always be used in full.

use std::pin::pin;
use std::time::Duration;

use gpu_lease::{Error, Lease, Pool};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::seeded::for_all;
use crate::support::*;

const SEGMENT: usize = 16 * MIB;

#[track_caller]
fn assert_can_be_filled_with(pool: &Pool, len: usize) {
    let room = pool.stats().budget / len;
    let lease =
        |index| pool.lease(len).unwrap_or_else(|error| panic!("lease {index} of {room}: {error}"));
    let _leases: Vec<_> = (0..room).map(lease).collect();
    assert!(matches!(pool.lease(len), Err(Error::Exhausted(_))));
    assert_accounts(pool);
}

pub fn a_fresh_pool_hands_out_its_whole_budget(rig: &Rig) {
    for budget in [PAGE, 15 * MIB + PAGE, 45 * MIB + PAGE] {
        for len in [budget, 3 * MIB, 15 * MIB] {
            let pool = rig.builder().segment_size(SEGMENT).budget(budget + 5).build().unwrap();
            assert_eq!(pool.stats().budget, budget);
            assert_can_be_filled_with(&pool, len);
        }
    }
}

pub fn the_whole_budget_is_there_after_any_churn(rig: &Rig) {
    let budget = prop_oneof![Just(15 * MIB + PAGE), Just(30 * MIB), Just(46 * MIB + PAGE)];
    let len = (12..24u32).prop_flat_map(|bits| 1..1usize << bits);
    let steps = vec((len, any::<prop::sample::Index>(), 0..8), 0..60);
    let classes = Just(vec![PAGE, 3 * MIB, 15 * MIB, usize::MAX]).prop_shuffle();
    for_all(4, (budget, steps, classes), |(budget, steps, classes)| {
        let pool = rig.builder().segment_size(SEGMENT).budget(budget).build().unwrap();
        for class in classes {
            let (mut held, stream) = (Vec::<Lease>::new(), rig.stream());
            for &(len, victim, action) in &steps {
                match action {
                    0 => pool.trim(),
                    1..=3 if !held.is_empty() => {
                        held.swap_remove(victim.index(held.len())).use_on(&stream).unwrap();
                    }
                    _ => held.extend(pool.lease(len).ok()),
                }
                assert_accounts(&pool);
            }
            drop(held);
            eventually("nothing is pending", || pool.stats().pending == 0);
            assert_can_be_filled_with(&pool, class.min(budget));
        }
    });
}

pub fn blocks_cached_by_another_thread_cause_no_refusal(rig: &Rig) {
    let pool = rig.pool_of(MIB);
    std::thread::scope(|scope| {
        scope.spawn(|| drop([64 * KIB; 16].map(|len| pool.lease(len).unwrap())));
    });
    assert_eq!(pool.try_lease(MIB).unwrap().len(), MIB);
}

pub fn a_refusal_gives_the_figures(rig: &Rig) {
    let pool = rig.pool_of(MIB);
    let _held = pool.lease(768 * KIB).unwrap();
    for refusal in [pool.lease(300_000), pool.try_lease(300_000)] {
        let Err(Error::Exhausted(figures)) = refusal else { panic!("{refusal:?}") };
        assert_eq!((figures.requested, figures.budget, figures.leased), (300_000, MIB, 768 * KIB));
        assert_eq!((figures.pending, figures.free), (0, 256 * KIB));
        assert_eq!(figures.largest_free, 256 * KIB);
    }
    assert!(matches!(pool.lease_timeout(300_000, Duration::ZERO), Err(Error::Timeout(_))));
    assert!(matches!(pool.reserve(MIB, 2), Err(Error::Exhausted(_))));
    pool.lease(256 * KIB).unwrap();
}

pub fn a_timed_lease_waits_for_another_holder(rig: &Rig) {
    let pool = rig.pool_of(MIB);
    let held = pool.lease(MIB).unwrap();
    let lease = while_blocked(held, || pool.lease_timeout(MIB, PATIENCE));
    assert_eq!(lease.unwrap().len(), MIB);
}

pub fn many_leases_come_all_or_not_at_all(rig: &Rig) {
    let pool = rig.pool_of(MIB);
    let (held, sizes) = (pool.lease(PAGE).unwrap(), [MIB / 2, 0, MIB / 4 + 1, MIB / 4 - PAGE]);
    assert!(matches!(pool.lease_many(&sizes, Duration::ZERO), Err(Error::Timeout(_))));
    assert!(matches!(pool.lease_packed(&[MIB / 2; 2]), Err(Error::Exhausted(_))));
    assert_eq!(pool.stats().leased, PAGE);
    let mut leases = while_blocked(held, || pool.lease_many(&sizes, PATIENCE)).unwrap();
    assert_eq!(leases.iter().map(|lease| lease.len()).collect::<Vec<_>>(), sizes);
    assert_disjoint(&mut leases);
}

pub fn many_leases_can_be_awaited(rig: &Rig) {
    let pool = rig.pool_of(MIB);
    let (held, mut many) = (pool.lease(1).unwrap(), pin!(pool.lease_many_async(&[MIB / 2; 2])));
    assert!(poll_once(many.as_mut()).is_pending());
    assert_eq!(pool.stats().leased, PAGE);
    assert_eq!(while_blocked(held, || block_on(many)).unwrap().len(), 2);
}

pub fn async_leases_are_served_in_order_of_arrival(rig: &Rig) {
    let pool = rig.pool_of(MIB);
    let [one, other] = [MIB / 2; 2].map(|len| pool.lease(len).unwrap());
    let (mut large, mut small) = (pin!(pool.lease_async(MIB)), pin!(pool.lease_async(PAGE)));
    assert!(poll_once(large.as_mut()).is_pending());
    drop(one);
    assert!(poll_once(small.as_mut()).is_pending());
    let large = while_blocked(other, || block_on(large)).unwrap();
    assert_eq!(while_blocked(large, || block_on(small)).unwrap().len(), PAGE);
}

pub fn a_dropped_async_lease_leaves_the_line(rig: &Rig) {
    let pool = rig.pool_of(MIB);
    let _held = pool.lease(MIB / 2).unwrap();
    let (mut first, mut second) = (Box::pin(pool.lease_async(MIB)), pin!(pool.lease_async(PAGE)));
    assert!(poll_once(first.as_mut()).is_pending() && poll_once(second.as_mut()).is_pending());
    assert_eq!(while_blocked(first, || block_on(second)).unwrap().len(), PAGE);
    assert!(matches!(block_on(pool.lease_async(2 * MIB)), Err(Error::Exhausted(_))));
}
