//! The hipFile or cuFile driver, and guards for what is registered with it.
//!
//! Pools and files do all this by themselves. Use this module to ask what a machine can do, or to
//! call the vendor's library on your own terms.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use gpu_lease::alloc::{Allocator, SystemAllocator};
//! use gpu_lease::register::{Buffer, RegisteredFile, RegisteredStream, Request};
//! use gpu_lease::{Device, Memory, Stream};
//!
//! let device = Device::cuda(0)?;
//! let region = SystemAllocator::new(&device, Memory::Device).allocate(1 << 20)?;
//! let buffer = Buffer::register(region, 0)?;
//! let file = Arc::new(RegisteredFile::new(&device, std::fs::File::open("shard.bin")?)?);
//! let stream = RegisteredStream::new(&Stream::new(&device)?, 0)?;
//!
//! let read = stream.submit(vec![buffer], vec![Request::read(&file, 0..1 << 20, 4096)]);
//! let (buffers, mut results) = read.wait();
//! results.remove(0)?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod batch;
mod buffer;
mod driver;
mod file;
mod library;
mod request;
mod stream;
mod submission;
mod support;

pub use batch::BatchIo;
pub use buffer::{Buffer, Refused};
pub use driver::Driver;
pub use file::RegisteredFile;
pub use hipfile_sys::{Properties, Version, code, describe};
pub use library::version;
pub use request::Request;
pub use stream::{RegisteredStream, StreamIo, stream_flags};
pub use submission::Finished;
pub use support::{
    Routing, check_batch_calls, check_file_system, check_machine, check_stream_calls,
    staged_before_opening,
};
pub(crate) use support::{is_worth_opening, opens_quickly};
