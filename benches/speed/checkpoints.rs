//! Whole checkpoints, from a path to tensors in fresh memory.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use gpu_lease::safetensors::{Checkpoint, Loaded};
use gpu_lease::{Device, Pool};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::samples::{Cache, Sample, pattern, scratch, wake_memory};
use crate::suite::{Run, Suite, Work, run, scaled, timed};

/// Calls `use_it` on the reference crate's view of a mapped file.
fn mapped<T>(path: &Path, use_it: impl FnOnce(SafeTensors<'_>) -> T) -> T {
    // SAFETY: nothing changes the file during a benchmark.
    let map = unsafe { memmap2::Mmap::map(&std::fs::File::open(path).unwrap()) }.unwrap();
    use_it(SafeTensors::deserialize(&map).unwrap())
}

fn load(device: &Device, path: &Path) -> Loaded {
    Checkpoint::open(path).unwrap().load(&Pool::new(device).unwrap()).unwrap()
}

fn contestants(device: &Device, sample: Rc<Sample>, cache: Cache) -> Vec<Run> {
    let loaded = load(device, &sample.path);
    mapped(&sample.path, |reference| {
        assert_eq!(loaded.tensors.len(), reference.len());
        loaded.tensors.iter().for_each(|tensor| {
            assert!(tensor.data.to_vec().unwrap() == reference.tensor(&tensor.name).unwrap().data())
        });
    });
    let contestant = |time: fn(&Device, &Path) -> std::time::Duration| {
        let (device, sample) = (device.clone(), sample.clone());
        run(move || {
            sample.prepare(cache);
            wake_memory(sample.file.len().unwrap() as usize);
            time(&device, &sample.path)
        })
    };
    let copy_each = |device: &Device, path: &Path| {
        if device.is_host() {
            return timed(|| {
                mapped(path, |tensors| {
                    tensors.iter().map(|(_, view)| view.data().to_vec()).collect::<Vec<_>>()
                })
            })
            .0;
        }
        let pool = Pool::new(device).unwrap();
        let upload = |bytes: &[u8]| {
            pool.lease(bytes.len())
                .and_then(|mut lease| lease.copy_from_host(bytes).map(|()| lease))
                .unwrap()
        };
        timed(|| {
            mapped(path, |tensors| {
                tensors.iter().map(|(_, view)| upload(view.data())).collect::<Vec<_>>()
            })
        })
        .0
    };
    vec![contestant(|device, path| timed(|| load(device, path)).0), contestant(copy_each)]
}

/// Written by the reference crate, so that its data lies as in real checkpoints.
fn made_up(sizes: &[usize]) -> Rc<Sample> {
    let bytes = pattern(0, sizes.iter().max().unwrap() + sizes.len());
    let tensor = |(index, &len): (usize, &usize)| {
        (
            format!("model.layers.{index}.weight"),
            TensorView::new(Dtype::U8, vec![len], &bytes[index..index + len]).unwrap(),
        )
    };
    Sample::made_by(scratch(), |path| {
        safetensors::serialize_to_file(sizes.iter().enumerate().map(tensor), None, path).unwrap()
    })
}

/// `GPU_LEASE_BENCH_MODELS` lists safetensors files as `NAME=PATH`, with colons between them.
fn models() -> Vec<(String, PathBuf)> {
    let list = std::env::var("GPU_LEASE_BENCH_MODELS").unwrap_or_default();
    let model = |entry: &str| {
        entry
            .split_once('=')
            .map(|(name, path)| (name.into(), path.into()))
            .expect("a model is NAME=PATH")
    };
    list.split_terminator(':').map(model).collect()
}

pub fn contests(suite: &mut Suite) {
    let rivals = ["safetensors, mmap and copy"];
    let tiny: Vec<_> = (0..scaled(20_000)).map(|index| 8 + index * 37 % 4000).collect();
    let layers: Vec<_> =
        (0..scaled(240)).map(|index| [3072, 2_359_296, 9_437_184][index % 3]).collect();
    for (state, cache) in [("uncached", Cache::Cold), ("cached", Cache::Warm)] {
        for (name, path) in models() {
            suite.contest(&format!("load/{name}, {state}"), Work::Job, &rivals, |device| {
                contestants(device, Sample::open(path.clone(), None), cache)
            });
        }
        for (name, sizes) in [("20,000 tiny tensors", &tiny), ("0.9 GB of made-up layers", &layers)]
        {
            suite.contest(&format!("load/{name}, {state}"), Work::Job, &rivals, |device| {
                contestants(device, made_up(sizes), cache)
            });
        }
    }
}
