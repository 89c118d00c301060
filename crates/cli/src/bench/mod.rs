//! `gpu-lease bench`. Files are only ever opened for reading.

mod reader;
mod sample;

use std::fmt;
use std::time::Instant;

use gpu_lease::{Device, Result};
use reader::Reader;
use sample::{Cache, Sample};
use serde::Serialize;

use crate::arguments;
use crate::output::{count, gb_per_second, progress_bar, size};
use crate::table::Table;

#[derive(Serialize)]
pub struct Results {
    path: String,
    device: String,
    files: usize,
    /// Those that each run reads.
    bytes: u64,
    total_bytes: u64,
    runs: usize,
    routes: Vec<Speeds>,
    notes: Vec<String>,
}

/// A speed is `None` where the page cache could not be brought into that state.
#[derive(Serialize)]
struct Speeds {
    route: &'static str,
    device: String,
    cached_gb_per_second: Option<f64>,
    uncached_gb_per_second: Option<f64>,
}

pub fn run(arguments: &arguments::Bench) -> Result<Results> {
    let (device, engine) = (arguments.target.open()?, arguments.engine.build()?);
    let limit = arguments.limit.unwrap_or((Device::host().total_memory()? / 4).min(4 << 30));
    let sample = Sample::open(&arguments.path, limit as u64)?;
    let mut results = Results {
        path: arguments.path.display().to_string(),
        device: device.to_string(),
        files: sample.parts.len(),
        bytes: sample.bytes(),
        total_bytes: sample.total_bytes,
        runs: arguments.runs.get(),
        routes: Vec::new(),
        notes: Vec::new(),
    };
    if results.bytes == 0 {
        results.notes.push("the file is empty, so there is nothing to measure".into());
        return Ok(results);
    }
    if results.bytes < results.total_bytes {
        let (read, all) = (size(results.bytes), size(results.total_bytes));
        results.notes.push(format!("only the first {read} of {all} were read: see --limit"));
    } else if results.bytes < 64 << 20 {
        results.notes.push("so few bytes show the cost of a call rather than bandwidth".into());
    }
    if sample.is_sparse() {
        results
            .notes
            .push("the file is sparse or compressed, which flatters uncached reads".into());
    }
    let mut readers = Reader::all(&sample, &device, &engine, arguments.budget, &mut results.notes)?;

    // In this order, whatever is cached afterwards is what was read.
    let uncached = results.measure(&sample, Cache::Cold, &mut readers)?;
    let cached = results.measure(&sample, Cache::Warm, &mut readers)?;
    for (index, reader) in readers.iter().enumerate() {
        results.routes.push(Speeds {
            route: reader.name,
            device: reader.device().to_string(),
            cached_gb_per_second: cached.get(index).copied(),
            uncached_gb_per_second: uncached.get(index).copied(),
        });
    }
    Ok(results)
}

impl Results {
    /// Each reader's median speed, or nothing and a note if the cache is not as it should be.
    /// Readers take turns, so that a change in the machine's load meets them all.
    fn measure(&mut self, sample: &Sample, cache: Cache, all: &mut [Reader]) -> Result<Vec<f64>> {
        let task = if cache == Cache::Cold { "Uncached" } else { "Cached" };
        let bar = progress_bar(task, self.bytes.saturating_mul((self.runs * all.len()) as u64));
        let mut speeds = vec![Vec::new(); all.len()];
        for _ in 0..self.runs {
            for (reader, speeds) in all.iter_mut().zip(&mut speeds) {
                match sample.prepare(cache)? {
                    Some(true) => {}
                    Some(false) => {
                        self.notes.push(cache.out_of_reach().into());
                        return Ok(Vec::new());
                    }
                    None if self.notes.iter().any(|note| note == sample::UNCONFIRMED) => {}
                    None => self.notes.push(sample::UNCONFIRMED.into()),
                }
                let start = Instant::now();
                reader.read_all(|bytes| bar.inc(bytes))?;
                speeds.push(gb_per_second(self.bytes, start.elapsed()));
            }
        }
        Ok(speeds.into_iter().map(median).collect())
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(plain) = self.routes.first() {
            let (bytes, files) = (size(self.bytes), count(self.files, "file"));
            let runs = count(self.runs, "run");
            let mut table = Table::new(&format!("Read {bytes} of {files}, median of {runs}"));
            table.row(["route", "into", "    cached", "  uncached"]);
            for speeds in &self.routes {
                let cell = |pick: fn(&Speeds) -> Option<f64>| match pick(speeds).zip(pick(plain)) {
                    Some((speed, plain)) => format!("{speed:5.2} GB/s {:5.2}x ", speed / plain),
                    None => format!("{:>10}", "n/a"),
                };
                table.row([
                    speeds.route,
                    &speeds.device,
                    &cell(|speeds| speeds.cached_gb_per_second),
                    &cell(|speeds| speeds.uncached_gb_per_second),
                ]);
            }
            write!(f, "{table}{}", if self.notes.is_empty() { "" } else { "\n" })?;
        }
        if !self.notes.is_empty() {
            let mut table = Table::new("Notes");
            self.notes.iter().for_each(|note| table.row([note]));
            table.fmt(f)?;
        }
        Ok(())
    }
}
