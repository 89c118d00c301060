//! A simulated machine, with the files and buffers that the tests put on it.

use std::iter::once_with;
use std::sync::Arc;

use gpu_lease::alloc::{Allocator, Region, SystemAllocator};
use gpu_lease::device::Vendor;
use gpu_lease::error::{Cause, TransferError};
use gpu_lease::register::{Buffer, RegisteredFile, RegisteredStream};
use gpu_lease::{Device, Error, Memory, Result, Stream};
use gpu_lease_sim::{HipFile, Sim};
use tempfile::NamedTempFile;

use crate::support::{GUARD, PAGE, pattern, start_runtime};

pub struct Machine {
    /// The second GPU, so that a call on the default one is a violation.
    pub device: Device,
    pub queue: Stream,
    pub sim: Sim,
}

impl Machine {
    pub fn on(sim: Sim) -> Self {
        let device = start_runtime(&sim).unwrap().device(1).unwrap();
        Self { queue: Stream::new(&device).unwrap(), device, sim }
    }

    pub fn hipfile(release: HipFile) -> Self {
        Self::on(Sim::builder(Vendor::Amd).hipfile(release).build())
    }

    pub fn cufile() -> Self {
        Self::on(Sim::new(Vendor::Nvidia))
    }

    /// Those whose stream and batch calls work, one at a time.
    pub fn recent() -> impl Iterator<Item = Self> {
        once_with(|| Self::hipfile(HipFile::V0_7)).chain(once_with(Self::cufile))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        Self::recent().chain(once_with(|| Self::hipfile(HipFile::V0_4)))
    }

    pub fn region(&self, memory: Memory, len: usize) -> Region {
        SystemAllocator::new(&self.device, memory).allocate(len).unwrap()
    }

    pub fn buffer(&self, len: usize) -> Buffer {
        let region = self.region(Memory::Device, len);
        self.sim.write(region.as_ptr(), &vec![GUARD; len]);
        Buffer::register(region, 0).unwrap()
    }

    pub fn buffer_on_other_gpu(&self) -> Buffer {
        let other = self.device.runtime().unwrap().device(0).unwrap();
        Buffer::unregistered(SystemAllocator::new(&other, Memory::Device).allocate(PAGE).unwrap())
    }

    pub fn bytes(&self, buffer: &Buffer) -> Vec<u8> {
        self.sim.read(buffer.region().as_ptr(), buffer.region().len())
    }

    /// A file of [`pattern`] bytes.
    pub fn file(&self, len: usize) -> (Arc<RegisteredFile>, NamedTempFile) {
        let on_disk = NamedTempFile::new().unwrap();
        std::fs::write(&on_disk, pattern(0, len)).unwrap();
        (Arc::new(RegisteredFile::new(&self.device, on_disk.reopen().unwrap()).unwrap()), on_disk)
    }

    pub fn stream(&self, flags: u32) -> RegisteredStream {
        RegisteredStream::new(&Stream::new(&self.device).unwrap(), flags).unwrap()
    }

    pub fn paused_stream(&self, flags: u32) -> RegisteredStream {
        let stream = self.stream(flags);
        self.sim.pause(stream.stream().as_raw());
        stream
    }
}

#[track_caller]
pub fn transfer_error(result: &Result<usize>) -> &TransferError {
    match result {
        Err(Error::Transfer(error)) => error,
        other => panic!("{other:?} is not a failed transfer"),
    }
}

/// The vendor's code or the errno behind an error.
pub fn code_of(error: &Error) -> Option<i32> {
    match error {
        Error::Driver { code, .. } => Some(*code),
        Error::Transfer(transfer) if let Cause::Other(cause) = &transfer.cause => code_of(cause),
        other => other.raw_os_error(),
    }
}

pub fn codes(results: &[Result<usize>]) -> Vec<Option<i32>> {
    results.iter().map(|result| result.as_ref().err().and_then(code_of)).collect()
}
