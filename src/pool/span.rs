//! What leases, views and borrowed sub-ranges have in common.

use std::marker::PhantomData;
use std::ops::{Bound, Deref, DerefMut, RangeBounds};
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::{fmt, slice};

use super::block::Block;
use super::store::Lender;
use super::uses::{Access, Uses};
use crate::alloc::Memory;
use crate::device::{Device, Event, Stream};
use crate::error::{Error, Result};
use crate::register::Buffer;

/// Part of a block. Whatever contains one keeps the block alive.
pub(super) struct Extent {
    pub block: NonNull<Block>,
    pub address: usize,
    pub len: usize,
    /// Bytes after the end that belong to nobody, and that a copy may therefore run over.
    pub slack: usize,
    /// Made on first use. Sub-ranges share their parent's.
    pub uses: OnceLock<Arc<Uses>>,
}

// SAFETY: a shared block is only read, or changed through its atomics and its lock.
unsafe impl Send for Extent {}
// SAFETY: as above.
unsafe impl Sync for Extent {}

/// Bytes of device, pinned or host memory.
///
/// It is to [`Lease`](super::Lease) and [`View`](super::View) what `[u8]` is to a vector: they
/// dereference to it, and calls that borrow memory take `&Span` or `&mut Span`.
// Unsized, so that `mem::swap` cannot move one out from under its owner.
#[repr(transparent)]
pub struct Span([Extent]);

/// A borrowed sub-range, from [`Span::slice`].
pub struct Slice<'a>(Extent, PhantomData<&'a Span>);

/// A borrowed, writable sub-range, from [`Span::slice_mut`] or [`Span::split_at_mut`].
pub struct SliceMut<'a>(Extent, PhantomData<&'a mut Span>);

impl Extent {
    #[inline]
    pub fn block(&self) -> &Block {
        // SAFETY: the extent's container owns a piece of the block, or borrows from what does.
        unsafe { self.block.as_ref() }
    }

    pub fn uses(&self) -> &Arc<Uses> {
        self.uses.get_or_init(Arc::default)
    }

    #[inline]
    pub fn span(&self) -> &Span {
        // SAFETY: `Span` is a transparent slice of extents.
        unsafe { &*(slice::from_ref(self) as *const [Self] as *const Span) }
    }

    #[inline]
    pub fn span_mut(&mut self) -> &mut Span {
        // SAFETY: as above.
        unsafe { &mut *(slice::from_mut(self) as *mut [Self] as *mut Span) }
    }

    pub fn part(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            return Err(Error::OutOfRange { start, end, len: self.len });
        }
        let uses = self.uses().clone().into();
        Ok(Self {
            block: self.block,
            address: self.address + start,
            len: end - start,
            slack: 0,
            uses,
        })
    }
}

impl Span {
    #[inline]
    pub(super) fn extent(&self) -> &Extent {
        &self.0[0]
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.extent().len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where these bytes start in the lease that the pool first handed out.
    pub fn offset(&self) -> usize {
        self.extent().address - self.extent().block().address
    }

    /// The address, which the library does not track. For a kernel, use [`use_on`](Self::use_on).
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.extent().address as *const u8
    }

    /// The device that the memory belongs to, or was pinned through.
    pub fn device(&self) -> &Device {
        self.buffer().region().device()
    }

    /// The kind of memory.
    #[inline]
    pub fn memory(&self) -> Memory {
        self.buffer().region().memory()
    }

    /// Whether the memory is registered with hipFile or cuFile.
    pub fn is_registered(&self) -> bool {
        self.buffer().is_registered()
    }

    /// The bytes of host or pinned memory, once pending GPU writes have finished.
    pub fn as_slice(&self) -> Result<&[u8]> {
        let address = self.host_address(Access::Read)?;
        // SAFETY: the range is initialised host memory with no writer, and a new one needs `&mut`.
        Ok(unsafe { slice::from_raw_parts(address, self.len()) })
    }

    /// The bytes of host or pinned memory, once all pending GPU work has finished.
    pub fn as_mut_slice(&mut self) -> Result<&mut [u8]> {
        let address = self.host_address(Access::Write)?;
        // SAFETY: the range is initialised host memory that nothing else uses while borrowed.
        Ok(unsafe { slice::from_raw_parts_mut(address, self.len()) })
    }

    fn host_address(&self, access: Access) -> Result<*mut u8> {
        if self.memory() == Memory::Device {
            return Err(Error::NotHostMemory);
        }
        self.wait(access).map(|()| self.as_ptr().cast_mut())
    }

