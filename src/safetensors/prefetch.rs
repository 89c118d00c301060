//! Yields tensors while the next ones are being read.

use std::collections::VecDeque;
use std::iter::FusedIterator;
use std::ops::Range;

use super::load::{batch_for, lease_for};
use super::{Load, Tensor};
use crate::error::{Error, Result};
use crate::io::{Report, Transfer};
use crate::pool::packing::stride;
use crate::pool::{Lease, Pool};

/// The budget is read ahead in this many parts, so that the disk stays busy as it is used up.
const PARTS: usize = 4;

/// The iterator of [`Load::prefetch`]. It ends after an error, and dropping it cancels the rest.
pub struct Tensors<'a> {
    load: Load<'a>,
    pool: Pool,
    budget: usize,
    /// The first tensor that has not been started.
    next: usize,
    reading: VecDeque<(Range<usize>, Transfer<Vec<Lease>>)>,
    ready: VecDeque<Tensor>,
    /// The packed bytes of `reading` and `ready`.
    ahead: usize,
    yielded: u64,
    total: u64,
    report: Report,
}

impl<'a> Tensors<'a> {
    pub(super) fn new(load: Load<'a>, pool: &Pool, budget: usize) -> Self {
        let (total, (reading, ready, report)) = (load.bytes(), Default::default());
        Self {
            load,
            pool: pool.clone(),
            budget,
            next: 0,
            reading,
            ready,
            ahead: 0,
            yielded: 0,
            total,
            report,
        }
    }

    /// How the bytes have come so far.
    pub fn report(&self) -> Report {
        self.report
    }

    /// Starts as much as the budget and the pool allow. A full pool is an error only when there
    /// is nothing left to yield, since the caller may drop tensors before then.
    fn read_ahead(&mut self) -> Result<()> {
        while let Some(first) = self.load.tensors.get(self.next) {
            let starved = self.reading.is_empty() && self.ready.is_empty();
            let part = stride(first.len()).max(self.budget / PARTS);
            if !starved && part > self.budget.saturating_sub(self.ahead) {
                break;
            }
            let rest = &self.load.tensors[self.next..];
            let sums = rest.iter().scan(0, |sum, tensor| {
                *sum += stride(tensor.len());
                Some(*sum)
            });
            let mut count = sums.take_while(|&sum| sum <= part).count();
            let leases = loop {
                match lease_for(&rest[..count], &self.pool) {
                    Err(Error::Exhausted(_) | Error::OutOfMemory { .. }) if !starved => {
                        return Ok(());
                    }
                    Err(Error::Exhausted(_) | Error::OutOfMemory { .. }) if count > 1 => count /= 2,
                    leases => break leases?,
                }
            };
            self.ahead += leases.iter().map(|lease| stride(lease.len())).sum::<usize>();
            self.reading.push_back((
                self.next..self.next + count,
                batch_for(&rest[..count]).read_async(leases),
            ));
            self.next += count;
        }
        Ok(())
    }

    fn advance(&mut self) -> Result<Option<Tensor>> {
        // Once per part: a pool that is full would otherwise be asked again for every tensor.
        if self.ready.is_empty() {
            self.read_ahead()?;
            let Some((range, transfer)) = self.reading.pop_front() else { return Ok(None) };
            let (leases, outcome) = transfer.wait();
            self.report += outcome.into_result()?;
            self.ready.extend(self.load.tensors[range].iter().zip(leases).map(Tensor::new));
        }
        let tensor = self.ready.pop_front().expect("a part has at least one tensor");
        self.ahead -= stride(tensor.data.len());
        self.yielded += tensor.data.len() as u64;
        self.load.progress.show(self.yielded, self.total).map(|()| Some(tensor))
    }
}

impl Iterator for Tensors<'_> {
    type Item = Result<Tensor>;

    fn next(&mut self) -> Option<Result<Tensor>> {
        let give_up = |tensors: &mut Self| {
            tensors.next = tensors.load.tensors.len();
            tensors.reading.clear();
            tensors.ready.clear();
        };
        self.advance().inspect_err(|_| give_up(self)).transpose()
    }
}

impl FusedIterator for Tensors<'_> {}

impl std::fmt::Debug for Tensors<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Tensors({} of {} bytes yielded)", self.yielded, self.total)
    }
}
