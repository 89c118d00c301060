//! The third tier: segments, and the coalescing allocator that cuts blocks from them.
//!
//! This is arithmetic alone. `S` is whatever stands behind a segment.

use std::collections::BTreeMap;
use std::ops::Range;

use range_alloc::RangeAllocator;
use slab::Slab;

struct Segment<S> {
    backing: S,
    len: usize,
    free: usize,
    ranges: RangeAllocator<usize>,
}

/// Where a block lies. A segment leaves only when it has no blocks, so the key cannot go stale.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub segment: usize,
    pub offset: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    Anywhere,
    /// At a multiple of the block's size, in a segment that is a multiple of it too or spans the
    /// whole budget. Blocks of one class that are all placed so waste nothing.
    Tiled {
        budget: usize,
    },
}

pub(super) struct Heap<S> {
    segments: Slab<Segment<S>>,
    reserved: usize,
    carved: usize,
    /// How many blocks of each size are out.
    sizes: BTreeMap<usize, usize>,
}

impl<S> Heap<S> {
    pub fn new() -> Self {
        Self { segments: Slab::new(), reserved: 0, carved: 0, sizes: BTreeMap::new() }
    }

    /// The bytes of all segments.
    pub fn reserved(&self) -> usize {
        self.reserved
    }

    /// The bytes of all blocks.
    pub fn carved(&self) -> usize {
        self.carved
    }

    /// The bytes of the segments that have no blocks.
    pub fn idle(&self) -> usize {
        self.segments
            .iter()
            .filter(|(_, segment)| segment.free == segment.len)
            .map(|(_, segment)| segment.len)
            .sum()
    }

    /// Whether every block, if there is any, has this size.
    pub fn holds_only(&self, size: usize) -> bool {
        self.sizes.keys().all(|&other| other == size)
    }

    pub fn largest_free(&self) -> usize {
        let largest = |segment: &Segment<S>| {
            let mut end = 0;
            let used =
                segment.ranges.allocated_ranges().chain(std::iter::once(segment.len..segment.len));
            used.map(|range: Range<usize>| range.start - std::mem::replace(&mut end, range.end))
                .max()
        };
        self.segments.iter().filter_map(|(_, segment)| largest(segment)).max().unwrap_or(0)
    }

    pub fn backing(&self, place: Place) -> &S {
        &self.segments[place.segment].backing
    }

    pub fn backings(&self) -> impl Iterator<Item = &S> {
        self.segments.iter().map(|(_, segment)| &segment.backing)
    }

    /// Adds a segment, and cuts a first block of `size` from it.
    pub fn add(&mut self, backing: S, len: usize, size: usize) -> Place {
        self.reserved += len;
        let key = self.segments.insert(Segment {
            backing,
            len,
            free: len,
            ranges: RangeAllocator::new(0..len),
        });
        self.carve_from(key, size, 1).expect("a new segment holds its first block")
    }

    /// Cuts a block from the fullest segment that can hold it, so that others can become idle.
    pub fn carve(&mut self, size: usize, fit: Fit) -> Option<Place> {
        let suits = |segment: &Segment<S>| match fit {
            Fit::Anywhere => true,
            Fit::Tiled { budget } => segment.len.is_multiple_of(size) || segment.len == budget,
        };
        let roomy =
            self.segments.iter().filter(|(_, segment)| segment.free >= size && suits(segment));
        let mut candidates: Vec<_> = roomy.map(|(key, segment)| (segment.free, key)).collect();
        candidates.sort_unstable();
        let alignment = if fit == Fit::Anywhere { 1 } else { size };
        candidates.into_iter().find_map(|(_, key)| self.carve_from(key, size, alignment))
    }

    fn carve_from(&mut self, key: usize, size: usize, alignment: usize) -> Option<Place> {
        let segment = &mut self.segments[key];
        let offset = segment.ranges.allocate_range_aligned(size, alignment).ok()?.start;
        segment.free -= size;
        self.carved += size;
        *self.sizes.entry(size).or_default() += 1;
        Some(Place { segment: key, offset })
    }

    /// Takes a block back, and says whether that left its segment idle.
    pub fn release(&mut self, place: Place, size: usize) -> bool {
        let segment = &mut self.segments[place.segment];
        segment.ranges.free_range(place.offset..place.offset + size);
        segment.free += size;
        self.carved -= size;
        if let Some(more @ 2..) = self.sizes.remove(&size) {
            self.sizes.insert(size, more - 1);
        }
        segment.free == segment.len
    }

    /// Removes the segments that have no blocks, and gives them with their bytes.
    pub fn remove_idle(&mut self) -> (Vec<S>, usize) {
        let bytes = self.idle();
        self.reserved -= bytes;
        let idle = self.segments.iter().filter(|(_, segment)| segment.free == segment.len);
        let keys: Vec<_> = idle.map(|(key, _)| key).collect();
        (keys.into_iter().map(|key| self.segments.remove(key).backing).collect(), bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_neighbours_coalesce() {
        let mut heap = Heap::new();
        let first = heap.add("segment", 12, 4);
        let [second, third] = [(); 2].map(|()| heap.carve(4, Fit::Anywhere).unwrap());
        assert_eq!((heap.carve(4, Fit::Anywhere), heap.largest_free()), (None, 0));
        assert!(!heap.release(first, 4) && !heap.release(third, 4));
        assert_eq!((heap.carve(8, Fit::Anywhere), heap.largest_free()), (None, 4));
        assert!(heap.release(second, 4));
        assert_eq!(heap.largest_free(), 12);
        assert_eq!(heap.remove_idle(), (vec!["segment"], 12));
        assert_eq!((heap.reserved(), heap.carved()), (0, 0));
    }

    #[test]
    fn tiling_leaves_no_gap_that_its_class_could_not_use() {
        let mut heap = Heap::new();
        heap.add((), 12, 1);
        assert_eq!(heap.carve(5, Fit::Tiled { budget: 100 }), None);
        assert_eq!(heap.carve(3, Fit::Tiled { budget: 100 }).unwrap().offset, 3);
        assert_eq!(heap.carve(5, Fit::Tiled { budget: 12 }), None);
        assert!(!heap.holds_only(3));
    }
}
