//! The storage library: one implementation for hipFile and cuFile.

mod batch;
mod registry;
mod settings;
mod stream;
mod transfer;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use settings::Limit;
pub(crate) use stream::Slots;
pub use transfer::Traffic;
pub(crate) use transfer::{Failure, Operation, Request};

/// A file or a buffer is in use while a transfer holds a clone of its `Arc`.
#[derive(Default)]
pub(crate) struct Storage {
    pub use_count: i64,
    pub files: BTreeMap<usize, Arc<registry::File>>,
    /// Registered lengths, by base.
    pub buffers: BTreeMap<usize, Arc<usize>>,
    /// Flags, by stream.
    pub streams: BTreeMap<usize, u32>,
    pub batches: BTreeMap<usize, batch::Batch>,
    pub traffic: Traffic,
    stats: hipfile_sys::HipStatsLevel3,
    settings: settings::Settings,
}
