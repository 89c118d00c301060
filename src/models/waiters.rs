//! Releases, waiters and time limits at the budget.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use super::{FOR_EVER, Witness, assert_whole, explore, spawn_with};
use crate::{Error, PAGE, Pool};

fn wait_and_write(pool: &Pool, witness: &Witness) {
    witness.write(&pool.lease_timeout(PAGE, FOR_EVER).unwrap());
}

/// Holds the block, starts `rivals`, and releases it into a cache that has been open.
fn release_against(rivals: &'static [fn(&Pool, &Witness)]) {
    explore(move |pool, witness| {
        drop(pool.lease(PAGE).unwrap());
        let lease = pool.lease(PAGE).unwrap();
        let threads: Vec<_> =
            rivals.iter().map(|&rival| spawn_with(&pool, &witness, rival)).collect();
        witness.write(&lease);
        drop(lease);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_whole(&pool, &witness);
    });
}

fn wait_briefly(pool: &Pool, witness: &Witness) {
    match pool.lease_timeout(PAGE, Duration::from_millis(1)) {
        Ok(lease) => witness.write(&lease),
        Err(error) => assert!(matches!(error, Error::Timeout(_)), "{error}"),
    }
}

#[test]
fn a_release_wakes_a_waiting_thread() {
    release_against(&[wait_and_write]);
}

#[test]
fn a_release_wakes_a_waiting_future() {
    release_against(&[|pool, witness| {
        witness.write(&loom::future::block_on(pool.lease_async(PAGE)).unwrap());
    }]);
}

#[test]
fn a_timeout_that_races_a_grant_loses_no_block() {
    release_against(&[wait_briefly]);
}

#[test]
fn a_waiter_that_times_out_passes_its_turn_on() {
    release_against(&[wait_briefly, wait_and_write]);
}

#[test]
fn a_dropped_future_passes_its_turn_on() {
    explore(|pool, witness| {
        let lease = pool.lease(PAGE).unwrap();
        let waiter = {
            let mut first = pin!(pool.lease_async(PAGE));
            assert!(first.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            let waiter = spawn_with(&pool, &witness, wait_and_write);
            drop(lease);
            waiter
        };
        waiter.join().unwrap();
        assert_whole(&pool, &witness);
    });
}
