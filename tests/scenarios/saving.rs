//! Writes that lose their tail, harm a neighbour, or destroy the last good file.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use gpu_lease::io::OpenOptions;
use gpu_lease::io::faults::{Call, Fault};
use gpu_lease::{Error, Routing};

use crate::support::*;

fn failing(rig: &Rig, failing: Call, errno: i32) -> OpenOptions {
    rig.options().faults(move |call| (call == failing).then_some(Fault::Fail(errno)))
}

/// A disk that takes this many write calls, and then is full.
fn filling_up(rig: &Rig, writes: usize) -> OpenOptions {
    let made = AtomicUsize::new(0);
    rig.options().faults(move |call| {
        let is_write = matches!(call, Call::Write { .. });
        (is_write && made.fetch_add(1, Ordering::Relaxed) >= writes)
            .then_some(Fault::Fail(libc::ENOSPC))
    })
}

#[test]
fn odd_sized_appends_keep_their_tails() {
    for rig in Rig::each() {
        let (mut file, mut end) = (rig.create("file"), 0);
        for len in [28_824_000, 1, 4095, 4097, 0] {
            file.write_from(&rig.lease_of(&pattern(end, len))).unwrap();
            end += len as u64;
            assert_eq!(file.len().unwrap(), end);
        }
        assert_bytes(&fs::read(file.path()).unwrap(), &pattern(0, end as usize));
    }
}

#[test]
fn two_writers_share_a_page() {
    for rig in Rig::each() {
        let whole = rig.lease_of(&pattern(0, 5 * MIB)).freeze();
        for split in [5000, 2 * MIB + 5000].repeat(3) {
            let files = [rig.create("file"), rig.create("file")];
            let writers = [
                files[0].write_async(whole.slice(..split).unwrap(), 0),
                files[1].write_async(whole.slice(split..).unwrap(), split as u64),
            ];
            writers.into_iter().for_each(|writer| _ = writer.wait().1.unwrap());
            assert_bytes(&fs::read(files[0].path()).unwrap(), &pattern(0, 5 * MIB));
        }
    }
}

#[test]
fn a_failed_save_leaves_the_old_file_and_nothing_else() {
    // The direct route gives the new file a name from the start; the others do not.
    for routing in [Routing::Staged, Routing::Direct] {
        let rig = Rig::host().with_routing(routing);
        let (path, part) = (rig.scratch.patterned("state", 100), rig.lease_of(&vec![0; MIB]));
        let disks = [
            (filling_up(&rig, 3), libc::ENOSPC),
            (failing(&rig, Call::Sync, libc::EIO), libc::EIO),
            (failing(&rig, Call::Rename, libc::EACCES), libc::EACCES),
        ];
        for (disk, errno) in disks {
            let mut file = disk.create_atomic(&path).unwrap();
            let appended = (0..5).filter(|_| file.append(&part).is_ok()).count();
            assert_eq!(appended, if errno == libc::ENOSPC { 3 } else { 5 });
            assert_eq!(file.commit().unwrap_err().raw_os_error(), Some(errno));
            assert_bytes(&fs::read(&path).unwrap(), &pattern(0, 100));
            assert_eq!(rig.scratch.names(), ["state"]);
        }
    }
}

#[test]
fn a_full_disk_is_an_error_that_says_how_much_was_written() {
    for rig in Rig::each() {
        let (rig, bytes) = (rig.with_engine(|engine| engine.threads(1)), pattern(0, 7 * MIB));
        let (path, lease) = (rig.scratch.path("file"), rig.lease_of(&bytes));
        let file = filling_up(&rig, 1).routing(Routing::Staged).create(true).open(&path).unwrap();
        let result = file.write_from_at(&lease, 1);
        assert_eq!(result.as_ref().unwrap_err().raw_os_error(), Some(libc::ENOSPC));
        let Err(Error::Transfer(error)) = result else { panic!("{result:?}") };
        assert!((1..bytes.len()).contains(&error.done), "{error}");
        assert_bytes(&fs::read(&path).unwrap()[1..][..error.done], &bytes[..error.done]);
        assert_eq!(rig.create("elsewhere").write_from(&lease).unwrap().bytes(), 7 * MIB as u64);
    }
}

#[test]
fn a_missing_fallocate_is_no_error_and_a_full_disk_is() {
    let (rig, len) = (Rig::host(), 5 * MIB as u64);
    let create = |errno| failing(&rig, Call::Allocate, errno).create(true).truncate(true);
    let file = create(libc::EOPNOTSUPP).open(rig.scratch.path("file")).unwrap();
    file.allocate(len).unwrap();
    file.write_bytes_at(&pattern(0, 5 * MIB), len).unwrap();
    assert_bytes(
        &fs::read(file.path()).unwrap(),
        &[vec![0; 5 * MIB], pattern(0, 5 * MIB)].concat(),
    );

    let file = create(libc::ENOSPC).open(file.path()).unwrap();
    assert_eq!(file.allocate(len).unwrap_err().raw_os_error(), Some(libc::ENOSPC));
}
