//! A background transfer that ends while its handle is used or dropped.

use std::io::Write;

use super::{assert_whole, explore};
use crate::error::Cause;
use crate::{Engine, Error, File, Lease, PAGE, Pool, Report, Result, Routing, Transfer};

type Single = Transfer<Lease, Result<Report>>;

/// Starts a transfer of the pool's one block on an engine of its own, and gives it to `handle`.
fn explore_transfer(start: fn(&File, Lease, u64) -> Single, handle: fn(Single, &Pool)) {
    let mut data = tempfile::NamedTempFile::new().unwrap();
    data.write_all(&[7; PAGE]).unwrap();
    explore(move |pool, witness| {
        let engine = Engine::builder().threads(1).build().unwrap();
        let options = File::options().write(true).routing(Routing::Staged).engine(&engine);
        let (file, lease) = (options.open(data.path()).unwrap(), pool.lease(PAGE).unwrap());
        handle(start(&file, lease, 0), &pool);
        assert_whole(&pool, &witness);
    });
}

/// `lease` waits for abandoned transfers but for no other holder, so it fails if the block is ever
/// seen as neither.
fn abandon(transfer: Single, pool: &Pool) {
    drop(transfer);
    pool.lease(PAGE).unwrap();
}

#[test]
fn a_read_whose_handle_is_dropped_gives_its_lease_back() {
    explore_transfer(File::read_async, abandon);
}

#[test]
fn a_write_whose_handle_is_dropped_gives_its_lease_back() {
    explore_transfer(File::write_async, abandon);
}

#[test]
fn the_end_of_a_read_wakes_its_future() {
    explore_transfer(File::read_async, |transfer, _| {
        let (lease, result) = loom::future::block_on(transfer);
        result.unwrap();
        assert_eq!(lease.as_slice().unwrap(), [7; PAGE]);
    });
}

#[test]
fn a_cancelled_read_is_whole_or_says_that_it_was_cancelled() {
    explore_transfer(File::read_async, |transfer, _| {
        transfer.cancel();
        match transfer.wait() {
            (lease, Ok(_)) => assert_eq!(lease.as_slice().unwrap(), [7; PAGE]),
            (_, Err(Error::Transfer(stop))) => assert!(matches!(stop.cause, Cause::Cancelled)),
            (_, Err(error)) => panic!("{error}"),
        }
    });
}
