//! Lists of ranges.

use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::rc::Rc;

use gpu_lease::{Batch, Device, File, Strided};

use crate::samples::{Cache, Sample, check, pattern, reused_lease, scattered, scratch, uploader};
use crate::suite::{Run, Suite, Work, run, scaled, timed};

/// Ranges of `size` bytes at `offsets`, end to end in one lease. Building the batch is timed too.
fn ours(device: &Device, sample: &Rc<Sample>, cache: Cache, offsets: &[usize], size: usize) -> Run {
    let (sample, offsets, mut lease) =
        (sample.clone(), offsets.to_vec(), reused_lease(device, offsets.len() * size));
    run(move || {
        sample.prepare(cache);
        let (time, _) = timed(|| {
            let mut batch = Batch::new();
            for (index, &offset) in offsets.iter().enumerate() {
                batch.push(&sample.file, offset as u64..(offset + size) as u64, 0, index * size);
            }
            batch.read(&mut [&mut lease]).into_result().unwrap()
        });
        for (index, &offset) in offsets.iter().enumerate().step_by(97) {
            check(&mut lease.slice_mut(index * size..(index + 1) * size).unwrap(), offset);
        }
        time
    })
}

/// One `pread` per range, with `O_DIRECT` if the file is cold, and one upload at the end.
fn preads(
    device: &Device,
    sample: &Rc<Sample>,
    cache: Cache,
    offsets: &[usize],
    size: usize,
    threads: usize,
) -> Run {
    let flags = if cache == Cache::Cold { libc::O_DIRECT } else { 0 };
    let file = std::fs::File::options().read(true).custom_flags(flags).open(&sample.path).ok()?;
    let (sample, offsets, len) = (sample.clone(), offsets.to_vec(), offsets.len() * size);
    let (mut memory, mut upload, share) = (
        reused_lease(&Device::host(), len),
        uploader(device, len),
        offsets.len().div_ceil(threads),
    );
    run(move || {
        sample.prepare(cache);
        let read = |offsets: &[usize], bytes: &mut [u8]| {
            offsets
                .iter()
                .zip(bytes.chunks_mut(size))
                .for_each(|(&offset, bytes)| file.read_exact_at(bytes, offset as u64).unwrap());
        };
        let all = || {
            let shares =
                offsets.chunks(share).zip(memory.as_mut_slice().unwrap().chunks_mut(share * size));
            std::thread::scope(|scope| {
                shares.for_each(|(offsets, bytes)| _ = scope.spawn(|| read(offsets, bytes)))
            });
            upload(memory.as_slice().unwrap());
        };
        timed(all).0
    })
}

pub fn contests(suite: &mut Suite) {
    let len = scaled(1 << 30);
    for (name, size, count) in [("4 KiB", 4096, 20_000), ("64 KiB", 64 << 10, 2000)] {
        let count = scaled(count);
        let rivals = ["O_DIRECT pread, 1 thread", "O_DIRECT pread, 16 threads"];
        suite.contest(
            &format!("batch/random {name}, uncached"),
            Work::Operations(count),
            &rivals,
            |device| {
                let (sample, offsets) = (Sample::new(len), scattered(count, size, len));
                let plain = |threads| preads(device, &sample, Cache::Cold, &offsets, size, threads);
                vec![ours(device, &sample, Cache::Cold, &offsets, size), plain(1), plain(16)]
            },
        );
    }
    for (name, size, count) in [
        ("random 4 KiB", 4096, 20_000),
        ("100,000 ranges of 100 B", 100, 100_000),
        ("a million ranges of 100 B", 100, 1_000_000),
    ] {
        let count = scaled(count);
        suite.contest(
            &format!("batch/{name}, cached"),
            Work::Operations(count),
            &["pread"],
            |device| {
                let (sample, offsets) = (Sample::new(len), scattered(count, size, len));
                vec![
                    ours(device, &sample, Cache::Warm, &offsets, size),
                    preads(device, &sample, Cache::Warm, &offsets, size, 1),
                ]
            },
        );
    }

    for (name, size, cache) in
        [("64 B", 64, Cache::Warm), ("2 KiB", 2048, Cache::Warm), ("2 KiB", 2048, Cache::Cold)]
    {
        let stride = 8 * size;
        let columns = Strided {
            offset: 3 * size as u64 + 40,
            len: size,
            stride: stride as u64,
            count: len / 2 / stride,
        };
        let name = format!("batch/column slice, {name} of each row, an eighth, {cache}");
        suite.contest(&name, Work::Bytes(size * columns.count), &["pread per row"], |device| {
            column_slice(device, columns, cache)
        });
    }
    for cache in [Cache::Warm, Cache::Cold] {
        let count = scaled(10_000);
        suite.contest(
            &format!("batch/10,000 files of 9 kB, {cache}"),
            Work::Operations(count),
            &["std::fs::read"],
            |device| small_files(device, count, 9000, cache),
        );
    }
}

