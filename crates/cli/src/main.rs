//! The `gpu-lease` command. Each subcommand returns a value that prints as text or as JSON.

mod arguments;
mod bench;
mod doctor;
mod load;
mod output;
mod table;

use std::process::ExitCode;

use arguments::{Arguments, Command};
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

fn main() -> ExitCode {
    let Arguments { command, json } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(message) => {
            // Help and the version come this way too. A reader that has left needs neither.
            let _ = message.print();
            return if message.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    // Every shard of a checkpoint stays open, and the usual soft limit is only 1,024 files.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    match command {
        Command::Doctor(arguments) => output::finish(doctor::run(&arguments), json),
        Command::Load(arguments) => output::finish(load::run(&arguments), json),
        Command::Bench(arguments) => output::finish(bench::run(&arguments), json),
    }
}
