use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::Value;

use crate::shell::{MIB, Shell, VENDORS, assert_says, bytes};

fn bench(shell: &Shell, arguments: &[&str]) -> Value {
    shell.json(&[&["bench", "--runs=1"], arguments].concat())
}

/// The routes measured. Each has both speeds, or a note says why not.
#[track_caller]
fn routes(json: &Value) -> Vec<&str> {
    let routes = json["routes"].as_array().unwrap();
    for state in ["cached", "uncached"] {
        let excused = json["notes"].to_string().contains(&format!("no {state} speeds"));
        for route in routes {
            assert_eq!(route[format!("{state}_gb_per_second")].is_null(), excused, "{json}");
        }
    }
    routes.iter().map(|route| route["route"].as_str().unwrap()).collect()
}

#[test]
fn a_read_only_file_is_measured_and_left_as_it_was() {
    let (shell, contents) = (Shell::new(), bytes(3 * MIB + 5));
    shell.write("data", &contents);
    std::fs::set_permissions(shell.path("data"), Permissions::from_mode(0o444)).unwrap();
    let changed = || shell.path("data").metadata().map(|it| (it.ctime(), it.ctime_nsec())).unwrap();
    let before = changed();

    let json = bench(&shell, &["data", "-d", "cpu", "--budget", "1.1MB"]);
    assert_eq!(routes(&json), ["read", "host"]);
    assert_eq!(json["bytes"], contents.len());
    assert_says(shell.text(&["bench", "data", "-d", "cpu"]), &["uncached", "GB/s", "1.00x"]);
    assert_eq!(changed(), before);
    assert!(std::fs::read(shell.path("data")).unwrap() == contents);
    assert_eq!(shell.path("").read_dir().unwrap().count(), 1);
}

#[test]
fn a_gpu_adds_the_routes_that_it_has() {
    for (_, libraries) in VENDORS {
        let shell = Shell::simulating(libraries);
        shell.write("data", bytes(MIB + 5));
        assert_eq!(routes(&bench(&shell, &["data"])), ["read", "host", "staged", "direct"]);
        let json = bench(&shell.with(libraries[1], "libc.so.6"), &["data"]);
        assert_eq!(routes(&json), ["read", "host", "staged"]);
        assert_says(&json["notes"], &["no direct route"]);
    }
}

#[test]
fn a_folder_or_an_index_means_all_its_shards() {
    let shell = Shell::new();
    shell.checkpoint("m/a.safetensors", &[("a", MIB)]);
    shell.checkpoint("m/b.safetensors", &[("b", MIB)]);
    let index = "m/model.safetensors.index.json";
    shell.write(index, r#"{"weight_map":{"a":"a.safetensors","b":"b.safetensors"}}"#);
    for path in ["m", index] {
        let json = bench(&shell, &[path, "-d", "cpu"]);
        assert_eq!(json["files"], 2);
        assert_eq!(json["bytes"], 2 * shell.path("m/a.safetensors").metadata().unwrap().len());
    }
}

#[test]
fn an_empty_file_has_nothing_to_measure() {
    let shell = Shell::new();
    shell.write("empty", "");
    assert!(routes(&bench(&shell, &["empty", "-d", "cpu"])).is_empty());
    assert_says(shell.text(&["bench", "empty", "-d", "cpu"]), &["is empty"]);
}

#[test]
fn only_the_start_of_a_file_larger_than_memory_is_read() {
    let shell = Shell::new();
    std::fs::File::create(shell.path("sparse")).unwrap().set_len(8 << 40).unwrap();
    let json = bench(&shell, &["sparse", "-d", "cpu", "--limit", "8MiB"]);
    assert_eq!(routes(&json), ["read", "host"]);
    assert_eq!([&json["bytes"], &json["total_bytes"]], [8u64 << 20, 8 << 40]);
    assert_says(&json["notes"], &["only the first 8.4 MB of 8.8 TB", "sparse"]);
}

#[test]
fn a_ram_disk_gives_no_uncached_speed() {
    let shell = Shell::inside("/dev/shm");
    shell.write("data", bytes(MIB));
    let json = bench(&shell, &["data", "-d", "cpu"]);
    assert_eq!(routes(&json), ["read", "host"]);
    assert_says(&json["notes"], &["cannot be evicted"]);
}
