//! Splits, views, borrowed sub-ranges and copies.

use gpu_lease::{Error, Memory};

use crate::support::*;

pub fn a_block_returns_after_its_last_piece(rig: &Rig) {
    let pool = rig.pool_of(2 * PAGE);
    let mut head = pool.lease(2 * PAGE).unwrap();
    head.fill(1).unwrap();
    let mut tail = head.split_off(100).unwrap();
    assert_eq!((head.len(), tail.len(), tail.offset()), (100, 2 * PAGE - 100, 100));
    tail.fill(2).unwrap();
    assert_holds(&head, &[1; 100]);
    assert!(head.split_off(100).unwrap().is_empty());
    drop(head);
    assert!(pool.try_lease(1).is_err());
    assert_holds(&tail, &[2; 2 * PAGE - 100]);
    drop(tail);
    pool.try_lease(2 * PAGE).unwrap();
}

pub fn views_nest_and_keep_their_block(rig: &Rig) {
    let pool = rig.pool_of(PAGE);
    let mut lease = pool.lease(PAGE).unwrap();
    lease.copy_from_host(&pattern(0, PAGE)).unwrap();
    let base = lease.as_ptr() as usize;
    let inner = lease.freeze().slice(100..).unwrap().slice(16..=47).unwrap();
    assert_eq!((inner.len(), inner.offset(), inner.as_ptr() as usize), (32, 116, base + 116));
    let clone = inner.clone();
    drop(inner);
    assert!(pool.try_lease(1).is_err());
    std::thread::spawn(move || assert_holds(&clone, &pattern(116, 32))).join().unwrap();
    pool.try_lease(PAGE).unwrap();
}

pub fn sub_ranges_change_only_their_own_bytes(rig: &Rig) {
    let mut lease = rig.lease_of(b"0123456789");
    let (mut left, mut right) = lease.split_at_mut(5).unwrap();
    right.slice_mut(1..3).unwrap().copy_from(&left.slice(..2).unwrap()).unwrap();
    left.slice_mut(4..).unwrap().fill(b'-').unwrap();
    assert_holds(&lease, b"0123-50189");
}

#[expect(clippy::reversed_empty_ranges, reason = "they must be refused")]
pub fn sub_ranges_are_checked_against_their_parent(rig: &Rig) {
    let mut lease = rig.lease_of(b"0123456789");
    assert!(matches!(lease.split_off(11), Err(Error::OutOfRange { len: 10, .. })));
    assert!(lease.slice_mut(..=usize::MAX).is_err() && lease.split_at_mut(11).is_err());
    let part = lease.freeze().slice(2..6).unwrap();
    assert!(matches!(part.slice(1..5), Err(Error::OutOfRange { start: 1, end: 5, len: 4 })));
    assert!(part.slice(3..2).is_err() && part.slice(5..).is_err());
    assert_holds(&part.slice(4..).unwrap(), &[]);
}

pub fn copies_reach_every_kind_of_memory_and_come_back(rig: &Rig) {
    let (bytes, stream, own) = (pattern(0, MIB + 3), rig.stream(), rig.pool());
    let source = rig.lease_of(&bytes);
    for memory in [Memory::Device, Memory::Pinned, Memory::Host] {
        let pool = rig.builder().memory(memory).budget(4 * MIB).build().unwrap();
        let mut there = Guarded::new(&pool, 1, bytes.len());
        let mut back = Guarded::new(&own, 2, bytes.len());
        there.inner().copy_from(&source).unwrap();
        back.inner().copy_from(&there.inner()).unwrap();
        there.assert_holds(&bytes);
        back.assert_holds(&bytes);

        there.inner().fill_on(0, &stream).unwrap();
        back.inner().copy_from_on(&there.inner(), &stream).unwrap();
        there.inner().copy_from_on(&source, &stream).unwrap();
        back.assert_holds(&vec![0; bytes.len()]);
        there.assert_holds(&bytes);
    }
}

pub fn a_copy_needs_equal_lengths(rig: &Rig) {
    let (mut lease, mut bytes) = (rig.lease_of(b"abcd"), [0; 4]);
    assert!(matches!(lease.copy_from_host(b"xyz"), Err(Error::Invalid(_))));
    assert!(matches!(lease.copy_to_host(&mut [0; 5]), Err(Error::Invalid(_))));
    assert!(matches!(lease.copy_from(&rig.lease_of(b"x")), Err(Error::Invalid(_))));
    lease.copy_to_host(&mut bytes).unwrap();
    assert_eq!(&bytes, b"abcd");
}
