use serde_json::json;

use crate::shell::{MIB, Shell, VENDORS, assert_says, bytes};

const TENSORS: [(&str, usize); 3] = [("large", 5 * MIB + 3), ("small", 9), ("empty", 0)];

#[track_caller]
fn assert_loads(shell: &Shell, typed: &str, device: &str, route: &str) {
    shell.checkpoint("m.safetensors", &TENSORS);
    let json = shell.json(&["load", "m.safetensors", "--device", typed, "--checksum"]);
    assert_eq!((&json["device"], &json["tensors"]), (&json!(device), &json!(3)));
    assert_eq!([&json["bytes"], &json["routes"][route]], [5 * MIB + 12; 2]);
    assert!(json["seconds"].is_f64() && json["peak_bytes"].as_u64() >= json["bytes"].as_u64());
    for (name, len) in TENSORS {
        assert_eq!(json["checksums"][name], crc32fast::hash(&bytes(len)));
    }
}

#[test]
fn checksums_are_those_of_the_file_on_every_device() {
    assert_loads(&Shell::new(), "CPU", "host", "host");
    let [amd, nvidia] = VENDORS.map(|(_, libraries)| Shell::simulating(libraries));
    assert_loads(&amd, "rocm", "hip:0", "staged");
    assert_loads(&nvidia, "CUDA:1", "cuda:1", "staged");
    assert_loads(&nvidia, "auto", "cuda:0", "staged");
}

#[test]
fn an_aligned_checkpoint_goes_direct_unless_told_otherwise() {
    for (device, libraries) in VENDORS {
        let shell = Shell::simulating(libraries);
        shell.aligned_checkpoint("m");
        assert_eq!(shell.json(&["load", "m", "-d", device])["routes"]["direct"], MIB);
        let staged = shell.json(&["load", "m", "--route", "Staged", "--staging", "8 MiB"]);
        assert_eq!(staged["routes"]["staged"], MIB);
        assert!((1..=8 << 20).contains(&staged["staging_bytes"].as_u64().unwrap()));
        assert_eq!(staged.get("checksums"), None);
    }
}

#[test]
fn the_text_has_time_speed_memory_and_routes() {
    let shell = Shell::new();
    let header = r#"{"digits":{"dtype":"U8","shape":[9],"data_offsets":[0,9]}}"#;
    let len = (header.len() as u64).to_le_bytes();
    shell.write("m", [&len, header.as_bytes(), b"123456789"].concat());
    assert_says(
        shell.text(&["load", "m", "-d", "cpu", "--checksum"]),
        &["cbf43926  digits", "1 tensor (9 B)", "time", "GB/s", "peak memory", "host route"],
    );
}

#[test]
fn a_checkpoint_may_have_more_files_than_the_soft_limit_allows() {
    let shell = Shell::new();
    (0..40).for_each(|n| shell.checkpoint(format!("m/{n}.safetensors"), &[(&n.to_string(), 9)]));
    let output = std::process::Command::new("sh")
        .args(["-c", r#"ulimit -Sn 20 && exec "$0" load "$1" -d cpu"#])
        .args([env!("CARGO_BIN_EXE_gpu-lease").into(), shell.path("m")])
        .output()
        .unwrap();
    assert_says(String::from_utf8_lossy(&output.stdout), &["40 tensors (360 B) from 40 files"]);
}

#[test]
fn a_checkpoint_above_the_budget_is_refused_with_both_sizes() {
    let shell = Shell::new();
    shell.checkpoint("m", &TENSORS);
    let error = shell.error(&["load", "m", "-d", "cpu", "--budget", "1.5 MB"]);
    assert_says(error, &["5.2 MB", "1.5 MB", "--budget"]);
    assert_eq!(shell.json(&["load", "m", "-d", "cpu", "--budget", "6MiB"])["tensors"], 3);
}

#[test]
fn a_bad_file_or_a_missing_gpu_is_an_error_with_its_cause() {
    let shell = Shell::simulating(VENDORS[1].1);
    shell.write("pointer", "version https://git-lfs.github.com/spec/v1\n");
    assert_says(shell.error(&["load", "pointer"]), &["\"pointer\"", "Git LFS"]);
    assert_says(shell.error(&["load", "pointer", "-d", "cuda:7"]), &["no GPU cuda:7"]);
}
