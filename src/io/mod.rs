//! Reads and writes between files and leases.
//!
//! Every call becomes a list of file ranges paired with memory ranges. A pure planner turns the
//! list into steps, and the calling thread runs them together with the [`Engine`]'s threads.

mod atomic;
mod batch;
mod engine;
#[cfg(feature = "fault-hooks")]
pub mod faults;
#[cfg(not(feature = "fault-hooks"))]
mod faults;
mod file;
mod job;
mod open_file;
mod options;
mod outcome;
mod plan;
mod report;
mod ring;
mod runner;
mod staging;
mod sys;
mod transfer;
mod workers;

pub use atomic::AtomicFile;
pub use batch::{Batch, Strided};
pub use engine::{Engine, EngineBuilder};
pub use file::File;
pub use options::OpenOptions;
pub use outcome::Outcome;
pub use report::{Reason, Report, Route};
pub use transfer::Transfer;
