//! The handle to a read or write that runs in the background.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fmt, thread};

use super::job::{self, Control, Ending};
use super::{Batch, Outcome};
use crate::error::Direction;
use crate::pool::{Lender, Returning, Span, Watcher};
use crate::process::Origin;
use crate::sync::{self, Condvar, Mutex, MutexGuard};

/// A read or write in progress. Await it on any runtime, or call [`wait`](Self::wait).
///
/// It gives back the memory `M` that it was started with, together with the result `R`, also after
/// a failure. The work does not depend on being polled, and owns its memory and files until it
/// has ended. Dropping the handle cancels a read; a write goes on to its end.
///
/// ```
/// use gpu_lease::{Device, File, Pool};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("shard.bin");
/// std::fs::write(&path, b"0123456789")?;
/// let lease = Pool::new(&Device::auto()?)?.lease(4)?;
/// let (lease, result) = File::open(&path)?.read_async(lease, 6).wait();
/// result?;
/// assert_eq!(lease.to_vec()?, b"6789");
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use = "the memory and the result come back through this handle"]
pub struct Transfer<M, R = Outcome> {
    shared: sync::Arc<Shared<(M, R)>>,
    direction: Direction,
    /// The pools that the memory returns to if the handle is dropped.
    lenders: Vec<Lender>,
    origin: Origin,
}

type Launch = Mutex<Option<Box<dyn FnOnce() + Send>>>;

struct Shared<T> {
    state: Mutex<State<T>>,
    ended: Condvar,
    control: Control,
    /// Hands the work to the engine. Whichever comes first takes it: the last GPU event that the
    /// work follows, or a cancellation.
    launch: Arc<Launch>,
}

struct State<T> {
    ended: bool,
    output: Option<thread::Result<T>>,
    waker: Option<Waker>,
    /// After `output`, so that it drops once the memory is back in its pools.
    returning: Vec<Returning>,
}

fn launch(launch: &Launch) {
    let work = launch.lock().take();
    if let Some(work) = work {
        work();
    }
}

impl<M: Send + 'static, R: Send + 'static> Transfer<M, R> {
    /// For a read, `memory` must own its spans alone, as leases do.
    pub(super) fn start(
        batch: Batch,
        direction: Direction,
        memory: M,
        spans: fn(&M) -> Vec<&Span>,
        finish: fn(Outcome) -> R,
    ) -> Self {
        let state =
            Mutex::new(State { ended: false, output: None, waker: None, returning: Vec::new() });
        let shared = sync::Arc::new(Shared {
            state,
            ended: Condvar::default(),
            control: Control::default(),
            launch: Arc::default(),
        });

        // Taken now, so that the transfer follows the GPU work queued so far and no more.
        let now = spans(&memory);
        let dependencies = job::dependencies(&batch, direction, &now);
        let addresses: Vec<_> = now.iter().map(|span| span.as_ptr() as usize).collect();
        let mut lenders: Vec<_> = now.iter().filter_map(|span| span.lender()).collect();
        lenders.dedup();
        let events = batch.after.iter().chain(dependencies.iter().flatten().flatten());
        let events: Vec<_> =
            events.filter(|event| matches!(event.is_done(), Ok(false))).cloned().collect();

        let (workers, worker_side) = (batch.engine().workers().clone(), shared.clone());
        let work = move || {
            let output = catch_unwind(AssertUnwindSafe(|| {
                let spans = spans(&memory);
                assert!(
                    spans.iter().map(|span| span.as_ptr() as usize).eq(addresses),
                    "`as_ref` changed its answer"
                );
                // SAFETY: this closure owns the memory, and for a read that is leases.
                let outcome = unsafe {
                    job::run(
                        &batch,
                        direction,
                        &spans,
                        dependencies,
                        Ending::Visible,
                        &worker_side.control,
                        job::carry_on,
                    )
                };
                // The files are let go before anyone hears of the end.
                drop(batch);
                (memory, finish(outcome))
            }));
            worker_side.end(output);
        };
        *shared.launch.lock() = Some(Box::new(move || workers.spawn(Box::new(work))));

        if events.is_empty() {
            launch(&shared.launch);
        } else {
            // No worker and no staging memory is tied up while the GPU is busy.
            let (watcher, later) = (Watcher::process_wide(), shared.launch.clone());
            watcher.after(events, move |_| launch(&later));
            watcher.poll_in_background();
        }
        Self { shared, direction, lenders, origin: Origin::here() }
    }
}

impl<T> Shared<T> {
    fn end(&self, output: thread::Result<T>) {
        let mut state = self.state.lock();
        (state.ended, state.output) = (true, Some(output));
        let waker = state.waker.take();
        drop(state);
        self.ended.notify_all();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl<T> State<T> {
    fn take(&mut self) -> T {
        self.output
            .take()
            .expect("a transfer was polled after it had ended")
            .unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<M, R> Transfer<M, R> {
    /// Waits for the end.
    ///
    /// # Panics
    /// In a forked child, where the parent's transfer will never end.
    pub fn wait(self) -> (M, R) {
        self.wait_timeout(Duration::MAX);
        self.state().take()
    }

    /// Waits for the end, for `limit` at most, and says whether it has come.
    pub fn wait_timeout(&self, limit: Duration) -> bool {
        let deadline = sync::now().checked_add(limit);
        let mut state = self.state();
        while !state.ended {
            match deadline.map(|deadline| deadline.saturating_duration_since(sync::now())) {
                Some(Duration::ZERO) => break,
                left => state = self.shared.ended.wait(state, left),
            }
        }
        state.ended
    }

    /// Whether [`wait`](Self::wait) would return at once. That does not mean success.
    pub fn is_done(&self) -> bool {
        self.state().ended
    }

    /// The bytes moved so far.
    pub fn bytes_done(&self) -> u64 {
        self.shared.control.done.load(Ordering::Relaxed)
    }

    /// Skips what has not started. The transfer ends once the steps in flight have, and items
    /// that are incomplete fail with [`Cause::Cancelled`](crate::error::Cause::Cancelled).
    pub fn cancel(&self) {
        if !self.origin.is_inherited() {
            self.shared.control.cancelled.store(true, Ordering::Relaxed);
            launch(&self.shared.launch);
        }
    }

    fn state(&self) -> MutexGuard<'_, State<(M, R)>> {
        assert!(
            !self.origin.is_inherited(),
            "a transfer started before a fork never ends in the child"
        );
        self.shared.state.lock()
    }
}

impl<M, R> Future for Transfer<M, R> {
    type Output = (M, R);

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<(M, R)> {
        let mut state = self.state();
        if state.ended {
            return Poll::Ready(state.take());
        }
        state.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

impl<M, R> Drop for Transfer<M, R> {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            return std::mem::forget(self.shared.clone());
        }
        let mut state = self.shared.state.lock();
        // Dropped here rather than by the worker, so the memory is back when this returns.
        let _output = state.output.take();
        if state.ended {
            return drop(state);
        }
        state.returning = self.lenders.drain(..).map(Lender::expect_return).collect();
        drop(state);
        if self.direction == Direction::Read {
            self.cancel();
        }
    }
}

impl<M, R> fmt::Debug for Transfer<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfer")
            .field("direction", &self.direction)
            .field("bytes_done", &self.bytes_done())
            .finish()
    }
}
