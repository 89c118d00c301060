//! The ways to read that are compared.

use gpu_lease::{Device, Engine, Error, File, Lease, Pool, Result, Routing, register};

use super::sample::{Sample, read_plainly};

const PAGE: usize = 4096;

/// One route, with its own handles to the files and its own buffer.
pub struct Reader {
    pub name: &'static str,
    parts: Vec<(File, u64)>,
    buffer: Lease,
    /// `None` for plain reads.
    routing: Option<Routing>,
}

impl Reader {
    /// Plain `read`, and then each route that is available. `notes` is told why one is not.
    pub fn all(
        sample: &Sample,
        device: &Device,
        engine: &Engine,
        budget: usize,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Self>> {
        // Whole pages, so that every read starts on one.
        let len = budget.min((sample.bytes() as usize).next_multiple_of(PAGE)).max(PAGE);
        let reader = |name, device: &Device, routing: Option<Routing>| {
            let chosen = routing.unwrap_or(Routing::Staged);
            let options = File::options().engine(engine).routing(chosen);
            let reopen = |(file, len): &(File, u64)| Ok((options.open(file.path())?, *len));
            let parts = sample.parts.iter().map(reopen).collect::<Result<_>>()?;
            let pool = Pool::builder(device).routing(chosen).budget(len).build()?;
            let buffer = pool.lease_zeroed(pool.stats().budget)?;
            let mut reader = Self { name, parts, buffer, routing };
            // Threads start, staging is pinned and the driver opens before anything is timed.
            reader.read(0, 0).map(|_| reader)
        };
        let host = Device::host();
        let mut all =
            vec![reader("read", &host, None)?, reader("host", &host, Some(Routing::Staged))?];
        if !device.is_host() {
            all.push(reader("staged", device, Some(Routing::Staged))?);
            match check_direct(sample, device)
                .and_then(|()| reader("direct", device, Some(Routing::Direct)))
            {
                Ok(direct) => all.push(direct),
                Err(error) => notes.push(format!("no direct route: {error}")),
            }
        }
        Ok(all)
    }

    pub fn device(&self) -> &Device {
        self.buffer.device()
    }

    /// Reads the whole sample, and tells `advance` the bytes of each step.
    pub fn read_all(&mut self, advance: impl Fn(u64)) -> Result<()> {
        for part in 0..self.parts.len() {
            for offset in (0..self.parts[part].1).step_by(self.buffer.len()) {
                advance(self.read(part, offset)?);
            }
        }
        Ok(())
    }

    /// Fills the buffer once, or as far as the part goes. Gives the bytes read.
    fn read(&mut self, part: usize, offset: u64) -> Result<u64> {
        let (file, end) = &self.parts[part];
        let len = (end - offset).min(self.buffer.len() as u64);
        let mut memory = self.buffer.slice_mut(..len as usize)?;
        match self.routing {
            Some(_) => _ = file.read_into_at(&mut memory, offset)?,
            None => read_plainly(file, memory.as_mut_slice()?, offset)?,
        }
        Ok(len)
    }
}

/// A vendor's own fallback is not the direct route, so it is not measured under that name.
fn check_direct(sample: &Sample, device: &Device) -> Result<()> {
    if Routing::from_env()? == Routing::Staged {
        return Err(Error::Unsupported("GPU_LEASE_ROUTE is staged".into()));
    }
    register::check_machine(device)?;
    sample.parts.iter().try_for_each(|(file, _)| register::check_file_system(device, file))
}
