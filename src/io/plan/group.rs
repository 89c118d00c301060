//! Joins pieces into requests, and requests into steps.

use std::ops::Range;

use super::{
    CHUNK, Hop, JOINT, PACKABLE, PAGE, Piece, Plan, REQUESTS_PER_STEP, Request, Step, TINY,
};
use crate::error::Direction;

impl Plan {
    pub(super) fn merge_requests(&mut self, direction: Direction) {
        let mut bytes = 0;
        for (index, piece) in self.pieces.iter().enumerate() {
            bytes += footprint(piece);
            match self.requests.last_mut() {
                Some(request)
                    if bytes <= CHUNK
                        && joins(direction, request, &self.pieces[index - 1], piece) =>
                {
                    request.len = request.len.max((piece.end() - request.offset) as usize);
                    request.pieces.end += 1;
                }
                _ => {
                    bytes = footprint(piece);
                    let (file, len) = (piece.file as usize, (piece.end() - piece.offset) as usize);
                    self.requests.push(Request {
                        file,
                        offset: piece.offset,
                        len,
                        pieces: index..index + 1,
                        at: 0,
                    });
                }
            }
        }
    }

    pub(super) fn fill_steps(&mut self) {
        self.places.reserve(self.pieces.len());
        let mut bytes = 0;
        for (index, request) in self.requests.iter_mut().enumerate() {
            let pieces = &self.pieces[request.pieces.clone()];
            let (space, direct) = (pieces[0].space as usize, pieces[0].direct);
            let own_bytes: usize = pieces.iter().map(footprint).sum();
            let fits = |step: &Step| {
                let alike = step.space == space && !step.direct && !direct;
                alike
                    && step.requests.len() < REQUESTS_PER_STEP
                    && step.slot + request.paged_len() <= CHUNK
                    && bytes + own_bytes <= CHUNK
            };
            if !self.steps.last().is_some_and(fits) {
                self.steps.push(Step {
                    space,
                    direct,
                    requests: index..index,
                    hops: 0..0,
                    slot: 0,
                });
                bytes = 0;
            }
            let step = self.steps.last_mut().expect("one was just made sure of");
            bytes += own_bytes;
            self.bytes += request.len;
            request.at = step.slot + request.lead();
            step.slot += request.paged_len();
            step.requests.end += 1;
            self.places.extend(
                pieces.iter().map(|piece| request.at + (piece.offset - request.offset) as usize),
            );
        }
        for index in 0..self.steps.len() {
            if self.steps[index].space != 0 {
                self.add_hops(index);
            }
        }
    }

    /// The pieces of all the step's requests.
    pub fn pieces_of(&self, step: &Step) -> Range<usize> {
        self.requests[step.requests.start].pieces.start
            ..self.requests[step.requests.end - 1].pieces.end
    }

    /// Packed copies get room of their own, after the requests' pages.
    fn add_hops(&mut self, step: usize) {
        let pieces = self.pieces_of(&self.steps[step]);
        let (step, mut first) = (&mut self.steps[step], pieces.start);
        step.hops.start = self.hops.len();
        for unit in self.pieces[pieces].chunk_by(Piece::packs_with) {
            let (address, last) = (unit[0].address, &unit[unit.len() - 1]);
            let (len, members) = (last.address + last.len() - address, first..first + unit.len());
            let in_place = |(piece, &at): (&Piece, &usize)| {
                piece.count == 1 && at == self.places[first] + (piece.address - address)
            };
            if unit.iter().zip(&self.places[members.clone()]).all(in_place) {
                self.hops.push(Hop { address, at: self.places[first], len, packed: 0..0 });
            } else {
                self.hops.push(Hop { address, at: step.slot, len, packed: members.clone() });
                step.slot += len;
            }
            first = members.end;
        }
        step.hops.end = self.hops.len();
    }
}

/// The bytes that a piece takes in memory, and at most in a packed copy.
fn footprint(piece: &Piece) -> usize {
    piece.len() + if piece.space != 0 && piece.run < PACKABLE { piece.slack as usize } else { 0 }
}

/// Whether `next` can be part of `request`, whose last piece is `last`.
fn joins(direction: Direction, request: &Request, last: &Piece, next: &Piece) -> bool {
    if last.file != next.file
        || last.space != next.space
        || last.direct
        || next.direct
        || next.offset < request.offset
    {
        return false;
    }
    let end = request.offset + request.len as u64;
    let span = request.lead() as u64 + next.end().max(end) - request.offset;
    match direction {
        Direction::Write => next.offset == end && !end.is_multiple_of(CHUNK as u64),
        Direction::Read if next.offset > end + PAGE as u64 => false,
        // Device memory is reached through the slot anyway. On the host, that is one more copy.
        Direction::Read if next.space != 0 => span <= CHUNK as u64,
        Direction::Read => last.run < TINY && next.run < TINY && span <= JOINT as u64,
    }
}
