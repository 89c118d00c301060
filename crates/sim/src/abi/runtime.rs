//! The functions of `libamdhip64` and `libcuda`.

use std::ffi::{CStr, c_char, c_void};
use std::mem;
use std::sync::Arc;

use super::{Body, Pointer, Reply, answer, call, functions, release};
use crate::Call::{self, *};
use crate::Vendor;
use crate::live::Object;
use crate::machine::Machine;
use crate::runtime::error::{self, Result};
use crate::runtime::{Direction, Kind};

/// HIP 7.1.0 and CUDA 13.0.
const HIP_VERSION: i32 = 70_100_000;
const CUDA_VERSION: i32 = 13_000;

impl Reply for i32 {
    fn serve(machine: &Arc<Machine>, call: Call, releases: Option<Object>, body: Body<'_>) -> Self {
        let mut driver = machine.lock();
        let typical = if matches!(call, Alloc | HostAlloc | HostRegister) {
            error::OUT_OF_MEMORY
        } else {
            error::UNKNOWN
        };
        let result = driver.admit(call, typical, releases).and_then(|()| {
            if call.needs_gpu() {
                driver.ensure_started()?;
            }
            if call.disturbs_capture() {
                driver.disturb_captures()?;
            }
            body(&mut driver)
        });
        result.inspect_err(|&code| driver.note_error(code)).err().unwrap_or(0)
    }
}

fn hip_error(code: i32) -> (&'static CStr, &'static CStr) {
    error::describe(Vendor::Amd, code).unwrap_or((c"hipErrorUnknown", c"unknown error"))
}

fn cuda_error(code: i32) -> Result<(&'static CStr, &'static CStr)> {
    error::describe(Vendor::Nvidia, code).ok_or(error::INVALID_VALUE)
}

