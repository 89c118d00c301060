//! Device and pinned memory, and what lies behind an address.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::error::{self, Result, ensure};
use super::mapping::{Mapping, is_mapped};
use crate::Rule;
use crate::hazard::Access;
use crate::live::Object;
use crate::machine::{Driver, State};

/// Device addresses lie above anything that Linux maps, so the CPU faults on them. None is ever used twice.
const DEVICE_ADDRESSES: usize = 1 << 54;
const DEVICE_PAGE: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Device,
    HostAllocated,
    HostRegistered,
}

pub(crate) struct Region {
    pub range: Range<usize>,
    pub kind: Kind,
    pub gpu: usize,
    /// Registered memory has none: its pages are the caller's.
    pages: Option<Arc<Mapping>>,
}

/// A checked range of addresses, and the bytes behind it.
#[derive(Clone)]
pub(crate) struct Span {
    pub range: Range<usize>,
    /// The GPU, for device memory.
    pub gpu: Option<usize>,
    /// Ordinary host memory, which the runtime does not know.
    pub pageable: bool,
    bytes: usize,
    _pages: Option<Arc<Mapping>>,
}

impl Span {
    /// Valid for the span's length. The span keeps our own pages mapped; for the caller's, the C contract does.
    pub fn as_ptr(&self) -> *mut u8 {
        self.bytes as *mut u8
    }

    pub fn access(&self, by: &'static str, writes: bool) -> Access {
        Access { by, range: self.range.clone(), writes }
    }

    /// Moves the bytes of `source`, which has the same length, here.
    pub fn copy_from(&self, source: &Self) {
        assert_eq!(self.range.len(), source.range.len());
        // SAFETY: both pointers are valid for this length, and `copy` allows them to overlap.
        unsafe { std::ptr::copy(source.as_ptr(), self.as_ptr(), self.range.len()) }
    }

    /// A private copy of the present bytes.
    pub fn snapshot(&self) -> Result<Self> {
        let pages = Arc::new(Mapping::new(self.range.len())?);
        let bytes = pages.address;
        let copy = Self {
            range: bytes..bytes + self.range.len(),
            gpu: None,
            pageable: false,
            bytes,
            _pages: Some(pages),
        };
        copy.copy_from(self);
        Ok(copy)
    }
}

impl State {
    pub fn region_at(&self, address: usize) -> Option<&Region> {
        self.regions
            .range(..=address)
            .next_back()
            .map(|(_, region)| region)
            .filter(|region| address < region.range.end)
    }

    fn last_region_in(&self, range: &Range<usize>) -> Option<&Region> {
        let last = self.regions.range(..range.end).next_back().map(|(_, region)| region);
        last.filter(|region| range.start < region.range.end)
    }

    fn add_region(&mut self, region: Region) -> usize {
        let start = region.range.start;
        self.excused.remove(&Object::Memory(start));
        self.regions.insert(start, region);
        start
    }
}

