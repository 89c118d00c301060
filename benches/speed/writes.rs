//! Writes.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;

use gpu_lease::{AtomicFile, Batch, Device, File, Lease};

use crate::samples::{check, pattern, remove, reused_lease, scattered, scratch, wake_memory};
use crate::suite::{Run, Suite, Work, run, scaled, timed};

/// Times `write` on a path that does not exist yet, and checks the file.
pub fn contestant(source: &Rc<Lease>, mut write: impl FnMut(&Path, &Lease) + 'static) -> Run {
    let (folder, source) = (scratch(), source.clone());
    run(move || {
        let path = folder.path().join("written");
        wake_memory(source.len());
        let (time, ()) = timed(|| write(&path, &source));
        let (file, mut back) =
            (File::open(&path).unwrap(), reused_lease(&Device::host(), source.len()));
        assert_eq!(file.len().unwrap(), source.len() as u64);
        file.read_into_at(&mut back, 0).unwrap();
        check(&mut back, 0);
        drop(file);
        remove(&path);
        time
    })
}

pub fn source(device: &Device, len: usize) -> Rc<Lease> {
    let mut lease = reused_lease(device, len);
    lease.copy_from_host(&pattern(0, len)).unwrap();
    Rc::new(lease)
}

pub fn durable(path: &Path, source: &Lease) {
    let mut file = File::create(path).unwrap();
    file.write_from(source).and_then(|_| file.sync_all()).unwrap();
}

/// Where a baseline gets its bytes: from a GPU, they have to be copied first.
struct Download(Vec<u8>);

impl Download {
    fn new(source: &Lease) -> Self {
        Self(vec![1; if source.device().is_host() { 0 } else { source.len() }])
    }

    fn bytes<'a>(&'a mut self, source: &'a Lease) -> &'a [u8] {
        source.as_slice().unwrap_or_else(|_| {
            source.copy_to_host(&mut self.0).unwrap();
            &self.0
        })
    }
}

/// `write_all` in parts of `part` bytes to the path with this extension, and then `finish`.
fn plain(source: &Rc<Lease>, part: usize, extension: &'static str, finish: fn(&Path)) -> Run {
    let mut download = Download::new(source);
    contestant(source, move |path, source| {
        let (path, bytes) = (path.with_extension(extension), download.bytes(source));
        let mut file = std::fs::File::create(&path).unwrap();
        bytes.chunks(part).for_each(|bytes| file.write_all(bytes).unwrap());
        finish(&path);
    })
}

fn sync(path: &Path) {
    std::fs::File::open(path).unwrap().sync_all().unwrap();
}

/// Does by hand what committing an [`AtomicFile`] does: the file loses its extension, durably.
pub fn commit(temporary: &Path) {
    sync(temporary);
    std::fs::rename(temporary, temporary.with_extension("")).unwrap();
    sync(temporary.parent().unwrap());
}

fn in_no_order(source: &Rc<Lease>, size: usize) -> Vec<Run> {
    let offsets: Rc<[_]> = scattered(source.len() / size, size, source.len()).into();
    let (shared, mut download) = (offsets.clone(), Download::new(source));
    let ours = contestant(source, move |path, source| {
        let (file, mut batch) = (File::create(path).unwrap(), Batch::new());
        shared.iter().for_each(|&at| _ = batch.push(&file, at as u64..(at + size) as u64, 0, at));
        batch.write(&[source]).into_result().and_then(|_| file.sync_all()).unwrap();
    });
    let theirs = contestant(source, move |path, source| {
        let (file, bytes) = (std::fs::File::create(path).unwrap(), download.bytes(source));
        offsets.iter().for_each(|&at| file.write_all_at(&bytes[at..at + size], at as u64).unwrap());
        file.sync_all().unwrap();
    });
    vec![ours, theirs]
}

pub fn contests(suite: &mut Suite) {
    let len = scaled(1 << 30);
    suite.contest("write/1 GiB, durable", Work::Bytes(len), &["write_all, sync_all"], |device| {
        let source = source(device, len);
        vec![contestant(&source, durable), plain(&source, len, "", sync)]
    });
    suite.contest("write/1 GiB, not synced", Work::Bytes(len), &["write_all"], |device| {
        let source = source(device, len);
        let ours = contestant(&source, |path, source| {
            _ = File::create(path).unwrap().write_from(source).unwrap()
        });
        vec![ours, plain(&source, len, "", |_| ())]
    });
    for (name, size) in [("4 KiB", 4096), ("100 kB", 100_000)] {
        let count = scaled(256_000_000 / size);
        let name = format!("write/batch of {name} blocks in no order, durable");
        suite.contest(&name, Work::Bytes(count * size), &["pwrite, sync_all"], |device| {
            in_no_order(&source(device, count * size), size)
        });
    }
    for (name, part) in [("300 kB", 300_001), ("20 MB", 20_000_001)] {
        let len = len / 2;
        suite.contest(
            &format!("write/atomic file in appends of {name}"),
            Work::Bytes(len),
            &["write_all, sync, rename, sync"],
            |device| {
                let source = source(device, len);
                let ours = contestant(&source, move |path, source| {
                    let mut file = AtomicFile::create(path).unwrap();
                    for at in (0..len).step_by(part) {
                        file.append(&source.slice(at..len.min(at + part)).unwrap()).unwrap();
                    }
                    file.commit().unwrap();
                });
                vec![ours, plain(&source, part, "new", commit)]
            },
        );
    }
}
