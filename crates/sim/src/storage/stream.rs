//! Stream-ordered reads and writes.

use hipfile_sys::{
    STREAM_FIXED_BUF_OFFSET, STREAM_FIXED_FILE_OFFSET, STREAM_FIXED_FILE_SIZE, STREAM_FLAGS_MASK,
    code,
};

use super::{Failure, Operation, Request};
use crate::abi::Pointer;
use crate::live::Object;
use crate::machine::Driver;
use crate::runtime::error::{Result, ensure};
use crate::runtime::{Task, is_default_stream};
use crate::{HipFile, Rule};

/// The caller's four variables, which are used again when the stream gets there.
pub(crate) struct Slots {
    pub size: Pointer<usize>,
    pub file_offset: Pointer<i64>,
    pub buffer_offset: Pointer<i64>,
    pub result: Pointer<isize>,
}

impl Slots {
    /// Takes from the slots what `fixed` does not keep as it is in `request`.
    fn update(&self, mut request: Request, fixed: u32) -> Result<Request> {
        if fixed & STREAM_FIXED_FILE_SIZE == 0 {
            request.size = self.size.get()?;
        }
        if fixed & STREAM_FIXED_FILE_OFFSET == 0 {
            request.file_offset = self.file_offset.get()?;
        }
        if fixed & STREAM_FIXED_BUF_OFFSET == 0 {
            request.buffer_offset = self.buffer_offset.get()?;
        }
        Ok(request)
    }
}

impl Driver<'_> {
    pub(crate) fn register_stream(&mut self, handle: usize, flags: u32) -> Result {
        let id = self.stream(handle)?;
        ensure(
            flags & !STREAM_FLAGS_MASK == 0 && !self.storage.streams.contains_key(&id),
            code::INVALID_VALUE,
        )?;
        self.storage.streams.insert(id, flags);
        Ok(())
    }

    pub(crate) fn deregister_stream(&mut self, handle: usize) -> Result {
        let id = self.stream(handle)?;
        self.storage.streams.remove(&id).ok_or(code::INVALID_VALUE)?;
        if self.config().is_hipfile(HipFile::V0_7) { self.synchronize_stream(id) } else { Ok(()) }
    }

    /// For a stream that is going away.
    pub(crate) fn check_stream_deregistered(&mut self, id: usize) {
        if self.storage.streams.remove(&id).is_some()
            && !self.excused.contains(&Object::StreamRegistration(id))
        {
            self.violate(
                Rule::StillRegistered,
                format_args!("stream {id:#x} was destroyed before it was deregistered"),
            );
        }
    }

    pub(crate) fn transfer_on_stream(
        &mut self,
        operation: Operation,
        file: usize,
        base: usize,
        slots: Slots,
        handle: usize,
    ) -> Result {
        ensure(!self.config().is_hipfile(HipFile::V0_4), code::ASYNC_NOT_SUPPORTED)?;
        ensure(!slots.result.is_null(), code::INVALID_VALUE)?;
        let blank = Request { operation, file, base, size: 0, file_offset: 0, buffer_offset: 0 };
        let submitted = slots.update(blank, 0).map_err(|_| code::INVALID_VALUE)?;
        let held = self.prepare(submitted).map_err(Failure::code)?;
        let id = self.stream_for_work(handle)?;
        match held.memory.gpu {
            Some(gpu) => ensure(gpu == self.streams[&id].gpu, code::INVALID_VALUE)?,
            None => ensure(!self.config().is_amd(), code::ASYNC_NOT_SUPPORTED)?,
        }
        let fixed = self.storage.streams.get(&id).copied().unwrap_or(0);

        // It declares no access here, because its range is known only when it runs.
        let task = Task::new(Vec::new(), move |driver| {
            let result = driver.run_late(slots.update(submitted, fixed), submitted.size);
            drop(held);
            _ = slots.result.set(match result {
                Ok(bytes) => bytes as isize,
                Err(Failure::Code(code)) => -code as isize,
                // The errno stays behind on the library's thread.
                Err(Failure::Errno(_)) => -1,
            });
        });
        let mark = self.enqueue(id, task)?;
        if is_default_stream(handle) {
            self.wait_for_marks(mark.as_slice());
        }
        Ok(())
    }

    fn run_late(
        &mut self,
        request: Result<Request>,
        max_size: usize,
    ) -> std::result::Result<usize, Failure> {
        let request = request?;
        ensure(request.size <= max_size, code::INVALID_VALUE)?;
        let transfer = self.prepare(request)?;
        self.run_queued(&transfer, true)
    }
}
