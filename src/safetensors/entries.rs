//! Parses and checks a header's JSON.
//!
//! The reference crate's `Metadata` buffers the whole header before it looks at it, which for a
//! model of small tensors takes longer than reading their bytes. So a sound header of the usual
//! form is parsed here in one pass, and the reference decides on any other.

use std::collections::{HashMap, HashSet};
use std::fmt;

use ::safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, Visitor};

use super::Dtype;

pub(super) const METADATA: &str = "__metadata__";

pub(super) struct Entries {
    /// In the order of their bytes, which have no gap.
    pub tensors: Vec<(String, TensorInfo)>,
    pub metadata: Option<HashMap<String, String>>,
}

/// The bytes that such a tensor takes, unless that overflows or is not a whole number.
pub(super) fn byte_len(dtype: Dtype, shape: &[usize]) -> Option<usize> {
    let bits = shape
        .iter()
        .try_fold(1, |count: usize, &len| count.checked_mul(len))?
        .checked_mul(dtype.bitsize())?;
    bits.is_multiple_of(8).then_some(bits / 8)
}

pub(super) fn parse(json: &[u8]) -> serde_json::Result<Entries> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    if let Ok(entries) = parser.deserialize_map(UsualHeader)
        && parser.end().is_ok()
        && entries.are_sound()
    {
        return Ok(entries);
    }
    let header: Metadata = serde_json::from_slice(json)?;
    let tensors = header.tensors().into_iter().map(|(name, info)| (name, info.clone()));
    Ok(Entries::new(tensors, header.metadata().clone()))
}

impl Entries {
    fn new(
        tensors: impl IntoIterator<Item = (String, TensorInfo)>,
        metadata: Option<HashMap<String, String>>,
    ) -> Self {
        let mut tensors: Vec<_> = tensors.into_iter().collect();
        tensors.sort_unstable_by(|(a, first), (b, second)| {
            (first.data_offsets, a).cmp(&(second.data_offsets, b))
        });
        Self { tensors, metadata }
    }

    fn are_sound(&self) -> bool {
        let mut names = HashSet::with_capacity(self.tensors.len());
        let follow = |start: usize, (_, info): &(String, TensorInfo)| {
            let end = start.checked_add(byte_len(info.dtype, &info.shape)?)?;
            (info.data_offsets == (start, end)).then_some(end)
        };
        self.tensors.iter().try_fold(0, follow).is_some()
            && self.tensors.iter().all(|(name, _)| names.insert(name))
    }
}

struct UsualHeader;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UsualEntry {
    dtype: Dtype,
    shape: Vec<usize>,
    data_offsets: (usize, usize),
}

impl<'de> Visitor<'de> for UsualHeader {
    type Value = Entries;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Entries, A::Error> {
        let (mut tensors, mut metadata) = (Vec::new(), None);
        while let Some(name) = map.next_key::<String>()? {
            if name != METADATA {
                let UsualEntry { dtype, shape, data_offsets } = map.next_value()?;
                tensors.push((name, TensorInfo { dtype, shape, data_offsets }));
            } else if metadata.replace(map.next_value()?).is_some() {
                return Err(Error::duplicate_field(METADATA));
            }
        }
        Ok(Entries::new(tensors, metadata))
    }
}
