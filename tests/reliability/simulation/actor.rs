//! One thread of a simulation, and the memory that it holds.

use std::ops::Range;
use std::path::PathBuf;

use fastrand::Rng;
use gpu_lease::{Lease, Result, Span, View};

use super::files::Flight;
use super::world::{FILE_LEN, World};
use crate::support::{PAGE, pattern};

pub enum Holder {
    Lease(Lease),
    View(View),
}

/// Memory, with the bytes that it holds once its queued work has run.
pub struct Held {
    pub holder: Holder,
    pub bytes: Vec<u8>,
    /// The stream that the last of its kernels is on. Ordering those is the user's job.
    pub kernels: Option<usize>,
}

impl Held {
    pub fn new(lease: Lease, bytes: Vec<u8>) -> Self {
        Self { holder: Holder::Lease(lease), bytes, kernels: None }
    }
}

impl AsRef<Span> for Held {
    fn as_ref(&self) -> &Span {
        match &self.holder {
            Holder::Lease(lease) => lease,
            Holder::View(view) => view,
        }
    }
}

impl AsMut<Span> for Held {
    fn as_mut(&mut self) -> &mut Span {
        match &mut self.holder {
            Holder::Lease(lease) => lease,
            Holder::View(_) => panic!("a view was picked for writing"),
        }
    }
}

/// An operation takes what it works on out of `held`, and puts it back only if all went well:
/// after an error its bytes are unknown.
pub struct Actor<'a> {
    pub world: &'a World<'a>,
    pub rng: Rng,
    pub held: Vec<Held>,
    pub flights: Vec<Flight>,
    /// A patterned file of this thread's own, which is put back after each write.
    pub target: PathBuf,
}

type Operation<'a> = fn(&mut Actor<'a>) -> Result<()>;

impl<'a> Actor<'a> {
    /// Each with its weight.
    const OPERATIONS: [(usize, Operation<'a>); 22] = [
        (10, Self::lease),
        (3, Self::lease_several),
        (5, Self::release),
        (1, Self::release_all),
        (3, Self::split),
        (3, Self::share),
        (4, Self::exchange),
        (5, Self::check),
        (2, Self::tend_pool),
        (4, Self::overwrite),
        (7, Self::copy),
        (7, Self::launch),
        (1, Self::use_passing_stream),
        (1, Self::hold_until),
        (2, Self::inject),
        (6, Self::read),
        (3, Self::read_batch),
        (3, Self::write),
        (2, Self::write_batch),
        (4, Self::start_transfer),
        (3, Self::end_transfer),
        (1, Self::save),
    ];

    pub fn new(world: &'a World<'a>, index: u64, rng: Rng) -> Self {
        let target = world.rig.scratch.patterned(&format!("target-{index}"), FILE_LEN);
        Self { world, rng, held: Vec::new(), flights: Vec::new(), target }
    }

    pub fn run(mut self, goes_on: impl Fn(u64) -> bool) -> u64 {
        let weighted = Self::OPERATIONS.iter().flat_map(|&(weight, what)| vec![what; weight]);
        let (operations, mut done) = (weighted.collect::<Vec<_>>(), 0);
        while goes_on(done) {
            let operation = match (self.held.len(), self.flights.len()) {
                (_, 4..) => Self::end_transfer,
                (..3, _) => Self::lease,
                (12.., _) => Self::release,
                _ => *self.rng.choice(&operations).unwrap(),
            };
            self.world.allow(operation(&mut self));
            done += 1;
        }
        while !self.flights.is_empty() {
            self.world.allow(self.end_transfer());
        }
        self.world.mailbox.lock().unwrap().append(&mut self.held);
        done
    }

    pub fn one_in(&mut self, odds: u8) -> bool {
        self.rng.u8(..odds) == 0
    }

    /// Mostly small, often whole pages, and now and then more than a chunk.
    pub fn size(&mut self) -> usize {
        let most = if self.one_in(20) { FILE_LEN - 2 * PAGE } else { 1 << self.rng.u8(4..20) };
        let size = self.rng.usize(..=most);
        if self.one_in(3) { size.next_multiple_of(PAGE) } else { size }
    }

    /// All of `len`, or any part.
    pub fn range(&mut self, len: usize) -> Range<usize> {
        let start = self.rng.usize(..=len);
        if self.rng.bool() { 0..len } else { start..self.rng.usize(start..=len) }
    }

    /// Where `memory` fits in a file. Half of the time that allows direct I/O.
    pub fn offset_for(&mut self, memory: &Span) -> u64 {
        let offset = self.rng.usize(..=FILE_LEN - PAGE - memory.len());
        let agreeing = offset / PAGE * PAGE + memory.as_ptr() as usize % PAGE;
        (if self.rng.bool() { agreeing } else { offset }) as u64
    }

    pub fn fresh_bytes(&mut self, len: usize) -> Vec<u8> {
        pattern(self.rng.u32(..).into(), len)
    }

    pub fn take(&mut self, suits: impl Fn(&Held) -> bool) -> Option<Held> {
        self.rng.shuffle(&mut self.held);
        self.held.iter().position(suits).map(|index| self.held.swap_remove(index))
    }

    pub fn take_any(&mut self) -> Held {
        self.take(|_| true).expect("an operation starts with three")
    }

    pub fn take_lease(&mut self) -> Option<Held> {
        self.take(|held| matches!(held.holder, Holder::Lease(_)))
    }

    /// Runs `change` on one of the leases, if there is any.
    pub fn change_lease(
        &mut self,
        change: impl FnOnce(&mut Self, &mut Held) -> Result<()>,
    ) -> Result<()> {
        let Some(mut held) = self.take_lease() else { return Ok(()) };
        change(self, &mut held).map(|()| self.held.push(held))
    }
}
