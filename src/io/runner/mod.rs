//! One thread's part in a job. It claims steps until none is left, reads cached bytes itself, and
//! keeps the disk busy with the others meanwhile.

mod disk;
mod memory;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustix::io::Errno;
use slab::Slab;

use super::job::{Ending, Job};
use super::plan::{CHUNK, Step};
use super::ring::Ring;
use super::staging::Staging;
use super::sys::{Io, Stop, exactly};
use super::workers::Team;
use super::{Engine, Reason, Report, Route};
use crate::alloc::Memory;
use crate::device::Stream;
use crate::error::{Cause, Direction, Error, Result};
use crate::pool::Lease;
use crate::register::Routing;

pub(super) struct Runner<'a> {
    job: &'a Job<'a>,
    team: &'a Arc<Team>,
    engine: &'a Engine,
    /// Declared before `flights`, so that on unwinding it drains before their slots are released.
    ring: Option<Ring>,
    asked_for_ring: bool,
    ring_bytes: usize,
    completions: Vec<(u64, Result<usize, Errno>)>,
    flights: Slab<Flight<'a>>,
    /// Flights whose bytes are in their slot, for the CPU to copy once the disk has new work.
    landed: VecDeque<usize>,
    /// By space, made on first use.
    lanes: Vec<Lane>,
    residency: disk::Residency,
    report: Report,
}

#[derive(Default)]
struct Lane {
    staging: Option<Arc<Staging>>,
    stream: Option<Stream>,
}

/// A step that has started.
struct Flight<'a> {
    step: &'a Step,
    slot: Option<Lease>,
    /// One for each request that has been issued.
    requests: Vec<Issued>,
    /// Requests in flight, plus one while more are being issued.
    open: usize,
}

struct Issued {
    /// Where its bytes go, or come from.
    io: Io,
    in_place: bool,
    /// The same widened to whole pages, if it bypasses the page cache.
    paged: Option<Io>,
    stop: Option<Stop>,
}

impl<'a> Runner<'a> {
    /// # Safety
    /// The job's memory must be free of GPU work, and for a read nobody else may use it.
    pub unsafe fn new(job: &'a Job<'a>, team: &'a Arc<Team>) -> Self {
        Self {
            job,
            team,
            engine: job.batch.engine(),
            ring: None,
            asked_for_ring: false,
            ring_bytes: 0,
            completions: Vec::new(),
            flights: Slab::new(),
            landed: VecDeque::new(),
            lanes: job.spaces.iter().map(|_| Lane::default()).collect(),
            residency: disk::Residency::default(),
            report: Report::default(),
        }
    }

    /// Calls `between` after each step that this thread starts.
    pub fn run(mut self, mut between: impl FnMut()) {
        let job = self.job;
        for step in std::iter::from_fn(|| job.claim_steps()).flatten() {
            // At each step, since other transfers may have ended and left their cores.
            let cores = self.engine.busy_threads();
            self.team.grow_to(cores.min(self.job.plan.shares()), cores);
            if self.job.is_cancelled() {
                self.fail_step(step, &Cause::Cancelled);
            } else if !(step.direct && self.run_direct(step)) {
                self.start(step);
            }
            between();
        }
        while self.advance() {}
    }

    /// Asks for threads that each wait for one disk operation, and so need no core of their own.
    fn recruit_sleepers(&self) {
        self.team
            .grow_to(self.engine.blocking_threads().min(self.job.plan.steps.len()), usize::MAX);
    }

    /// Finishes a step that has landed, or else waits for the ring. `false` if nothing is left.
    fn advance(&mut self) -> bool {
        let Some(key) = self.landed.pop_front() else { return self.reap(true) };
        self.finish(key);
        self.reap(false);
        true
    }

    /// Hands the step's one piece to the vendor's library. `false` means that it has to be staged.
    fn run_direct(&mut self, step: &Step) -> bool {
        let job = self.job;
        let piece = &job.plan.pieces[job.plan.pieces_of(step).start];
        let (file, device, buffer) =
            (job.file(piece.file as usize), &job.spaces[step.space], job.span_of(piece).buffer());
        let moved = match file.direct_handle(device) {
            Ok(None) => {
                self.report.note(Reason::DirectFailed);
                return false;
            }
            Ok(Some(handle)) => {
                self.recruit_sleepers();
                buffer.try_register();
                let address = piece.address - buffer.region().as_ptr() as usize;
                exactly(
                    Io { direction: job.direction, offset: piece.offset, address, len: piece.run },
                    |rest| {
                        // SAFETY: the range is this step's alone, as `new` was promised.
                        unsafe {
                            handle.transfer(
                                rest.direction,
                                buffer,
                                rest.address..rest.address + rest.len,
                                rest.offset,
                            )
                        }
                    },
                )
            }
            Err(error) => Err(Stop { done: 0, cause: error.into() }),
        };
        match moved {
            Ok(()) => self.count(Route::Direct, piece.run),
            Err(Stop { done, cause })
                if file.routing == Routing::Direct || matches!(cause, Cause::EndOfFile) =>
            {
                self.count(Route::Direct, done);
                job.fail(piece, done, &cause);
            }
            Err(Stop { cause, .. }) => {
                file.give_up_direct(device, &cause);
                self.report.note(Reason::DirectFailed);
                return false;
            }
        }
        true
    }

