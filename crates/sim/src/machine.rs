//! One simulated machine: all of its state behind one lock, which waits and transfers let go of.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use crate::fault::Faults;
use crate::hazard::Access;
use crate::live::Excused;
use crate::runtime::{Event, Gpu, Region, Schedule, Stream, Thread};
use crate::storage::Storage;
use crate::violation::abort;
use crate::{Builder, Call, Violation};

/// How many forks lie between this process and the one that made the first machine.
static FORKS: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Machine {
    pub config: Builder,
    forks: usize,
    state: Mutex<State>,
    /// Signalled when work finishes, and when a call stalls or is released.
    progress: Condvar,
}

#[derive(Default)]
pub(crate) struct State {
    pub initialized: bool,
    pub shut_down: bool,
    pub gpus: Vec<Gpu>,
    pub threads: BTreeMap<usize, Thread>,
    /// Device and pinned memory, by first address.
    pub regions: BTreeMap<usize, Region>,
    pub streams: BTreeMap<usize, Stream>,
    pub events: BTreeMap<usize, Event>,
    pub schedule: Schedule,
    pub storage: Storage,
    /// What the running transfers touch, each under its claim's number.
    pub claims: Vec<(usize, Access)>,
    pub faults: Faults,
    pub counts: BTreeMap<Call, usize>,
    pub excused: Excused,
    pub violations: Vec<Violation>,
}

impl Machine {
    pub fn new(config: Builder) -> Arc<Self> {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static WATCH_FORKS: Once = Once::new();
        // SAFETY: the handler only changes an atomic, which a forked child may do.
        WATCH_FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });

        let state = Mutex::new(State {
            gpus: (0..config.gpus).map(|_| Gpu::new()).collect(),
            ..State::default()
        });
        Arc::new(Self {
            config,
            forks: FORKS.load(Ordering::Relaxed),
            state,
            progress: Condvar::new(),
        })
    }

    /// Whether this is a forked child's copy, whose threads are gone and whose lock may be held for ever.
    pub fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Ordering::Relaxed)
    }

    pub fn lock(self: &Arc<Self>) -> Driver<'_> {
        if self.is_inherited() {
            abort("a forked child used the GPU runtime of its parent");
        }
        Driver { machine: self, call: None, guard: Some(self.guard()) }
    }

    /// A test that panics in a control poisons the lock, but leaves the state whole.
    fn guard(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A number that no other handle, thread or claim of any machine has had. So a stale handle is always noticed.
pub(crate) fn unique_id() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000_0000);
    NEXT.fetch_add(16, Ordering::Relaxed)
}

/// A machine with its lock held. Everything that the C functions and the controls do is a method of this.
pub(crate) struct Driver<'a> {
    machine: &'a Arc<Machine>,
    /// The C call being served. Controls and background work have none.
    pub call: Option<Call>,
    guard: Option<MutexGuard<'a, State>>,
}

const HELD: &str = "the lock is held except during a wait";

impl<'a> Driver<'a> {
    pub fn config(&self) -> &'a Builder {
        &self.machine.config
    }

    pub fn notify(&self) {
        self.machine.progress.notify_all();
    }

    /// Sleeps once on `condvar`. Anything may have changed afterwards.
    pub fn sleep_on(&mut self, condvar: &Condvar) {
        self.guard = self
            .guard
            .take()
            .map(|guard| condvar.wait(guard).unwrap_or_else(PoisonError::into_inner));
    }

    pub fn wait_until(&mut self, done: impl Fn(&State) -> bool) {
        while !done(self) {
            self.sleep_on(&self.machine.progress);
        }
    }

    /// Returns whether `done` came true in time. It looks every few milliseconds, so needs no signal.
    pub fn wait_for(&mut self, timeout: Duration, done: impl Fn(&State) -> bool) -> bool {
        let start = Instant::now();
        while !done(self) {
            let Some(left) = timeout.checked_sub(start.elapsed()) else { return false };
            let wait = self
                .machine
                .progress
                .wait_timeout(self.guard.take().expect(HELD), left.min(Duration::from_millis(2)));
            self.guard = Some(wait.unwrap_or_else(PoisonError::into_inner).0);
        }
        true
    }

    pub fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.guard = None;
        let result = work();
        self.guard = Some(self.machine.guard());
        result
    }

    /// Runs `work` on a new thread, once that gets the lock.
    pub fn spawn(&self, name: &str, work: impl FnOnce(&mut Driver<'_>) + Send + 'static) {
        let machine = Arc::clone(self.machine);
        if let Err(error) =
            std::thread::Builder::new().name(name.into()).spawn(move || work(&mut machine.lock()))
        {
            abort(format_args!("cannot start a thread: {error}"));
        }
    }
}

impl Deref for Driver<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.guard.as_ref().expect(HELD)
    }
}

impl DerefMut for Driver<'_> {
    fn deref_mut(&mut self) -> &mut State {
        self.guard.as_mut().expect(HELD)
    }
}
