//! Long runs and large calls, which must cost no more driver calls or memory than small ones.

use std::time::Duration;

use gpu_lease::device::Vendor;
use gpu_lease::{Batch, Lease, Routing};
use gpu_lease_sim::Call;

use crate::support::*;

fn warm_leases_and_reads_allocate_and_register_nothing(vendor: Vendor) {
    use Call::*;
    let rig = Rig::simulated(vendor);
    let (pool, staged) = (rig.pool(), rig.patterned("file", 2 * MIB));
    let direct = rig.options().routing(Routing::Direct).open(staged.path()).unwrap();
    let run = |rounds: usize| {
        let mut held: [Option<Lease>; 5] = Default::default();
        for round in 0..rounds {
            let pages = if round % 100 == 0 { 100 + round / 10 % 100 } else { 1 + round % 20 };
            let (file, len) = match round % 10 {
                1 => (&staged, pages * PAGE - 7),
                _ => (&direct, pages * PAGE),
            };
            let (mut lease, offset) = (pool.lease(len).unwrap(), (round % 97 * PAGE) as u64);
            file.read_into_at(&mut lease, offset).unwrap();
            assert_bytes(&rig.sim().read(lease.as_ptr(), len), &pattern(offset, len));
            held[round % 5] = Some(lease);
        }
    };
    let costly = [Alloc, Free, HostAlloc, HostRegister, BufRegister, HandleRegister, StreamCreate];
    run(1000);
    let warm = costly.map(|call| (call, rig.sim().count(call)));
    run(100_000);
    assert_eq!(costly.map(|call| (call, rig.sim().count(call))), warm);
    assert_eq!(rig.sim().traffic().unregistered, 0);
}

#[test]
fn a_warm_hip_pool_allocates_and_registers_nothing() {
    warm_leases_and_reads_allocate_and_register_nothing(Vendor::Amd);
}

#[test]
fn a_warm_cuda_pool_allocates_and_registers_nothing() {
    warm_leases_and_reads_allocate_and_register_nothing(Vendor::Nvidia);
}

#[test]
fn a_transfer_of_ten_times_the_staging_budget_stays_within_it() {
    const STAGING: usize = 4 * MIB;
    for rig in Rig::each() {
        let rig = rig.with_engine(|engine| engine.staging(STAGING)).with_routing(Routing::Staged);
        let (file, pool) = (rig.patterned("file", 10 * STAGING + 1), rig.pool());
        evict(file.path(), 5 * STAGING as u64);
        if rig.is_simulated() {
            rig.sim().delay(1, Duration::from_millis(2));
        }
        let transfer = file.read_async(pool.lease(10 * STAGING).unwrap(), 1);
        eventually("the read ends", || {
            assert!(rig.engine.staging_bytes() <= STAGING);
            assert!(!rig.is_simulated() || rig.sim().live().pinned_bytes <= STAGING);
            transfer.is_done()
        });
        let (lease, result) = transfer.wait();
        result.unwrap();
        file.write_from_at(&lease, 0).unwrap();
        assert!(rig.engine.staging_bytes() <= STAGING);
        assert_bytes(&std::fs::read(file.path()).unwrap()[..lease.len()], &pattern(1, lease.len()));
    }
}

#[test]
fn idle_staging_is_given_back() {
    for rig in Rig::each_simulated() {
        let rig = rig.with_engine(|engine| engine.idle_time(Duration::from_millis(5)));
        rig.patterned("file", MIB).read_into_at(&mut rig.pool().lease(100).unwrap(), 1).unwrap();
        assert!(rig.sim().count(Call::HostRegister) > 0);
        eventually("it is unpinned", || rig.sim().live().pinned_bytes == 0);
        eventually("it is no longer counted", || rig.engine.staging_bytes() == 0);
    }
}

#[test]
fn a_batch_of_a_million_ranges_gives_the_right_bytes() {
    const COUNT: usize = 1_000_000;
    for rig in [Rig::host(), Rig::simulated(Vendor::Amd)] {
        let (file, source) = (rig.patterned("file", 8 * COUNT), pattern(0, 8 * COUNT));
        let (mut batch, mut expected) = (Batch::new(), vec![0; 5 * COUNT]);
        // Pushed in neither the file's order nor the memory's, but in long runs of both.
        for index in (0..COUNT).map(|index| (index + 1000 * (index / 1000 * 388)) % COUNT) {
            let offset = 8 * ((index + COUNT / 3) % COUNT);
            batch.push(&file, offset as u64..offset as u64 + 5, 0, 5 * index);
            expected[5 * index..][..5].copy_from_slice(&source[offset..][..5]);
        }
        let mut memory = Guarded::new(&rig.pool(), 1, expected.len());
        batch.read(&mut [memory.inner()]).into_result().unwrap();
        memory.assert_holds(&expected);
        assert!(!rig.is_simulated() || rig.sim().count(Call::Memcpy) < 100);
    }
}

#[test]
fn a_thousand_short_lived_threads_strand_no_memory() {
    for rig in Rig::each() {
        let (pool, file) = (rig.pool_of(MIB), rig.patterned("file", MIB));
        let visit = |number: usize| {
            let len = (1 + number % 16) * PAGE;
            let mut lease = pool.lease_timeout(len, PATIENCE).unwrap();
            file.read_into_at(&mut lease, number as u64).unwrap();
            assert_holds(&lease, &pattern(number as u64, len));
        };
        for wave in 0..50 {
            std::thread::scope(|scope| {
                (0..20).for_each(|index| _ = scope.spawn(move || visit(20 * wave + index)));
            });
        }
        assert_eq!(pool.stats().leased, 0);
        pool.try_lease(MIB).unwrap();
    }
}
