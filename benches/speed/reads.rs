//! Single reads, from a hundred bytes to eight gigabytes.

use std::collections::VecDeque;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use gpu_lease::{Device, File, Lease, Pool, Report, Transfer};

use crate::child;
use crate::samples::{
    Cache, Sample, check, ram_disk, reused_lease, scattered, uploader, wake_memory,
};
use crate::suite::{Run, Suite, Work, run, scaled, timed};

const GB: usize = 1_000_000_000;

/// One read of `len` bytes into a reused lease.
pub fn ours(device: &Device, sample: &Rc<Sample>, cache: Cache, offset: usize, len: usize) -> Run {
    let (sample, mut lease) = (sample.clone(), reused_lease(device, len));
    run(move || {
        sample.prepare(cache);
        let (time, _) = timed(|| sample.file.read_into_at(&mut lease, offset as u64).unwrap());
        check(&mut lease, offset);
        time
    })
}

/// The same with `read_exact_at` into a reused vector.
fn pread(device: &Device, sample: &Rc<Sample>, cache: Cache, offset: usize, len: usize) -> Run {
    let (sample, mut bytes, mut upload) = (sample.clone(), vec![1; len], uploader(device, len));
    run(move || {
        sample.prepare(cache);
        let file = sample.plain();
        timed(|| file.read_exact_at(&mut bytes, offset as u64).map(|()| upload(&bytes)).unwrap()).0
    })
}

/// fio reads into the same few buffers again and again, on huge pages. Its best of three settings.
fn fio(sample: &Rc<Sample>, len: usize) -> Run {
    Command::new("fio").arg("--version").output().ok()?;
    let sample = sample.clone();
    let once = move |setting: &str| {
        sample.prepare(Cache::Cold);
        let mut fio = Command::new("fio");
        fio.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1").args([
            "--name=read",
            "--readonly",
            "--direct=1",
            "--ioengine=io_uring",
        ]);
        fio.args(["--iomem_align=2m", "--output-format=json", "--filename"])
            .arg(&sample.path)
            .args(setting.split(' '));
        let report: serde_json::Value =
            serde_json::from_slice(&fio.output().unwrap().stdout).unwrap();
        // A setting whose block is larger than the file reads nothing.
        Duration::try_from_secs_f64(
            len as f64 / report["jobs"][0]["read"]["bw_bytes"].as_f64().unwrap(),
        )
        .ok()
    };
    run(move || {
        ["--bs=4m --iodepth=8", "--bs=1m --iodepth=32", "--bs=2m --iodepth=64"]
            .into_iter()
            .filter_map(&once)
            .min()
            .unwrap()
    })
}

pub fn contests(suite: &mut Suite) {
    let len = scaled(GB);
    suite.contest(
        "read/1 GB, cached",
        Work::Bytes(len),
        &["std::fs::read", "pread, reused buffer"],
        |device| {
            let sample = Sample::new(len);
            let (shared, mut upload) = (sample.clone(), uploader(device, len));
            let std_read = run(move || {
                wake_memory(len);
                shared.prepare(Cache::Warm);
                timed(|| std::fs::read(&shared.path).inspect(|bytes| upload(bytes)).unwrap()).0
            });
            vec![
                ours(device, &sample, Cache::Warm, 0, len),
                std_read,
                pread(device, &sample, Cache::Warm, 0, len),
            ]
        },
    );
    suite.contest(
        "read/1 GB, uncached",
        Work::Bytes(len),
        &["fio, best setting", "pread, reused buffer"],
        |device| {
            let sample = Sample::new(len);
            vec![
                ours(device, &sample, Cache::Cold, 0, len),
                fio(&sample, len),
                pread(device, &sample, Cache::Cold, 0, len),
            ]
        },
    );

    let others = [
        ("1 GB at an odd offset, cached", GB, 4099, Cache::Warm),
        ("1 GB at 20 bytes short of a page, cached", GB, 4076, Cache::Warm),
        ("1 GB at an odd offset, uncached", GB, 4099, Cache::Cold),
        ("1 GB, half cached", GB, 0, Cache::Half),
        ("1 GB, tmpfs", GB, 0, Cache::Warm),
        ("8 GB, uncached", 8 * GB, 0, Cache::Cold),
    ];
    for (name, len, offset, cache) in others {
        let len = scaled(len);
        suite.contest(
            &format!("read/{name}"),
            Work::Bytes(len),
            &["pread, reused buffer"],
            |device| {
                let sample = match name.ends_with("tmpfs") {
                    true => Sample::in_folder(ram_disk(), offset + len),
                    false => Sample::new(offset + len),
                };
                vec![
                    ours(device, &sample, cache, offset, len),
                    pread(device, &sample, cache, offset, len),
                ]
            },
        );
    }

    let sizes = [
        ("100 B", 100),
        ("4 KiB", 4096),
        ("70 kB", 70_000),
        ("1 MB", 1_000_000),
        ("12 MB", 12_000_000),
    ];
    for (name, size) in sizes {
        many_calls(suite, &format!("{name} a call, cached"), size, 1, Cache::Warm, false);
    }
    for threads in [2, 16] {
        many_calls(
            suite,
            &format!("3 MB a call, cached, {threads} callers"),
            3_000_000,
            threads,
            Cache::Warm,
            false,
        );
    }
    for threads in [1, 16] {
        let callers = if threads == 1 { "1 caller" } else { "16 callers" };
        many_calls(
            suite,
            &format!("3 MB a call, uncached, {callers}"),
            3_000_000,
            threads,
            Cache::Cold,
            false,
        );
    }
    for (name, size) in [("128 KiB", 128 << 10), ("1 MiB", 1 << 20)] {
        many_calls(
            suite,
            &format!("{name} a call in file order, uncached"),
            size,
            1,
            Cache::Cold,
            true,
        );
    }

    for (name, size) in [("4 KiB", 4096), ("1 MB", 1_000_000)] {
        for cache in [Cache::Warm, Cache::Cold] {
            let calls = scaled((512_000_000 / size).min(20_000));
            let name = format!("read/{name} a call, eight in the background, {cache}");
            suite.contest(&name, Work::Operations(calls), &["pread"], |device| {
                in_background(device, calls, size, cache)
            });
        }
    }

    for (name, len) in [("100 B", 100), ("64 MB", scaled(64_000_000))] {
        suite.contest(
            &format!("read/first call in a process, {name}"),
            Work::Job,
            &["std::fs::read"],
            |_| {
                let sample = Sample::new(len);
                ["lease", "std"].map(|way| in_child(sample.clone(), way)).into()
            },
        );
    }
}

