//! Checks against the vendors' real libraries and headers, with no GPU. `scripts/vendor-check`
//! fetches those and runs each module in the environment that it needs.
//!
//! Nothing here may name `gpu_lease_sim`: linking it would define the vendors' symbols, and the
//! `hip-link` build would then run on the simulator.

#![allow(clippy::unwrap_used)]

mod cufile;
mod declarations;
mod headers;
mod hip;
mod loading;
