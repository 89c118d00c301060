use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const BASE: usize = 1 << 40;

fn piece(item: usize, space: u16, offset: u64, at: usize, run: usize) -> Piece {
    Piece {
        item,
        file: 0,
        space,
        slack: 0,
        starts_region: false,
        direct: false,
        offset,
        address: BASE + at,
        run,
        count: 1,
        stride: 0,
    }
}

struct Machine {
    direct: bool,
    cached: bool,
}

impl Survey for Machine {
    fn identity(&self, file: u32) -> (u64, u64) {
        (0, file.into())
    }

    fn is_cached(&self, _: &Piece) -> bool {
        self.cached
    }

    fn goes_direct(&self, _: &Piece, _: usize) -> bool {
        self.direct
    }
}

fn staged(direction: Direction, pieces: Vec<Piece>) -> Result<Plan, Overlap> {
    plan(direction, pieces, &Machine { direct: false, cached: true })
}

#[test]
fn only_the_aligned_body_goes_to_the_vendor() {
    let cut = |offset, at| {
        let plan = plan(
            Direction::Read,
            vec![piece(0, 1, offset, at, 3 * PAGE)],
            &Machine { direct: true, cached: true },
        )
        .unwrap();
        plan.pieces.iter().map(|piece| (piece.run, piece.direct)).collect::<Vec<_>>()
    };
    assert_eq!(cut(100, 100), [(PAGE - 100, false), (2 * PAGE, true), (100, false)]);
    assert_eq!(cut(100, 0), [(3 * PAGE, false)]);
}

#[test]
fn neighbours_in_the_file_share_a_request_in_any_order() {
    let pieces = (0..50)
        .rev()
        .map(|index| piece(index, 0, index as u64 * 1000, (50 - index) * 5000, 900))
        .collect();
    let plan = staged(Direction::Read, pieces).unwrap();
    assert_eq!((plan.requests.len(), plan.requests[0].len), (1, 49_900));
}

#[test]
fn scattered_ranges_that_adjoin_on_the_gpu_share_a_copy() {
    let pieces = (0..64)
        .map(|index| piece(index, 1, (index as u64 * 37 % 64) << 20, index * 1000, 1000))
        .collect();
    let plan = staged(Direction::Read, pieces).unwrap();
    assert_eq!((plan.requests.len(), plan.hops.len(), plan.hops[0].len), (64, 1, 64_000));
}

#[test]
fn a_copy_runs_over_slack_but_over_no_other_gap() {
    let hops = |slack| {
        let pieces = (0..10)
            .map(|index| Piece { slack, ..piece(index, 1, index as u64 * 200, index * 256, 200) })
            .collect();
        staged(Direction::Read, pieces).unwrap().hops.len()
    };
    assert_eq!((hops(56), hops(55), hops(0)), (1, 10, 10));
}

#[test]
fn a_copy_never_spans_two_allocations() {
    let next = Piece { starts_region: true, ..piece(1, 1, 100, 100, 100) };
    assert_eq!(staged(Direction::Read, vec![piece(0, 1, 0, 0, 100), next]).unwrap().hops.len(), 2);
}

#[test]
fn a_narrow_column_takes_few_pieces() {
    let column = Piece { count: 1_000_000, stride: 64, ..piece(0, 0, 8, 0, 4) };
    assert!(staged(Direction::Read, vec![column]).unwrap().pieces.len() < 300);
}

#[test]
fn wider_gaps_are_read_from_the_disk_than_from_the_page_cache() {
    let requests = |gap: u64, cached| {
        let column = Piece { count: 8, stride: 1000 + gap, ..piece(0, 0, 0, 0, 1000) };
        let machine = Machine { direct: false, cached };
        plan(Direction::Read, vec![column], &machine).unwrap().requests.len()
    };
    assert_eq!([4096, 4097].map(|gap| requests(gap, true)), [1, 8]);
    assert_eq!([16_384, 16_385].map(|gap| requests(gap, false)), [1, 8]);
}

#[test]
fn overlapping_destinations_are_refused_and_sources_are_not() {
    let same_memory = || vec![piece(0, 0, 0, 0, 10), piece(1, 0, 100, 9, 10)];
    let same_file = || vec![piece(0, 0, 0, 0, 10), piece(1, 0, 9, 100, 10)];
    assert_eq!(staged(Direction::Read, same_memory()).unwrap_err(), Overlap(0, 1));
    assert_eq!(staged(Direction::Write, same_file()).unwrap_err(), Overlap(0, 1));
    assert!(
        staged(Direction::Read, same_file()).is_ok()
            && staged(Direction::Write, same_memory()).is_ok()
    );

    let column =
        |item, offset| Piece { count: 9, stride: 8, ..piece(item, 0, offset, item * 100, 4) };
    assert!(staged(Direction::Write, vec![column(0, 0), column(1, 4)]).is_ok());
    assert_eq!(
        staged(Direction::Write, vec![column(0, 0), column(1, 5)]).unwrap_err(),
        Overlap(0, 1)
    );
}

#[test]
fn a_partial_read_completes_a_prefix() {
    let runs = Piece { count: 3, stride: 10, ..piece(0, 0, 100, 0, 4) };
    assert_eq!(
        [0, 103, 104, 110, 112, 123, 124].map(|reached| runs.complete(reached)),
        [0, 3, 4, 4, 6, 11, 12]
    );
    let repeated = Piece { count: 3, stride: 0, ..piece(0, 0, 100, 0, 4) };
    assert_eq!([102, 104].map(|reached| repeated.complete(reached)), [2, 12]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_byte_is_planned_once_within_the_slot_limit(
        shapes in prop::collection::vec((0..5000usize, prop_oneof![1..300usize, 1..40_000usize, 1..5_000_000usize], 1..40usize, 0..20_000u64, any::<u8>()), 1..60),
        space in 0..2u16,
        write in any::<bool>(),
        direct in any::<bool>(),
        cached in any::<bool>(),
    ) {
        let (mut offset, mut at, mut items) = (0, 0, Vec::new());
        for (item, (gap, run, count, skip, slack)) in shapes.into_iter().enumerate() {
            let count = if run > 40_000 || gap % 2 == 0 { 1 } else { count };
            let next = Piece { count, stride: run as u64 + skip, slack, ..piece(item, space, offset, at, run) };
            (offset, at) = (next.end() + (gap % 3 * gap) as u64, at + next.len() + slack as usize);
            items.push(next);
        }
        let direction = if write { Direction::Write } else { Direction::Read };
        let plan = plan(direction, items.clone(), &Machine { direct, cached }).unwrap();

        let mut planned = vec![0; items.len()];
        for step in &plan.steps {
            prop_assert!(step.slot <= 2 * CHUNK);
            for request in &plan.requests[step.requests.clone()] {
                prop_assert!(request.at - request.lead() + request.paged_len() <= step.slot);
                for piece in &plan.pieces[request.pieces.clone()] {
                    let item = &items[piece.item];
                    let done = std::mem::replace(&mut planned[piece.item], piece.address - item.address + piece.len());
                    prop_assert_eq!(piece.address, item.address + done);
                    prop_assert_eq!(piece.offset, item.offset + (done / item.run) as u64 * item.stride + (done % item.run) as u64);
                    prop_assert!(request.offset <= piece.offset && piece.end() <= request.offset + request.len as u64);
                }
            }
            prop_assert!(plan.hops[step.hops.clone()].iter().all(|hop| hop.at + hop.len <= step.slot));
        }
        prop_assert_eq!(planned, items.iter().map(Piece::len).collect::<Vec<_>>());
    }
}
