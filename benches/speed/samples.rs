//! Files to measure with, and control over where their bytes are.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gpu_lease::{Device, File, Lease, Pool, Span};
use tempfile::TempDir;

/// Where the page cache has a file before each run.
#[derive(Clone, Copy, PartialEq)]
pub enum Cache {
    Warm,
    Cold,
    /// Every other 16 MiB.
    Half,
}

impl std::fmt::Display for Cache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Warm => "cached",
            Self::Cold => "uncached",
            Self::Half => "half cached",
        })
    }
}

/// A fresh folder on tmpfs.
pub fn ram_disk() -> TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

/// A fresh folder in `GPU_LEASE_BENCH_DIR`, or else in the working directory.
pub fn scratch() -> TempDir {
    let parent = std::env::var_os("GPU_LEASE_BENCH_DIR").map_or(".".into(), PathBuf::from);
    tempfile::Builder::new().prefix(".bench-").tempdir_in(parent).unwrap()
}

/// The bytes that every sample has from `offset` on. No two words are the same.
pub fn pattern(offset: usize, len: usize) -> Vec<u8> {
    let words = (offset / 8..(offset + len).div_ceil(8))
        .map(|word| (word as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    let mut bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
    bytes.drain(..offset % 8);
    bytes.truncate(len);
    bytes
}

/// Checks a page in every 64, and the last, and spoils them so that the next run has to work.
pub fn check(memory: &mut Span, offset: usize) {
    let len = memory.len();
    for at in (0..len)
        .step_by(256 << 10)
        .map(|at| at.min(len.saturating_sub(4096)))
        .chain([len.saturating_sub(4096)])
        .collect::<std::collections::BTreeSet<_>>()
    {
        let part = memory.slice(at..len.min(at + 4096)).unwrap();
        assert!(part.to_vec().unwrap() == pattern(offset + at, part.len()), "wrong bytes at {at}");
    }
    memory.slice_mut(..len.min(4096)).unwrap().fill(0).unwrap();
    memory.slice_mut(len.saturating_sub(4096)..).unwrap().fill(0).unwrap();
}

/// A lease whose pages have been touched, as those of a reused one have.
pub fn reused_lease(device: &Device, len: usize) -> Lease {
    Pool::new(device).unwrap().lease_zeroed(len).unwrap()
}

/// Where a baseline's bytes end up: on a GPU they still have to be copied there.
pub fn uploader(device: &Device, len: usize) -> impl FnMut(&[u8]) + Send + use<> {
    let mut lease = (!device.is_host()).then(|| reused_lease(device, len));
    move |bytes| {
        if let Some(lease) = &mut lease {
            lease.slice_mut(..bytes.len()).unwrap().copy_from_host(bytes).unwrap();
        }
    }
}

/// Touches and frees memory. A virtual machine may hand idle memory back to its host, which makes
/// the next page faults many times slower for whoever comes first.
pub fn wake_memory(len: usize) {
    drop(reused_lease(&Device::host(), 2 * len));
}

/// Deletes a file so that the next contestant pays neither for its pages nor for its deletion.
pub fn remove(path: &Path) {
    std::fs::remove_file(path).unwrap();
    rustix::fs::syncfs(std::fs::File::open(path.parent().unwrap()).unwrap()).unwrap();
}

pub struct Sample {
    pub path: PathBuf,
    pub file: File,
    _folder: Option<TempDir>,
}

impl Sample {
    pub fn new(len: usize) -> Rc<Self> {
        Self::in_folder(scratch(), len)
    }

    pub fn in_folder(folder: TempDir, len: usize) -> Rc<Self> {
        Self::made_by(folder, |path| {
            let mut file = std::fs::File::create(path).unwrap();
            for offset in (0..len).step_by(8 << 20) {
                file.write_all(&pattern(offset, (len - offset).min(8 << 20))).unwrap();
            }
        })
    }

    pub fn made_by(folder: TempDir, make: impl FnOnce(&Path)) -> Rc<Self> {
        let path = folder.path().join("sample");
        make(&path);
        Self::open(path, Some(folder))
    }

    pub fn open(path: PathBuf, folder: Option<TempDir>) -> Rc<Self> {
        let file = File::open(&path).unwrap();
        // Dirty pages cannot be evicted.
        file.sync_all().unwrap();
        Rc::new(Self { path, file, _folder: folder })
    }

    pub fn plain(&self) -> std::fs::File {
        std::fs::File::open(&self.path).unwrap()
    }

    /// Puts the page cache in this state, and checks that where the kernel will say.
    pub fn prepare(&self, cache: Cache) {
        let len = self.file.len().unwrap();
        let cached = || self.file.cached_bytes().ok();
        if cache == Cache::Cold {
            // Readahead from the last run may still be arriving.
            let evicted = (0..100).any(|_| {
                self.file.evict().unwrap();
                std::thread::sleep(std::time::Duration::from_millis(5));
                cached().is_none_or(|cached| cached <= len / 100)
            });
            return assert!(evicted, "{:?} stays cached: is it on tmpfs?", self.path);
        }
        if cached().is_none_or(|cached| cached < len) {
            std::io::copy(
                &mut std::io::BufReader::with_capacity(4 << 20, self.plain()),
                &mut std::io::sink(),
            )
            .unwrap();
        }
        assert!(
            cached().is_none_or(|cached| cached >= len - len / 100),
            "{:?} does not stay cached",
            self.path
        );
        if cache == Cache::Half {
            for offset in (0..len).step_by(32 << 20) {
                rustix::fs::fadvise(
                    &self.file,
                    offset,
                    std::num::NonZero::new(16 << 20),
                    rustix::fs::Advice::DontNeed,
                )
                .unwrap();
            }
        }
    }
}

/// `count` different multiples of `unit` below `len`, in no order.
pub fn scattered(count: usize, unit: usize, len: usize) -> Vec<usize> {
    let mut places: Vec<_> = (0..len / unit).collect();
    places.sort_by_key(|&place| {
        let mixed = (place as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9)
    });
    places[..count].iter().map(|place| place * unit).collect()
}
