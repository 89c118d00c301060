//! The machine's devices and libraries.

use gpu_lease::device::{Runtime, Vendor};
use gpu_lease::{Device, Engine, Error, Result, register};
use serde::Serialize;

use crate::output::size;
use crate::table::Table;

#[derive(Default, Serialize)]
pub struct Inventory {
    devices: Vec<Found>,
    libraries: Vec<Library>,
    #[serde(skip)]
    unusable_gpus: Vec<String>,
}

#[derive(Serialize)]
struct Found {
    device: String,
    name: String,
    memory_bytes: u64,
}

#[derive(Serialize)]
struct Library {
    name: &'static str,
    status: Status,
    version: Option<String>,
    detail: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Found,
    Missing,
    NoGpu,
    Broken,
}

impl Inventory {
    pub fn take() -> Self {
        let mut inventory = Self::default();
        for vendor in [Vendor::Amd, Vendor::Nvidia] {
            inventory.add_vendor(vendor, Runtime::load(vendor));
        }
        inventory.devices.extend(Found::describe(&Device::host()));
        inventory.libraries.push(Library::new("io_uring", Engine::check_io_uring().map(|()| None)));
        inventory
    }

    pub(super) fn add_vendor(&mut self, vendor: Vendor, runtime: Result<Runtime>) {
        let name = if vendor == Vendor::Amd { "HIP" } else { "CUDA" };
        let version = runtime.clone().and_then(|runtime| runtime.version());
        let version = version.map(|(major, minor)| Some(format!("{major}.{minor}")));
        self.libraries.push(Library::new(name, version));

        let gpu = runtime.ok().and_then(|runtime| self.add_gpus(name, &runtime));
        self.libraries.push(match gpu.map(|gpu| register::version(&gpu)) {
            Some(version) => Library::new(vendor.prefix(), version.map(|it| Some(it.to_string()))),
            None => Library {
                name: vendor.prefix(),
                status: Status::NoGpu,
                version: None,
                detail: Some(format!("not looked for, as {name} has no GPU to use")),
            },
        });
    }

    /// Gives the first that works.
    fn add_gpus(&mut self, name: &str, runtime: &Runtime) -> Option<Device> {
        let mut first = None;
        for ordinal in 0..runtime.device_count().ok()? {
            match runtime.device(ordinal).and_then(|gpu| Ok((Found::describe(&gpu)?, gpu))) {
                Ok((found, gpu)) => {
                    self.devices.push(found);
                    first.get_or_insert(gpu);
                }
                Err(error) => self.unusable_gpus.push(format!("{name} GPU {ordinal}: {error}")),
            }
        }
        first
    }

    /// What is there but does not work.
    pub fn problems(&self) -> impl Iterator<Item = &String> {
        let broken = self.libraries.iter().filter(|library| library.status == Status::Broken);
        broken.filter_map(|library| library.detail.as_ref()).chain(&self.unusable_gpus)
    }

    pub fn device_table(&self, chosen: Option<&str>) -> Table<3> {
        let mut table = Table::new("Devices");
        for Found { device, name, memory_bytes } in &self.devices {
            let name = if name == device { "system memory" } else { name };
            let mark = if chosen == Some(device) { " (chosen)" } else { "" };
            table.row([device, &format!("{:>8}", size(*memory_bytes)), &format!("{name}{mark}")]);
        }
        table
    }

    pub fn library_table(&self) -> Table<2> {
        let mut table = Table::new("Libraries");
        for Library { name, status, version, detail } in &self.libraries {
            let state = version.as_deref().or(detail.as_deref()).unwrap_or("available");
            table.row([name, if *status == Status::Broken { "broken: see below" } else { state }]);
        }
        table
    }
}

impl Found {
    fn describe(device: &Device) -> Result<Self> {
        Ok(Self {
            device: device.to_string(),
            name: device.name()?,
            memory_bytes: device.total_memory()? as u64,
        })
    }
}

impl Library {
    fn new(name: &'static str, version: Result<Option<String>>) -> Self {
        let status = match version {
            Ok(_) => Status::Found,
            Err(Error::LibraryMissing { .. } | Error::Unsupported(_)) => Status::Missing,
            Err(Error::NoDevice { .. }) => Status::NoGpu,
            Err(_) => Status::Broken,
        };
        let detail = version.as_ref().err().map(Error::to_string);
        Self { name, status, version: version.ok().flatten(), detail }
    }
}
