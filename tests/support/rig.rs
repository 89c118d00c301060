//! One back end, with everything that a test needs on it.

use std::path::Path;
use std::time::Duration;

use gpu_lease::device::{Runtime, Vendor};
use gpu_lease::io::{EngineBuilder, OpenOptions};
use gpu_lease::pool::PoolBuilder;
use gpu_lease::{Device, Engine, File, Lease, Memory, Pool, Routing, Stream};
use gpu_lease_sim::Sim;

use super::{MIB, Scratch};

pub const VENDORS: [Vendor; 2] = [Vendor::Amd, Vendor::Nvidia];

pub fn start_runtime(sim: &Sim) -> gpu_lease::Result<Runtime> {
    // SAFETY: the simulator implements the vendor's functions for as long as the look-up lives.
    unsafe { Runtime::from_symbols(sim.vendor(), sim.symbols()) }
}

/// A device with an engine and a folder of its own. Declare it first: on a simulated GPU, dropping
/// it fails the test on any leak or misuse.
pub struct Rig {
    pub engine: Engine,
    pub device: Device,
    /// What [`builder`](Self::builder) asks for.
    pub memory: Memory,
    /// Given to pools and files, so that the environment has no say.
    pub routing: Routing,
    pub scratch: Scratch,
    /// Last, so that it checks for leaks after the engine and the device have gone.
    sim: Option<Sim>,
}

/// Lets a simulated stream run again on drop. Declare it after the pool, whose drop waits for
/// the GPU.
pub struct Paused<'a>(Option<(&'a Sim, usize)>);

impl Rig {
    pub fn host() -> Self {
        Self::on(Device::host(), None).with_memory(Memory::Host)
    }

    /// GPU 0 of a default simulated machine.
    pub fn simulated(vendor: Vendor) -> Self {
        Self::on_sim(Sim::new(vendor), 0)
    }

    pub fn on_sim(sim: Sim, gpu: usize) -> Self {
        Self::on(start_runtime(&sim).unwrap().device(gpu).unwrap(), Some(sim))
    }

    /// The machine's first real GPU. It panics if there is none.
    pub fn gpu() -> Self {
        Self::on("gpu".parse().unwrap(), None)
    }

    /// The host, and then each simulated vendor.
    pub fn each() -> impl Iterator<Item = Self> {
        std::iter::once_with(Self::host).chain(Self::each_simulated())
    }

    pub fn each_simulated() -> impl Iterator<Item = Self> {
        VENDORS.into_iter().map(Self::simulated)
    }

    fn on(device: Device, sim: Option<Sim>) -> Self {
        let (engine, scratch) = (Self::engine_builder().build().unwrap(), Scratch::new());
        Self { engine, device, memory: Memory::Device, routing: Routing::Auto, scratch, sim }
    }

    /// The same on every machine, and never idle for long enough to change a count of calls.
    fn engine_builder() -> EngineBuilder {
        Engine::builder().threads(3).idle_time(Duration::from_secs(600))
    }

    pub fn with_memory(self, memory: Memory) -> Self {
        Self { memory, ..self }
    }

    pub fn with_routing(self, routing: Routing) -> Self {
        Self { routing, ..self }
    }

    pub fn with_engine(self, change: impl FnOnce(EngineBuilder) -> EngineBuilder) -> Self {
        Self { engine: change(Self::engine_builder()).build().unwrap(), ..self }
    }

    #[track_caller]
    pub fn sim(&self) -> &Sim {
        self.sim.as_ref().expect("the rig is not simulated")
    }

    pub fn is_simulated(&self) -> bool {
        self.sim.is_some()
    }

    /// GPU 1 of the same runtime.
    pub fn second_gpu(&self) -> Device {
        self.device.runtime().unwrap().device(1).unwrap()
    }

    pub fn builder(&self) -> PoolBuilder {
        Pool::builder(&self.device).memory(self.memory).routing(self.routing)
    }

    /// A pool with the default budget, and segments that are quick to pin.
    pub fn pool(&self) -> Pool {
        self.builder().segment_size(4 * MIB).build().unwrap()
    }

    pub fn pool_of(&self, budget: usize) -> Pool {
        self.builder().budget(budget).build().unwrap()
    }

    /// A lease of `bytes`, from a pool that is gone.
    pub fn lease_of(&self, bytes: &[u8]) -> Lease {
        let mut lease = self.pool().lease(bytes.len()).unwrap();
        lease.copy_from_host(bytes).unwrap();
        lease
    }

    pub fn stream(&self) -> Stream {
        Stream::new(&self.device).unwrap()
    }

    /// Holds a simulated stream back. Other streams cannot be held, and run on.
    pub fn pause(&self, stream: &Stream) -> Paused<'_> {
        let sim = self.sim.as_ref().inspect(|sim| sim.pause(stream.as_raw()));
        Paused(sim.map(|sim| (sim, stream.as_raw() as usize)))
    }

    pub fn options(&self) -> OpenOptions {
        File::options().engine(&self.engine).routing(self.routing)
    }

    pub fn open(&self, path: &Path) -> File {
        self.options().open(path).unwrap()
    }

    /// Creates an empty file in the rig's folder.
    pub fn create(&self, name: &str) -> File {
        self.options().create(true).truncate(true).open(self.scratch.path(name)).unwrap()
    }

    /// Makes a file of [`pattern`](super::pattern) in the rig's folder, and opens it for both
    /// reading and writing.
    pub fn patterned(&self, name: &str, len: usize) -> File {
        self.options().write(true).open(self.scratch.patterned(name, len)).unwrap()
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        if let Some((sim, stream)) = self.0 {
            sim.resume(stream as _);
        }
    }
}
