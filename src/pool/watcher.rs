//! Runs a piece of work once GPU events have finished.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use crate::device::Event;
use crate::process::PerProcess;
use crate::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use crate::sync::{self, Mutex};

/// Keeps a queue of events per stream, so that a slow stream holds back no other.
#[derive(Default)]
pub(crate) struct Watcher {
    state: Mutex<State>,
    /// Mirrors the number of queued events, so that polling an idle watcher takes no lock.
    queued: AtomicUsize,
}

#[derive(Default)]
struct State {
    queues: BTreeMap<(usize, usize), VecDeque<Entry>>,
    has_thread: bool,
}

struct Entry {
    event: Event,
    order: u64,
    then: Arc<Then>,
}

type Work = Box<dyn FnOnce(bool) + Send>;

/// Shared by the entries of one piece of work, and run when the last of them drops.
struct Then {
    work: Mutex<Option<Work>>,
    failed: AtomicBool,
}

/// The pauses between polls: short at first, since most waits are.
pub(super) struct Backoff(Duration);

impl Backoff {
    pub fn new() -> Self {
        Self(Duration::from_micros(5))
    }

    pub fn next(&mut self) -> Duration {
        self.0 = (self.0 * 3 / 2).min(Duration::from_millis(1));
        self.0
    }
}

impl Watcher {
    /// The watcher of whatever belongs to no pool.
    pub fn process_wide() -> &'static Arc<Self> {
        static WATCHER: PerProcess<Arc<Watcher>> = PerProcess::new();
        WATCHER.get(Arc::default)
    }

    /// Calls `work` once every event has ended, with whether they all ended well. Somebody has
    /// to poll for that to happen.
    pub fn after(&self, events: Vec<Event>, work: impl FnOnce(bool) + Send + 'static) {
        let then = Arc::new(Then {
            work: Mutex::new(Some(Box::new(work))),
            failed: AtomicBool::new(false),
        });
        let mut state = self.state.lock();
        for event in events {
            let Some((stream, order)) =
                event.position().map(|(timeline, order)| (timeline.id(), order))
            else {
                continue;
            };
            let queue = state.queues.entry(stream).or_default();
            queue.insert(
                queue.partition_point(|entry| entry.order <= order),
                Entry { event, order, then: then.clone() },
            );
            self.queued.fetch_add(1, Ordering::Release);
        }
    }

    /// Drops `object` once every event has finished, and leaks it if one fails.
    pub fn hold(self: &Arc<Self>, events: Vec<Event>, object: impl Send + 'static) {
        self.after(events, |ok| if ok { drop(object) } else { std::mem::forget(object) });
        self.poll_in_background();
    }

    pub fn is_idle(&self) -> bool {
        self.queued.load(Ordering::Acquire) == 0
    }

    /// Whether everything queued waits for a graph capture to end.
    pub fn is_stuck(&self) -> bool {
        let state = self.state.lock();
        !state.queues.is_empty()
            && state
                .queues
                .values()
                .flat_map(VecDeque::front)
                .all(|entry| entry.event.is_deferred())
    }

    /// Runs the work whose events have ended. No lock is held during a query or the work.
    pub fn poll(&self) {
        if self.is_idle() {
            return;
        }
        let streams: Vec<_> = self.state.lock().queues.keys().copied().collect();
        for stream in streams {
            while let Some((event, order)) = self.front(stream) {
                let answer = event.is_done();
                if let Ok(false) = answer {
                    break;
                }
                if let (Some(entry), Err(error)) = (self.pop(stream, order), answer) {
                    tracing::warn!(%error, "GPU work failed, so what it used is never reused");
                    entry.then.failed.store(true, Ordering::Relaxed);
                }
            }
        }
    }

    fn front(&self, stream: (usize, usize)) -> Option<(Event, u64)> {
        self.state
            .lock()
            .queues
            .get(&stream)?
            .front()
            .map(|entry| (entry.event.clone(), entry.order))
    }

    /// Removes the first entry, unless another poller has been quicker.
    fn pop(&self, stream: (usize, usize), order: u64) -> Option<Entry> {
        let mut state = self.state.lock();
        let queue = state.queues.get_mut(&stream)?;
        let entry = queue.pop_front_if(|entry| entry.order == order)?;
        if queue.is_empty() {
            state.queues.remove(&stream);
        }
        self.queued.fetch_sub(1, Ordering::Release);
        Some(entry)
    }

    /// Makes sure that a thread polls until nothing is left.
    pub fn poll_in_background(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.has_thread || state.queues.is_empty() {
            return;
        }
        let watcher = self.clone();
        let thread = sync::spawn("gpu-lease-watch", move || watcher.run());
        state.has_thread = thread
            .inspect_err(|error| tracing::warn!(%error, "cannot start the event watcher"))
            .is_ok();
    }

    fn run(&self) {
        let mut backoff = Backoff::new();
        loop {
            let before = self.queued.load(Ordering::Relaxed);
            self.poll();
            if self.queued.load(Ordering::Relaxed) < before {
                backoff = Backoff::new();
            }
            sync::sleep(backoff.next());
            let mut state = self.state.lock();
            if state.queues.is_empty() {
                return state.has_thread = false;
            }
        }
    }
}

impl Drop for Then {
    fn drop(&mut self) {
        if let Some(work) = self.work.lock().take() {
            // The work may drop a user's object, whose panic is not the poller's business.
            let _ = catch_unwind(AssertUnwindSafe(|| work(!self.failed.load(Ordering::Relaxed))));
        }
    }
}
