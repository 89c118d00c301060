//! The thread behind each stream, and the ways to hold it back.

use std::sync::{Arc, Condvar};
use std::time::Duration;

use super::stream::Mark;
use crate::hazard::Access;
use crate::machine::Driver;

type Work = Box<dyn FnOnce(&mut Driver<'_>) + Send>;

/// One entry of a stream's queue. The default one only marks a place.
#[derive(Default)]
pub(crate) struct Task {
    pub after: Vec<Mark>,
    pub accesses: Vec<Access>,
    pub work: Option<Work>,
}

impl Task {
    pub fn new(accesses: Vec<Access>, work: impl FnOnce(&mut Driver<'_>) + Send + 'static) -> Self {
        Self { after: Vec::new(), accesses, work: Some(Box::new(work)) }
    }
}

#[derive(Default)]
pub(crate) struct Schedule {
    /// Whether new streams start paused.
    pub paused: bool,
    pub max_delay: Duration,
    pub seed: u64,
}

impl Schedule {
    /// Draws with SplitMix64.
    fn next_delay(&mut self) -> Duration {
        self.seed = self.seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.seed ^ (self.seed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        self.max_delay.mul_f64((mixed ^ (mixed >> 31)) as f64 / u64::MAX as f64)
    }
}

impl Driver<'_> {
    pub(super) fn wake_worker(&mut self, id: usize) {
        if let Some(worker) = &self.streams[&id].worker {
            return worker.notify_one();
        }
        let wake = Arc::clone(self.stream_mut(id).worker.insert(Arc::default()));
        self.spawn("sim-stream", move |driver| driver.serve(id, &wake));
    }

    fn serve(&mut self, id: usize, wake: &Condvar) {
        while !self.shut_down {
            let stream = &self.streams[&id];
            match stream.queue.front() {
                None if stream.destroyed => return drop(self.streams.remove(&id)),
                Some(task) if !stream.paused => {
                    if task.after.iter().all(|mark| self.has_passed(mark)) {
                        self.run_next(id);
                    } else {
                        let after = task.after.clone();
                        self.wait_until(|state| {
                            state.shut_down || after.iter().all(|mark| state.has_passed(mark))
                        });
                    }
                }
                _ => self.sleep_on(wake),
            }
        }
    }

    fn run_next(&mut self, id: usize) {
        let Some(Task { accesses, work, .. }) = self.stream_mut(id).queue.pop_front() else {
            return;
        };
        let delay = self.schedule.next_delay();
        // The delay falls inside the claim, which widens the window in which a race is seen.
        self.claiming(&accesses, |driver| {
            if !delay.is_zero() {
                driver.unlocked(|| std::thread::sleep(delay));
            }
            if let Some(work) = work {
                work(driver);
            }
        });
        self.stream_mut(id).finished += 1;
        self.notify();
    }

    pub(crate) fn set_paused(&mut self, id: usize, paused: bool) {
        let stream = self.stream_mut(id);
        stream.paused = paused;
        if let Some(worker) = &stream.worker {
            worker.notify_one();
        }
    }

    pub(crate) fn set_all_paused(&mut self, paused: bool) {
        self.schedule.paused = paused;
        for id in self.streams.keys().copied().collect::<Vec<_>>() {
            self.set_paused(id, paused);
        }
    }

    /// Ends the threads. Work that has not started never runs.
    pub(crate) fn shut_down(&mut self) {
        self.shut_down = true;
        self.set_all_paused(true);
        self.release_stalls();
    }
}
