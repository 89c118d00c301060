//! Whole tensors, loaded at once.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use gpu_lease::io::faults::Call;
use gpu_lease::safetensors::{Checkpoint, Dtype, Load};
use gpu_lease::{Error, Memory};
use safetensors::tensor::TensorView;

use crate::model::*;
use crate::support::{Guarded, KIB, MIB, PAGE, Rig, assert_holds, evict, pattern};

#[test]
fn every_dtype_loads_from_a_file_that_the_reference_wrote() {
    let refusal = serde_json::from_str::<Dtype>("\"?\"").unwrap_err().to_string();
    assert_eq!(refusal.matches('`').count() / 2 - 1, DTYPES.len(), "a dtype is new: {refusal}");

    let data = DTYPES.map(|dtype| pattern(dtype as u64, 3 * dtype.bitsize()));
    let views = DTYPES.iter().zip(&data).map(|(&dtype, data)| {
        (dtype.to_string(), TensorView::new(dtype, vec![3, 8], data).unwrap())
    });
    let metadata = [("format".to_owned(), "pt".to_owned())].into();
    let bytes = safetensors::serialize(views, Some(metadata)).unwrap();
    for rig in Rig::each() {
        let checkpoint = open(&rig, &write(&rig, "weights", &bytes));
        assert_eq!(checkpoint.metadata().unwrap()["format"], "pt");
        assert_loads(&rig, &checkpoint);
    }
}

#[test]
fn scalars_empty_tensors_and_empty_checkpoints_load() {
    let odd = Model::default()
        .tensor("", Dtype::F32, &[0])
        .tensor("scalar", Dtype::F64, &[])
        .tensor("hollow", Dtype::F4, &[3, 0, 5])
        .tensor("vast", Dtype::I64, &[0, usize::MAX, usize::MAX])
        .tensor("重み \"\n", Dtype::BOOL, &[1; 40]);
    for rig in Rig::each() {
        for model in [&odd, &Model::of_sizes([0, 0]), &Model::default()] {
            assert_loads(&rig, &model.open(&rig));
        }
    }
}

#[test]
fn tensors_are_exact_and_aligned_wherever_the_data_starts() {
    for rig in Rig::each() {
        let pool = rig.pool();
        let mut model = Model::default()
            .tensor("bytes", Dtype::U8, &[3])
            .tensor("halves", Dtype::BF16, &[1000])
            .tensor("floats", Dtype::F32, &[257]);
        // A copy to a simulated GPU is slow. An odd step still meets every remainder up to 256.
        for start in (14_063..14_063 + PAGE).step_by(if rig.is_simulated() { 15 } else { 1 }) {
            model = model.data_at(start);
            let checkpoint = model.open(&rig);
            assert_eq!(checkpoint.tensors()[0].offset(), start as u64);
            assert_as_reference(&checkpoint, &checkpoint.load(&pool).unwrap().tensors);
        }
    }
}

#[test]
fn misaligned_data_is_exact_at_every_seam_when_copies_run_late() {
    for rig in Rig::each().map(|rig| rig.with_engine(|engine| engine.staging(4 * MIB))) {
        if rig.is_simulated() {
            rig.sim().delay(7, Duration::from_millis(3));
        }
        let checkpoint = Model::of_sizes([3 * MIB + 5, 7 * MIB + 1]).data_at(4104).open(&rig);
        assert_eq!(assert_loads(&rig, &checkpoint).direct, 0);
        evict(checkpoint.files()[0].path(), 0);
        assert_loads(&rig, &checkpoint);
    }
}

#[test]
fn aligned_tensors_go_direct_and_the_others_are_staged() {
    for rig in Rig::each_simulated() {
        let checkpoint = Model::of_sizes([MIB, MIB + 3, MIB, 40]).data_at(PAGE).open(&rig);
        assert_eq!(assert_loads(&rig, &checkpoint).direct, 2 * MIB as u64);
    }
}

#[test]
fn pinned_memory_takes_tensors_too() {
    for rig in Rig::each_simulated().map(|rig| rig.with_memory(Memory::Pinned)) {
        let report = assert_loads(&rig, &Model::of_sizes([5, MIB + 1, 300]).open(&rig));
        assert_eq!(report.host, report.bytes());
    }
}

