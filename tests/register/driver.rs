//! The driver's count, and what can be asked without opening it.

use gpu_lease::device::Vendor;
use gpu_lease::register::{self, Driver, Routing, Version, code, describe};
use gpu_lease::{Device, Error};
use gpu_lease_sim::{Call, Fault, HipFile, Sim};

use crate::machine::{Machine, code_of};
use crate::support::PAGE;

#[test]
fn closing_gives_back_only_the_callers_count() {
    for machine in Machine::all() {
        let (first, second) =
            (Driver::open(&machine.device).unwrap(), Driver::open(&machine.device).unwrap());
        let buffer = machine.buffer(PAGE);
        assert_eq!(first.use_count().unwrap(), 3);
        drop(second);
        assert_eq!(first.use_count().unwrap(), 2);
        first.close().unwrap();
        assert_eq!(machine.sim.count(Call::DriverClose), 2);
        buffer.deregister().unwrap();
    }
}

#[test]
fn a_failed_open_or_close_names_the_call_and_explains_the_code() {
    for machine in Machine::all() {
        let driver = Driver::open(&machine.device).unwrap();
        machine.sim.inject(Fault::on(Call::DriverOpen).code(code::PERMISSION_DENIED));
        let prefix = machine.sim.vendor().prefix();
        let (name, text) = describe(machine.sim.vendor(), code::PERMISSION_DENIED).unwrap();
        assert_eq!(
            Driver::open(&machine.device).unwrap_err().to_string(),
            format!("{prefix}DriverOpen failed with {name}: {text} (5025)")
        );
        machine.sim.inject(Fault::on(Call::DriverClose).code(code::DRIVER_CLOSING));
        assert_eq!(code_of(&driver.close().unwrap_err()), Some(code::DRIVER_CLOSING));
    }
}

#[test]
fn a_failed_first_open_is_tried_again() {
    for machine in Machine::all() {
        machine.sim.inject(Fault::on(Call::DriverOpen));
        assert_eq!(
            code_of(&Driver::open(&machine.device).unwrap_err()),
            Some(code::INTERNAL_ERROR)
        );
        assert_eq!(Driver::open(&machine.device).unwrap().use_count().unwrap(), 2);
    }
}

#[test]
fn every_code_has_a_text() {
    for (vendor, last) in [(Vendor::Amd, 5039), (Vendor::Nvidia, 5050)] {
        let unknown: Vec<_> =
            (5001..=last + 1).filter(|&code| describe(vendor, code).is_none()).collect();
        assert_eq!(unknown, [5021, 5032, last + 1]);
    }
}

#[test]
fn only_cufile_has_properties() {
    let properties = |machine: Machine| Driver::open(&machine.device).unwrap().properties();
    assert_eq!(properties(Machine::cufile()).unwrap().max_batch_size, 128);
    let refusal = properties(Machine::hipfile(HipFile::V0_7)).unwrap_err();
    assert_eq!(code_of(&refusal), Some(code::INTERNAL_ERROR));
}

#[test]
fn support_is_told_by_version_with_the_driver_closed() {
    for (machine, version, works) in [
        (Machine::hipfile(HipFile::V0_4), Version::new(0, 4, 0), false),
        (Machine::hipfile(HipFile::V0_7), Version::new(0, 7, 0), true),
        (Machine::cufile(), Version::new(1, 20, 0), true),
    ] {
        let device = &machine.device;
        assert_eq!(register::version(device).unwrap(), version);
        for answer in [register::check_stream_calls(device), register::check_batch_calls(device)] {
            assert_eq!(answer.is_ok(), works);
            assert!(answer.err().is_none_or(|error| error.to_string().ends_with("is 0.4.0")));
        }
        register::check_machine(device).unwrap();
        assert_eq!(register::staged_before_opening(device), 0);
        register::check_file_system(device, tempfile::tempfile().unwrap()).unwrap();
        for call in [Call::DriverOpen, Call::ReadAsync, Call::BatchSetUp] {
            assert_eq!(machine.sim.count(call), 0);
        }
    }
}

#[test]
fn a_missing_library_is_named_with_its_variable() {
    for (vendor, advice) in
        [(Vendor::Amd, "GPU_LEASE_HIPFILE_LIBRARY"), (Vendor::Nvidia, "GPU_LEASE_CUFILE_LIBRARY")]
    {
        let machine = Machine::on(Sim::builder(vendor).without_storage().build());
        for error in [
            Driver::open(&machine.device).unwrap_err(),
            register::check_machine(&machine.device).unwrap_err(),
            register::check_batch_calls(&machine.device).unwrap_err(),
        ] {
            assert!(matches!(error, Error::LibraryMissing { variable, .. } if variable == advice));
        }
    }
}

#[test]
fn the_host_has_no_driver() {
    assert!(matches!(Driver::open(&Device::host()), Err(Error::Unsupported(_))));
    assert!(matches!(register::check_stream_calls(&Device::host()), Err(Error::Unsupported(_))));
}

#[test]
fn routes_are_parsed_in_any_case() {
    for (text, routing) in
        [("", Routing::Auto), (" Direct", Routing::Direct), ("STAGED", Routing::Staged)]
    {
        assert_eq!(text.parse::<Routing>().unwrap(), routing);
    }
    assert!(matches!("fast".parse::<Routing>(), Err(Error::Invalid(_))));
}
