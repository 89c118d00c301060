//! How a C function, which has no context argument, finds its machine.
//!
//! Every function exists once per slot, and a machine occupies a slot for as long as anyone may call it.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crate::machine::Machine;
use crate::violation::abort;
use crate::{Builder, Vendor};

pub(crate) const SLOTS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(120);

static OCCUPANTS: [Mutex<Option<Arc<Machine>>>; SLOTS] = [const { Mutex::new(None) }; SLOTS];

fn occupant(index: usize) -> MutexGuard<'static, Option<Arc<Machine>>> {
    OCCUPANTS[index].lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps a machine in its slot.
pub(crate) struct Slot {
    pub index: usize,
    pub machine: Arc<Machine>,
}

impl Slot {
    pub fn occupy(machine: Arc<Machine>) -> Self {
        let start = Instant::now();
        loop {
            // `try_lock`, because in a forked child an inherited machine's slot may be locked for ever.
            for (index, occupant) in OCCUPANTS.iter().enumerate() {
                if let Ok(mut occupant) = occupant.try_lock()
                    && occupant.is_none()
                {
                    *occupant = Some(Arc::clone(&machine));
                    return Self { index, machine };
                }
            }
            assert!(
                start.elapsed() < PATIENCE,
                "{SLOTS} simulators stay alive: something keeps their `symbols()`"
            );
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if !self.machine.is_inherited() {
            self.machine.lock().shut_down();
            *occupant(self.index) = None;
        }
    }
}

pub(crate) fn machine_in(index: usize) -> Arc<Machine> {
    occupant(index).clone().unwrap_or_else(|| {
        abort("a function was called after its `Sim` and `symbols()` were dropped")
    })
}

/// The machine behind the names that the shared library exports.
pub(crate) fn exported_machine(vendor: Vendor) -> &'static Arc<Machine> {
    static MACHINES: [OnceLock<Arc<Machine>>; 2] = [const { OnceLock::new() }; 2];
    MACHINES[vendor as usize]
        .get_or_init(|| Machine::new(Builder { abort_on_violation: true, ..Builder::new(vendor) }))
}
