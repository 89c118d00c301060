//! Registered streams, and the vendors' stream-ordered reads and writes.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicIsize, AtomicUsize, Ordering};

use hipfile_sys::FileHandle;

use super::library::Library;
use super::submission::{Finished, Submission, Tracker, Work};
use super::{Buffer, Request, check_stream_calls};
use crate::PAGE;
use crate::device::{Event, Stream, or_leak};
use crate::error::{Direction, Error, Result};

/// Promises about a stream's requests, which let the vendor prepare them at submission.
pub mod stream_flags {
    pub use hipfile_sys::{
        STREAM_FIXED_BUF_OFFSET as FIXED_BUFFER_OFFSET,
        STREAM_FIXED_FILE_OFFSET as FIXED_FILE_OFFSET, STREAM_FIXED_FILE_SIZE as FIXED_SIZE,
        STREAM_PAGE_ALIGNED_INPUTS as PAGE_ALIGNED,
    };
}

/// A stream that hipFile or cuFile reads and writes on. It keeps the stream alive, and is
/// deregistered once it and the [`StreamIo`]s made from it are gone.
#[derive(Debug)]
pub struct RegisteredStream(Arc<Registration>);

#[derive(Debug)]
struct Registration {
    stream: Stream,
    /// `None` while the driver does not know the stream.
    flags: Option<u32>,
}

/// Reads and writes that are queued on a stream, from [`RegisteredStream::submit`].
///
/// It owns their buffers, files and arguments. Dropping it waits for the stream to pass them, and
/// forgetting it leaks them.
#[derive(Debug)]
#[must_use = "a finished stream says nothing about the results, which come from `wait`"]
pub struct StreamIo(Submission<Queued>);

struct Queued {
    registration: Arc<Registration>,
    /// One for each request. Not a box, whose moves would claim that nobody else points into it.
    slots: Arc<[Slots]>,
    end: Event,
}

/// The vendor reads the first three when the stream gets there, and then writes the last.
#[derive(Default)]
struct Slots {
    size: AtomicUsize,
    file_offset: AtomicI64,
    buffer_offset: AtomicI64,
    result: AtomicIsize,
}

impl RegisteredStream {
    /// Registers `stream`, with any of the [`stream_flags`].
    pub fn new(stream: &Stream, flags: u32) -> Result<Self> {
        stream.refuse_capture()?;
        let device = stream.device();
        let (library, current) = Library::open(&device)?;
        let register = library.require("StreamRegister", library.api.stream_register)?;
        // SAFETY: the registration keeps the stream alive until it has deregistered it.
        library.check(&current, "StreamRegister", unsafe { register(stream.as_raw(), flags) })?;
        Ok(Self(Arc::new(Registration { stream: stream.clone(), flags: Some(flags) })))
    }

    /// A stream that is never registered. The vendors then set each request up anew.
    pub fn unregistered(stream: &Stream) -> Self {
        Self(Arc::new(Registration { stream: stream.clone(), flags: None }))
    }

    /// The stream.
    pub fn stream(&self) -> &Stream {
        &self.0.stream
    }

    /// Deregisters now, and reports a failure that a drop would hide. While a [`StreamIo`] is
    /// still running this is an error, and the last of them deregisters.
    pub fn deregister(self) -> Result<()> {
        Arc::into_inner(self.0)
            .ok_or_else(|| {
                Error::Invalid("the stream stays registered until its I/O has ended".into())
            })?
            .release()
    }

    /// Queues the requests in order, with one `ReadAsync` or `WriteAsync` each. Every failure,
    /// that of [`check_stream_calls`] included, comes back as a result of [`StreamIo::wait`].
    pub fn submit(&self, buffers: Vec<Buffer>, requests: Vec<Request>) -> StreamIo {
        let aligned = |request: &Request, buffer: &Buffer, _: &[Request]| {
            self.0.check_alignment(request, buffer)
        };
        let work = Work::new(&self.0.stream.device(), buffers, requests, aligned);
        StreamIo(Submission::start(work, |work| self.queue(work)))
    }

    fn queue(&self, work: &mut Work) -> Result<Queued> {
        let (stream, device) = (&self.0.stream, self.0.stream.device());
        check_stream_calls(&device)?;
        stream.refuse_capture()?;
        let (library, current) = Library::open(&device)?;
        let read = library.require("ReadAsync", library.api.read_async)?;
        let write = library.require("WriteAsync", library.api.write_async)?;
        let slots: Arc<[Slots]> = work.requests.iter().map(|_| Slots::default()).collect();
        for index in work.open() {
            let (request, own) = (&work.requests[index], &slots[index]);
            own.set(request);
            let function = if request.direction == Direction::Read { read } else { write };
            // SAFETY: the range lies in the buffer. The submission keeps it, the file, the slots
            // and the stream until the event below has finished.
            let status = unsafe {
                function(
                    request.file.handle as FileHandle,
                    work.base(request),
                    own.size.as_ptr(),
                    own.file_offset.as_ptr(),
                    own.buffer_offset.as_ptr(),
                    own.result.as_ptr(),
                    stream.as_raw(),
                )
            };
            if let Err(error) = library.check(&current, call_name(request), status) {
                work.results[index] = Some(request.verdict(Err(error.into())));
            }
        }
        // After a failure too: the call may have queued callbacks that write its result slot.
        Ok(Queued { registration: self.0.clone(), slots, end: stream.cover() })
    }
}

