//! The classes `Stats` and `Report`.

use std::collections::BTreeMap;

use gpu_lease::Outcome;
use pyo3::exceptions::PyBaseException;
use pyo3::prelude::*;

use crate::error::{OrRaise, exception};

macro_rules! stats {
    ($($field:ident),*) => {
        /// A pool's state, in bytes. `reserved` is always `leased + pending + free + withheld`.
        #[pyclass(frozen, eq, get_all, module = "gpu_lease")]
        #[derive(PartialEq)]
        pub struct Stats {
            $($field: usize),*
        }

        impl From<gpu_lease::Stats> for Stats {
            fn from(stats: gpu_lease::Stats) -> Self {
                Self { $($field: stats.$field),* }
            }
        }

        #[pymethods]
        impl Stats {
            fn __repr__(&self) -> String {
                let fields = [$(format!("{}={}", stringify!($field), self.$field)),*];
                format!("Stats({})", fields.join(", "))
            }
        }
    };
}

stats!(
    budget,
    reserved,
    leased,
    pending,
    free,
    withheld,
    padding,
    free_blocks,
    segments,
    registered_segments,
    failed_registrations
);

/// The bytes that a call moved, by route.
#[pyclass(frozen, module = "gpu_lease")]
pub struct Report {
    moved: gpu_lease::Report,
    failures: Vec<(usize, gpu_lease::Error)>,
}

impl Report {
    /// With `check`, the first item that failed is raised.
    pub fn of(outcome: Outcome, check: bool) -> PyResult<Self> {
        if check || outcome.results().len() == 0 {
            return outcome.into_result().map(Self::from).or_raise();
        }
        let failure = |(item, result): (_, Result<_, &gpu_lease::Error>)| {
            result.err().map(|error| (item, error.clone()))
        };
        let failures = outcome.results().enumerate().filter_map(failure).collect();
        Ok(Self { moved: outcome.report(), failures })
    }
}

impl From<gpu_lease::Report> for Report {
    fn from(moved: gpu_lease::Report) -> Self {
        Self { moved, failures: Vec::new() }
    }
}

#[pymethods]
impl Report {
    /// All the bytes.
    #[getter]
    fn nbytes(&self) -> u64 {
        self.moved.bytes()
    }

    /// Bytes of device memory that were handed to hipFile or cuFile.
    #[getter]
    fn direct(&self) -> u64 {
        self.moved.direct
    }

    /// Bytes of device memory that went through pinned memory.
    #[getter]
    fn staged(&self) -> u64 {
        self.moved.staged
    }

    /// Bytes of host or pinned memory.
    #[getter]
    fn host(&self) -> u64 {
        self.moved.host
    }

    /// Those of the staged and host bytes that bypassed the page cache.
    #[getter]
    fn uncached(&self) -> u64 {
        self.moved.uncached
    }

    /// The route that most bytes took: `"direct"`, `"staged"` or `"host"`.
    #[getter]
    fn route(&self) -> String {
        self.moved.route().to_string()
    }

    /// Why the bytes went as they did.
    #[getter]
    fn reasons(&self) -> Vec<String> {
        self.moved.reasons().map(|reason| reason.to_string()).collect()
    }

    /// The failed items of a batch that was run with `check=False`, by their index.
    #[getter]
    fn errors(&self, py: Python<'_>) -> BTreeMap<usize, Py<PyBaseException>> {
        self.failures.iter().map(|(item, error)| (*item, exception(error).into_value(py))).collect()
    }

    fn __repr__(&self) -> String {
        format!("<gpu_lease.Report of {} bytes: {}>", self.nbytes(), self.moved)
    }
}
