//! The threads, rings and staging memory that transfers share.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::plan::CHUNK;
use super::ring::Ring;
use super::staging::{LARGEST_SLOT, Staging};
use super::workers::Workers;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::pool::Stats;
use crate::process::{Origin, PerProcess};
use crate::sync::Mutex;

/// Runs reads and writes. Clones share it.
///
/// Files use [`Engine::shared`] unless they are opened with another. An engine holds threads,
/// rings and staging memory only while it is in use.
#[derive(Clone)]
pub struct Engine(Arc<Inner>);

/// Builds an [`Engine`]. Start with [`Engine::builder`].
#[derive(Debug, Clone)]
#[must_use]
pub struct EngineBuilder {
    threads: usize,
    staging: usize,
    io_uring: bool,
    idle: Duration,
}

struct Inner {
    origin: Origin,
    settings: EngineBuilder,
    workers: Arc<Workers>,
    stock: Mutex<Stock>,
    /// The withheld bytes of staging that has been dropped.
    written_off: Arc<AtomicUsize>,
}

/// What is kept between transfers. Each flag says that the entry was used since the last sweep.
#[derive(Default)]
struct Stock {
    staging: Vec<(Arc<Staging>, bool)>,
    rings: Vec<(Ring, bool)>,
    rings_denied: bool,
    /// Set while a thread sweeps. Nothing is sent: dropping it wakes that thread to end.
    sweeper: Option<Sender<()>>,
}

impl EngineBuilder {
    /// How many threads, callers included, copy bytes over all transfers. The default is the
    /// number of cores that the process may use, up to 32, where memory bandwidth has run out.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// The most staging memory per device: 128 MiB by default, and at least 4 MiB.
    pub fn staging(self, bytes: usize) -> Self {
        Self { staging: bytes, ..self }
    }

    /// With `false`, uncached data is read on threads, as it is where io_uring is denied.
    pub fn io_uring(self, io_uring: bool) -> Self {
        Self { io_uring, ..self }
    }

    /// How long threads and staging memory are kept unused. The default is two seconds.
    /// Unpinning waits for the whole GPU, so raise it if you read every few seconds beside other work.
    pub fn idle_time(self, idle: Duration) -> Self {
        Self { idle, ..self }
    }

    /// Makes the engine. It starts nothing yet.
    pub fn build(self) -> Result<Engine> {
        if !(1..=1024).contains(&self.threads) {
            return Err(Error::Invalid(format!(
                "an engine takes 1 to 1024 threads, not {}",
                self.threads
            )));
        }
        if self.staging < LARGEST_SLOT {
            return Err(Error::Invalid(format!(
                "staging needs at least {LARGEST_SLOT} bytes, not {}",
                self.staging
            )));
        }
        let workers = Workers::new(2 * self.blocking_threads(), self.idle);
        Ok(Engine(Arc::new(Inner {
            origin: Origin::here(),
            settings: self,
            workers,
            stock: Mutex::default(),
            written_off: Arc::default(),
        })))
    }

    fn blocking_threads(&self) -> usize {
        (2 * self.threads).max(16)
    }
}

impl Engine {
    /// Starts an engine with other settings.
    pub fn builder() -> EngineBuilder {
        let threads = crate::machine::cores().min(32);
        EngineBuilder { threads, staging: 128 << 20, io_uring: true, idle: Duration::from_secs(2) }
    }

