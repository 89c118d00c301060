//! Contests that only a GPU has. The host skips them.

use std::ffi::c_void;

use gpu_lease::alloc::{Allocator, SystemAllocator, pinned_flags};
use gpu_lease::device::Vendor;
use gpu_lease::{Device, Memory, Pool, Stream};

use crate::alloc::repeated;
use crate::samples::{Cache, Sample, reused_lease, wake_memory};
use crate::suite::{Run, Suite, Work, run, scaled, timed};
use crate::{reads, writes};

/// One copy between pinned and device memory, which no staged transfer can beat.
fn pinned_copy(device: &Device, len: usize, upload: bool) -> Run {
    let mut pinned =
        Pool::builder(device).memory(Memory::Pinned).build().unwrap().lease(len).unwrap();
    let mut on_gpu = reused_lease(device, len);
    run(move || {
        timed(|| {
            if upload { on_gpu.copy_from(&pinned) } else { pinned.copy_from(&on_gpu) }.unwrap()
        })
        .0
    })
}

/// CUDA's own stream-ordered pool. It has its context from the stream.
fn cuda_pool(stream: &Stream, count: usize, len: usize) -> Run {
    type Allocate = unsafe extern "C" fn(*mut u64, usize, *mut c_void) -> i32;
    type Free = unsafe extern "C" fn(u64, *mut c_void) -> i32;
    type StreamContext = unsafe extern "C" fn(*mut c_void, *mut *mut c_void) -> i32;
    type SetContext = unsafe extern "C" fn(*mut c_void) -> i32;
    let stream = stream.clone();
    stream.device().runtime().filter(|runtime| runtime.vendor() == Vendor::Nvidia)?;
    // SAFETY: the types restate `cuda.h`, the library is never unloaded, and the stream is alive.
    unsafe {
        let cuda = Box::leak(Box::new(libloading::Library::new("libcuda.so.1").ok()?));
        let (allocate, free) = (
            *cuda.get::<Allocate>(c"cuMemAllocAsync").ok()?,
            *cuda.get::<Free>(c"cuMemFreeAsync").ok()?,
        );
        let mut context = std::ptr::null_mut();
        assert_eq!(
            cuda.get::<StreamContext>(c"cuStreamGetCtx").ok()?(stream.as_raw(), &mut context),
            0
        );
        assert_eq!(cuda.get::<SetContext>(c"cuCtxSetCurrent").ok()?(context), 0);
        repeated(count, move || {
            let mut address = 0;
            assert_eq!(
                (allocate(&mut address, len, stream.as_raw()), free(address, stream.as_raw())),
                (0, 0)
            );
        })
    }
}

pub fn contests(suite: &mut Suite) {
    if suite.device.is_host() {
        return;
    }
    let (host, len) = (Device::host(), scaled(4 << 30));
    for cache in [Cache::Warm, Cache::Cold] {
        let limits = ["the same read into host memory", "a pinned copy"];
        suite.contest(&format!("gpu/read 4 GiB, {cache}"), Work::Bytes(len), &limits, |device| {
            let sample = Sample::new(len);
            let into = |device| reads::ours(device, &sample, cache, 0, len);
            vec![into(device), into(&host), pinned_copy(device, len, true)]
        });
    }
    suite.contest(
        "gpu/write 4 GiB, durable",
        Work::Bytes(len),
        &["the same write from host memory", "a pinned copy"],
        |device| {
            let from = |device| writes::contestant(&writes::source(device, len), writes::durable);
            vec![from(device), from(&host), pinned_copy(device, len, false)]
        },
    );

    let count = scaled(100_000);
    suite.contest(
        "gpu/lease 1 MiB, use on a stream, release",
        Work::Operations(count),
        &["cuMemAllocAsync"],
        |device| {
            let (pool, stream) = (Pool::new(device).unwrap(), Stream::new(device).unwrap());
            let rival = cuda_pool(&stream, count, 1 << 20);
            vec![
                repeated(count, move || _ = pool.lease(1 << 20).unwrap().use_on(&stream).unwrap()),
                rival,
            ]
        },
    );

    let len = scaled(1 << 30);
    suite.contest(
        "gpu/grow a pinned pool by 1 GiB",
        Work::Bytes(len),
        &["the vendor's host allocator"],
        |device| {
            let (device, vendors) =
                (device.clone(), SystemAllocator::pinned_with_flags(device, pinned_flags::MAPPED));
            let ours = run(move || {
                wake_memory(len);
                let pool = Pool::builder(&device).memory(Memory::Pinned).build().unwrap();
                timed(|| pool.lease(len).unwrap()).0
            });
            let theirs = run(move || {
                wake_memory(len);
                timed(|| vendors.allocate(len).unwrap()).0
            });
            vec![ours, theirs]
        },
    );
}
