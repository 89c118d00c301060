//! Whole checkpoints, from a path to tensors in fresh memory.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use gpu_lease::safetensors::{Checkpoint, Loaded};
use gpu_lease::{Device, Pool};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tempfile::TempDir;

use crate::samples::{Cache, Sample, pattern, scratch, wake_memory};
use crate::suite::{Run, Suite, Work, run, scaled, timed};

/// Calls `use_it` on the reference crate's view of a mapped file.
fn mapped<T>(path: &Path, use_it: impl FnOnce(SafeTensors<'_>) -> T) -> T {
    // SAFETY: nothing changes the file during a benchmark.
    let map = unsafe { memmap2::Mmap::map(&std::fs::File::open(path).unwrap()) }.unwrap();
    use_it(SafeTensors::deserialize(&map).unwrap())
}

pub fn copy_each(path: &Path) -> Vec<Vec<u8>> {
    mapped(path, |tensors| tensors.iter().map(|(_, view)| view.data().to_vec()).collect())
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
    let theirs = |device: &Device, path: &Path| {
        if device.is_host() {
            return timed(|| copy_each(path)).0;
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
    vec![contestant(|device, path| timed(|| load(device, path)).0), contestant(theirs)]
}

/// Saves tensors of these sizes, numbered from `first`. The reference crate does it, so that the
/// data lies as in real checkpoints.
pub fn save(path: &Path, first: usize, sizes: &[usize]) {
    let bytes = pattern(0, sizes.iter().max().unwrap() + sizes.len());
    let tensor = |(index, &len): (usize, &usize)| {
        let view = TensorView::new(Dtype::U8, vec![len], &bytes[index..index + len]).unwrap();
        (format!("model.layers.{}.weight", first + index), view)
    };
    safetensors::serialize_to_file(sizes.iter().enumerate().map(tensor), None, path).unwrap()
}

pub fn made_up(folder: TempDir, sizes: &[usize]) -> Rc<Sample> {
    Sample::made_by(folder, |path| save(path, 0, sizes))
}

pub fn tiny_tensors() -> Vec<usize> {
    (0..scaled(20_000)).map(|index| 8 + index * 37 % 4000).collect()
}

/// 0.9 GB.
pub fn layers() -> Vec<usize> {
    (0..scaled(240)).map(|index| [3072, 2_359_296, 9_437_184][index % 3]).collect()
}

/// `GPU_LEASE_BENCH_MODELS` lists safetensors files as `NAME=PATH`, with colons between them.
pub fn models() -> Vec<(String, PathBuf)> {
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
    let (tiny, layers) = (tiny_tensors(), layers());
    for cache in [Cache::Cold, Cache::Warm] {
        for (name, path) in models() {
            suite.contest(&format!("load/{name}, {cache}"), Work::Job, &rivals, |device| {
                contestants(device, Sample::open(path.clone(), None), cache)
            });
        }
        for (name, sizes) in [("20,000 tiny tensors", &tiny), ("0.9 GB of made-up layers", &layers)]
        {
            suite.contest(&format!("load/{name}, {cache}"), Work::Job, &rivals, |device| {
                contestants(device, made_up(scratch(), sizes), cache)
            });
        }
    }
}
