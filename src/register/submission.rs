//! Ownership of what a vendor library is still working on.

use std::{fmt, mem};

use super::{Buffer, Request};
use crate::device::Device;
use crate::error::{Error, Result};

/// The buffers of a submission, and each request's result in the order of submission.
///
/// A result is `Ok`, with the count of bytes, only if they all moved. If the driver failed so
/// that nobody can tell when the work ends, there are no buffers: they are never freed.
pub type Finished = (Vec<Buffer>, Vec<Result<usize>>);

/// What the caller handed over.
pub(super) struct Work {
    pub buffers: Vec<Buffer>,
    pub requests: Vec<Request>,
    /// `None` while a request has no result.
    pub results: Vec<Option<Result<usize>>>,
}

/// The vendor's side of a submission, with everything that the vendor points at.
pub(super) trait Tracker {
    /// Fills in the results that have come, and says whether the vendor has let go of everything.
    /// After an error that cannot be known.
    fn advance(&mut self, work: &mut Work, wait: bool) -> Result<bool>;
}

/// Frees nothing until its tracker has seen the end: a drop waits, and a doubt leaks.
pub(super) struct Submission<T: Tracker> {
    pub work: Work,
    /// `None` once the work has ended.
    pub tracker: Option<T>,
}

impl Work {
    /// Gives a result at once to the requests that the vendor is not to see: those that fail
    /// `check` or are otherwise unfit for `device`, and empty ones.
    pub fn new(
        device: &Device,
        buffers: Vec<Buffer>,
        requests: Vec<Request>,
        check: impl Fn(&Request, &Buffer, &[Request]) -> Result<()>,
    ) -> Self {
        let early = |(index, request): (usize, &Request)| {
            let admitted = request
                .admit(&buffers, device)
                .and_then(|buffer| check(request, buffer, &requests[..index]));
            (admitted.is_err() || request.range.is_empty()).then(|| admitted.map(|()| 0))
        };
        let results = requests.iter().enumerate().map(early).collect();
        Self { buffers, requests, results }
    }

    /// The requests that have no result, by index.
    pub fn open(&self) -> Vec<usize> {
        (0..self.results.len()).filter(|&index| self.results[index].is_none()).collect()
    }

    /// The address that a request's range counts from.
    pub fn base(&self, request: &Request) -> *mut std::ffi::c_void {
        self.buffers[request.buffer].region().as_ptr().cast()
    }

    pub fn fail_open(&mut self, error: &Error) {
        self.results.iter_mut().for_each(|result| _ = result.get_or_insert(Err(error.clone())));
    }
}

impl<T: Tracker> Submission<T> {
    /// `start` may fail only before the vendor has any of the work.
    pub fn start(mut work: Work, start: impl FnOnce(&mut Work) -> Result<T>) -> Self {
        let started = (!work.open().is_empty()).then(|| start(&mut work));
        let tracker =
            started.and_then(|started| started.inspect_err(|error| work.fail_open(error)).ok());
        Self { work, tracker }
    }

    /// Whether the work has ended, or has been given up on.
    pub fn advance(&mut self, wait: bool) -> bool {
        while let Some(tracker) = &mut self.tracker {
            match tracker.advance(&mut self.work, wait) {
                Ok(true) => self.tracker = None,
                Ok(false) if wait => {}
                Ok(false) => return false,
                Err(error) => {
                    tracing::warn!(%error, "cannot tell when storage I/O ends, so its memory is never freed");
                    self.work.fail_open(&error);
                    let Work { buffers, requests, .. } = &mut self.work;
                    mem::forget((self.tracker.take(), mem::take(buffers), mem::take(requests)));
                }
            }
        }
        true
    }

    pub fn wait(mut self) -> Finished {
        self.advance(true);
        let results = mem::take(&mut self.work.results).into_iter();
        let results = results.map(|result| result.expect("work ends with every result"));
        (mem::take(&mut self.work.buffers), results.collect())
    }
}

impl<T: Tracker> Drop for Submission<T> {
    fn drop(&mut self) {
        self.advance(true);
    }
}

impl<T: Tracker> fmt::Debug for Submission<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} requests, {} open", self.work.results.len(), self.work.open().len())
    }
}
