//! The test's handle on a machine. Nothing done through it counts as a call or touches a GPU.

mod memory;
mod observe;
mod streams;

use std::ffi::{CStr, c_void};
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use memory::Address;

use crate::machine::{Driver, Machine};
use crate::runtime::error::{self, Result};
use crate::slot::Slot;
use crate::{Builder, Fault, Vendor, abi};

/// How long a test waits for a call to reach its stall.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// A simulated machine with one vendor's GPUs and libraries.
///
/// # Panics
///
/// Dropping it panics if a [`Violation`](crate::Violation) is left or anything [leaked](Self::live). Its controls
/// panic when given a GPU, stream or address that does not exist.
pub struct Sim {
    slot: Arc<Slot>,
    leaks_allowed: AtomicBool,
}

impl Sim {
    /// Two GPUs of 16 GiB, with hipFile 0.4 or cuFile.
    pub fn new(vendor: Vendor) -> Self {
        Self::builder(vendor).build()
    }

    /// For other machines.
    pub fn builder(vendor: Vendor) -> Builder {
        Builder::new(vendor)
    }

    pub(crate) fn start(config: Builder) -> Self {
        Self {
            slot: Arc::new(Slot::occupy(Machine::new(config))),
            leaks_allowed: AtomicBool::new(false),
        }
    }

    /// Whose functions it has.
    pub fn vendor(&self) -> Vendor {
        self.slot.machine.config.vendor
    }

    /// Finds this machine's runtime and storage functions by name, as `dlsym` would.
    ///
    /// They may be called for as long as the `Sim` or any such closure exists.
    pub fn symbols(
        &self,
    ) -> impl Fn(&CStr) -> Option<NonNull<c_void>> + Clone + Send + Sync + 'static + use<> {
        let slot = Arc::clone(&self.slot);
        move |name| abi::symbol(&slot, name)
    }

    /// Plans a fault. Several can be planned at once, and each counts calls by itself.
    pub fn inject(&self, fault: Fault) {
        self.lock().faults.planned.push(fault);
    }

    /// How many calls have met a fault. A sweep is over when a run adds none.
    pub fn faults_fired(&self) -> usize {
        self.lock().faults.fired
    }

    /// Waits until `calls` calls are stalled, and panics if that takes 30 s.
    #[track_caller]
    pub fn wait_for_stalls(&self, calls: usize) {
        let reached = self.lock().wait_for(STALL_TIMEOUT, |state| state.faults.stalled >= calls);
        assert!(reached, "fewer than {calls} calls reached a stall");
    }

    /// Lets stalled calls go on, and drops the plans to stall more.
    pub fn release_stalls(&self) {
        self.lock().release_stalls();
    }

    /// Drops every plan, and lets stalled calls go on.
    pub fn clear_faults(&self) {
        self.lock().faults.planned.clear();
        self.release_stalls();
    }

    /// Turns the leak check off, for a test in which memory is withheld or forgotten on purpose.
    pub fn allow_leaks(&self) {
        self.leaks_allowed.store(true, Ordering::Relaxed);
    }

    fn lock(&self) -> Driver<'_> {
        self.slot.machine.lock()
    }

    /// Runs a control, whose failure is a mistake in the test.
    #[track_caller]
    fn control<T>(&self, action: impl FnOnce(&mut Driver<'_>) -> Result<T>) -> T {
        let result = action(&mut self.lock());
        match result {
            Ok(value) => value,
            Err(code) => panic!(
                "the simulator refused with {code}: {:?}",
                error::describe(self.vendor(), code)
            ),
        }
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sim").field(&self.slot.machine.config).finish()
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        if self.slot.machine.is_inherited() {
            return;
        }
        // Even after a panic, so that whatever is dropped next does not hang.
        self.clear_faults();
        self.delay(0, Duration::ZERO);
        self.resume_all();
        if std::thread::panicking() {
            return;
        }
        let leaks_allowed = *self.leaks_allowed.get_mut();
        let settled = self.lock().wait_for(self.slot.machine.config.leak_timeout, |state| {
            leaks_allowed || !state.violations.is_empty() || state.live().is_empty()
        });
        let violations: Vec<_> = self.violations().iter().map(ToString::to_string).collect();
        assert!(violations.is_empty(), "the simulated GPU was misused:\n{}", violations.join("\n"));
        assert!(settled, "objects leaked on the simulated GPU: {:?}", self.live());
    }
}
