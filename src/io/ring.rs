//! An io_uring that one thread at a time keeps reads and writes in flight on.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use io_uring::{IoUring, Probe, opcode, types};
use rustix::io::Errno;

use super::sys::Io;
use crate::error::Direction;

/// The most operations in flight on one ring.
pub(super) const DEPTH: usize = 128;

pub(super) struct Ring {
    ring: IoUring,
    /// The tags of the entries that the kernel has not taken yet, oldest first.
    unsubmitted: VecDeque<u64>,
    in_flight: usize,
    /// The kernel refused to be entered, so nothing more is submitted.
    broken: bool,
}

impl Ring {
    pub fn new() -> io::Result<Self> {
        let ring = IoUring::builder().dontfork().build(DEPTH as u32)?;
        // Some sandboxes allow the set-up and nothing after it, and kernels before 5.6 have
        // neither the probe nor plain reads.
        ring.submitter().register_probe(&mut Probe::new())?;
        ring.submit_and_wait(0)?;
        Ok(Self { ring, unsubmitted: VecDeque::new(), in_flight: 0, broken: false })
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// Queues an operation. Fewer than [`DEPTH`] must be in flight.
    ///
    /// # Safety
    /// The file and the memory must stay valid, and the memory unused, until `tag` has come back
    /// from [`turn`](Self::turn) or the ring has dropped.
    pub unsafe fn push(&mut self, file: BorrowedFd<'_>, io: Io, tag: u64) {
        let (file, address, len) =
            (types::Fd(file.as_raw_fd()), io.address as *mut u8, io.len as u32);
        let entry = match io.direction {
            Direction::Read => opcode::Read::new(file, address, len).offset(io.offset).build(),
            Direction::Write => opcode::Write::new(file, address, len).offset(io.offset).build(),
        };
        if !self.broken {
            // SAFETY: the caller's promise.
            unsafe { self.ring.submission().push(&entry.user_data(tag)) }
                .expect("the ring has room");
        }
        self.unsubmitted.push_back(tag);
        self.in_flight += 1;
    }

    /// Submits what is queued and collects what has finished, after waiting for some if `wait`.
    /// An operation that the kernel never took comes back as `EAGAIN`.
    pub fn turn(&mut self, wait: bool, finished: &mut Vec<(u64, Result<usize, Errno>)>) {
        let before = finished.len();
        while self.in_flight > 0 {
            self.enter(wait);
            if self.broken {
                finished.extend(self.unsubmitted.drain(..).map(|tag| (tag, Err(Errno::AGAIN))));
            }
            let result =
                |code: i32| usize::try_from(code).map_err(|_| Errno::from_raw_os_error(-code));
            finished.extend(
                self.ring.completion().map(|entry| (entry.user_data(), result(entry.result()))),
            );
            self.in_flight -= finished.len() - before;
            if !wait || finished.len() > before {
                return;
            }
        }
    }

    fn enter(&mut self, wait: bool) {
        if !wait && self.unsubmitted.is_empty() {
            return;
        }
        if !self.broken {
            let entered = self.ring.submit_and_wait(wait.into());
            let taken = self.unsubmitted.len() - self.ring.submission().len();
            self.unsubmitted.drain(..taken);
            match entered.map_err(|error| error.raw_os_error()) {
                Ok(_) | Err(Some(libc::EINTR)) => return,
                Err(errno) => self.broken = !matches!(errno, Some(libc::EAGAIN | libc::EBUSY)),
            }
        }
        // What the kernel has taken finishes whether or not we can enter it.
        std::thread::sleep(Duration::from_micros(100));
    }
}

impl Drop for Ring {
    /// Closing a ring does not wait, and the kernel could write into freed memory afterwards.
    fn drop(&mut self) {
        while self.in_flight > 0 {
            self.turn(true, &mut Vec::new());
        }
    }
}
