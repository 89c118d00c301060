//! A loaded HIP runtime or CUDA driver.

use std::ffi::{CStr, c_void};
use std::fmt;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock, Weak};

use once_cell::race::OnceBox;
use parking_lot::Mutex;

use super::api::{self, Api, Dialect, Status, invoke};
use super::gpu::Gpu;
use super::library::{Search, Symbols};
use super::{Device, Vendor, cuda, hip};
use crate::error::{Error, Result};
use crate::process::{Origin, VendorCall};

/// One vendor's GPU runtime, with at least one GPU.
///
/// [`Device::auto`], [`Device::hip`] and [`Device::cuda`] load it for you. Use this type to list
/// GPUs, or to run on functions of your own, such as those of `gpu-lease-sim`.
#[derive(Clone)]
pub struct Runtime(pub(super) Arc<Loaded>);

pub(super) struct Loaded {
    pub vendor: Vendor,
    pub origin: Origin,
    pub api: Api,
    pub dialect: Box<dyn Dialect>,
    /// See [`Dialect::captures_hide_events`].
    pub captures_hide_events: bool,
    version: (i32, i32),
    gpus: Mutex<Vec<Weak<Gpu>>>,
    symbols: Symbols,
    /// Whether `symbols` is the user's, and so gives the storage functions too.
    custom: bool,
    /// The state of the storage driver, which `register` keeps for as long as the runtime lives.
    storage: OnceLock<Box<dyn std::any::Any + Send + Sync>>,
}

/// Where a vendor's runtime and storage libraries may be.
fn searches(vendor: Vendor) -> [Search; 2] {
    match vendor {
        Vendor::Amd => [hip::RUNTIME, hip::STORAGE],
        Vendor::Nvidia => [cuda::RUNTIME, cuda::STORAGE],
    }
}

/// What a device of this vendor is called, before its number.
pub(super) fn prefix(vendor: Vendor) -> &'static str {
    match vendor {
        Vendor::Amd => "hip",
        Vendor::Nvidia => "cuda",
    }
}

impl Runtime {
    /// Loads and starts the vendor's runtime, once per process.
    pub fn load(vendor: Vendor) -> Result<Self> {
        static LOADED: [OnceBox<Runtime>; 2] = [OnceBox::new(), OnceBox::new()];
        let runtime = LOADED[vendor as usize].get_or_try_init(|| {
            let [runtime, storage] = searches(vendor);
            storage.named()?;
            let symbols = match (vendor, runtime.named()?) {
                (_, Some(symbols)) => symbols,
                #[cfg(feature = "hip-link")]
                (Vendor::Amd, None) => super::linked::symbols(),
                (_, None) => runtime.load()?,
            };
            // SAFETY: this is the vendor's library, or one that the user put in its place.
            unsafe { Self::start(vendor, symbols, false) }.map(Box::new)
        })?;
        runtime.0.origin.check()?;
        Ok(runtime.clone())
    }

    /// Starts a runtime whose functions, hipFile's or cuFile's included, come from `symbols`.
    ///
    /// # Safety
    /// Each address must be a function with the signature and behaviour that the vendor gives to
    /// that name, and must stay callable for as long as `symbols` lives.
    pub unsafe fn from_symbols(
        vendor: Vendor,
        symbols: impl Fn(&CStr) -> Option<NonNull<c_void>> + Send + Sync + 'static,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::start(vendor, Arc::new(symbols), true) }
    }

