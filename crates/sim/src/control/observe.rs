//! What the code under test has done, and the state of the calling thread.

use super::Sim;
use crate::{Call, Live, Traffic, Violation};

/// Observations.
impl Sim {
    /// How many such calls have begun, including those that failed or are stalled.
    pub fn count(&self, call: Call) -> usize {
        self.lock().counts.get(&call).copied().unwrap_or(0)
    }

    /// How many calls of all kinds have begun.
    pub fn total_calls(&self) -> usize {
        self.lock().counts.values().sum()
    }

    /// What has not been released.
    pub fn live(&self) -> Live {
        self.lock().live()
    }

    /// What the storage library has moved.
    pub fn traffic(&self) -> Traffic {
        self.lock().storage.traffic
    }

    /// The GPUs, in order, on which a call has used a context, memory, a stream or an event.
    pub fn touched_gpus(&self) -> Vec<usize> {
        self.lock()
            .gpus
            .iter()
            .enumerate()
            .filter(|(_, gpu)| gpu.touched)
            .map(|(ordinal, _)| ordinal)
            .collect()
    }

    /// The violations so far.
    pub fn violations(&self) -> Vec<Violation> {
        self.lock().violations.clone()
    }

    /// Removes and returns the violations, so that a test which expects them can pass.
    pub fn take_violations(&self) -> Vec<Violation> {
        std::mem::take(&mut self.lock().violations)
    }
}

/// The calling thread's state.
impl Sim {
    /// The current GPU. A new thread has `Some(0)` on AMD and `None` on NVIDIA.
    pub fn current_device(&self) -> Option<usize> {
        self.lock().current()
    }

    /// Makes a GPU current, as a host program would. On NVIDIA this retains its context for good.
    #[track_caller]
    pub fn set_current_device(&self, gpu: usize) {
        self.control(|driver| {
            let gpu = driver.ordinal(gpu as i32)?;
            driver.initialized = true;
            driver.gpus[gpu].retains += 1;
            driver.make_current(Some(gpu));
            Ok(())
        });
    }

    /// HIP's last error, without clearing it. No CUDA driver call changes it.
    pub fn last_error(&self) -> i32 {
        self.lock().thread().last_error
    }

    /// Sets HIP's last error, as a failed call of the host program would.
    pub fn set_last_error(&self, code: i32) {
        self.lock().thread().last_error = code;
    }

    /// The capture mode: 0 for global, 1 for thread-local and 2 for relaxed.
    pub fn capture_mode(&self) -> i32 {
        self.lock().thread().capture_mode
    }
}
