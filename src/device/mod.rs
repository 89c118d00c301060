//! Devices, streams and events, on HIP, on CUDA and on the host.

pub(crate) mod api;
mod copy;
mod cuda;
mod event;
mod gpu;
mod hip;
mod library;
#[cfg(feature = "hip-link")]
mod linked;
mod runtime;
mod stream;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub use event::Event;
pub(crate) use gpu::{Current, Gpu, or_leak};
pub use hipfile_sys::Vendor;
pub use runtime::Runtime;
pub use stream::Stream;
pub(crate) use stream::Timeline;

use crate::error::{Error, Result};

/// A GPU, or the host.
///
/// ```
/// use gpu_lease::Device;
///
/// assert_eq!("CPU".parse::<Device>()?, Device::host());
/// println!("running on {}", Device::auto()?);
/// # Ok::<(), gpu_lease::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(Option<Arc<Gpu>>);

impl Device {
    /// The first GPU of a runtime that the process has loaded already, else of HIP, else of CUDA;
    /// else the host.
    ///
    /// A vendor with no library or no GPU is passed over. Any other failure is an error, so that
    /// a broken driver never turns into a silent move to the host.
    pub fn auto() -> Result<Self> {
        for vendor in Runtime::by_preference()? {
            match Runtime::load(vendor) {
                Err(Error::LibraryMissing { .. } | Error::NoDevice { .. }) => {}
                runtime => return runtime?.device(0),
            }
        }
        Ok(Self::host())
    }

    /// The AMD GPU with this number.
    pub fn hip(ordinal: usize) -> Result<Self> {
        Runtime::load(Vendor::Amd)?.device(ordinal)
    }

    /// The NVIDIA GPU with this number.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Runtime::load(Vendor::Nvidia)?.device(ordinal)
    }

    /// Plain host memory. It needs no library.
    pub const fn host() -> Self {
        Self(None)
    }

    /// Whether this is the host rather than a GPU.
    pub fn is_host(&self) -> bool {
        self.0.is_none()
    }

    /// The GPU's runtime.
    pub fn runtime(&self) -> Option<&Runtime> {
        self.gpu().map(|gpu| &gpu.runtime)
    }

    /// The GPU's number within its runtime.
    pub fn ordinal(&self) -> Option<usize> {
        self.gpu().map(|gpu| gpu.ordinal)
    }

    /// The product name of the GPU, or `host`.
    pub fn name(&self) -> Result<String> {
        self.gpu().map_or_else(|| Ok(self.to_string()), Gpu::name)
    }

    /// The GPU's memory in bytes; for the host, the RAM that this process may use.
    pub fn total_memory(&self) -> Result<usize> {
        self.gpu().map_or_else(|| Ok(crate::machine::memory()), Gpu::total_memory)
    }

    pub(crate) fn gpu(&self) -> Option<&Gpu> {
        self.0.as_deref()
    }

    /// Makes the GPU current on this thread until the guard drops.
    pub(crate) fn enter(&self) -> Result<Current<'_>> {
        self.gpu()
            .ok_or_else(|| {
                Error::Unsupported("this needs a GPU, and the device is the host".into())
            })?
            .enter()
    }
}

impl FromStr for Device {
    type Err = Error;

    /// Takes `auto`, `host` or `cpu`, and `cuda`, `nvidia`, `hip`, `rocm`, `amd` or `gpu` with an
    /// optional `:N`, in any case. `gpu` is whichever vendor is present, and so is a bare `N`.
    fn from_str(text: &str) -> Result<Self> {
        let unknown = || {
            Error::Invalid(format!(
                "{text:?} is not a device: use auto, cpu, cuda:N, hip:N or gpu:N"
            ))
        };
        let lower = text.to_ascii_lowercase();
        let bare =
            if lower.trim().parse::<usize>().is_ok() { ("gpu", &*lower) } else { (&*lower, "0") };
        let (kind, number) = lower.split_once(':').unwrap_or(bare);
        let ordinal = number.trim().parse().map_err(|_| unknown())?;
        match (kind.trim(), ordinal) {
            ("auto", 0) => Self::auto(),
            ("host" | "cpu", 0) => Ok(Self::host()),
            ("hip" | "rocm" | "amd", _) => Self::hip(ordinal),
            ("cuda" | "nvidia", _) => Self::cuda(ordinal),
            ("gpu", _) => match Self::auto()?.runtime() {
                Some(runtime) => runtime.device(ordinal),
                None => Err(Error::NoDevice {
                    device: ordinal.to_string(),
                    reason: "neither HIP nor CUDA has one".into(),
                }),
            },
            _ => Err(unknown()),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.gpu() {
            Some(gpu) => {
                f.pad(&format!("{}:{}", runtime::prefix(gpu.runtime.vendor()), gpu.ordinal))
            }
            None => f.pad("host"),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl Eq for Device {}
