//! Exiting, or being killed, with work in progress.

use std::cell::RefCell;
use std::sync::OnceLock;

use gpu_lease::io::faults::Call;
use gpu_lease::{Device, File, Lease, Pool, Stream};

use crate::child::{forked, isolated, simulating};
use crate::support::*;

static POOL: OnceLock<Pool> = OnceLock::new();

thread_local! {
    static KEPT: RefCell<Vec<Lease>> = const { RefCell::new(Vec::new()) };
}

#[test]
fn a_process_exits_with_a_static_pool_thread_local_leases_and_reads_in_flight() {
    for variables in VENDORS.map(simulating).into_iter().chain([vec![]]) {
        isolated(variables, || {
            let (scratch, device) = (Scratch::new(), Device::auto().unwrap());
            let (pool, stall) =
                (POOL.get_or_init(|| Pool::new(&device).unwrap()), Stall::default());
            let (path, stream) =
                (scratch.patterned("file", 8 * MIB), Stream::new(&device).unwrap());
            let keep_a_lease = || {
                // The thread-local is made first, and so is dropped after the library's own.
                KEPT.with_borrow_mut(|kept| {
                    kept.extend([PAGE; 2].map(|len| pool.lease(len).unwrap()));
                    kept[0].use_on(&stream).unwrap();
                    drop(pool.lease(PAGE));
                });
            };
            std::thread::scope(|scope| scope.spawn(keep_a_lease).join().unwrap());
            assert_eq!(pool.stats().leased, 0);
            keep_a_lease();

            let stuck = File::options().faults(stall.hook()).open(&path).unwrap();
            let never_ends = stuck.read_async(pool.lease(MIB).unwrap(), 1);
            stall.wait_until_reached();
            std::mem::forget((never_ends, stall));

            let (busy, (started, running)) =
                (File::open(&path).unwrap(), std::sync::mpsc::channel());
            std::thread::spawn(move || -> gpu_lease::Result<()> {
                loop {
                    let mut lease = pool.lease(8 * MIB - 1)?;
                    busy.read_into_at(&mut lease, 0)?;
                    let _ = started.send(());
                }
            });
            running.recv().unwrap();
        });
    }
}

#[test]
fn a_kill_during_a_save_leaves_the_old_file() {
    isolated(vec![], || {
        for fatal in [Call::Write { direct: false }, Call::Sync, Call::Rename] {
            let scratch = Scratch::new();
            let path = scratch.patterned("state", 100);
            let status = forked(|| {
                let options = File::options().faults(move |call| {
                    if call == fatal {
                        // SAFETY: the call takes a plain number, and ends only this child.
                        unsafe { libc::raise(libc::SIGKILL) };
                    }
                    None
                });
                let mut file = options.create_atomic(&path).unwrap();
                for len in [4 * MIB, 1] {
                    file.append_bytes(&vec![0; len]).unwrap();
                }
                file.commit().unwrap();
            });
            assert_eq!(status.terminating_signal(), Some(libc::SIGKILL));
            assert_bytes(&std::fs::read(&path).unwrap(), &pattern(0, 100));
        }
    });
}
