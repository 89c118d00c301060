//! The functions of `libhipfile` and `libcufile`.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hipfile_sys::{
    CuDriverProps, Descriptor, HipStatsLevel1, HipStatsLevel2, HipStatsLevel3, IoEvent, IoParams,
    Status, Timespec, code,
};

use super::{Body, Pointer, Reply, answer, call, functions, release};
use crate::Call::{self, *};
use crate::live::Object;
use crate::machine::Machine;
use crate::runtime::error::{self, ensure};
use crate::storage::{Limit, Operation, Request, Slots};
use crate::{HipFile, Vendor};

/// cuFile 1.20.
const CUFILE_VERSION: i32 = 1200;

impl Reply for Status {
    fn serve(machine: &Arc<Machine>, call: Call, releases: Option<Object>, body: Body<'_>) -> Self {
        let mut driver = machine.lock();
        // A bad pointer argument fails with the runtime's code, for which the library has its own.
        let own_code = |code| if code == error::INVALID_VALUE { code::INVALID_VALUE } else { code };
        match driver
            .admit(call, code::INTERNAL_ERROR, releases)
            .and_then(|()| body(&mut driver).map_err(own_code))
        {
            Ok(()) => Status::OK,
            Err(code) if code > code::BASE => Status::new(code),
            Err(driver_err) => {
                driver.note_error(driver_err);
                Status { err: code::GPU_DRIVER_ERROR, driver_err }
            }
        }
    }
}

/// For the functions that have no way to report a failure.
impl Reply for () {
    fn serve(machine: &Arc<Machine>, call: Call, releases: Option<Object>, body: Body<'_>) {
        _ = Status::serve(machine, call, releases, body);
    }
}

fn transfer(machine: &Arc<Machine>, request: Request) -> isize {
    // SAFETY: this only finds the thread's errno.
    let errno = unsafe { libc::__errno_location() };
    // Waiting for a lock can change errno, which a caller must be able to find as it left it.
    // SAFETY: the location lasts as long as the thread.
    let before = unsafe { *errno };
    let (result, new) = machine.lock().transfer_now(request);
    // SAFETY: as above.
    unsafe { *errno = new.unwrap_or(before) };
    result
}

fn error_text(code: i32) -> *const c_char {
    static TEXTS: LazyLock<BTreeMap<i32, CString>> = LazyLock::new(|| {
        let text =
            |code| Some((code, CString::new(hipfile_sys::describe(Vendor::Amd, code)?.1).ok()?));
        (code::SUCCESS..=code::hip::IO_MAX_ERROR).filter_map(text).collect()
    });
    TEXTS.get(&code).map_or(c"unknown error".as_ptr(), |text| text.as_ptr())
}

fn duration(timeout: &Pointer<Timespec>) -> Duration {
    timeout.get().map_or(Duration::MAX, |time| {
        Duration::from_secs(time.tv_sec.max(0) as u64)
            + Duration::from_nanos(time.tv_nsec.max(0) as u64)
    })
}

