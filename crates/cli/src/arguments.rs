//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand};
use gpu_lease::{Device, Engine, Result, Routing};

/// Gets file bytes into GPU memory, and shows how fast and by which route.
#[derive(Parser)]
#[command(name = "gpu-lease", version, max_term_width = 100)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON object instead of text
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show the devices and libraries found, and which route a file would take
    Doctor(Doctor),
    /// Load a safetensors checkpoint, and show the time, memory and routes that it took
    Load(Load),
    /// Measure cached and uncached reads on each route, beside plain read. Writes nothing
    Bench(Bench),
}

#[derive(Args)]
pub struct Doctor {
    /// A file, a checkpoint or a folder
    pub path: Option<PathBuf>,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Load {
    /// A safetensors file, a *.index.json, or a folder that holds either
    pub path: PathBuf,
    #[command(flatten)]
    pub target: Target,
    /// Read each tensor back from the device, and show its CRC-32
    #[arg(long)]
    pub checksum: bool,
    /// The most memory for tensors, such as 512MiB or "1.5 GB" [default: the device's]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub budget: Option<usize>,
    /// auto, direct or staged [default: GPU_LEASE_ROUTE, or auto]
    #[arg(long)]
    pub route: Option<Routing>,
    #[command(flatten)]
    pub engine: EngineSettings,
}

#[derive(Args)]
pub struct Bench {
    /// Any file, a *.index.json, or a checkpoint's folder
    pub path: PathBuf,
    #[command(flatten)]
    pub target: Target,
    /// The most bytes to read in one run [default: 4GiB, or a quarter of the RAM if that is less]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub limit: Option<usize>,
    /// The size of the buffer that is read into, over and over
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = "256MiB")]
    pub budget: usize,
    /// How many runs each figure is the median of
    #[arg(long, value_name = "N", default_value = "3")]
    pub runs: NonZeroUsize,
    #[command(flatten)]
    pub engine: EngineSettings,
}

#[derive(Args)]
pub struct Target {
    /// auto, cpu, cuda:N, hip:N, rocm:N or gpu:N, in any case
    #[arg(short, long, default_value = "auto")]
    pub device: String,
}

#[derive(Args)]
pub struct EngineSettings {
    /// The most staging memory, at least 4MiB [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    staging: Option<usize>,
    /// How many threads copy bytes [default: one per core, up to 32]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
}

impl Target {
    /// Not left to the argument parser: this starts a driver, whose failure is no usage error.
    pub fn open(&self) -> Result<Device> {
        self.device.parse()
    }
}

impl EngineSettings {
    /// The engine gives nothing back while the command runs, so what it holds is its peak.
    pub fn build(&self) -> Result<Engine> {
        let mut builder = Engine::builder().idle_time(Duration::from_secs(24 * 3600));
        if let Some(bytes) = self.staging {
            builder = builder.staging(bytes);
        }
        if let Some(threads) = self.threads {
            builder = builder.threads(threads);
        }
        builder.build()
    }
}

fn size(text: &str) -> Result<usize, &'static str> {
    match text.trim().parse() {
        Ok(ByteSize(0)) => Err("give at least one byte"),
        Ok(ByteSize(bytes)) => Ok(bytes as usize),
        Err(_) => Err("give a size such as 4096, 512MiB or \"1.5 GB\""),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_parse_as_people_type_them() {
        for (text, bytes) in [
            ("4096", 4096),
            ("512MiB", 512 << 20),
            ("512 mib", 512 << 20),
            (" 1.5 GB ", 1_500_000_000),
            ("1.5GiB", 3 << 29),
            (".5Gi", 1 << 29),
            ("2g", 2_000_000_000),
            ("64 kB", 64_000),
            ("100B", 100),
        ] {
            assert_eq!(size(text), Ok(bytes), "{text:?}");
        }
    }

    #[test]
    fn unclear_sizes_are_refused() {
        for text in ["", "0", "GB", "-1", "1,5 GB", "1,500", "1.5.0G", "12 apples", "1 GB 2"] {
            assert!(size(text).is_err(), "{text:?}");
        }
    }
}