impl Driver<'_> {
    pub(crate) fn allocate(&mut self, gpu: usize, len: usize) -> Result<usize> {
        static NEXT: AtomicUsize = AtomicUsize::new(DEVICE_ADDRESSES);
        if len == 0 {
            return ensure(self.config().is_amd(), error::INVALID_VALUE).map(|()| 0);
        }
        ensure(len <= self.config().memory - self.gpus[gpu].used, error::OUT_OF_MEMORY)?;
        let pages = Some(Arc::new(Mapping::new(len)?));
        // The extra page keeps an overrun from reaching the next allocation.
        let start =
            NEXT.fetch_add(len.next_multiple_of(DEVICE_PAGE) + DEVICE_PAGE, Ordering::Relaxed);
        let start = start + if self.config().misaligned { 256 } else { 0 };
        self.gpus[gpu].used += len;
        Ok(self.add_region(Region { range: start..start + len, kind: Kind::Device, gpu, pages }))
    }

    pub(crate) fn allocate_host(&mut self, len: usize) -> Result<usize> {
        let gpu = self.use_current()?;
        if len == 0 {
            return Ok(0);
        }
        let pages = Mapping::new(len)?;
        let range = pages.address..pages.address + len;
        self.forget_excused_registrations(&range);
        Ok(self.add_region(Region {
            range,
            kind: Kind::HostAllocated,
            gpu,
            pages: Some(Arc::new(pages)),
        }))
    }

    pub(crate) fn register_host(&mut self, start: usize, len: usize, flags: u32) -> Result {
        let gpu = self.use_current()?;
        let range = start..start.checked_add(len).ok_or(error::INVALID_VALUE)?;
        ensure(start != 0 && len != 0 && flags <= 0xf && is_mapped(&range), error::INVALID_VALUE)?;
        self.forget_excused_registrations(&range);
        ensure(self.last_region_in(&range).is_none(), error::HOST_MEMORY_ALREADY_REGISTERED)?;
        self.add_region(Region { range, kind: Kind::HostRegistered, gpu, pages: None });
        Ok(())
    }

    /// A range whose unregistration was made to fail may have been unmapped since, and its addresses used again.
    fn forget_excused_registrations(&mut self, range: &Range<usize>) {
        while let Some(region) = self.last_region_in(range)
            && region.kind == Kind::HostRegistered
            && let start = region.range.start
            && self.excused.remove(&Object::Memory(start))
        {
            self.regions.remove(&start);
        }
    }

    /// Frees or unregisters memory, after waiting for every stream of its GPU.
    pub(crate) fn release_memory(&mut self, start: usize, kind: Kind) -> Result {
        if start == 0 && kind != Kind::HostRegistered {
            return Ok(());
        }
        let gpu = self.releasable(start, kind)?.gpu;
        match kind {
            Kind::Device => self.expect_current(gpu)?,
            Kind::HostAllocated | Kind::HostRegistered => _ = self.use_current()?,
        }
        self.synchronize_gpu(gpu);

        // Another thread may have released it during the wait.
        let range = self.releasable(start, kind)?.range.clone();
        self.regions.remove(&start);
        self.excused.remove(&Object::Memory(start));
        self.check_unused(&range);
        self.check_deregistered(&range);
        if kind == Kind::Device {
            self.gpus[gpu].used -= range.len();
        } else if kind == Kind::HostRegistered && !is_mapped(&range) {
            self.violate(
                Rule::StillRegistered,
                format_args!("{range:#x?} was unmapped before it was unregistered"),
            );
        }
        Ok(())
    }

    fn releasable(&mut self, start: usize, kind: Kind) -> Result<&Region> {
        if self.regions.get(&start).is_none_or(|region| region.kind != kind) {
            let code = if kind == Kind::HostRegistered {
                error::HOST_MEMORY_NOT_REGISTERED
            } else {
                error::INVALID_VALUE
            };
            return Err(self.refuse(
                code,
                Rule::BadAddress,
                format_args!("no {kind:?} memory starts at {start:#x}"),
            ));
        }
        Ok(&self.regions[&start])
    }

    /// Fails for a range that crosses the edge of an allocation or a registration, as the vendors do.
    pub(crate) fn span(&self, start: usize, len: usize) -> Result<Span> {
        let range = start..start.checked_add(len).ok_or(error::INVALID_VALUE)?;
        let Some(region) = self.region_at(start) else {
            let is_host = start != 0 && start < DEVICE_ADDRESSES;
            ensure(is_host && self.last_region_in(&range).is_none(), error::INVALID_VALUE)?;
            return Ok(Span { range, gpu: None, pageable: true, bytes: start, _pages: None });
        };
        ensure(range.end <= region.range.end, error::INVALID_VALUE)?;
        let bytes = region
            .pages
            .as_ref()
            .map_or(start, |pages| pages.address + (start - region.range.start));
        let gpu = (region.kind == Kind::Device).then_some(region.gpu);
        Ok(Span { range, gpu, pageable: false, bytes, _pages: region.pages.clone() })
    }

    /// The span for a transfer, where a bad device address is a violation too.
    pub(crate) fn transfer_span(&mut self, start: usize, len: usize) -> Result<Span> {
        self.span(start, len).inspect_err(|_| {
            if start >= DEVICE_ADDRESSES {
                self.violate(
                    Rule::BadAddress,
                    format_args!("{len} bytes at {start:#x} are not in a live allocation"),
                );
            }
        })
    }
}
