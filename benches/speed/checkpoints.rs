//! Whole checkpoints, between a path and tensors in fresh memory.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gpu_lease::safetensors::{Checkpoint, Load, Loaded, Save, Tensor};
use gpu_lease::{Device, Lease, Pool};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tempfile::TempDir;

use crate::samples::{Cache, Sample, pattern, remove, scratch, uploader, wake_memory};
use crate::suite::{Run, Suite, Work, run, scaled, timed};
use crate::writes::commit;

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

fn check_tensors(loaded: &Loaded, path: &Path) {
    mapped(path, |reference| {
        assert_eq!(loaded.tensors.len(), reference.len());
        loaded.tensors.iter().for_each(|tensor| {
            assert!(tensor.data.to_vec().unwrap() == reference.tensor(&tensor.name).unwrap().data())
        });
    });
}

fn contestants(device: &Device, sample: Rc<Sample>, cache: Cache) -> Vec<Run> {
    check_tensors(&load(device, &sample.path), &sample.path);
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

/// Each tensor is dropped before the next is asked for, and only its last byte is kept.
fn streamed(device: &Device, sample: Rc<Sample>, cache: Cache) -> Vec<Run> {
    let (pool, path) = (Pool::new(device).unwrap(), sample.path.clone());
    let mut upload = uploader(device, *layers().iter().max().unwrap());
    type Read = Box<dyn FnMut(&Path) -> Vec<u8>>;
    let contestant = |mut read: Read| {
        let (sample, ends) = (sample.clone(), mapped(&path, |all| ends_in_order(&all)));
        run(move || {
            sample.prepare(cache);
            wake_memory(256 << 20);
            let (time, read) = timed(|| read(&sample.path));
            assert_eq!(read, ends);
            time
        })
    };
    let ours = move |path: &Path| {
        pool.trim();
        let load = Load::new(Checkpoint::open(path).unwrap().tensors().iter().cloned());
        let end = |data: Lease| data.slice(data.len() - 1..).unwrap().to_vec().unwrap()[0];
        load.prefetch(&pool, 256 << 20).map(|tensor| end(tensor.unwrap().data)).collect()
    };
    let theirs = move |path: &Path| {
        mapped(path, |all| {
            let copy = |bytes: &[u8]| {
                let copy = std::hint::black_box(bytes.to_vec());
                upload(&copy);
                copy[copy.len() - 1]
            };
            in_order(&all).into_iter().map(copy).collect()
        })
    };
    vec![contestant(Box::new(ours)), contestant(Box::new(theirs))]
}

fn in_order<'a>(all: &SafeTensors<'a>) -> Vec<&'a [u8]> {
    let mut tensors: Vec<_> = all.iter().map(|(_, view)| view.data()).collect();
    tensors.sort_by_key(|bytes| bytes.as_ptr());
    tensors
}

/// The last byte of each tensor.
fn ends_in_order(all: &SafeTensors<'_>) -> Vec<u8> {
    in_order(all).iter().map(|bytes| bytes[bytes.len() - 1]).collect()
}

/// Both save the sample's tensors again, durably.
fn savers(device: &Device, sample: Rc<Sample>) -> Vec<Run> {
    let loaded = Rc::new(load(device, &sample.path));
    let contestant = |save: fn(&[Tensor], &Path)| {
        let (sample, loaded) = (sample.clone(), loaded.clone());
        run(move || {
            let path = sample.path.with_file_name("copy");
            wake_memory(sample.file.len().unwrap() as usize);
            let (time, ()) = timed(|| save(&loaded.tensors, &path));
            check_tensors(&loaded, &path);
            remove(&path);
            time
        })
    };
    let ours = |tensors: &[Tensor], path: &Path| {
        let save = tensors.iter().fold(Save::new(), |save, tensor| {
            save.tensor(&tensor.name, tensor.dtype, &tensor.shape, &tensor.data)
        });
        save.to(path).unwrap();
    };
    let theirs = |tensors: &[Tensor], path: &Path| {
        let on_host: Vec<Cow<[u8]>> = (tensors.iter().map(|tensor| &tensor.data))
            .map(|data| data.as_slice().map_or_else(|_| data.to_vec().unwrap().into(), Cow::from))
            .collect();
        let views = tensors.iter().zip(&on_host).map(|(tensor, bytes)| {
            (&tensor.name, TensorView::new(tensor.dtype, tensor.shape.clone(), bytes).unwrap())
        });
        safetensors::serialize_to_file(views, None, &path.with_extension("new")).unwrap();
        commit(&path.with_extension("new"));
    };
    vec![contestant(ours), contestant(theirs)]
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
        let name = format!("load/0.9 GB one tensor at a time, 256 MiB ahead, {cache}");
        suite.contest(&name, Work::Job, &rivals, |device| {
            streamed(device, made_up(scratch(), &layers), cache)
        });
    }
    for (name, sizes) in [("20,000 tiny tensors", &tiny), ("0.9 GB of made-up layers", &layers)] {
        suite.contest(
            &format!("save/{name}"),
            Work::Job,
            &["safetensors, sync, rename, sync"],
            |device| savers(device, made_up(scratch(), sizes)),
        );
    }
}
