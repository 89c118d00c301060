//! What kind of machine to simulate.

use std::time::Duration;

use crate::{Sim, Vendor};

/// The release of hipFile to behave like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HipFile {
    /// No stream calls, batches, statistics or host memory. HIP errors come back negated.
    #[default]
    V0_4,
    /// Stream calls, batches, statistics and pinned host memory. HIP errors come back as -5011.
    V0_7,
}

/// The settings of a [`Sim`], from [`Sim::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) vendor: Vendor,
    pub(crate) gpus: usize,
    pub(crate) memory: usize,
    pub(crate) hipfile: HipFile,
    pub(crate) misaligned: bool,
    pub(crate) storage: bool,
    pub(crate) leak_timeout: Duration,
    /// Loaded as a shared library, where no test is there to collect violations.
    pub(crate) abort_on_violation: bool,
}

impl Builder {
    pub(crate) fn new(vendor: Vendor) -> Self {
        Self {
            vendor,
            gpus: 2,
            memory: 16 << 30,
            hipfile: HipFile::default(),
            misaligned: false,
            storage: true,
            leak_timeout: Duration::from_secs(10),
            abort_on_violation: false,
        }
    }

    /// The number of GPUs, 2 by default. With none, the runtime answers with code 100.
    pub fn gpus(self, gpus: usize) -> Self {
        Self { gpus, ..self }
    }

    /// Each GPU's memory in bytes, 16 GiB by default. It costs nothing until it is written.
    pub fn memory(self, memory: usize) -> Self {
        Self { memory, ..self }
    }

    /// The release of hipFile. Has no effect on NVIDIA.
    pub fn hipfile(self, hipfile: HipFile) -> Self {
        Self { hipfile, ..self }
    }

    /// Hands out device addresses at 256 modulo 4096, as both vendors may.
    pub fn misaligned(self) -> Self {
        Self { misaligned: true, ..self }
    }

    /// Leaves out hipFile or cuFile.
    pub fn without_storage(self) -> Self {
        Self { storage: false, ..self }
    }

    /// How long dropping the [`Sim`] waits for background threads to release their objects, 10 s by default.
    pub fn leak_timeout(self, leak_timeout: Duration) -> Self {
        Self { leak_timeout, ..self }
    }

    /// Starts the machine. At most 64 exist at once; this waits for one to go.
    ///
    /// # Panics
    ///
    /// If none has gone after two minutes, which means that their symbol look-ups are being leaked.
    pub fn build(self) -> Sim {
        Sim::start(self)
    }

    pub(crate) fn is_amd(&self) -> bool {
        self.vendor == Vendor::Amd
    }

    pub(crate) fn is_hipfile(&self, release: HipFile) -> bool {
        self.is_amd() && self.hipfile == release
    }
}
