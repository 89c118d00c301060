//! A pool's statistics, checked whenever they are read.

use gpu_lease::{Pool, Stats};

use super::eventually;

/// Checks that the parts add up to what is reserved, and that this is within the budget.
#[track_caller]
pub fn assert_accounts(pool: &Pool) -> Stats {
    let stats = pool.stats();
    let parts = stats.leased + stats.pending + stats.free + stats.withheld;
    assert!(parts == stats.reserved && parts <= stats.budget, "{stats:?}");
    stats
}

/// Waits until every block is free or withheld.
#[track_caller]
pub fn settled(pool: &Pool) -> Stats {
    eventually("every block is back", || {
        let stats = assert_accounts(pool);
        stats.leased + stats.pending == 0
    });
    assert_accounts(pool)
}
