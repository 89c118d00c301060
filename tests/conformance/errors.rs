//! Mistakes give errors that say what is wrong, and leave everything usable.

use std::io::ErrorKind;
use std::time::Duration;

use gpu_lease::error::{Cause, Direction};
use gpu_lease::{Error, Memory, Pool, Stream};

use crate::support::*;

#[track_caller]
fn assert_usable(rig: &Rig, pool: &Pool) {
    let budget = pool.stats().budget;
    let mut lease = pool.lease(budget).unwrap();
    rig.patterned("afterwards", budget).read_into(&mut lease).unwrap();
    assert_holds(&lease, &pattern(0, budget));
}

pub fn a_missing_file_or_a_folder_is_named(rig: &Rig) {
    let (missing, folder) = (rig.scratch.path("no/file"), rig.scratch.root().to_owned());
    for (path, kind) in [(missing, ErrorKind::NotFound), (folder, ErrorKind::IsADirectory)] {
        for error in [rig.options().open(&path).err(), rig.options().create_atomic(&path).err()] {
            let error = std::io::Error::from(error.unwrap());
            assert_eq!(error.kind(), kind);
            assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
        }
    }
}

pub fn a_range_past_the_end_says_how_far_it_got(rig: &Rig) {
    let (size, pool) = (2 * MIB + 100, rig.pool_of(4 * MIB));
    let file = rig.patterned("file", size);
    for cached in [true, false] {
        for (offset, len) in [(0, 3 * MIB), (1, size), (size - 1, 2), (size, 1), (8 * MIB, MIB)] {
            if !cached {
                evict(file.path(), 0);
            }
            let (mut memory, there) = (Guarded::new(&pool, 0, len), size.saturating_sub(offset));
            let result = file.read_into_at(&mut memory.inner(), offset as u64);
            let Err(Error::Transfer(error)) = result else { panic!("{result:?}") };
            assert_eq!((error.offset, error.len, error.done), (offset as u64, len, there));
            assert_eq!((&*error.path, error.direction), (file.path(), Direction::Read));
            assert!(matches!(error.cause, Cause::EndOfFile), "{error}");
            memory.inner().slice_mut(there..).unwrap().fill(GUARD).unwrap();
            memory.assert_holds(&pattern(offset as u64, there));
        }
    }
    assert_usable(rig, &pool);
}

pub fn overflowing_sizes_and_offsets_are_refused(rig: &Rig) {
    let (pool, file) = (rig.pool_of(MIB), rig.patterned("file", 100));
    for len in [MIB + 1, isize::MAX as usize, usize::MAX - PAGE, usize::MAX] {
        let errors = [
            pool.lease(len).err(),
            pool.try_lease(len).err(),
            pool.lease_timeout(len, Duration::MAX).err(),
            pool.lease_many(&[len, len], Duration::MAX).err(),
            pool.lease_packed(&[1, len, len]).err(),
            pool.reserve(len, 2).err(),
            pool.reserve(1, len).err(),
        ];
        assert!(
            errors.iter().all(|error| matches!(error, Some(Error::Exhausted(_)))),
            "{errors:?}"
        );
    }
    for offset in [i64::MAX as u64, u64::MAX] {
        let mut lease = pool.lease(100).unwrap();
        assert!(matches!(file.read_into_at(&mut lease, offset), Err(Error::Transfer(_))));
        assert!(matches!(file.write_from_at(&lease, offset), Err(Error::Transfer(_))));
    }
    assert_usable(rig, &pool);
}

pub fn a_size_that_no_machine_has_is_out_of_memory(rig: &Rig) {
    let pool = rig.pool_of(usize::MAX);
    for len in [1 << 60, isize::MAX as usize - PAGE] {
        assert_eq!(pool.lease(len).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
    assert_eq!(pool.stats().reserved, 0);
    pool.lease(PAGE).unwrap();
}

pub fn a_read_only_file_refuses_writes(rig: &Rig) {
    let (file, pool) = (rig.open(&rig.scratch.patterned("file", 100)), rig.pool_of(4 * MIB));
    for len in [1, 4 * MIB] {
        let result = file.write_from_at(&pool.lease(len).unwrap(), 0);
        assert!(matches!(&result, Err(Error::Transfer(error)) if error.done == 0), "{result:?}");
    }
    assert_bytes(&std::fs::read(file.path()).unwrap(), &pattern(0, 100));
    assert_usable(rig, &pool);
}

pub fn only_device_memory_is_tied_to_its_device(rig: &Rig) {
    let elsewhere = Rig::simulated(VENDORS[0]);
    let other = if rig.is_simulated() { rig.second_gpu() } else { elsewhere.device.clone() };
    let (pool, file) = (rig.pool_of(MIB), rig.patterned("file", 100));
    let (mut lease, stream) = (pool.lease(100).unwrap(), Stream::new(&other).unwrap());
    let mut theirs = Pool::new(&other).unwrap().lease(100).unwrap();
    let results = [
        lease.use_on(&stream).map(drop),
        lease.fill_on(1, &stream),
        theirs.copy_from(&lease),
        file.read_into_on(&mut lease, 0, &stream).map(drop),
    ];
    for result in results {
        match result {
            Err(Error::WrongDevice { memory, used_on }) if rig.memory == Memory::Device => {
                assert_eq!([memory, used_on], [rig.device.to_string(), other.to_string()]);
            }
            other => assert!(other.is_ok() && rig.memory != Memory::Device, "{other:?}"),
        }
    }
    drop(lease);
    assert_usable(rig, &pool);
}
