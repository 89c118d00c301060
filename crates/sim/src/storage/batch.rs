//! Batches of reads and writes, run by a few threads with no stream ordering.

use std::collections::VecDeque;
use std::time::Duration;

use hipfile_sys::{
    BATCH_MODE, IoEvent, IoParams, MAX_BATCH_SIZE, OPCODE_READ, OPCODE_WRITE, STATUS_CANCELED,
    STATUS_COMPLETE, STATUS_FAILED, code,
};

use super::transfer::Transfer;
use super::{Failure, Operation, Request};
use crate::machine::{Driver, State, unique_id};
use crate::runtime::error::{Result, ensure};
use crate::{HipFile, Rule};

const THREADS: usize = 4;

#[derive(Default)]
pub(crate) struct Batch {
    /// Places for new operations. One comes back when its completion is collected.
    room: usize,
    threads: usize,
    waiting: VecDeque<Entry>,
    /// With status and result. They keep their file and buffer in use.
    ended: Vec<(Entry, i32, isize)>,
}

struct Entry {
    cookie: usize,
    transfer: Transfer,
}

impl Driver<'_> {
    fn batch(&mut self, id: usize) -> Result<&mut Batch> {
        if !self.storage.batches.contains_key(&id) {
            self.violate(Rule::DeadHandle, format_args!("{id:#x} is no live batch"));
        }
        self.storage.batches.get_mut(&id).ok_or(code::INVALID_VALUE)
    }

    fn ensure_batches_work(&self) -> Result {
        ensure(!self.config().is_hipfile(HipFile::V0_4), code::INTERNAL_ERROR)
    }

    pub(crate) fn set_up_batch(&mut self, capacity: u32) -> Result<usize> {
        ensure((1..=MAX_BATCH_SIZE).contains(&capacity), code::INVALID_VALUE)?;
        let id = unique_id();
        self.storage.batches.insert(id, Batch { room: capacity as usize, ..Batch::default() });
        Ok(id)
    }

    pub(crate) fn submit_batch(&mut self, id: usize, params: &[IoParams]) -> Result {
        ensure(!params.is_empty(), code::INVALID_VALUE)?;
        ensure(params.len() <= self.batch(id)?.room, code::BATCH_FULL)?;
        if self.ensure_batches_work().is_err() {
            self.violate(Rule::Undefined, "hipFile 0.4 accepts a batch, but never runs it");
            return Ok(());
        }
        let entries =
            params.iter().map(|params| self.batch_entry(params)).collect::<Result<Vec<_>>>()?;
        let batch = self.batch(id)?;
        batch.room -= entries.len();
        batch.waiting.extend(entries);
        let new_threads = params.len().min(THREADS - batch.threads);
        batch.threads += new_threads;
        for _ in 0..new_threads {
            self.spawn("sim-batch", move |driver| _ = driver.serve_batch(id));
        }
        Ok(())
    }

    fn batch_entry(&mut self, params: &IoParams) -> Result<Entry> {
        let operation = match (params.mode, params.opcode) {
            (BATCH_MODE, OPCODE_READ) => Operation::Read,
            (BATCH_MODE, OPCODE_WRITE) => Operation::Write,
            _ => return Err(code::INVALID_VALUE),
        };
        let &IoParams { size, file_offset, buffer_offset, .. } = params;
        let (file, base) = (params.handle as usize, params.base as usize);
        let transfer =
            self.prepare(Request { operation, file, base, size, file_offset, buffer_offset });
        Ok(Entry { cookie: params.cookie as usize, transfer: transfer.map_err(Failure::code)? })
    }

    fn serve_batch(&mut self, id: usize) -> Result {
        while let Some(entry) = self.batch(id)?.waiting.pop_front() {
            let (status, result) = match self.run_queued(&entry.transfer, false) {
                Ok(bytes) => (STATUS_COMPLETE, bytes as isize),
                Err(Failure::Code(error) | Failure::Errno(error)) => {
                    (STATUS_FAILED, -error as isize)
                }
            };
            self.batch(id)?.ended.push((entry, status, result));
            self.notify();
        }
        self.batch(id)?.threads -= 1;
        self.notify();
        Ok(())
    }

    /// Hands out the latest completions first, so that a caller who assumes an order finds out.
    pub(crate) fn collect_batch(
        &mut self,
        id: usize,
        min: u32,
        max: u32,
        timeout: Duration,
    ) -> Result<Vec<IoEvent>> {
        self.ensure_batches_work()?;
        ensure(max >= min.max(1), code::INVALID_VALUE)?;
        self.wait_for(timeout, |state| {
            state.batch_is(id, |batch| batch.ended.len() >= min as usize || batch.threads == 0)
        });
        let batch = self.batch(id)?;
        let ended = batch.ended.split_off(batch.ended.len().saturating_sub(max as usize));
        batch.room += ended.len();
        Ok(ended
            .into_iter()
            .rev()
            .map(|(entry, status, ret)| IoEvent { cookie: entry.cookie as _, status, ret })
            .collect())
    }

    pub(crate) fn cancel_batch(&mut self, id: usize) -> Result {
        self.ensure_batches_work()?;
        self.stop_batch(id)
    }

    pub(crate) fn destroy_batch(&mut self, id: usize) -> Result {
        self.stop_batch(id)?;
        self.storage.batches.remove(&id);
        Ok(())
    }

    /// Cancels what has not started, and waits for the rest.
    fn stop_batch(&mut self, id: usize) -> Result {
        let batch = self.batch(id)?;
        batch.ended.extend(batch.waiting.drain(..).map(|entry| (entry, STATUS_CANCELED, 0)));
        self.wait_until(|state| state.batch_is(id, |batch| batch.threads == 0));
        Ok(())
    }
}

impl State {
    /// True also for a batch that has gone, so that a wait for it ends.
    fn batch_is(&self, id: usize, condition: impl Fn(&Batch) -> bool) -> bool {
        self.storage.batches.get(&id).is_none_or(condition)
    }
}
