//! Writes a safetensors file.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::path::Path;

use serde::{Serialize, Serializer};

use super::entries::{METADATA, byte_len};
use super::{Dtype, LARGEST_HEADER, Progress};
use crate::PAGE;
use crate::error::{Error, Result};
use crate::io::{Batch, OpenOptions, Report};
use crate::pool::{Lease, Span};

/// Tensors to be saved as one safetensors file, from any mix of devices.
///
/// The file appears whole or not at all. Its data starts on a page, as direct I/O needs, and so
/// does every tensor whose size is a multiple of 4 KiB.
#[derive(Default)]
#[must_use]
pub struct Save<'a> {
    tensors: Vec<Entry<'a>>,
    metadata: Option<BTreeMap<String, String>>,
    options: OpenOptions,
    progress: Progress<'a>,
}

struct Entry<'a> {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    data: &'a Span,
}

/// A value in the header's map.
#[derive(Serialize)]
#[serde(untagged)]
enum Record<'a> {
    Metadata(&'a BTreeMap<String, String>),
    Tensor { dtype: Dtype, shape: &'a [usize], data_offsets: [usize; 2] },
}

impl Entry<'_> {
    /// The format allows no gaps, so only the order can align tensors. Those of whole pages come
    /// first, and each starts on a page. The others follow from wide to narrow, so that readers
    /// which map the file find every element aligned. One more starts on a page: make it large.
    fn place(&self) -> impl Ord {
        let len = self.data.len();
        let ragged = !len.is_multiple_of(PAGE);
        (ragged.then_some(Reverse((self.dtype.bitsize(), len))), &self.name)
    }
}

impl<'a> Save<'a> {
    /// No tensors yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor whose bytes are `data`, in row-major order.
    pub fn tensor(
        mut self,
        name: impl Into<String>,
        dtype: Dtype,
        shape: &[usize],
        data: &'a Span,
    ) -> Self {
        self.tensors.push(Entry { name: name.into(), dtype, shape: shape.into(), data });
        self
    }

    /// Sets the file's free-form `__metadata__`.
    pub fn metadata(self, metadata: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { metadata: Some(metadata.into_iter().collect()), ..self }
    }

    /// Writes with a route or an engine of your choice.
    pub fn options(self, options: &OpenOptions) -> Self {
        Self { options: options.clone(), ..self }
    }

    /// As [`Load::progress`](super::Load::progress). A cancelled save leaves the old file.
    pub fn progress(self, progress: impl FnMut(u64, u64) -> ControlFlow<()> + Send + 'a) -> Self {
        Self { progress: Progress::new(progress), ..self }
    }

    /// Writes the file, and makes it durable.
    pub fn to(mut self, path: impl AsRef<Path>) -> Result<Report> {
        self.tensors.sort_by(|a, b| a.place().cmp(&b.place()));
        let header = Lease::from(self.header()?);
        let spans: Vec<&Span> = std::iter::once(&*header)
            .chain(self.tensors.iter().map(|tensor| tensor.data))
            .collect();
        let total = spans.iter().map(|span| span.len() as u64).sum();

        let mut file = self.options.create_atomic(path)?;
        let report = file.append_with(total, |file, mut offset| {
            let mut batch = Batch::new();
            for (buffer, span) in spans.iter().enumerate() {
                batch.push(file, offset..offset + span.len() as u64, buffer, 0);
                offset += span.len() as u64;
            }
            self.progress.follow(total, |show| batch.write_with(&spans, show))
        })?;
        file.commit().map(|()| report)
    }

    fn header(&self) -> Result<Vec<u8>> {
        let metadata = self.metadata.iter().map(|metadata| (METADATA, Record::Metadata(metadata)));
        let mut records: Vec<_> = metadata.collect();
        let mut names = HashSet::with_capacity(self.tensors.len());
        let mut end = 0;
        for Entry { name, dtype, shape, data } in &self.tensors {
            let refuse = |reason: &str| {
                Err(Error::Invalid(format!(
                    "cannot save tensor {name:?} ({dtype:?} {shape:?}): {reason}"
                )))
            };
            if byte_len(*dtype, shape) != Some(data.len()) {
                return refuse(&format!("that does not make {} bytes", data.len()));
            }
            if name == METADATA || !names.insert(name) {
                return refuse("its name is taken");
            }
            let data_offsets = [end, end + data.len()];
            records.push((name, Record::Tensor { dtype: *dtype, shape, data_offsets }));
            end += data.len();
        }
        // The length comes first, and is known last.
        let mut header = vec![0; 8];
        serde_json::Serializer::new(&mut header).collect_map(records).expect("keys are strings");
        let len = header.len().next_multiple_of(PAGE) - 8;
        if len as u64 > LARGEST_HEADER {
            return Err(Error::Invalid(format!(
                "a header of {len} bytes is above the format's limit of 100 MB"
            )));
        }
        header[..8].copy_from_slice(&(len as u64).to_le_bytes());
        header.resize(8 + len, b' ');
        Ok(header)
    }
}

impl std::fmt::Debug for Save<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Save({} tensors)", self.tensors.len())
    }
}
