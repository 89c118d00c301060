//! Registered files, and the blocking calls on them.

use std::fs;
use std::sync::Arc;

use gpu_lease::Error;
use gpu_lease::register::{RegisteredFile, code};
use gpu_lease_sim::{Call, Fault, HipFile};

use crate::machine::{Machine, code_of, transfer_error};
use crate::support::{GUARD, PAGE, pattern};

#[test]
fn bytes_move_at_file_and_buffer_offsets() {
    for machine in Machine::all() {
        let ((file, on_disk), mut buffer) = (machine.file(100), machine.buffer(64));
        assert_eq!(file.read_at(&mut buffer, 8..60, 70).unwrap(), 30);
        assert_eq!(
            machine.bytes(&buffer),
            [vec![GUARD; 8], pattern(70, 30), vec![GUARD; 26]].concat()
        );
        assert_eq!(file.write_at(&buffer, 10..20, 100).unwrap(), 10);
        assert_eq!(fs::read(on_disk).unwrap(), [pattern(0, 100), pattern(72, 10)].concat());
        assert_eq!(machine.sim.traffic().unregistered, 0);
    }
}

#[test]
fn bad_and_empty_ranges_never_reach_the_vendor() {
    for (machine, other) in Machine::all().zip(Machine::all()) {
        let ((file, _), mut buffer) = (machine.file(PAGE), machine.buffer(64));
        assert_eq!(file.read_at(&mut buffer, 64..64, 0).unwrap(), 0);
        assert!(matches!(file.read_at(&mut buffer, 1..65, 0), Err(Error::OutOfRange { .. })));
        assert!(matches!(file.read_at(&mut buffer, 0..1, u64::MAX), Err(Error::Invalid(_))));
        assert!(matches!(
            file.read_at(&mut other.buffer(64), 0..1, 0),
            Err(Error::WrongDevice { .. })
        ));
        assert_eq!(machine.sim.count(Call::Read), 0);
    }
}

#[test]
fn each_way_of_reporting_a_failure_is_decoded() {
    let read = Fault::on(Call::Read);
    for machine in Machine::all() {
        let ((file, on_disk), mut buffer) = (machine.file(PAGE), machine.buffer(PAGE));
        for (fault, expected) in [
            (read.errno(libc::ENOTTY), libc::ENOTTY),
            (read.code(code::INVALID_MAPPING_RANGE), code::INVALID_MAPPING_RANGE),
            (read.code(code::IO_DISABLED), code::IO_DISABLED),
        ] {
            machine.sim.inject(fault);
            let result = file.read_at(&mut buffer, 0..10, 7);
            let error = transfer_error(&result);
            assert_eq!((&error.path, error.offset), (&on_disk.path().canonicalize().unwrap(), 7));
            assert_eq!(code_of(&result.unwrap_err()), Some(expected));
        }
    }
}

#[test]
fn a_hip_error_inside_hipfile_is_named_and_cleared() {
    for machine in [HipFile::V0_4, HipFile::V0_7].map(Machine::hipfile) {
        for (code, name) in [(1, "hipErrorInvalidValue"), (2, "hipErrorOutOfMemory")] {
            machine.sim.inject(Fault::on(Call::Read).code(code));
            let error =
                machine.file(PAGE).0.read_at(&mut machine.buffer(PAGE), 0..10, 0).unwrap_err();
            assert!(error.to_string().contains(name), "{error}");
            assert_eq!(machine.sim.last_error(), 0);
        }
    }
}

#[test]
fn a_descriptor_is_registered_once_and_never_for_appending() {
    for machine in Machine::all() {
        let on_disk = tempfile::NamedTempFile::new().unwrap();
        let appending = fs::File::options().append(true).open(&on_disk).unwrap();
        assert!(matches!(RegisteredFile::new(&machine.device, appending), Err(Error::Invalid(_))));

        let shared = Arc::new(on_disk.reopen().unwrap());
        let register = || RegisteredFile::new(&machine.device, shared.clone());
        let first = register().unwrap();
        assert_eq!(code_of(&register().unwrap_err()), Some(code::HANDLE_ALREADY_REGISTERED));
        drop(first);
        register().unwrap();
    }
}
