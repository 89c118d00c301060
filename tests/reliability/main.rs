//! The library under faults, random use and long load. `--nocapture` shows the figures.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `GPU_LEASE_REPLAY` | Runs one case, as a failure names it: `'simulation 17'` is seed 17. |
//! | `GPU_LEASE_SEEDS` | How many seeds the simulation runs. |
//! | `GPU_LEASE_SOAK_SECONDS` | How long the soak runs, with `--ignored`. Ten minutes by default. |
#![allow(clippy::unwrap_used, reason = "a failure here fails the test")]

mod audit;
mod series;
mod simulation;
mod soak;
#[path = "../support/mod.rs"]
mod support;
mod sweep;
