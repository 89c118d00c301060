//! Faults that users of similar libraries have met, and behaviour under load.
#![allow(clippy::unwrap_used, reason = "a failure here fails the test")]

#[path = "../support/mod.rs"]
mod support;

mod capacity;
mod drivers;
mod in_flight;
mod load;
mod reading;
mod saving;
mod streams;
