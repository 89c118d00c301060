//! Random batches of reads and writes, against plain byte arrays. Whatever lies between the
//! ranges, in memory and in the files, serves as guard bytes.

use std::io::ErrorKind;
use std::ops::Range;

use gpu_lease::{Batch, File, Lease, Outcome, Strided};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::seeded::for_all;
use crate::support::*;

/// Of each of the two files, at first, and of each of the two buffers.
const SIZES: [usize; 2] = [5 * MIB + 77, 300 * KIB + 1];

#[derive(Debug, Clone)]
struct Item {
    source: usize,
    from: Index,
    destination: usize,
    /// From the end of the last item with that destination.
    gap: usize,
    len: usize,
    count: usize,
    /// Between the runs in the file.
    skip: usize,
    /// Whether the source agrees with the destination modulo a page.
    agrees: bool,
    /// Its place in the batch.
    rank: u8,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Call {
    Read,
    ReadOn,
    ReadAsync,
    Write,
    WriteAsync,
}

/// An item with its place worked out.
struct Placed {
    file: usize,
    runs: Strided,
    buffer: usize,
    at: usize,
}

fn item() -> impl Strategy<Value = Item> {
    let runs = prop_oneof![
        6 => (0..300usize, Just(1usize)),
        4 => (0..70 * KIB, Just(1)),
        2 => ((1..20usize).prop_map(|pages| pages * PAGE), Just(1)),
        1 => (0..3 * MIB, Just(1)),
        2 => (1..600usize, 0..300usize),
        1 => (1..40 * KIB, 0..8usize),
    ];
    let gap = || prop_oneof![2 => Just(0), 1 => 0..10usize, 1 => 0..3 * PAGE];
    let sides = (0..2usize, any::<Index>(), 0..2usize);
    (sides, runs, gap(), gap(), any::<(bool, u8)>()).prop_map(
        |((source, from, destination), (len, count), gap, skip, (agrees, rank))| Item {
            source,
            from,
            destination,
            gap,
            len,
            count,
            skip,
            agrees,
            rank,
        },
    )
}

/// Lays the destinations out one after another, and leaves out the items that do not fit. Some
/// reads run past the end of their file, and some writes extend it.
fn place(items: &[Item], reads: bool) -> Vec<Placed> {
    let (mut ends, mut placed) = ([0; 2], Vec::new());
    for &Item { source, from, destination, gap, len, count, skip, agrees, rank } in items {
        let (bytes, to) = (len * count, ends[destination] + gap);
        let Some(room) = SIZES[if reads { destination } else { source }].checked_sub(bytes) else {
            continue;
        };
        let from = from.index(if reads { SIZES[source] + PAGE } else { room + 1 });
        let from = if agrees { from / PAGE * PAGE + to % PAGE } else { from };
        let ((file, offset), (buffer, at)) = match reads {
            true => ((source, from), (destination, to)),
            false => ((destination, to), (source, from)),
        };
        if at <= room {
            ends[destination] = to + if reads { bytes } else { (len + skip) * count };
            let runs = Strided { offset: offset as u64, len, stride: (len + skip) as u64, count };
            placed.push((rank, Placed { file, runs, buffer, at }));
        }
    }
    placed.sort_by_key(|&(rank, _)| rank);
    placed.into_iter().map(|(_, placed)| placed).collect()
}

impl Placed {
    /// Does the item to the arrays, and gives the part of the buffer that the file was too short for.
    fn apply(&self, reads: bool, file: &mut Vec<u8>, buffer: &mut [u8]) -> Option<Range<usize>> {
        let Strided { offset, len, stride, count } = self.runs;
        (0..count).filter(|_| len > 0).find_map(|run| {
            let (offset, at) = (offset as usize + run * stride as usize, self.at + run * len);
            if reads {
                let there = &file[offset.min(file.len())..(offset + len).min(file.len())];
                buffer[at..][..there.len()].copy_from_slice(there);
                return (there.len() < len).then_some(at + there.len()..self.at + len * count);
            }
            file.extend_from_slice(&vec![0; (offset + len).saturating_sub(file.len())]);
            file[offset..][..len].copy_from_slice(&buffer[at..][..len]);
            None
        })
    }
}

fn run(rig: &Rig, call: Call, batch: Batch, mut leases: Vec<Lease>) -> (Vec<Lease>, Outcome) {
    let outcome = match call {
        Call::Read => batch.read(&mut leases),
        Call::ReadOn => batch.read_on(&mut leases, &rig.stream()),
        Call::Write => batch.write(&leases),
        Call::ReadAsync => return block_on(batch.read_async(leases)),
        Call::WriteAsync => return batch.write_async(leases).wait(),
    };
    (leases, outcome)
}

pub fn random_batches_match_a_byte_array(rig: &Rig) {
    let calls = [Call::Read, Call::ReadOn, Call::ReadAsync, Call::Write, Call::WriteAsync];
    let evicted_from = prop::option::weighted(0.4, 0..2 * MIB as u64);
    let step = (prop::sample::select(calls.to_vec()), evicted_from, vec(item(), 0..60));
    let pool = rig.pool();
    for_all(8, vec(step, 4), |steps| {
        let files: [File; 2] = [0, 1].map(|index| rig.patterned(&index.to_string(), SIZES[index]));
        let mut on_disk = SIZES.map(|len| pattern(0, len));
        let mut in_memory = SIZES.map(|len| pattern(123_457, len));
        let mut leases = Vec::from(SIZES.map(|len| pool.lease(len).unwrap()));
        for (lease, bytes) in leases.iter_mut().zip(&in_memory) {
            lease.copy_from_host(bytes).unwrap();
        }
        for (call, evicted_from, items) in steps {
            if let Some(from) = evicted_from {
                files.iter().for_each(|file| evict(file.path(), from));
            }
            let reads = !matches!(call, Call::Write | Call::WriteAsync);
            let (mut batch, items) = (Batch::new(), place(&items, reads));
            for item in &items {
                batch.push(&files[item.file], item.runs, item.buffer, item.at);
            }
            let outcome;
            (leases, outcome) = run(rig, call, batch, leases);
            for (item, result) in items.iter().zip(outcome.results()) {
                let memory = &mut in_memory[item.buffer];
                match (item.apply(reads, &mut on_disk[item.file], memory), result) {
                    (None, Ok(())) => {}
                    (Some(rest), Err(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                        // Nothing is promised about the rest of a range that failed.
                        let unspecified = leases[item.buffer].slice(rest.clone()).unwrap();
                        unspecified.copy_to_host(&mut memory[rest]).unwrap();
                    }
                    disagreement => panic!("{:?}: {disagreement:?}", item.runs),
                }
            }
            for index in 0..2 {
                assert_holds(&leases[index], &in_memory[index]);
                assert_bytes(&std::fs::read(files[index].path()).unwrap(), &on_disk[index]);
            }
        }
    });
}