fn call_name(request: &Request) -> &'static str {
    if request.direction == Direction::Read { "ReadAsync" } else { "WriteAsync" }
}

impl StreamIo {
    /// Whether [`wait`](Self::wait) would return at once. That does not mean success.
    pub fn is_done(&mut self) -> bool {
        self.0.advance(false)
    }

    /// Waits until the stream has passed the last request. Do not call it while the stream is
    /// capturing a graph: HIP before 7.3 cannot wait then, so the buffers would be lost.
    pub fn wait(self) -> Finished {
        self.0.wait()
    }

    /// Gives the request with this index another range and file offset. The range may not grow,
    /// and what the stream's flags call fixed may not change.
    ///
    /// # Safety
    /// The stream must not reach the request until this has returned: it must still be behind
    /// work that you hold up. The legacy default stream runs its requests at submission.
    pub unsafe fn set(&mut self, index: usize, range: Range<usize>, offset: u64) -> Result<()> {
        let Submission { work, tracker } = &mut self.0;
        let (Some(queued), Some(None)) = (tracker, work.results.get(index)) else {
            return Err(Error::Invalid(format!("request {index} is not queued")));
        };
        let (old, registration) = (&work.requests[index], &queued.registration);
        let new = Request { range, offset, ..old.clone() };
        let buffer = new.admit(&work.buffers, &registration.stream.device())?;
        registration.check_alignment(&new, buffer)?;
        registration.check_change(old, &new)?;
        queued.slots[index].set(&new);
        work.requests[index] = new;
        Ok(())
    }
}

impl Slots {
    /// The request must have been admitted, which shows that its offsets fit.
    fn set(&self, request: &Request) {
        self.size.store(request.range.len(), Ordering::Release);
        self.file_offset.store(request.offset as i64, Ordering::Release);
        self.buffer_offset.store(request.range.start as i64, Ordering::Release);
    }
}

impl Tracker for Queued {
    fn advance(&mut self, work: &mut Work, wait: bool) -> Result<bool> {
        if wait {
            self.end.synchronize()?;
        } else if !self.end.is_done()? {
            return Ok(false);
        }
        let device = self.registration.stream.device();
        let (library, current) = Library::open(&device)?;
        for index in work.open() {
            let (request, result) =
                (&work.requests[index], self.slots[index].result.load(Ordering::Acquire));
            let moved = library.queued_result(&current, call_name(request), result);
            work.results[index] = Some(request.verdict(moved));
        }
        Ok(true)
    }
}

impl Registration {
    fn has(&self, flag: u32) -> bool {
        self.flags.is_some_and(|flags| flags & flag != 0)
    }

    fn check_alignment(&self, request: &Request, buffer: &Buffer) -> Result<()> {
        let Request { range, offset, .. } = request;
        let all = buffer.region().as_ptr() as usize | range.start | range.end | *offset as usize;
        if self.has(stream_flags::PAGE_ALIGNED) && !all.is_multiple_of(PAGE) {
            return Err(Error::Invalid(format!(
                "the stream was registered as page-aligned, and {range:?} at offset {offset} is not"
            )));
        }
        Ok(())
    }

    fn check_change(&self, old: &Request, new: &Request) -> Result<()> {
        let changes = [
            (stream_flags::FIXED_SIZE, "size", old.range.len() != new.range.len()),
            (stream_flags::FIXED_FILE_OFFSET, "file offset", old.offset != new.offset),
            (
                stream_flags::FIXED_BUFFER_OFFSET,
                "buffer offset",
                old.range.start != new.range.start,
            ),
        ];
        if let Some((_, what, _)) =
            changes.iter().find(|&&(flag, _, changed)| changed && self.has(flag))
        {
            return Err(Error::Invalid(format!("the stream was registered with a fixed {what}")));
        }
        if new.range.len() > old.range.len() {
            return Err(Error::Invalid(format!(
                "a queued request of {} bytes cannot grow to {}",
                old.range.len(),
                new.range.len()
            )));
        }
        Ok(())
    }

    fn release(&mut self) -> Result<()> {
        if self.flags.take().is_none() {
            return Ok(());
        }
        let released = Library::open(&self.stream.device()).and_then(|(library, current)| {
            let deregister = library.require("StreamDeregister", library.api.stream_deregister)?;
            // SAFETY: the stream is alive and registered, and its requests have ended.
            library.check(&current, "StreamDeregister", unsafe { deregister(self.stream.as_raw()) })
        });
        // A stream must not be destroyed while the driver knows it.
        released.inspect_err(|_| std::mem::forget(self.stream.clone()))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        or_leak("a registered stream", self.release());
    }
}
