#![doc = include_str!("../README.md")]

mod api;
pub mod code;
mod constants;
mod layout;
mod properties;
mod stats;
mod version;

pub use api::{Api, AsyncIoFn, IoFn, MissingSymbol};
pub use code::describe;
pub use constants::*;
pub use layout::{
    BatchHandle, Descriptor, FileHandle, IoEvent, IoParams, OsHandle, Status, Stream, Timespec,
};
pub use properties::{CuDriverProps, HipDriverProps, Properties};
pub use stats::{HipGpuStats, HipStatsLevel1, HipStatsLevel2, HipStatsLevel3};
pub use version::Version;

/// Whose libraries are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vendor {
    /// HIP and hipFile.
    Amd,
    /// CUDA and cuFile.
    Nvidia,
}

impl Vendor {
    /// The storage library's name, which is also the prefix of its symbols.
    pub const fn prefix(self) -> &'static str {
        match self {
            Self::Amd => "hipFile",
            Self::Nvidia => "cuFile",
        }
    }
}
