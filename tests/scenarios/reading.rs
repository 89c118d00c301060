//! Reads that the kernel, the file system or the vendor's library makes difficult.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

use gpu_lease::error::Cause;
use gpu_lease::io::Reason;
use gpu_lease::io::faults::{Call, Fault};
use gpu_lease::{Error, File, Memory, Report, Routing};
use gpu_lease_sim as sim;

use crate::support::*;

/// Reads the start of a patterned file, and checks the bytes and their surroundings.
#[track_caller]
fn checked_read(rig: &Rig, file: &File, len: usize) -> Report {
    let mut memory = Guarded::new(&rig.pool(), 0, len);
    let report = file.read_into_at(&mut memory.inner(), 0).unwrap();
    memory.assert_holds(&pattern(0, len));
    report
}

fn each_without_direct() -> impl Iterator<Item = Rig> {
    Rig::each().map(|rig| rig.with_routing(Routing::Staged))
}

/// A file that looks uncached, and whose `failing` call gives `errno`.
fn cold_file(rig: &Rig, len: usize, failing: Call, errno: i32) -> File {
    let hook = move |call| match call {
        Call::Probe => Some(Fault::Short(0)),
        _ => (call == failing).then_some(Fault::Fail(errno)),
    };
    rig.options().faults(hook).open(rig.scratch.patterned("file", len)).unwrap()
}

#[test]
fn short_and_interrupted_reads_are_completed() {
    for rig in each_without_direct() {
        for (len, cached) in [(10_000, true), (MIB, true), (MIB, false), (5 * MIB, false)] {
            let faults = vec![Fault::Short(1000), Fault::Fail(libc::EINTR), Fault::Short(4096)];
            let script = Arc::new(Mutex::new(faults));
            let left = Arc::clone(&script);
            let hook = move |call| match call {
                Call::Read { .. } => script.lock().unwrap().pop(),
                _ => (call == Call::Probe && !cached).then_some(Fault::Short(0)),
            };
            let file = rig.options().faults(hook).open(rig.scratch.patterned("file", len)).unwrap();
            assert_eq!(checked_read(&rig, &file, len).bytes(), len as u64);
            assert_eq!(*left.lock().unwrap(), [], "not every fault was met");
        }
    }
}

#[test]
fn short_and_interrupted_vendor_reads_are_completed() {
    for rig in Rig::each_simulated().map(|rig| rig.with_routing(Routing::Direct)) {
        let read = |n| sim::Fault::on(sim::Call::Read).nth(n);
        for fault in [read(1).short(4096), read(2).errno(libc::EINTR), read(3).short(1000)] {
            rig.sim().inject(fault);
        }
        assert_eq!(checked_read(&rig, &rig.patterned("file", MIB), MIB).direct, MIB as u64);
        assert_eq!(rig.sim().faults_fired(), 3);
    }
}

#[test]
fn the_last_bytes_of_a_file_are_readable_and_one_more_is_not() {
    for rig in Rig::each() {
        let (file, pool) = (rig.patterned("file", 10_000), rig.pool());
        evict(file.path(), 0);
        let mut lease = pool.lease(1000).unwrap();
        file.read_into_at(&mut lease, 9000).unwrap();
        assert_holds(&lease, &pattern(9000, 1000));
        let error = file.read_into_at(&mut pool.lease(1001).unwrap(), 9000).unwrap_err();
        assert!(error.to_string().ends_with("end of file, after 1000 bytes"), "{error}");
    }
}

#[test]
fn a_refused_o_direct_falls_back_on_the_page_cache() {
    for rig in each_without_direct() {
        for failing in [Call::OpenDirect, Call::Read { direct: true }] {
            let report =
                checked_read(&rig, &cold_file(&rig, 5 * MIB, failing, libc::EINVAL), 5 * MIB);
            assert!(report.has(Reason::NoDirectIo) && report.uncached == 0, "{report:?}");
        }
    }
}

