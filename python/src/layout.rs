//! Element types and shapes, as each protocol spells them.

use std::ffi::CStr;

use dlpark::ffi::{DLDataType, DLDataTypeCode as Code};
use gpu_lease::safetensors::{Dtype, StoredTensor};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::error::SafetensorError;

pub struct Element {
    /// As in torch, and in NumPy where that has the type.
    pub name: &'static str,
    pub stored: Option<Dtype>,
    pub dlpack: DLDataType,
    /// The buffer protocol's format, and the array interface's type string.
    pub codes: Option<(&'static CStr, &'static str)>,
}

const fn plain(name: &'static str, stored: Dtype, code: Code, bits: u8) -> Element {
    Element { name, stored: Some(stored), dlpack: DLDataType::scalar(code, bits), codes: None }
}

impl Element {
    const fn coded(self, format: &'static CStr, typestr: &'static str) -> Self {
        Self { codes: Some((format, typestr)), ..self }
    }

    pub fn size(&self) -> usize {
        self.dlpack.element_size()
    }

    /// Takes a name, or a dtype of torch, NumPy or CuPy.
    pub fn of(dtype: &Bound<'_, PyAny>) -> PyResult<&'static Self> {
        let text = dtype.getattr_opt("__name__")?.as_ref().unwrap_or(dtype).str()?;
        let name = text.to_str()?.trim_start_matches("torch.");
        Self::named(name).ok_or_else(|| {
            let known: Vec<_> = ELEMENTS.iter().map(|element| element.name).collect();
            PyTypeError::new_err(format!("unknown dtype {name:?}: use {}", known.join(", ")))
        })
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        ELEMENTS.iter().find(|element| element.name == name)
    }
}

static ELEMENTS: [Element; 21] = [
    plain("uint8", Dtype::U8, Code::UINT, 8).coded(c"B", "|u1"),
    plain("float32", Dtype::F32, Code::FLOAT, 32).coded(c"f", "<f4"),
    plain("bfloat16", Dtype::BF16, Code::BFLOAT, 16),
    plain("float16", Dtype::F16, Code::FLOAT, 16).coded(c"e", "<f2"),
    plain("float64", Dtype::F64, Code::FLOAT, 64).coded(c"d", "<f8"),
    plain("bool", Dtype::BOOL, Code::BOOL, 8).coded(c"?", "|b1"),
    plain("int8", Dtype::I8, Code::INT, 8).coded(c"b", "|i1"),
    plain("int16", Dtype::I16, Code::INT, 16).coded(c"h", "<i2"),
    plain("int32", Dtype::I32, Code::INT, 32).coded(c"i", "<i4"),
    plain("int64", Dtype::I64, Code::INT, 64).coded(c"q", "<i8"),
    plain("uint16", Dtype::U16, Code::UINT, 16).coded(c"H", "<u2"),
    plain("uint32", Dtype::U32, Code::UINT, 32).coded(c"I", "<u4"),
    plain("uint64", Dtype::U64, Code::UINT, 64).coded(c"Q", "<u8"),
    plain("complex64", Dtype::C64, Code::COMPLEX, 64).coded(c"Zf", "<c8"),
    Element {
        name: "complex128",
        stored: None,
        dlpack: DLDataType::scalar(Code::COMPLEX, 128),
        codes: Some((c"Zd", "<c16")),
    },
    plain("float8_e4m3fn", Dtype::F8_E4M3, Code::FLOAT8_E4M3FN, 8),
    plain("float8_e4m3fnuz", Dtype::F8_E4M3FNUZ, Code::FLOAT8_E4M3FNUZ, 8),
    plain("float8_e5m2", Dtype::F8_E5M2, Code::FLOAT8_E5M2, 8),
    plain("float8_e5m2fnuz", Dtype::F8_E5M2FNUZ, Code::FLOAT8_E5M2FNUZ, 8),
    plain("float8_e8m0fnu", Dtype::F8_E8M0, Code::FLOAT8_E8M0FNU, 8),
    // A file counts fp4 values, and torch counts pairs of them.
    Element {
        name: "float4_e2m1fn_x2",
        stored: Some(Dtype::F4),
        dlpack: DLDataType::new(Code::FLOAT4_E2M1FN, 4, 2),
        codes: None,
    },
];

/// How bytes make up a row-major array.
#[derive(Clone)]
pub struct Layout {
    pub element: &'static Element,
    pub shape: Vec<usize>,
}

impl Layout {
    pub fn bytes(len: usize) -> Self {
        Self { element: &ELEMENTS[0], shape: vec![len] }
    }

    /// The layout that covers `len` bytes. One dimension may be -1.
    pub fn covering(len: usize, element: &'static Element, wanted: &[isize]) -> PyResult<Self> {
        // Zeros are left out of the product, so that strides cannot overflow either.
        let known = wanted.iter().filter(|&&size| size > 0);
        let known = known.into_iter().try_fold(element.size() as isize, |a, &b| a.checked_mul(b));
        let inferred = wanted.iter().filter(|&&size| size == -1).count();
        let size = |&size: &isize| {
            if size == -1 { Some(len / known? as usize) } else { size.try_into().ok() }
        };
        let shape: Option<Vec<usize>> = wanted.iter().map(size).collect();
        match shape.filter(|_| known.is_some() && inferred <= 1) {
            Some(shape) if shape.iter().product::<usize>() * element.size() == len => {
                Ok(Self { element, shape })
            }
            _ => Err(PyValueError::new_err(format!(
                "{len} bytes do not make an array of {} with the shape {wanted:?}",
                element.name
            ))),
        }
    }

    /// How a tensor of a file looks in memory.
    pub fn of(tensor: &StoredTensor) -> PyResult<Self> {
        let refuse = |reason| {
            let (name, dtype, shape) = (tensor.name(), tensor.dtype(), tensor.shape());
            SafetensorError::new_err(format!("tensor {name:?} ({dtype:?} {shape:?}) {reason}"))
        };
        let element = ELEMENTS.iter().find(|element| element.stored == Some(tensor.dtype()));
        let element = element.ok_or_else(|| refuse("has a dtype that no array library has"))?;
        let (mut shape, lanes) = (tensor.shape().to_vec(), usize::from(element.dlpack.lanes));
        match shape.last_mut() {
            Some(last) if last.is_multiple_of(lanes) => *last /= lanes,
            None if lanes == 1 => {}
            _ => return Err(refuse("has rows that are not whole bytes")),
        }
        // Only an empty tensor can fail this, since the others fit in their file.
        let mut sizes = shape.iter().map(|&size| isize::try_from(size.max(1)).ok());
        let bytes =
            sizes.try_fold(element.size() as isize, |product, size| product.checked_mul(size?));
        bytes.map(|_| Self { element, shape }).ok_or_else(|| refuse("has an impossible shape"))
    }

    /// The shape as a file counts it.
    pub fn stored_shape(mut self) -> Vec<usize> {
        if let Some(last) = self.shape.last_mut() {
            *last = last.saturating_mul(self.element.dlpack.lanes.into());
        }
        self.shape
    }

    /// In bytes.
    pub fn strides(&self) -> Vec<usize> {
        let stride = |dim| self.shape[dim + 1..].iter().product::<usize>() * self.element.size();
        (0..self.shape.len()).map(stride).collect()
    }
}
