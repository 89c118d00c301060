//! The hipFile or cuFile driver, and guards for what is registered with it.
//!
//! Pools and files do all this by themselves. Use this module to ask what a machine can do, or to
//! call the vendor's library on your own terms.

mod buffer;
mod driver;
mod file;
mod library;
mod support;

pub use buffer::Buffer;
pub use driver::Driver;
pub use file::RegisteredFile;
pub use hipfile_sys::{Properties, Version};
pub use library::version;
pub use support::{Routing, check_file_system, check_machine};
pub(crate) use support::{is_worth_opening, opens_quickly};
