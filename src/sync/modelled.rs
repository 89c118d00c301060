//! Loom's threads, and a clock that moves only when a thread sleeps.

use std::io;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub(crate) use loom::sync::{Arc, Condvar, Mutex, MutexGuard, atomic};

/// Loom replays each run, so no run may depend on the real time.
static CLOCK: LazyLock<parking_lot::Mutex<Instant>> = LazyLock::new(|| Instant::now().into());

/// Loom's own macro cannot parse a `const` block.
macro_rules! per_thread {
    ($(static $name:ident: $type:ty = $value:expr;)*) => {
        loom::thread_local! { $(static $name: $type = $value;)* }
    };
}
pub(crate) use per_thread;

pub(crate) fn now() -> Instant {
    *CLOCK.lock()
}

pub(crate) fn sleep(time: Duration) {
    *CLOCK.lock() += time;
    loom::thread::yield_now();
}

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    builder().name(name.into()).spawn(work).map(drop)
}

pub(crate) fn builder() -> loom::thread::Builder {
    // In words. The default is too small for a debug build.
    loom::thread::Builder::new().stack_size(1 << 15)
}

/// Loom's waits never time out. This one always does, and loom tries the other threads' steps
/// both before and after it.
pub(super) fn wait_for<'a, T>(
    _: &Condvar,
    guard: MutexGuard<'a, T>,
    limit: Duration,
) -> MutexGuard<'a, T> {
    // A real wait ends a little late too.
    *CLOCK.lock() += limit + Duration::from_nanos(1);
    guard
}
