//! Processes that are short of descriptors, lockable memory or file size.

use gpu_lease::{Error, File, Lease, Routing};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::child::isolated;
use crate::support::*;

fn lower(resource: Resource, limit: usize) {
    let Rlimit { current, maximum } = getrlimit(resource);
    let current = Some(current.unwrap_or(u64::MAX).min(limit as u64));
    setrlimit(resource, Rlimit { current, maximum }).unwrap();
}

/// Evicts and reads a patterned file without opening anything itself.
#[track_caller]
fn read_cold(file: &File, lease: &mut Lease) -> gpu_lease::Report {
    file.sync_all().and_then(|()| file.evict()).and_then(|()| lease.fill(0)).unwrap();
    let report = file.read_into_at(lease, 0).unwrap();
    assert_holds(lease, &pattern(0, lease.len()));
    report
}

#[test]
fn open_files_are_read_with_no_descriptor_left() {
    isolated(vec![], || {
        lower(Resource::Nofile, 128);
        for rig in Rig::each() {
            let (file, mut lease) =
                (rig.patterned("file", 5 * MIB), rig.pool().lease(5 * MIB).unwrap());
            let could_bypass = rig.open(file.path()).can_bypass_cache();
            let hoard: Vec<_> = std::iter::from_fn(|| rustix::io::dup(&file).ok()).collect();
            for error in [
                rig.options().open(file.path()).err(),
                rig.options().create_atomic(file.path()).err(),
            ] {
                assert_eq!(error.unwrap().raw_os_error(), Some(libc::EMFILE));
            }
            assert_eq!(read_cold(&file, &mut lease).uncached, 0);
            drop(hoard);
            read_cold(&file, &mut lease);
            assert_eq!(file.can_bypass_cache(), could_bypass);
        }
    });
}

#[test]
fn reads_work_under_a_lock_limit_of_64_kib() {
    isolated(vec![], || {
        lower(Resource::Memlock, 64 * KIB);
        let rigs: Vec<_> = Rig::each().map(|rig| rig.with_routing(Routing::Staged)).collect();
        let files: Vec<_> = rigs.iter().map(|rig| rig.patterned("file", 9 * MIB)).collect();
        // Root is exempt from the limit, so it acts as nobody until it has to clean up.
        // SAFETY: the calls take and give plain numbers.
        let _restore = unsafe {
            let user = libc::geteuid();
            libc::seteuid(if user == 0 { 65534 } else { user });
            scopeguard::guard(user, |user| _ = libc::seteuid(user))
        };
        for (rig, file) in rigs.iter().zip(&files) {
            read_cold(file, &mut rig.pool().lease(9 * MIB).unwrap());
        }
    });
}

#[test]
fn a_write_that_the_kernel_cuts_short_says_where() {
    const LIMIT: usize = 3 * MIB + 100;
    isolated(vec![], || {
        // SAFETY: ignoring a signal runs no handler.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        lower(Resource::Fsize, LIMIT);
        for rig in Rig::each() {
            let (file, lease) = (rig.create("file"), rig.lease_of(&pattern(0, 7 * MIB)));
            let result = file.write_from_at(&lease, 0);
            assert_eq!(result.as_ref().unwrap_err().raw_os_error(), Some(libc::EFBIG));
            assert!(
                matches!(&result, Err(Error::Transfer(error)) if error.done == LIMIT),
                "{result:?}"
            );
            assert_bytes(&std::fs::read(file.path()).unwrap(), &pattern(0, LIMIT));
        }
    });
}
