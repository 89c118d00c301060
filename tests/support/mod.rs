//! What the test binaries share. Each includes it with `#[path = "../support/mod.rs"] mod support;`.
#![allow(dead_code, unused_imports, reason = "no binary uses all of it")]
#![allow(clippy::unwrap_used, reason = "a failure here fails the test")]

mod accounts;
mod bytes;
mod rig;
mod scratch;
mod stall;
mod waiting;

pub use accounts::{assert_accounts, settled};
pub use bytes::{GUARD, Guarded, assert_bytes, assert_disjoint, assert_holds, gather, pattern};
pub use rig::{Paused, Rig, VENDORS, start_runtime};
pub use scratch::{Scratch, evict};
pub use stall::{ReadStall, Stall};
pub use waiting::{PATIENCE, block_on, eventually, poll_once, while_blocked};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const PAGE: usize = 4 * KIB;
