//! Copies and fills between host, pinned and device memory, blocking or on a stream.

use super::span::Span;
use super::uses::Access;
use crate::alloc::Memory;
use crate::device::Stream;
use crate::device::api::CopyKind;
use crate::error::{Error, Result};

impl Span {
    /// A copy of the bytes in host memory.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        if !self.is_on_gpu() {
            return Ok(self.as_slice()?.to_vec());
        }
        let mut bytes = vec![0; self.len()];
        self.copy_to_host(&mut bytes).map(|()| bytes)
    }

    /// Copies the bytes into `bytes`, which must be of the same length.
    pub fn copy_to_host(&self, bytes: &mut [u8]) -> Result<()> {
        same_length(self.len(), bytes.len())?;
        if !self.is_on_gpu() {
            return self.as_slice().map(|own| bytes.copy_from_slice(own));
        }
        let (to, from) = (bytes.as_mut_ptr() as usize, self.as_ptr() as usize);
        // SAFETY: both ranges stay borrowed until the stream has been drained.
        self.blocking(&[(self, Access::Read)], |stream| unsafe {
            stream.copy(CopyKind::DeviceToHost, to, from, self.len())
        })
    }

    /// Overwrites the bytes with `bytes`, which must be of the same length.
    pub fn copy_from_host(&mut self, bytes: &[u8]) -> Result<()> {
        same_length(bytes.len(), self.len())?;
        if !self.is_on_gpu() {
            return self.as_mut_slice().map(|own| own.copy_from_slice(bytes));
        }
        let (to, from) = (self.as_ptr() as usize, bytes.as_ptr() as usize);
        // SAFETY: both ranges stay borrowed until the stream has been drained.
        self.blocking(&[(self, Access::Write)], |stream| unsafe {
            stream.copy(CopyKind::HostToDevice, to, from, self.len())
        })
    }

    /// Overwrites the bytes with those of `source`, which must be of the same length.
    pub fn copy_from(&mut self, source: &Span) -> Result<()> {
        let Some(kind) = self.copy_kind(source)? else {
            return self.copy_from_host(source.as_slice()?);
        };
        let on_gpu = if self.is_on_gpu() { &*self } else { source };
        // SAFETY: both spans stay borrowed until the stream has been drained.
        on_gpu.blocking(&[(self, Access::Write), (source, Access::Read)], |stream| unsafe {
            self.queue_copy(kind, source, stream)
        })
    }

    /// Queues that copy on `stream`, after the pending work of both sides, and returns.
    ///
    /// Either side may be dropped or used straight away: the library waits where it has to. A
    /// copy with no device memory on either side is done at once.
    pub fn copy_from_on(&mut self, source: &Span, stream: &Stream) -> Result<()> {
        let Some(kind) = self.copy_kind(source)? else {
            return self.copy_from_host(source.as_slice()?);
        };
        // SAFETY: both spans are given an event that follows the copy.
        ordered(&[(self, Access::Write), (source, Access::Read)], stream, || unsafe {
            self.queue_copy(kind, source, stream)
        })
    }

    /// Sets every byte.
    pub fn fill(&mut self, byte: u8) -> Result<()> {
        if !self.is_on_gpu() {
            return self.as_mut_slice().map(|own| own.fill(byte));
        }
        // SAFETY: the span stays borrowed until the stream has been drained.
        self.blocking(&[(self, Access::Write)], |stream| unsafe {
            stream.fill(self.as_ptr() as usize, byte, self.len())
        })
    }

    /// Queues that fill on `stream`, and returns. Host and pinned memory are filled at once.
    pub fn fill_on(&mut self, byte: u8, stream: &Stream) -> Result<()> {
        if !self.is_on_gpu() {
            return self.fill(byte);
        }
        // SAFETY: the span is given an event that follows the fill.
        ordered(&[(self, Access::Write)], stream, || unsafe {
            stream.fill(self.as_ptr() as usize, byte, self.len())
        })
    }

    #[inline]
    pub(crate) fn is_on_gpu(&self) -> bool {
        self.memory() == Memory::Device
    }

    /// `None` where the CPU can do the copy.
    fn copy_kind(&self, source: &Span) -> Result<Option<CopyKind>> {
        same_length(source.len(), self.len())?;
        Ok(match (source.is_on_gpu(), self.is_on_gpu()) {
            (false, false) => None,
            (false, true) => Some(CopyKind::HostToDevice),
            (true, false) => Some(CopyKind::DeviceToHost),
            (true, true) => {
                source.check_device(self.device()).map(|()| Some(CopyKind::DeviceToDevice))?
            }
        })
    }

    unsafe fn queue_copy(&self, kind: CopyKind, source: &Span, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise, as for `Stream::copy`.
        unsafe { stream.copy(kind, self.as_ptr() as usize, source.as_ptr() as usize, self.len()) }
    }

    /// Runs `queue` on an idle stream of this span's device once `spans` are ready, and waits.
    fn blocking(
        &self,
        spans: &[(&Span, Access)],
        queue: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<()> {
        spans.iter().try_for_each(|(span, access)| span.wait(*access))?;
        if self.is_empty() {
            return Ok(());
        }
        let stream = Stream::internal(self.device())?;
        let queued = queue(&stream);
        let drained =
            stream.drain().inspect_err(|_| spans.iter().for_each(|(span, _)| span.poison()));
        queued.and(drained)
    }
}

/// Runs `queue` with `stream` ordered after the work on `spans`, and notes it on each of them.
fn ordered(
    spans: &[(&Span, Access)],
    stream: &Stream,
    queue: impl FnOnce() -> Result<()>,
) -> Result<()> {
    for (span, access) in spans {
        span.check_stream(stream)?;
        span.follow(&span.dependencies(*access)?, |event| stream.wait(event))?;
    }
    if spans.iter().all(|(span, _)| span.is_empty()) {
        return Ok(());
    }
    let queued = queue();
    // After a failure too, since part of the work may have been queued.
    let event = stream.cover();
    spans.iter().for_each(|(span, access)| span.note(event.clone(), *access));
    queued
}

fn same_length(source: usize, destination: usize) -> Result<()> {
    if source == destination {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "cannot copy {source} bytes into {destination}: slice the longer side first"
    )))
}
