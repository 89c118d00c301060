//! Owned memory: the writable [`Lease`] and the shared [`View`].

use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, RangeBounds};
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use super::block::Block;
use super::span::{Extent, Span, is_span};
use super::uses::{Access, Uses};
use crate::alloc::{Memory, Region};
use crate::device::{Device, Event, Timeline};
use crate::error::{Error, Result};
use crate::register::Buffer;
use crate::sync;

/// Memory that is yours alone. Its methods are those of [`Span`], and the ones below.
///
/// While its pool lives, dropping it never waits: the pool takes the memory back once the GPU is
/// done with it. After that, a drop may free a segment, which waits for the GPU. A recycled lease
/// holds old bytes.
///
/// ```
/// use gpu_lease::{Device, Pool};
///
/// let mut lease = Pool::new(&Device::auto()?)?.lease(8)?;
/// lease.copy_from_host(b"headtail")?;
/// let tail = lease.split_off(4)?.freeze();
/// assert_eq!(lease.to_vec()?, b"head");
/// assert_eq!(tail.slice(1..)?.to_vec()?, b"ail");
/// # Ok::<(), gpu_lease::Error>(())
/// ```
// The extent is dropped by hand, so that the common drop is a few instructions.
pub struct Lease(ManuallyDrop<Extent>);

/// Shared, read-only memory, from [`Lease::freeze`]. Clones and slices keep it alive.
pub struct View(Extent, sync::Arc<Lease>);

is_span!(writable Lease);
is_span!(View);

impl Lease {
    #[inline]
    pub(super) fn new(block: Box<Block>, len: usize) -> Self {
        let address = block.address;
        let block = NonNull::from(Box::leak(block));
        Self(ManuallyDrop::new(Extent { block, address, len, slack: 0, uses: OnceLock::new() }))
    }

    /// Wraps memory that someone else allocated, such as a framework's tensor.
    ///
    /// `owner` is dropped after the last piece of the lease and its GPU work, on any thread. If
    /// that work fails, it is leaked. The memory is not registered with hipFile or cuFile, which
    /// costs a little on the direct route: for that, convert a [`Buffer`] instead.
    ///
    /// # Safety
    /// As for [`Region::from_raw_parts`]. GPU work that is already queued on the memory must be
    /// made known with [`use_on`](Span::use_on), or waited for.
    pub unsafe fn from_raw_parts(
        device: &Device,
        memory: Memory,
        address: *mut u8,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let region = unsafe { Region::from_raw_parts(device, memory, address, len, owner) }?;
        Ok(Buffer::unregistered(region).into())
    }

    /// Cuts the lease in two, and gives the bytes from `at` on. Each part is used, tracked and
    /// dropped by itself; the block returns to the pool after the last.
    pub fn split_off(&mut self, at: usize) -> Result<Lease> {
        let head = &mut *self.0;
        head.block().origin.check()?;
        let len = head.len.checked_sub(at).ok_or(Error::OutOfRange {
            start: at,
            end: at,
            len: head.len,
        })?;
        let uses =
            head.uses.get().map_or_else(OnceLock::new, |uses| Arc::new(uses.duplicate()).into());
        head.block().add_piece();
        head.len = at;
        let slack = std::mem::take(&mut head.slack);
        Ok(Self(ManuallyDrop::new(Extent {
            block: head.block,
            address: head.address + at,
            len,
            slack,
            uses,
        })))
    }

    /// Shortens the lease to `len`, leaving the rest to nobody.
    pub(super) fn trimmed_to(mut self, len: usize) -> Self {
        self.0.slack = self.0.len - len;
        self.0.len = len;
        self
    }

    /// Gives up writing, so that the bytes can be shared.
    pub fn freeze(self) -> View {
        View(self.0.part(..).expect("the whole is in range"), sync::Arc::new(self))
    }

    /// Drops many leases with one event per stream between them, rather than one each.
    pub fn release_all(leases: impl IntoIterator<Item = Lease>) {
        // Collected first, since the iterator may queue work that an earlier event would miss.
        let leases: Vec<_> = leases.into_iter().collect();
        let mut events = HashMap::new();
        for lease in leases {
            let mut lease = ManuallyDrop::new(lease);
            let uses = lease.0.uses.take();
            let shared = |stream: &Arc<Timeline>| {
                let (_, event) = events
                    .entry(Arc::as_ptr(stream))
                    .or_insert_with(|| (stream.clone(), Event::cover(stream)));
                event.clone()
            };
            // SAFETY: the lease owned a piece, and is not dropped.
            unsafe { release_used(lease.0.block, uses, shared) };
        }
    }
}

/// # Safety
/// As for [`Block::release`].
unsafe fn release_used(
    block: NonNull<Block>,
    uses: Option<Arc<Uses>>,
    cover: impl FnMut(&Arc<Timeline>) -> Event,
) {
    // SAFETY: the caller's piece keeps the block alive.
    let origin = unsafe { block.as_ref() }.origin;
    if origin.is_inherited() {
        return std::mem::forget(uses);
    }
    let events = uses.and_then(|uses| uses.events(Access::Write, origin, cover).ok());
    // SAFETY: the caller's promise.
    unsafe { Block::release_after(block, events.unwrap_or_default()) }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the lease owns a piece, and ends here.
        unsafe {
            match self.0.uses.take() {
                None => Block::release(self.0.block),
                uses => release_used(self.0.block, uses, Event::cover),
            }
        }
    }
}

/// A lease of the whole buffer, which belongs to no pool.
impl From<Buffer> for Lease {
    fn from(buffer: Buffer) -> Self {
        let len = buffer.region().len();
        Self::new(Block::foreign(buffer), len)
    }
}

/// A host lease of the vector's bytes, with no copy.
impl From<Vec<u8>> for Lease {
    fn from(mut bytes: Vec<u8>) -> Self {
        let (address, len) = (bytes.as_mut_ptr(), bytes.len());
        // SAFETY: the lease owns the vector, whose bytes do not move with it.
        unsafe { Self::from_raw_parts(&Device::host(), Memory::Host, address, len, bytes) }
            .expect("a vector is a valid range")
    }
}

impl View {
    /// A view of a sub-range.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View> {
        Ok(Self(self.0.part(range)?, self.1.clone()))
    }
}

impl Clone for View {
    fn clone(&self) -> Self {
        self.slice(..).expect("the whole is in range")
    }
}
