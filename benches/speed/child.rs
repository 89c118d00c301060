//! Work that this program does in a new process of its own.

use std::path::Path;
use std::process::Command;

use gpu_lease::{Device, File, Pool};

use crate::checkpoints::copy_each;
use crate::suite::timed;

const JOB: &str = "GPU_LEASE_BENCH_CHILD";

/// The command that does `job` on `path`, and prints the nanoseconds that this took.
pub fn command(job: &str, path: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(JOB, job).arg(path);
    command
}

/// What a command prints. It has to succeed.
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Does the job if this process is a [`command`], and says whether it was.
pub fn run() -> bool {
    let (Ok(job), Some(path)) = (std::env::var(JOB), std::env::args_os().nth(1)) else {
        return false;
    };
    let lease = || {
        let mut file = File::open(&path).unwrap();
        let pool = Pool::new(&Device::host()).unwrap();
        let mut lease = pool.lease(file.len().unwrap() as usize).unwrap();
        file.read_into(&mut lease).map(|_| lease).unwrap()
    };
    let time = match job.as_str() {
        "lease" => timed(lease).0,
        "std" => timed(|| std::fs::read(&path).unwrap()).0,
        "safetensors" => {
            let files = match std::fs::read_dir(&path) {
                Ok(folder) => folder.map(|entry| entry.unwrap().path()).collect(),
                Err(_) => vec![path.into()],
            };
            timed(|| files.iter().map(|path| copy_each(path)).collect::<Vec<_>>()).0
        }
        _ => unreachable!("no job is called {job}"),
    };
    println!("{}", time.as_nanos());
    true
}
