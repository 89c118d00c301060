//! The last holders of a block, or of a pool, letting go at once.

use std::ops::Deref;

use super::{FOR_EVER, Witness, assert_whole, explore, spawn};
use crate::{PAGE, Pool, Span};

/// Each holder reads and drops on a thread of its own, while this one waits to write.
fn drop_together<T>(pool: &Pool, witness: &Witness, holders: [T; 2])
where
    T: Deref<Target = Span> + Send + 'static,
{
    let threads = holders.map(|holder| {
        let witness = witness.clone();
        spawn(move || witness.read(&holder))
    });
    witness.write(&pool.lease_timeout(PAGE, FOR_EVER).unwrap());
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    assert_whole(pool, witness);
}

#[test]
fn the_last_two_views_return_their_block_once() {
    explore(|pool, witness| {
        let view = pool.lease(PAGE).unwrap().freeze();
        drop_together(&pool, &witness, [view.slice(8..).unwrap(), view]);
    });
}

#[test]
fn the_last_two_pieces_return_their_block_once() {
    explore(|pool, witness| {
        let mut head = pool.lease(PAGE).unwrap();
        drop_together(&pool, &witness, [head.split_off(8).unwrap(), head]);
    });
}

#[test]
fn a_release_that_races_the_last_pool_handle_still_frees_its_segment() {
    for cache_is_open in [false, true] {
        explore(move |pool, witness| {
            let (lease, holder) = (pool.lease(PAGE).unwrap(), witness.clone());
            let own = cache_is_open.then(|| pool.clone());
            let thread = spawn(move || {
                // A release opens the thread's cache, so that the next takes the quick way.
                let lease = match own {
                    Some(pool) => {
                        drop(lease);
                        pool.lease(PAGE).unwrap()
                    }
                    None => lease,
                };
                holder.write(&lease);
            });
            drop(pool);
            thread.join().unwrap();
            assert_eq!(witness.segments(), 0);
        });
    }
}
