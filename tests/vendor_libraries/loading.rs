//! Installs that are there, but cannot be used. `scripts/vendor-check` makes them.

use gpu_lease::{Device, Error, register};

#[test]
#[ignore = "needs a libcuda.so.1 that lacks a dependency: run scripts/vendor-check"]
fn a_broken_driver_on_the_loaders_path_is_no_reason_to_use_the_host() {
    let error = Device::auto().unwrap_err();
    assert!(
        matches!(&error, Error::LibraryUnusable { reason, .. } if reason.contains("libgone")),
        "{error}"
    );
}

#[test]
#[ignore = "needs two copies of the simulator: run scripts/vendor-check"]
fn hipfile_on_another_copy_of_hip_is_refused() {
    let error = register::check_machine(&Device::hip(0).unwrap()).unwrap_err();
    assert!(error.to_string().contains("another HIP runtime"), "{error}");
}
