//! Runs part of a test in another process.

use std::io::{Read, Seek};
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::process::Command;

use gpu_lease::device::Vendor;
use rustix::process::{Pid, WaitOptions, WaitStatus, waitpid};

use crate::support::PATIENCE;

const CASE: &str = "GPU_LEASE_TEST_CASE";
const FINISHED: &str = "the case has finished";

pub type Variables = Vec<(&'static str, String)>;

/// The variables that put the simulator's shared object in the place of a vendor's libraries.
pub fn simulating(vendor: Vendor) -> Variables {
    let library = std::env::current_exe().unwrap().with_file_name("libgpu_lease_sim.so");
    let names = match vendor {
        Vendor::Amd => ["GPU_LEASE_HIP_LIBRARY", "GPU_LEASE_HIPFILE_LIBRARY"],
        Vendor::Nvidia => ["GPU_LEASE_CUDA_LIBRARY", "GPU_LEASE_CUFILE_LIBRARY"],
    };
    names.map(|name| (name, library.to_str().unwrap().to_owned())).into()
}

/// Ends this process with `SIGALRM` if it hangs.
fn set_alarm() {
    // SAFETY: the call takes a plain number.
    unsafe { libc::alarm(2 * PATIENCE.as_secs() as u32) };
}

/// Runs `body` in a fresh process that sees no real GPU and no setting but `variables`, and that
/// must then `exit` cleanly.
///
/// That process runs the same test from its start, and skips the test's other cases.
#[track_caller]
pub fn isolated(variables: Variables, body: impl FnOnce()) {
    let case = format!("{} with {variables:?}", Location::caller());
    if let Ok(chosen) = std::env::var(CASE) {
        if chosen == case {
            set_alarm();
            body();
            println!("{FINISHED}");
            std::process::exit(0);
        }
        return;
    }
    let (mut command, mut log) =
        (Command::new(std::env::current_exe().unwrap()), tempfile::tempfile().unwrap());
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"GPU_LEASE_") {
            command.env_remove(name);
        }
    }
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command.envs(["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"].map(|name| (name, "-1")));
    command.envs(variables).env(CASE, &case);
    command.stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap());
    let (status, mut output) = (command.status().unwrap(), String::new());
    log.rewind().and_then(|()| log.read_to_string(&mut output)).unwrap();
    assert!(status.success() && output.contains(FINISHED), "{case} ended with {status}:\n{output}");
}

/// Runs `body` in a forked child, which exits with 0 unless it panics. Call this only within
/// [`isolated`], where no other test holds a lock.
pub fn forked(body: impl FnOnce()) -> WaitStatus {
    // SAFETY: the child runs only `body`, and leaves without running any exit handler.
    let child = unsafe { libc::fork() };
    if child == 0 {
        set_alarm();
        let panicked = catch_unwind(AssertUnwindSafe(body)).is_err();
        // SAFETY: as above.
        unsafe { libc::_exit(panicked.into()) };
    }
    assert!(child > 0, "cannot fork");
    waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap().1
}

#[track_caller]
pub fn in_fork(body: impl FnOnce()) {
    let status = forked(body);
    assert_eq!(status.exit_status(), Some(0), "the child ended with {status:?}");
}
