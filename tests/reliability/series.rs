//! Runs numbered cases in child processes.
//!
//! There a case has the process's threads and descriptors to itself, a hang or a crash names its
//! case, and the memory and simulators that poisoned blocks keep for good do not pile up.

use std::env;
use std::ops::Range;
use std::process::{Command, Stdio};
use std::time::Duration;

/// A series' name, its first case and, if it is not one, how many follow.
const REPLAY: &str = "GPU_LEASE_REPLAY";
/// A case may keep two simulators, of the 64 that can exist.
const CASES_PER_PROCESS: u64 = 30;

/// The number in an environment variable.
pub fn setting(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

pub struct Series<'a> {
    /// One word, unique within the test.
    pub name: &'a str,
    /// What the cases count.
    pub unit: &'a str,
    pub cases: Range<u64>,
    /// After this long, a case is taken to hang.
    pub limit: Duration,
}

impl Series<'_> {
    /// Runs the cases until one gives `None`, and prints the sum of what the others gave.
    pub fn run(&self, case: impl Fn(u64) -> Option<u64>) {
        match env::var(REPLAY) {
            Ok(request) => self.run_here(&request, case),
            Err(_) => self.run_in_children(),
        }
    }

    fn run_here(&self, request: &str, case: impl Fn(u64) -> Option<u64>) {
        let mut words = request.split(' ');
        if words.next() != Some(self.name) {
            return;
        }
        let mut numbers = words.map(|word| word.parse::<u64>().expect(REPLAY));
        let first = numbers.next().expect(REPLAY);
        for number in first..first + numbers.next().unwrap_or(1) {
            // SAFETY: the call takes a number. Its signal ends the process, which is the intent.
            unsafe { libc::alarm(self.limit.as_secs() as u32) };
            let Some(count) = case(number) else { break };
            println!("\ncounted {count}");
        }
    }

    fn run_in_children(&self) {
        let (name, test) = (self.name, std::thread::current().name().unwrap().to_owned());
        let mut counts = Vec::new();
        for first in self.cases.clone().step_by(CASES_PER_PROCESS as usize) {
            let share = CASES_PER_PROCESS.min(self.cases.end - first);
            let child = Command::new(env::current_exe().unwrap())
                .args([&test, "--exact", "--include-ignored", "--nocapture"])
                .env(REPLAY, format!("{name} {first} {share}"))
                .stderr(Stdio::inherit())
                .output()
                .unwrap();
            let output = String::from_utf8_lossy(&child.stdout);
            let counted = output.lines().filter_map(|line| line.strip_prefix("counted "));
            counts.extend(counted.map(|count| count.parse::<u64>().unwrap()));
            let next = self.cases.start + counts.len() as u64;
            assert!(
                child.status.success(),
                "case {next} ended with {}. To replay it:\n\
                 {REPLAY}='{name} {next}' cargo test --test reliability -- --include-ignored {test}",
                child.status
            );
            if next < first + share {
                break;
            }
        }
        let total: u64 = counts.iter().sum();
        assert!(total > 0, "{name} did nothing");
        println!("{name}: {total} {}", self.unit);
    }
}
