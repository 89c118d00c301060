//! Real models, which `scripts/check-models` downloads.

use crate::model::*;
use crate::support::{Rig, evict};

#[test]
#[ignore = "needs a downloaded model: run scripts/check-models"]
fn a_published_model_loads_byte_for_byte() {
    let path = std::env::var_os("GPU_LEASE_MODEL").expect("GPU_LEASE_MODEL names no checkpoint");
    for rig in Rig::each() {
        let checkpoint = open(&rig, path.as_ref());
        assert!(!checkpoint.tensors().is_empty());
        checkpoint.files().iter().for_each(|file| evict(file.path(), 0));
        // The comparison with the reference brings the files into the cache.
        for state in ["uncached", "cached"] {
            let (bytes, count) =
                (assert_loads(&rig, &checkpoint).bytes(), checkpoint.tensors().len());
            println!("{}, {state}: {count} tensors of {bytes} bytes match", rig.device);
        }
    }
}
