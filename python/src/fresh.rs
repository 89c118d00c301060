//! Memory that goes back to the system when its tensor is deleted, rather than to a pool.

use gpu_lease::alloc::{Allocator, SystemAllocator};
use gpu_lease::{Device, Error, Lease, Memory, Pool, Result};
use rustix::mm::{Advice, madvise};

/// A mapping is faulted in a huge page at a time, so anything smaller is cheaper from the heap.
const HUGE_PAGE: usize = 2 << 20;
/// What torch's own allocator gives, and enough for any vector instruction.
const HEAP_ALIGNMENT: usize = 64;
/// Below this, giving pages back early is not worth a system call.
const WORTH_DISCARDING: usize = 64 << 10;

/// One allocation of the device's own memory.
pub fn allocate(device: &Device, len: usize) -> Result<Lease> {
    if device.is_host() && len < HUGE_PAGE {
        let mut bytes = vec![0u8; len + HEAP_ALIGNMENT];
        let padding = bytes.as_ptr().align_offset(HEAP_ALIGNMENT);
        let address = bytes[padding..].as_mut_ptr();
        // SAFETY: the lease owns the vector, whose bytes do not move with it.
        return unsafe { Lease::from_raw_parts(device, Memory::Host, address, len, bytes) };
    }
    let region = SystemAllocator::new(device, Memory::Device).allocate(len)?;
    // SAFETY: the lease owns the region, which nothing else knows of.
    unsafe { Lease::from_raw_parts(device, region.memory(), region.as_ptr(), len, region) }
}

/// Host memory for the tensors of one load.
pub fn allocate_all(sizes: &[usize]) -> Result<Vec<Lease>> {
    let total = sizes.iter().try_fold(0usize, |sum, &len| sum.checked_add(len));
    let total = total.ok_or_else(|| Error::Invalid("the tensors' sizes overflow".into()))?;
    if sizes.len() == 1 || total < HUGE_PAGE {
        return sizes.iter().map(|&len| allocate(&Device::host(), len)).collect();
    }
    // With its handle gone, the pool frees each segment after that segment's last lease.
    Pool::new(&Device::host())?.lease_packed(sizes)
}

/// Gives back the whole pages of a host lease, so that a neighbour that is kept does not hold them.
pub fn discard(lease: &mut Lease) {
    if lease.len() >= WORTH_DISCARDING
        && let Ok(bytes) = lease.as_mut_slice()
    {
        let (page, range) = (rustix::param::page_size(), bytes.as_mut_ptr_range());
        let (start, end) = ((range.start as usize).next_multiple_of(page), range.end as usize);
        // SAFETY: the pages lie within the slice, and on private memory this only zeroes them.
        let _ = unsafe { madvise(start as _, (end - start) / page * page, Advice::LinuxDontNeed) };
    }
}
