//! The memory's side of a step: between its slot and the job's leases.

use std::ptr;

use super::{Flight, Runner};
use crate::device::api::CopyKind;
use crate::error::{Direction, Result};
use crate::io::plan::{Hop, Piece, Plan, Request};
use crate::pool::Access;

/// Moves the first `len` bytes of a piece between its runs at `spread`, which lie as in the file,
/// and `joined`, where they lie end to end. A read moves them to `joined`.
///
/// # Safety
/// Both must be host memory, apart from each other, that nothing else writes meanwhile.
unsafe fn shuffle(direction: Direction, piece: &Piece, len: usize, spread: usize, joined: usize) {
    for (in_file, in_memory, len) in piece.runs(len) {
        let (spread, joined) = ((spread + in_file) as *mut u8, (joined + in_memory) as *mut u8);
        let (from, to) =
            if direction == Direction::Read { (spread, joined) } else { (joined, spread) };
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(from, to, len) };
    }
}

/// Moves a packed copy's pieces between their requests' pages and the copy's own room.
///
/// # Safety
/// `slot` must be the step's, with no I/O or GPU work on it.
unsafe fn repack(direction: Direction, plan: &Plan, hop: &Hop, slot: usize) {
    for index in hop.packed.clone() {
        let piece = &plan.pieces[index];
        // SAFETY: the planner put both ranges inside the slot, and apart.
        unsafe {
            shuffle(
                direction,
                piece,
                piece.len(),
                slot + plan.places[index],
                slot + hop.at + (piece.address - hop.address),
            )
        };
    }
}

impl Runner<'_> {
    /// Before a write from host memory, copies the request's pieces into the slot.
    pub(super) fn gather(&self, key: usize, request: &Request) {
        let (plan, Flight { step, slot, .. }) = (&self.job.plan, &self.flights[key]);
        let (Direction::Write, 0, Some(slot)) = (self.job.direction, step.space, slot) else {
            return;
        };
        for index in request.pieces.clone() {
            let piece = &plan.pieces[index];
            // SAFETY: the job has borrowed the piece, and its place in the slot is not in use yet.
            unsafe {
                shuffle(
                    Direction::Write,
                    piece,
                    piece.len(),
                    slot.as_ptr() as usize + plan.places[index],
                    piece.address,
                )
            };
        }
    }

    /// Before a write from device memory, copies all the step's pieces into the slot.
    pub(super) fn download(&mut self, key: usize) -> Result<()> {
        let (plan, step) = (&self.job.plan, self.flights[key].step);
        if self.job.direction == Direction::Read || step.space == 0 {
            return Ok(());
        }
        let (slot, stream, hops) =
            (self.slot(key)?, self.stream(step.space)?, &plan.hops[step.hops.clone()]);
        // SAFETY: the stream is drained below, and if that fails both sides are poisoned.
        let queued = hops.iter().try_for_each(|hop| unsafe {
            stream.copy(CopyKind::DeviceToHost, slot + hop.at, hop.address, hop.len)
        });
        if let Err(error) = stream.drain() {
            self.flights[key].slot.iter().for_each(|slot| slot.poison());
            self.job.tally.lock().lost.push((step.space, error.clone()));
            return Err(error);
        }
        queued?;
        // SAFETY: the copies have ended, and no write has started.
        hops.iter().for_each(|hop| unsafe { repack(Direction::Write, plan, hop, slot) });
        Ok(())
    }

    /// After a step's reads, moves what they put in the slot to its place. Bytes that the file did
    /// not supply are never moved: the slot holds another transfer's there.
    pub(super) fn deliver(&mut self, flight: &Flight<'_>) -> Result<()> {
        let (job, step) = (self.job, flight.step);
        let Some(lease) = &flight.slot else { return Ok(()) };
        let (plan, slot) = (&job.plan, lease.as_ptr() as usize);
        if step.space == 0 {
            for (index, len, _) in flight.progress(job).filter(|(_, _, issued)| !issued.in_place) {
                let piece = &plan.pieces[index];
                // SAFETY: the piece is this step's alone, and the reads have ended.
                unsafe {
                    shuffle(Direction::Read, piece, len, slot + plan.places[index], piece.address)
                };
            }
            return Ok(());
        }

        let stream = self.stream(step.space)?;
        // SAFETY: the slot is given an event below, and the runner accounts for its stream before
        // the job's memory is handed back.
        let upload =
            |to, at, len| unsafe { stream.copy(CopyKind::HostToDevice, to, slot + at, len) };
        let hops = &plan.hops[step.hops.clone()];
        let queued = if flight.requests.iter().all(|issued| issued.stop.is_none()) {
            // SAFETY: the reads have ended, and no copy has been queued.
            hops.iter().for_each(|hop| unsafe { repack(Direction::Read, plan, hop, slot) });
            hops.iter().try_for_each(|hop| upload(hop.address, hop.at, hop.len))
        } else {
            flight.progress(job).try_for_each(|(index, len, _)| {
                let (piece, at) = (&plan.pieces[index], plan.places[index]);
                piece.runs(len).try_for_each(|(in_file, in_memory, len)| {
                    upload(piece.address + in_memory, at + in_file, len)
                })
            })
        };
        lease.note(stream.cover(), Access::Read);
        queued
    }
}