#[test]
fn a_file_on_tmpfs_is_read_from_the_page_cache() {
    let in_memory = rustix::fs::memfd_create("file", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    let mut in_memory = std::fs::File::from(in_memory);
    in_memory.write_all(&pattern(0, 5 * MIB)).unwrap();
    for rig in each_without_direct() {
        let file = rig.open(format!("/proc/self/fd/{}", in_memory.as_raw_fd()).as_ref());
        file.evict().unwrap();
        let report = checked_read(&rig, &file, 5 * MIB);
        assert!(report.has(Reason::Cached) || report.has(Reason::NoDirectIo), "{report:?}");
        assert!(report.uncached == 0 && !file.can_bypass_cache());
    }
}

#[test]
fn only_the_file_that_the_vendor_refuses_is_staged() {
    let unregistrable = sim::Fault::on(sim::Call::HandleRegister).nth(2).code(5027);
    let unreadable = sim::Fault::on(sim::Call::Read).nth(2).errno(libc::ENOTTY);
    for fault in [unregistrable, unreadable] {
        for rig in Rig::each_simulated() {
            rig.sim().inject(fault);
            let files = ["a", "b", "c"].map(|name| rig.patterned(name, MIB));
            for _ in 0..2 {
                let reports = files.each_ref().map(|file| checked_read(&rig, file, MIB));
                assert_eq!(reports.map(|report| report.staged), [0, MIB as u64, 0]);
                assert!(reports[1].has(Reason::DirectFailed));
            }
        }
    }
}

#[test]
fn a_forced_direct_route_fails_with_the_vendors_cause() {
    for rig in Rig::each_simulated().map(|rig| rig.with_routing(Routing::Direct)) {
        let (file, mut lease) = (rig.patterned("file", MIB), rig.pool().lease(MIB).unwrap());
        rig.sim().inject(sim::Fault::on(sim::Call::HandleRegister).code(5027));
        let error = file.read_into_at(&mut lease, 0).unwrap_err();
        assert!(error.to_string().contains("5027"), "{error}");
        rig.sim().inject(sim::Fault::on(sim::Call::Read).errno(libc::ENOTTY));
        let error = file.read_into_at(&mut lease, 0).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::ENOTTY));
        assert_eq!(checked_read(&rig, &file, MIB).direct, MIB as u64);
    }
}

#[test]
fn threads_read_where_io_uring_is_denied() {
    for rig in each_without_direct() {
        for errno in [libc::EPERM, libc::ENOSYS] {
            let file = cold_file(&rig, 5 * MIB, Call::RingSetup, errno);
            assert!(checked_read(&rig, &file, 5 * MIB).has(Reason::NoIoUring));
        }
    }
}

#[test]
fn memory_that_cannot_be_pinned_is_never_called_pinned() {
    for rig in Rig::each_simulated().map(|rig| rig.with_routing(Routing::Staged)) {
        rig.sim().inject(sim::Fault::on(sim::Call::HostRegister).onwards());
        assert!(
            checked_read(&rig, &rig.patterned("file", 5 * MIB), 5 * MIB).has(Reason::NotPinned)
        );
        let pinned = rig.builder().memory(Memory::Pinned).budget(MIB).build().unwrap();
        assert!(pinned.lease(1).is_err());
    }
    let pool = Rig::host().builder().memory(Memory::Pinned).build().unwrap();
    assert_eq!((pool.memory(), pool.lease(1).unwrap().memory()), (Memory::Host, Memory::Host));
}

#[test]
fn a_file_truncated_during_a_read_is_an_end_of_file() {
    const LEFT: usize = 3 * MIB + 100;
    for rig in Rig::each() {
        for cached in [true, false] {
            let (pool, path) = (rig.pool(), rig.scratch.patterned("file", 8 * MIB));
            if !cached {
                evict(&path, 0);
            }
            let stall = ReadStall::new(&rig);
            let file = stall.options().write(true).open(&path).unwrap();
            let transfer = file.read_async(pool.lease(8 * MIB).unwrap(), 0);
            stall.wait_until_reached();
            file.set_len(LEFT as u64).unwrap();
            drop(stall);

            let (lease, result) = transfer.wait();
            let Err(Error::Transfer(error)) = result else { panic!("{result:?}") };
            assert!(matches!(error.cause, Cause::EndOfFile) && error.done == LEFT, "{error}");
            assert_holds(&lease.slice(..LEFT).unwrap(), &pattern(0, LEFT));
        }
    }
}
