//! A transfer that is longer than one system call can move.

use std::os::unix::fs::FileExt;

use crate::support::*;

#[test]
fn a_read_above_two_gibibytes_is_exact() {
    let (rig, len) = (Rig::host(), (2 << 30) + 3 * MIB + 1);
    let marks = [0, 1 << 30, 0x7FFF_F000 - PAGE, len - 3 * PAGE];
    let sparse = std::fs::File::create(rig.scratch.path("sparse")).unwrap();
    for at in marks {
        sparse.write_all_at(&pattern(at as u64, 3 * PAGE), at as u64).unwrap();
    }
    let mut lease = rig.pool().lease(len).unwrap();
    let bytes = lease.as_mut_slice().unwrap();
    bytes.iter_mut().step_by(MIB).for_each(|byte| *byte = GUARD);

    let report = rig.open(&rig.scratch.path("sparse")).read_into(&mut lease).unwrap();
    assert_eq!(report.bytes(), len as u64);
    let bytes = lease.as_slice().unwrap();
    assert!(bytes.iter().step_by(MIB).all(|&byte| byte != GUARD));
    for at in marks {
        assert_bytes(&bytes[at..][..3 * PAGE], &pattern(at as u64, 3 * PAGE));
    }
}
