//! Reads chosen tensors into memory.

use std::ops::ControlFlow;

use super::{Dtype, Progress, StoredTensor, Tensors};
use crate::error::{Error, Result};
use crate::io::{Batch, Report};
use crate::pool::{Lease, Pool, Span};

/// A tensor in memory, at a multiple of 256 bytes. It owns its bytes, and may be kept.
#[derive(Debug)]
pub struct Tensor {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub dtype: Dtype,
    /// Its shape, in elements.
    pub shape: Vec<usize>,
    /// Its bytes, in row-major order.
    pub data: Lease,
}

/// The result of a load.
#[derive(Debug)]
pub struct Loaded {
    /// The tensors, in the order that they were asked for.
    pub tensors: Vec<Tensor>,
    /// How their bytes came.
    pub report: Report,
}

/// A choice of tensors or slices to read, from one checkpoint or several.
#[must_use]
pub struct Load<'a> {
    pub(super) tensors: Vec<StoredTensor>,
    pub(super) progress: Progress<'a>,
}

impl<'a> Load<'a> {
    /// Chooses these tensors.
    pub fn new(tensors: impl IntoIterator<Item = StoredTensor>) -> Self {
        Self { tensors: tensors.into_iter().collect(), progress: Progress::default() }
    }

    /// Calls `progress` on the loading thread, every few megabytes and at the end, with the bytes
    /// done and the bytes in all. If it breaks, the load is cancelled and returns an error.
    pub fn progress(self, progress: impl FnMut(u64, u64) -> ControlFlow<()> + Send + 'a) -> Self {
        Self { progress: Progress::new(progress), ..self }
    }

    /// The bytes that the tensors take together.
    pub fn bytes(&self) -> u64 {
        self.tensors.iter().map(|tensor| tensor.len() as u64).sum()
    }

    /// Loads all the tensors at once, into leases of `pool`.
    pub fn into_pool(mut self, pool: &Pool) -> Result<Loaded> {
        let mut leases = lease_for(&self.tensors, pool)?;
        let report = self.read(&mut leases)?;
        Ok(Loaded { tensors: self.tensors.iter().zip(leases).map(Tensor::new).collect(), report })
    }

    /// Loads each tensor into the buffer at the same index, which must have exactly its size.
    /// To fill a framework's own tensors, wrap them with [`Lease::from_raw_parts`].
    pub fn into_memory(mut self, buffers: &mut [impl AsMut<Span>]) -> Result<Report> {
        if buffers.len() != self.tensors.len() {
            return Err(Error::Invalid(format!(
                "{} tensors need as many buffers, not {}",
                self.tensors.len(),
                buffers.len()
            )));
        }
        for (tensor, buffer) in self.tensors.iter().zip(&mut *buffers) {
            let (needed, given) = (tensor.len(), buffer.as_mut().len());
            if needed != given {
                return Err(
                    tensor.refuse(format!("takes {needed} bytes, but its buffer has {given}"))
                );
            }
        }
        self.read(buffers)
    }

    /// Yields the tensors one by one, while the next ones are read in the background.
    ///
    /// At most `budget` bytes are loaded and not yet yielded, with each tensor rounded up to 256,
    /// except that a larger tensor is loaded alone. Tensors that you keep count against the
    /// pool's own budget.
    pub fn prefetch(self, pool: &Pool, budget: usize) -> Tensors<'a> {
        Tensors::new(self, pool, budget)
    }

    fn read(&mut self, buffers: &mut [impl AsMut<Span>]) -> Result<Report> {
        let (total, batch) = (self.bytes(), batch_for(&self.tensors));
        self.progress.follow(total, |show| batch.read_with(buffers, show))
    }
}

impl Tensor {
    pub(super) fn new((stored, data): (&StoredTensor, Lease)) -> Self {
        Self {
            name: stored.name().into(),
            dtype: stored.dtype(),
            shape: stored.shape().into(),
            data,
        }
    }
}

pub(super) fn lease_for(tensors: &[StoredTensor], pool: &Pool) -> Result<Vec<Lease>> {
    pool.lease_packed(&tensors.iter().map(StoredTensor::len).collect::<Vec<_>>())
}

pub(super) fn batch_for(tensors: &[StoredTensor]) -> Batch {
    let mut batch = Batch::new();
    tensors.iter().enumerate().for_each(|(buffer, tensor)| tensor.add_to(&mut batch, buffer));
    batch
}

impl std::fmt::Debug for Load<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Load({} tensors, {} bytes)", self.tensors.len(), self.bytes())
    }
}
