//! The engine's threads. They start when there is work, and end when there has been none.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::sync::{self, Condvar, Mutex};

type Task = Box<dyn FnOnce() + Send>;

pub(super) struct Workers {
    queue: Mutex<Queue>,
    posted: Condvar,
    /// Threads that are in a team, or asked to join one.
    teamed: AtomicUsize,
    most: usize,
    idle_limit: Duration,
}

#[derive(Default)]
struct Queue {
    tasks: VecDeque<Task>,
    threads: usize,
    waiting: usize,
    dismissed: bool,
}

impl Workers {
    pub fn new(most: usize, idle_limit: Duration) -> Arc<Self> {
        Arc::new(Self {
            queue: Mutex::default(),
            posted: Condvar::default(),
            teamed: AtomicUsize::new(0),
            most,
            idle_limit,
        })
    }

    /// Runs `task` on a worker, or here if the system has no thread to give.
    pub fn spawn(self: &Arc<Self>, task: Task) {
        if let Err(task) = self.post(task) {
            task();
        }
    }

    fn post(self: &Arc<Self>, task: Task) -> Result<(), Task> {
        let mut queue = self.queue.lock();
        if queue.tasks.len() >= queue.waiting && queue.threads < self.most {
            let workers = self.clone();
            let thread = sync::spawn("gpu-lease-io", move || workers.serve());
            queue.threads += usize::from(thread.is_ok());
        }
        if queue.threads == 0 {
            return Err(task);
        }
        queue.tasks.push_back(task);
        drop(queue);
        self.posted.notify_one();
        Ok(())
    }

    fn serve(&self) {
        while let Some(task) = self.next_task() {
            let _ = catch_unwind(AssertUnwindSafe(task));
        }
    }

    fn next_task(&self) -> Option<Task> {
        let idle_since = sync::now();
        let mut queue = self.queue.lock();
        while queue.tasks.is_empty() {
            let Some(left) =
                self.idle_limit.checked_sub(sync::now() - idle_since).filter(|_| !queue.dismissed)
            else {
                queue.threads -= 1;
                return None;
            };
            queue.waiting += 1;
            queue = self.posted.wait(queue, Some(left));
            queue.waiting -= 1;
        }
        queue.tasks.pop_front()
    }

    /// Lets the threads end as soon as they are idle.
    pub fn dismiss(&self) {
        self.queue.lock().dismissed = true;
        self.posted.notify_all();
    }

    /// Runs `lead` here, and `work` on each thread that is recruited. It returns or unwinds only once
    /// all of them have left it. Recruits that have not started by then never do, so a busy
    /// engine slows a caller down but cannot stop it.
    pub fn team(
        self: &Arc<Self>,
        lead: impl FnOnce(&Arc<Team>),
        work: &(dyn Fn(&Arc<Team>) + Sync),
    ) {
        // SAFETY: only the lifetime changes. Recruits take the reference under the lock, and it
        // is withdrawn and every taker waited for before this function ends.
        let shared = unsafe { std::mem::transmute::<&(dyn Fn(&Arc<Team>) + Sync), Work>(work) };
        let roll = Mutex::new(Roll { work: Some(shared), size: 1, at_work: 0, panic: None });
        let team = Arc::new(Team { workers: self.clone(), roll, left: Condvar::default() });
        self.teamed.fetch_add(1, Ordering::Relaxed);
        let own = catch_unwind(AssertUnwindSafe(|| lead(&team)));
        let mut roll = team.roll.lock();
        roll.work = None;
        while roll.at_work > 0 {
            roll = team.left.wait(roll, None);
        }
        self.teamed.fetch_sub(roll.size, Ordering::Relaxed);
        if let Some(panic) = own.err().or(roll.panic.take()) {
            drop(roll);
            resume_unwind(panic);
        }
    }
}

type Work = &'static (dyn Fn(&Arc<Team>) + Sync);

/// The threads that run one job.
pub(super) struct Team {
    workers: Arc<Workers>,
    roll: Mutex<Roll>,
    left: Condvar,
}

struct Roll {
    work: Option<Work>,
    size: usize,
    at_work: usize,
    panic: Option<Box<dyn Any + Send>>,
}

impl Team {
    /// Asks for workers to bring the team, with its caller, to `size`, as far as that keeps all
    /// teams together within `in_all` threads.
    pub fn grow_to(self: &Arc<Self>, size: usize, in_all: usize) {
        let spare = in_all.saturating_sub(self.workers.teamed.load(Ordering::Relaxed));
        if spare == 0 || size <= 1 {
            return;
        }
        let more = {
            let mut roll = self.roll.lock();
            let more = size.saturating_sub(roll.size).min(spare);
            roll.size += more;
            self.workers.teamed.fetch_add(more, Ordering::Relaxed);
            more
        };
        for _ in 0..more {
            let team = self.clone();
            let _ = self.workers.post(Box::new(move || team.join()));
        }
    }

    fn join(self: &Arc<Self>) {
        let mut roll = self.roll.lock();
        let Some(work) = roll.work else { return };
        roll.at_work += 1;
        drop(roll);
        let panic = catch_unwind(AssertUnwindSafe(|| work(self))).err();
        let mut roll = self.roll.lock();
        roll.panic = roll.panic.take().or(panic);
        roll.at_work -= 1;
        self.left.notify_all();
    }
}
