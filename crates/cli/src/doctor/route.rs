//! Which route a read would take, why, and what would make it faster.

use gpu_lease::io::{Reason, Route};
use gpu_lease::{Device, Engine, Error, Routing, register};
use serde::Serialize;

use super::subject::Subject;
use crate::output::size;
use crate::table::Table;

/// Left to itself, the library stages a read that is smaller.
const SMALLEST_DIRECT: u64 = 256 << 10;

#[derive(Default, Serialize)]
pub struct Verdict {
    /// That of most bytes. `None` if reads would fail.
    route: Option<String>,
    reasons: Vec<String>,
    advice: Vec<String>,
}

impl Verdict {
    pub fn none(reason: &str) -> Self {
        Self { reasons: vec![reason.into()], ..Self::default() }
    }

    pub fn reach(device: &Device, routing: Routing, file: Option<&Subject>) -> Self {
        let mut verdict = Self::default();
        let route = if device.is_host() {
            verdict.note(Reason::HostMemory, None);
            Some(Route::Host)
        } else {
            verdict.on_gpu(device, routing, file)
        };
        if matches!(route, Some(Route::Staged | Route::Host)) {
            verdict.check_disk_reads(file);
        }
        if file.is_none() {
            verdict.advice.push("give a path, to check its file system and alignment too".into());
        }
        Self { route: route.map(|route| route.to_string()), ..verdict }
    }

    fn on_gpu(&mut self, gpu: &Device, routing: Routing, file: Option<&Subject>) -> Option<Route> {
        let machine = register::check_machine(gpu);
        let loads = matches!(machine, Ok(()) | Err(Error::Unsupported(_)));
        let descriptors = file.into_iter().flat_map(Subject::descriptors);
        let file_systems = descriptors.map(|file| register::check_file_system(gpu, file));
        std::iter::once(machine)
            .chain(file_systems)
            .filter_map(Result::err)
            .for_each(|error| self.note_obstacle(&error));
        let possible = self.reasons.is_empty();

        let aligned =
            file.and_then(|file| file.checkpoint.as_ref()).is_none_or(|it| it.suits_direct);
        if !aligned {
            self.note(
                "most tensors do not start at a multiple of 4 KiB in their file",
                Some("save the checkpoint again with gpu_lease::safetensors::Save, which aligns them"),
            );
        }
        match routing {
            Routing::Staged => {
                self.note("GPU_LEASE_ROUTE is staged", Some("unset GPU_LEASE_ROUTE"))
            }
            Routing::Direct if !loads => {
                self.note(
                    "GPU_LEASE_ROUTE is direct, so reads fail",
                    Some("unset GPU_LEASE_ROUTE"),
                );
                return None;
            }
            Routing::Direct if aligned => {
                let slow = "unset GPU_LEASE_ROUTE: staging beats the vendor's own fallback";
                self.note("GPU_LEASE_ROUTE is direct", (!possible).then_some(slow));
                return Some(Route::Direct);
            }
            Routing::Auto if possible && aligned => {
                return Some(self.weigh(gpu, file.and_then(Subject::bytes)));
            }
            Routing::Auto | Routing::Direct => {}
        }
        Some(Route::Staged)
    }

    /// With nothing in the way, the size decides.
    fn weigh(&mut self, gpu: &Device, bytes: Option<u64>) -> Route {
        if bytes.is_some_and(|bytes| bytes < SMALLEST_DIRECT) {
            self.note(Reason::Small, None);
            return Route::Staged;
        }
        let first = register::staged_before_opening(gpu);
        if first == 0 {
            self.note("nothing stands in the way of reads from a multiple of 4 KiB", None);
        } else {
            self.note(
                format!("cuFile is slow to open, so a process stages its first {}", size(first)),
                Some("set GPU_LEASE_ROUTE=direct to open cuFile at once"),
            );
        }
        if bytes.is_some_and(|bytes| bytes / 2 < first) { Route::Staged } else { Route::Direct }
    }

    /// What slows down uncached reads into host or staging memory.
    fn check_disk_reads(&mut self, file: Option<&Subject>) {
        if file.is_some_and(|file| file.o_direct == Some(false)) {
            self.note(
                "this file system has no O_DIRECT, so all bytes pass through the page cache",
                Some("unless this is a RAM disk, put the file on ext4 or XFS"),
            );
        }
        if Engine::check_io_uring().is_err() {
            self.note(
                Reason::NoIoUring,
                Some("allow io_uring in the seccomp profile and in kernel.io_uring_disabled"),
            );
        }
    }

    /// The library's checks say "what is wrong: what to do".
    fn note_obstacle(&mut self, error: &Error) {
        let message = error.to_string();
        match (error, message.split_once(": ")) {
            (Error::Unsupported(_) | Error::LibraryMissing { .. }, Some((reason, advice))) => {
                self.note(reason, Some(advice));
            }
            _ => self.note(&message, None),
        }
    }

    fn note(&mut self, reason: impl ToString, advice: Option<&str>) {
        let reason = reason.to_string();
        if !self.reasons.contains(&reason) {
            self.reasons.push(reason);
            self.advice.extend(advice.map(String::from));
        }
    }

    pub fn table(&self, device: Option<&str>) -> Table<2> {
        let mut table = Table::new(&device.map_or("Reads".into(), |it| format!("Reads onto {it}")));
        table.row(["route", self.route.as_deref().unwrap_or("none")]);
        table.list("why", &self.reasons);
        table.list("advice", &self.advice);
        if self.advice.is_empty() && self.route.is_some() {
            table.row(["advice", "nothing to change"]);
        }
        table
    }
}

#[cfg(test)]
mod tests {
    use gpu_lease::device::{Runtime, Vendor};
    use gpu_lease_sim::{Call, Sim};

    use super::*;
    use crate::doctor::inventory::Inventory;

    fn runtime(sim: &Sim) -> Runtime {
        // SAFETY: the simulator implements the vendor's functions.
        unsafe { Runtime::from_symbols(sim.vendor(), sim.symbols()) }.unwrap()
    }

    #[test]
    fn the_storage_driver_is_never_opened() {
        let file = Subject::examine(&std::env::current_exe().unwrap()).unwrap();
        for vendor in [Vendor::Amd, Vendor::Nvidia] {
            let sim = Sim::new(vendor);
            let runtime = runtime(&sim);
            Inventory::default().add_vendor(vendor, Ok(runtime.clone()));
            for routing in [Routing::Auto, Routing::Direct] {
                let verdict = Verdict::reach(&runtime.device(0).unwrap(), routing, Some(&file));
                assert_eq!(verdict.route.unwrap(), "direct");
            }
            assert_eq!(sim.count(Call::DriverOpen), 0);
        }
    }

    #[test]
    fn a_missing_storage_library_means_staging_or_failure() {
        let sim = Sim::builder(Vendor::Nvidia).without_storage().build();
        let gpu = runtime(&sim).device(0).unwrap();
        let verdict = Verdict::reach(&gpu, Routing::Auto, None);
        assert_eq!(verdict.route.unwrap(), "staged");
        assert_eq!(verdict.reasons[0], "libcufile.so.0 was not found");
        assert!(verdict.advice[0].contains("GPU_LEASE_CUFILE_LIBRARY"));
        assert_eq!(Verdict::reach(&gpu, Routing::Direct, None).route, None);
    }
}