fn column_slice(device: &Device, columns: Strided, cache: Cache) -> Vec<Run> {
    let (len, row) = (columns.len * columns.count, move |index: usize| {
        columns.offset + index as u64 * columns.stride
    });
    let sample = Sample::new(row(columns.count) as usize);
    let (shared, mut lease) = (sample.clone(), reused_lease(device, len));
    let ours = run(move || {
        shared.prepare(cache);
        let (time, _) = timed(|| {
            Batch::new()
                .push(&shared.file, columns, 0, 0)
                .read(&mut [&mut lease])
                .into_result()
                .unwrap()
        });
        check(&mut lease.slice_mut(len - columns.len..).unwrap(), row(columns.count - 1) as usize);
        time
    });
    let (mut bytes, mut upload) = (vec![1; len], uploader(device, len));
    let plain = run(move || {
        sample.prepare(cache);
        let file = sample.plain();
        let read = || {
            bytes
                .chunks_mut(columns.len)
                .enumerate()
                .for_each(|(index, bytes)| file.read_exact_at(bytes, row(index)).unwrap());
            upload(&bytes);
        };
        timed(read).0
    });
    vec![ours, plain]
}

/// Opening and closing the files is timed too. Ours go 500 to a batch, to stay within the usual
/// limit on descriptors.
fn small_files(device: &Device, count: usize, size: usize, cache: Cache) -> Vec<Run> {
    let folder = Rc::new(scratch());
    let paths: Rc<[_]> = (0..count).map(|index| folder.path().join(index.to_string())).collect();
    paths
        .iter()
        .enumerate()
        .for_each(|(index, path)| std::fs::write(path, pattern(index * size, size)).unwrap());
    rustix::fs::syncfs(std::fs::File::open(folder.path()).unwrap()).unwrap();
    let all = paths.clone();
    let prepare = move || {
        let _ = &folder;
        all.iter()
            .filter(|_| cache == Cache::Cold)
            .for_each(|path| File::open(path).unwrap().evict().unwrap());
    };

    let (ready, files, mut lease) =
        (prepare.clone(), paths.clone(), reused_lease(device, count * size));
    let ours = run(move || {
        ready();
        let read = |(group, paths): (usize, &[_])| {
            let mut batch = Batch::new();
            for (index, path) in paths.iter().enumerate() {
                let file = File::open(path).unwrap();
                batch.push(&file, 0..file.len().unwrap(), 0, (group * 500 + index) * size);
            }
            batch.read(&mut [&mut lease]).into_result().unwrap();
        };
        let (time, ()) = timed(|| files.chunks(500).enumerate().for_each(read));
        check(&mut lease, 0);
        time
    });
    let mut upload = uploader(device, size);
    let plain = run(move || {
        prepare();
        timed(|| {
            paths
                .iter()
                .map(|path| std::fs::read(path).inspect(|bytes| upload(bytes)).unwrap())
                .collect::<Vec<_>>()
        })
        .0
    });
    vec![ours, plain]
}
