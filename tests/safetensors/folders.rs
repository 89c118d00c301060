//! Indexes, folders and Hugging Face caches.

use std::os::unix::fs::symlink;
use std::path::Path;

use gpu_lease::safetensors::{Checkpoint, Dtype};

use crate::model::*;
use crate::support::Rig;

pub const INDEX: &str = r#"{
  "metadata": {"total_size": 900},
  "weight_map": {
    "a": "model-00001-of-00002.safetensors",
    "b": "model-00002-of-00002.safetensors",
    "c": "model-00001-of-00002.safetensors"
  }
}
"#;
pub const INDEX_NAME: &str = "model.safetensors.index.json";
pub const SHARDS: [&str; 2] =
    ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];

fn model(names: &[&str]) -> Model {
    names.iter().fold(Model::default(), |model, name| model.tensor(name, Dtype::F16, &[150]))
}

pub fn write_shards(rig: &Rig) {
    model(&["a", "c"]).write(rig, SHARDS[0]);
    model(&["b"]).write(rig, SHARDS[1]);
}

#[track_caller]
fn names(rig: &Rig, path: impl AsRef<Path>) -> String {
    let checkpoint = open(rig, &rig.scratch.root().join(path));
    checkpoint.tensors().iter().map(|tensor| tensor.name()).collect()
}

#[test]
fn shards_load_by_their_index_or_their_folder() {
    for rig in Rig::each() {
        write_shards(&rig);
        assert_eq!(names(&rig, ""), "acb");
        let index = write(&rig, INDEX_NAME, INDEX);
        model(&["a", "b", "c"]).write(&rig, "consolidated.safetensors");
        for path in [&index, rig.scratch.root()] {
            assert_eq!(names(&rig, path), "acb");
            assert_loads(&rig, &open(&rig, path));
        }
    }
}

#[test]
fn an_index_may_have_crlf_a_byte_order_mark_and_other_spellings_of_a_path() {
    let rig = Rig::host();
    write_shards(&rig);
    let crlf = INDEX.replace('\n', "\r\n");
    let dotted = INDEX.replacen("\"model-", "\".//model-", 1);
    for index in [format!("\u{feff}{INDEX}"), format!("\u{feff}{crlf}"), crlf, dotted] {
        assert_eq!(names(&rig, write(&rig, INDEX_NAME, index)), "acb");
    }
}

#[test]
fn the_index_decides_between_shards_that_repeat_a_name() {
    let rig = Rig::host();
    model(&["a", "b"]).write(&rig, "one");
    model(&["a", "b"]).write(&rig, "deeper/two");
    let index = write(&rig, "x.index.json", r#"{"weight_map":{"a":"deeper/two","b":"one"}}"#);
    let checkpoint = open(&rig, &index);
    assert!(checkpoint.tensor("a").unwrap().file().path().ends_with("deeper/two"));
    assert!(checkpoint.tensor("b").unwrap().file().path().ends_with("one"));
    assert_eq!(checkpoint.tensors().len(), 2);
}

#[test]
fn the_usual_name_wins_over_other_variants_in_a_folder() {
    let rig = Rig::host();
    for usual in ["model", "diffusion_pytorch_model"] {
        model(&["half"]).write(&rig, &format!("{usual}/{usual}.fp16.safetensors"));
        write(&rig, &format!("{usual}/pytorch_model.bin"), "PK");
        assert_eq!(names(&rig, usual), "half");
        model(&["full"]).write(&rig, &format!("{usual}/{usual}.safetensors"));
        assert_eq!(names(&rig, usual), "full");
    }
}

#[test]
fn hidden_files_and_folders_are_passed_over() {
    let rig = Rig::host();
    model(&["a"]).write(&rig, "Weights.SAFETENSORS");
    write(&rig, "._Weights.safetensors", "a resource fork");
    model(&["b"]).write(&rig, "older.safetensors/model.safetensors");
    assert_eq!(names(&rig, ""), "a");
}

#[test]
fn a_hugging_face_cache_opens_at_any_level() {
    for rig in Rig::each() {
        let blobs = [model(&["a", "c"]).bytes(), model(&["b"]).bytes(), INDEX.into()];
        let snapshot = rig.scratch.path("snapshots/f00d");
        std::fs::create_dir_all(&snapshot).unwrap();
        for (hash, name) in SHARDS.iter().chain([&INDEX_NAME]).enumerate() {
            write(&rig, &format!("blobs/{hash}"), &blobs[hash]);
            symlink(format!("../../blobs/{hash}"), snapshot.join(name)).unwrap();
        }
        for path in [rig.scratch.root(), &snapshot, &snapshot.join(INDEX_NAME)] {
            assert_eq!(names(&rig, path), "acb");
            assert_loads(&rig, &open(&rig, path));
        }

        model(&["old"]).write(&rig, "snapshots/0123/model.safetensors");
        assert_says(Checkpoint::open(rig.scratch.root()).unwrap_err(), &["several snapshots"]);
        write(&rig, "refs/main", "f00d\n");
        assert_eq!(names(&rig, ""), "acb");

        std::fs::remove_file(rig.scratch.path("blobs/1")).unwrap();
        assert_says(Checkpoint::open(&snapshot).unwrap_err(), &[SHARDS[1], "No such file"]);
    }
}

#[test]
fn a_folder_that_is_not_one_checkpoint_is_refused() {
    for (files, phrases) in [
        (&[][..], &["no safetensors file"][..]),
        (&["pytorch_model.bin"], &["pytorch_model.bin", "pickle"]),
        (&["model_index.json", "unet/model.safetensors"], &["pipeline"]),
        (&["x.safetensors", "y.safetensors"], &["x.safetensors", "y.safetensors", "also in"]),
        (&["x.safetensors.index.json", "y.safetensors.index.json"], &["several indexes"]),
        (&[SHARDS[0]], &[SHARDS[1], "is missing"]),
        (&[SHARDS[1]], &[SHARDS[0], "is missing"]),
    ] {
        let rig = Rig::host();
        files.iter().for_each(|name| _ = model(&["a"]).write(&rig, name));
        assert_says(Checkpoint::open(rig.scratch.root()).unwrap_err(), phrases);
    }
}
