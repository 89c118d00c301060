//! `gpu-lease load`.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;
use std::time::Instant;

use gpu_lease::safetensors::{Checkpoint, Load, Tensor};
use gpu_lease::{Device, Error, File, Pool, Result};
use serde::Serialize;

use crate::arguments;
use crate::output::{count, gb_per_second, progress_bar, size};
use crate::table::Table;

#[derive(Serialize)]
pub struct Summary {
    path: String,
    device: String,
    files: usize,
    tensors: usize,
    bytes: u64,
    /// From opening the checkpoint until its last byte is on the device.
    seconds: f64,
    gb_per_second: f64,
    /// The pool's and the staging memory together.
    peak_bytes: u64,
    staging_bytes: u64,
    routes: Routes,
    uncached_bytes: u64,
    reasons: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    checksums: Option<BTreeMap<String, u32>>,
}

#[derive(Serialize)]
struct Routes {
    direct: u64,
    staged: u64,
    host: u64,
}

pub fn run(arguments: &arguments::Load) -> Result<Summary> {
    let (device, engine) = (arguments.target.open()?, arguments.engine.build()?);
    let (mut pool, mut options) = (Pool::builder(&device), File::options().engine(&engine));
    if let Some(budget) = arguments.budget {
        pool = pool.budget(budget);
    }
    if let Some(routing) = arguments.route {
        (pool, options) = (pool.routing(routing), options.routing(routing));
    }
    let pool = pool.build()?;

    let start = Instant::now();
    let checkpoint = Checkpoint::open_with(&arguments.path, &options)?;
    let load = Load::new(checkpoint.tensors().iter().cloned());
    let bytes = load.bytes();
    let bar = progress_bar("Loading", bytes);
    let show = move |done, _| {
        bar.set_position(done);
        ControlFlow::Continue(())
    };
    let loaded = load.progress(show).into_pool(&pool);
    let loaded = loaded.map_err(|error| explain(error, arguments, &device))?;
    let time = start.elapsed();

    let (report, stats, staging) = (loaded.report, pool.stats(), engine.staging_bytes());
    Ok(Summary {
        path: arguments.path.display().to_string(),
        device: device.to_string(),
        files: checkpoint.files().len(),
        tensors: loaded.tensors.len(),
        bytes,
        seconds: time.as_secs_f64(),
        gb_per_second: gb_per_second(bytes, time),
        peak_bytes: (stats.reserved + stats.padding + staging) as u64,
        staging_bytes: staging as u64,
        routes: Routes { direct: report.direct, staged: report.staged, host: report.host },
        uncached_bytes: report.uncached,
        reasons: report.reasons().map(|reason| reason.to_string()).collect(),
        checksums: arguments.checksum.then(|| checksums(&loaded.tensors, bytes)).transpose()?,
    })
}

/// The pool's own advice is for programs that hold leases.
fn explain(error: Error, arguments: &arguments::Load, device: &Device) -> Error {
    let Error::Exhausted(shortage) = error else { return error };
    let limit = match arguments.budget {
        Some(budget) => format!("the budget of {}: raise --budget", size(budget as u64)),
        None => format!("the {} of {device}", size(shortage.budget as u64)),
    };
    let (path, needed) = (&arguments.path, size(shortage.requested as u64));
    Error::Invalid(format!("{path:?} takes {needed}, which in whole pages is more than {limit}"))
}

/// Reads back a part at a time, since a GPU may hold more than the host does.
fn checksums(tensors: &[Tensor], bytes: u64) -> Result<BTreeMap<String, u32>> {
    const PART: usize = 4 << 20;
    let (bar, mut buffer) = (progress_bar("Checking", bytes), vec![0; PART]);
    let checksum = |Tensor { name, data, .. }: &Tensor| {
        let mut crc = crc32fast::Hasher::new();
        for start in (0..data.len()).step_by(PART) {
            let part = &mut buffer[..PART.min(data.len() - start)];
            data.slice(start..start + part.len())?.copy_to_host(part)?;
            crc.update(part);
            bar.inc(part.len() as u64);
        }
        Ok((name.clone(), crc.finalize()))
    };
    tensors.iter().map(checksum).collect()
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // First, so that hundreds of lines do not push the summary off the screen.
        if let Some(checksums) = &self.checksums {
            let mut table = Table::new("CRC-32");
            checksums.iter().for_each(|(name, crc)| table.row([&format!("{crc:08x}"), name]));
            writeln!(f, "{table}")?;
        }
        let mut table = Table::new(&format!(
            "Loaded {} ({}) from {} onto {}",
            count(self.tensors, "tensor"),
            size(self.bytes),
            count(self.files, "file"),
            self.device
        ));
        table.row(["time", &format!("{:.3} s", self.seconds)]);
        table.row(["speed", &format!("{:.2} GB/s", self.gb_per_second)]);
        let (peak, staging) = (size(self.peak_bytes), size(self.staging_bytes));
        table.row(["peak memory", &format!("{peak}, of which {staging} is staging")]);
        let Routes { direct, staged, host } = self.routes;
        for (route, bytes) in [("direct", direct), ("staged", staged), ("host", host)] {
            if bytes > 0 {
                table.row([&format!("{route} route"), &size(bytes)]);
            }
        }
        if self.uncached_bytes > 0 {
            table.row(["uncached", &format!("{} read with O_DIRECT", size(self.uncached_bytes))]);
        }
        table.list("why", &self.reasons);
        table.fmt(f)
    }
}
