//! Holds a file's system calls, or the vendor's reads, back, so that a test can act while I/O is in flight.

use std::sync::{Arc, Condvar, Mutex};

use gpu_lease::Routing;
use gpu_lease::io::OpenOptions;
use gpu_lease::io::faults::{Call, Fault};
use gpu_lease_sim as sim;

use super::{Rig, eventually};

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
    /// For `OpenOptions::faults`. The direct route makes no such calls: see [`ReadStall`].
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

/// As [`Stall`], for a large, aligned read into a rig's device, on whichever route that takes.
pub struct ReadStall<'a> {
    rig: &'a Rig,
    system: Stall,
    is_direct: bool,
}

impl<'a> ReadStall<'a> {
    pub fn new(rig: &'a Rig) -> Self {
        let is_direct = rig.is_simulated() && rig.routing != Routing::Staged;
        if is_direct {
            rig.sim().inject(sim::Fault::on(sim::Call::Read).onwards().stall());
        }
        Self { rig, system: Stall::default(), is_direct }
    }

    /// For opening the file that is to stall.
    pub fn options(&self) -> OpenOptions {
        self.rig.options().faults(self.system.hook())
    }

    #[track_caller]
    pub fn wait_until_reached(&self) {
        if self.is_direct {
            self.rig.sim().wait_for_stalls(1)
        } else {
            self.system.wait_until_reached()
        }
    }
}

impl Drop for ReadStall<'_> {
    fn drop(&mut self) {
        if self.is_direct {
            self.rig.sim().release_stalls();
        }
    }
}