    fn start(&mut self, step: &'a Step) {
        let requests = Vec::with_capacity(step.requests.len());
        let key = self.flights.insert(Flight { step, slot: None, requests, open: 1 });
        let started = self
            .download(key)
            .and_then(|()| step.requests.clone().try_for_each(|request| self.issue(key, request)));
        if let Err(error) = started {
            let (plan, cause) = (&self.job.plan, error.into());
            let unissued = &plan.requests[step.requests.start + self.flights[key].requests.len()];
            plan.pieces[unissued.pieces.start..plan.pieces_of(step).end]
                .iter()
                .for_each(|piece| self.job.fail(piece, 0, &cause));
        }
        self.close(key);
        self.reap(false);
        // While the disk has nothing to do, more reading comes before any copying.
        let backlog = if self.ring_bytes > 0 { self.engine.ring_bytes() / CHUNK } else { 0 };
        while self.landed.len() > backlog {
            self.advance();
        }
    }

    /// The address of the flight's slot, which is leased on first use.
    fn slot(&mut self, key: usize) -> Result<usize> {
        let Flight { step, ref slot, .. } = self.flights[key];
        if let Some(slot) = slot {
            return Ok(slot.as_ptr() as usize);
        }
        let slot = self.lease_slot(step).or_else(|error| {
            // Failed GPU work, perhaps of an earlier transfer, may have used the staging up.
            let staging = self.lanes[step.space].staging.take();
            if staging.is_some_and(|staging| self.engine.retire_if_damaged(&staging)) {
                self.lease_slot(step)
            } else {
                Err(error)
            }
        })?;
        if step.space != 0 && slot.memory() != Memory::Pinned {
            self.report.note(Reason::NotPinned);
        }
        Ok(self.flights[key].slot.insert(slot).as_ptr() as usize)
    }

    fn lease_slot(&mut self, step: &Step) -> Result<Lease> {
        let kept = &mut self.lanes[step.space].staging;
        let staging = match kept {
            Some(staging) => staging.clone(),
            None => kept.insert(self.engine.staging(&self.job.spaces[step.space])?).clone(),
        };
        // This thread's own steps in flight hold slots, so it finishes them before it waits.
        loop {
            match staging.try_slot(step.slot) {
                Err(Error::Exhausted(_) | Error::OutOfMemory { .. }) if self.advance() => {}
                Err(Error::Exhausted(_) | Error::OutOfMemory { .. }) => {
                    return staging.slot(step.slot);
                }
                other => return other,
            }
        }
    }

    /// This thread's own stream on a GPU, which waits for nothing but its copies.
    fn stream(&mut self, space: usize) -> Result<Stream> {
        match &self.lanes[space].stream {
            Some(stream) => Ok(stream.clone()),
            None => Ok(self.lanes[space]
                .stream
                .insert(Stream::internal(&self.job.spaces[space])?)
                .clone()),
        }
    }

    /// Counts one of the flight's open parts as ended, and finishes the flight after the last.
    fn close(&mut self, key: usize) {
        let flight = &mut self.flights[key];
        flight.open -= 1;
        match flight {
            Flight { open: 1.., .. } => {}
            Flight { step: Step { space: 0, .. }, slot: Some(_), .. }
                if self.job.direction == Direction::Read =>
            {
                self.landed.push_back(key)
            }
            _ => self.finish(key),
        }
    }

    fn finish(&mut self, key: usize) {
        let (job, flight) = (self.job, self.flights.remove(key));
        if job.direction == Direction::Read
            && let Err(error) = self.deliver(&flight)
        {
            return self.fail_step(flight.step, &error.into());
        }
        let mut moved = 0;
        for (index, done, issued) in flight.progress(job) {
            moved += done;
            self.report.uncached += if issued.paged.is_some() { done as u64 } else { 0 };
            let piece = &job.plan.pieces[index];
            if let Some(stop) = issued.stop.as_ref().filter(|_| done < piece.len()) {
                job.fail(piece, done, &stop.cause);
            }
        }
        self.count(if flight.step.space == 0 { Route::Host } else { Route::Staged }, moved);
    }

    fn count(&mut self, route: Route, bytes: usize) {
        self.report.count(route, bytes);
        self.job.control.done.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    fn fail_step(&self, step: &Step, cause: &Cause) {
        self.job.plan.pieces[self.job.plan.pieces_of(step)]
            .iter()
            .for_each(|piece| self.job.fail(piece, 0, cause));
    }
}

impl Flight<'_> {
    /// Each issued piece's index, with its bytes that the file has supplied or taken.
    fn progress<'a>(
        &'a self,
        job: &'a Job<'_>,
    ) -> impl Iterator<Item = (usize, usize, &'a Issued)> {
        job.plan.requests[self.step.requests.clone()].iter().zip(&self.requests).flat_map(
            move |(request, issued)| {
                let reached = request.offset
                    + issued.stop.as_ref().map_or(request.len, |stop| stop.done) as u64;
                request
                    .pieces
                    .clone()
                    .map(move |index| (index, job.plan.pieces[index].complete(reached), issued))
            },
        )
    }
}

impl Drop for Runner<'_> {
    /// Nothing that this thread started is left running unaccounted for, even on unwinding.
    fn drop(&mut self) {
        if let Some(ring) = self.ring.take() {
            self.engine.return_ring(ring);
        }
        for (space, lane) in self.lanes.iter().enumerate() {
            let Some(stream) = &lane.stream else { continue };
            if matches!(self.job.ending, Ending::Queued(_)) && !std::thread::panicking() {
                let end = stream.cover();
                self.job.tally.lock().queued.push((space, end));
            } else if let Err(error) = stream.drain() {
                self.job.tally.lock().lost.push((space, error));
            }
        }
        self.job.tally.lock().report += self.report;
    }
}
