//! One thread emptying the cache of another.

use super::{Witness, assert_whole, explore, spawn_with};
use crate::{Error, PAGE, Pool};

/// The second round finds the block in the thread's own cache, unless a rival has taken it.
fn lease_twice(pool: &Pool, witness: &Witness) {
    for _ in 0..2 {
        witness.write(&pool.lease(PAGE).unwrap());
    }
}

fn lease_if_free(pool: &Pool, witness: &Witness) {
    match pool.try_lease(PAGE) {
        Ok(lease) => witness.write(&lease),
        Err(error) => assert!(matches!(error, Error::Exhausted(_)), "{error}"),
    }
}

#[test]
fn a_trim_neither_frees_a_leased_block_nor_makes_a_lease_fail() {
    explore(|pool, witness| {
        let thread = spawn_with(&pool, &witness, lease_twice);
        pool.trim();
        thread.join().unwrap();
        assert_whole(&pool, &witness);
        pool.trim();
        assert_eq!((witness.segments(), pool.stats().reserved), (0, 0));
    });
}

#[test]
fn a_block_taken_from_a_running_thread_has_one_holder() {
    explore(|pool, witness| {
        drop(pool.lease(PAGE).unwrap());
        let thief = spawn_with(&pool, &witness, lease_if_free);
        lease_if_free(&pool, &witness);
        lease_if_free(&pool, &witness);
        thief.join().unwrap();
        assert_whole(&pool, &witness);
    });
}

#[test]
fn the_cache_of_an_exiting_thread_can_be_emptied_or_taken_over() {
    explore(|pool, witness| {
        // A join returns before the thread's lane is given up, so its exit overlaps what follows.
        spawn_with(&pool, &witness, lease_twice).join().unwrap();
        let successor = spawn_with(&pool, &witness, lease_twice);
        pool.trim();
        successor.join().unwrap();
        assert_whole(&pool, &witness);
    });
}
