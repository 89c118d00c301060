//! A minimal caller of both vendors' functions.

use std::ffi::{CString, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::{mem, ptr};

use gpu_lease_sim::{Builder, Rule, Sim, Vendor};
use hipfile_sys::{Api, Descriptor, FileHandle};

pub const VENDORS: [Vendor; 2] = [Vendor::Amd, Vendor::Nvidia];

/// Calls the HIP or the CUDA function, and returns its code. Integers narrower than `usize` need their suffix.
macro_rules! call {
    ($client:expr, $hip:ident | $cuda:ident($($argument:expr),*)) => {{
        let function = $client.function(stringify!($hip), stringify!($cuda));
        $crate::client::Arguments::pass_to(($($argument,)*), function)
    }};
}
pub(crate) use call;

pub trait Arguments {
    fn pass_to(self, function: *mut c_void) -> i32;
}

macro_rules! arguments {
    ($(($($type:ident $index:tt),*))*) => {$(
        impl<$($type),*> Arguments for ($($type,)*) {
            fn pass_to(self, function: *mut c_void) -> i32 {
                // SAFETY: each test passes what the function's signature asks for.
                unsafe {
                    let function: unsafe extern "C" fn($($type),*) -> i32 = mem::transmute(function);
                    function($(self.$index),*)
                }
            }
        }
    )*};
}
arguments!(() (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

/// The null stream.
pub const NULL: *mut c_void = ptr::null_mut();

/// A machine with GPU 0 current.
pub struct Client(pub Sim);

impl std::ops::Deref for Client {
    type Target = Sim;

    fn deref(&self) -> &Sim {
        &self.0
    }
}

impl Client {
    pub fn new(builder: Builder) -> Self {
        let sim = builder.build();
        sim.set_current_device(0);
        Self(sim)
    }

    pub fn each() -> impl Iterator<Item = Self> {
        VENDORS.into_iter().map(|vendor| Self::new(Sim::builder(vendor)))
    }

    pub fn is_amd(&self) -> bool {
        self.vendor() == Vendor::Amd
    }

    pub fn function(&self, hip: &str, cuda: &str) -> *mut c_void {
        self.symbols()(&CString::new(if self.is_amd() { hip } else { cuda }).unwrap())
            .unwrap()
            .as_ptr()
    }

    pub fn api(&self) -> Api {
        // SAFETY: the simulator implements these functions, and outlives the table in every test.
        unsafe { Api::load(self.vendor(), &self.symbols()) }.unwrap()
    }

    #[track_caller]
    pub fn assert_broke(&self, rule: Rule) {
        assert_eq!(
            self.take_violations().iter().map(|violation| violation.rule).collect::<Vec<_>>(),
            [rule]
        );
    }

    pub fn malloc(&self, len: usize) -> Result<*mut c_void, i32> {
        let mut memory = NULL;
        match call!(self, hipMalloc | cuMemAlloc_v2(&raw mut memory, len)) {
            0 => Ok(memory),
            code => Err(code),
        }
    }

    pub fn release(&self, memory: *mut c_void) -> i32 {
        call!(self, hipFree | cuMemFree_v2(memory))
    }

    pub fn upload(&self, to: *mut c_void, from: &[u8], stream: *mut c_void) -> i32 {
        call!(
            self,
            hipMemcpyHtoDAsync | cuMemcpyHtoDAsync_v2(to, from.as_ptr(), from.len(), stream)
        )
    }

    pub fn pin(&self, bytes: &[u8]) -> i32 {
        call!(self, hipHostRegister | cuMemHostRegister_v2(bytes.as_ptr(), bytes.len(), 1u32))
    }

    pub fn unpin(&self, bytes: &[u8]) -> i32 {
        call!(self, hipHostUnregister | cuMemHostUnregister(bytes.as_ptr()))
    }

    pub fn event(&self) -> *mut c_void {
        let mut event = NULL;
        assert_eq!(call!(self, hipEventCreateWithFlags | cuEventCreate(&raw mut event, 2u32)), 0);
        event
    }

    pub fn record(&self, event: *mut c_void, stream: *mut c_void) -> i32 {
        call!(self, hipEventRecord | cuEventRecord(event, stream))
    }

    pub fn query(&self, event: *mut c_void) -> i32 {
        call!(self, hipEventQuery | cuEventQuery(event))
    }

    pub fn destroy_event(&self, event: *mut c_void) -> i32 {
        call!(self, hipEventDestroy | cuEventDestroy_v2(event))
    }
}

pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|offset| (offset % 251) as u8).collect()
}

/// A registered file of 10,000 bytes and a registered buffer of 8 KiB, in an allocation of twice that.
pub struct Io {
    pub api: Api,
    pub file: File,
    pub handle: FileHandle,
    pub base: *mut c_void,
}

// SAFETY: the pointers are only handles, and the functions are thread-safe.
unsafe impl Sync for Io {}

impl Io {
    pub fn new(client: &Client) -> Self {
        let (api, mut file, mut handle) = (client.api(), tempfile::tempfile().unwrap(), NULL);
        file.write_all(&pattern(10_000)).unwrap();
        let base = client.allocate(0, 16_384);
        // SAFETY: the file and the memory are live.
        unsafe {
            (api.handle_register)(&mut handle, &mut Descriptor::from_fd(file.as_raw_fd()))
                .result()
                .unwrap();
            (api.buf_register)(base, 8192, 0).result().unwrap();
        }
        Self { api, file, handle, base }
    }

    /// The result, and errno if that is -1.
    pub fn read(&self, size: usize, file_offset: i64, buffer_offset: i64) -> (isize, i32) {
        // SAFETY: the simulator checks device ranges.
        let result =
            unsafe { (self.api.read)(self.handle, self.base, size, file_offset, buffer_offset) };
        (
            result,
            if result == -1 { std::io::Error::last_os_error().raw_os_error().unwrap() } else { 0 },
        )
    }

    pub fn deregister_buffer(&self) -> i32 {
        // SAFETY: the base is only a key.
        unsafe { (self.api.buf_deregister)(self.base) }.err
    }

    pub fn deregister_file(&self) {
        // SAFETY: the simulator checks handles.
        unsafe { (self.api.handle_deregister)(self.handle) }
    }
}

impl Drop for Io {
    fn drop(&mut self) {
        // SAFETY: no I/O is in flight. Closing to zero drops both registrations.
        unsafe { (self.api.driver_close)() }.result().unwrap();
    }
}
