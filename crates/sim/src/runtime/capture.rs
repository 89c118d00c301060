//! Graph capture, as far as it forbids calls. No graph is built, and captured work never runs.

use super::Stream;
use super::device::thread_id;
use super::error::{self, Result, ensure};
use crate::machine::Driver;

pub(crate) const GLOBAL_MODE: i32 = 0;
const RELAXED_MODE: i32 = 2;

#[derive(Clone, Copy)]
pub(super) struct Capture {
    mode: i32,
    thread: usize,
    invalidated: bool,
}

fn check_mode(mode: i32) -> Result {
    ensure((GLOBAL_MODE..=RELAXED_MODE).contains(&mode), error::INVALID_VALUE)
}

impl Driver<'_> {
    pub(crate) fn begin_capture(&mut self, handle: usize, mode: i32) -> Result {
        check_mode(mode)?;
        let id = self.stream(handle)?;
        ensure(!self.is_legacy(id), error::STREAM_CAPTURE_UNSUPPORTED)?;
        ensure(self.streams[&id].capture.is_none(), error::ILLEGAL_STATE)?;
        self.stream_mut(id).capture =
            Some(Capture { mode, thread: thread_id(), invalidated: false });
        Ok(())
    }

    pub(crate) fn end_capture(&mut self, handle: usize) -> Result {
        let id = self.stream(handle)?;
        let capture = self.stream_mut(id).capture.take().ok_or(error::ILLEGAL_STATE)?;
        ensure(!capture.invalidated, error::STREAM_CAPTURE_INVALIDATED)
    }

    /// 0 for none, 1 for active and 2 for invalidated.
    pub(crate) fn capture_status(&mut self, handle: usize) -> Result<i32> {
        let id = self.stream(handle)?;
        let joins = self.joins_legacy(id);
        ensure(
            !self.streams.values().any(|other| other.capture.is_some() && joins(other)),
            error::STREAM_CAPTURE_IMPLICIT,
        )?;
        Ok(self.streams[&id].capture.map_or(0, |capture| 1 + i32::from(capture.invalidated)))
    }

    pub(crate) fn exchange_capture_mode(&mut self, mode: i32) -> Result<i32> {
        check_mode(mode)?;
        Ok(std::mem::replace(&mut self.thread().capture_mode, mode))
    }

    /// For an allocation, a query or a wait: fails, and breaks the captures that forbid it to this thread.
    pub(crate) fn disturb_captures(&mut self) -> Result {
        let (mode, thread) = (self.thread().capture_mode, thread_id());
        let broke = self.invalidate_captures(|_, _, capture| {
            let own =
                capture.thread == thread && capture.mode != RELAXED_MODE && mode != RELAXED_MODE;
            own || (capture.mode == GLOBAL_MODE && mode == GLOBAL_MODE)
        });
        ensure(!broke, error::STREAM_CAPTURE_UNSUPPORTED)
    }

    /// Whether work for this stream goes into a graph instead of running.
    pub(super) fn captures_work(&mut self, id: usize) -> Result<bool> {
        let joins = self.joins_legacy(id);
        ensure(
            !self.invalidate_captures(|_, other, _| joins(other)),
            error::STREAM_CAPTURE_IMPLICIT,
        )?;
        let capture = self.streams[&id].capture;
        ensure(
            capture.is_none_or(|capture| !capture.invalidated),
            error::STREAM_CAPTURE_INVALIDATED,
        )?;
        Ok(capture.is_some())
    }

    /// Querying or waiting for a capturing stream breaks its capture in every mode.
    pub(super) fn ensure_not_capturing(&mut self, id: usize) -> Result {
        if self.captures_work(id)? {
            self.invalidate_captures(|other, _, _| other == id);
            return Err(error::STREAM_CAPTURE_UNSUPPORTED);
        }
        Ok(())
    }

    /// Returns whether it hit any.
    pub(super) fn invalidate_captures(
        &mut self,
        hits: impl Fn(usize, &Stream, &Capture) -> bool,
    ) -> bool {
        let mut any = false;
        for (&id, stream) in &mut self.streams {
            if let Some(capture) = stream.capture.filter(|capture| hits(id, stream, capture)) {
                stream.capture = Some(Capture { invalidated: true, ..capture });
                any = true;
            }
        }
        any
    }
}
