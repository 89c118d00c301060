//! One run of a batch: checks it, plans it, has it run, and gathers the results.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use super::batch::Item;
use super::open_file::OpenFile;
use super::plan::{self, CHUNK, Overlap, Piece, Plan, Step, Survey};
use super::runner::Runner;
use super::sys::Stop;
use super::workers::Team;
use super::{Batch, Outcome, Reason, Report};
use crate::PAGE;
use crate::device::{Device, Event, Stream};
use crate::error::{Cause, Direction, Error, Result};
use crate::pool::{Access, Span};
use crate::register::{self, Routing};
use crate::sync::Mutex;

/// Left to itself, the library stages a body smaller than this: a vendor call is a blocking trip
/// to the disk, while staged requests overlap and share copies.
const WORTH_DIRECT: usize = 256 << 10;

/// What a job shares with its handle.
#[derive(Default)]
pub(super) struct Control {
    pub cancelled: AtomicBool,
    pub done: AtomicU64,
}

/// The watcher of a job that nobody watches.
pub(super) fn carry_on(_: u64) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

/// When a read into device memory is over.
#[derive(Clone, Copy)]
pub(super) enum Ending<'a> {
    /// When its bytes are visible to every stream.
    Visible,
    /// When its last copy is queued, and this stream waits for it.
    Queued(&'a Stream),
}

/// For each buffer, the GPU work that its items must follow.
pub(super) type Dependencies = Vec<Result<Vec<Event>>>;

/// What the threads of a job share.
pub(super) struct Job<'a> {
    pub batch: &'a Batch,
    pub direction: Direction,
    pub spans: &'a [&'a Span],
    /// The host, and then each GPU whose memory takes part.
    pub spaces: Vec<Device>,
    /// The bytes to move, by file.
    pub file_bytes: Vec<usize>,
    pub plan: Plan,
    pub ending: Ending<'a>,
    pub control: &'a Control,
    next_step: AtomicUsize,
    pub tally: Mutex<Tally>,
}

#[derive(Default)]
pub(super) struct Tally {
    pub report: Report,
    /// By item, the failure that lies nearest its start.
    stops: BTreeMap<usize, Stop>,
    /// By space, the ends of the copies that are still queued.
    pub queued: Vec<(usize, Event)>,
    /// The spaces where a copy can no longer be accounted for.
    pub lost: Vec<(usize, Error)>,
}

pub(super) fn dependencies(batch: &Batch, direction: Direction, spans: &[&Span]) -> Dependencies {
    let mut used = vec![false; spans.len()];
    for item in &batch.items {
        used.get_mut(item.buffer).into_iter().for_each(|used| *used = true);
    }
    spans
        .iter()
        .zip(used)
        .map(|(span, used)| if used { span.dependencies(direction.into()) } else { Ok(Vec::new()) })
        .collect()
}

/// Runs the batch to its end, on this thread and the engine's. Between its own steps, this thread
/// shows `watch` the bytes done, and cancels the rest if that breaks.
///
/// # Safety
/// For a read, the caller must have unique access to the spans. `dependencies` must be theirs.
pub(super) unsafe fn run(
    batch: &Batch,
    direction: Direction,
    spans: &[&Span],
    dependencies: Dependencies,
    ending: Ending<'_>,
    control: &Control,
    mut watch: impl FnMut(u64) -> ControlFlow<()>,
) -> Outcome {
    let mut job = Job {
        batch,
        direction,
        spans,
        spaces: vec![Device::host()],
        file_bytes: vec![0; batch.files.len()],
        plan: Plan::default(),
        ending,
        control,
        next_step: AtomicUsize::new(0),
        tally: Mutex::default(),
    };
    let mut failures = BTreeMap::new();
    if let Err(error) = job.prepare(dependencies, &mut failures) {
        return Outcome::refused(batch.len(), error);
    }
    let run = |team: &Arc<Team>, between: &mut dyn FnMut()| {
        // SAFETY: the spans are the caller's, and their GPU work has been waited for unless the job
        // is cancelled, in which case no step touches them.
        unsafe { Runner::new(&job, team) }.run(between);
    };
    let mut show = || {
        if !job.is_cancelled() && watch(control.done.load(Ordering::Relaxed)).is_break() {
            control.cancelled.store(true, Ordering::Relaxed);
        }
    };
    batch.engine().workers().team(|team| run(team, &mut show), &|team| run(team, &mut || ()));
    job.conclude(failures)
}

