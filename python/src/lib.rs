//! The native module of the Python package `gpu_lease`.
//!
//! Rust's borrow checker does not reach Python, so `memory` checks the same rules at run time. The
//! other modules translate arguments, results and errors.

mod batch;
mod buffer;
mod checkpoint;
mod closable;
mod device;
mod dlpack;
mod error;
mod file;
mod fresh;
mod interrupt;
mod layout;
mod memory;
mod operand;
mod pool;
mod report;
mod span;
mod transfer;

use pyo3::prelude::*;

/// Calls a function of `gpu_lease._interop`, which knows the frameworks.
macro_rules! interop {
    ($py:expr, $function:literal, $arguments:expr) => {{
        static FUNCTION: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
        FUNCTION.import($py, "gpu_lease._interop", $function).and_then(|f| f.call1($arguments))
    }};
}
use interop;

// Locks here are short and are taken with the GIL, which is what makes them safe across `fork`.
#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::{
        batch::Batch,
        checkpoint::{Checkpoint, StoredTensor, memory_file, save},
        device::Stream,
        error::{Error, SafetensorError},
        file::File,
        pool::Pool,
        report::{Report, Stats},
        span::{Lease, Span, View},
        transfer::Transfer,
    };

    #[pymodule_export]
    #[expect(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
