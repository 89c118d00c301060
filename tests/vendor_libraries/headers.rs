//! Our signatures, layouts and constants, turned into assertions that a C++ compiler checks
//! against the vendors' headers. `CPATH` names the folder of NVIDIA's.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use gpu_lease::alloc::pinned_flags;
use gpu_lease::device::Vendor;
use hipfile_sys::{self as sys, CuDriverProps, Descriptor, IoEvent, IoParams, Status, Timespec};

use crate::declarations::{Function, cufile_functions, runtime_constant, runtime_functions};

/// Fails, with the compiler's message, unless every claim holds after `prelude`.
fn compile(prelude: &str, claims: impl IntoIterator<Item = String>) -> Result<(), String> {
    let claims: String =
        claims.into_iter().map(|claim| format!("static_assert({claim}, {claim:?});\n")).collect();
    let mut compiler = Command::new("c++")
        .args(["-std=c++17", "-fsyntax-only", "-w", "-xc++", "-"])
        .args(std::env::var("HIP_PATH").map(|root| format!("-I{root}/include")))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    write!(compiler.stdin.take().unwrap(), "{}{prelude}\n{claims}", include_str!("alike.hpp"))
        .unwrap();
    let output = compiler.wait_with_output().unwrap();
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

#[track_caller]
fn check(prelude: &str, claims: impl IntoIterator<Item = String>) {
    compile(prelude, claims).unwrap_or_else(|message| panic!("{message}"));
}

fn in_cpp(rust: &str) -> String {
    match rust.strip_prefix("*mut ").or(rust.strip_prefix("*const ")) {
        Some(target) => in_cpp(target) + "*",
        None if rust == "()" => "void".into(),
        None => rust.rsplit("::").next().unwrap().into(),
    }
}

fn signature(Function { name, parameters, output }: &Function) -> String {
    let parameters: Vec<_> = parameters.iter().map(|parameter| in_cpp(parameter)).collect();
    let ours = format!("({} (*)({})) nullptr", in_cpp(output), parameters.join(", "));
    format!("IS_SYMBOL({name}) && same_call(&{name}, {ours})")
}

const HIP: &str = "#define __HIP_PLATFORM_AMD__\n#define __HIP_DISABLE_CPP_FUNCTIONS__\n#include <hip/hip_runtime_api.h>";
const CUDA: &str = "#include <cuda.h>";
const CUFILE: &str = "#include <cufile.h>
    using Status = CUfileError_t; using Descriptor = CUfileDescr_t; using Timespec = timespec;
    using IoParams = CUfileIOParams_t; using IoEvent = CUfileIOEvents_t;
    using CuDriverProps = CUfileDrvProps_t;";

/// The claims that are made of both runtimes, in one vendor's names.
fn runtime_claims(vendor: Vendor) -> Vec<String> {
    let column = usize::from(vendor == Vendor::Nvidia);
    let ours = |name| runtime_constant(name).to_owned();
    let constants = [
        (ours("INVALID_VALUE"), ["hipErrorInvalidValue", "CUDA_ERROR_INVALID_VALUE"]),
        (ours("OUT_OF_MEMORY"), ["hipErrorOutOfMemory", "CUDA_ERROR_OUT_OF_MEMORY"]),
        (ours("NOT_READY"), ["hipErrorNotReady", "CUDA_ERROR_NOT_READY"]),
        (
            ours("CAPTURE_IMPLICIT"),
            ["hipErrorStreamCaptureImplicit", "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT"],
        ),
        (
            ours("CAPTURE_RELAXED"),
            ["hipStreamCaptureModeRelaxed", "CU_STREAM_CAPTURE_MODE_RELAXED"],
        ),
        (ours("EVENT_DISABLE_TIMING"), ["hipEventDisableTiming", "CU_EVENT_DISABLE_TIMING"]),
        (ours("STREAM_NON_BLOCKING"), ["hipStreamNonBlocking", "CU_STREAM_NON_BLOCKING"]),
        (
            pinned_flags::PORTABLE.to_string(),
            ["hipHostRegisterPortable", "CU_MEMHOSTREGISTER_PORTABLE"],
        ),
        (pinned_flags::PORTABLE.to_string(), ["hipHostMallocPortable", "CU_MEMHOSTALLOC_PORTABLE"]),
        (pinned_flags::MAPPED.to_string(), ["hipHostMallocMapped", "CU_MEMHOSTALLOC_DEVICEMAP"]),
        (
            pinned_flags::WRITE_COMBINED.to_string(),
            ["hipHostMallocWriteCombined", "CU_MEMHOSTALLOC_WRITECOMBINED"],
        ),
    ];
    let constants = constants.iter().map(|(ours, theirs)| format!("{} == {ours}", theirs[column]));
    runtime_functions(vendor).iter().map(signature).chain(constants).collect()
}

#[test]
#[ignore = "needs HIP's headers: run scripts/vendor-check"]
fn hip_signatures_and_constants_agree() {
    let kinds = [
        ("hipMemcpyHostToDevice", "HOST_TO_DEVICE"),
        ("hipMemcpyDeviceToHost", "DEVICE_TO_HOST"),
        ("hipMemcpyDeviceToDevice", "DEVICE_TO_DEVICE"),
    ];
    let kinds = kinds.map(|(theirs, ours)| format!("{theirs} == {}", runtime_constant(ours)));
    check(HIP, runtime_claims(Vendor::Amd).into_iter().chain(kinds));
}

#[test]
#[ignore = "needs cuda.h: run scripts/vendor-check"]
fn cuda_signatures_and_constants_agree() {
    let absent = ["CUDA_ERROR_STUB_LIBRARY", "CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_INVALID_DEVICE"];
    let ours = runtime_constant("NO_GPU").trim_matches(['[', ']']).split(", ");
    let absent = absent.iter().zip(ours).map(|(theirs, ours)| format!("{theirs} == {ours}"));
    check(CUDA, runtime_claims(Vendor::Nvidia).into_iter().chain(absent));
}

#[test]
#[ignore = "needs cuda.h: run scripts/vendor-check"]
fn a_wrong_declaration_is_caught() {
    for (name, parameters, is_right) in [
        ("cuMemAlloc_v2", &["*mut Handle", "usize"][..], true),
        ("cuMemAlloc", &["*mut Handle", "usize"], false),
        ("cuMemAlloc_v2", &["*mut Handle", "u32"], false),
        ("cuMemAlloc_v2", &["*mut i32", "usize"], false),
        ("cuMemAlloc_v2", &["*mut Handle"], false),
    ] {
        let parameters = parameters.iter().map(ToString::to_string).collect();
        let function = Function { name: name.into(), parameters, output: "i32".into() };
        assert_eq!(compile(CUDA, [signature(&function)]).is_ok(), is_right);
    }
}

#[test]
#[ignore = "needs cufile.h: run scripts/vendor-check"]
fn cufile_signatures_agree() {
    check(CUFILE, cufile_functions().iter().map(signature));
}

#[test]
#[ignore = "needs cufile.h: run scripts/vendor-check"]
fn cufile_layouts_agree() {
    fn width<T, F>(_: fn(&T) -> &F) -> usize {
        size_of::<F>()
    }
    macro_rules! layouts {
        ($($type:ident { $($ours:ident: $($theirs:ident).+),* })*) => {
            [$(
                format!("sizeof({}) == {}", stringify!($type), size_of::<$type>()),
                $(format!(
                    "offsetof({0}, {1}) == {2} && sizeof({0}{{}}.{1}) == {3}",
                    stringify!($type),
                    stringify!($($theirs).+),
                    offset_of!($type, $ours),
                    width(|value: &$type| &value.$ours),
                ),)*
            )*]
        };
    }
    let claims = layouts! {
        Status { err: err, driver_err: cu_err }
        Descriptor { kind: type, handle: handle, fs_ops: fs_ops }
        IoParams {
            mode: mode, base: u.batch.devPtr_base, file_offset: u.batch.file_offset,
            buffer_offset: u.batch.devPtr_offset, size: u.batch.size, handle: fh, opcode: opcode,
            cookie: cookie
        }
        IoEvent { cookie: cookie, status: status, ret: ret }
        Timespec { tv_sec: tv_sec, tv_nsec: tv_nsec }
        CuDriverProps {
            major: nvfs.major_version, minor: nvfs.minor_version,
            poll_threshold_kib: nvfs.poll_thresh_size, max_direct_io_kib: nvfs.max_direct_io_size,
            status_flags: nvfs.dstatusflags, control_flags: nvfs.dcontrolflags, feature_flags: fflags,
            max_device_cache_kib: max_device_cache_size, per_buffer_cache_kib: per_buffer_cache_size,
            max_pinned_kib: max_device_pinned_mem_size, max_batch_size: max_batch_io_size,
            max_batch_timeout_ms: max_batch_io_timeout_msecs
        }
    };
    check(CUFILE, claims);
}

#[test]
#[ignore = "needs cufile.h: run scripts/vendor-check"]
fn cufile_constants_agree() {
    macro_rules! equal {
        ($($ours:ident = $theirs:expr,)*) => {
            [$(format!("({}) == {}", stringify!($theirs), sys::$ours)),*]
        };
    }
    let claims = equal! {
        HANDLE_TYPE_FD = CU_FILE_HANDLE_TYPE_OPAQUE_FD,
        HANDLE_TYPE_WIN32 = CU_FILE_HANDLE_TYPE_OPAQUE_WIN32,
        HANDLE_TYPE_USERSPACE_FS = CU_FILE_HANDLE_TYPE_USERSPACE_FS,
        BATCH_MODE = CUFILE_BATCH,
        OPCODE_READ = CUFILE_READ,
        OPCODE_WRITE = CUFILE_WRITE,
        STATUS_WAITING = CUFILE_WAITING,
        STATUS_PENDING = CUFILE_PENDING,
        STATUS_INVALID = CUFILE_INVALID,
        STATUS_CANCELED = CUFILE_CANCELED,
        STATUS_COMPLETE = CUFILE_COMPLETE,
        STATUS_TIMEOUT = CUFILE_TIMEOUT,
        STATUS_FAILED = CUFILE_FAILED,
        STREAM_FIXED_BUF_OFFSET = CU_FILE_STREAM_FIXED_BUF_OFFSET,
        STREAM_FIXED_FILE_OFFSET = CU_FILE_STREAM_FIXED_FILE_OFFSET,
        STREAM_FIXED_FILE_SIZE = CU_FILE_STREAM_FIXED_FILE_SIZE,
        STREAM_PAGE_ALIGNED_INPUTS = CU_FILE_STREAM_PAGE_ALIGNED_INPUTS,
        CONTROL_POLL_MODE = 1 << CU_FILE_USE_POLL_MODE,
        CONTROL_ALLOW_COMPAT_MODE = 1 << CU_FILE_ALLOW_COMPAT_MODE,
        CU_PARAM_LOGFILE_PATH = CUFILE_PARAM_ENV_LOGFILE_PATH,
        CU_PARAM_LOG_DIR = CUFILE_PARAM_LOG_DIR,
    };
    check(CUFILE, claims);
}

#[test]
#[ignore = "needs cufile.h: run scripts/vendor-check"]
fn cufile_codes_have_the_same_numbers_and_names() {
    /// Removes what the two spellings of a name differ in.
    fn plain(name: &str) -> String {
        let changes = [("_", ""), ("CUDA", "GPU"), ("NVFS", ""), ("DRIVER", ""), ("ERROR", "")];
        let changes = changes.into_iter().chain([("MEMORY", "MEM"), ("OPERATION", "OPR")]);
        changes.fold(name.to_uppercase(), |name, (from, to)| name.replace(from, to))
    }
    let header = std::fs::read_to_string(std::env::var("CPATH").unwrap() + "/cufile.h").unwrap();
    let theirs = header.split("CUFILE_OP(CUFILEOP_BASE_ERR + ").skip(1).map(|entry| {
        let fields: Vec<_> = entry.splitn(3, ',').map(str::trim).collect();
        (sys::code::BASE + fields[0].parse::<i32>().unwrap(), plain(&fields[1]["CU_FILE_".len()..]))
    });
    let ours = (sys::code::BASE..6000)
        .filter_map(|code| Some((code, plain(sys::describe(Vendor::Nvidia, code)?.0))));
    assert_eq!(ours.collect::<Vec<_>>(), theirs.collect::<Vec<_>>());
}
