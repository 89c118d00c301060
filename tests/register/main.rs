//! The `register` module, on the simulator's hipFile 0.4, hipFile 0.7 and cuFile.

#![allow(clippy::unwrap_used)]

mod batches;
mod blocking;
mod buffers;
mod driver;
mod machine;
mod queued;
mod streams;
#[path = "../support/mod.rs"]
mod support;
