//! Streams: the library's own, the user's, and borrowed ones.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;

use super::api::{self, Handle, invoke};
use super::gpu::{Current, Gpu, or_leak};
use super::{Device, Event};
use crate::error::{Error, Result};

/// A queue of GPU work. Clones name the same stream.
///
/// The host has streams too, so that one program runs everywhere. Their work is done at once.
#[derive(Clone)]
pub struct Stream(Option<Arc<Lifetime>>);

/// Shared by all handles to a stream. Its drop is the moment that the last one goes.
struct Lifetime(Arc<Timeline>);

/// What leases and events remember of a stream. It outlives the handles, and even a borrowed
/// stream itself.
pub(crate) struct Timeline {
    pub(super) gpu: Arc<Gpu>,
    pub(super) raw: usize,
    ownership: Ownership,
    /// How a borrowed stream ended. Calls that name the stream or its events hold this for
    /// reading, as HIP's events keep a raw pointer to their stream.
    pub(super) ended: RwLock<Option<Result<()>>>,
}

enum Ownership {
    Owned,
    /// One of the GPU's spare streams, which goes back to it.
    Lent,
    /// The user may destroy it once the last handle has dropped.
    Borrowed,
    KeptAlive {
        _owner: Box<dyn Send + Sync>,
    },
}

impl Stream {
    /// Creates a stream that does not synchronize with the default stream.
    pub fn new(device: &Device) -> Result<Self> {
        Self::wrap(device, Ownership::Owned, |gpu| gpu.enter()?.new_stream())
    }

    /// The device's legacy default stream.
    pub fn legacy(device: &Device) -> Result<Self> {
        Self::wrap(device, Ownership::KeptAlive { _owner: Box::new(()) }, |_| Ok(0))
    }

    /// Borrows a `hipStream_t` or `CUstream`. Dropping the last clone synchronizes the stream,
    /// after which its owner may destroy it. The per-thread stream stands for the legacy default
    /// stream, which waits for it.
    ///
    /// # Safety
    /// `raw` must be a stream of `device`, in CUDA's primary context, and must stay valid until
    /// the last clone has dropped.
    pub unsafe fn from_raw(device: &Device, raw: *mut c_void) -> Result<Self> {
        Self::borrow(device, raw, Ownership::Borrowed)
    }

    /// As [`from_raw`](Self::from_raw), but `owner` is kept for as long as the library needs the
    /// stream, so dropping never waits.
    ///
    /// # Safety
    /// `raw` must be a stream of `device`, in CUDA's primary context, and must stay valid for as
    /// long as `owner` lives.
    pub unsafe fn from_raw_with_owner(
        device: &Device,
        raw: *mut c_void,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        Self::borrow(device, raw, Ownership::KeptAlive { _owner: Box::new(owner) })
    }

    fn borrow(device: &Device, raw: Handle, ownership: Ownership) -> Result<Self> {
        // 0, 1 and 2 are the null, legacy and per-thread streams. The last means another stream
        // on each thread, and events may be recorded from any.
        match raw as usize {
            0..=2 => Self::legacy(device),
            raw => Self::wrap(device, ownership, |_| Ok(raw)),
        }
    }

    /// A stream for the library's own copies, which no user work can hold up.
    pub(crate) fn internal(device: &Device) -> Result<Self> {
        Self::wrap(device, Ownership::Lent, |gpu| {
            gpu.spare_streams.pop().map_or_else(|| gpu.enter()?.new_stream(), Ok)
        })
    }

    fn wrap(
        device: &Device,
        ownership: Ownership,
        raw: impl FnOnce(&Gpu) -> Result<usize>,
    ) -> Result<Self> {
        let Some(gpu) = device.0.clone() else { return Ok(Self(None)) };
        gpu.check_process()?;
        let raw = raw(&gpu)?;
        let timeline = Timeline { gpu, raw, ownership, ended: RwLock::new(None) };
        Ok(Self(Some(Arc::new(Lifetime(Arc::new(timeline))))))
    }

    pub(crate) fn timeline(&self) -> Option<&Arc<Timeline>> {
        self.0.as_ref().map(|lifetime| &lifetime.0)
    }