functions! {
    hipFileDriverOpen | cuFileDriverOpen() -> Status = call(DriverOpen, |d| d.open_storage());
    hipFileDriverClose | cuFileDriverClose | cuFileDriverClose_v2() -> Status =
        call(DriverClose, |d| d.close_storage());
    hipFileUseCount | cuFileUseCount() -> i64 = answer(UseCount, |d| d.storage.use_count);
    hipFileGetOpErrorString(code: i32) -> *const c_char = answer(ErrorText, |_| error_text(code));
    cuFileGetVersion(out: Pointer<i32>) -> Status = call(FileVersion, |_| out.set(CUFILE_VERSION));
    hipFileGetVersion(major: Pointer<u32>, minor: Pointer<u32>, patch: Pointer<u32>) -> Status = call(FileVersion, |d| {
        major.set_if_wanted(0)?;
        minor.set_if_wanted(if d.config().hipfile == HipFile::V0_4 { 4 } else { 7 })?;
        patch.set_if_wanted(0)
    });

    hipFileHandleRegister | cuFileHandleRegister(out: Pointer<usize>, descriptor: Pointer<Descriptor>) -> Status =
        call(HandleRegister, |d| out.set_with(|| d.register_file(descriptor.get()?)));
    hipFileHandleDeregister | cuFileHandleDeregister(file: usize) -> () =
        release(HandleDeregister, Object::Handle(file), |d| d.deregister_file(file));
    hipFileBufRegister | cuFileBufRegister(base: usize, len: usize, _flags: i32) -> Status =
        call(BufRegister, |d| d.register_buffer(base, len));
    hipFileBufDeregister | cuFileBufDeregister(base: usize) -> Status =
        release(BufDeregister, Object::Buffer(base), |d| d.deregister_buffer(base));

    hipFileRead | cuFileRead(file: usize, base: usize, size: usize, file_offset: i64, buffer_offset: i64) -> isize =
        transfer(Request { operation: Operation::Read, file, base, size, file_offset, buffer_offset });
    hipFileWrite | cuFileWrite(file: usize, base: usize, size: usize, file_offset: i64, buffer_offset: i64) -> isize =
        transfer(Request { operation: Operation::Write, file, base, size, file_offset, buffer_offset });

    hipFileReadAsync | cuFileReadAsync(
        file: usize, base: usize, size: Pointer<usize>, file_offset: Pointer<i64>, buffer_offset: Pointer<i64>,
        result: Pointer<isize>, stream: usize
    ) -> Status = call(ReadAsync, |d| {
        d.transfer_on_stream(Operation::Read, file, base, Slots { size, file_offset, buffer_offset, result }, stream)
    });
    hipFileWriteAsync | cuFileWriteAsync(
        file: usize, base: usize, size: Pointer<usize>, file_offset: Pointer<i64>, buffer_offset: Pointer<i64>,
        result: Pointer<isize>, stream: usize
    ) -> Status = call(WriteAsync, |d| {
        d.transfer_on_stream(Operation::Write, file, base, Slots { size, file_offset, buffer_offset, result }, stream)
    });
    hipFileStreamRegister | cuFileStreamRegister(stream: usize, flags: u32) -> Status =
        call(StreamRegister, |d| d.register_stream(stream, flags));
    hipFileStreamDeregister | cuFileStreamDeregister(stream: usize) -> Status =
        release(StreamDeregister, Object::StreamRegistration(stream), |d| d.deregister_stream(stream));

    hipFileBatchIOSetUp | cuFileBatchIOSetUp(out: Pointer<usize>, capacity: u32) -> Status =
        call(BatchSetUp, |d| out.set_with(|| d.set_up_batch(capacity)));
    hipFileBatchIOSubmit | cuFileBatchIOSubmit(
        batch: usize, count: u32, params: Pointer<IoParams>, _flags: u32
    ) -> Status = call(BatchSubmit, |d| d.submit_batch(batch, params.slice(count as usize)?));
    hipFileBatchIOGetStatus | cuFileBatchIOGetStatus(
        batch: usize, min: u32, count: Pointer<u32>, events: Pointer<IoEvent>, timeout: Pointer<Timespec>
    ) -> Status = call(BatchGetStatus, |d| {
        ensure(!events.is_null(), code::INVALID_VALUE)?;
        let ended = d.collect_batch(batch, min, count.get()?, duration(&timeout))?;
        events.set_all(&ended)?;
        count.set(ended.len() as u32)
    });
    hipFileBatchIOCancel | cuFileBatchIOCancel(batch: usize) -> Status = call(BatchCancel, |d| d.cancel_batch(batch));
    hipFileBatchIODestroy | cuFileBatchIODestroy(batch: usize) -> () =
        release(BatchDestroy, Object::Handle(batch), |d| d.destroy_batch(batch));

    hipFileDriverGetProperties | cuFileDriverGetProperties(out: Pointer<CuDriverProps>) -> Status =
        call(FileProperties, |d| out.set(d.properties()?));
    hipFileDriverSetPollMode | cuFileDriverSetPollMode(poll: bool, kib: usize) -> Status =
        call(FileSetting, |d| d.set_limit(Limit::Poll(poll), kib));
    hipFileDriverSetMaxDirectIOSize | cuFileDriverSetMaxDirectIOSize(kib: usize) -> Status =
        call(FileSetting, |d| d.set_limit(Limit::DirectIo, kib));
    hipFileDriverSetMaxCacheSize | cuFileDriverSetMaxCacheSize(kib: usize) -> Status =
        call(FileSetting, |d| d.set_limit(Limit::Cache, kib));
    hipFileDriverSetMaxPinnedMemSize | cuFileDriverSetMaxPinnedMemSize(kib: usize) -> Status =
        call(FileSetting, |d| d.set_limit(Limit::Pinned, kib));
    hipFileGetParameterSizeT | cuFileGetParameterSizeT(number: i32, out: Pointer<usize>) -> Status =
        call(FileSetting, |d| out.set(*d.settings()?.sizes.entry(number).or_default()));
    hipFileGetParameterBool | cuFileGetParameterBool(number: i32, out: Pointer<bool>) -> Status =
        call(FileSetting, |d| out.set(*d.settings()?.bools.entry(number).or_default()));
    hipFileGetParameterString | cuFileGetParameterString(number: i32, out: Pointer<u8>, capacity: i32) -> Status =
        call(FileSetting, |d| out.set_text(capacity, d.settings()?.texts.entry(number).or_default()));
    hipFileSetParameterSizeT | cuFileSetParameterSizeT(number: i32, value: usize) -> Status =
        call(FileSetting, |d| d.settings_to_change().map(|settings| _ = settings.sizes.insert(number, value)));
    hipFileSetParameterBool | cuFileSetParameterBool(number: i32, value: bool) -> Status =
        call(FileSetting, |d| d.settings_to_change().map(|settings| _ = settings.bools.insert(number, value)));
    hipFileSetParameterString | cuFileSetParameterString(number: i32, value: Pointer<u8>) -> Status =
        call(FileSetting, |d| {
            d.settings_to_change()?.texts.insert(number, value.text()?);
            Ok(())
        });

    hipFileGetStatsL1 | cuFileGetStatsL1(out: Pointer<HipStatsLevel1>) -> Status =
        call(FileStats, |d| d.stats().and_then(|_| out.set([0; _])));
    hipFileGetStatsL2 | cuFileGetStatsL2(out: Pointer<HipStatsLevel2>) -> Status =
        call(FileStats, |d| out.set(d.stats()?.detailed));
    hipFileGetStatsL3 | cuFileGetStatsL3(out: Pointer<HipStatsLevel3>) -> Status =
        call(FileStats, |d| out.set(d.stats()?));
}
