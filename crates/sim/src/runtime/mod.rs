//! The GPU runtime: one implementation for HIP and the CUDA driver.

mod capture;
mod copy;
mod device;
pub(crate) mod error;
mod event;
mod mapping;
mod memory;
mod stream;
mod worker;

pub(crate) use capture::GLOBAL_MODE;
pub(crate) use copy::Direction;
pub(crate) use device::{Gpu, Thread};
pub(crate) use event::Event;
pub(crate) use memory::{Kind, Region, Span};
pub(crate) use stream::{NON_BLOCKING, Stream, is_default_stream};
pub(crate) use worker::{Schedule, Task};
