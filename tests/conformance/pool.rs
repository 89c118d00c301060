//! Leasing, reuse and the accounts.

use gpu_lease::Memory;

use crate::support::*;

pub fn leases_are_exact_aligned_and_disjoint(rig: &Rig) {
    let pool = rig.pool();
    let sizes = [1, PAGE - 1, PAGE, PAGE + 1, 100_000, 100_000, 5 * MIB + 3];
    let mut leases = sizes.map(|len| pool.lease(len).unwrap());
    for (lease, len) in leases.iter().zip(sizes) {
        assert_eq!((lease.len(), lease.offset(), lease.as_ptr() as usize % PAGE), (len, 0, 0));
        assert_eq!((lease.device(), lease.memory()), (&rig.device, rig.memory));
    }
    assert_eq!((pool.device(), pool.memory()), (&rig.device, rig.memory));
    assert_disjoint(&mut leases);
    assert_accounts(&pool);
}

pub fn an_empty_lease_takes_no_memory(rig: &Rig) {
    let pool = rig.pool_of(0);
    let mut lease = pool.lease(0).unwrap();
    lease.fill(1).unwrap();
    lease.fill_on(1, &rig.stream()).unwrap();
    assert_holds(&lease, &[]);
    assert_eq!((lease.is_empty(), pool.stats().reserved), (true, 0));
}

pub fn a_dropped_block_is_reused_and_can_be_zeroed(rig: &Rig) {
    let pool = rig.pool();
    let mut lease = pool.lease(100_000).unwrap();
    lease.fill(9).unwrap();
    let address = lease.as_ptr();
    drop(lease);
    assert_eq!((pool.stats().leased, pool.stats().free_blocks), (0, 1));
    let lease = pool.lease_zeroed(99_999).unwrap();
    assert_eq!(lease.as_ptr(), address);
    assert_holds(&lease, &vec![0; 99_999]);
}

pub fn rounding_wastes_at_most_a_page_or_an_eighth(rig: &Rig) {
    let pool = rig.pool();
    for len in [1, PAGE + 1, 64 * KIB + 1, MIB + 1, 3 * MIB + 1] {
        let _lease = pool.lease(len).unwrap();
        assert!((len..=len + PAGE.max(len / 8)).contains(&pool.stats().leased), "{len}");
    }
}

pub fn an_exact_class_is_not_rounded(rig: &Rig) {
    let pool = rig.builder().class(MIB + PAGE).build().unwrap();
    let _lease = pool.lease(MIB + 1).unwrap();
    assert_eq!(pool.stats().leased, MIB + PAGE);
}

pub fn reserved_room_is_leased_without_growth(rig: &Rig) {
    let pool = rig.pool();
    pool.reserve(MIB, 9).unwrap();
    let before = pool.stats();
    assert!(before.free >= 9 * MIB && before.leased == 0, "{before:?}");
    let _leases = [MIB; 9].map(|len| pool.try_lease(len).unwrap());
    assert_eq!(pool.stats().reserved, before.reserved);
}

pub fn trim_frees_idle_segments_only(rig: &Rig) {
    let pool = rig.pool();
    let [mut kept, dropped] = [4 * MIB; 2].map(|len| pool.lease(len).unwrap());
    kept.fill(3).unwrap();
    drop(dropped);
    pool.trim();
    assert_eq!((pool.stats().reserved, pool.stats().segments), (4 * MIB, 1));
    assert_holds(&kept, &vec![3; 4 * MIB]);
    drop(kept);
    pool.trim();
    assert_eq!((pool.stats().reserved, pool.stats().free_blocks), (0, 0));
}

pub fn a_lease_outlives_its_pool(rig: &Rig) {
    let mut lease = rig.pool().lease(PAGE).unwrap();
    lease.fill_on(5, &rig.stream()).unwrap();
    assert_holds(&lease, &[5; PAGE]);
}

pub fn without_pooling_each_lease_is_allocated_and_freed(rig: &Rig) {
    let pool = rig.builder().pooling(false).budget(MIB).build().unwrap();
    let mut leases = [100, 5000].map(|len| pool.lease(len).unwrap());
    assert_eq!((pool.stats().segments, pool.stats().reserved), (2, 3 * PAGE));
    assert_disjoint(&mut leases);
    drop(leases);
    eventually("both are freed", || pool.stats().reserved == 0);
    for _ in 0..20 {
        pool.lease(MIB).unwrap().fill_on(1, &rig.stream()).unwrap();
    }
}

pub fn packed_leases_share_blocks_and_waste_little(rig: &Rig) {
    let pool = rig.pool();
    let sizes = [3, 2000, 0, MIB + 1, 1028, 256, 200 * KIB, 200 * KIB, 1];
    let mut leases = pool.lease_packed(&sizes).unwrap();
    assert_eq!(leases.iter().map(|lease| lease.len()).collect::<Vec<_>>(), sizes);
    assert!(leases.iter().all(|lease| (lease.as_ptr() as usize).is_multiple_of(256)));
    assert!(pool.stats().leased < sizes.iter().sum::<usize>() + 4 * PAGE);
    assert_disjoint(&mut leases);
    drop(leases);
    assert_eq!(pool.stats().leased, 0);
}

pub fn only_host_memory_can_be_borrowed_as_a_slice(rig: &Rig) {
    let mut lease = rig.lease_of(b"abc");
    if rig.memory == Memory::Device {
        assert!(matches!(lease.as_slice(), Err(gpu_lease::Error::NotHostMemory)));
        assert!(matches!(lease.as_mut_slice(), Err(gpu_lease::Error::NotHostMemory)));
    } else {
        lease.as_mut_slice().unwrap()[1] = b'x';
        assert_eq!(lease.as_slice().unwrap(), b"axc");
    }
}

pub fn threads_never_share_a_block(rig: &Rig) {
    let pool = rig.pool_of(MIB);
    std::thread::scope(|scope| {
        for byte in 0..4 {
            let (pool, stream) = (&pool, rig.stream());
            scope.spawn(move || {
                for round in 0..40 {
                    let len = [PAGE, 100 * KIB, 500 * KIB][round % 3];
                    let mut lease = pool.lease_timeout(len, PATIENCE).unwrap();
                    lease.fill_on(byte, &stream).unwrap();
                    assert_holds(&lease, &vec![byte; len]);
                    lease.fill_on(GUARD, &stream).unwrap();
                    assert_accounts(pool);
                }
            });
        }
    });
    assert_eq!(pool.stats().leased, 0);
}