functions! {
    hipInit | cuInit(flags: u32) -> i32 = call(Init, |d| d.init(flags));
    hipRuntimeGetVersion(out: Pointer<i32>) -> i32 = call(Version, |_| out.set(HIP_VERSION));
    cuDriverGetVersion(out: Pointer<i32>) -> i32 = call(Version, |_| out.set(CUDA_VERSION));
    hipGetDeviceCount | cuDeviceGetCount(out: Pointer<i32>) -> i32 =
        call(DeviceCount, |d| out.set(d.gpus.len() as i32));
    hipDeviceGet | cuDeviceGet(out: Pointer<i32>, device: i32) -> i32 =
        call(DeviceGet, |d| out.set(d.ordinal(device)? as i32));
    hipDeviceGetName | cuDeviceGetName(out: Pointer<u8>, capacity: i32, device: i32) -> i32 =
        call(DeviceName, |d| out.set_text(capacity, &format!("Simulated GPU {}", d.ordinal(device)?)));
    hipDeviceGetPCIBusId | cuDeviceGetPCIBusId(out: Pointer<u8>, capacity: i32, device: i32) -> i32 =
        call(DevicePciBusId, |d| out.set_text(capacity, &format!("ffff:{:02x}:00.0", d.ordinal(device)?)));
    hipDeviceTotalMem | cuDeviceTotalMem_v2(out: Pointer<usize>, device: i32) -> i32 =
        call(DeviceTotalMem, |d| d.ordinal(device).and_then(|_| out.set(d.config().memory)));

    hipGetDevice | cuCtxGetDevice(out: Pointer<i32>) -> i32 =
        call(GetDevice, |d| out.set(d.current().ok_or(error::INVALID_CONTEXT)? as i32));
    // Device 0 is every thread's default, so going back to it leaves a blank record.
    hipSetDevice(device: i32) -> i32 =
        call(SetDevice, |d| d.ordinal(device).map(|gpu| d.make_current((gpu != 0).then_some(gpu))));
    cuCtxGetCurrent(out: Pointer<usize>) -> i32 =
        call(GetDevice, |d| out.set(d.current().map_or(0, |gpu| d.gpus[gpu].context)));
    cuCtxSetCurrent(context: usize) -> i32 = call(SetDevice, |d| {
        let gpu = (context != 0).then(|| d.context_gpu(context)).transpose()?;
        d.make_current(gpu);
        Ok(())
    });
    cuDevicePrimaryCtxRetain(out: Pointer<usize>, device: i32) -> i32 =
        call(RetainContext, |d| out.set_with(|| d.retain_context(device)));
    cuDevicePrimaryCtxRelease_v2(device: i32) -> i32 = call(ReleaseContext, |d| d.release_context(device));
    cuCtxPushCurrent_v2(context: usize) -> i32 = call(PushContext, |d| d.push_context(context));
    cuCtxPopCurrent_v2(out: Pointer<usize>) -> i32 = call(PopContext, |d| out.set_if_wanted(d.pop_context()?));

    hipGetLastError() -> i32 = answer(LastError, |d| mem::take(&mut d.thread().last_error));
    hipPeekAtLastError() -> i32 = answer(LastError, |d| d.thread().last_error);
    hipGetErrorName(code: i32) -> *const c_char = answer(ErrorText, |_| hip_error(code).0.as_ptr());
    hipGetErrorString(code: i32) -> *const c_char = answer(ErrorText, |_| hip_error(code).1.as_ptr());
    cuGetErrorName(code: i32, out: Pointer<*const c_char>) -> i32 =
        call(ErrorText, |_| out.set(std::ptr::null()).and_then(|()| out.set(cuda_error(code)?.0.as_ptr())));
    cuGetErrorString(code: i32, out: Pointer<*const c_char>) -> i32 =
        call(ErrorText, |_| out.set(std::ptr::null()).and_then(|()| out.set(cuda_error(code)?.1.as_ptr())));

    hipMemGetInfo | cuMemGetInfo_v2(free: Pointer<usize>, total: Pointer<usize>) -> i32 = call(MemInfo, |d| {
        let gpu = d.use_current()?;
        free.set(d.config().memory - d.gpus[gpu].used)?;
        total.set(d.config().memory)
    });
    hipMalloc | cuMemAlloc_v2(out: Pointer<usize>, len: usize) -> i32 =
        call(Alloc, |d| out.set_with(|| d.use_current().and_then(|gpu| d.allocate(gpu, len))));
    hipFree | cuMemFree_v2(start: usize) -> i32 =
        release(Free, Object::Memory(start), |d| d.release_memory(start, Kind::Device));
    hipHostMalloc | cuMemHostAlloc(out: Pointer<usize>, len: usize, _flags: u32) -> i32 =
        call(HostAlloc, |d| out.set_with(|| d.allocate_host(len)));
    hipHostFree | cuMemFreeHost(start: usize) -> i32 =
        release(HostFree, Object::Memory(start), |d| d.release_memory(start, Kind::HostAllocated));
    hipHostRegister | cuMemHostRegister_v2(start: usize, len: usize, flags: u32) -> i32 =
        call(HostRegister, |d| d.register_host(start, len, flags));
    hipHostUnregister | cuMemHostUnregister(start: usize) -> i32 =
        release(HostUnregister, Object::Memory(start), |d| d.release_memory(start, Kind::HostRegistered));

    hipEventCreateWithFlags | cuEventCreate(out: Pointer<usize>, _flags: u32) -> i32 =
        call(EventCreate, |d| out.set_with(|| d.create_event()));
    hipEventRecord | cuEventRecord(event: usize, stream: usize) -> i32 =
        call(EventRecord, |d| d.record_event(event, stream));
    hipEventQuery | cuEventQuery(event: usize) -> i32 = call(EventQuery, |d| d.query_event(event));
    hipEventSynchronize | cuEventSynchronize(event: usize) -> i32 =
        call(EventSynchronize, |d| d.synchronize_event(event));
    hipEventDestroy | cuEventDestroy_v2(event: usize) -> i32 =
        release(EventDestroy, Object::Handle(event), |d| d.destroy_event(event));

    hipStreamCreateWithFlags | cuStreamCreate(out: Pointer<usize>, flags: u32) -> i32 =
        call(StreamCreate, |d| out.set_with(|| d.use_current().and_then(|gpu| d.create_stream(gpu, flags))));
    hipStreamQuery | cuStreamQuery(stream: usize) -> i32 = call(StreamQuery, |d| d.query_stream(stream));
    hipStreamSynchronize | cuStreamSynchronize(stream: usize) -> i32 =
        call(StreamSynchronize, |d| d.synchronize_stream(stream));
    hipStreamDestroy | cuStreamDestroy_v2(stream: usize) -> i32 =
        release(StreamDestroy, Object::Handle(stream), |d| d.destroy_stream(stream));
    hipStreamWaitEvent | cuStreamWaitEvent(stream: usize, event: usize, _flags: u32) -> i32 =
        call(StreamWaitEvent, |d| d.wait_for_event(stream, event));

    hipStreamIsCapturing | cuStreamIsCapturing(stream: usize, out: Pointer<i32>) -> i32 =
        call(StreamIsCapturing, |d| out.set(d.capture_status(stream)?));
    hipStreamBeginCapture | cuStreamBeginCapture_v2(stream: usize, mode: i32) -> i32 =
        call(BeginCapture, |d| d.begin_capture(stream, mode));
    hipStreamEndCapture | cuStreamEndCapture(stream: usize, graph: Pointer<usize>) -> i32 =
        call(EndCapture, |d| graph.set_if_wanted(0).and(d.end_capture(stream)));
    hipThreadExchangeStreamCaptureMode | cuThreadExchangeStreamCaptureMode(mode: Pointer<i32>) -> i32 =
        call(ExchangeCaptureMode, |d| mode.set(d.exchange_capture_mode(mode.get()?)?));

    hipMemcpyAsync(to: usize, from: usize, len: usize, kind: i32, stream: usize) -> i32 =
        call(Memcpy, |d| d.copy(to, from, len, Direction::from_hip(kind)?, stream));
    cuMemcpyAsync(to: usize, from: usize, len: usize, stream: usize) -> i32 =
        call(Memcpy, |d| d.copy(to, from, len, Direction::Inferred, stream));
    hipMemcpyHtoDAsync | cuMemcpyHtoDAsync_v2(to: usize, from: usize, len: usize, stream: usize) -> i32 =
        call(Memcpy, |d| d.copy(to, from, len, Direction::HostToDevice, stream));
    hipMemcpyDtoHAsync | cuMemcpyDtoHAsync_v2(to: usize, from: usize, len: usize, stream: usize) -> i32 =
        call(Memcpy, |d| d.copy(to, from, len, Direction::DeviceToHost, stream));
    hipMemcpyDtoDAsync | cuMemcpyDtoDAsync_v2(to: usize, from: usize, len: usize, stream: usize) -> i32 =
        call(Memcpy, |d| d.copy(to, from, len, Direction::DeviceToDevice, stream));
    hipMemsetAsync(to: usize, value: i32, len: usize, stream: usize) -> i32 =
        call(Memset, |d| d.fill(to, value as u8, len, stream));
    hipMemsetD8Async | cuMemsetD8Async(to: usize, byte: u8, len: usize, stream: usize) -> i32 =
        call(Memset, |d| d.fill(to, byte, len, stream));
    hipLaunchHostFunc | cuLaunchHostFunc(
        stream: usize, function: Option<extern "C" fn(*mut c_void)>, data: usize
    ) -> i32 = call(LaunchHostFunc, |d| d.launch_host_function(stream, function, data));
}
