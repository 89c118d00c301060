//! Finding the vendors' libraries, and the variables that steer it.

use std::io::ErrorKind;

use gpu_lease::device::Vendor;
use gpu_lease::io::{OpenOptions, Route};
use gpu_lease::{Device, Error, File, Pool, Report, Result, Routing};

use crate::child::{Variables, isolated, simulating};
use crate::support::*;

/// It loads, and has none of the vendors' functions.
const WRONG_LIBRARY: &str = "libm.so.6";

fn checked_read(device: &Device, options: OpenOptions) -> Result<Report> {
    let (scratch, mut lease) = (Scratch::new(), Pool::new(device)?.lease(3 * MIB + 1)?);
    let report = options.open(scratch.patterned("file", lease.len()))?.read_into(&mut lease)?;
    assert_holds(&lease, &pattern(0, lease.len()));
    Ok(report)
}

fn with(mut variables: Variables, name: &'static str, value: &str) -> Variables {
    variables.push((name, value.into()));
    variables
}

#[test]
fn with_no_gpu_the_host_is_chosen_and_a_named_gpu_is_an_error() {
    isolated(vec![], || {
        for name in ["hip:0", "cuda", "gpu"] {
            let error = name.parse::<Device>().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NotFound, "{error}");
        }
        let device = Device::auto().unwrap();
        assert_eq!(checked_read(&device, File::options()).unwrap().route(), Route::Host);
    });
}

#[test]
fn a_library_variable_that_does_not_load_is_an_error_that_names_it() {
    for (name, _) in VENDORS.into_iter().flat_map(simulating) {
        isolated(with(vec![], name, "/no/such/library.so"), || {
            let error = Device::auto().unwrap_err();
            assert!(matches!(error, Error::LibraryUnusable { .. }), "{error}");
            assert!(
                [name, "/no/such/library.so"].iter().all(|part| error.to_string().contains(part))
            );
            checked_read(&Device::host(), File::options()).unwrap();
        });
    }
}

#[test]
fn a_library_without_the_vendors_functions_is_an_error() {
    for variables in VENDORS.map(simulating) {
        let [runtime, storage] = [variables[0].0, variables[1].0];
        isolated(with(vec![], runtime, WRONG_LIBRARY), || {
            assert!(matches!(Device::auto(), Err(Error::LibraryUnusable { .. })));
        });
        isolated(with(variables, storage, WRONG_LIBRARY), || {
            let forced = File::options().routing(Routing::Direct);
            let error =
                Device::auto().and_then(|device| checked_read(&device, forced)).unwrap_err();
            assert!(error.to_string().contains("cannot load"), "{error}");
        });
    }
}

#[test]
fn the_simulators_shared_object_stands_in_for_each_vendor() {
    for (vendor, prefix) in [(Vendor::Amd, "hip"), (Vendor::Nvidia, "cuda")] {
        isolated(simulating(vendor), || {
            let before: Vec<_> = std::env::vars_os().collect();
            assert_eq!(Device::auto().unwrap().to_string(), format!("{prefix}:0"));
            let second: Device = format!("{prefix}:1").parse().unwrap();
            assert_eq!(second, "gpu:1".parse().unwrap());
            assert!(matches!("gpu:2".parse::<Device>(), Err(Error::NoDevice { .. })));
            assert_eq!(checked_read(&second, File::options()).unwrap().route(), Route::Direct);
            assert!(std::env::vars_os().eq(before));
        });
    }
}

#[test]
fn the_route_variable_is_the_default_and_code_wins() {
    let choices = [
        ("staged", Route::Staged, Routing::Direct, Route::Direct),
        ("DIRECT", Route::Direct, Routing::Staged, Route::Staged),
    ];
    for vendor in VENDORS {
        for (value, by_default, in_code, chosen) in choices {
            isolated(with(simulating(vendor), "GPU_LEASE_ROUTE", value), || {
                let route =
                    |options| checked_read(&Device::auto().unwrap(), options).unwrap().route();
                assert_eq!(route(File::options()), by_default);
                assert_eq!(route(File::options().routing(in_code)), chosen);
            });
        }
    }
}

#[test]
fn a_misspelt_route_is_an_error_before_any_file_is_emptied() {
    isolated(with(vec![], "GPU_LEASE_ROUTE", "fast"), || {
        let scratch = Scratch::new();
        let path = scratch.patterned("file", 100);
        for error in [Pool::new(&Device::host()).err(), File::create(&path).err()] {
            assert!(error.unwrap().to_string().starts_with("GPU_LEASE_ROUTE: \"fast\""));
        }
        assert_bytes(&std::fs::read(path).unwrap(), &pattern(0, 100));
    });
}
