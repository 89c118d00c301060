//! Turns pairs of file and memory ranges into steps. It is arithmetic alone.
//!
//! A *piece* is part of one item. A *request* is one range of a file, moved by one system call,
//! that covers one or more pieces. A *step* is some requests that one thread takes at a time, and
//! that share one slot of staging memory if they need any.

mod cut;
mod group;
#[cfg(test)]
mod tests;

use std::ops::Range;

use crate::error::Direction;
use crate::{HUGE_PAGE, PAGE};

/// The most file bytes in a step. It is also the largest page-cache folio, so a write of a whole,
/// aligned chunk shares no cached page with its neighbours and can safely bypass the cache.
pub(super) const CHUNK: usize = HUGE_PAGE;
/// Runs below this are read together with their neighbours and then copied apart, which costs
/// less than a system call each.
const TINY: usize = 16 << 10;
/// The widest gap between the runs of an uncached piece that is read with them. A request takes a
/// disk about as long as this many more bytes do. In the page cache, a page is the limit.
const DISK_GAP: usize = 16 << 10;
/// The span of such a joint read on the host, which should stay in a core's own cache.
const JOINT: usize = 256 << 10;
/// Pieces below this that adjoin in device memory are packed into one copy: a copy call costs
/// about as much as moving this many bytes with the CPU.
const PACKABLE: usize = 32 << 10;
/// Few enough that a batch of small ranges spreads over threads, and enough to fill a ring.
const REQUESTS_PER_STEP: usize = 64;

/// `count` runs of a file, `stride` apart, that lie end to end at `address`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Piece {
    pub item: usize,
    pub file: u32,
    /// Zero for host memory, and otherwise the number of a GPU within the job.
    pub space: u16,
    /// Bytes after the end in memory that belong to nobody.
    pub slack: u8,
    /// Whether it lies at the start of an allocation. No copy may run from another into that.
    pub starts_region: bool,
    /// Whether it goes to hipFile or cuFile.
    pub direct: bool,
    pub offset: u64,
    pub address: usize,
    pub run: usize,
    pub count: usize,
    pub stride: u64,
}

#[derive(Debug)]
pub(super) struct Request {
    pub file: usize,
    pub offset: u64,
    pub len: usize,
    pub pieces: Range<usize>,
    /// Where the request's first byte lies in the slot. It agrees with `offset` modulo a page.
    pub at: usize,
}

/// One copy between the slot and device memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Hop {
    pub address: usize,
    pub at: usize,
    pub len: usize,
    /// The pieces that the CPU moves between here and their requests. Empty if none need it.
    pub packed: Range<usize>,
}

#[derive(Debug)]
pub(super) struct Step {
    pub space: usize,
    pub direct: bool,
    pub requests: Range<usize>,
    pub hops: Range<usize>,
    /// The staging bytes that it needs at most.
    pub slot: usize,
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub pieces: Vec<Piece>,
    /// Where each piece's first byte lies in its slot.
    pub places: Vec<usize>,
    pub requests: Vec<Request>,
    pub hops: Vec<Hop>,
    pub steps: Vec<Step>,
    /// The file bytes of all requests.
    bytes: usize,
}

/// Two items whose destinations overlap.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Overlap(pub usize, pub usize);

impl Plan {
    /// How many threads the work is enough for. Waking one costs as much as copying half a chunk.
    pub fn shares(&self) -> usize {
        self.steps.len().min(self.bytes / CHUNK + self.requests.len() / REQUESTS_PER_STEP)
    }
}

impl Piece {
    /// The bytes in memory.
    pub fn len(&self) -> usize {
        self.run * self.count
    }

    /// The end of the last run in the file.
    pub fn end(&self) -> u64 {
        self.offset + (self.count as u64 - 1) * self.stride + self.run as u64
    }

    /// The bytes in memory that are complete once the file has been moved up to `reached`.
    pub fn complete(&self, reached: u64) -> usize {
        if reached >= self.end() {
            return self.len();
        }
        let available = reached.saturating_sub(self.offset);
        let runs = available
            .checked_sub(self.run as u64)
            .map_or(0, |past_first| past_first / self.stride + 1);
        runs as usize * self.run + available.saturating_sub(runs * self.stride) as usize
    }

