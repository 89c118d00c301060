//! Lists of ranges that are read or written in one call.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use super::job::{self, Control, Ending};
use super::open_file::OpenFile;
use super::{Engine, File, Outcome, Transfer};
use crate::device::{Event, Stream};
use crate::error::Direction;
use crate::pool::{Lease, Span};

/// Runs of a file at a fixed distance, such as a column slice of a matrix. In memory they follow
/// one another with no gap. A `Range<u64>` converts to a single run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Strided {
    /// Where the first run starts.
    pub offset: u64,
    /// The bytes in each run.
    pub len: usize,
    /// From the start of one run to the start of the next.
    pub stride: u64,
    /// The number of runs.
    pub count: usize,
}

impl From<Range<u64>> for Strided {
    fn from(range: Range<u64>) -> Self {
        // A reversed range becomes one that no memory holds, and is refused with its item.
        let len = range.end.checked_sub(range.start).map_or(usize::MAX, |len| len as usize);
        Self { offset: range.start, len, stride: 0, count: 1 }
    }
}

#[derive(Clone)]
pub(super) struct Item {
    pub file: usize,
    pub runs: Strided,
    pub buffer: usize,
    pub at: usize,
}

/// Pairs of a file range and a place in memory, to be read or written in one call.
///
/// The library sorts, merges and packs the ranges. Sources may overlap; if destinations do, the
/// whole batch is refused. Otherwise each item succeeds or fails by itself. A batch holds no
/// memory, so it can be run many times. It runs on the engine of its first file.
///
/// ```
/// use gpu_lease::{Batch, Device, File, Pool, Strided};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("matrix.bin");
/// std::fs::write(&path, b"abcdefghi")?;
/// let (file, pool) = (File::open(&path)?, Pool::new(&Device::auto()?)?);
/// let mut leases = [pool.lease(3)?, pool.lease(3)?];
///
/// let mut batch = Batch::new();
/// batch.push(&file, 6..9, 0, 0); // the last row, into the first lease
/// batch.push(&file, Strided { offset: 1, len: 1, stride: 3, count: 3 }, 1, 0); // a column
/// batch.read(&mut leases).into_result()?;
/// assert_eq!([leases[0].to_vec()?, leases[1].to_vec()?], [b"ghi", b"beh"]);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Batch {
    pub(super) files: Vec<Arc<OpenFile>>,
    /// The index of each file but the first, by its address.
    indexes: HashMap<usize, usize>,
    pub(super) items: Vec<Item>,
    pub(super) after: Vec<Event>,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Pairs `range` of `file` with the bytes from `at` on in one of the buffers. `buffer` is an
    /// index into the list that the batch is run with.
    pub fn push(
        &mut self,
        file: &File,
        range: impl Into<Strided>,
        buffer: usize,
        at: usize,
    ) -> &mut Self {
        let next = self.files.len();
        let index = match self.files.first() {
            Some(first) if !Arc::ptr_eq(first, &file.open) => {
                *self.indexes.entry(Arc::as_ptr(&file.open) as usize).or_insert(next)
            }
            _ => 0,
        };
        if index == next {
            self.files.push(file.open.clone());
        }
        self.items.push(Item { file: index, runs: range.into(), buffer, at });
        self
    }

    /// Starts nothing before `event` has finished. To follow a stream's queued work, pass
    /// [`Stream::record`]. Work that a lease knows of is always waited for.
    pub fn after(&mut self, event: &Event) -> &mut Self {
        self.after.push(event.clone());
        self
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Reads the ranges into `buffers`: leases, borrowed sub-ranges, or references to either.
    pub fn read(&self, buffers: &mut [impl AsMut<Span>]) -> Outcome {
        self.read_with(buffers, job::carry_on)
    }

    /// As [`read`](Self::read), calling `progress` with the bytes done so far. It is called on this
    /// thread, every few megabytes. If it breaks, what has not started is cancelled.
    pub fn read_with(
        &self,
        buffers: &mut [impl AsMut<Span>],
        progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Outcome {
        self.read_until(buffers, Ending::Visible, progress)
    }

    /// As [`read`](Self::read), but it returns once the last copy to the GPU is queued, and makes
    /// `stream` wait for the copies. The files have been read by then, so the outcome is final,
    /// short of a GPU failure, which poisons the buffers.
    pub fn read_on(&self, buffers: &mut [impl AsMut<Span>], stream: &Stream) -> Outcome {
        self.read_until(buffers, Ending::Queued(stream), job::carry_on)
    }

    fn read_until(
        &self,
        buffers: &mut [impl AsMut<Span>],
        ending: Ending<'_>,
        progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Outcome {
        let spans: Vec<&Span> = buffers.iter_mut().map(|buffer| &*buffer.as_mut()).collect();
        // SAFETY: the spans are borrowed uniquely.
        unsafe { self.run(Direction::Read, &spans, ending, progress) }
    }

    /// Writes the ranges from `buffers`: leases, views, sub-ranges, or references to any of them.
    pub fn write(&self, buffers: &[impl AsRef<Span>]) -> Outcome {
        self.write_with(buffers, job::carry_on)
    }

    /// As [`write`](Self::write), with `progress` as in [`read_with`](Self::read_with).
    pub fn write_with(
        &self,
        buffers: &[impl AsRef<Span>],
        progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Outcome {
        // SAFETY: a write only reads the spans.
        unsafe { self.run(Direction::Write, &spans(buffers), Ending::Visible, progress) }
    }

    unsafe fn run(
        &self,
        direction: Direction,
        spans: &[&Span],
        ending: Ending<'_>,
        progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Outcome {
        let dependencies = job::dependencies(self, direction, spans);
        // SAFETY: the caller's promise, as for `job::run`.
        unsafe {
            job::run(self, direction, spans, dependencies, ending, &Control::default(), progress)
        }
    }

    /// Starts the reads in the background. The leases come back with the outcome.
    pub fn read_async(self, leases: Vec<Lease>) -> Transfer<Vec<Lease>> {
        Transfer::start(self, Direction::Read, leases, |leases| spans(leases), |outcome| outcome)
    }

    /// Starts the writes in the background. The leases or views come back with the outcome.
    pub fn write_async<M: AsRef<Span> + Send + 'static>(self, buffers: Vec<M>) -> Transfer<Vec<M>> {
        Transfer::start(
            self,
            Direction::Write,
            buffers,
            |buffers| spans(buffers),
            |outcome| outcome,
        )
    }

    pub(super) fn engine(&self) -> &Engine {
        self.files.first().map_or_else(|| Engine::shared(), |file| file.engine())
    }
}

fn spans(buffers: &[impl AsRef<Span>]) -> Vec<&Span> {
    buffers.iter().map(AsRef::as_ref).collect()
}

impl std::fmt::Debug for Batch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Batch({} items in {} files)", self.items.len(), self.files.len())
    }
}
