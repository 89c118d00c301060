//! The library's errors as Python exceptions.

use std::path::Path;

use gpu_lease::error::Cause;
use pyo3::exceptions::{
    PyBufferError, PyEOFError, PyException, PyMemoryError, PyOSError, PyRuntimeError,
    PyTimeoutError, PyValueError,
};
use pyo3::prelude::*;

pyo3::create_exception!(
    gpu_lease,
    Error,
    PyRuntimeError,
    "A failure of a GPU or its libraries, for which Python has no exception of its own."
);
pyo3::create_exception!(
    gpu_lease,
    SafetensorError,
    PyException,
    "A checkpoint is damaged, or does not have what was asked for."
);
pyo3::import_exception!(concurrent.futures, CancelledError);

/// Turns the library's error into an exception.
pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for gpu_lease::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| exception(&error))
    }
}

pub fn exception(error: &gpu_lease::Error) -> PyErr {
    with_message(error, error.to_string())
}

fn with_message(error: &gpu_lease::Error, message: String) -> PyErr {
    use gpu_lease::Error as E;
    // Given an errno, `OSError` picks its own subclass.
    let os = |errno: i32, message, path: &Path| {
        PyOSError::new_err((errno, message, path.as_os_str().to_owned()))
    };
    match error {
        E::Exhausted(_) | E::OutOfMemory { .. } => PyMemoryError::new_err(message),
        E::Timeout(_) => PyTimeoutError::new_err(message),
        E::OutOfRange { .. } | E::WrongDevice { .. } | E::Invalid(_) => {
            PyValueError::new_err(message)
        }
        E::NotHostMemory => PyBufferError::new_err(message),
        E::Checkpoint { .. } | E::NoTensor { .. } => SafetensorError::new_err(message),
        E::File { action, path, cause } => match cause.raw_os_error() {
            Some(errno) => {
                let cause = cause.to_string().replace(&format!(" (os error {errno})"), "");
                os(errno, format!("{cause} (cannot {action} it)"), path)
            }
            None => PyOSError::new_err(message),
        },
        E::Transfer(transfer) => match &transfer.cause {
            Cause::EndOfFile => PyEOFError::new_err(message),
            Cause::Os(errno) => os(*errno, message, &transfer.path),
            Cause::Cancelled => CancelledError::new_err(message),
            Cause::Other(cause) => with_message(cause, message),
            _ => Error::new_err(message),
        },
        _ => Error::new_err(message),
    }
}
