//! The file's side of a step: through the page cache or past it, at once or on the ring.

use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::Errno;

use super::{Issued, Runner};
use crate::PAGE;
use crate::error::{Direction, Result};
use crate::io::Reason;
use crate::io::faults::Call;
use crate::io::open_file::OpenFile;
use crate::io::plan::{CHUNK, Request};
use crate::io::ring::DEPTH;
use crate::io::sys::{Io, Stop};

/// Less than this from one file is not worth opening it a second time with `O_DIRECT`.
const WORTH_BYPASSING: usize = 64 << 10;

/// Names an issued request. The ring carries it as one number.
#[derive(Clone, Copy)]
struct Tag {
    flight: usize,
    request: usize,
}

impl From<Tag> for u64 {
    fn from(tag: Tag) -> Self {
        (tag.flight as u64) << 32 | tag.request as u64
    }
}

impl From<u64> for Tag {
    fn from(number: u64) -> Self {
        Self { flight: (number >> 32) as usize, request: number as u32 as usize }
    }
}

/// The page cache's last answer. Asking costs as much as a small cached read, so one answer
/// serves for several small requests to the same file.
#[derive(Default)]
pub(super) struct Residency {
    file: usize,
    cached: bool,
    bytes_left: usize,
}

impl Residency {
    fn is_cached(&mut self, file: &OpenFile, request: &Request) -> bool {
        const REACH: usize = 32 << 10;
        if self.file != request.file || self.bytes_left < request.paged_len() {
            *self = Self {
                file: request.file,
                cached: file.sys.is_cached(request.offset, request.len),
                bytes_left: REACH,
            };
        }
        self.bytes_left = self.bytes_left.saturating_sub(request.paged_len());
        self.cached
    }
}

/// On AMD's Zen cores, the kernel's copy is 2.5 times slower when its destination lies 1 to 31
/// bytes past its source, modulo a page. A detour through the slot is then the quicker way.
fn copies_slowly(io: Io) -> bool {
    let ahead = io.address.wrapping_sub(io.offset as usize) % PAGE;
    io.direction == Direction::Read && io.len >= WORTH_BYPASSING && (1..32).contains(&ahead)
}

