use serde_json::{Value, json};

use crate::shell::{MIB, Shell, VENDORS, assert_says, bytes};

fn library<'a>(json: &'a Value, name: &str) -> &'a Value {
    json["libraries"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
}

#[test]
fn devices_and_libraries_are_listed_with_versions() {
    for ((device, libraries), names) in VENDORS.iter().zip([["HIP", "hipFile"], ["CUDA", "cuFile"]])
    {
        let shell = Shell::simulating(*libraries);
        let (json, text) = (shell.json(&["doctor"]), shell.text(&["doctor"]));
        assert_eq!(json["device"], format!("{device}:0"));
        assert_says(&json["devices"], &[&format!("{device}:1"), "host"]);
        for name in names {
            let version = library(&json, name)["version"].as_str().unwrap();
            assert_says(&text, &[name, version, libraries[0]]);
        }
    }
}

#[test]
fn the_route_foretold_is_the_route_taken() {
    for (_, libraries) in VENDORS {
        for routing in ["auto", "direct", "staged"] {
            let shell = Shell::simulating(libraries).with("GPU_LEASE_ROUTE", routing);
            shell.aligned_checkpoint("aligned");
            shell.checkpoint("usual", &[("weight", MIB)]);
            for (path, suits) in [("aligned", true), ("usual", false)] {
                let json = shell.json(&["doctor", path]);
                assert_eq!(json["file"]["checkpoint"]["suits_direct"], suits);
                let route = json["route"].as_str().unwrap();
                assert_eq!(route == "direct", suits && routing != "staged");
                assert_eq!(shell.json(&["load", path])["routes"][route], MIB);
            }
        }
    }
}

#[test]
fn a_slower_route_comes_with_its_reason_and_what_to_change() {
    let shell = Shell::simulating(VENDORS[0].1).with("GPU_LEASE_ROUTE", "staged");
    shell.checkpoint("model/model.safetensors", &[("weight", MIB)]);
    assert_says(
        shell.text(&["doctor", "model"]),
        &["does not suit", "4 KiB", "save the checkpoint again", "unset GPU_LEASE_ROUTE"],
    );
}

#[test]
fn any_file_or_folder_has_a_route() {
    let shell = Shell::simulating(VENDORS[0].1);
    shell.write("data.bin", bytes(MIB));
    shell.write("empty", "");
    for (path, route) in [("data.bin", "direct"), ("empty", "staged"), (".", "direct")] {
        let json = shell.json(&["doctor", path]);
        assert_eq!(json["route"], route);
        assert_eq!(json["file"]["checkpoint"], Value::Null);
        assert!(!json["problems"].to_string().contains(&format!("{path}\\\"")));
        assert_eq!(shell.json(&["doctor", path, "-d", "cpu"])["route"], "host");
    }
    assert_eq!(shell.path("").read_dir().unwrap().count(), 2);
}

#[test]
fn a_broken_library_is_a_finding() {
    for variable in VENDORS.iter().flat_map(|(_, libraries)| libraries) {
        for value in ["./gone.so", "./text.so"] {
            let shell = Shell::new().with(variable, value);
            shell.write("text.so", "not a library");
            let json = shell.json(&["doctor", "text.so"]);
            assert_eq!([&json["device"], &json["route"]], [&Value::Null; 2]);
            assert_says(&json["devices"], &["host"]);
            assert_says(&json["problems"][0], &[variable, value]);
            assert_says(shell.text(&["doctor"]), &["broken", "Problems"]);
        }
    }
}

#[test]
fn one_broken_vendor_does_not_hide_the_other() {
    let shell = Shell::simulating(VENDORS[1].1).with(VENDORS[0].1[0], "libc.so.6");
    let json = shell.json(&["doctor", "-d", "cuda"]);
    assert_eq!(library(&json, "HIP")["status"], "broken");
    assert_eq!((&json["device"], &json["route"]), (&json!("cuda:0"), &json!("direct")));
}

#[test]
fn a_mistyped_route_and_a_damaged_checkpoint_are_findings() {
    let shell = Shell::new().with("GPU_LEASE_ROUTE", "fast");
    shell.write("model/model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
    for path in ["model", "model/model.safetensors"] {
        assert_says(&shell.json(&["doctor", path])["problems"], &["GPU_LEASE_ROUTE", "Git LFS"]);
    }
}
