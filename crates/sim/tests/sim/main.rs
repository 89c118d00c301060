//! Drives the simulator through its C functions, as a library would.

#![allow(clippy::unwrap_used)]

mod client;
mod faults;
mod instances;
mod runtime;
mod storage;