impl Runner<'_> {
    /// Starts one request. It fails only if there is no slot to be had.
    pub(super) fn issue(&mut self, key: usize, index: usize) -> Result<()> {
        let job = self.job;
        let (direction, request) = (job.direction, &job.plan.requests[index]);
        let (file, first) = (job.file(request.file), &job.plan.pieces[request.pieces.start]);

        let goes_to_disk = match direction {
            Direction::Read => !self.residency.is_cached(file, request),
            Direction::Write => request.len == CHUNK,
        };
        let bypass = goes_to_disk && job.file_bytes[request.file] >= WORTH_BYPASSING;
        let direct = bypass.then(|| file.sys.direct()).flatten();
        if bypass && direct.is_none() {
            self.report.note(Reason::NoDirectIo);
        } else if !goes_to_disk && direction == Direction::Read {
            self.report.note(Reason::Cached);
        }

        let mut io =
            Io { direction, offset: request.offset, address: first.address, len: request.len };
        let plain = first.space == 0 && request.pieces.len() == 1 && first.count == 1;
        let in_place =
            plain && if direct.is_some() { io.is_page_aligned() } else { !copies_slowly(io) };
        if !in_place {
            io.address = self.slot(key)? + request.at;
            self.gather(key, request);
        }
        if plain && !in_place && request.len >= WORTH_BYPASSING {
            self.report.note(Reason::Misaligned);
        }
        let lead = request.lead();
        let paged = direct.map(|_| Io {
            offset: io.offset - lead as u64,
            address: io.address - lead,
            len: request.paged_len(),
            ..io
        });

        let flight = &mut self.flights[key];
        let tag = Tag { flight: key, request: flight.requests.len() };
        flight.requests.push(Issued { io, in_place, paged, stop: None });
        flight.open += 1;

        // Buffered writes only copy, and a lone request has nothing to overlap with.
        let overlaps = (direct.is_some() || goes_to_disk && direction == Direction::Read)
            && job.plan.requests.len() > 1;
        // SAFETY: the range is this step's alone: part of its slot, or of the job's memory.
        unsafe { self.submit(file, direct, paged.unwrap_or(io), tag, overlaps) };
        Ok(())
    }

    /// Makes a request's first system call, on the ring if it `overlaps` with others.
    ///
    /// # Safety
    /// The memory of `io` must belong to the flight that `tag` names.
    unsafe fn submit(
        &mut self,
        file: &OpenFile,
        direct: Option<BorrowedFd<'_>>,
        io: Io,
        tag: Tag,
        overlaps: bool,
    ) {
        if !(overlaps && self.make_room_on_ring(file)) {
            // SAFETY: the caller's promise.
            let result = unsafe { file.sys.once(io, direct) };
            return self.complete(tag, result);
        }
        match (file.sys.permit(io, direct.is_some()), &mut self.ring) {
            (Ok(permitted), Some(ring)) => {
                self.ring_bytes += io.len;
                let descriptor = direct.unwrap_or(file.sys.buffered.as_fd());
                // SAFETY: the flight keeps its slot until the tag has come back, and the ring is
                // drained before the runner, and so before the job, ends.
                unsafe { ring.push(descriptor, permitted, tag.into()) };
            }
            (refused, _) => self.complete(tag, refused.map(|_| 0)),
        }
    }

    /// `false` if there is no ring, in which case more threads stand in for its depth.
    fn make_room_on_ring(&mut self, file: &OpenFile) -> bool {
        if !std::mem::replace(&mut self.asked_for_ring, true) {
            let permitted = file.sys.hooks.permit(Call::RingSetup);
            self.ring = permitted.ok().and_then(|_| self.engine.take_ring());
        }
        while let Some(ring) = &self.ring {
            if ring.in_flight() < DEPTH && self.ring_bytes < self.engine.ring_bytes() {
                return true;
            }
            self.advance();
        }
        self.report.note(Reason::NoIoUring);
        self.recruit_sleepers();
        false
    }

    /// Submits what is queued and handles what has finished. `false` if nothing was in flight.
    pub(super) fn reap(&mut self, wait: bool) -> bool {
        let Some(ring) = self.ring.as_mut().filter(|ring| ring.in_flight() > 0) else {
            return false;
        };
        let mut completions = std::mem::take(&mut self.completions);
        ring.turn(wait, &mut completions);
        for (tag, result) in completions.drain(..) {
            let tag = Tag::from(tag);
            let issued = &self.flights[tag.flight].requests[tag.request];
            self.ring_bytes -= issued.paged.unwrap_or(issued.io).len;
            self.complete(tag, result);
        }
        self.completions = completions;
        true
    }

    /// Takes the result of a request's first system call. Whatever that left undone goes through
    /// the page cache, which has no rules of alignment.
    fn complete(&mut self, tag: Tag, result: Result<usize, Errno>) {
        let Tag { flight: key, request: index } = tag;
        let flight = &mut self.flights[key];
        let (request, issued) = (
            &self.job.plan.requests[flight.step.requests.start + index],
            &mut flight.requests[index],
        );
        let (sys, io) = (&self.job.file(request.file).sys, issued.io);
        let done = match result {
            Ok(moved) if issued.paged.is_some() => {
                Ok(moved.saturating_sub(request.lead()).min(io.len))
            }
            Ok(moved) => Ok(moved),
            // The file wants another alignment or takes the flag without meaning it, or the
            // memory is of a kind that the kernel cannot pin.
            Err(errno @ (Errno::INVAL | Errno::OPNOTSUPP | Errno::FAULT | Errno::NOMEM))
                if issued.paged.take().is_some() =>
            {
                if matches!(errno, Errno::INVAL | Errno::OPNOTSUPP) {
                    sys.refuse_direct();
                }
                self.report.note(Reason::NoDirectIo);
                Ok(0)
            }
            Err(Errno::INTR | Errno::AGAIN | Errno::CANCELED) => Ok(0),
            Err(errno) => Err(Stop { done: 0, cause: errno.into() }),
        };
        let finish = |done| {
            // SAFETY: as in `issue`, and the first call has ended.
            unsafe { sys.all(io.skip(done)) }
                .map_err(|stop| Stop { done: done + stop.done, ..stop })
        };
        issued.stop = done.and_then(finish).err();
        self.close(key);
    }
}
