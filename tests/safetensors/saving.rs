//! Files that this library writes, read by the reference.

use std::ops::ControlFlow;

use gpu_lease::io::faults::{Call, Fault};
use gpu_lease::safetensors::{Dtype, Save, Tensor};
use gpu_lease::{Error, Lease};
use safetensors::SafeTensors;

use crate::model::*;
use crate::support::{MIB, PAGE, Rig, pattern};

fn save<'a>(rig: &Rig, tensors: &'a [Tensor]) -> Save<'a> {
    let add = |save: Save<'a>, it: &'a Tensor| save.tensor(&it.name, it.dtype, &it.shape, &it.data);
    tensors.iter().fold(Save::new().options(&rig.options()), add)
}

fn load(rig: &Rig, model: &Model) -> Vec<Tensor> {
    model.open(rig).load(&rig.pool()).unwrap().tensors
}

#[test]
fn the_reference_reads_every_dtype_with_its_elements_aligned() {
    let add = |model: Model, dtype: &Dtype| {
        model.tensor(&dtype.to_string(), *dtype, &[if dtype.bitsize() < 8 { 12 } else { 3 }])
    };
    let model = DTYPES.iter().fold(Model::default(), add);
    let model = model.tensor("scalar", Dtype::F32, &[]).tensor("é\"\n", Dtype::F64, &[0, 2]);
    for rig in Rig::each() {
        let (tensors, path) = (load(&rig, &model), rig.scratch.path("saved"));
        save(&rig, &tensors).metadata([("step".into(), "7".into())]).to(&path).unwrap();
        assert_eq!(assert_as_reference(&open(&rig, &path), &tensors), tensors.len());

        let (len, header) = SafeTensors::read_metadata(&std::fs::read(path).unwrap()).unwrap();
        assert_eq!(((8 + len) % PAGE, &*header.metadata().as_ref().unwrap()["step"]), (0, "7"));
        for (name, info) in header.tensors() {
            assert_eq!(info.data_offsets.0 % info.dtype.bitsize().div_ceil(8), 0, "{name}");
        }
    }
}

#[test]
fn small_tensors_do_not_push_large_ones_off_the_direct_route() {
    let model = Model::default()
        .tensor("a.bias", Dtype::F32, &[768])
        .tensor("a.weight", Dtype::F16, &[512, 1024])
        .tensor("b.bias", Dtype::F32, &[768])
        .tensor("b.weight", Dtype::F32, &[512, 512])
        .tensor("words", Dtype::F32, &[MIB / 4 + 1]);
    for rig in Rig::each_simulated() {
        let (tensors, path) = (load(&rig, &model), rig.scratch.path("saved"));
        assert_eq!(save(&rig, &tensors).to(&path).unwrap().direct, 3 * MIB as u64);
        assert_as_reference(&open(&rig, &path), &tensors);
        assert_eq!(assert_loads(&rig, &open(&rig, &path)).direct, 3 * MIB as u64);
    }
}

#[test]
fn devices_can_be_mixed_and_bytes_shared() {
    for rig in Rig::each_simulated() {
        let (bytes, path) = (pattern(0, 600), rig.scratch.path("saved"));
        let (gpu, host) = (rig.lease_of(&bytes), Lease::from(bytes.clone()));
        let save = Save::new().options(&rig.options()).tensor("host", Dtype::U8, &[600], &host);
        let tied =
            save.tensor("gpu", Dtype::U8, &[600], &gpu).tensor("tied", Dtype::U8, &[600], &gpu);
        tied.to(&path).unwrap();
        let file = std::fs::read(path).unwrap();
        let saved = SafeTensors::deserialize(&file).unwrap();
        assert!(saved.len() == 3 && saved.iter().all(|(_, tensor)| tensor.data() == bytes));
    }
}

#[test]
fn the_order_of_adding_does_not_change_the_file() {
    let rig = Rig::host();
    let mut tensors = load(&rig, &Model::of_sizes([PAGE, 5, 0, 5, PAGE]));
    let files = ["forward", "backward"].map(|name| {
        save(&rig, &tensors).to(rig.scratch.path(name)).unwrap();
        tensors.reverse();
        std::fs::read(rig.scratch.path(name)).unwrap()
    });
    assert!(files[0] == files[1]);
}

#[test]
fn no_tensors_make_a_valid_file() {
    let rig = Rig::host();
    save(&rig, &[]).to(rig.scratch.path("saved")).unwrap();
    assert_eq!(assert_as_reference(&open(&rig, &rig.scratch.path("saved")), &[]), 0);
}

#[test]
fn a_save_that_fails_or_is_cancelled_leaves_the_old_file() {
    for rig in Rig::each() {
        let tensors = load(&rig, &Model::of_sizes([3 * MIB, 5]));
        let path = write(&rig, "model.safetensors", "old");
        let full = |call| matches!(call, Call::Write { .. }).then_some(Fault::Fail(libc::ENOSPC));
        let error = save(&rig, &tensors).options(&rig.options().faults(full)).to(&path);
        assert_eq!(error.unwrap_err().raw_os_error(), Some(libc::ENOSPC));
        let error = save(&rig, &tensors).progress(|_, _| ControlFlow::Break(())).to(&path);
        assert!(matches!(error, Err(Error::Cancelled)));

        assert_eq!(std::fs::read(&path).unwrap(), b"old");
        assert_eq!(rig.scratch.names(), ["model.safetensors"]);
    }
}

#[test]
fn an_open_checkpoint_can_be_saved_over() {
    let rig = Rig::host();
    let old = Model::of_sizes([100, 200]).open(&rig);
    let tensors = old.load(&rig.pool()).unwrap().tensors;
    save(&rig, &tensors[1..]).to(old.files()[0].path()).unwrap();
    assert_eq!(open(&rig, old.files()[0].path()).tensors().len(), 1);
    assert_eq!(old.load(&rig.pool()).unwrap().tensors[0].data.to_vec().unwrap(), pattern(0, 100));
}

#[test]
fn tensors_that_the_format_cannot_hold_are_refused() {
    let (rig, data) = (Rig::host(), Lease::from(vec![1; 4]));
    for (name, dtype, shape, phrase) in [
        ("short", Dtype::F32, &[2][..], "does not make 4 bytes"),
        ("nibble", Dtype::F4, &[9], "does not make 4 bytes"),
        ("vast", Dtype::U8, &[usize::MAX, 2], "does not make 4 bytes"),
        ("first", Dtype::U8, &[4], "name is taken"),
        ("__metadata__", Dtype::U8, &[4], "name is taken"),
    ] {
        let save = Save::new().tensor("first", Dtype::F32, &[], &data);
        let result = save.tensor(name, dtype, shape, &data).to(rig.scratch.path("saved"));
        assert_says(result.unwrap_err(), &[name, phrase]);
    }
    assert!(rig.scratch.names().is_empty());
}
