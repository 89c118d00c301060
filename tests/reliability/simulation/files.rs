//! The operations that read and write files.

use std::fs;
use std::io::{Seek, SeekFrom};
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::FileExt;

use gpu_lease::{Batch, File, Lease, Report, Result, Strided, Transfer};
use tempfile::{NamedTempFile, TempPath};

use super::actor::{Actor, Held, Holder};
use super::is_cancelled;
use super::world::FILE_LEN;
use crate::support::{PAGE, block_on, eventually, gather, pattern};

/// A transfer in the background.
pub enum Flight {
    /// With the offset that it reads from.
    Read(Transfer<Lease, Result<Report>>, u64),
    Write(Transfer<Held, Result<Report>>, TempPath),
    /// A write whose handle was dropped, and which has to end all the same.
    Abandoned(Vec<u8>, TempPath),
}

/// One item of a batch, which starts at byte `at` of its buffer.
struct Item {
    runs: Strided,
    buffer: usize,
    at: usize,
}

impl Item {
    fn in_memory(&self) -> Range<usize> {
        self.at..self.at + self.runs.len * self.runs.count
    }
}

impl<'a> Actor<'a> {
    fn source(&mut self) -> &'a File {
        self.rng.choice(&self.world.sources).unwrap()
    }

    fn open_target(&self) -> Result<File> {
        self.world.options.clone().write(true).open(&self.target)
    }

    fn new_path(&self) -> TempPath {
        NamedTempFile::new_in(self.world.rig.scratch.root()).unwrap().into_temp_path()
    }

    pub fn read(&mut self) -> Result<()> {
        self.change_lease(|actor, held| {
            let range = actor.range(held.bytes.len());
            let mut part = held.as_mut().slice_mut(range.clone())?;
            let (mut file, offset) = (actor.source().clone(), actor.offset_for(&part));
            let report = match actor.rng.u8(..4) {
                0 => {
                    let (_, stream) = actor.stream_for(&[&part]).unwrap();
                    let report = file.read_into_on(&mut part, offset, stream)?;
                    stream.synchronize().map(|()| report)
                }
                1 => {
                    file.seek(SeekFrom::Start(offset)).unwrap();
                    file.read_into(&mut part)
                }
                _ => file.read_into_at(&mut part, offset),
            }?;
            assert_eq!(report.bytes(), range.len() as u64);
            held.bytes[range.clone()].copy_from_slice(&pattern(offset, range.len()));
            // Sub-ranges share their lease's record of work, so all of it has been waited for.
            actor.world.assert_shows(held.as_ref(), &held.bytes);
            Ok(())
        })
    }

    /// Items that overlap neither in memory nor in the file, in any order.
    fn items(&mut self, buffers: &[Held]) -> Vec<Item> {
        let (mut items, mut offset) = (Vec::new(), self.rng.u64(..FILE_LEN as u64 / 2));
        for (buffer, held) in buffers.iter().enumerate() {
            let mut at = 0;
            for _ in 0..self.rng.u8(1..6) {
                let count = if self.one_in(3) { self.rng.usize(..40) } else { 1 };
                let len = self.size().min((held.bytes.len() - at) / count.max(1));
                let stride = (len + self.rng.choice([0, 3, PAGE, 2 * PAGE]).unwrap()) as u64;
                let end = offset + stride * count as u64;
                if end <= FILE_LEN as u64 {
                    items.push(Item { runs: Strided { offset, len, stride, count }, buffer, at });
                    (offset, at) =
                        (end, held.bytes.len().min(at + len * count + self.rng.usize(..2)));
                }
            }
        }
        self.rng.shuffle(&mut items);
        items
    }

    pub fn read_batch(&mut self) -> Result<()> {
        let mut buffers: Vec<_> = (0..3).filter_map(|_| self.take_lease()).collect();
        let (items, mut batch) = (self.items(&buffers), Batch::new());
        for item in &items {
            batch.push(self.source(), item.runs, item.buffer, item.at);
            buffers[item.buffer].bytes[item.in_memory()].copy_from_slice(&gather(item.runs));
        }
        if self.one_in(4) {
            batch.after(&self.rng.choice(&self.world.streams).unwrap().record()?);
        }
        let cancels = self.one_in(8);
        let progress = |_| if cancels { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        let outcome = batch.read_with(&mut buffers, progress);
        for (item, _) in items.iter().zip(outcome.results()).filter(|(_, result)| result.is_ok()) {
            let (held, range) = (&buffers[item.buffer], item.in_memory());
            self.world.assert_shows(&held.as_ref().slice(range.clone())?, &held.bytes[range]);
        }
        match outcome.into_result() {
            Err(error) if cancels && is_cancelled(&error) => Ok(()),
            result => result.map(|_| self.held.append(&mut buffers)),
        }
    }

    pub fn write(&mut self) -> Result<()> {
        let held = self.take_any();
        let range = self.range(held.bytes.len());
        let part = held.as_ref().slice(range.clone())?;
        let offset = self.offset_for(&part);
        let result = self.open_target()?.write_from_at(&part, offset);
        self.check_target(&[(offset as usize, &held.bytes[range], result.is_ok())]);
        result.map(|_| self.held.push(held))
    }

    pub fn write_batch(&mut self) -> Result<()> {
        let mut buffers = vec![self.take_any(), self.take_any()];
        let (items, file, mut batch) = (self.items(&buffers), self.open_target()?, Batch::new());
        for item in &items {
            batch.push(&file, item.runs, item.buffer, item.at);
        }
        let outcome;
        (buffers, outcome) = if self.rng.bool() {
            batch.write_async(buffers).wait()
        } else {
            let outcome = batch.write(&buffers);
            (buffers, outcome)
        };
        let mut writes = Vec::new();
        for (item, result) in items.iter().zip(outcome.results()) {
            let Strided { offset, len, stride, .. } = item.runs;
            let runs = buffers[item.buffer].bytes[item.in_memory()].chunks(len.max(1));
            let offsets = (0..).map(|index| (offset + index * stride) as usize);
            writes.extend(offsets.zip(runs).map(|(offset, run)| (offset, run, result.is_ok())));
        }
        self.check_target(&writes);
        outcome.into_result().map(|_| self.held.append(&mut buffers))
    }

    /// Checks writes, each with its offset and whether it succeeded, and the pages around them.
    /// Then it puts the pattern back.
    fn check_target(&self, writes: &[(usize, &[u8], bool)]) {
        let Some(first) = writes.iter().map(|&(offset, ..)| offset).min() else { return };
        let last = writes.iter().map(|(offset, bytes, _)| offset + bytes.len()).max().unwrap();
        let (start, end) = (first.saturating_sub(PAGE), FILE_LEN.min(last + PAGE));
        let file = fs::File::options().read(true).write(true).open(&self.target).unwrap();
        let (original, mut actual) = (pattern(start as u64, end - start), vec![0; end - start]);
        file.read_exact_at(&mut actual, start as u64).unwrap();
        let mut expected = original.clone();
        for &(offset, bytes, succeeded) in writes {
            let range = offset - start..offset - start + bytes.len();
            expected[range.clone()].copy_from_slice(if succeeded { bytes } else { &actual[range] });
        }
        self.world.compare(&actual, &expected);
        assert_eq!(file.metadata().unwrap().len(), FILE_LEN as u64);
        file.write_all_at(&original, start as u64).unwrap();
    }

    pub fn start_transfer(&mut self) -> Result<()> {
        let flight = match self.take_any() {
            Held { holder: Holder::Lease(lease), .. } if self.rng.bool() => {
                let offset = self.offset_for(&lease);
                Flight::Read(self.source().read_async(lease, offset), offset)
            }
            held => {
                let (path, bytes) = (self.new_path(), held.bytes.clone());
                let transfer =
                    self.world.options.clone().write(true).open(&path)?.write_async(held, 0);
                if self.one_in(4) {
                    Flight::Abandoned(bytes, path)
                } else {
                    Flight::Write(transfer, path)
                }
            }
        };
        if !(matches!(flight, Flight::Read(..)) && self.one_in(4)) {
            self.flights.push(flight);
        }
        Ok(())
    }

    pub fn end_transfer(&mut self) -> Result<()> {
        self.rng.shuffle(&mut self.flights);
        match self.flights.pop() {
            Some(Flight::Read(transfer, offset)) => {
                let cancels = self.one_in(3);
                if cancels {
                    transfer.cancel();
                }
                let (lease, result) = block_on(transfer);
                if cancels && result.as_ref().is_err_and(is_cancelled) {
                    return Ok(());
                }
                let bytes = result.map(|_| pattern(offset, lease.len()))?;
                self.world.assert_shows(&lease, &bytes);
                self.held.push(Held::new(lease, bytes));
            }
            Some(Flight::Write(transfer, path)) => {
                let (held, result) = transfer.wait();
                result.map(|_| self.world.compare(&fs::read(path).unwrap(), &held.bytes))?;
                self.held.push(held);
            }
            Some(Flight::Abandoned(bytes, path)) if !self.world.is_faulty() => {
                eventually("an abandoned write ends", || fs::read(&path).unwrap() == bytes);
            }
            Some(Flight::Abandoned(..)) | None => {}
        }
        Ok(())
    }

    pub fn save(&mut self) -> Result<()> {
        let (path, held) = (self.new_path(), self.take_any());
        let mut file = self.world.options.create_atomic(&path)?;
        file.append_bytes(b"head")?;
        file.append(held.as_ref())?;
        let expected = if self.rng.bool() {
            file.commit().map(|()| [b"head", &held.bytes[..]].concat())?
        } else {
            Vec::new()
        };
        self.world.compare(&fs::read(&path).unwrap(), &expected);
        self.held.push(held);
        Ok(())
    }
}