    /// The device that runs this stream.
    pub fn device(&self) -> Device {
        Device(self.timeline().map(|timeline| timeline.gpu.clone()))
    }

    /// The `hipStream_t` or `CUstream`, for launching kernels. Null on the host.
    pub fn as_raw(&self) -> *mut c_void {
        self.timeline().map_or(0, |timeline| timeline.raw) as Handle
    }

    /// An event that finishes when all the work queued so far has.
    pub fn record(&self) -> Result<Event> {
        self.timeline().map_or(Ok(Event::DONE), Event::record)
    }

    /// Makes work queued from now on wait for `event`. The host does not wait, unless this is a
    /// host stream or the event is another vendor's.
    pub fn wait(&self, event: &Event) -> Result<()> {
        match self.timeline() {
            Some(timeline) => event.hold_back(timeline),
            None => event.synchronize(),
        }
    }

    /// Waits for all the work queued so far.
    pub fn synchronize(&self) -> Result<()> {
        self.timeline().map_or(Ok(()), |timeline| timeline.synchronize(&timeline.gpu.enter()?))
    }

    /// Fails if the stream is capturing a graph, whose work runs at a time that no event shows.
    pub(crate) fn refuse_capture(&self) -> Result<()> {
        self.timeline().map_or(Ok(()), |timeline| timeline.refuse_capture(&timeline.gpu.enter()?))
    }
}

impl Timeline {
    pub(super) fn refuse_capture(&self, current: &Current<'_>) -> Result<()> {
        if matches!(self.ownership, Ownership::Lent) {
            return Ok(());
        }
        let mut state = 0;
        // SAFETY: the stream is alive and the out pointer is valid.
        let status =
            unsafe { invoke!(current.api().stream_is_capturing, self.raw as Handle, &mut state) };
        if state != 0 || status.code == api::CAPTURE_IMPLICIT {
            Err(Error::Capturing)
        } else {
            current.check(status)
        }
    }

    pub(super) fn synchronize(&self, current: &Current<'_>) -> Result<()> {
        // Synchronizing a capturing stream would invalidate the capture.
        if let Err(Error::Capturing) = self.refuse_capture(current) {
            return Err(Error::Capturing);
        }
        // SAFETY: the stream is alive.
        current.check(unsafe { invoke!(current.api().stream_synchronize, self.raw as Handle) })
    }

    /// Equal for all records of one stream.
    pub(crate) fn id(&self) -> (usize, usize) {
        (Arc::as_ptr(&self.gpu) as usize, self.raw)
    }

    /// Whether remembering this one makes it needless to remember `other` too.
    pub(crate) fn stands_for(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || self.id() == other.id() && !matches!(self.ownership, Ownership::Borrowed)
    }

    /// Whether the stream was borrowed, has finished all its work and may no longer exist.
    pub(crate) fn has_ended_well(&self) -> bool {
        self.gpu.check_process().is_ok() && matches!(*self.ended.read(), Some(Ok(())))
    }
}

impl Drop for Lifetime {
    fn drop(&mut self) {
        let timeline = &*self.0;
        if timeline.gpu.check_process().is_err() {
            return;
        }
        match timeline.ownership {
            Ownership::Lent => timeline.gpu.spare_streams.push(timeline.raw),
            Ownership::Borrowed => {
                let end = timeline.gpu.enter().and_then(|current| timeline.synchronize(&current));
                // Not `Capturing`, which tells a caller that it may try again.
                *timeline.ended.write() = Some(end.map_err(|_| Error::Poisoned));
            }
            Ownership::Owned | Ownership::KeptAlive { .. } => {}
        }
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        if self.gpu.check_process().is_err() {
            std::mem::forget(std::mem::replace(&mut self.ownership, Ownership::Borrowed));
        } else if matches!(self.ownership, Ownership::Owned)
            && let Some(current) = or_leak("a stream", self.gpu.enter())
        {
            // SAFETY: the stream is ours, and no handle or event is left.
            let _ = unsafe { invoke!(current.api().stream_destroy, self.raw as Handle) };
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("device", &self.device())
            .field("raw", &self.as_raw())
            .finish()
    }
}
