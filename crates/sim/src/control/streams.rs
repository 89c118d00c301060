//! Controls for streams and captures.

use std::ffi::c_void;
use std::time::Duration;

use super::Sim;
use crate::live::Object;
use crate::runtime::error;
use crate::runtime::{GLOBAL_MODE, NON_BLOCKING};

/// Streams. A null, legacy or per-thread handle means that stream of the thread's current GPU, or else of GPU 0.
impl Sim {
    /// Makes a non-blocking stream that the test owns. It need not be destroyed.
    #[track_caller]
    pub fn create_stream(&self, gpu: usize) -> *mut c_void {
        self.control(|driver| {
            let gpu = driver.ordinal(gpu as i32)?;
            let id = driver.create_stream(gpu, NON_BLOCKING)?;
            driver.excuse(Object::Handle(id));
            Ok(id as *mut c_void)
        })
    }

    /// Destroys a stream without waiting. Work that is queued on it still runs.
    #[track_caller]
    pub fn destroy_stream(&self, stream: *mut c_void) {
        self.control(|driver| driver.destroy_stream(stream as usize));
    }

    /// Keeps a stream from starting more work. Events recorded on it stay pending, even if it was idle.
    #[track_caller]
    pub fn pause(&self, stream: *mut c_void) {
        self.set_paused(stream as usize, true);
    }

    /// Lets a stream run again.
    #[track_caller]
    pub fn resume(&self, stream: *mut c_void) {
        self.set_paused(stream as usize, false);
    }

    #[track_caller]
    fn set_paused(&self, handle: usize, paused: bool) {
        self.control(|driver| {
            // A destroyed stream is still there while it has work.
            let id = if driver.streams.contains_key(&handle) {
                handle
            } else {
                driver.stream(handle)?
            };
            driver.set_paused(id, paused);
            Ok(())
        });
    }

    /// Pauses every stream, and those made later.
    pub fn pause_all(&self) {
        self.lock().set_all_paused(true);
    }

    /// Resumes every stream.
    pub fn resume_all(&self) {
        self.lock().set_all_paused(false);
    }

    /// Makes each piece of stream work take a random time up to `max`. The seed fixes the sequence of delays.
    pub fn delay(&self, seed: u64, max: Duration) {
        let mut driver = self.lock();
        driver.schedule.seed = seed;
        driver.schedule.max_delay = max;
    }

    /// Waits for the work that is queued on a stream.
    #[track_caller]
    pub fn synchronize(&self, stream: *mut c_void) {
        self.control(|driver| driver.synchronize_stream(stream as usize));
    }

    /// Whether a stream has finished all its work.
    #[track_caller]
    pub fn is_idle(&self, stream: *mut c_void) -> bool {
        self.control(|driver| succeeded(driver.query_stream(stream as usize), error::NOT_READY))
    }

    /// Starts a graph capture in global mode. Work queued during it never runs.
    #[track_caller]
    pub fn begin_capture(&self, stream: *mut c_void) {
        self.control(|driver| driver.begin_capture(stream as usize, GLOBAL_MODE));
    }

    /// Ends a capture. Returns `true` if it survived, and `false` if a call invalidated it.
    #[track_caller]
    #[must_use]
    pub fn end_capture(&self, stream: *mut c_void) -> bool {
        self.control(|driver| {
            succeeded(driver.end_capture(stream as usize), error::STREAM_CAPTURE_INVALIDATED)
        })
    }
}

/// Turns one expected error into `false`.
fn succeeded(result: error::Result, expected: i32) -> error::Result<bool> {
    if result == Err(expected) { Ok(false) } else { result.map(|()| true) }
}
