//! The simulation's operations for a long time, in one process that must not grow.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use gpu_lease::Routing;
use gpu_lease::device::Vendor;

use crate::audit::{Census, SWEEPER, thread_names};
use crate::series::{Series, setting};
use crate::simulation::World;
use crate::support::{MIB, PAGE, PATIENCE, Rig, eventually, settled};

const ROUNDS: u32 = 10;
/// For each of two machines, which both have pools of device, pinned and host memory.
const THREADS: u64 = 8;
/// What the heap's fragments and the simulator's own threads may add to the first round's memory.
const SLACK: usize = 16 * MIB;

/// glibc would keep tens of megabytes of the model's freed vectors, and hide the library's share.
fn keep_no_freed_memory() {
    #[cfg(target_env = "gnu")]
    for threshold in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: it only changes when the allocator gives pages back.
        unsafe { libc::mallopt(threshold, 64 << 10) };
    }
}

fn resident_bytes() -> usize {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only gives free pages back.
    let _ = unsafe { libc::malloc_trim(0) };
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * PAGE
}

/// What is allocated, without the gaps that fragmentation leaves in resident memory.
fn heap_bytes() -> usize {
    // SAFETY: it only reads the allocator's counts.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

/// Waits until the pools and engines have given back all that they keep between uses.
fn come_to_rest(worlds: &[World<'_>], idle: Census) -> Census {
    for world in worlds {
        for pool in &world.pools {
            assert_eq!(settled(pool).withheld, 0);
            pool.trim();
            assert_eq!(pool.stats().reserved, 0);
        }
        eventually("staging is given back", || world.rig.engine.staging_bytes() == 0);
    }
    // Staging leaves that count before it is unmapped.
    eventually("staging is freed", || thread_names().all(|name| name != SWEEPER));
    let mut census = idle;
    eventually("threads and descriptors are given back", || {
        census = Census::take();
        census.threads <= idle.threads && census.descriptors <= idle.descriptors
    });
    census
}

fn soak(duration: Duration) -> u64 {
    keep_no_freed_memory();
    let rigs = [(Vendor::Amd, Routing::Direct), (Vendor::Nvidia, Routing::Staged)].map(
        |(vendor, routing)| {
            let rig = Rig::simulated(vendor).with_routing(routing);
            rig.with_engine(|engine| engine.idle_time(Duration::from_millis(100)))
        },
    );
    let mut rng = Rng::with_seed(0);
    let worlds = rigs.each_ref().map(|rig| World::new(rig, &mut rng, false, true));
    let mut idle = Census::take();
    // Each source is opened again for `O_DIRECT`, and by the storage driver, on first use.
    idle.descriptors += 2 * worlds.iter().map(|world| world.sources.len()).sum::<usize>();

    let (mut operations, mut first_resident) = (0, None);
    eprintln!("round  operations  MiB checked  resident MiB  heap KiB  descriptors  threads");
    for round in 1..=ROUNDS {
        let end = Instant::now() + duration / ROUNDS;
        operations += thread::scope(|scope| {
            let runs = worlds.each_ref().map(|world| {
                let mut rng = rng.fork();
                scope.spawn(move || world.run(&mut rng, THREADS, |_| Instant::now() < end))
            });
            runs.map(|run| run.join().unwrap()).iter().sum::<u64>()
        });
        let (Census { descriptors, threads }, resident) =
            (come_to_rest(&worlds, idle), resident_bytes());
        let checked =
            worlds.iter().map(|world| world.bytes_checked.load(Relaxed)).sum::<u64>() >> 20;
        let (mebibytes, heap) = (resident as f64 / MIB as f64, heap_bytes() >> 10);
        eprintln!(
            "{round:5}  {operations:10}  {checked:11}  {mebibytes:12.1}  {heap:8}  {descriptors:11}  {threads:7}"
        );
        assert!(resident <= *first_resident.get_or_insert(resident) + SLACK, "memory has grown");
    }
    operations
}

#[test]
#[ignore = "takes ten minutes, or GPU_LEASE_SOAK_SECONDS"]
fn sixteen_threads_leave_no_wrong_byte_and_no_growth() {
    let duration = Duration::from_secs(setting("GPU_LEASE_SOAK_SECONDS", 600));
    Series { name: "soak", unit: "operations", cases: 0..1, limit: duration + 5 * PATIENCE }
        .run(|_| Some(soak(duration)));
}
