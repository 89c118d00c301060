//! The locks, atomics and threads that a forked child can reach.
//!
//! These come from `std`, whose locks keep no process-wide table that a child could inherit
//! locked. They ignore poisoning, because drop must never panic.
//!
//! Under `--cfg gpu_lease_loom` they come from loom, so that its models run the real code. Loom's
//! `Arc` cannot be a method's receiver, so this module's is only for counts that race to zero.

#[cfg_attr(not(gpu_lease_loom), path = "system.rs")]
#[cfg_attr(gpu_lease_loom, path = "modelled.rs")]
mod base;

use std::sync::PoisonError;
use std::time::Duration;

#[cfg(all(test, gpu_lease_loom))]
pub(crate) use base::builder;
pub(crate) use base::{Arc, MutexGuard, atomic, now, per_thread, sleep, spawn};

#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(base::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(base::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Condvar(base::Condvar);

impl Condvar {
    /// Sleeps until notified, or for `limit` if there is one. It may wake for no reason.
    pub(crate) fn wait<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        limit: Option<Duration>,
    ) -> MutexGuard<'a, T> {
        match limit {
            Some(limit) => base::wait_for(&self.0, guard, limit),
            None => self.0.wait(guard).unwrap_or_else(PoisonError::into_inner),
        }
    }

    pub(crate) fn notify_one(&self) {
        self.0.notify_one();
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}