/// Reads of one size from all over a file, each thread into its own reused memory.
fn many_calls(
    suite: &mut Suite,
    name: &str,
    size: usize,
    threads: usize,
    cache: Cache,
    in_order: bool,
) {
    let calls = scaled((512_000_000 / size).min(60_000)).next_multiple_of(threads);
    let len = calls * size;
    suite.contest(&format!("read/{name}"), Work::Operations(calls), &["pread"], |device| {
        let (sample, mut offsets) = (Sample::new(len), scattered(calls, size, len));
        if in_order {
            offsets.sort_unstable();
        }
        type Reader = Box<dyn FnMut(&[usize]) + Send>;
        let contestant = |reader: &dyn Fn() -> Reader| {
            let (sample, offsets) = (sample.clone(), offsets.clone());
            let mut readers: Vec<_> = (0..threads).map(|_| reader()).collect();
            run(move || {
                sample.prepare(cache);
                let shares = readers.iter_mut().zip(offsets.chunks(calls / threads));
                timed(|| {
                    std::thread::scope(|scope| {
                        shares.for_each(|(read, share)| _ = scope.spawn(|| read(share)))
                    })
                })
                .0
            })
        };
        let ours = contestant(&|| {
            let (file, mut lease) = (File::open(&sample.path).unwrap(), reused_lease(device, size));
            file.read_into_at(&mut lease, offsets[0] as u64).unwrap();
            check(&mut lease, offsets[0]);
            Box::new(move |offsets| {
                offsets
                    .iter()
                    .for_each(|&offset| _ = file.read_into_at(&mut lease, offset as u64).unwrap())
            })
        });
        let plain = contestant(&|| {
            let (file, mut bytes, mut upload) =
                (sample.plain(), vec![1; size], uploader(device, size));
            Box::new(move |offsets| {
                for &offset in offsets {
                    file.read_exact_at(&mut bytes, offset as u64).unwrap();
                    upload(&bytes);
                }
            })
        });
        vec![ours, plain]
    });
}

/// Reads from all over a file. Ours keeps eight `read_async` going, and waits for the oldest.
fn in_background(device: &Device, calls: usize, size: usize, cache: Cache) -> Vec<Run> {
    let len = (calls * size).max(scaled(512_000_000));
    let (sample, offsets) = (Sample::new(len), Rc::new(scattered(calls, size, len)));
    let (shared, places, pool) = (sample.clone(), offsets.clone(), Pool::new(device).unwrap());
    let ours = run(move || {
        shared.prepare(cache);
        let finish = |transfer: Transfer<Lease, gpu_lease::Result<Report>>| {
            let (lease, result) = transfer.wait();
            result.map(|_| lease).unwrap()
        };
        let (time, mut last) = timed(|| {
            let mut going = VecDeque::new();
            for &offset in places.iter() {
                if going.len() == 8 {
                    going.pop_front().map(finish);
                }
                going.push_back(shared.file.read_async(pool.lease(size).unwrap(), offset as u64));
            }
            going.into_iter().map(finish).reduce(|_, later| later).unwrap()
        });
        check(&mut last, places[calls - 1]);
        time
    });
    let (mut bytes, mut upload) = (vec![1; size], uploader(device, size));
    let plain = run(move || {
        sample.prepare(cache);
        let file = sample.plain();
        let read = |&offset| {
            file.read_exact_at(&mut bytes, offset as u64).map(|()| upload(&bytes)).unwrap()
        };
        timed(|| offsets.iter().for_each(read)).0
    });
    vec![ours, plain]
}

fn in_child(sample: Rc<Sample>, way: &'static str) -> Run {
    run(move || {
        sample.prepare(Cache::Warm);
        wake_memory(sample.file.len().unwrap() as usize + (4 << 20));
        let nanoseconds = child::output(&mut child::command(way, &sample.path));
        Duration::from_nanos(nanoseconds.trim().parse().unwrap())
    })
}
