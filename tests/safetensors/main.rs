//! Checkpoints, held against the reference `safetensors` crate on the host and both simulated
//! vendors.
#![cfg(feature = "safetensors")]
#![allow(clippy::unwrap_used, reason = "a failure here fails the test")]

#[path = "../support/mod.rs"]
mod support;

mod errors;
mod folders;
mod fuzz;
mod loading;
mod memory;
mod model;
mod published;
mod saving;
mod slicing;
mod streaming;
