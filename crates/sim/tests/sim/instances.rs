//! The life of a `Sim`, and the exported names.

use std::cell::RefCell;
use std::ffi::c_void;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use gpu_lease_sim::{Sim, Vendor};

use crate::client::{Arguments, Client, VENDORS, call};

#[test]
#[should_panic(expected = "leaked")]
fn dropping_reports_a_leak() {
    Client::new(Sim::builder(Vendor::Amd).leak_timeout(Duration::ZERO)).event();
}

#[test]
#[should_panic(expected = "DeadHandle")]
fn dropping_reports_a_violation() {
    let (first, second) =
        (Client::new(Sim::builder(Vendor::Amd)), Client::new(Sim::builder(Vendor::Amd)));
    first.allow_leaks();
    second.query(first.event());
}

#[test]
fn dropping_waits_for_a_late_release() {
    let sim = Client::new(Sim::builder(Vendor::Amd));
    let (symbols, memory) = (sim.symbols(), sim.malloc(1).unwrap() as usize);
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(20));
        (memory,).pass_to(symbols(c"hipFree").unwrap().as_ptr())
    });
}

#[test]
fn functions_outlive_the_sim_and_slots_are_reused() {
    for gpus in 1..200 {
        let (symbols, mut count) = (Sim::builder(Vendor::Amd).gpus(gpus).build().symbols(), 0i32);
        assert_eq!((&raw mut count,).pass_to(symbols(c"hipGetDeviceCount").unwrap().as_ptr()), 0);
        assert_eq!(count as usize, gpus);
    }
}

#[test]
fn a_machine_has_only_its_own_libraries() {
    let symbols = Sim::builder(Vendor::Nvidia).without_storage().build().symbols();
    let found = [c"cuInit", c"hipInit", c"cuFileRead", c"gpu_lease_standalone"]
        .map(|name| symbols(name).is_some());
    assert_eq!(found, [true, false, false, false]);
}

#[test]
fn a_machine_with_no_gpu_does_not_start() {
    for vendor in VENDORS {
        let sim = Client(Sim::builder(vendor).gpus(0).build());
        assert_eq!(call!(sim, hipInit | cuInit(0u32)), 100);
    }
}

#[test]
fn thread_state_works_in_a_thread_local_destructor() {
    struct FreeAtExit(Arc<Client>, *mut c_void);
    impl Drop for FreeAtExit {
        fn drop(&mut self) {
            self.0.release(self.1);
        }
    }
    thread_local!(static HELD: RefCell<Option<FreeAtExit>> = const { RefCell::new(None) });

    for sim in Client::each().map(Arc::new) {
        let shared = Arc::clone(&sim);
        let allocate = move || {
            HELD.with_borrow_mut(|held| {
                shared.set_current_device(1);
                *held = Some(FreeAtExit(Arc::clone(&shared), shared.malloc(1).unwrap()));
            });
        };
        thread::spawn(allocate).join().unwrap();
        assert!(sim.live().is_empty());
    }
}

fn leave_no_core_file() {
    // SAFETY: the limit is a valid struct.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
}

#[test]
fn a_forked_child_that_calls_its_parents_machine_aborts() {
    let sim = Sim::new(Vendor::Amd);
    let (init, mut status) = (sim.symbols()(c"hipInit").unwrap().as_ptr(), 0);
    // SAFETY: the child takes only this machine's locks, which no other thread uses, and malloc's,
    // which `fork` resets. It never returns to the harness.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            leave_no_core_file();
            libc::close(libc::STDERR_FILENO);
            libc::_exit((0u32,).pass_to(init));
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    assert_eq!(ExitStatus::from_raw(status).signal(), Some(libc::SIGABRT));
}

#[test]
fn behind_the_exported_names_a_violation_aborts() {
    unsafe extern "C" {
        safe fn hipEventQuery(event: usize) -> i32;
    }
    const CHILD: &str = "GPU_LEASE_SIM_TEST_CHILD";
    if env::var_os(CHILD).is_some() {
        leave_no_core_file();
        hipEventQuery(1);
        return;
    }
    let child = Command::new(env::current_exe().unwrap())
        .arg("a_violation_aborts")
        .env(CHILD, "1")
        .output()
        .unwrap();
    assert_eq!(child.status.signal(), Some(libc::SIGABRT));
    assert!(String::from_utf8_lossy(&child.stderr).contains("DeadHandle"));
}
