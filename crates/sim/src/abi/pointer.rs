//! Pointer arguments.

use std::ffi::{CStr, c_char};
use std::slice;

use crate::runtime::error::{self, Result, ensure};

/// A pointer argument of a C function.
///
/// Only a C caller can make one. It thereby promises that the pointer is null, or valid for what that function does
/// with it and for as long, which is why these methods are safe.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Pointer<T>(*mut T);

// SAFETY: the functions that keep a pointer are documented to use it from another thread.
unsafe impl<T: Send> Send for Pointer<T> {}

impl<T: Copy> Pointer<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn get(&self) -> Result<T> {
        self.slice(1).map(|values| values[0])
    }

    pub fn set(&self, value: T) -> Result {
        self.set_all(&[value])
    }

    /// Stores what `make` returns, but does not run it if there is nowhere to put the result.
    pub fn set_with(&self, make: impl FnOnce() -> Result<T>) -> Result {
        ensure(!self.is_null(), error::INVALID_VALUE)?;
        self.set(make()?)
    }

    /// For an output that the caller may leave out.
    pub fn set_if_wanted(&self, value: T) -> Result {
        self.set(value).or(Ok(()))
    }

    pub fn slice(&self, len: usize) -> Result<&[T]> {
        ensure(!self.is_null(), error::INVALID_VALUE)?;
        // SAFETY: it is not null, so the C caller has promised `len` values to read.
        Ok(unsafe { slice::from_raw_parts(self.0, len) })
    }

    pub fn set_all(&self, values: &[T]) -> Result {
        ensure(!self.is_null(), error::INVALID_VALUE)?;
        // SAFETY: it is not null, so the C caller has promised room for the output.
        unsafe { self.0.copy_from(values.as_ptr(), values.len()) };
        Ok(())
    }
}

impl Pointer<u8> {
    pub fn text(&self) -> Result<String> {
        ensure(!self.is_null(), error::INVALID_VALUE)?;
        // SAFETY: it is not null, so the C caller has promised a terminated string.
        Ok(unsafe { CStr::from_ptr(self.0.cast::<c_char>()) }.to_string_lossy().into_owned())
    }

    /// Writes a C string, cut to fit `capacity` bytes.
    pub fn set_text(&self, capacity: i32, text: &str) -> Result {
        ensure(capacity > 0, error::INVALID_VALUE)?;
        self.set_all(&text.bytes().take(capacity as usize - 1).chain([0]).collect::<Vec<_>>())
    }
}
