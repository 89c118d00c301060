//! What `fork` and `exit` do to the state of this process.

use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

static FORKS: AtomicU32 = AtomicU32::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);
static VENDOR_CALLS: AtomicUsize = AtomicUsize::new(0);

/// The process that made an object, so that a forked child can tell what it inherited.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Origin(u32);

impl Origin {
    pub(crate) fn here() -> Self {
        static WATCHING: AtomicBool = AtomicBool::new(false);
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
            VENDOR_CALLS.store(0, Ordering::Relaxed);
        }
        // Not a `Once`, which a child could inherit half run. Two handlers do no harm.
        if !WATCHING.load(Ordering::Acquire) {
            // SAFETY: the handler only touches atomics, which is safe in a forked child.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
            WATCHING.store(true, Ordering::Release);
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub(crate) fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn check(self) -> Result<()> {
        if self.is_inherited() { Err(Error::Forked) } else { Ok(()) }
    }
}

/// A lazily made global that each forked child makes anew. Values are never dropped.
pub(crate) struct PerProcess<T>(AtomicPtr<(Origin, T)>);

impl<T: Send + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub(crate) fn get(&self, make: impl Fn() -> T) -> &T {
        loop {
            let seen = self.0.load(Ordering::Acquire);
            // SAFETY: a stored pointer comes from a box that is never freed.
            if let Some((origin, value)) = unsafe { seen.as_ref() }
                && !origin.is_inherited()
            {
                return value;
            }
            let fresh = Box::into_raw(Box::new((Origin::here(), make())));
            if self.0.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: the box lost the race, so nobody else has seen it.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

/// Leave to call a vendor library. None is given once the process exits.
pub(crate) struct VendorCall(());

impl VendorCall {
    pub(crate) fn begin() -> Result<Self> {
        // SeqCst on both sides: either this call sees the flag, or the exit handler sees the call.
        VENDOR_CALLS.fetch_add(1, Ordering::SeqCst);
        let call = Self(());
        if EXITING.load(Ordering::SeqCst) { Err(Error::Exiting) } else { Ok(call) }
    }

    /// Stops background threads from calling into a library while its destructors run. Exit
    /// handlers run last first, so this must follow the library's own start-up.
    pub(crate) fn end_at_exit() {
        extern "C" fn at_exit() {
            EXITING.store(true, Ordering::SeqCst);
            // Bounded, as a call may be waiting for a stream that never finishes.
            let deadline = Instant::now() + Duration::from_secs(2);
            while VENDOR_CALLS.load(Ordering::SeqCst) > 0 && Instant::now() < deadline {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
        // SAFETY: the handler is a plain function that neither unwinds nor exits.
        unsafe { libc::atexit(at_exit) };
    }
}

impl Drop for VendorCall {
    fn drop(&mut self) {
        VENDOR_CALLS.fetch_sub(1, Ordering::SeqCst);
    }
}
