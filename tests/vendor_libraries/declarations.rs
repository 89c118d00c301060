//! What this project declares of the vendors' C interfaces, in Rust's own spelling.

use std::any::type_name_of_val;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::CStr;
use std::num::NonZero;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use gpu_lease::device::{Runtime, Vendor};
use hipfile_sys::Api;

/// The runtimes' tables are private, so they are read from their source.
const RUNTIME_SOURCE: &str = concat!(
    include_str!("../../src/device/api.rs"),
    include_str!("../../src/device/cuda.rs"),
    include_str!("../../src/device/hip.rs"),
);

pub struct Function {
    pub name: String,
    pub parameters: Vec<String>,
    pub output: String,
}

impl Function {
    /// From text that holds `(parameters)`, and perhaps `-> output` after that.
    fn new(name: &str, signature: &str, usual_output: &str) -> Self {
        let (parameters, rest) = signature.split_once('(').unwrap().1.split_once(')').unwrap();
        let output = rest
            .strip_prefix(" -> ")
            .map_or(usual_output, |output| output.split('>').next().unwrap());
        let parameters = parameters.split_terminator(", ").map(String::from).collect();
        Self { name: name.into(), parameters, output: output.into() }
    }
}

pub fn runtime_functions(vendor: Vendor) -> Vec<Function> {
    let prefix = if vendor == Vendor::Amd { "hip" } else { "cu" };
    let entries = RUNTIME_SOURCE
        .split("functions! {")
        .skip(1)
        .flat_map(|table| table.split_once(" {").unwrap().1.split_once('}').unwrap().0.split(';'));
    let mut functions: Vec<_> = entries
        .filter_map(|entry| {
            let name = entry.split('"').skip(1).step_by(2).find(|name| name.starts_with(prefix))?;
            Some(Function::new(name, entry, "i32"))
        })
        .collect();
    if vendor == Vendor::Amd {
        let (_, field) = RUNTIME_SOURCE.split_once("error_name: Function<").unwrap();
        functions.push(Function::new("hipGetErrorName", field, "()"));
    }
    functions
}

/// The value of one of the runtimes' constants, as written.
pub fn runtime_constant(name: &str) -> &'static str {
    let (_, rest) = RUNTIME_SOURCE.split_once(&format!("const {name}: ")).unwrap();
    rest.split_once(" = ").unwrap().1.split_once(';').unwrap().0
}

/// Each public field of the table, with the symbol that it is filled from.
pub fn cufile_functions() -> Vec<Function> {
    let names = RefCell::new(Vec::new());
    let number = |name: &CStr| {
        names.borrow_mut().push(name.to_str().unwrap().to_owned());
        NonZero::new(names.borrow().len()).map(NonNull::without_provenance)
    };
    // SAFETY: nothing in the table is called.
    let api = unsafe { Api::load(Vendor::Nvidia, &number) }.unwrap();
    macro_rules! describe {
        ($($field:ident)*) => {
            vec![$({
                // SAFETY: an optional function pointer is an address too.
                let number: usize = unsafe { std::mem::transmute_copy(&api.$field) };
                Function::new(&names.borrow()[number - 1], type_name_of_val(&api.$field), "()")
            }),*]
        };
    }
    describe! {
        driver_open driver_close use_count handle_register handle_deregister buf_register
        buf_deregister read write read_async write_async stream_register stream_deregister
        batch_io_set_up batch_io_submit batch_io_get_status batch_io_cancel batch_io_destroy
        driver_set_poll_mode driver_set_max_direct_io_size driver_set_max_cache_size
        driver_set_max_pinned_mem_size get_parameter_size_t get_parameter_bool get_parameter_string
        set_parameter_size_t set_parameter_bool set_parameter_string get_stats_l1 get_stats_l2
        get_stats_l3
    }
}

#[test]
fn reading_the_source_finds_every_function_that_is_looked_up() {
    for vendor in [Vendor::Amd, Vendor::Nvidia] {
        let declared: BTreeSet<_> =
            runtime_functions(vendor).into_iter().map(|function| function.name).collect();
        let asked = Arc::new(Mutex::new(BTreeSet::new()));
        let seen = asked.clone();
        let look_up = move |name: &CStr| {
            seen.lock().unwrap().insert(name.to_str().unwrap().to_owned());
            let function = match name.to_bytes() {
                b"hipGetErrorName" => no_hip_name as *mut _,
                b"cuGetErrorName" => no_cuda_name as *mut _,
                _ => no_device as *mut _,
            };
            NonNull::new(function)
        };
        // SAFETY: a runtime whose first call finds no device is asked only for that code's name.
        unsafe { Runtime::from_symbols(vendor, look_up) }.unwrap_err();
        assert_eq!(*asked.lock().unwrap(), declared);
    }

    extern "C" fn no_device(_: u32) -> i32 {
        100
    }
    extern "C" fn no_hip_name(_: i32) -> *const u8 {
        std::ptr::null()
    }
    extern "C" fn no_cuda_name(_: i32, _: *mut *const u8) -> i32 {
        1
    }
}
