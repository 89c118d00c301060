//! Cuts items into pieces that one request can carry.

use super::{CHUNK, DISK_GAP, JOINT, PAGE, Piece, Survey, TINY};
use crate::error::Direction;

/// A host read of at least this many bytes has its partial pages cut off, so that the body can
/// go from the disk straight into place.
const WORTH_A_BODY: usize = 64 << 10;

impl Piece {
    /// Bytes `from..to` of a piece that is one run.
    fn part(self, from: usize, to: usize) -> Self {
        let slack = if to == self.run { self.slack } else { 0 };
        Self {
            offset: self.offset + from as u64,
            address: self.address + from,
            run: to - from,
            starts_region: self.starts_region && from == 0,
            slack,
            ..self
        }
    }

    /// Up to `count` of the runs, from run `first` on.
    fn some_runs(self, first: usize, count: usize) -> Self {
        let count = count.min(self.count - first);
        let slack = if first + count == self.count { self.slack } else { 0 };
        Self {
            offset: self.offset + first as u64 * self.stride,
            address: self.address + first * self.run,
            count,
            starts_region: self.starts_region && first == 0,
            slack,
            ..self
        }
    }

    /// The length of the head, and of the whole pages after it, where offset and address agree
    /// modulo a page. Only such a body can bypass the page cache without a copy.
    fn body(&self) -> (usize, usize) {
        let head = self.address.next_multiple_of(PAGE) - self.address;
        let agree = self.count == 1 && (self.offset + head as u64).is_multiple_of(PAGE as u64);
        match self.run.saturating_sub(head) / PAGE * PAGE {
            body if agree && body > 0 => (head, body),
            _ => (0, 0),
        }
    }
}

/// Leaves strided only what is cheaper to read with its gaps. A write may not touch the gaps.
pub(super) fn separate_runs(
    direction: Direction,
    pieces: Vec<Piece>,
    survey: &impl Survey,
) -> Vec<Piece> {
    if pieces.iter().all(|piece| piece.count == 1) {
        return pieces;
    }
    let mut separate = Vec::with_capacity(pieces.len());
    for piece in pieces {
        if piece.stride == piece.run as u64 {
            separate.push(Piece { run: piece.len(), count: 1, ..piece });
            continue;
        }
        let gaps_within = |limit| piece.stride <= (piece.run + limit) as u64;
        let dense = direction == Direction::Read
            && piece.run < TINY
            && (gaps_within(PAGE) || gaps_within(DISK_GAP) && !survey.is_cached(&piece));
        let together = if dense { JOINT / piece.run.max(piece.stride as usize) } else { 1 };
        separate.extend(
            (0..piece.count).step_by(together).map(|first| piece.some_runs(first, together)),
        );
    }
    separate
}

pub(super) fn into_chunks(
    direction: Direction,
    piece: Piece,
    survey: &impl Survey,
    out: &mut Vec<Piece>,
) {
    let (head, body) = piece.body();
    let direct = piece.space != 0 && survey.goes_direct(&piece, body) && body > 0;
    if direct || piece.space == 0 && direction == Direction::Read && body >= WORTH_A_BODY {
        at_chunk_boundaries(piece.part(0, head), out);
        at_chunk_boundaries(Piece { direct, ..piece.part(head, head + body) }, out);
        at_chunk_boundaries(piece.part(head + body, piece.run), out);
    } else if piece.count == 1 {
        at_chunk_boundaries(piece, out);
    } else {
        out.push(piece);
    }
}

fn at_chunk_boundaries(piece: Piece, out: &mut Vec<Piece>) {
    let mut from = 0;
    while from < piece.run {
        let to = (from + CHUNK - (piece.offset as usize + from) % CHUNK).min(piece.run);
        out.push(piece.part(from, to));
        from = to;
    }
}
