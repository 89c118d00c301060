//! Gives each thread a small number, which picks its cache in every pool.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// Threads beyond this many share lanes, which is slower and still correct.
pub(super) const LANES: usize = 256;

static TAKEN: [AtomicBool; LANES] = [const { AtomicBool::new(false) }; LANES];

/// Frees a lane when its thread exits. The next thread takes over the cached blocks with it.
struct Claim(Option<usize>);

crate::sync::per_thread! {
    // It has no destructor, so reading it is one load and works while the thread exits.
    static LANE: Cell<usize> = const { Cell::new(usize::MAX) };
    static CLAIM: Claim = Claim(TAKEN.iter().position(|taken| !taken.swap(true, Ordering::Relaxed)));
}

/// This thread's lane, or a number past [`LANES`] if it has not claimed one.
#[inline]
pub(super) fn peek() -> usize {
    LANE.with(Cell::get)
}

pub(super) fn claim() -> usize {
    static SHARERS: AtomicUsize = AtomicUsize::new(0);
    if peek() >= LANES {
        let own = CLAIM.try_with(|claim| claim.0).ok().flatten();
        let lane = own.unwrap_or_else(|| SHARERS.fetch_add(1, Ordering::Relaxed) % LANES);
        LANE.with(|cell| cell.set(lane));
    }
    peek()
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(lane) = self.0 {
            TAKEN[lane].store(false, Ordering::Relaxed);
        }
    }
}
