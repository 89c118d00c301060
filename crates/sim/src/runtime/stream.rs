//! Streams: their handles, their queues, and the order between them.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar};

use super::Task;
use super::capture::Capture;
use super::error::{self, Result, ensure};
use crate::Rule;
use crate::machine::{Driver, State, unique_id};

pub(crate) const NON_BLOCKING: u32 = 1;
const PER_THREAD: usize = 2;

/// Whether the handle is the null, the legacy or the per-thread one.
pub(crate) fn is_default_stream(handle: usize) -> bool {
    handle <= PER_THREAD
}

#[derive(Default)]
pub(crate) struct Stream {
    pub gpu: usize,
    /// A legacy or per-thread stream, which nobody creates or destroys.
    pub implicit: bool,
    /// Ordered against the legacy stream.
    pub blocking: bool,
    /// Its handle is dead, but its queue still runs.
    pub destroyed: bool,
    pub paused: bool,
    pub queue: VecDeque<Task>,
    pub(super) submitted: u64,
    pub(super) finished: u64,
    pub(super) capture: Option<Capture>,
    /// Wakes its thread, which starts with the first task.
    pub(super) worker: Option<Arc<Condvar>>,
}

/// A point in a stream's queue.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub stream: usize,
    position: u64,
}

impl State {
    pub fn has_passed(&self, mark: &Mark) -> bool {
        self.streams.get(&mark.stream).is_none_or(|stream| stream.finished >= mark.position)
    }

    pub fn is_live_stream(&self, id: usize) -> bool {
        self.streams.get(&id).is_some_and(|stream| !stream.destroyed)
    }

    pub fn stream_mut(&mut self, id: usize) -> &mut Stream {
        self.streams.get_mut(&id).expect("a stream stays until it is destroyed and has drained")
    }

    pub(super) fn is_legacy(&self, id: usize) -> bool {
        self.gpus[self.streams[&id].gpu].legacy_stream == id
    }

    /// Picks the streams that `id` waits for because it is their GPU's legacy stream.
    pub(super) fn joins_legacy(&self, id: usize) -> impl Fn(&Stream) -> bool + use<> {
        let (is_legacy, gpu) = (self.is_legacy(id), self.streams[&id].gpu);
        move |other| is_legacy && other.blocking && other.gpu == gpu
    }

    /// The ends of the chosen streams that have unfinished work.
    fn tails(&self, chosen: impl Fn(usize, &Stream) -> bool) -> Vec<Mark> {
        let busy = self
            .streams
            .iter()
            .filter(|&(&id, stream)| stream.finished < stream.submitted && chosen(id, stream));
        busy.map(|(&id, stream)| Mark { stream: id, position: stream.submitted }).collect()
    }

    /// What new work on a stream comes after. The legacy stream and the blocking ones wait for each other.
    fn predecessors(&self, id: usize) -> Vec<Mark> {
        let (this, joins) = (&self.streams[&id], self.joins_legacy(id));
        let legacy = self.gpus[this.gpu].legacy_stream;
        self.tails(|other_id, other| {
            other_id == id || (this.blocking && other_id == legacy) || joins(other)
        })
    }

    fn open_stream(&mut self, id: usize, gpu: usize, implicit: bool, blocking: bool) -> usize {
        let paused = self.schedule.paused;
        self.streams.entry(id).or_insert_with(|| Stream {
            gpu,
            implicit,
            blocking,
            paused,
            ..Stream::default()
        });
        id
    }

    pub fn create_stream(&mut self, gpu: usize, flags: u32) -> Result<usize> {
        ensure(flags <= NON_BLOCKING, error::INVALID_VALUE)?;
        Ok(self.open_stream(unique_id(), gpu, false, flags != NON_BLOCKING))
    }

    fn default_stream(&mut self, handle: usize, gpu: usize) -> usize {
        let id = if handle == PER_THREAD {
            let streams = &mut self.thread().streams;
            streams.resize_with(streams.len().max(gpu + 1), unique_id);
            streams[gpu]
        } else {
            self.gpus[gpu].legacy_stream
        };
        self.open_stream(id, gpu, true, true)
    }
}

impl Driver<'_> {
    /// The key of the stream that a handle names on this thread.
    pub(crate) fn stream(&mut self, handle: usize) -> Result<usize> {
        if is_default_stream(handle) {
            let gpu =
                if self.call.is_some() { self.use_current()? } else { self.current().unwrap_or(0) };
            return Ok(self.default_stream(handle, gpu));
        }
        if !self.is_live_stream(handle) {
            return Err(self.refuse(
                error::INVALID_HANDLE,
                Rule::DeadHandle,
                format_args!("{handle:#x} is no live stream"),
            ));
        }
        Ok(handle)
    }

    /// As [`Self::stream`], for a call that queues something and so needs the stream's GPU to be current.
    pub(crate) fn stream_for_work(&mut self, handle: usize) -> Result<usize> {
        let id = self.stream(handle)?;
        self.expect_current(self.streams[&id].gpu)?;
        Ok(id)
    }

    /// Returns the point after the task, or nothing if a capture swallowed it.
    pub(crate) fn enqueue(&mut self, id: usize, mut task: Task) -> Result<Option<Mark>> {
        self.stream(id)?;
        if self.captures_work(id)? {
            return Ok(None);
        }
        task.after.extend(self.predecessors(id));
        let stream = self.stream_mut(id);
        stream.queue.push_back(task);
        stream.submitted += 1;
        let position = stream.submitted;
        self.wake_worker(id);
        Ok(Some(Mark { stream: id, position }))
    }

    pub(crate) fn wait_for_marks(&mut self, marks: &[Mark]) {
        self.wait_until(|state| marks.iter().all(|mark| state.has_passed(mark)));
    }

    fn unfinished(&mut self, handle: usize) -> Result<Vec<Mark>> {
        let id = self.stream(handle)?;
        self.ensure_not_capturing(id)?;
        Ok(if self.is_legacy(id) {
            self.predecessors(id)
        } else {
            self.tails(|other, _| other == id)
        })
    }

    pub(crate) fn query_stream(&mut self, handle: usize) -> Result {
        ensure(self.unfinished(handle)?.is_empty(), error::NOT_READY)
    }

    pub(crate) fn synchronize_stream(&mut self, handle: usize) -> Result {
        self.unfinished(handle).map(|marks| self.wait_for_marks(&marks))
    }

    pub(super) fn synchronize_gpu(&mut self, gpu: usize) {
        self.wait_for_marks(&self.tails(|_, stream| stream.gpu == gpu));
    }

    /// Does not wait, since neither vendor promises to.
    pub(crate) fn destroy_stream(&mut self, handle: usize) -> Result {
        ensure(!is_default_stream(handle), error::INVALID_HANDLE)?;
        let id = self.stream(handle)?;
        self.check_stream_deregistered(id);
        let stream = self.stream_mut(id);
        stream.destroyed = true;
        stream.capture = None;
        match &stream.worker {
            Some(worker) => worker.notify_one(),
            None => _ = self.streams.remove(&id),
        }
        Ok(())
    }
}
