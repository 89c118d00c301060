//! Lists of ranges.

use std::io::ErrorKind;

use gpu_lease::{Batch, Error, Lease, Strided};
use gpu_lease_sim::Call;

use crate::support::*;

pub fn a_batch_spans_files_and_kinds_of_memory(rig: &Rig) {
    let (one, other) = (rig.patterned("one", 2 * MIB), rig.create("other"));
    other.write_bytes_at(b"0123456789", 0).unwrap();
    let mut leases = [rig.pool().lease(MIB + 4).unwrap(), Lease::from(vec![0; 20])];
    let mut batch = Batch::new();
    batch.push(&other, 6..10, 0, MIB).push(&one, 0..MIB as u64, 0, 0).push(&one, 9..9, 1, 20);
    batch.push(&one, 5..15, 1, 0).push(&other.clone(), 0..10, 1, 10);
    for _ in 0..2 {
        leases.iter_mut().for_each(|lease| lease.fill(GUARD).unwrap());
        assert_eq!(batch.read(&mut leases).into_result().unwrap().bytes(), MIB as u64 + 24);
        assert_holds(&leases[0], &[&pattern(0, MIB), &b"6789"[..]].concat());
        assert_holds(&leases[1], &[&pattern(5, 10), &b"0123456789"[..]].concat());
    }
    assert_eq!(Batch::new().read(&mut leases).into_result().unwrap().bytes(), 0);
}

pub fn strided_ranges_are_gathered(rig: &Rig) {
    let (file, pool) = (rig.patterned("matrix", 5 * MIB), rig.pool());
    let shapes = [(3, 1, 4, 5000), (64, 512, 2048, 2000), (0, 8192, 65_536, 60), (1, 7, 7, 99)];
    let overlapping = [(10, 100, 30, 500), (5, 20_000, 0, 3), (0, 9, 9, 0)];
    for (offset, len, stride, count) in shapes.into_iter().chain(overlapping) {
        evict(file.path(), 2 * MIB as u64);
        let mut memory = Guarded::new(&pool, 0, len * count);
        let runs = Strided { offset, len, stride, count };
        Batch::new().push(&file, runs, 0, 0).read(&mut [memory.inner()]).into_result().unwrap();
        memory.assert_holds(&gather(runs));
    }
}

pub fn strided_writes_interleave_and_leave_their_gaps(rig: &Rig) {
    let (file, lease) = (rig.patterned("matrix", 30_000), rig.lease_of(&pattern(50_000, 20_000)));
    let column = |offset| Strided { offset, len: 100, stride: 300, count: 100 };
    let mut batch = Batch::new();
    batch.push(&file, column(100), 0, 10_000).push(&file, column(0), 0, 0);
    batch.write(&[lease]).into_result().unwrap();
    let row = |row: u64| [50_000 + 100 * row, 60_000 + 100 * row, 300 * row + 200];
    let expected: Vec<_> = (0..100).flat_map(row).map(|offset| pattern(offset, 100)).collect();
    assert_bytes(&std::fs::read(file.path()).unwrap(), &expected.concat());
}

pub fn small_ranges_share_few_copies(rig: &Rig) {
    let (file, pool) = (rig.patterned("file", MIB), rig.pool());
    let (mut leases, mut batch) = (pool.lease_packed(&[100; 1000]).unwrap(), Batch::new());
    for index in 0..1000 {
        batch.push(&file, index * 1000..index * 1000 + 100, index as usize, 0);
    }
    batch.read(&mut leases).into_result().unwrap();
    assert!(!rig.is_simulated() || rig.sim().count(Call::Memcpy) < 10);
    (0..).zip(&leases).for_each(|(index, lease)| assert_holds(lease, &pattern(index * 1000, 100)));
}

pub fn a_packed_copy_spares_the_leases_in_between(rig: &Rig) {
    let (file, pool) = (rig.patterned("file", MIB), rig.pool());
    let sizes: Vec<_> = (0..200).map(|index| 1 + index * 37 % 600).collect();
    let (mut leases, mut batch) = (pool.lease_packed(&sizes).unwrap(), Batch::new());
    leases.iter_mut().for_each(|lease| lease.fill(GUARD).unwrap());
    // Of every five leases, one is left out and one is read but for its last byte.
    let wanted = |index: usize| [0, sizes[index] - 1, sizes[index]][(index % 5).min(2)];
    for index in 0..sizes.len() {
        let offset = 256 * index as u64;
        batch.push(&file, offset..offset + wanted(index) as u64, index, 0);
    }
    batch.read(&mut leases).into_result().unwrap();
    for (index, lease) in leases.iter().enumerate() {
        let mut expected = pattern(256 * index as u64, wanted(index));
        expected.resize(sizes[index], GUARD);
        assert_holds(lease, &expected);
    }
}

#[expect(clippy::reversed_empty_ranges, reason = "it must be refused")]
pub fn each_item_has_a_result_of_its_own(rig: &Rig) {
    let (file, pool) = (rig.patterned("file", 1000), rig.pool());
    let mut memory = Guarded::new(&pool, 0, 400);
    let mut batch = Batch::new();
    batch.push(&file, 0..100, 0, 0).push(&file, 950..1050, 0, 200).push(&file, 0..100, 0, 301);
    batch.push(&file, 0..1, 1, 0).push(&file, 9..5, 0, 0).push(&file, 900..1000, 0, 100);
    batch.push(&file, Strided { offset: 0, len: 1, stride: u64::MAX, count: 3 }, 0, 300);
    let outcome = batch.read(&mut [memory.inner()]);
    let kinds: Vec<_> = outcome.results().map(|result| result.err().map(Error::kind)).collect();
    let (end, invalid) = (Some(ErrorKind::UnexpectedEof), Some(ErrorKind::InvalidInput));
    assert_eq!(kinds[..6], [None, end, invalid, invalid, invalid, None]);
    assert!(kinds[6].is_some());
    assert_eq!(outcome.report().bytes(), 250);
    assert_eq!(outcome.into_result().unwrap_err().kind(), ErrorKind::UnexpectedEof);
    memory.inner().slice_mut(250..300).unwrap().fill(GUARD).unwrap();
    memory.assert_holds(&[pattern(0, 100), pattern(900, 100), pattern(950, 50)].concat());
}

pub fn overlapping_destinations_refuse_the_whole_batch(rig: &Rig) {
    let (file, mut lease) = (rig.patterned("file", 1000), rig.lease_of(&[GUARD; 300]));
    let mut reads = Batch::new();
    reads.push(&file, 0..10, 0, 200).push(&file, 0..100, 0, 0).push(&file, 500..600, 0, 99);
    let (mut writes, again) = (Batch::new(), rig.options().write(true).open(file.path()).unwrap());
    writes.push(&file, 900..910, 0, 0).push(&file, 0..100, 0, 0).push(&again, 99..199, 0, 100);
    for outcome in [reads.read(&mut [&mut lease]), writes.write(&[&lease])] {
        assert!(outcome.results().all(|result| result.is_err()));
        assert!(outcome.into_result().unwrap_err().to_string().contains("items 1 and 2"));
    }
    assert_holds(&lease, &[GUARD; 300]);
    assert_bytes(&std::fs::read(file.path()).unwrap(), &pattern(0, 1000));
}
