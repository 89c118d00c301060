//! The bytes that are measured, and their place in the page cache.

use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use gpu_lease::safetensors::Checkpoint;
use gpu_lease::{Error, File, Result};

pub const UNCONFIRMED: &str = "what was cached could not be confirmed: Linux says so from 6.5 on, \
                               and only of files that you own or may write";

pub struct Sample {
    /// Each file, with how many of its first bytes are read.
    pub parts: Vec<(File, u64)>,
    pub total_bytes: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cache {
    Cold,
    Warm,
}

impl Cache {
    pub fn out_of_reach(self) -> &'static str {
        match self {
            Self::Cold => {
                "no uncached speeds: the bytes cannot be evicted from the page cache, as on a RAM \
                 disk or while another process maps them"
            }
            Self::Warm => {
                "no cached speeds: the page cache does not keep the bytes; try a lower --limit"
            }
        }
    }
}

impl Sample {
    /// The first `limit` bytes of a file, or of a checkpoint's files.
    pub fn open(path: &Path, limit: u64) -> Result<Self> {
        let is_index = path.as_os_str().as_encoded_bytes().ends_with(b".index.json");
        let files = if is_index || path.is_dir() {
            Checkpoint::open(path)?.files().to_vec()
        } else {
            vec![File::open(path)?]
        };
        let mut sample = Self { parts: Vec::new(), total_bytes: 0 };
        for file in files {
            let (len, left) = (file.len()?, limit.saturating_sub(sample.total_bytes));
            sample.total_bytes += len;
            sample.parts.extend((left > 0).then_some((file, len.min(left))));
        }
        Ok(sample)
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|(_, len)| len).sum()
    }

    /// Whether a file takes far less disk than its length, so that reads are spared the disk.
    pub fn is_sparse(&self) -> bool {
        let sparse = |about: rustix::fs::Stat| about.st_blocks * 512 < about.st_size / 2;
        self.parts.iter().any(|(file, _)| rustix::fs::fstat(file).is_ok_and(sparse))
    }

    /// Evicts or caches the bytes, and says whether that worked, if it can be known.
    pub fn prepare(&self, cache: Cache) -> Result<Option<bool>> {
        const TMPFS: u32 = 0x0102_1994;
        let reached = || {
            let cached = self.parts.iter().map(|(file, len)| Ok(file.cached_bytes()?.min(*len)));
            let share = cached.sum::<Result<u64>>().ok()? as f64 / self.bytes() as f64;
            Some(if cache == Cache::Cold { share < 0.1 } else { share > 0.9 })
        };
        if cache == Cache::Warm && reached() == Some(true) {
            return Ok(Some(true));
        }
        for (file, len) in &self.parts {
            if rustix::fs::fstatfs(file).is_ok_and(|about| about.f_type as u32 == TMPFS) {
                return Ok(Some(cache == Cache::Warm));
            }
            match cache {
                Cache::Warm => warm(file, *len)?,
                Cache::Cold => {
                    // A fresh download's pages stay until they are on the disk. A file system
                    // that cannot sync has no such pages.
                    let _ = file.sync_all();
                    if file.evict().is_err() {
                        return Ok(Some(false));
                    }
                }
            }
        }
        Ok(reached())
    }
}

fn warm(file: &File, len: u64) -> Result<()> {
    let mut buffer = vec![0; 1 << 20];
    (0..len).step_by(buffer.len()).try_for_each(|offset| {
        let part = (len - offset).min(buffer.len() as u64) as usize;
        read_plainly(file, &mut buffer[..part], offset)
    })
}

/// What a program does without this library: one thread reads through the page cache.
pub fn read_plainly(file: &File, buffer: &mut [u8], offset: u64) -> Result<()> {
    let descriptor = file.as_fd().try_clone_to_owned();
    descriptor
        .and_then(|descriptor| std::fs::File::from(descriptor).read_exact_at(buffer, offset))
        .map_err(|cause| Error::File {
            action: "read",
            path: file.path().into(),
            cause: cause.into(),
        })
}
