//! A lease that Python objects share, with Rust's borrowing rules checked at run time.
//!
//! Every Python object, export and call in progress holds a [`Part`], and the lease goes back to
//! its pool after the last. A call also holds a [`Claim`] on the bytes that it touches.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use gpu_lease::pool::SliceMut;
use gpu_lease::{Device, Lease, Memory, Span, Stream};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;

use crate::closable::{drop_detached, lock};
use crate::error::OrRaise;
use crate::fresh;

/// What a call does to memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

struct Shared {
    lease: Lease,
    claims: Vec<(Range<usize>, Access)>,
    /// Every stream that may have work on the lease.
    streams: Vec<Stream>,
    /// Whether its pages go back to the system when it drops, ahead of its segment's.
    discard: bool,
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.discard && self.streams.is_empty() {
            fresh::discard(&mut self.lease);
        }
    }
}

/// A range of a shared lease, which it keeps alive.
#[derive(Clone)]
pub struct Part {
    shared: Arc<Mutex<Shared>>,
    range: Range<usize>,
}

/// The right to read or write a part, which no other call can get in the way of.
pub struct Claim {
    // Before `part`, so that it drops while the lease is alive.
    span: SliceMut<'static>,
    part: Part,
    access: Access,
}

impl Part {
    pub fn new(lease: Lease) -> Self {
        let range = 0..lease.len();
        let shared = Shared { lease, claims: Vec::new(), streams: Vec::new(), discard: false };
        Self { shared: Arc::new(Mutex::new(shared)), range }
    }

    /// For a host lease that no pool will hand out again.
    pub fn discarding(lease: Lease) -> Self {
        let part = Self::new(lease);
        lock(&part.shared).discard = true;
        part
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn address(&self) -> usize {
        lock(&self.shared).lease.as_ptr() as usize + self.range.start
    }

    pub fn offset(&self) -> usize {
        lock(&self.shared).lease.offset() + self.range.start
    }

    pub fn device(&self) -> Device {
        lock(&self.shared).lease.device().clone()
    }

    pub fn memory(&self) -> Memory {
        lock(&self.shared).lease.memory()
    }

    pub fn streams(&self) -> Vec<Stream> {
        lock(&self.shared).streams.clone()
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len());
        let range = self.range.start + range.start..self.range.start + range.end;
        Self { shared: self.shared.clone(), range }
    }

    /// Fails unless this is the only way to the lease.
    pub fn check_alone(&self, action: &str) -> PyResult<()> {
        if Arc::strong_count(&self.shared) == 1 {
            return Ok(());
        }
        Err(PyBufferError::new_err(format!(
            "cannot {action} a lease while a slice, an export or a transfer uses it"
        )))
    }

    pub fn split_off(&mut self, at: usize) -> PyResult<Self> {
        self.check_alone("split")?;
        let (mut head, cut) = (lock(&self.shared), self.range.start + at);
        let tail = Self::new(head.lease.split_off(cut).or_raise()?).slice(0..self.len() - at);
        lock(&tail.shared).streams.clone_from(&head.streams);
        self.range.end = cut;
        Ok(tail)
    }

    pub fn claim(&self, access: Access) -> PyResult<Claim> {
        let mut shared = lock(&self.shared);
        let conflicts = |(range, theirs): &(Range<usize>, Access)| {
            range.start.max(self.range.start) < range.end.min(self.range.end)
                && (access == Access::Write || *theirs == Access::Write)
        };
        if shared.claims.iter().any(conflicts) {
            return Err(PyBufferError::new_err(
                "these bytes of the lease are in use by another read, write or copy: wait for it",
            ));
        }
        let span = shared.lease.slice_mut(self.range.clone()).or_raise()?;
        // SAFETY: a sub-range points at the memory, not at the `Lease` value. The claim's part
        // keeps that memory alive and unsplit, and the list of claims stands in for the borrow.
        let span = unsafe { std::mem::transmute::<SliceMut<'_>, SliceMut<'static>>(span) };
        shared.claims.push((self.range.clone(), access));
        Ok(Claim { span, part: self.clone(), access })
    }

    /// Waits for the GPU work on the memory, so that the CPU may use it.
    pub fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        let shared = lock(&self.shared);
        let untouched = shared.claims.is_empty() && shared.streams.is_empty();
        // Other memory is refused in a forked child, where its pages are missing.
        if untouched && shared.lease.memory() == Memory::Host {
            return Ok(());
        }
        drop(shared);
        let claim = self.claim(Access::Read)?;
        py.detach(|| claim.as_ref().synchronize()).or_raise()
    }

    /// Keeps the memory from reuse until `stream` has passed the moment of its release.
    pub fn use_on(&self, py: Python<'_>, stream: &Stream) -> PyResult<()> {
        let claim = self.claim(Access::Read)?;
        py.detach(|| claim.as_ref().use_on(stream).map(drop)).or_raise()?;
        self.remember(stream);
        Ok(())
    }

    /// As [`use_on`](Self::use_on), and `stream` first waits for the lease's other streams.
    pub fn hand_to(&self, py: Python<'_>, stream: &Stream) -> PyResult<()> {
        self.use_on(py, stream)?;
        let streams = self.streams();
        let mut others = streams.iter().filter(|other| !is_same(other, stream));
        py.detach(|| others.try_for_each(|other| stream.wait(&other.record()?))).or_raise()
    }

    /// For a stream that the library has queued a copy or a fill on.
    pub fn remember(&self, stream: &Stream) {
        let mut shared = lock(&self.shared);
        if !shared.streams.iter().any(|known| is_same(known, stream)) {
            shared.streams.push(stream.clone());
        }
    }

    /// Drops the part. The last lease of a closed pool frees GPU memory, which needs no GIL.
    pub fn release(self) {
        if Arc::strong_count(&self.shared) == 1 && self.memory() != Memory::Host {
            drop_detached(self);
        }
    }
}

fn is_same(one: &Stream, other: &Stream) -> bool {
    one.as_raw() == other.as_raw() && one.device() == other.device()
}

impl Claim {
    pub fn part(&self) -> &Part {
        &self.part
    }
}

impl AsRef<Span> for Claim {
    fn as_ref(&self) -> &Span {
        &self.span
    }
}

impl AsMut<Span> for Claim {
    fn as_mut(&mut self) -> &mut Span {
        assert!(self.access == Access::Write, "the memory was claimed for reading");
        &mut self.span
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let claims = &mut lock(&self.part.shared).claims;
        let own = (self.part.range.clone(), self.access);
        if let Some(index) = claims.iter().position(|claim| *claim == own) {
            claims.swap_remove(index);
        }
    }
}