    /// The first `len` bytes, as (distance from `offset`, distance from `address`, length).
    pub fn runs(&self, len: usize) -> impl Iterator<Item = (usize, usize, usize)> {
        let Self { run, stride, .. } = *self;
        (0..len.div_ceil(run))
            .map(move |index| (index * stride as usize, index * run, run.min(len - index * run)))
    }

    /// Whether `next` starts in device memory where this ends, and one copy should carry both.
    fn packs_with(&self, next: &Self) -> bool {
        let end = self.address + self.len();
        let small = |piece: &Self| piece.run < PACKABLE && !piece.direct;
        let adjoins = next.address == end || next.address == end + self.slack as usize;
        self.space != 0
            && self.space == next.space
            && adjoins
            && !next.starts_region
            && small(self)
            && small(next)
    }
}

impl Request {
    /// The bytes between the start of its first page and its first byte.
    pub fn lead(&self) -> usize {
        self.offset as usize % PAGE
    }

    /// The bytes of all the pages that it touches.
    pub fn paged_len(&self) -> usize {
        (self.lead() + self.len).next_multiple_of(PAGE)
    }
}

/// What the planner asks about the files and the machine.
pub(super) trait Survey {
    /// Equal for handles to the same file.
    fn identity(&self, file: u32) -> (u64, u64);

    /// Whether the start of the piece is in the page cache.
    fn is_cached(&self, piece: &Piece) -> bool;

    /// Whether the page-aligned body of a piece of device memory, of `body` bytes, goes to the vendor.
    fn goes_direct(&self, piece: &Piece, body: usize) -> bool;
}

/// Plans the transfer of `pieces`, each of which is a whole item that is not empty.
pub(super) fn plan(
    direction: Direction,
    mut pieces: Vec<Piece>,
    survey: &impl Survey,
) -> Result<Plan, Overlap> {
    match direction {
        Direction::Read => {
            pieces.sort_unstable_by_key(|piece| (piece.space, piece.address));
            refuse_overlap(&pieces, |a, b| a.space == b.space && a.address + a.len() > b.address)?;
            pieces = in_file_order(&cut::separate_runs(direction, pieces, survey));
        }
        Direction::Write => {
            pieces = cut::separate_runs(direction, pieces, survey);
            let file = |piece: &Piece| survey.identity(piece.file);
            pieces.sort_unstable_by_key(|piece| (file(piece), piece.offset));
            refuse_overlap(&pieces, |a, b| file(a) == file(b) && a.end() > b.offset)?;
        }
    }
    let mut plan = Plan { pieces: Vec::with_capacity(pieces.len()), ..Plan::default() };
    for piece in pieces {
        cut::into_chunks(direction, piece, survey, &mut plan.pieces);
    }
    plan.merge_requests(direction);
    plan.fill_steps();
    Ok(plan)
}

fn refuse_overlap(
    sorted: &[Piece],
    overlap: impl Fn(&Piece, &Piece) -> bool,
) -> Result<(), Overlap> {
    match sorted.windows(2).find(|pair| overlap(&pair[0], &pair[1])) {
        Some([a, b]) => Err(Overlap(a.item.min(b.item), a.item.max(b.item))),
        _ => Ok(()),
    }
}

/// Sorts by file and offset, but keeps together what one copy to the GPU can carry.
fn in_file_order(by_address: &[Piece]) -> Vec<Piece> {
    let key = |piece: &Piece| (piece.space, piece.file, piece.offset);
    let mut units: Vec<_> =
        by_address.chunk_by(Piece::packs_with).map(|unit| (key(&unit[0]), unit)).collect();
    units.sort_unstable_by_key(|&(key, _)| key);
    let mut pieces = Vec::with_capacity(by_address.len());
    units.iter().for_each(|(_, unit)| pieces.extend_from_slice(unit));
    pieces
}
