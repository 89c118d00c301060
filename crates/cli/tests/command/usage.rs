//! What holds for every subcommand.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::shell::{Shell, assert_says};

const SUBCOMMANDS: [&str; 3] = ["doctor", "load", "bench"];

#[test]
fn help_and_the_version_go_to_standard_output() {
    let shell = Shell::new();
    assert_says(shell.text(&["--help"]), &SUBCOMMANDS);
    assert_says(shell.text(&["load", "-h"]), &["--checksum", "--json"]);
    assert_eq!(shell.text(&["--version"]), format!("gpu-lease {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn usage_errors_exit_with_one() {
    let shell = Shell::new();
    shell.checkpoint("m", &[("a", 1)]);
    for (arguments, phrase) in [
        (&[][..], "Usage"),
        (&["lode"], "load"),
        (&["load"], "<PATH>"),
        (&["load", "m", "--fast", "--json"], "--fast"),
        (&["load", "m", "--budget", "lots"], "512MiB"),
        (&["load", "m", "--route", "scenic"], "auto, direct or staged"),
        (&["load", "m", "-d", "cpu", "--staging", "1KiB"], "at least"),
        (&["bench", "m", "--runs", "0"], "--runs"),
    ] {
        assert_says(shell.error(arguments), &[phrase]);
    }
}

#[test]
fn a_missing_path_or_an_unknown_device_is_named() {
    let shell = Shell::new();
    shell.checkpoint("m", &[("a", 1)]);
    for name in SUBCOMMANDS {
        let missing = shell.error(&[name, "gone", "-d", "cpu", "--json"]);
        assert_says(missing, &["error: ", "\"gone\"", "No such file"]);
        assert_says(shell.error(&[name, "m", "-d", "tpu"]), &["\"tpu\" is not a device"]);
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let shell = Shell::new();
    shell.checkpoint("m", &[("a", 1)]);
    let closed = || std::io::pipe().unwrap().1;
    for arguments in [&["--help"][..], &["doctor", "--json"], &["load", "m", "-d", "cpu"]] {
        let output = shell.command(arguments).stdout(closed()).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
    }
    let failing = shell.command(&["load", "gone"]).stderr(closed()).status().unwrap();
    assert_eq!(failing.code(), Some(1));
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let output = Shell::new().command(&["doctor"]).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_says(String::from_utf8_lossy(&output.stderr), &["No space left"]);
}

#[test]
fn a_path_need_not_be_utf8() {
    let shell = Shell::new();
    let folder = OsStr::from_bytes(b"mod\xe8le");
    shell.checkpoint(OsStr::from_bytes(b"mod\xe8le/\xff.safetensors"), &[("a", 5000)]);
    for name in SUBCOMMANDS {
        let json = shell.json(&[name.as_ref(), folder, "--device=cpu".as_ref()]);
        assert_says(json, &["mod\u{fffd}le"]);
    }
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let (shell, name) = (Shell::new(), "é\x1b[2J\x07\r\n\x7f\u{9b}\u{202e}");
    let file = format!("{name}.safetensors");
    shell.checkpoint(&file, &[(name, 1)]);
    shell.checkpoint("twice/a.safetensors", &[(name, 1)]);
    shell.checkpoint("twice/b.safetensors", &[(name, 1)]);
    let load = ["load", &file, "--checksum", "--device=cpu"];
    for text in [
        shell.text(&load),
        shell.text(&[&load[..], &["--json"]].concat()),
        shell.text(&["doctor", &file]),
        shell.text(&["doctor", "twice"]),
        shell.error(&["load", "twice", "--device=cpu"]),
    ] {
        assert_says(&text, &["é\\u"]);
        let is_plain = |letter| matches!(letter, ' '..='~' | '\n' | 'é');
        assert!(text.chars().all(is_plain), "{text:?}");
    }
    assert!(shell.json(&load)["checksums"][name].is_u64());
}
