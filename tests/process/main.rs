//! Tests that fork, exit, lower limits or depend on the environment. Each runs in a process of its
//! own, which is this binary started again.
#![allow(clippy::unwrap_used, reason = "a failure here fails the test")]

#[path = "../support/mod.rs"]
mod support;

mod child;
mod environment;
mod exit;
mod fork;
mod limits;