#[test]
fn chosen_tensors_come_in_the_order_asked_for() {
    for rig in Rig::each() {
        let checkpoint = Model::of_sizes([10, 300 * KIB, 30, MIB]).open(&rig);
        let names = ["2", "1", "2"];
        let chosen = names.map(|name| checkpoint.tensor(name).unwrap().clone());
        let loaded = Load::new(chosen).into_pool(&rig.pool()).unwrap();
        assert!(loaded.tensors.iter().map(|tensor| &tensor.name).eq(names));
        assert_eq!(loaded.report.bytes(), 300 * KIB as u64 + 60);
        assert_as_reference(&checkpoint, &loaded.tensors);
        assert_says(checkpoint.tensor("4").unwrap_err(), &["model.safetensors", "named \"4\""]);
    }
}

#[test]
fn a_tensor_owns_its_bytes() {
    for rig in Rig::each() {
        let checkpoint = Model::of_sizes([100, 100, 100]).open(&rig);
        let mut tensors = checkpoint.load(&rig.pool()).unwrap().tensors;
        resize(checkpoint.files()[0].path(), 0);
        drop(checkpoint);
        tensors.remove(1).data.fill(0).unwrap();
        assert_holds(&tensors[0].data, &pattern(0, 100));
        assert_holds(&tensors[1].data, &pattern(200, 100));
    }
}

#[test]
fn the_callers_memory_is_filled_and_nothing_around_it() {
    for rig in Rig::each() {
        let (pool, sizes) = (rig.pool(), [7, 0, MIB + 1]);
        let checkpoint = Model::of_sizes(sizes).open(&rig);
        let mut buffers = sizes.map(|len| Guarded::new(&pool, 3, len));
        everything(&checkpoint).into_memory(&mut buffers.each_mut().map(Guarded::inner)).unwrap();
        buffers[0].assert_holds(&pattern(0, 7));
        buffers[2].assert_holds(&pattern(7, MIB + 1));
    }
}

#[test]
fn buffers_that_do_not_match_are_refused_untouched() {
    let rig = Rig::host();
    let (pool, checkpoint) = (rig.pool(), Model::of_sizes([8, 8]).open(&rig));
    let (mut right, mut long) = (Guarded::new(&pool, 0, 8), Guarded::new(&pool, 0, 9));
    let error = everything(&checkpoint).into_memory(&mut [right.inner(), long.inner()]);
    assert_says(error.unwrap_err(), &["\"1\"", "takes 8 bytes", "has 9"]);
    let error = everything(&checkpoint).into_memory(&mut [right.inner()]);
    assert_says(error.unwrap_err(), &["2 tensors", "not 1"]);
    right.assert_holds(&[]);
}

#[test]
fn opening_reads_the_header_alone() {
    let (rig, reads) = (Rig::host(), Arc::new(AtomicUsize::new(0)));
    let path = Model::of_sizes([1 << 40]).open_sparse(&rig).files()[0].path().to_owned();
    let counter = reads.clone();
    let options = rig.options().faults(move |call| {
        counter.fetch_add(matches!(call, Call::Read { .. }).into(), Ordering::Relaxed);
        None
    });
    assert_eq!(Checkpoint::open_with(path, &options).unwrap().tensors()[0].len(), 1 << 40);
    assert_eq!(reads.load(Ordering::Relaxed), 2);
}

#[test]
fn progress_rises_to_the_total() {
    // With one thread, the caller's runs every step, so it has something to say after each.
    for rig in Rig::each().map(|rig| rig.with_engine(|engine| engine.threads(1))) {
        let (checkpoint, mut seen) = (Model::of_sizes([9 * MIB, 5]).open(&rig), Vec::new());
        let total = 9 * MIB as u64 + 5;
        let note = |done, all| {
            assert_eq!(all, total);
            seen.push(done);
            ControlFlow::Continue(())
        };
        everything(&checkpoint).progress(note).into_pool(&rig.pool()).unwrap();
        assert!(seen.len() > 4 && seen.is_sorted() && seen.last() == Some(&total), "{seen:?}");
    }
}

#[test]
fn a_cancelled_load_gives_all_its_memory_back() {
    for rig in Rig::each() {
        let (pool, checkpoint) = (rig.pool(), Model::of_sizes([3 * MIB; 4]).open(&rig));
        for at_the_end in [false, true] {
            let mut cancelled = false;
            let cancel = |done, total| {
                assert!(!cancelled, "the callback ran after it had cancelled");
                cancelled = !at_the_end || done == total;
                if cancelled { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            let result = everything(&checkpoint).progress(cancel).into_pool(&pool);
            assert!(matches!(result, Err(Error::Cancelled)));
            assert_eq!(pool.stats().leased, 0);
        }
        assert_as_reference(&checkpoint, &checkpoint.load(&pool).unwrap().tensors);
    }
}