    /// The process's default engine. A forked child gets one of its own.
    pub fn shared() -> &'static Self {
        static ENGINE: PerProcess<Engine> = PerProcess::new();
        ENGINE.get(|| Self::builder().build().expect("the defaults are valid"))
    }

    /// Fails, with the system's reason, if this process cannot use io_uring.
    pub fn check_io_uring() -> Result<()> {
        Ring::new()
            .map(drop)
            .map_err(|error| Error::Unsupported(format!("io_uring is not available: {error}")))
    }

    /// The staging memory that the engine holds now, over all devices.
    pub fn staging_bytes(&self) -> usize {
        self.staging_stats().map(|stats| stats.reserved).sum()
    }

    /// The staging memory that was poisoned by failed GPU work, and is never used or freed again.
    pub fn withheld_bytes(&self) -> usize {
        let held: usize = self.staging_stats().map(|stats| stats.withheld).sum();
        held + self.or_shared().0.written_off.load(Ordering::Relaxed)
    }

    fn staging_stats(&self) -> impl Iterator<Item = Stats> {
        let pools = self.or_shared().0.stock.lock().staging.clone();
        pools.into_iter().map(|(staging, _)| staging.stats())
    }

    /// This engine, unless its threads were left behind in a parent process.
    pub(super) fn or_shared(&self) -> &Self {
        if self.0.origin.is_inherited() { Self::shared() } else { self }
    }

    pub(super) fn workers(&self) -> &Arc<Workers> {
        &self.0.workers
    }

    /// The size of a team whose threads are busy copying.
    pub(super) fn busy_threads(&self) -> usize {
        self.0.settings.threads
    }

    /// The size of a team whose threads sleep in one disk operation each.
    pub(super) fn blocking_threads(&self) -> usize {
        self.0.settings.blocking_threads()
    }

    /// The bytes that one thread keeps in flight: its share of half of staging, which leaves the
    /// other half for copies, but two chunks at least. By default that comes to 32 MiB in all on
    /// two cores and to 64 MiB or more from four on, which keeps an array of drives busy.
    pub(super) fn ring_bytes(&self) -> usize {
        let EngineBuilder { staging, threads, .. } = self.0.settings;
        (staging / 2 / threads).clamp(2 * CHUNK, 8 * CHUNK)
    }

    pub(super) fn staging(&self, device: &Device) -> Result<Arc<Staging>> {
        let mut stock = self.0.stock.lock();
        if let Some((staging, used)) =
            stock.staging.iter_mut().find(|(staging, _)| staging.device() == device)
        {
            *used = true;
            return Ok(staging.clone());
        }
        let staging =
            Arc::new(Staging::new(device, self.0.settings.staging, self.0.written_off.clone())?);
        stock.staging.push((staging.clone(), true));
        self.sweep_later(&mut stock);
        Ok(staging)
    }

    /// If this staging has lost memory, says so and has fresh staging take its place.
    pub(super) fn retire_if_damaged(&self, staging: &Arc<Staging>) -> bool {
        let damaged = staging.stats().withheld > 0;
        if damaged {
            self.0.stock.lock().staging.retain(|(kept, _)| !Arc::ptr_eq(kept, staging));
        }
        damaged
    }

    pub(super) fn take_ring(&self) -> Option<Ring> {
        let mut stock = self.0.stock.lock();
        if stock.rings_denied || !self.0.settings.io_uring {
            return None;
        }
        if let Some((ring, _)) = stock.rings.pop() {
            return Some(ring);
        }
        drop(stock);
        let refused = |error: &std::io::Error| {
            tracing::debug!(%error, "no io_uring, so threads read instead");
            // A lack of descriptors or of locked memory may pass.
            let passing =
                matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM));
            self.0.stock.lock().rings_denied = !passing;
        };
        Ring::new().inspect_err(refused).ok()
    }

    pub(super) fn return_ring(&self, ring: Ring) {
        if !ring.is_broken() && ring.in_flight() == 0 {
            let mut stock = self.0.stock.lock();
            stock.rings.push((ring, true));
            self.sweep_later(&mut stock);
        }
    }

    fn sweep_later(&self, stock: &mut Stock) {
        if stock.sweeper.is_none() {
            let (alive, dropped) = mpsc::channel();
            let (engine, idle) =
                (Arc::downgrade(&self.0), self.0.settings.idle.max(Duration::from_millis(1)));
            let thread = std::thread::Builder::new().name("gpu-lease-idle".into());
            stock.sweeper =
                thread.spawn(move || sweep(&engine, idle, &dropped)).ok().map(|_| alive);
        }
    }
}

/// Gives back whatever has gone unused, and ends when nothing is left.
fn sweep(engine: &Weak<Inner>, idle: Duration, dropped: &Receiver<()>) {
    while dropped.recv_timeout(idle) == Err(RecvTimeoutError::Timeout) {
        let Some(engine) = engine.upgrade() else { return };
        let mut stock = engine.stock.lock();
        stock.rings.retain_mut(|(_, used)| std::mem::take(used));
        let is_unused = |(staging, used): &mut (Arc<Staging>, bool)| {
            !std::mem::take(used) && Arc::strong_count(staging) == 1
        };
        let _unused: Vec<_> = stock.staging.extract_if(.., is_unused).collect();
        if stock.rings.is_empty() && stock.staging.is_empty() {
            stock.sweeper = None;
        }
        // Unpinning waits for the GPU, so it happens after this.
        drop(stock);
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.0.origin.is_inherited() {
            // One count that is never given back keeps the child from tearing anything down.
            std::mem::forget(self.0.clone());
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.workers.dismiss();
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.0.settings).finish()
    }
}
