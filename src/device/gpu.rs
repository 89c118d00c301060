//! One GPU, and the guard under which every call to it is made.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam::queue::SegQueue;

use super::api::{self, Api, Context, Dialect, Function, Handle, Saved, Status, invoke};
use super::runtime::Runtime;
use crate::error::{Error, Result};
use crate::process::VendorCall;

pub(crate) struct Gpu {
    pub runtime: Runtime,
    pub ordinal: usize,
    context: Context,
    events_made: AtomicU64,
    /// Finished events and the library's own idle streams, kept because creating them is slow.
    pub(super) spare_events: SegQueue<usize>,
    pub(super) spare_streams: SegQueue<usize>,
}

/// While this lives, the GPU is current and the thread is in relaxed capture mode. Dropping it
/// puts back the thread's device, capture mode and last error.
pub(crate) struct Current<'a> {
    gpu: &'a Gpu,
    saved: Saved,
    capture_mode: Option<i32>,
    _call: VendorCall,
    _this_thread: PhantomData<*const ()>,
}

type Create = Function<unsafe extern "C" fn(*mut Handle, u32) -> i32>;

/// For a step of a drop, which has nobody to report to. Leaving things to the parent process, or
/// to the end of this one, is no failure.
pub(crate) fn or_leak<T>(what: &str, step: Result<T>) -> Option<T> {
    step.inspect_err(|error| {
        if !matches!(error, Error::Forked | Error::Exiting) {
            tracing::warn!(%error, "leaking {what}");
        }
    })
    .ok()
}

impl Gpu {
    pub(super) fn open(runtime: &Runtime, ordinal: usize) -> Result<Self> {
        let _call = runtime.0.begin()?;
        let context =
            runtime.0.dialect.open(ordinal as i32).map_err(|status| runtime.0.error(status))?;
        let (events_made, spare_events, spare_streams) = Default::default();
        Ok(Self {
            runtime: runtime.clone(),
            ordinal,
            context,
            events_made,
            spare_events,
            spare_streams,
        })
    }

    /// Fails in a forked child. Call it before taking any lock on this GPU's state.
    pub fn check_process(&self) -> Result<()> {
        self.runtime.0.origin.check()
    }

    /// Numbers an event that is about to be recorded. Taken before, so that on any thread an event
    /// with a higher number follows the work that one with a lower number was made for.
    pub(super) fn next_order(&self) -> u64 {
        self.events_made.fetch_add(1, Ordering::AcqRel)
    }

    pub fn enter(&self) -> Result<Current<'_>> {
        let runtime = &self.runtime.0;
        let _call = runtime.begin()?;
        let saved = runtime.dialect.enter(self.context).map_err(|status| runtime.error(status))?;
        let mut current =
            Current { gpu: self, saved, capture_mode: None, _call, _this_thread: PhantomData };
        // In any other mode, an allocation or an event query here would invalidate a graph
        // capture on any thread.
        let mut mode = api::CAPTURE_RELAXED;
        // SAFETY: the pointer is valid.
        current.check(unsafe { invoke!(runtime.api.exchange_capture_mode, &mut mode) })?;
        current.capture_mode = Some(mode);
        Ok(current)
    }

    pub(super) fn name(&self) -> Result<String> {
        let current = self.enter()?;
        let mut name = [0u8; 256];
        // SAFETY: the buffer is longer than the length given, so it stays terminated.
        current.check(unsafe {
            invoke!(current.api().device_name, name.as_mut_ptr().cast(), 255, self.context.device)
        })?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
    }

    pub(super) fn total_memory(&self) -> Result<usize> {
        let current = self.enter()?;
        let mut total = 0;
        // SAFETY: the out pointer is valid.
        current.check(unsafe {
            invoke!(current.api().total_memory, &mut total, self.context.device)
        })?;
        Ok(total)
    }
}

impl Current<'_> {
    pub fn api(&self) -> &Api {
        &self.gpu.runtime.0.api
    }

    pub(super) fn dialect(&self) -> &dyn Dialect {
        &*self.gpu.runtime.0.dialect
    }

    pub fn check(&self, status: Status) -> Result<()> {
        self.gpu.runtime.0.check(status)
    }

    /// The runtime's name for one of its codes.
    pub fn error_name(&self, code: i32) -> Box<str> {
        self.gpu.runtime.0.name(code)
    }

    /// The code of a failure since the GPU was made current, or 0 if that cannot be told.
    pub fn last_error(&self) -> i32 {
        if self.saved.had_error { 0 } else { self.dialect().last_error() }
    }

    /// Whether a query found its work finished.
    pub(super) fn is_ready(&self, status: Status) -> Result<bool> {
        if status.code == api::NOT_READY { Ok(false) } else { self.check(status).map(|()| true) }
    }

    pub(super) fn new_stream(&self) -> Result<usize> {
        self.create(self.api().stream_create, api::STREAM_NON_BLOCKING)
    }

    pub(super) fn new_event(&self) -> Result<usize> {
        self.create(self.api().event_create, api::EVENT_DISABLE_TIMING)
    }

    fn create(&self, function: Create, flags: u32) -> Result<usize> {
        let mut handle = ptr::null_mut();
        // SAFETY: the out pointer is valid.
        self.check(unsafe { invoke!(function, &mut handle, flags) })?;
        Ok(handle as usize)
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        if let Some(mut mode) = self.capture_mode {
            // SAFETY: the pointer is valid.
            let _ = unsafe { invoke!(self.api().exchange_capture_mode, &mut mode) };
        }
        self.dialect().leave(self.saved);
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if self.spare_events.is_empty() && self.spare_streams.is_empty() {
            return;
        }
        let Some(current) = or_leak("spare events and streams", self.enter()) else { return };
        let api = current.api();
        for (spares, destroy) in
            [(&self.spare_events, api.event_destroy), (&self.spare_streams, api.stream_destroy)]
        {
            while let Some(handle) = spares.pop() {
                // SAFETY: the handle is ours, and whatever used it kept this `Gpu` alive.
                let _ = unsafe { invoke!(destroy, handle as Handle) };
            }
        }
    }
}
