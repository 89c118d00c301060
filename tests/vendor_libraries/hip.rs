//! AMD's real HIP runtime, loaded or linked, on a machine with no AMD GPU.

use gpu_lease::device::{Runtime, Vendor};
use gpu_lease::{Device, Error};

/// Every function is looked up before `hipInit` is called, so this answer shows that all exist.
#[test]
#[ignore = "needs libamdhip64 and no GPU: run scripts/vendor-check"]
fn every_function_is_found_and_no_gpu_means_the_host() {
    let error = Runtime::load(Vendor::Amd).unwrap_err();
    assert!(matches!(error, Error::NoDevice { .. }), "{error}");
    assert!(error.to_string().contains("hipInit failed with hipError"), "{error}");
    assert_eq!(Device::auto().unwrap(), Device::host());
    assert!(matches!("0".parse::<Device>(), Err(Error::NoDevice { .. })));
}

#[test]
#[ignore = "needs libamdhip64: run scripts/vendor-check"]
#[cfg(feature = "hip-link")]
fn the_linked_runtime_is_there_from_the_start() {
    assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains("libamdhip64.so"));
    // SAFETY: null is the default stream.
    let stream = unsafe { gpu_lease::Stream::from_hip(&Device::host(), std::ptr::null_mut()) };
    assert!(stream.unwrap().device().is_host());
}
