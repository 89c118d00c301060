//! What reaches the terminal: results, errors and progress.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// Prints a subcommand's result or its error.
pub fn finish(result: gpu_lease::Result<impl Display + Serialize>, json: bool) -> ExitCode {
    let error = match result.map(|value| print(&value, json)) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        // The reader has all that it wants, as `head` does.
        Ok(Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
        Ok(Err(error)) => format!("cannot write to standard output: {error}"),
        Err(error) => error.to_string(),
    };
    let _ = writeln!(io::stderr(), "error: {}", printable(&error));
    ExitCode::FAILURE
}

fn print(value: &(impl Display + Serialize), json: bool) -> io::Result<()> {
    let text = if json {
        // JSON itself escapes only the controls below a space, so each line break is layout.
        let unicode = |letter| format!("\\u{:04x}", u32::from(letter));
        let json = serde_json::to_string_pretty(value)?;
        json.lines().map(|line| escape(line, unicode) + "\n").collect()
    } else {
        value.to_string()
    };
    io::stdout().write_all(text.as_bytes())
}

/// The text with everything that a terminal would act on written as an escape.
pub fn printable(text: &str) -> String {
    escape(text, |letter| letter.escape_default().to_string())
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let reorders = |letter| matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let one = |letter: char| {
        if letter.is_control() || reorders(letter) { spell(letter) } else { letter.into() }
    };
    text.chars().map(one).collect()
}

/// In powers of ten, as speeds are.
pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

/// "1 file", or "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn gb_per_second(bytes: u64, time: std::time::Duration) -> f64 {
    bytes as f64 / time.as_nanos().max(1) as f64
}

/// A bar on standard error, if that is a terminal. It leaves no trace when dropped.
pub fn progress_bar(task: &'static str, bytes: u64) -> ProgressBar {
    let template = "{msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left";
    ProgressBar::new(bytes)
        .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_message(task)
        .with_finish(ProgressFinish::AndClear)
}