impl Job<'_> {
    pub fn file(&self, index: usize) -> &OpenFile {
        &self.batch.files[index]
    }

    pub fn is_cancelled(&self) -> bool {
        self.control.cancelled.load(Ordering::Relaxed)
    }

    /// Some consecutive steps, fewer towards the end. Neighbours often share a huge page of their
    /// destination, and two threads that fault on it together both clear it.
    pub fn claim_steps(&self) -> Option<&[Step]> {
        let steps = &self.plan.steps;
        let left = steps.len().saturating_sub(self.next_step.load(Ordering::Relaxed));
        let count = (left / self.batch.engine().blocking_threads()).clamp(1, 8);
        let first = self.next_step.fetch_add(count, Ordering::Relaxed);
        (first < steps.len()).then(|| &steps[first..steps.len().min(first + count)])
    }

    /// The memory that a piece lies in.
    pub fn span_of(&self, piece: &Piece) -> &Span {
        self.spans[self.batch.items[piece.item].buffer]
    }

    /// Records that only the first `done` bytes of a piece have moved.
    pub fn fail(&self, piece: &Piece, done: usize, cause: &Cause) {
        let start = self.span_of(piece).as_ptr() as usize + self.batch.items[piece.item].at;
        let stop = Stop { done: piece.address - start + done, cause: cause.clone() };
        match self.tally.lock().stops.entry(piece.item) {
            Entry::Vacant(first) => _ = first.insert(stop),
            Entry::Occupied(mut known) if stop.done < known.get().done => _ = known.insert(stop),
            Entry::Occupied(_) => {}
        }
    }

    /// Waits for the GPU, sets aside the items that cannot run, and plans the others.
    fn prepare(
        &mut self,
        dependencies: Dependencies,
        failures: &mut BTreeMap<usize, Error>,
    ) -> Result<()> {
        let cancelled = self.is_cancelled();
        let wait = |event: &Event| if cancelled { Ok(()) } else { event.synchronize() };
        if let Ending::Queued(stream) = self.ending {
            self.spans.iter().try_for_each(|span| span.check_stream(stream))?;
        }
        self.batch.after.iter().try_for_each(wait)?;
        let spans = self.spans;
        let ready = |(span, events): (&&Span, Result<Vec<Event>>)| {
            span.follow(&events?, wait)?;
            self.space_of(span)
        };
        let spaces: Vec<_> = spans.iter().zip(dependencies).map(ready).collect();

        let mut pieces = Vec::with_capacity(self.batch.len());
        for (index, item) in self.batch.items.iter().enumerate() {
            match self.piece(index, item, &spaces) {
                Ok(piece) if piece.len() == 0 => {}
                Ok(piece) => {
                    self.file_bytes[item.file] =
                        self.file_bytes[item.file].saturating_add(piece.len());
                    pieces.push(piece);
                }
                Err(error) => _ = failures.insert(index, error),
            }
        }

        let refuse = |Overlap(first, second)| {
            let place = if self.direction == Direction::Read { "memory" } else { "file" };
            Error::Invalid(format!(
                "items {first} and {second} of the batch would write to the same bytes of {place}"
            ))
        };
        self.plan = plan::plan(self.direction, pieces, self).map_err(refuse)?;
        if self.direction == Direction::Write && !cancelled {
            self.allocate();
        }
        Ok(())
    }

    fn space_of(&mut self, span: &Span) -> Result<u16> {
        let Some(gpu) = span.device().gpu().filter(|_| span.is_on_gpu()) else { return Ok(0) };
        gpu.check_process()?;
        let known = self.spaces.iter().position(|device| device == span.device());
        Ok(known.unwrap_or_else(|| {
            self.spaces.push(span.device().clone());
            self.spaces.len() - 1
        }) as u16)
    }

    fn piece(&self, index: usize, item: &Item, spaces: &[Result<u16>]) -> Result<Piece> {
        let Item { file, runs, buffer, at } = *item;
        let missing = || {
            Error::Invalid(format!(
                "item {index} names buffer {buffer}, but there are {}",
                self.spans.len()
            ))
        };
        let (span, space) = (self.spans.get(buffer).ok_or_else(missing)?, spaces[buffer].clone()?);
        let len = runs.len.saturating_mul(runs.count);
        let end = at.saturating_add(len);
        if end > span.len() {
            return Err(Error::OutOfRange { start: at, end, len: span.len() });
        }
        let last = (runs.count.saturating_sub(1) as u64)
            .saturating_mul(runs.stride)
            .saturating_add(runs.offset);
        if len > 0 && last.saturating_add(runs.len as u64) > i64::MAX as u64 {
            return Err(self.error(index, Stop { done: 0, cause: Cause::Os(libc::EOVERFLOW) }));
        }
        if space != 0 && len > 0 && self.file(file).routing == Routing::Direct {
            self.file(file)
                .direct_handle(span.device())
                .map_err(|error| self.error(index, Stop { done: 0, cause: error.into() }))?;
        }
        let slack = if end == span.len() { span.slack().try_into().unwrap_or(0) } else { 0 };
        let (address, stride) =
            (span.as_ptr() as usize + at, if runs.count > 1 { runs.stride } else { 0 });
        Ok(Piece {
            item: index,
            file: file as u32,
            space,
            slack,
            starts_region: address == span.buffer().region().as_ptr() as usize,
            direct: false,
            offset: runs.offset,
            address,
            run: runs.len,
            count: runs.count,
            stride,
        })
    }

    /// Succeeds if the piece's body should go to the vendor's library.
    fn route(&self, piece: &Piece, body: usize) -> Result<(), Reason> {
        let (file, device) = (self.file(piece.file as usize), &self.spaces[piece.space as usize]);
        file.direct_refusal(device).map_or(Ok(()), Err)?;
        let forced = file.routing == Routing::Direct;
        if !(piece.offset as usize).wrapping_sub(piece.address).is_multiple_of(PAGE) {
            return Err(Reason::Misaligned);
        }
        // A direct read across the end of the file can fail with EIO instead of coming back short.
        let overruns = || {
            self.direction == Direction::Read && file.sys.len().is_ok_and(|len| piece.end() > len)
        };
        if body < if forced { PAGE } else { WORTH_DIRECT } || overruns() {
            return Err(Reason::Small);
        }
        if forced || register::is_worth_opening(device, body as u64) {
            Ok(())
        } else {
            Err(Reason::SlowToOpen)
        }
    }

    /// Extends the files first: writes that grow a file take its lock and run one at a time.
    /// A failure is left for the writes themselves to meet, at the byte where it happens.
    fn allocate(&self) {
        let adjoin = |a: &plan::Request, b: &plan::Request| {
            a.file == b.file && a.offset + a.len as u64 == b.offset
        };
        for extent in self.plan.requests.chunk_by(adjoin) {
            let (first, last) = (&extent[0], &extent[extent.len() - 1]);
            let (sys, range) =
                (&self.file(first.file).sys, first.offset..last.offset + last.len as u64);
            if range.end - range.start >= 2 * CHUNK as u64
                && sys.len().is_ok_and(|len| len < range.end)
            {
                let _ = sys.allocate(range);
            }
        }
    }

    fn error(&self, item: usize, stop: Stop) -> Error {
        let Item { file, runs, .. } = self.batch.items[item];
        self.file(file).transfer_error(self.direction, runs.offset, runs.len * runs.count, stop)
    }

    fn conclude(&self, mut failures: BTreeMap<usize, Error>) -> Outcome {
        let (queued, mut lost) = {
            let mut tally = self.tally.lock();
            (std::mem::take(&mut tally.queued), std::mem::take(&mut tally.lost))
        };
        let pieces_in = |space| {
            self.plan.pieces.iter().filter(move |piece: &&Piece| piece.space as usize == space)
        };
        for (space, event) in queued {
            let mut buffers: Vec<_> =
                pieces_in(space).map(|piece| self.batch.items[piece.item].buffer).collect();
            buffers.sort_unstable();
            buffers.dedup();
            buffers
                .iter()
                .for_each(|&buffer| self.spans[buffer].note(event.clone(), Access::Write));
            // If the stream cannot be made to wait, the host does.
            if let Ending::Queued(stream) = self.ending
                && let Err(error) = stream.wait(&event).or_else(|_| event.synchronize())
            {
                lost.push((space, error));
            }
        }
        for (space, error) in lost {
            let cause = error.into();
            for piece in pieces_in(space) {
                self.span_of(piece).poison();
                self.fail(piece, 0, &cause);
            }
        }
        let Tally { report, stops, .. } = std::mem::take(&mut *self.tally.lock());
        failures.extend(stops.into_iter().map(|(item, stop)| (item, self.error(item, stop))));
        Outcome { items: self.batch.len(), refusal: None, failures, report }
    }
}

impl Survey for Job<'_> {
    fn identity(&self, file: u32) -> (u64, u64) {
        self.file(file as usize).identity
    }

    fn is_cached(&self, piece: &Piece) -> bool {
        let len = (piece.end() - piece.offset).min(CHUNK as u64);
        self.file(piece.file as usize).sys.is_cached(piece.offset, len as usize)
    }

    fn goes_direct(&self, piece: &Piece, body: usize) -> bool {
        self.route(piece, body).inspect_err(|&reason| self.tally.lock().report.note(reason)).is_ok()
    }
}
