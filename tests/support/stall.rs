//! Holds a file's system calls back, so that a test can act while I/O is in flight.

use std::sync::{Arc, Condvar, Mutex};

use gpu_lease::io::faults::{Call, Fault};

use super::eventually;

/// Blocks reads and writes until it is dropped. Declare it after the pool and the file, so that a
/// failing test lets the calls go before it waits for them.
#[derive(Default)]
pub struct Stall(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    reached: bool,
    released: bool,
}

impl Stall {
    /// For `OpenOptions::faults`. The direct route makes no such calls: stall it in the simulator.
    pub fn hook(&self) -> impl Fn(Call) -> Option<Fault> + Send + Sync + use<> {
        let shared = self.0.clone();
        move |call| {
            if matches!(call, Call::Read { .. } | Call::Write { .. }) {
                let mut state = shared.0.lock().unwrap();
                state.reached = true;
                drop(shared.1.wait_while(state, |state| !state.released));
            }
            None
        }
    }

    #[track_caller]
    pub fn wait_until_reached(&self) {
        eventually("a call reaches the stall", || self.0.0.lock().unwrap().reached);
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.0.lock().unwrap().released = true;
        self.0.1.notify_all();
    }
}
