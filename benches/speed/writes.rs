//! Writes.

use std::io::Write;
use std::path::Path;
use std::rc::Rc;

use gpu_lease::{AtomicFile, Device, File, Lease};

use crate::samples::{check, pattern, reused_lease, scratch, wake_memory};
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
        // The next contestant must not pay for this one's pages or its deletion.
        drop(file);
        std::fs::remove_file(&path).unwrap();
        rustix::fs::syncfs(std::fs::File::open(folder.path()).unwrap()).unwrap();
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

/// `write_all` in parts of `part` bytes, after a download if the source is on a GPU.
fn plain(source: &Rc<Lease>, part: usize, sync: bool) -> Run {
    let mut downloaded = vec![1; if source.device().is_host() { 0 } else { source.len() }];
    contestant(source, move |path, source| {
        let bytes = source.as_slice().unwrap_or_else(|_| {
            source.copy_to_host(&mut downloaded).map(|()| &downloaded[..]).unwrap()
        });
        let mut file = std::fs::File::create(path).unwrap();
        bytes.chunks(part).for_each(|bytes| file.write_all(bytes).unwrap());
        if sync {
            file.sync_all().unwrap();
        }
    })
}

pub fn contests(suite: &mut Suite) {
    let len = scaled(1 << 30);
    suite.contest("write/1 GiB, durable", Work::Bytes(len), &["write_all, sync_all"], |device| {
        let source = source(device, len);
        vec![contestant(&source, durable), plain(&source, len, true)]
    });
    suite.contest("write/1 GiB, not synced", Work::Bytes(len), &["write_all"], |device| {
        let source = source(device, len);
        let ours = contestant(&source, |path, source| {
            _ = File::create(path).unwrap().write_from(source).unwrap()
        });
        vec![ours, plain(&source, len, false)]
    });
    for (name, part) in [("300 kB", 300_001), ("20 MB", 20_000_001)] {
        let len = len / 2;
        suite.contest(
            &format!("write/atomic file in appends of {name}"),
            Work::Bytes(len),
            &["write_all, sync_all"],
            |device| {
                let source = source(device, len);
                let ours = contestant(&source, move |path, source| {
                    let mut file = AtomicFile::create(path).unwrap();
                    for at in (0..len).step_by(part) {
                        file.append(&source.slice(at..len.min(at + part)).unwrap()).unwrap();
                    }
                    file.commit().unwrap();
                });
                vec![ours, plain(&source, part, true)]
            },
        );
    }
}
