//! A tensor in a file, and the file ranges of any slice of it.

use std::ops::Range;
use std::sync::Arc;

use ::safetensors::tensor::TensorInfo;

use super::Dtype;
use crate::error::{Error, Result};
use crate::io::{Batch, File, Strided};

/// A tensor in a file, or a slice of one. It holds no data, and keeps its file open.
#[derive(Debug, Clone)]
pub struct StoredTensor {
    file: File,
    pub(super) name: Arc<str>,
    dtype: Dtype,
    shape: Arc<[usize]>,
    /// Positions are counted in bits, since some dtypes are narrower than a byte.
    start: u128,
    /// Empty until it is sliced: most tensors never are, and there can be very many.
    strides: Vec<u128>,
}

/// The elements as runs of bits: each axis repeats all those before it, innermost first.
struct Runs {
    bits: u128,
    axes: Vec<(usize, u128)>,
}

impl StoredTensor {
    /// `data` is the offset of the file's data section.
    pub(super) fn new(file: &File, name: String, info: TensorInfo, data: u64) -> Self {
        let start = 8 * (u128::from(data) + info.data_offsets.0 as u128);
        Self {
            file: file.clone(),
            name: name.into(),
            dtype: info.dtype,
            shape: info.shape.into(),
            start,
            strides: Vec::new(),
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Its shape, in elements, also where several share a byte.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The bytes that it takes in memory.
    pub fn len(&self) -> usize {
        if self.is_empty() {
            0
        } else {
            self.shape.iter().product::<usize>() * self.dtype.bitsize() / 8
        }
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The file that it is in.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Where its first byte lies in that file. Only a tensor at a multiple of 4 KiB can take the
    /// direct route.
    pub fn offset(&self) -> u64 {
        (self.start / 8) as u64
    }

    /// The part whose index along `dim` lies in `range`. Slices can be sliced again.
    pub fn slice(&self, dim: usize, range: Range<usize>) -> Result<Self> {
        self.slice_by(dim, range, 1)
    }

    /// As [`slice`](Self::slice), taking every `step`th index.
    pub fn slice_by(&self, dim: usize, range: Range<usize>, step: usize) -> Result<Self> {
        if range.start > range.end || range.end > self.size(dim)? || step == 0 {
            return Err(self.refuse(format!(
                "has no indexes {range:?} in steps of {step} along dimension {dim}"
            )));
        }
        let mut part = self.clone();
        Arc::make_mut(&mut part.shape)[dim] = range.len().div_ceil(step);
        if part.is_empty() {
            return Ok(part);
        }
        if part.strides.is_empty() {
            part.strides = vec![self.dtype.bitsize() as u128; self.shape.len()];
            for inner in (1..self.shape.len()).rev() {
                part.strides[inner - 1] = part.strides[inner] * self.shape[inner] as u128;
            }
        }
        part.start += range.start as u128 * part.strides[dim];
        part.strides[dim] *= step.min(range.len()) as u128;
        let runs = part.runs();
        if runs
            .axes
            .iter()
            .map(|&(_, stride)| stride)
            .chain([part.start, runs.bits])
            .any(|bits| bits % 8 != 0)
        {
            return Err(self.refuse(format!(
                "cannot be cut at {range:?} along dimension {dim}, which would split a byte"
            )));
        }
        Ok(part)
    }

    /// The share of rank `rank` among `ranks`, along `dim`. If the size does not divide, the first
    /// ranks get one index more, as with `torch.tensor_split`.
    pub fn shard(&self, dim: usize, rank: usize, ranks: usize) -> Result<Self> {
        let size = self.size(dim)?;
        if rank >= ranks {
            return Err(self.refuse(format!("has no share for rank {rank} of {ranks}")));
        }
        let start = |rank: usize| rank * (size / ranks) + rank.min(size % ranks);
        self.slice(dim, start(rank)..start(rank + 1))
    }

    fn size(&self, dim: usize) -> Result<usize> {
        self.shape.get(dim).copied().ok_or_else(|| self.refuse(format!("has no dimension {dim}")))
    }

    pub(super) fn refuse(&self, reason: String) -> Error {
        Error::Invalid(format!(
            "tensor {:?} ({:?} {:?}) {reason}",
            self.name, self.dtype, self.shape
        ))
    }

    /// Joins neighbouring dimensions wherever they are evenly spaced together.
    fn runs(&self) -> Runs {
        if self.strides.is_empty() {
            return Runs { bits: 8 * self.len() as u128, axes: Vec::new() };
        }
        let mut runs = Runs { bits: self.dtype.bitsize() as u128, axes: Vec::new() };
        for (&count, &stride) in
            self.shape.iter().zip(&self.strides).rev().filter(|(count, _)| **count > 1)
        {
            match runs.axes.last_mut() {
                None if stride == runs.bits => runs.bits *= count as u128,
                Some((inner, spacing)) if stride == *inner as u128 * *spacing => *inner *= count,
                _ => runs.axes.push((count, stride)),
            }
        }
        runs
    }

    /// Adds the reads that put this tensor at the start of buffer number `buffer`.
    pub(super) fn add_to(&self, batch: &mut Batch, buffer: usize) {
        if self.is_empty() {
            return;
        }
        let Runs { bits, axes } = self.runs();
        let ((count, stride), outer) =
            axes.split_first().map_or(((1, 0), &[][..]), |(inner, outer)| (*inner, outer));
        let len = (bits / 8) as usize;
        for item in 0..outer.iter().map(|&(count, _)| count).product() {
            let advance = |(start, rest): (u128, usize), &(count, stride): &(usize, u128)| {
                (start + (rest % count) as u128 * stride, rest / count)
            };
            let (start, _) = outer.iter().fold((self.start, item), advance);
            let runs =
                Strided { offset: (start / 8) as u64, len, stride: (stride / 8) as u64, count };
            batch.push(&self.file, runs, buffer, item * len * count);
        }
    }
}
