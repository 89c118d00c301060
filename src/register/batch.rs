//! The vendors' batches: many reads and writes in one call, ordered against nothing.

use std::time::Duration;
use std::{ptr, thread};

use hipfile_sys::{self as sys, BatchHandle, FileHandle, IoEvent, IoParams, Timespec, Vendor};

use super::library::Library;
use super::submission::{Finished, Submission, Tracker, Work};
use super::{Buffer, Request, check_batch_calls};
use crate::device::{Device, or_leak};
use crate::error::{Cause, Direction, Error, Result};

/// How often a failed poll is tried. cuFile says that its failures may pass.
const ATTEMPTS: usize = 3;
/// cuFile may return from a wait with nothing to report.
const PAUSE: Duration = Duration::from_micros(50);

/// Reads and writes that hipFile or cuFile runs in any order.
///
/// It owns their buffers, files and arguments. Dropping it waits for them, and forgetting it
/// leaks them.
#[derive(Debug)]
#[must_use = "the buffers and the results come from `wait`"]
pub struct BatchIo(Submission<Running>);

struct Running {
    device: Device,
    handle: BatchHandle,
    /// Kept, as cuFile does not promise to copy them.
    parameters: Vec<IoParams>,
    /// After a failed submission, any number of the requests may have started.
    refused: bool,
    /// The error of a request that timed out. The disk may yet get to it.
    timed_out: Option<Error>,
}

// SAFETY: the vendors' calls are thread-safe, and the pointers are only ever passed to them.
unsafe impl Send for Running {}
// SAFETY: as above.
unsafe impl Sync for Running {}

impl BatchIo {
    /// The most requests in one batch.
    pub const CAPACITY: usize = sys::MAX_BATCH_SIZE as usize;

    /// Starts the requests with one `BatchIOSubmit`. Every failure, that of
    /// [`check_batch_calls`] included, comes back as a result of [`wait`](Self::wait).
    ///
    /// A request that shares memory with an earlier one is refused, unless both are writes.
    pub fn submit(device: &Device, buffers: Vec<Buffer>, requests: Vec<Request>) -> Self {
        let count = requests.len();
        let check = |request: &Request, _: &Buffer, earlier: &[Request]| {
            if count > Self::CAPACITY {
                return Err(Error::Invalid(format!(
                    "a batch takes at most {} requests, not {count}",
                    Self::CAPACITY
                )));
            }
            earlier.iter().position(|other| other.conflicts_with(request)).map_or(Ok(()), |other| {
                Err(Error::Invalid(format!(
                    "requests {other} and {} of the batch would race on the same bytes of memory",
                    earlier.len()
                )))
            })
        };
        let work = Work::new(device, buffers, requests, check);
        Self(Submission::start(work, |work| Running::start(device, work)))
    }

    /// Whether [`wait`](Self::wait) would return at once. That does not mean success.
    pub fn is_done(&mut self) -> bool {
        self.0.advance(false)
    }

    /// Waits until every request has ended.
    pub fn wait(self) -> Finished {
        self.0.wait()
    }

    /// Has hipFile skip the requests that have not started, which fail with
    /// [`Cause::Cancelled`], and waits for the others.
    ///
    /// On cuFile it does nothing. A cancelled batch there reports no more completions, so its
    /// memory could never be handed back.
    pub fn cancel(&mut self) -> Result<()> {
        let Some(running) = &self.0.tracker else { return Ok(()) };
        let (library, current) = Library::open(&running.device)?;
        if library.api.vendor == Vendor::Nvidia {
            return Ok(());
        }
        let cancel = library.require("BatchIOCancel", library.api.batch_io_cancel)?;
        // SAFETY: the batch is live.
        library.check(&current, "BatchIOCancel", unsafe { cancel(running.handle) })
    }
}

