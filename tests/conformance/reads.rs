//! Blocking reads, and the reports of how they went.

use std::io::{Seek, SeekFrom};

use gpu_lease::io::{Reason, Route};
use gpu_lease::{Engine, File, Memory, Report, Routing};

use crate::support::*;

/// File offset, distance of the address from a page boundary, and length. They sit on both sides
/// of a page, of the smallest planned read, of the smallest direct one, and of a chunk.
pub const SHAPES: [(usize, usize, usize); 12] = [
    (0, 0, 0),
    (7, 3, 1),
    (PAGE - 1, 0, 2),
    (PAGE, 0, PAGE),
    (1, 1, 3 * PAGE),
    (5, 0, 256 * KIB - 1),
    (PAGE, 0, 256 * KIB),
    (2 * MIB - 100, PAGE - 100, 300 * KIB),
    (0, 1, 2 * MIB),
    (4104, 0, 3 * MIB + 5),
    (9, 9, FILE - 9),
    (0, 0, FILE),
];
pub const FILE: usize = 4 * MIB + 5000;

fn read_every_shape(rig: &Rig, engine: &Engine, evicted_from: Option<usize>) {
    let (pool, path) = (rig.pool(), rig.scratch.patterned("file", FILE));
    let file = rig.options().engine(engine).open(&path).unwrap();
    for (offset, skew, len) in SHAPES {
        if let Some(from) = evicted_from {
            evict(&path, from as u64);
        }
        let mut memory = Guarded::new(&pool, skew, len);
        let report = file.read_into_at(&mut memory.inner(), offset as u64).unwrap();
        assert_eq!(report.bytes(), len as u64);
        memory.assert_holds(&pattern(offset as u64, len));
    }
}

pub fn cached_bytes_are_exact(rig: &Rig) {
    read_every_shape(rig, &rig.engine, None);
}

pub fn uncached_bytes_are_exact(rig: &Rig) {
    read_every_shape(rig, &rig.engine, Some(0));
}

pub fn half_cached_bytes_are_exact(rig: &Rig) {
    read_every_shape(rig, &rig.engine, Some(2 * MIB));
}

pub fn uncached_bytes_are_exact_without_io_uring(rig: &Rig) {
    read_every_shape(rig, &Engine::builder().io_uring(false).build().unwrap(), Some(0));
}

pub fn one_thread_and_the_least_staging_suffice(rig: &Rig) {
    let engine = Engine::builder().threads(1).staging(4 * MIB).build().unwrap();
    read_every_shape(rig, &engine, Some(0));
}

pub fn the_position_moves_only_on_success(rig: &Rig) {
    let (mut file, mut lease) = (rig.patterned("file", 250), rig.pool().lease(100).unwrap());
    file.read_into(&mut lease).unwrap();
    let mut clone = file.clone();
    file.read_into(&mut lease).unwrap();
    assert_holds(&lease, &pattern(100, 100));
    file.read_into(&mut lease).unwrap_err();
    assert_eq!((file.stream_position().unwrap(), clone.stream_position().unwrap()), (200, 100));
    file.seek(SeekFrom::End(-100)).unwrap();
    file.read_into(&mut lease).unwrap();
    assert_holds(&lease, &pattern(150, 100));
    assert!(file.seek(SeekFrom::Current(-251)).is_err());
}

pub fn threads_share_a_file(rig: &Rig) {
    let (file, pool) = (rig.patterned("file", FILE), rig.pool());
    evict(file.path(), 2 * MIB as u64);
    std::thread::scope(|scope| {
        for offset in [0, 1, 4096, 999_999] {
            let (file, mut lease) = (&file, pool.lease(3 * MIB).unwrap());
            scope.spawn(move || {
                file.read_into_at(&mut lease, offset).unwrap();
                assert_holds(&lease, &pattern(offset, 3 * MIB));
            });
        }
    });
}

pub fn a_file_is_still_read_after_its_path_is_replaced(rig: &Rig) {
    let (file, mut lease) = (rig.patterned("file", MIB), rig.pool().lease(MIB).unwrap());
    evict(file.path(), 0);
    std::fs::rename(file.path(), rig.scratch.path("moved")).unwrap();
    std::fs::write(file.path(), vec![0; MIB]).unwrap();
    file.read_into_at(&mut lease, 0).unwrap();
    assert_holds(&lease, &pattern(0, MIB));
}

fn report_of(rig: &Rig, file: &File, offset: u64, len: usize) -> Report {
    file.read_into_at(&mut rig.pool().lease(len).unwrap(), offset).unwrap()
}

pub fn the_report_gives_the_route_and_why(rig: &Rig) {
    let (file, len) = (rig.patterned("file", 2 * MIB), MIB as u64 + 10);
    let [aligned, shifted] = [0, 1].map(|offset| report_of(rig, &file, offset, len as usize));
    let seen = format!("{aligned:?}, {shifted:?}");
    if rig.memory != Memory::Device {
        assert!(aligned.host == len && aligned.has(Reason::HostMemory), "{seen}");
        assert_eq!((shifted.host, shifted.route()), (len, Route::Host));
    } else if rig.routing == Routing::Staged {
        assert!(aligned.staged == len && aligned.has(Reason::StagedChosen), "{seen}");
        assert!(aligned.to_string().starts_with("staged (the staged route was chosen"));
    } else if rig.routing == Routing::Direct || rig.is_simulated() {
        assert_eq!(
            (aligned.direct, aligned.staged, aligned.route()),
            (len - 10, 10, Route::Direct)
        );
        assert!(shifted.staged == len && shifted.has(Reason::Misaligned), "{seen}");
    } else {
        assert!(aligned.direct > 0 || aligned.reasons().any(|why| why != Reason::Cached), "{seen}");
    }
    let mut total = aligned;
    total += shifted;
    assert_eq!(total.bytes(), 2 * len);
}

pub fn only_uncached_bytes_bypass_the_page_cache(rig: &Rig) {
    let file = rig.patterned("file", 4 * MIB);
    let warm = report_of(rig, &file, 1, 3 * MIB);
    assert!(warm.uncached == 0 && warm.has(Reason::Cached), "{warm:?}");
    file.sync_all().unwrap();
    file.evict().unwrap();
    // Not every file system has a cache to leave, nor every kernel a way to tell.
    let is_cold = file.can_bypass_cache() && matches!(file.cached_bytes(), Ok(0));
    let cold = report_of(rig, &file, 1, 3 * MIB);
    assert!(!is_cold || cold.uncached == 3 * MIB as u64, "{cold:?}");
}