    unsafe fn start(vendor: Vendor, symbols: Symbols, custom: bool) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (api, dialect) = unsafe { api::load(vendor, &symbols) }?;
        let (origin, gpus, storage) = (Origin::here(), Mutex::default(), OnceLock::new());
        let mut loaded = Loaded {
            vendor,
            origin,
            api,
            dialect,
            captures_hide_events: false,
            version: (0, 0),
            gpus,
            symbols,
            custom,
            storage,
        };
        let _call = VendorCall::begin()?;
        let (mut count, mut version) = (0, 0);
        // SAFETY: plain values and valid out pointers.
        let started = unsafe {
            invoke!(loaded.api.init, 0)
                .ok()
                .and_then(|()| invoke!(loaded.api.device_count, &mut count).ok())
                .and_then(|()| invoke!(loaded.api.version, &mut version).ok())
        };
        let absent = |reason| Error::NoDevice { device: format!("for {}", prefix(vendor)), reason };
        match started {
            Err(status) if api::NO_GPU.contains(&status.code) => {
                Err(absent(loaded.error(status).to_string()))
            }
            Err(status) => Err(loaded.error(status)),
            Ok(()) if count <= 0 => Err(absent("the runtime found no devices".into())),
            Ok(()) => {
                VendorCall::end_at_exit();
                loaded.version = loaded.dialect.split_version(version);
                loaded.captures_hide_events = loaded.dialect.captures_hide_events(loaded.version);
                loaded.gpus.get_mut().resize(count as usize, Weak::new());
                Ok(Self(Arc::new(loaded)))
            }
        }
    }

    /// The vendors in the order that [`Device::auto`] tries them.
    pub(super) fn by_preference() -> Result<[Vendor; 2]> {
        let rank = |vendor| -> Result<u8> {
            let [runtime, storage] = searches(vendor);
            storage.named()?;
            Ok(if runtime.named()?.is_some() { 2 } else { runtime.loaded().is_some().into() })
        };
        let (amd, nvidia) = (Vendor::Amd, Vendor::Nvidia);
        Ok(if rank(nvidia)? > rank(amd)? { [nvidia, amd] } else { [amd, nvidia] })
    }

    /// Whose runtime this is.
    pub fn vendor(&self) -> Vendor {
        self.0.vendor
    }

    /// The major and minor version of HIP, or of the CUDA that the driver supports.
    pub fn version(&self) -> Result<(i32, i32)> {
        self.0.origin.check().map(|()| self.0.version)
    }

    /// How many GPUs there are.
    pub fn device_count(&self) -> Result<usize> {
        self.0.origin.check()?;
        Ok(self.0.gpus.lock().len())
    }

    /// The GPU with this number. No other GPU is touched.
    pub fn device(&self, ordinal: usize) -> Result<Device> {
        self.0.origin.check()?;
        let mut gpus = self.0.gpus.lock();
        let count = gpus.len();
        let known = gpus.get_mut(ordinal).ok_or_else(|| Error::NoDevice {
            device: format!("{}:{ordinal}", prefix(self.vendor())),
            reason: format!("the runtime has {count}, numbered from 0"),
        })?;
        let gpu = known.upgrade().map_or_else(|| Gpu::open(self, ordinal).map(Arc::new), Ok)?;
        *known = Arc::downgrade(&gpu);
        Ok(Device(Some(gpu)))
    }

    /// Loads hipFile or cuFile, without opening its driver.
    pub(crate) fn storage_symbols(&self) -> Result<Symbols> {
        let [_, search] = searches(self.vendor());
        let symbols = &self.0.symbols;
        if self.0.custom {
            let any =
                [c"hipFileRead", c"cuFileRead"].into_iter().any(|name| symbols(name).is_some());
            return if any { Ok(symbols.clone()) } else { Err(search.missing()) };
        }
        match self.vendor() {
            Vendor::Amd => hip::load_storage(symbols, self.0.version.0),
            Vendor::Nvidia => search.load(),
        }
    }

    /// The one value that the floor above keeps with this runtime.
    pub(crate) fn storage_state<T: Send + Sync + 'static>(
        &self,
        make: impl FnOnce() -> T,
    ) -> Result<&T> {
        self.0.origin.check()?;
        let state = self.0.storage.get_or_init(|| Box::new(make()));
        Ok(state.downcast_ref().expect("the storage state has one type"))
    }
}

impl Loaded {
    pub fn begin(&self) -> Result<VendorCall> {
        self.origin.check()?;
        VendorCall::begin()
    }

    pub fn check(&self, status: Status) -> Result<()> {
        status.ok().map_err(|status| self.error(status))
    }

    pub fn error(&self, status: Status) -> Error {
        Error::Driver {
            call: status.call.to_string_lossy().into(),
            code: status.code,
            name: self.name(status.code),
        }
    }

    pub fn name(&self, code: i32) -> Box<str> {
        match self.dialect.error_name(code) {
            name if name.is_null() => "an unknown error".into(),
            // SAFETY: the runtime gives static C strings.
            name => unsafe { CStr::from_ptr(name) }.to_string_lossy().into(),
        }
    }
}

impl PartialEq for Runtime {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(&self.vendor()).finish()
    }
}
