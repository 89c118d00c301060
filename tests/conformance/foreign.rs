//! Memory that the library did not allocate: custom allocators, and wrapped addresses.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use gpu_lease::alloc::{Allocator, Region, SystemAllocator, pinned_flags};
use gpu_lease::register::Buffer;
use gpu_lease::{Device, Error, Lease, Memory, Result};

use crate::support::*;

/// Runs out of memory once `limit` bytes are allocated.
struct Rationed {
    system: SystemAllocator,
    limit: usize,
    in_use: Arc<AtomicUsize>,
}

// SAFETY: every region is one of the system allocator's.
unsafe impl Allocator for Rationed {
    fn device(&self) -> &Device {
        self.system.device()
    }

    fn memory(&self) -> Memory {
        self.system.memory()
    }

    fn allocate(&self, len: usize) -> Result<Region> {
        if self.in_use.load(Ordering::SeqCst) + len > self.limit {
            return Err(Error::OutOfMemory { requested: len, source_name: "the ration".into() });
        }
        let region = self.system.allocate(len)?;
        self.in_use.fetch_add(len, Ordering::SeqCst);
        let (address, in_use) = (region.as_ptr(), self.in_use.clone());
        let owner = scopeguard::guard(region, move |_| _ = in_use.fetch_sub(len, Ordering::SeqCst));
        // SAFETY: the owner holds the region.
        unsafe { Region::from_raw_parts(self.device(), self.memory(), address, len, owner) }
    }
}

pub fn out_of_memory_frees_idle_segments_and_asks_for_less(rig: &Rig) {
    let (system, in_use) = (SystemAllocator::new(&rig.device, rig.memory), Arc::default());
    let allocator = Rationed { system, limit: 3 * MIB, in_use: Arc::clone(&in_use) };
    let pool = rig.builder().allocator(allocator).build().unwrap();
    assert_disjoint(&mut [MIB; 3].map(|len| pool.lease(len).unwrap()));
    let whole = pool.lease(3 * MIB).unwrap();
    assert_eq!((in_use.load(Ordering::SeqCst), pool.stats().reserved), (3 * MIB, 3 * MIB));
    assert!(matches!(pool.lease(PAGE), Err(Error::OutOfMemory { requested: PAGE, .. })));
    drop((whole, pool));
    assert_eq!(in_use.load(Ordering::SeqCst), 0);
}

pub fn pinned_memory_takes_flags(rig: &Rig) {
    let allocator = SystemAllocator::pinned_with_flags(&rig.device, pinned_flags::MAPPED);
    let pool = rig.builder().allocator(allocator).budget(MIB).build().unwrap();
    let (mut pinned, mut lease) = (pool.lease(PAGE).unwrap(), rig.lease_of(&[0; PAGE]));
    assert_eq!(pinned.memory() == Memory::Pinned, !rig.device.is_host());
    pinned.as_mut_slice().unwrap().fill(6);
    lease.copy_from(&pinned).unwrap();
    assert_holds(&lease, &[6; PAGE]);
}

/// Wraps `len` bytes at `skew` within a fresh allocation, and gives a way to see it freed.
fn wrap(rig: &Rig, skew: usize, len: usize) -> (Lease, Weak<Region>) {
    let system = SystemAllocator::new(&rig.device, rig.memory);
    let owner = Arc::new(system.allocate((skew + len).next_multiple_of(PAGE)).unwrap());
    let (address, watch) = (owner.as_ptr().wrapping_add(skew), Arc::downgrade(&owner));
    // SAFETY: the range lies in the owner's region, which nothing else uses.
    let lease = unsafe { Lease::from_raw_parts(&rig.device, rig.memory, address, len, owner) };
    (lease.unwrap(), watch)
}

pub fn foreign_memory_is_read_and_written_at_any_address(rig: &Rig) {
    let file = rig.patterned("source", 4 * MIB);
    evict(file.path(), 0);
    for (skew, offset) in [(0, 0), (64, 64), (64, 0)] {
        let (mut lease, _) = wrap(rig, skew, 3 * MIB + 1);
        file.read_into_at(&mut lease, offset).unwrap();
        let copy = rig.create("copy");
        copy.write_from_at(&lease, 0).unwrap();
        assert_bytes(&std::fs::read(copy.path()).unwrap(), &pattern(offset, 3 * MIB + 1));
        assert!(!lease.is_registered());
    }
}

pub fn a_foreign_owner_outlives_the_last_piece_and_its_gpu_work(rig: &Rig) {
    let ((mut head, owner), stream) = (wrap(rig, 0, PAGE), rig.stream());
    let tail = head.split_off(1).unwrap().freeze();
    let paused = rig.pause(&stream);
    head.use_on(&stream).unwrap();
    drop(head);
    assert_eq!(owner.strong_count(), 1);
    drop(tail);
    assert!(!rig.is_simulated() || owner.strong_count() == 1);
    drop(paused);
    eventually("the owner is dropped", || owner.strong_count() == 0);
}

pub fn buffers_and_vectors_become_leases(rig: &Rig) {
    let region = SystemAllocator::new(&rig.device, rig.memory).allocate(MIB).unwrap();
    let direct = rig.routing == gpu_lease::Routing::Direct;
    let buffer =
        if direct { Buffer::register(region, 0) } else { Ok(Buffer::unregistered(region)) };
    let (mut lease, mut vector) = (Lease::from(buffer.unwrap()), Lease::from(vec![0; MIB]));
    rig.patterned("source", MIB).read_into(&mut lease).unwrap();
    vector.copy_from(&lease).unwrap();
    assert_bytes(vector.as_slice().unwrap(), &pattern(0, MIB));
    assert_eq!(lease.is_registered(), direct);
}

pub fn a_null_or_overflowing_range_is_refused(rig: &Rig) {
    for address in [0, usize::MAX - 1] {
        // SAFETY: the range is refused before any use.
        let lease = unsafe { Lease::from_raw_parts(&rig.device, rig.memory, address as _, 8, ()) };
        assert!(matches!(lease, Err(Error::Invalid(_))));
    }
}
