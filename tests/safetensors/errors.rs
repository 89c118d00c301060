//! Each error names the file and the cause.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};

use gpu_lease::io::faults::{Call, Fault};
use gpu_lease::safetensors::Checkpoint;

use crate::folders::{INDEX, INDEX_NAME, SHARDS, write_shards};
use crate::model::*;
use crate::support::{MIB, Rig};

const POINTER: &str =
    "version https://git-lfs.github.com/spec/v1\noid sha256:248d\nsize 548105171\n";

#[track_caller]
fn assert_refused(rig: &Rig, name: &str, bytes: impl AsRef<[u8]>, phrases: &[&str]) {
    let error = Checkpoint::open(write(rig, name, bytes)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData, "{error}");
    assert!(!error.to_string().contains(char::is_control), "{error:?}");
    assert_says(error, &[&[name], phrases].concat());
}

#[test]
fn a_download_that_stopped_at_any_byte_is_called_truncated() {
    let rig = Rig::host();
    // Lengths that read as the start of a pickle, a web page and UTF-16.
    for header_len in [0, 0x0280, 0x013C, 0xFEFF] {
        let whole = Model::of_sizes([20, 30]).data_at(8 + header_len).bytes();
        for len in (0..200.min(whole.len())).chain([whole.len() - 1]) {
            assert_refused(&rig, "cut", &whole[..len], &["truncated", &format!("has {len} bytes")]);
        }
    }
}

#[test]
fn other_formats_are_recognised() {
    let rig = Rig::host();
    for (bytes, phrase) in [
        (POINTER.as_bytes(), "git lfs pull"),
        (b"PK\x03\x04\0\0\x08\x08\0\0\0\0\0\0archive/data.pkl", "pickle"),
        (b"PK\x03\x04\0\0\0\0\0\0\0\0\0\0archive/data.pkl", "pickle"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "pickle"),
        (b"GGUF\x03\0\0\0\0\0\0\0", "GGUF"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "web page"),
        (b"Invalid username or password.", "not a safetensors file"),
    ] {
        assert_refused(&rig, "model.safetensors", bytes, &[phrase]);
    }
}

#[test]
fn a_bad_header_is_refused_with_its_fault() {
    let rig = Rig::host();
    let entry = |name: &str, dtype: &str, shape: &str, offsets: &str| {
        format!(r#"{{"{name}":{{"dtype":"{dtype}","shape":{shape},"data_offsets":{offsets}}}}}"#)
    };
    for (json, phrase) in [
        ("{\"a\":".into(), "EOF"),
        ("[]".into(), "invalid type"),
        (entry("a", "F128\\u001b", "[4]", "[0,4]"), "F128"),
        (entry("gap\\u001b", "U8", "[3]", "[1,4]"), "gap"),
        (entry("a", "U8", "[5]", "[0,4]"), "shape"),
        (entry("a", "U8", "[-4]", "[0,4]"), "-4"),
        (entry("a", "U8", "[4294967296,4294967296]", "[0,4]"), "overflow"),
        (entry("a", "U8", "[3]", "[0,3]"), "follow the last tensor"),
    ] {
        assert_refused(&rig, "bad", framed(json.as_bytes(), 4), &[phrase]);
    }
}

#[test]
fn a_header_above_the_limit_is_refused_before_it_is_read() {
    let rig = Rig::host();
    let path = write(&rig, "vast", [&100_000_001u64.to_le_bytes()[..], b"{"].concat());
    resize(&path, 200_000_000);
    let has_read = AtomicBool::new(false);
    let one_read = rig.options().faults(move |call| {
        let again = matches!(call, Call::Read { .. }) && has_read.swap(true, Ordering::Relaxed);
        again.then_some(Fault::Fail(libc::EIO))
    });
    assert_says(Checkpoint::open_with(path, &one_read).unwrap_err(), &["vast", "100 MB"]);

    let index = write(&rig, INDEX_NAME, "");
    resize(&index, 100_000_001);
    assert_says(Checkpoint::open_with(index, &one_read).unwrap_err(), &[INDEX_NAME, "100 MB"]);
}

#[test]
fn a_shard_that_is_missing_or_wrong_is_named() {
    let rig = Rig::host();
    write_shards(&rig);
    let index = write(&rig, INDEX_NAME, INDEX);
    let shard = Model::of_sizes([1]).write(&rig, SHARDS[1]);
    assert_says(Checkpoint::open(&index).unwrap_err(), &[SHARDS[1], "no tensor \"b\""]);
    write(&rig, SHARDS[1], POINTER);
    assert_says(Checkpoint::open(&index).unwrap_err(), &[SHARDS[1], "Git LFS"]);
    std::fs::remove_file(shard).unwrap();
    let error = Checkpoint::open(&index).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert_says(error, &["shard", SHARDS[1]]);
}

#[test]
fn an_index_cannot_name_a_path_outside_its_folder() {
    let rig = Rig::host();
    let outside = Model::of_sizes([1]).write(&rig, "other");
    for shard in ["../other", "inner/../../other", "..", outside.to_str().unwrap()] {
        let index = serde_json::json!({ "weight_map": { "0": shard } }).to_string();
        assert_refused(&rig, "model/x.index.json", index, &[shard, "outside"]);
    }
}

#[test]
fn a_bad_index_is_refused_with_its_fault() {
    let rig = Rig::host();
    let utf16: Vec<_> =
        format!("\u{feff}{INDEX}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, phrase) in [
        (&INDEX.as_bytes()[..80], "line 4"),
        (br#"{"model_type":"gpt2"}"#, "weight_map"),
        (br#"{"weight_map":{"a":1}}"#, "invalid type"),
        (br#"{"weight_map":{"a":""}}"#, "names no shard"),
        (br#"{"weight_map":{}}"#, "no tensors"),
        (POINTER.as_bytes(), "Git LFS"),
        (&utf16, "UTF-8"),
    ] {
        assert_refused(&rig, INDEX_NAME, bytes, &[phrase]);
    }
}

#[test]
fn a_file_that_shrinks_after_opening_fails_the_load_and_leaks_nothing() {
    for rig in Rig::each() {
        let (checkpoint, pool) = (Model::of_sizes([9, 3 * MIB]).open(&rig), rig.pool());
        resize(checkpoint.files()[0].path(), MIB);
        assert_says(checkpoint.load(&pool).unwrap_err(), &["model.safetensors", "end of file"]);
        assert_eq!(pool.stats().leased, 0);
    }
}
