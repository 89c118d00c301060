//! A GPU buffer pool that gets file bytes into GPU memory at the speed of the hardware, and never
//! reuses a buffer that a disk or a GPU is still working on. It runs on AMD, on NVIDIA and, with no
//! GPU, on host memory.
//!
//! ```
//! use gpu_lease::{Device, File, Pool};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("shard.bin");
//! # std::fs::write(&path, vec![7; 1 << 20])?;
//! let pool = Pool::new(&Device::auto()?)?;
//! let mut lease = pool.lease(1 << 20)?;
//! let report = File::open(&path)?.read_into(&mut lease)?;
//! println!("read {} bytes on the route {report}", lease.len());
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Start with [`Pool`], [`Lease`] and [`File`]. [`Span`] has the methods that all memory shares,
//! [`Batch`] moves lists of ranges, and [`Transfer`] is the handle to work in the background.

pub mod alloc;
pub mod device;
pub mod error;
pub mod io;
mod machine;
#[cfg(test)]
#[cfg(gpu_lease_loom)]
mod models;
pub mod pool;
mod process;
pub mod register;
#[cfg(feature = "safetensors")]
pub mod safetensors;
mod sync;

#[cfg(doctest)]
#[doc = include_str!("../tests/compile_fail.md")]
mod compile_fail {}

pub use alloc::Memory;
pub use device::{Device, Event, Stream};
pub use error::{Error, Result};
pub use io::{AtomicFile, Batch, Engine, File, Outcome, Report, Strided, Transfer};
pub use pool::{Lease, Pool, Span, Stats, View};
pub use register::Routing;

/// The alignment of blocks and of direct I/O.
const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;

/// Runs the guide's snippets as tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
struct Guide;

/// Compiles the snippets of the page on checkpoints.
#[cfg(all(doctest, feature = "safetensors"))]
#[doc = include_str!("../docs/safetensors.md")]
struct Checkpoints;
