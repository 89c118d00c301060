//! Blocking writes, and atomic files.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use gpu_lease::{Batch, Engine};

use crate::reads::{FILE, SHAPES};
use crate::support::*;

fn write_every_shape(rig: &Rig, engine: &Engine, cached: bool) {
    let (pool, path) = (rig.pool(), rig.scratch.patterned("file", FILE + 10));
    let file = rig.options().engine(engine).write(true).open(&path).unwrap();
    let mut expected = pattern(0, FILE + 10);
    for (round, (offset, skew, len)) in (1..).zip(SHAPES) {
        if !cached {
            evict(&path, 0);
        }
        let (mut memory, bytes) = (Guarded::new(&pool, skew, len), pattern(round * 10_007, len));
        memory.inner().copy_from_host(&bytes).unwrap();
        let report = file.write_from_at(&memory.inner(), offset as u64).unwrap();
        assert_eq!(report.bytes(), len as u64);
        expected[offset..][..len].copy_from_slice(&bytes);
        assert_bytes(&fs::read(&path).unwrap(), &expected);
        memory.assert_holds(&bytes);
    }
}

pub fn a_cached_file_changes_only_in_the_range(rig: &Rig) {
    write_every_shape(rig, &rig.engine, true);
}

pub fn an_uncached_file_changes_only_in_the_range_without_io_uring(rig: &Rig) {
    write_every_shape(rig, &Engine::builder().io_uring(false).build().unwrap(), false);
}

pub fn a_write_past_the_end_leaves_a_hole_and_no_padding(rig: &Rig) {
    let (mut file, view) = (rig.create("file"), rig.lease_of(&pattern(0, FILE)).freeze());
    file.write_from_at(&view.slice(..0).unwrap(), 1 << 30).unwrap();
    assert!(file.is_empty().unwrap());
    file.write_from_at(&view, 2 * PAGE as u64).unwrap();
    file.write_from(&view.slice(..3).unwrap()).unwrap();
    file.write_from(&view.slice(3..10).unwrap()).unwrap();
    file.sync_all().unwrap();
    let expected = [pattern(0, 10), vec![0; 2 * PAGE - 10], pattern(0, FILE)].concat();
    assert_bytes(&fs::read(file.path()).unwrap(), &expected);
}

pub fn plain_bytes_and_lengths_need_no_lease(rig: &Rig) {
    let (file, mut bytes) = (rig.create("file"), vec![GUARD; MIB]);
    file.allocate(2 * MIB as u64).unwrap();
    file.write_bytes_at(&pattern(0, MIB), 1).unwrap();
    file.allocate(1).unwrap();
    assert_eq!(file.len().unwrap(), 2 * MIB as u64);
    file.set_len(MIB as u64 + 1).unwrap();
    file.read_bytes_at(&mut bytes, 1).unwrap();
    assert_bytes(&bytes, &pattern(0, MIB));
    assert!(file.read_bytes_at(&mut [0], MIB as u64 + 1).is_err());
}

pub fn an_atomic_file_appears_whole_at_its_commit(rig: &Rig) {
    let (path, lease) = (rig.scratch.path("state"), rig.lease_of(&pattern(0, 3 * MIB + 1)));
    let mut file = rig.options().create_atomic(&path).unwrap();
    file.append(&lease).unwrap();
    file.append_bytes(b"between").unwrap();
    let in_a_batch = |file: &_, at| Batch::new().push(file, at..at + 9, 0, 5).write(&[&lease]);
    file.append_with(9, |file, at| in_a_batch(file, at).into_result()).unwrap();
    file.append(&lease.slice(1..).unwrap()).unwrap();
    assert!(!path.exists());
    file.commit().unwrap();
    let expected = [pattern(0, 3 * MIB + 1), b"between".into(), pattern(5, 9), pattern(1, 3 * MIB)];
    assert_bytes(&fs::read(&path).unwrap(), &expected.concat());
    assert_eq!(rig.scratch.names(), ["state"]);
}

pub fn a_replacement_keeps_the_permissions_and_spares_a_links_target(rig: &Rig) {
    let (path, link) = (rig.scratch.patterned("state", 100), rig.scratch.path("latest"));
    fs::set_permissions(&path, Permissions::from_mode(0o440)).unwrap();
    symlink("state", &link).unwrap();
    let mut file = rig.options().create_atomic(&link).unwrap();
    file.append(&rig.lease_of(&pattern(1, MIB))).unwrap();
    assert_bytes(&fs::read(&link).unwrap(), &pattern(0, 100));
    file.commit().unwrap();
    assert_bytes(&fs::read(&link).unwrap(), &pattern(1, MIB));
    assert_eq!(link.symlink_metadata().unwrap().permissions().mode() & 0o7777, 0o440);
    assert_bytes(&fs::read(&path).unwrap(), &pattern(0, 100));
}

pub fn an_atomic_file_replaces_a_dangling_link(rig: &Rig) {
    symlink("state", rig.scratch.path("latest")).unwrap();
    rig.options().create_atomic(rig.scratch.path("latest")).unwrap().commit().unwrap();
    assert_eq!(rig.scratch.names(), ["latest"]);
    assert!(rig.scratch.path("latest").is_file());
}

pub fn an_atomic_file_that_is_dropped_leaves_no_trace(rig: &Rig) {
    let path = rig.scratch.patterned("state", 100);
    let mut file = rig.options().create_atomic(&path).unwrap();
    file.append(&rig.lease_of(&vec![0; MIB])).unwrap();
    drop(file);
    assert_bytes(&fs::read(&path).unwrap(), &pattern(0, 100));
    assert_eq!(rig.scratch.names(), ["state"]);
}
