#![doc = include_str!("../README.md")]

mod abi;
mod builder;
mod call;
mod control;
mod fault;
mod hazard;
mod live;
mod machine;
mod runtime;
mod slot;
mod storage;
mod violation;

pub use builder::{Builder, HipFile};
pub use call::Call;
pub use control::{Address, Sim};
pub use fault::Fault;
pub use hipfile_sys::Vendor;
pub use live::Live;
pub use storage::Traffic;
pub use violation::{Rule, Violation};
