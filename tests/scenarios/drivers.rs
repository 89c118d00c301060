//! What the vendors' runtimes refuse, and what a caller's thread must not notice.

use std::ffi::c_void;
use std::mem::transmute;

use gpu_lease::alloc::{Allocator, SystemAllocator};
use gpu_lease::device::Vendor;
use gpu_lease::io::Reason;
use gpu_lease::{Error, Lease, Memory, Routing};
use gpu_lease_sim::{Call, Fault, Sim};

use crate::support::*;

/// Pins a range as the user's own code would, until the guard drops.
fn pin(sim: &Sim, address: *mut u8, len: usize) -> impl Drop {
    let names = match sim.vendor() {
        Vendor::Amd => [c"hipHostRegister", c"hipHostUnregister"],
        Vendor::Nvidia => [c"cuMemHostRegister_v2", c"cuMemHostUnregister"],
    };
    let [register, unregister] = names.map(|name| sim.symbols()(name).unwrap().as_ptr());
    // SAFETY: these are the functions' signatures.
    let (register, unregister) = unsafe {
        (
            transmute::<*mut c_void, extern "C" fn(*mut u8, usize, u32) -> i32>(register),
            transmute::<*mut c_void, extern "C" fn(*mut u8) -> i32>(unregister),
        )
    };
    sim.set_current_device(0);
    assert_eq!(register(address, len, 0), 0);
    scopeguard::guard(address, move |address| _ = unregister(address))
}

#[test]
fn a_copy_crosses_two_pinned_ranges() {
    for rig in Rig::each_simulated() {
        let region = SystemAllocator::new(&rig.device, Memory::Host).allocate(32 * MIB).unwrap();
        let base = region.as_ptr();
        let _pins = [0, 16 * MIB].map(|at| pin(rig.sim(), base.wrapping_add(at), 16 * MIB));
        // SAFETY: the region and its pins outlive the lease, whose copies are all waited for.
        let whole =
            unsafe { Lease::from_raw_parts(&rig.device, Memory::Pinned, base, 32 * MIB, ()) };
        let (mut whole, mut device) = (whole.unwrap(), rig.lease_of(&pattern(0, 2 * MIB)));

        whole.slice_mut(15 * MIB..17 * MIB).unwrap().copy_from(&device).unwrap();
        device.copy_from(&whole.slice(15 * MIB + 1..=17 * MIB).unwrap()).unwrap();
        assert_holds(&device, &[pattern(1, 2 * MIB - 1), vec![0]].concat());
        assert_eq!(rig.sim().last_error(), 0);
    }
}

#[test]
fn a_failed_pinning_is_rolled_back() {
    for rig in Rig::each_simulated().map(|rig| rig.with_memory(Memory::Pinned)) {
        let pool = rig.pool();
        rig.sim().inject(Fault::on(Call::HostRegister).nth(3).code(1));
        let leases = [4 * MIB; 4].map(|len| pool.lease(len));
        assert_eq!(leases.each_ref().map(Result::is_ok), [true, true, false, true]);
        assert!(matches!(leases[2], Err(Error::Driver { code: 1, .. })));
        assert_eq!((pool.stats().reserved, rig.sim().live().pinned_bytes), (12 * MIB, 12 * MIB));
        assert_eq!(rig.sim().last_error(), 0);
    }
}

#[test]
fn a_segment_that_cannot_be_registered_is_counted_and_still_works() {
    for rig in Rig::each_simulated() {
        let (pool, file) = (rig.pool(), rig.patterned("file", 4 * MIB));
        rig.sim().inject(Fault::on(Call::BufRegister).nth(3));
        let mut leases = [4 * MIB; 4].map(|len| pool.lease(len).unwrap());
        for lease in &mut leases {
            file.read_into_at(lease, 0).unwrap();
            assert_holds(lease, &pattern(0, 4 * MIB));
        }
        assert_eq!(leases.each_ref().map(|lease| lease.is_registered()), [true, true, false, true]);
        assert_eq!((pool.stats().registered_segments, pool.stats().failed_registrations), (3, 1));
        assert_eq!(rig.sim().last_error(), 0);
    }
}

