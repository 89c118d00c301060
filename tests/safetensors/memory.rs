//! How much memory a model takes, and how much of it comes back.

use gpu_lease::{Error, Pool};

use crate::model::*;
use crate::support::{KIB, MIB, Rig};

/// The pool frees nothing unasked, so what it holds after a load is its peak.
#[track_caller]
fn assert_within_bound(pool: &Pool, segment: usize, sizes: &[usize]) {
    let bytes: usize = sizes.iter().map(|len| len.next_multiple_of(256)).sum();
    let (stats, bound) = (pool.stats(), bytes + bytes / 20 + segment);
    assert!(stats.reserved + stats.padding <= bound, "{} and so on: {bound}, {stats:?}", sizes[0]);
}

#[test]
fn twenty_thousand_tiny_tensors_share_blocks() {
    let sizes: Vec<_> = (0..20_000).map(|index| 1 + index % 300).collect();
    let model = Model::of_sizes(sizes.clone());
    for rig in Rig::each() {
        let (checkpoint, pool) = (model.open(&rig), rig.pool());
        let mut tensors = checkpoint.load(&pool).unwrap().tensors;
        assert_within_bound(&pool, 4 * MIB, &sizes);
        if rig.is_simulated() {
            assert!(rig.sim().total_calls() < 1000, "tiny tensors should share copies");
            tensors = tensors.into_iter().step_by(7).collect();
        }
        assert_as_reference(&checkpoint, &tensors);
    }
}

#[test]
fn huge_tensors_take_whole_pages_and_staging_stays_within_its_limit() {
    // Each is just above a size class, which would waste 12%.
    let sizes = [32 * MIB + 1, 64 * MIB + 1, 32 * MIB + 1];
    for rig in Rig::each().map(|rig| rig.with_engine(|engine| engine.staging(8 * MIB))) {
        let pool = rig.pool();
        let _loaded = Model::of_sizes(sizes).open_sparse(&rig).load(&pool).unwrap();
        assert_within_bound(&pool, 4 * MIB, &sizes);
        assert_eq!(pool.stats().leased, 128 * MIB + 12 * KIB);
        assert!(rig.engine.staging_bytes() <= 8 * MIB);
    }
}

/// Only leases are taken, as a load takes them, so that gigabytes cost no time.
#[test]
fn awkward_sizes_stay_within_the_bound_with_any_segment_size() {
    let mut random = fastrand::Rng::with_seed(4);
    for rig in Rig::each() {
        for segment in [MIB, 4 * MIB, 64 * MIB] {
            let alike = [4097, 128 * KIB + 1, 256 * KIB - 1, 256 * KIB + 1, MIB + 1, 2 * MIB + 1]
                .into_iter()
                .chain([segment / 3 + 1, segment / 2 + 1, segment - 4096, segment + 1])
                .map(|len| vec![len; (40 * segment / len).min(4000)]);
            let mut any =
                |_| (0..200).map(|_| random.usize(1..2 * segment) >> random.u8(..12)).collect();
            for sizes in alike.chain((0..4).map(&mut any)) {
                let pool = rig.builder().segment_size(segment).build().unwrap();
                let _leases = pool.lease_packed(&sizes).unwrap();
                assert_within_bound(&pool, segment, &sizes);
            }
        }
    }
}

#[test]
fn a_budget_of_a_few_percent_above_the_model_is_enough() {
    let sizes = [3 * MIB + 1, 700, 300 * KIB, 5, MIB - 1, 100 * KIB].repeat(5);
    let bytes: usize = sizes.iter().sum();
    for rig in Rig::each() {
        let checkpoint = Model::of_sizes(sizes.clone()).open(&rig);
        let pool = rig.builder().segment_size(4 * MIB).budget(bytes + bytes / 50).build().unwrap();
        assert_as_reference(&checkpoint, &checkpoint.load(&pool).unwrap().tensors);

        let small = rig.pool_of(bytes - 1);
        assert!(matches!(checkpoint.load(&small), Err(Error::Exhausted(_))));
        assert_eq!(small.stats().leased, 0);
    }
}

#[test]
fn dropping_most_of_a_model_makes_room_for_it_again() {
    let sizes = [MIB + 1, 3000, 3000, 40 * KIB].repeat(20);
    for rig in Rig::each() {
        let (checkpoint, pool) = (Model::of_sizes(sizes.clone()).open(&rig), rig.pool_of(26 * MIB));
        let mut kept = checkpoint.load(&pool).unwrap().tensors;
        assert!(matches!(checkpoint.load(&pool), Err(Error::Exhausted(_))));

        kept.retain(|tensor| ["1", "40", "78"].contains(&&*tensor.name));
        assert!(pool.stats().leased < 2 * MIB, "{:?}", pool.stats());
        kept.extend(checkpoint.load(&pool).unwrap().tensors);
        assert_as_reference(&checkpoint, &kept);
    }
}

#[test]
fn a_kept_tensor_holds_one_segment_of_a_trimmed_pool() {
    for rig in Rig::each() {
        let (checkpoint, pool) = (Model::of_sizes([MIB; 24]).open_sparse(&rig), rig.pool());
        let kept = checkpoint.load(&pool).unwrap().tensors.swap_remove(9);
        pool.trim();
        assert_eq!(pool.stats().reserved, 4 * MIB);
        drop(kept);
        pool.trim();
        assert_eq!(pool.stats().reserved, 0);
    }
}
