//! Bytes that tell where they came from, and guards that tell when they were overrun.

use std::sync::LazyLock;

use gpu_lease::pool::SliceMut;
use gpu_lease::{Lease, Pool, Span, Strided};

use super::PAGE;

/// A byte that no [`pattern`] contains.
pub const GUARD: u8 = 0xFD;

/// A prime, so that no misplaced page or chunk lands on its own bytes.
const PERIOD: usize = 262_147;

/// The bytes that belong at `offset` of a patterned file. None is zero or [`GUARD`].
pub fn pattern(offset: u64, len: usize) -> Vec<u8> {
    // Copied from a table, because a loop over each byte is too slow in a debug build.
    static TABLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let scramble = |index: u64| (index * index).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
        (0..PERIOD as u64).map(|index| (scramble(index) % 251) as u8 + 1).collect()
    });
    let mut bytes = Vec::with_capacity(len);
    while bytes.len() < len {
        let rest = &TABLE[((offset + bytes.len() as u64) % PERIOD as u64) as usize..];
        bytes.extend_from_slice(&rest[..rest.len().min(len - bytes.len())]);
    }
    bytes
}

/// What reading `runs` of a patterned file gives.
pub fn gather(runs: Strided) -> Vec<u8> {
    let run = |index| pattern(runs.offset + index as u64 * runs.stride, runs.len);
    (0..runs.count).map(run).collect::<Vec<_>>().concat()
}

/// As `assert_eq!`, but it names the first difference rather than printing megabytes.
#[track_caller]
pub fn assert_bytes(actual: &[u8], expected: &[u8]) {
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    if actual != expected {
        let at = actual.iter().zip(expected).take_while(|(a, b)| a == b).count();
        panic!("byte {at} of {} is {:#x}, not {:#x}", actual.len(), actual[at], expected[at]);
    }
}

#[track_caller]
pub fn assert_holds(memory: &Span, expected: &[u8]) {
    assert_bytes(&memory.to_vec().unwrap(), expected);
}

/// Gives each lease bytes of its own, and then finds them all intact.
#[track_caller]
pub fn assert_disjoint(leases: &mut [Lease]) {
    let bytes = |index, lease: &Lease| pattern(index as u64 * 1001, lease.len());
    for (index, lease) in leases.iter_mut().enumerate() {
        let own = bytes(index, lease);
        lease.copy_from_host(&own).unwrap();
    }
    leases.iter().enumerate().for_each(|(index, lease)| assert_holds(lease, &bytes(index, lease)));
}

/// A destination with at least a page of guard bytes on each side. It starts as guard bytes too.
pub struct Guarded {
    lease: Lease,
    start: usize,
    len: usize,
}

impl Guarded {
    /// `len` bytes that start `skew` bytes after a page boundary.
    pub fn new(pool: &Pool, skew: usize, len: usize) -> Self {
        let start = PAGE + skew;
        let mut lease = pool.lease(start + len + PAGE).unwrap();
        lease.fill(GUARD).unwrap();
        Self { lease, start, len }
    }

    pub fn inner(&mut self) -> SliceMut<'_> {
        self.lease.slice_mut(self.start..self.start + self.len).unwrap()
    }

    /// The destination starts with `expected`, and every other byte is still a guard.
    #[track_caller]
    pub fn assert_holds(&self, expected: &[u8]) {
        assert!(expected.len() <= self.len);
        let mut whole = vec![GUARD; self.lease.len()];
        whole[self.start..][..expected.len()].copy_from_slice(expected);
        assert_holds(&self.lease, &whole);
    }
}
