//! What the threads of a simulation share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use gpu_lease::io::{OpenOptions, faults};
use gpu_lease::{Device, File, Memory, Pool, Result, Span, Stream};

use super::actor::{Actor, Held};
use crate::audit::peek;
use crate::support::{KIB, MIB, PAGE, Rig, assert_bytes, settled};

/// The length of the patterned files. The largest leases span two chunks of them.
pub const FILE_LEN: usize = 3 * MIB;

pub struct World<'a> {
    pub rig: &'a Rig,
    pub pools: Vec<Pool>,
    pub streams: Vec<Stream>,
    pub options: OpenOptions,
    /// Two handles to one patterned file.
    pub sources: [File; 2],
    /// Memory on its way from one thread to another.
    pub mailbox: Mutex<Vec<Held>>,
    /// While this is set, calls are made to fail, so any of them may give an error.
    faulty: Arc<AtomicBool>,
    pub bytes_checked: AtomicU64,
}

impl<'a> World<'a> {
    /// Without `pooling`, one of the pools allocates for each lease.
    pub fn new(rig: &'a Rig, rng: &mut Rng, faulty: bool, pooling: bool) -> Self {
        let other = if rig.is_simulated() { rig.second_gpu() } else { Device::host() };
        let builders = [
            rig.builder().class(37 * PAGE),
            rig.builder().memory(Memory::Pinned),
            Pool::builder(&other).routing(rig.routing).pooling(pooling),
            Pool::builder(&Device::host()),
        ];
        let pools = builders.map(|builder| {
            let segment = rng.choice([256 * KIB, MIB, 64 * MIB]).unwrap();
            builder.budget(rng.usize(MIB..8 * MIB)).segment_size(segment).build().unwrap()
        });
        let (legacy, second) = (Stream::legacy(&rig.device), Stream::new(&other));
        let streams = vec![rig.stream(), rig.stream(), legacy.unwrap(), second.unwrap()];
        if rig.is_simulated() {
            rig.sim().delay(rng.u64(..), Duration::from_micros(rng.u64(..400)));
        }

        let is_faulty = Arc::new(AtomicBool::new(false));
        let options = rig.options().faults(weather(rng.fork(), is_faulty.clone()));
        let path = rig.scratch.patterned("source", FILE_LEN);
        let sources = [(); 2].map(|()| options.open(&path).unwrap());
        is_faulty.store(faulty, Relaxed);
        let (mailbox, bytes_checked) = Default::default();
        let pools = pools.into();
        Self { rig, pools, streams, options, sources, mailbox, faulty: is_faulty, bytes_checked }
    }

    pub fn is_faulty(&self) -> bool {
        self.faulty.load(Relaxed)
    }

    /// Runs each thread while `goes_on` says so of its count of operations, and gives their sum.
    pub fn run(&self, rng: &mut Rng, threads: u64, goes_on: impl Fn(u64) -> bool + Sync) -> u64 {
        let operations = thread::scope(|scope| {
            let start = |index| {
                let (rng, goes_on) = (rng.fork(), &goes_on);
                scope.spawn(move || Actor::new(self, index, rng).run(goes_on))
            };
            let actors: Vec<_> = (0..threads).map(start).collect();
            while !actors.iter().all(|actor| actor.is_finished()) {
                let stream = rng.choice(&self.streams).unwrap();
                let paused = self.rig.pause(stream);
                thread::sleep(Duration::from_micros(rng.u64(..2000)));
                drop(paused);
                thread::sleep(Duration::from_millis(2));
            }
            actors.into_iter().map(|actor| actor.join().unwrap()).sum()
        });
        self.mailbox.lock().unwrap().drain(..).for_each(|held| _ = self.allow(self.verify(&held)));
        operations
    }

    /// Checks that each pool which has lost nothing can still hand out its whole budget.
    pub fn end(self, rng: &mut Rng) -> Vec<Pool> {
        self.faulty.store(false, Relaxed);
        if self.rig.is_simulated() {
            self.rig.sim().clear_faults();
        }
        for pool in self.pools.iter().filter(|pool| settled(pool).withheld == 0) {
            let (budget, class) = (pool.stats().budget, (rng.usize(8..=16) * PAGE) << rng.u8(..3));
            let mut sizes = [budget, class];
            rng.shuffle(&mut sizes);
            for size in sizes {
                let leases: Result<Vec<_>> = (0..budget / size).map(|_| pool.lease(size)).collect();
                leases.unwrap();
            }
        }
        self.pools
    }

    /// The value, or `None` after an error that an injected fault may have caused.
    #[track_caller]
    pub fn allow<T>(&self, result: Result<T>) -> Option<T> {
        match result {
            Err(error) if !self.is_faulty() => panic!("with no fault: {error}"),
            result => result.ok(),
        }
    }

    #[track_caller]
    pub fn compare(&self, actual: &[u8], expected: &[u8]) {
        assert_bytes(actual, expected);
        self.bytes_checked.fetch_add(actual.len() as u64, Relaxed);
    }

    /// For memory whose writers should all have ended.
    #[track_caller]
    pub fn assert_shows(&self, memory: &Span, expected: &[u8]) {
        self.compare(&peek(self.rig, memory), expected);
    }

    pub fn verify(&self, held: &Held) -> Result<()> {
        held.as_ref().to_vec().map(|bytes| self.compare(&bytes, &held.bytes))
    }
}

/// Makes some ranges seem uncached and some calls come back short, which must change no result,
/// and fails a few calls while `faulty` is set.
fn weather(
    rng: Rng,
    faulty: Arc<AtomicBool>,
) -> impl Fn(faults::Call) -> Option<faults::Fault> + Send + Sync {
    use faults::{Call, Fault};
    let rng = Mutex::new(rng);
    move |call| {
        let mut rng = rng.lock().unwrap();
        match (call, rng.u8(..100)) {
            (_, 0) if faulty.load(Relaxed) => {
                rng.choice([libc::EIO, libc::ENOSPC, libc::EINVAL, libc::ENOMEM]).map(Fault::Fail)
            }
            (Call::Probe, ..30) => Some(Fault::Short(0)),
            (Call::Read { .. } | Call::Write { .. }, 1..4) => Some(Fault::Fail(libc::EINTR)),
            (Call::Read { .. } | Call::Write { .. }, 4..10) => {
                rng.choice([1, 1000, PAGE, 5 * PAGE]).map(Fault::Short)
            }
            _ => None,
        }
    }
}
