//! GPUs, CUDA's primary contexts, and which of them a thread has made current.

use std::cell::Cell;

use super::error::{self, Result, ensure};
use crate::Rule;
use crate::machine::{Driver, State, unique_id};

pub(crate) struct Gpu {
    pub touched: bool,
    pub used: usize,
    pub context: usize,
    pub retains: usize,
    pub legacy_stream: usize,
}

impl Gpu {
    pub fn new() -> Self {
        Self {
            touched: false,
            used: 0,
            context: unique_id(),
            retains: 0,
            legacy_stream: unique_id(),
        }
    }
}

#[derive(Default, PartialEq)]
pub(crate) struct Thread {
    /// CUDA's stack of contexts, as ordinals. HIP uses only the top.
    pub current: Vec<usize>,
    pub last_error: i32,
    pub capture_mode: i32,
    pub in_host_function: bool,
    /// The keys of its per-thread streams, by ordinal.
    pub streams: Vec<usize>,
}

/// The key has no destructor, so it works while other thread-locals are being destroyed.
pub(super) fn thread_id() -> usize {
    thread_local!(static ID: Cell<usize> = const { Cell::new(0) });
    if ID.get() == 0 {
        ID.set(unique_id());
    }
    ID.get()
}

impl State {
    pub fn thread(&mut self) -> &mut Thread {
        if !self.threads.contains_key(&thread_id()) {
            // Nothing says when a thread has ended, but a blank record is as good as none.
            self.threads.retain(|_, thread| *thread != Thread::default());
        }
        self.threads.entry(thread_id()).or_default()
    }

    pub fn ordinal(&self, device: i32) -> Result<usize> {
        usize::try_from(device)
            .ok()
            .filter(|&gpu| gpu < self.gpus.len())
            .ok_or(error::INVALID_DEVICE)
    }

    /// Replaces the top of the thread's stack.
    pub fn make_current(&mut self, gpu: Option<usize>) {
        let stack = &mut self.thread().current;
        stack.pop();
        stack.extend(gpu);
    }
}

impl Driver<'_> {
    pub(crate) fn init(&mut self, flags: u32) -> Result {
        ensure(flags == 0, error::INVALID_VALUE)?;
        ensure(!self.gpus.is_empty(), error::NO_DEVICE)?;
        self.initialized = true;
        Ok(())
    }

    /// HIP starts by itself; CUDA needs `cuInit`.
    pub(crate) fn ensure_started(&self) -> Result {
        if self.config().is_amd() {
            ensure(!self.gpus.is_empty(), error::NO_DEVICE)
        } else {
            ensure(self.initialized, error::NOT_INITIALIZED)
        }
    }

    /// A new thread is on device 0 under HIP, and has no context under CUDA.
    pub(crate) fn current(&mut self) -> Option<usize> {
        let default = self.config().is_amd().then_some(0);
        self.thread().current.last().copied().or(default)
    }

    /// The current GPU, for a call that works on it.
    pub(crate) fn use_current(&mut self) -> Result<usize> {
        let Some(gpu) = self.current() else {
            return Err(self.refuse(
                error::INVALID_CONTEXT,
                Rule::WrongDevice,
                "the thread has no current context",
            ));
        };
        ensure(self.config().is_amd() || self.gpus[gpu].retains > 0, error::CONTEXT_IS_DESTROYED)?;
        self.gpus[gpu].touched = true;
        Ok(gpu)
    }

    /// Checks that a C call which works on `gpu` has made it current. Controls need not.
    pub(crate) fn expect_current(&mut self, gpu: usize) -> Result {
        if self.call.is_some() {
            let current = self.use_current()?;
            self.gpus[gpu].touched = true;
            if current != gpu {
                self.violate(
                    Rule::WrongDevice,
                    format_args!("GPU {current} is current, but the work is for GPU {gpu}"),
                );
            }
        }
        Ok(())
    }

    pub(crate) fn retain_context(&mut self, device: i32) -> Result<usize> {
        let gpu = self.ordinal(device)?;
        let gpu = &mut self.gpus[gpu];
        gpu.touched = true;
        gpu.retains += 1;
        Ok(gpu.context)
    }

    pub(crate) fn release_context(&mut self, device: i32) -> Result {
        let gpu = self.ordinal(device)?;
        self.context_gpu(self.gpus[gpu].context)?;
        self.gpus[gpu].retains -= 1;
        if self.gpus[gpu].retains == 0 && self.owes_anything_on(gpu) {
            self.violate(
                Rule::InUse,
                format_args!("the context of GPU {gpu} was reset while it held objects"),
            );
        }
        Ok(())
    }

    pub(crate) fn context_gpu(&mut self, context: usize) -> Result<usize> {
        self.gpus.iter().position(|gpu| gpu.context == context && gpu.retains > 0).ok_or_else(
            || {
                self.refuse(
                    error::INVALID_CONTEXT,
                    Rule::DeadHandle,
                    format_args!("{context:#x} is no retained context"),
                )
            },
        )
    }

    pub(crate) fn push_context(&mut self, context: usize) -> Result {
        let gpu = self.context_gpu(context)?;
        self.thread().current.push(gpu);
        Ok(())
    }

    pub(crate) fn pop_context(&mut self) -> Result<usize> {
        match self.thread().current.pop() {
            Some(gpu) => Ok(self.gpus[gpu].context),
            None => Err(self.refuse(
                error::INVALID_CONTEXT,
                Rule::WrongDevice,
                "the thread has no context to pop",
            )),
        }
    }

    /// As from HIP 7: a failure stays until it is read.
    pub(crate) fn note_error(&mut self, code: i32) {
        if self.config().is_amd() && code != error::NOT_READY {
            self.thread().last_error = code;
        }
    }
}