impl Running {
    fn start(device: &Device, work: &mut Work) -> Result<Self> {
        check_batch_calls(device)?;
        let (library, current) = Library::open(device)?;
        let set_up = library.require("BatchIOSetUp", library.api.batch_io_set_up)?;
        let submit = library.require("BatchIOSubmit", library.api.batch_io_submit)?;
        let parameters: Vec<_> =
            work.open().into_iter().map(|index| parameters(work, index)).collect();
        let (count, mut handle) = (parameters.len() as u32, ptr::null_mut());
        // SAFETY: the out pointer is valid.
        library.check(&current, "BatchIOSetUp", unsafe { set_up(&mut handle, count) })?;
        let mut running =
            Self { device: device.clone(), handle, parameters, refused: false, timed_out: None };
        // SAFETY: the ranges lie in their buffers and do not race. The submission keeps those and
        // the files until every completion has been collected.
        let status = unsafe { submit(handle, count, running.parameters.as_mut_ptr(), 0) };
        if let Err(error) = library.check(&current, "BatchIOSubmit", status) {
            running.refused = true;
            work.fail_open(&error);
        }
        Ok(running)
    }

    /// Takes completions, and says how many there were. A wait finds none only if nothing runs.
    fn collect(&mut self, work: &mut Work, wait: bool) -> Result<usize> {
        let (library, current) = Library::open(&self.device)?;
        let get_status = library.require("BatchIOGetStatus", library.api.batch_io_get_status)?;
        let mut events = vec![IoEvent::default(); self.parameters.len()];
        let (mut count, mut no_time) = (events.len() as u32, Timespec::default());
        let timeout = if wait { ptr::null_mut() } else { &raw mut no_time };
        // SAFETY: the batch is live, and `count` is the room in `events`.
        let status = unsafe {
            get_status(self.handle, wait.into(), &mut count, events.as_mut_ptr(), timeout)
        };
        library.check(&current, "BatchIOGetStatus", status)?;
        events.truncate(count as usize);
        for event in &events {
            let moved = match event.status {
                sys::STATUS_COMPLETE => library.queued_result(&current, "BatchIOSubmit", event.ret),
                sys::STATUS_FAILED | sys::STATUS_INVALID => {
                    library.queued_result(&current, "BatchIOSubmit", event.ret.min(-1))
                }
                sys::STATUS_CANCELED => Err(Cause::Cancelled),
                sys::STATUS_TIMEOUT => Err(Cause::Os(libc::ETIMEDOUT)),
                _ => continue,
            };
            let index = event.cookie.addr();
            if let Some(request) = work.requests.get(index) {
                let result = work.results[index].insert(request.verdict(moved));
                if event.status == sys::STATUS_TIMEOUT {
                    self.timed_out = result.clone().err();
                }
            }
        }
        Ok(events.len())
    }
}

fn parameters(work: &Work, index: usize) -> IoParams {
    let request = &work.requests[index];
    IoParams {
        mode: sys::BATCH_MODE,
        base: work.base(request),
        file_offset: request.offset as i64,
        buffer_offset: request.range.start as i64,
        size: request.range.len(),
        handle: request.file.handle as FileHandle,
        opcode: match request.direction {
            Direction::Read => sys::OPCODE_READ,
            Direction::Write => sys::OPCODE_WRITE,
        },
        cookie: ptr::without_provenance_mut(index),
    }
}

impl Tracker for Running {
    fn advance(&mut self, work: &mut Work, wait: bool) -> Result<bool> {
        // Only a wait can show that nothing of a refused batch is running.
        let wait = wait || self.refused;
        let mut collect = || self.collect(work, wait);
        let found = (1..ATTEMPTS).fold(collect(), |found, _| found.or_else(|_| collect()))?;
        let ended = if self.refused { found == 0 } else { work.open().is_empty() };
        if wait && !ended && found == 0 {
            thread::sleep(PAUSE);
        }
        self.timed_out.clone().filter(|_| ended).map_or(Ok(ended), Err)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some((library, _current)) = or_leak("a batch", Library::open(&self.device))
            && let Some(destroy) = library.api.batch_io_destroy
        {
            // SAFETY: the batch is ours, and nothing of it is running.
            unsafe { destroy(self.handle) };
        }
    }
}
