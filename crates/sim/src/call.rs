//! Vendor-neutral names for the C functions.

/// A kind of call, to count or to inject a [`Fault`](crate::Fault) into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Call {
    /// `hipInit`, `cuInit`.
    Init,
    /// `hipRuntimeGetVersion`, `cuDriverGetVersion`.
    Version,
    /// `hipGetDeviceCount`, `cuDeviceGetCount`.
    DeviceCount,
    /// `hipDeviceGet`, `cuDeviceGet`.
    DeviceGet,
    /// `hipDeviceGetName`, `cuDeviceGetName`.
    DeviceName,
    /// `hipDeviceGetPCIBusId`, `cuDeviceGetPCIBusId`.
    DevicePciBusId,
    /// `hipDeviceTotalMem`, `cuDeviceTotalMem_v2`.
    DeviceTotalMem,
    /// `hipGetDevice`, `cuCtxGetCurrent`, `cuCtxGetDevice`.
    GetDevice,
    /// `hipSetDevice`, `cuCtxSetCurrent`.
    SetDevice,
    /// `cuDevicePrimaryCtxRetain`.
    RetainContext,
    /// `cuDevicePrimaryCtxRelease_v2`.
    ReleaseContext,
    /// `cuCtxPushCurrent_v2`.
    PushContext,
    /// `cuCtxPopCurrent_v2`.
    PopContext,
    /// `hipGetLastError`, `hipPeekAtLastError`.
    LastError,
    /// `hipGetErrorName`, `hipGetErrorString`, `cuGetErrorName`, `cuGetErrorString`, `hipFileGetOpErrorString`.
    ErrorText,
    /// `hipMemGetInfo`, `cuMemGetInfo_v2`.
    MemInfo,
    /// `hipMalloc`, `cuMemAlloc_v2`.
    Alloc,
    /// `hipFree`, `cuMemFree_v2`.
    Free,
    /// `hipHostMalloc`, `cuMemHostAlloc`.
    HostAlloc,
    /// `hipHostFree`, `cuMemFreeHost`.
    HostFree,
    /// `hipHostRegister`, `cuMemHostRegister_v2`.
    HostRegister,
    /// `hipHostUnregister`, `cuMemHostUnregister`.
    HostUnregister,
    /// `hipEventCreateWithFlags`, `cuEventCreate`.
    EventCreate,
    /// `hipEventRecord`, `cuEventRecord`.
    EventRecord,
    /// `hipEventQuery`, `cuEventQuery`.
    EventQuery,
    /// `hipEventSynchronize`, `cuEventSynchronize`.
    EventSynchronize,
    /// `hipEventDestroy`, `cuEventDestroy_v2`.
    EventDestroy,
    /// `hipStreamCreateWithFlags`, `cuStreamCreate`.
    StreamCreate,
    /// `hipStreamQuery`, `cuStreamQuery`.
    StreamQuery,
    /// `hipStreamSynchronize`, `cuStreamSynchronize`.
    StreamSynchronize,
    /// `hipStreamDestroy`, `cuStreamDestroy_v2`.
    StreamDestroy,
    /// `hipStreamWaitEvent`, `cuStreamWaitEvent`.
    StreamWaitEvent,
    /// `hipStreamIsCapturing`, `cuStreamIsCapturing`.
    StreamIsCapturing,
    /// `hipStreamBeginCapture`, `cuStreamBeginCapture_v2`.
    BeginCapture,
    /// `hipStreamEndCapture`, `cuStreamEndCapture`.
    EndCapture,
    /// `hipThreadExchangeStreamCaptureMode`, `cuThreadExchangeStreamCaptureMode`.
    ExchangeCaptureMode,
    /// `hipMemcpyAsync`, `cuMemcpyAsync`, and each vendor's `HtoD`, `DtoH` and `DtoD` copies.
    Memcpy,
    /// `hipMemsetAsync`, `hipMemsetD8Async`, `cuMemsetD8Async`.
    Memset,
    /// `hipLaunchHostFunc`, `cuLaunchHostFunc`.
    LaunchHostFunc,
    /// The storage library's `DriverOpen`.
    DriverOpen,
    /// The storage library's `DriverClose`.
    DriverClose,
    /// The storage library's `UseCount`.
    UseCount,
    /// The storage library's `GetVersion`.
    FileVersion,
    /// The storage library's `DriverGetProperties`.
    FileProperties,
    /// The storage library's `DriverSet*`, `GetParameter*`, `SetParameter*`.
    FileSetting,
    /// The storage library's `GetStats*`.
    FileStats,
    /// The storage library's `HandleRegister`.
    HandleRegister,
    /// The storage library's `HandleDeregister`.
    HandleDeregister,
    /// The storage library's `BufRegister`.
    BufRegister,
    /// The storage library's `BufDeregister`.
    BufDeregister,
    /// The storage library's `Read`, and each one that a stream or a batch runs.
    Read,
    /// The storage library's `Write`, and each one that a stream or a batch runs.
    Write,
    /// The storage library's `ReadAsync`.
    ReadAsync,
    /// The storage library's `WriteAsync`.
    WriteAsync,
    /// The storage library's `StreamRegister`.
    StreamRegister,
    /// The storage library's `StreamDeregister`.
    StreamDeregister,
    /// The storage library's `BatchIOSetUp`.
    BatchSetUp,
    /// The storage library's `BatchIOSubmit`.
    BatchSubmit,
    /// The storage library's `BatchIOGetStatus`.
    BatchGetStatus,
    /// The storage library's `BatchIOCancel`.
    BatchCancel,
    /// The storage library's `BatchIODestroy`.
    BatchDestroy,
}

impl Call {
    /// Whether a sweep may fail it: not if it restores thread state, or has no way to report a failure.
    pub(crate) fn is_fallible(self) -> bool {
        use Call::*;
        let restores = matches!(self, SetDevice | PopContext | ExchangeCaptureMode | LastError);
        !restores && !matches!(self, ErrorText | UseCount | HandleDeregister | BatchDestroy)
    }

    /// Whether it breaks a graph capture, unless the calling thread is in relaxed mode.
    pub(crate) fn disturbs_capture(self) -> bool {
        use Call::*;
        let memory =
            matches!(self, Alloc | Free | HostAlloc | HostFree | HostRegister | HostUnregister);
        memory || matches!(self, EventQuery | EventSynchronize | StreamQuery | StreamSynchronize)
    }

    /// Whether it works only once the runtime has started and found a GPU.
    pub(crate) fn needs_gpu(self) -> bool {
        !matches!(self, Self::Init | Self::Version | Self::ErrorText)
    }
}
