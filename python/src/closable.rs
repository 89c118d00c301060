//! The contents of an object that `with` or `close` can empty.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// A panic reaches Python as an exception, and must not make the object fail for ever after.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls work on a clone, so closing never takes anything away from one that is in progress.
pub struct Closable<T> {
    value: Mutex<Option<T>>,
    refusal: &'static str,
}

impl<T> Closable<T> {
    pub fn new(value: T, refusal: &'static str) -> Self {
        Self { value: Mutex::new(Some(value)), refusal }
    }

    pub fn get(&self) -> PyResult<T>
    where
        T: Clone,
    {
        self.with(|value| Ok(value.clone()))
    }

    /// `work` must neither wait nor run Python code.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> PyResult<R>) -> PyResult<R> {
        lock(&self.value).as_mut().map_or_else(|| Err(PyValueError::new_err(self.refusal)), work)
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.value).is_none()
    }

    pub fn close(&self) -> Option<T> {
        lock(&self.value).take()
    }
}

/// Drops something that may free GPU memory, and so wait for the device, without the GIL.
pub fn drop_detached(value: impl Send) {
    Python::try_attach(|py| py.detach(|| drop(value)));
}