    /// Borrows a sub-range.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_>> {
        Ok(Slice(self.extent().part(range)?, PhantomData))
    }

    /// Borrows a sub-range for writing.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_>> {
        Ok(SliceMut(self.extent().part(range)?, PhantomData))
    }

    /// Borrows the bytes before `mid` and those from it on, both for writing.
    pub fn split_at_mut(&mut self, mid: usize) -> Result<(SliceMut<'_>, SliceMut<'_>)> {
        let extent = self.extent();
        Ok((SliceMut(extent.part(..mid)?, PhantomData), SliceMut(extent.part(mid..)?, PhantomData)))
    }

    /// The address, for kernels that you queue on `stream`.
    ///
    /// The stream first waits for the library's own copies of this memory. From now on, I/O and
    /// host access wait for the stream's queued work, and the memory is not reused until the work
    /// queued before its drop has finished. Ordering your own streams among themselves is up to
    /// you, as is not writing through a view.
    ///
    /// Copies can use any pinned address. Kernels can be sure to reach only pinned memory made with
    /// [`pinned_flags::MAPPED`](crate::alloc::pinned_flags::MAPPED).
    pub fn use_on(&self, stream: &Stream) -> Result<*mut u8> {
        self.check_stream(stream)?;
        let uses = self.extent().uses();
        self.follow(&uses.copies(Access::Write), |event| stream.wait(event))?;
        if let Some(timeline) = stream.timeline() {
            uses.note_stream(timeline);
        }
        Ok(self.as_ptr().cast_mut())
    }

    /// Waits until no GPU work that the library knows of is using these bytes.
    pub fn synchronize(&self) -> Result<()> {
        self.wait(Access::Write)
    }

    pub(crate) fn check_stream(&self, stream: &Stream) -> Result<()> {
        self.extent().block().origin.check()?;
        self.check_usable()?;
        self.check_device(&stream.device())?;
        stream.refuse_capture()
    }

    /// Host and pinned memory go with any device.
    pub(super) fn check_device(&self, device: &Device) -> Result<()> {
        if self.memory() == Memory::Device && self.device() != device {
            return Err(Error::WrongDevice {
                memory: self.device().to_string(),
                used_on: device.to_string(),
            });
        }
        Ok(())
    }

    /// Fails if the memory is poisoned, or is GPU or pinned memory inherited through `fork`. Every
    /// call of the library checks this; do so yourself before you use [`as_ptr`](Self::as_ptr).
    #[inline]
    pub fn check_usable(&self) -> Result<()> {
        let block = self.extent().block();
        // A forked child has no GPU, and pinned pages are not mapped into it.
        if block.origin.is_inherited() && self.memory() != Memory::Host {
            return Err(Error::Forked);
        }
        if block.is_poisoned() { Err(Error::Poisoned) } else { Ok(()) }
    }

    pub(crate) fn poison(&self) {
        self.extent().block().poison();
    }

    /// Events for the GPU work that `access` has to follow.
    pub(crate) fn dependencies(&self, access: Access) -> Result<Vec<Event>> {
        self.check_usable()?;
        let Extent { uses, .. } = self.extent();
        uses.get().map_or(Ok(Vec::new()), |uses| {
            uses.events(access, self.extent().block().origin, Event::cover)
        })
    }

    #[inline]
    pub(crate) fn wait(&self, access: Access) -> Result<()> {
        if self.extent().uses.get().is_none() {
            return self.check_usable();
        }
        self.follow(&self.dependencies(access)?, Event::synchronize)
    }

    /// Calls `wait` on each of this memory's events, and poisons the memory if one has failed.
    pub(crate) fn follow(
        &self,
        events: &[Event],
        wait: impl Fn(&Event) -> Result<()>,
    ) -> Result<()> {
        events.iter().try_for_each(|event| {
            wait(event).inspect_err(|_| {
                if event.has_failed() {
                    self.poison();
                }
            })
        })
    }

    /// Remembers that work of the library's own, which ends with `event`, uses this memory.
    pub(crate) fn note(&self, event: Event, access: Access) {
        self.extent().uses().note_copy(event, access);
    }

    #[inline]
    pub(crate) fn buffer(&self) -> &Arc<Buffer> {
        &self.extent().block().buffer
    }

    pub(crate) fn slack(&self) -> usize {
        self.extent().slack
    }

    pub(crate) fn lender(&self) -> Option<Lender> {
        let block = self.extent().block();
        block
            .home
            .as_ref()
            .filter(|_| !block.origin.is_inherited())
            .map(|(store, _)| Lender(store.clone()))
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} bytes of {:?} memory at {:p} on {}",
            self.len(),
            self.memory(),
            self.as_ptr(),
            self.device()
        )
    }
}

impl AsRef<Span> for Span {
    fn as_ref(&self) -> &Span {
        self
    }
}

impl AsMut<Span> for Span {
    fn as_mut(&mut self) -> &mut Span {
        self
    }
}

/// Makes a type whose first field is an [`Extent`] dereference to [`Span`].
macro_rules! is_span {
    ($type:ty) => {
        impl Deref for $type {
            type Target = Span;

            #[inline]
            fn deref(&self) -> &Span {
                self.0.span()
            }
        }

        impl AsRef<Span> for $type {
            fn as_ref(&self) -> &Span {
                self
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($type)).field(&self.0.span()).finish()
            }
        }
    };
    (writable $type:ty) => {
        is_span!($type);

        impl DerefMut for $type {
            #[inline]
            fn deref_mut(&mut self) -> &mut Span {
                self.0.span_mut()
            }
        }

        impl AsMut<Span> for $type {
            fn as_mut(&mut self) -> &mut Span {
                self
            }
        }
    };
}
pub(super) use is_span;

is_span!(Slice<'_>);
is_span!(writable SliceMut<'_>);
