//! Runs contests, under criterion or in turns.

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, Throughput};
use gpu_lease::Device;

/// Prepares, does the work once, checks it, and gives the time of the work alone. `None` stands
/// for a contestant that is not installed.
pub type Run = Option<Box<dyn FnMut() -> Duration>>;

pub fn run(once: impl FnMut() -> Duration + 'static) -> Run {
    Some(Box::new(once))
}

/// The result is dropped by the caller, outside the time.
pub fn timed<T>(work: impl FnOnce() -> T) -> (Duration, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed(), result)
}

pub fn setting(name: &str) -> Option<usize> {
    std::env::var(name)
        .ok()
        .map(|text| text.trim().parse().unwrap_or_else(|_| panic!("{name} takes a number")))
}

/// A size or count, divided by `GPU_LEASE_BENCH_SHRINK` for a quick check that everything runs.
pub fn scaled(full: usize) -> usize {
    full.div_ceil(setting("GPU_LEASE_BENCH_SHRINK").unwrap_or(1))
}

/// What one run does.
#[derive(Clone, Copy)]
pub enum Work {
    Bytes(usize),
    Operations(usize),
    /// One job, shown by its time.
    Job,
}

pub struct Suite {
    pub device: Device,
    mode: Mode,
}

enum Mode {
    Criterion(Box<Criterion>),
    Table { filters: Vec<String>, rounds: usize },
}

impl Suite {
    pub fn from_args() -> Self {
        let device = Device::auto().unwrap();
        let name = device.name().unwrap();
        if name.starts_with("Simulated") || scaled(1000) != 1000 {
            println!("This run only checks that the benchmarks work. Its figures mean nothing.");
        }
        println!("device: {device} ({name})\n");
        if !std::env::args().any(|argument| argument == "--table") {
            let criterion =
                Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200));
            let criterion =
                criterion.measurement_time(Duration::from_secs(1)).configure_from_args();
            return Self { device, mode: Mode::Criterion(Box::new(criterion)) };
        }
        println!("| Work | gpu-lease | Against | Theirs | Speed-up |\n|---|---|---|---|---|");
        let filters =
            std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
        Self {
            device,
            mode: Mode::Table { filters, rounds: setting("GPU_LEASE_BENCH_ROUNDS").unwrap_or(7) },
        }
    }

    /// Compares gpu-lease, which is the first run, with `rivals`. `set_up` is called only if the
    /// contest is selected.
    pub fn contest(
        &mut self,
        name: &str,
        work: Work,
        rivals: &[&str],
        set_up: impl Fn(&Device) -> Vec<Run>,
    ) {
        match &mut self.mode {
            Mode::Table { filters, rounds } => {
                if filters.is_empty() || filters.iter().any(|filter| name.contains(filter)) {
                    in_turns(name, work, rivals, set_up(&self.device), *rounds);
                }
            }
            Mode::Criterion(criterion) => {
                let mut group = criterion.benchmark_group(name);
                group.sampling_mode(SamplingMode::Flat).throughput(match work {
                    Work::Bytes(bytes) => Throughput::BytesDecimal(bytes as u64),
                    Work::Operations(count) => Throughput::Elements(count as u64),
                    Work::Job => Throughput::Elements(1),
                });
                let mut runs = None;
                for (index, contestant) in ["gpu-lease"].iter().chain(rivals).enumerate() {
                    if runs.as_ref().is_some_and(|runs: &Vec<Run>| runs[index].is_none()) {
                        continue;
                    }
                    group.bench_function(*contestant, |bencher| {
                        let once = runs.get_or_insert_with(|| set_up(&self.device))[index].as_mut();
                        let once = once.unwrap_or_else(|| panic!("{contestant} is not installed"));
                        bencher.iter_custom(|times| (0..times).map(|_| once()).sum());
                    });
                }
            }
        }
    }

    pub fn finish(self) {
        if let Mode::Criterion(criterion) = self.mode {
            criterion.final_summary();
        }
    }
}

/// One round warms everything up. Each round then starts with another contestant.
fn in_turns(name: &str, work: Work, rivals: &[&str], mut runs: Vec<Run>, rounds: usize) {
    let mut seconds = vec![Vec::new(); runs.len()];
    for round in 0..=rounds {
        for index in (0..seconds.len()).map(|turn| (turn + round) % runs.len()).collect::<Vec<_>>()
        {
            let time = runs[index].as_mut().map(|once| once().as_secs_f64());
            seconds[index].extend(time.filter(|_| round > 0));
        }
    }
    seconds.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    let median = |times: &[f64]| times[times.len() / 2];
    let show = |times: &[f64]| {
        let time = median(times);
        let (figure, unit) = match work {
            Work::Bytes(bytes) => (bytes as f64 / time / 1e9, "GB/s"),
            Work::Operations(count) if time / (count as f64) < 1e-6 => {
                (time / count as f64 * 1e9, "ns")
            }
            Work::Operations(count) => (time / count as f64 * 1e6, "µs"),
            Work::Job => (time * 1e3, "ms"),
        };
        let decimals = (2 - figure.log10().floor() as i32).clamp(0, 3) as usize;
        format!(
            "{figure:.decimals$} {unit} ±{:.0}%",
            (times[times.len() - 1] - times[0]) / time * 50.0
        )
    };
    for (rival, theirs) in rivals.iter().zip(&seconds[1..]).filter(|(_, times)| !times.is_empty()) {
        let ours = &seconds[0];
        println!(
            "| {name} | {} | {rival} | {} | {:.2}x |",
            show(ours),
            show(theirs),
            median(theirs) / median(ours)
        );
    }
}
