//! Seeded damage to headers and indexes. `GPU_LEASE_FUZZ_CASES` makes a run longer.

use std::collections::BTreeMap;

use fastrand::Rng;
use gpu_lease::Error;
use gpu_lease::safetensors::Checkpoint;
use safetensors::SafeTensors;

use crate::folders::{INDEX, INDEX_NAME, SHARDS, write_shards};
use crate::model::*;
use crate::support::Rig;

const HEADER: &str = r#"{"__metadata__":{"k":"v"},
"a":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]},
"b":{"dtype":"F4","shape":[4],"data_offsets":[8,10],"extra":["x",1]},
"c":{"dtype":"U8","shape":[0,4],"data_offsets":[10,10]}}  "#;

#[rustfmt::skip]
const WORDS: &[&[u8]] = &[
    b"0", b"1", b"2", b"4", b"8", b"10", b"-1", b"1.0", b"1e999", b"4294967296",
    b"18446744073709551615", b"18446744073709551616", b"null", b"true", b"[]", b"{}", b" ", b"\r\n",
    b",", b"\"", b"\0", b"\xff", b"\xef\xbb\xbf", b"\\u0000", b"\\u001b", b"\\ud800", b"a", b"b",
    b"__metadata__", b"weight_map", b"I32", b"BOOL", b"F6_E2M3", b"f32", b"../", b"./", b"",
];

fn cases() -> u64 {
    std::env::var("GPU_LEASE_FUZZ_CASES").map_or(3000, |cases| cases.parse().unwrap())
}

/// Works on words more than on bytes, so that much of the result is still JSON.
fn damage(text: &str, random: &mut Rng) -> Vec<u8> {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let mut words: Vec<_> = text.as_bytes().chunk_by(|a, b| in_word(a) && in_word(b)).collect();
    for _ in 0..random.u8(1..=2) {
        let (at, word) = (random.usize(..words.len()), *random.choice(WORDS).unwrap());
        let next_word = (at..words.len()).find(|&at| words[at].iter().all(in_word));
        match random.u8(..8) {
            0 => words.insert(at, word),
            1 => words[at] = words[random.usize(..words.len())],
            2 => words[at] = b"",
            _ => words[next_word.unwrap_or(at)] = word,
        }
    }
    let mut bytes = words.concat();
    if random.u8(..8) == 0 {
        *random.choice(&mut bytes).unwrap() ^= 1 << random.u8(..8);
    }
    bytes
}

/// Runs `accepts` on every seed. Both answers must be common, or the run proves little.
fn fuzz(mut accepts: impl FnMut(u64, &mut Rng) -> bool) {
    let accepted = (0..cases()).filter(|&seed| accepts(seed, &mut Rng::with_seed(seed))).count();
    assert!((5..95).contains(&(100 * accepted as u64 / cases())), "{accepted} were accepted");
}

fn assert_names_a_file(rig: &Rig, error: &Error) {
    let message = error.to_string();
    assert!(!message.contains(char::is_control), "{message:?}");
    assert!(message.contains(rig.scratch.root().file_name().unwrap().to_str().unwrap()));
}

#[test]
fn exactly_the_files_that_the_reference_accepts_are_accepted() {
    let rig = Rig::host();
    fuzz(|seed, random| {
        let data_len = random.choice([10, 10, 10, 10, 10, 10, 8, 11]).unwrap();
        let mut file = framed(&damage(HEADER, random), data_len);
        match random.u8(..16) {
            0 => file[random.usize(..8)] ^= 1 << random.u8(..8),
            1 => file.truncate(random.usize(..file.len())),
            _ => {}
        }
        let (ours, theirs) =
            (Checkpoint::open(write(&rig, "file", &file)), SafeTensors::read_metadata(&file));
        match (&ours, theirs) {
            (Ok(checkpoint), Ok((_, header))) => {
                assert_eq!(checkpoint.metadata(), header.metadata().as_ref());
                assert_loads(&rig, checkpoint);
            }
            (Err(error), Err(_)) => assert_names_a_file(&rig, error),
            (ours, theirs) => panic!("seed {seed}: {ours:?}, but the reference gives {theirs:?}"),
        }
        ours.is_ok()
    });
}

#[test]
fn an_index_opens_exactly_when_it_points_to_where_its_tensors_are() {
    let rig = Rig::host();
    write_shards(&rig);
    let is_true = |(name, shard): (&String, &String)| {
        let home = SHARDS[usize::from(name == "b")];
        ["a", "b", "c"].contains(&&**name) && shard.trim_start_matches("./") == home
    };
    fuzz(|seed, random| {
        let index = damage(INDEX, random);
        let json = index.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&index);
        let json = serde_json::from_slice::<serde_json::Value>(json).unwrap_or_default();
        let map: BTreeMap<String, String> =
            serde_json::from_value(json["weight_map"].clone()).unwrap_or_default();

        let opened = Checkpoint::open(write(&rig, INDEX_NAME, &index));
        let valid = !map.is_empty() && map.iter().all(is_true);
        assert_eq!(opened.is_ok(), valid, "seed {seed}: {opened:?}");
        match opened {
            Ok(checkpoint) => _ = assert_loads(&rig, &checkpoint),
            Err(error) => assert_names_a_file(&rig, &error),
        }
        valid
    });
}