#[test]
fn only_the_chosen_gpu_is_touched_and_threads_keep_their_state() {
    for vendor in VENDORS {
        for routing in [Routing::Auto, Routing::Staged] {
            let rig = Rig::on_sim(Sim::new(vendor), 1).with_routing(routing);
            let (sim, pool, file) = (rig.sim(), rig.pool(), rig.patterned("file", 5 * MIB));
            let load = || {
                sim.set_current_device(0);
                sim.set_last_error(719);
                let mut lease = pool.lease(5 * MIB - 1).unwrap();
                file.read_into_at(&mut lease, 0).unwrap();
                lease.fill_on(0, &rig.stream()).unwrap();
                drop(lease);
                pool.trim();
                assert_eq!((sim.current_device(), sim.last_error()), (Some(0), 719));
            };
            std::thread::scope(|scope| (0..2).for_each(|_| _ = scope.spawn(load)));
            assert_eq!(sim.touched_gpus(), [1]);
            assert_eq!(sim.count(Call::DriverOpen), usize::from(routing == Routing::Auto));
        }
    }
}

#[test]
fn only_the_codes_for_no_gpu_count_as_an_absent_vendor() {
    for vendor in VENDORS {
        assert!(matches!(
            start_runtime(&Sim::builder(vendor).gpus(0).build()),
            Err(Error::NoDevice { .. })
        ));
        let sim = Sim::new(vendor);
        for code in [34, 100, 101] {
            sim.inject(Fault::on(Call::Init).code(code));
            assert!(matches!(start_runtime(&sim), Err(Error::NoDevice { .. })), "{code}");
        }
        sim.inject(Fault::on(Call::Init).code(803));
        assert!(matches!(start_runtime(&sim), Err(Error::Driver { code: 803, .. })));
        assert!(matches!(start_runtime(&sim).unwrap().device(2), Err(Error::NoDevice { .. })));
    }
}

#[test]
fn without_a_storage_library_reads_are_staged_unless_direct_is_demanded() {
    for vendor in VENDORS {
        let rig = Rig::on_sim(Sim::builder(vendor).without_storage().build(), 0);
        let (file, mut lease) = (rig.patterned("file", MIB), rig.pool().lease(MIB).unwrap());
        let forced = rig.options().routing(Routing::Direct).open(file.path()).unwrap();
        let error = forced.read_into_at(&mut lease, 0).unwrap_err();
        assert!(error.to_string().contains("FILE_LIBRARY"), "{error}");
        assert!(file.read_into_at(&mut lease, 0).unwrap().has(Reason::NoLibrary));
        assert_holds(&lease, &pattern(0, MIB));
    }
}

#[test]
fn a_driver_that_misaligns_its_addresses_gets_only_aligned_transfers() {
    for vendor in VENDORS {
        let rig = Rig::on_sim(Sim::builder(vendor).misaligned().build(), 0);
        let (rig, bytes) = (rig.with_routing(Routing::Direct), pattern(0, MIB));
        let pool = rig.pool_of(MIB);
        let lease = pool.lease(MIB).unwrap();
        assert_eq!(lease.as_ptr() as usize % PAGE, 0);
        assert_eq!((pool.stats().reserved, pool.stats().padding), (MIB, PAGE));

        let address = rig.sim().allocate(0, MIB + 64).cast::<u8>().wrapping_add(64);
        // SAFETY: the simulator keeps the allocation for as long as it lives.
        let foreign =
            unsafe { Lease::from_raw_parts(&rig.device, Memory::Device, address, MIB, ()) };
        for mut memory in [lease, foreign.unwrap()] {
            memory.copy_from_host(&bytes).unwrap();
            for offset in [0, 256 + 64] {
                let file = rig.create("file");
                file.write_from_at(&memory, offset as u64).unwrap();
                assert_bytes(&std::fs::read(file.path()).unwrap()[offset..], &bytes);
            }
        }
        let traffic = rig.sim().traffic();
        assert_eq!((traffic.unaligned, traffic.bytes_written), (0, 2 * MIB - PAGE));
    }
}
