//! The C functions. Addresses and handles arrive as `usize`, which C passes just like a pointer.

mod pointer;
mod runtime;
mod storage;

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::Arc;

pub(crate) use pointer::Pointer;

use crate::live::Object;
use crate::machine::{Driver, Machine};
use crate::runtime::error::Result;
use crate::slot::Slot;
use crate::{Call, HipFile, Vendor};

/// Defines C functions, and `find`, which gives their addresses in a slot.
///
/// An entry `names(parameters) -> Output = serve(arguments);` runs `serve(machine, arguments)`.
macro_rules! functions {
    ($($($name:ident)|+ ($($parameter:ident: $type:ty),*) -> $output:ty = $serve:ident $arguments:tt;)*) => {
        $(functions!(@exports [$($name)+] ($($parameter: $type),*) -> $output = $serve $arguments);)*

        pub(super) fn find(name: &str, slot: usize) -> Option<*mut std::ffi::c_void> {
            match name {
                $($(stringify!($name))|+ => {
                    Some(functions!(@shim slot ($($parameter: $type),*) -> $output = $serve $arguments))
                })*
                _ => None,
            }
        }
    };
    (@exports [$($name:ident)+] $parameters:tt -> $output:ty = $serve:ident $arguments:tt) => {
        $(functions!(@export $name $parameters -> $output = $serve $arguments);)+
    };
    (@export $name:ident $parameters:tt -> $output:ty = $serve:ident($($argument:expr),*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name $parameters -> $output {
            $serve(crate::slot::exported_machine(super::vendor_of(stringify!($name))), $($argument),*)
        }
    };
    (@shim $slot:ident ($($parameter:ident: $type:ty),*) -> $output:ty = $serve:ident($($argument:expr),*)) => {{
        // The body stays out of the generic function, so that it is compiled once and not once per slot.
        #[inline(never)]
        #[allow(clippy::too_many_arguments)]
        fn body(slot: usize, $($parameter: $type),*) -> $output {
            $serve(&crate::slot::machine_in(slot), $($argument),*)
        }
        unsafe extern "C" fn shim<const SLOT: usize>($($parameter: $type),*) -> $output {
            body(SLOT, $($parameter),*)
        }
        static SHIMS: [unsafe extern "C" fn($($type),*) -> $output; crate::slot::SLOTS] = functions!(@each shim
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
            32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63
        );
        SHIMS[$slot] as *mut std::ffi::c_void
    }};
    (@each $shim:ident $($slot:literal)*) => {
        [$($shim::<$slot>),*]
    };
}
use functions;

/// The body of a call. It is a trait object so that the code around it exists once.
type Body<'a> = &'a mut dyn FnMut(&mut Driver<'_>) -> Result;

/// What a function that can fail returns. Each library admits calls and reports errors in its own way.
trait Reply {
    fn serve(machine: &Arc<Machine>, call: Call, releases: Option<Object>, body: Body<'_>) -> Self;
}

fn call<R: Reply>(
    machine: &Arc<Machine>,
    call: Call,
    mut body: impl FnMut(&mut Driver<'_>) -> Result,
) -> R {
    R::serve(machine, call, None, &mut body)
}

/// For a function that releases `object`, which is no leak if the call is made to fail.
fn release<R: Reply>(
    machine: &Arc<Machine>,
    call: Call,
    object: Object,
    mut body: impl FnMut(&mut Driver<'_>) -> Result,
) -> R {
    R::serve(machine, call, Some(object), &mut body)
}

/// For a function whose result is a value, so that it cannot fail.
fn answer<T>(machine: &Arc<Machine>, call: Call, body: impl FnOnce(&mut Driver<'_>) -> T) -> T {
    let mut driver = machine.lock();
    _ = driver.admit(call, 0, None);
    body(&mut driver)
}

/// By exporting this, a storage library says that it needs no kernel module and no particular file system.
#[unsafe(no_mangle)]
extern "C" fn gpu_lease_standalone() {}

fn vendor_of(name: &str) -> Vendor {
    if name.starts_with("hip") { Vendor::Amd } else { Vendor::Nvidia }
}

/// What `dlsym` would find in the libraries of the machine in `slot`.
pub(crate) fn symbol(slot: &Slot, name: &CStr) -> Option<NonNull<c_void>> {
    let (config, name) = (&slot.machine.config, name.to_str().ok()?);
    let too_new = config.is_hipfile(HipFile::V0_4) && name.starts_with("hipFileGetStats");
    NonNull::new(match name {
        "gpu_lease_standalone" if config.storage => gpu_lease_standalone as *mut c_void,
        _ if vendor_of(name) != config.vendor || too_new => return None,
        _ => runtime::find(name, slot.index)
            .or_else(|| storage::find(name, slot.index).filter(|_| config.storage))?,
    })
}
