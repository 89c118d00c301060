//! Tensors as an iterator within a budget.

use std::ops::ControlFlow;

use gpu_lease::Error;
use gpu_lease::safetensors::{Checkpoint, Load};

use crate::model::*;
use crate::support::{KIB, MIB, Rig, Stall, eventually};

#[test]
fn a_kept_tensor_stays_intact_while_the_rest_stream_through_a_small_pool() {
    for rig in Rig::each() {
        let (checkpoint, pool) = (Model::of_sizes([MIB; 32]).open(&rig), rig.pool_of(8 * MIB));
        let mut tensors = everything(&checkpoint).prefetch(&pool, 8 * MIB);
        let first = tensors.next().unwrap().unwrap();
        assert_eq!(tensors.by_ref().map(Result::unwrap).count(), 31);
        assert_eq!(tensors.report().bytes(), 32 * MIB as u64);
        assert_as_reference(&checkpoint, &[first]);
    }
}

#[test]
fn keeping_every_tensor_ends_in_a_budget_error_once_the_pool_is_full() {
    for rig in Rig::each() {
        let (checkpoint, pool) = (Model::of_sizes([MIB; 32]).open(&rig), rig.pool_of(8 * MIB));
        let mut results: Vec<_> = everything(&checkpoint).prefetch(&pool, 8 * MIB).collect();
        assert!(matches!(results.pop(), Some(Err(Error::Exhausted(_)))));
        let kept: Vec<_> = results.into_iter().map(Result::unwrap).collect();
        assert_eq!(kept.len(), 8);
        assert_as_reference(&checkpoint, &kept);
    }
}

#[test]
fn any_budget_yields_every_tensor_in_order() {
    let model = Model::of_sizes([0, 3, 2 * MIB + 1, 0, 0, 70 * KIB, 300 * KIB, 1, 0]);
    for rig in Rig::each() {
        let (checkpoint, pool) = (model.open(&rig), rig.pool());
        for budget in [0, 1, 100 * KIB, MIB, usize::MAX] {
            let tensors = everything(&checkpoint).prefetch(&pool, budget);
            let tensors: Vec<_> = tensors.map(Result::unwrap).collect();
            let stored = checkpoint.tensors().iter().map(|tensor| tensor.name());
            assert!(tensors.iter().map(|tensor| &tensor.name).eq(stored));
            assert_as_reference(&checkpoint, &tensors);
        }
    }
}

#[test]
fn reading_runs_ahead_but_never_past_the_budget() {
    for rig in Rig::each() {
        for (len, count, budget) in [(512 * KIB, 24, 4 * MIB), (4, 3000, 128 * KIB)] {
            let (checkpoint, pool) = (Model::of_sizes(vec![len; count]).open(&rig), rig.pool());
            let tensors = everything(&checkpoint).prefetch(&pool, budget);
            let peak = tensors.map(|tensor| (pool.stats().leased, tensor.unwrap()).0).max();
            assert_eq!(peak, Some(budget));
        }
    }
}

#[test]
fn a_tensor_above_the_budget_is_loaded_alone() {
    for rig in Rig::each() {
        let (checkpoint, pool) = (Model::of_sizes([9, 3 * MIB, 9]).open(&rig), rig.pool());
        let _large = everything(&checkpoint).prefetch(&pool, MIB).nth(1).unwrap().unwrap();
        assert_eq!(pool.stats().leased, 3 * MIB);
    }
}

#[test]
fn mixed_sizes_stream_through_a_pool_that_just_holds_the_largest() {
    let mut random = fastrand::Rng::with_seed(2);
    let sizes = (0..60).map(|_| random.usize(..=2 * MIB) >> random.u8(..6)).chain([2 * MIB]);
    let model = Model::of_sizes(sizes);
    for rig in Rig::each() {
        let (checkpoint, pool) = (model.open_sparse(&rig), rig.pool_of(2 * MIB));
        let tensors = everything(&checkpoint).prefetch(&pool, 64 * MIB);
        assert_eq!(tensors.map(Result::unwrap).count(), 61);
    }
}

#[test]
fn progress_counts_what_was_yielded_and_can_cancel() {
    for rig in Rig::each() {
        let (checkpoint, pool) = (Model::of_sizes([1000; 9]).open(&rig), rig.pool());
        let mut seen = Vec::new();
        let note = |done, total| {
            seen.push((done, total));
            if done < 3000 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let results = everything(&checkpoint).progress(note).prefetch(&pool, 4 * KIB);
        assert!(matches!(results.collect::<Vec<_>>()[..], [Ok(_), Ok(_), Err(Error::Cancelled)]));
        assert_eq!(seen, [(1000, 9000), (2000, 9000), (3000, 9000)]);
        eventually("the memory is back", || pool.stats().leased == 0);
    }
}

#[test]
fn a_dropped_iterator_holds_memory_only_until_its_reads_end() {
    for rig in Rig::each() {
        let (pool, quick) = (rig.pool(), Model::of_sizes([MIB]).open(&rig));
        let (slow, stall) = (Model::of_sizes([MIB]).write(&rig, "slow"), Stall::default());
        let (hook, opener) = (stall.hook(), std::thread::current().id());
        let options = rig.options().faults(move |call| {
            if std::thread::current().id() == opener { None } else { hook(call) }
        });
        let slow = Checkpoint::open_with(slow, &options).unwrap();
        let both = [&quick, &slow].map(|checkpoint| checkpoint.tensors()[0].clone());

        let mut tensors = Load::new(both).prefetch(&pool, 2 * MIB);
        tensors.next().unwrap().unwrap();
        stall.wait_until_reached();
        drop(tensors);
        assert_eq!(pool.stats().leased, MIB);
        drop(stall);
        eventually("the memory is back", || pool.stats().leased == 0);
    }
}

#[test]
fn the_iterator_ends_after_a_read_error() {
    for rig in Rig::each() {
        let checkpoint = Model::of_sizes([MIB; 4]).open(&rig);
        resize(checkpoint.files()[0].path(), 2 * MIB);
        let mut tensors = everything(&checkpoint).prefetch(&rig.pool(), 4 * MIB);
        tensors.next().unwrap().unwrap();
        assert_says(tensors.next().unwrap().unwrap_err(), &["model.safetensors", "end of file"]);
        assert!(tensors.next().is_none());
    }
}
