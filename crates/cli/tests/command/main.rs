//! Runs the `gpu-lease` binary as a user does, on the host and on the simulator's shared object.
#![allow(clippy::unwrap_used, reason = "a failure here fails the test")]

mod bench;
mod doctor;
mod load;
mod shell;
mod usage;
