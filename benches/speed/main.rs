//! Every benchmark, each with its baselines, on whichever device is present.
//!
//! `cargo bench --bench speed` runs them under criterion. With `-- --table`, the contestants of each
//! take turns and their ratios are printed. Either takes a filter, such as `alloc/`. The settings
//! are in `docs/performance.md`.
#![allow(clippy::unwrap_used, reason = "a benchmark that fails has nothing to report")]

mod alloc;
mod batches;
mod checkpoints;
mod child;
mod command;
mod gpu;
mod reads;
mod samples;
mod suite;
mod writes;

fn main() {
    if child::run() {
        return;
    }
    let mut suite = suite::Suite::from_args();
    alloc::contests(&mut suite);
    reads::contests(&mut suite);
    batches::contests(&mut suite);
    writes::contests(&mut suite);
    checkpoints::contests(&mut suite);
    command::contests(&mut suite);
    gpu::contests(&mut suite);
    suite.finish();
}
