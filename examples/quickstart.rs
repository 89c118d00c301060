//! Reads a file into leases on the best device present, and checks the bytes.
//!
//! `cargo run --release --example quickstart [FILE]`

use std::io::{Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use gpu_lease::{Device, File, Pool, Report};

const LEASE: u64 = 256 << 20;

fn main() -> ExitCode {
    let result = match std::env::args_os().nth(1) {
        Some(path) => run(path.as_ref()),
        None => sample().and_then(|sample| run(sample.path())),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(path: &Path) -> std::io::Result<()> {
    let device = Device::auto()?;
    let pool = Pool::new(&device)?;
    let mut file = File::open(path)?;
    let mut reference = std::fs::File::open(path)?;

    let (mut left, mut report, mut time) = (file.len()?, Report::default(), Duration::ZERO);
    while left > 0 {
        let start = Instant::now();
        let mut lease = pool.lease(left.min(LEASE) as usize)?;
        report += file.read_into(&mut lease)?;
        time += start.elapsed();
        left -= lease.len() as u64;

        let mut expected = vec![0; lease.len()];
        reference.read_exact(&mut expected)?;
        if lease.to_vec()? != expected {
            return Err(std::io::Error::other("the lease differs from the file"));
        }
    }

    println!("device: {device} ({})", device.name()?);
    println!("route:  {report}");
    println!("bytes:  {}, all correct", report.bytes());
    println!("speed:  {:.2} GB/s", report.bytes() as f64 / time.as_nanos().max(1) as f64);
    Ok(())
}

/// 512 MiB in which no two words are the same.
fn sample() -> std::io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::new()?;
    for part in 0..512u64 {
        let words = (part << 17..(part + 1) << 17).flat_map(u64::to_le_bytes);
        file.write_all(&words.collect::<Vec<_>>())?;
    }
    Ok(file)
}
