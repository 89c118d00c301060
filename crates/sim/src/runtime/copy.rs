//! Copies, fills and host functions: the work that streams run.

use std::ffi::c_void;

use super::Task;
use super::error::{self, Result, ensure};
use crate::machine::Driver;

/// Which sides of a copy the caller says are device memory.
#[derive(Clone, Copy)]
pub(crate) enum Direction {
    HostToHost,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    Inferred,
}

impl Direction {
    pub fn from_hip(kind: i32) -> Result<Self> {
        let kinds = [
            Self::HostToHost,
            Self::HostToDevice,
            Self::DeviceToHost,
            Self::DeviceToDevice,
            Self::Inferred,
        ];
        kinds.get(kind as usize).copied().ok_or(error::INVALID_VALUE)
    }

    fn allows(self, from_device: bool, to_device: bool) -> bool {
        match self {
            Self::HostToHost => !from_device && !to_device,
            Self::HostToDevice => !from_device && to_device,
            Self::DeviceToHost => from_device && !to_device,
            Self::DeviceToDevice => from_device && to_device,
            Self::Inferred => true,
        }
    }
}

impl Driver<'_> {
    pub(crate) fn copy(
        &mut self,
        to: usize,
        from: usize,
        len: usize,
        direction: Direction,
        stream: usize,
    ) -> Result {
        let stream = self.stream_for_work(stream)?;
        if len == 0 {
            return Ok(());
        }
        let (to, mut from) = (self.transfer_span(to, len)?, self.transfer_span(from, len)?);
        ensure(direction.allows(from.gpu.is_some(), to.gpu.is_some()), error::INVALID_VALUE)?;
        if from.pageable && to.gpu.is_some() && !self.config().is_amd() {
            // CUDA stages a pageable source and returns before the device has it. HIP waits.
            from = self.unlocked(|| from.snapshot())?;
        }
        let blocks = from.pageable || to.pageable;
        let accesses = vec![from.access("a copy", false), to.access("a copy", true)];
        let mark = self.enqueue(
            stream,
            Task::new(accesses, move |driver| driver.unlocked(|| to.copy_from(&from))),
        )?;
        if blocks {
            self.wait_for_marks(mark.as_slice());
        }
        Ok(())
    }

    pub(crate) fn fill(&mut self, to: usize, byte: u8, len: usize, stream: usize) -> Result {
        let stream = self.stream_for_work(stream)?;
        if len == 0 {
            return Ok(());
        }
        let to = self.transfer_span(to, len)?;
        ensure(!to.pageable, error::INVALID_VALUE)?;
        let task = Task::new(vec![to.access("a fill", true)], move |driver| {
            // SAFETY: a span's pointer is valid for its length.
            driver.unlocked(|| unsafe { to.as_ptr().write_bytes(byte, len) });
        });
        self.enqueue(stream, task).map(drop)
    }

    pub(crate) fn launch_host_function(
        &mut self,
        stream: usize,
        function: Option<extern "C" fn(*mut c_void)>,
        argument: usize,
    ) -> Result {
        let stream = self.stream_for_work(stream)?;
        let function = function.ok_or(error::INVALID_VALUE)?;
        let task = Task::new(Vec::new(), move |driver| {
            driver.thread().in_host_function = true;
            driver.unlocked(|| function(argument as *mut c_void));
            driver.thread().in_host_function = false;
        });
        self.enqueue(stream, task).map(drop)
    }
}
