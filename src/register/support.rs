//! Decides whether storage-to-GPU transfer is possible, without opening the driver.

use std::os::fd::AsFd;
use std::path::Path;
use std::str::FromStr;
use std::sync::atomic::Ordering;

use hipfile_sys::{Vendor, Version, code};
use rustix::fs::FileType;

use super::library::Library;
use crate::device::Device;
use crate::error::{Error, Result};

/// Which route file I/O on device memory takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Routing {
    /// Direct where the machine, the file and the alignment allow it, and staged otherwise.
    #[default]
    Auto,
    /// All that can go to hipFile or cuFile does. Where they cannot be used, that is an error.
    Direct,
    /// Always through pinned memory. The storage driver is never opened.
    Staged,
}

impl Routing {
    /// The choice in `GPU_LEASE_ROUTE`.
    pub fn from_env() -> Result<Self> {
        let text = std::env::var_os("GPU_LEASE_ROUTE").unwrap_or_default();
        text.to_string_lossy()
            .parse()
            .map_err(|error| Error::Invalid(format!("GPU_LEASE_ROUTE: {error}")))
    }
}

impl FromStr for Routing {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "" | "auto" => Ok(Self::Auto),
            "direct" => Ok(Self::Direct),
            "staged" => Ok(Self::Staged),
            _ => {
                Err(Error::Invalid(format!("{text:?} is not a route: use auto, direct or staged")))
            }
        }
    }
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Unsupported(otherwise.into())) }
}

/// Fails, saying what to change, if this machine cannot move bytes between storage and `device`
/// directly. The vendors would then use their own fallback, which is slower than staging.
pub fn check_machine(device: &Device) -> Result<()> {
    let library = Library::of(device)?;
    if library.standalone {
        return Ok(());
    }
    let forced =
        |variable| std::env::var(variable).is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    match library.api.vendor {
        Vendor::Amd => {
            require(
                !forced("HIPFILE_FORCE_COMPAT_MODE"),
                "HIPFILE_FORCE_COMPAT_MODE is true: unset it",
            )?;
            require(!Path::new("/dev/dxg").exists(), "hipFile has no direct path under WSL")
        }
        Vendor::Nvidia => {
            require(
                !forced("CUFILE_FORCE_COMPAT_MODE"),
                "CUFILE_FORCE_COMPAT_MODE is true: unset it",
            )?;
            require(
                Path::new("/proc/driver/nvidia-fs").exists() || forced("CUFILE_USE_PCIP2PDMA"),
                "the nvidia-fs kernel module is not loaded: install GPUDirect Storage",
            )?;
            require(
                Path::new("/run/udev").exists(),
                "cuFile needs /run/udev: mount it into the container",
            )
        }
    }
}

/// Fails, saying what to change, if the file's file system has no direct route to `device`.
pub fn check_file_system(device: &Device, file: impl AsFd) -> Result<()> {
    const EXT4: u32 = 0xEF53;
    const XFS: u32 = 0x5846_5342;
    /// NFS, Lustre, WekaFS, GPFS and BeeGFS.
    const NETWORKED: [u32; 5] = [0x6969, 0x0BD0_0BD0, 0x1803_1977, 0x4750_4653, 0x1983_0326];

    let library = Library::of(device)?;
    if library.standalone {
        return Ok(());
    }
    let (about, nvidia) = (rustix::fs::fstat(&file), library.api.vendor == Vendor::Nvidia);
    require(
        !(nvidia && about.is_ok_and(|about| about.st_nlink == 0)),
        "cuFile opens a file again by its name, and this one has none",
    )?;
    let is_disk =
        about.is_ok_and(|about| FileType::from_raw_mode(about.st_mode) == FileType::BlockDevice);
    let kind = rustix::fs::fstatfs(&file).map_or(0, |about| about.f_type as u32);
    let networked = nvidia && NETWORKED.contains(&kind);
    require(
        is_disk || networked || [EXT4, XFS].contains(&kind),
        "this file system has no direct route: put the file on ext4 or XFS on an NVMe drive",
    )
}

/// Fails unless the library's stream-ordered reads and writes work: from hipFile 0.6 and cuFile 1.7.
///
/// The version alone decides, since older releases export the same functions.
pub fn check_stream_calls(device: &Device) -> Result<()> {
    require_version(device, "stream calls", Version::new(0, 6, 0))
}

/// Fails unless the library's batches work: from hipFile 0.5 and cuFile 1.7.
///
/// The version alone decides, since an older hipFile accepts a batch and never runs it.
pub fn check_batch_calls(device: &Device) -> Result<()> {
    require_version(device, "batch calls", Version::new(0, 5, 0))
}

fn require_version(device: &Device, calls: &str, hipfile: Version) -> Result<()> {
    let vendor = Library::of(device)?.api.vendor;
    let needed = if vendor == Vendor::Amd { hipfile } else { Version::new(1, 7, 0) };
    let found = match super::version(device) {
        Ok(version) if version >= needed => return Ok(()),
        Ok(version) => version.to_string(),
        Err(Error::Driver { code: code::DRIVER_VERSION_READ_ERROR, .. }) => "older".into(),
        Err(error) => return Err(error),
    };
    Err(Error::Unsupported(format!(
        "{calls} need {} {needed} or later, and this one is {found}",
        vendor.prefix()
    )))
}

/// Opening hipFile is bookkeeping. Opening cuFile takes up to two seconds.
pub(crate) fn opens_quickly(device: &Device) -> bool {
    device.runtime().is_some_and(|runtime| runtime.vendor() == Vendor::Amd)
}

/// How many more bytes that could go direct [`Routing::Auto`] will stage before it opens the
/// driver. A short load is over before cuFile is ready, so that waits until the process has shown
/// that it moves a lot. It is 0 for hipFile, and once the driver is open.
pub fn staged_before_opening(device: &Device) -> u64 {
    const WORTH_THE_WAIT: u64 = 16 << 30;
    Library::of(device)
        .ok()
        .filter(|library| !(opens_quickly(device) || library.standalone || library.is_open()))
        .map_or(0, |library| {
            WORTH_THE_WAIT.saturating_sub(library.passed_over.load(Ordering::Relaxed))
        })
}

/// Whether a transfer of `bytes` should wait for the driver to open. It counts them.
pub(crate) fn is_worth_opening(device: &Device, bytes: u64) -> bool {
    Library::of(device).is_ok_and(|library| {
        library.passed_over.fetch_add(bytes, Ordering::Relaxed);
        staged_before_opening(device) == 0
    })
}
