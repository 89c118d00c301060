//! `gpu-lease doctor`. People run it when something is broken, so a fault of the machine is a
//! finding, not an error. It never opens a storage driver, and writes nothing.

mod inventory;
mod route;
mod subject;

use std::collections::BTreeMap;
use std::fmt;

use gpu_lease::{Error, Result, Routing};
use inventory::Inventory;
use route::Verdict;
use serde::Serialize;
use subject::Subject;

use crate::arguments;
use crate::output::printable;
use crate::table::Table;

#[derive(Serialize)]
pub struct Diagnosis {
    version: &'static str,
    kernel: String,
    #[serde(flatten)]
    inventory: Inventory,
    /// The one that `--device` chose, if it works.
    device: Option<String>,
    variables: BTreeMap<String, String>,
    file: Option<Subject>,
    #[serde(flatten)]
    verdict: Verdict,
    problems: Vec<String>,
}

pub fn run(arguments: &arguments::Doctor) -> Result<Diagnosis> {
    let file = arguments.path.as_deref().map(Subject::examine).transpose()?;
    let (device, routing) = (arguments.target.open(), Routing::from_env());
    if let Err(mistyped @ Error::Invalid(_)) = device {
        return Err(mistyped);
    }
    let inventory = Inventory::take();
    let errors = [device.as_ref().err(), routing.as_ref().err()].map(|error| error.cloned());
    let mut problems: Vec<_> = errors.iter().flatten().map(Error::to_string).collect();
    for problem in inventory.problems().chain(file.iter().filter_map(Subject::problem)) {
        if !problems.contains(problem) {
            problems.push(problem.clone());
        }
    }
    Ok(Diagnosis {
        version: env!("CARGO_PKG_VERSION"),
        kernel: rustix::system::uname().release().to_string_lossy().into(),
        inventory,
        device: device.as_ref().ok().map(ToString::to_string),
        variables: variables(),
        verdict: match (&device, routing) {
            (Ok(device), Ok(routing)) => Verdict::reach(device, routing, file.as_ref()),
            _ => Verdict::none("every read fails until the problems below are fixed"),
        },
        file,
        problems,
    })
}

/// Those that decide which libraries and GPUs are seen, and which route is taken.
fn variables() -> BTreeMap<String, String> {
    let matters = |name: &str| {
        ["GPU_LEASE_", "HIPFILE_", "CUFILE_"].iter().any(|prefix| name.starts_with(prefix))
            || name.ends_with("_VISIBLE_DEVICES")
    };
    std::env::vars_os()
        .map(|(name, value)| (name.display().to_string(), value.display().to_string()))
        .filter(|(name, _)| matters(name))
        .collect()
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "gpu-lease {} on Linux {}", self.version, printable(&self.kernel))?;
        write!(f, "\n{}", self.inventory.device_table(self.device.as_deref()))?;
        write!(f, "\n{}", self.inventory.library_table())?;
        if !self.variables.is_empty() {
            let mut table = Table::new("Variables");
            self.variables.iter().for_each(|(name, value)| table.row([name, value]));
            write!(f, "\n{table}")?;
        }
        if let Some(file) = &self.file {
            write!(f, "\n{}", file.table())?;
        }
        write!(f, "\n{}", self.verdict.table(self.device.as_deref()))?;
        if !self.problems.is_empty() {
            let mut table = Table::new("Problems");
            self.problems.iter().for_each(|problem| table.row([problem]));
            write!(f, "\n{table}")?;
        }
        Ok(())
    }
}
