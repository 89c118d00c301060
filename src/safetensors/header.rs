//! Reads one file's header, and says what the file is if it has none.

use std::collections::HashMap;

use super::entries::{self, Entries};
use super::{LARGEST_HEADER, StoredTensor, bad_checkpoint};
use crate::error::{Error, Result};
use crate::io::File;

pub(super) const PICKLE: &str =
    "a pickle checkpoint (torch.save), which can run code when loaded: convert it to safetensors";

pub(super) struct Header {
    /// In the order of their bytes.
    pub tensors: Vec<StoredTensor>,
    pub metadata: Option<HashMap<String, String>>,
}

pub(super) fn read(file: &File) -> Result<Header> {
    let len = file.len()?;
    let mut start = vec![0; len.min(32) as usize];
    file.read_bytes_at(&mut start, 0)?;
    // Only a file that is no safetensors is looked at further: any bytes can be a valid length.
    let refuse = |reason: String| refusal(file, &start, reason);
    let truncated = |needed: u64| {
        format!("the file is truncated: it has {len} bytes and needs {needed}; download it again")
    };

    let header_len = u64::from_le_bytes(*start.first_chunk().ok_or_else(|| refuse(truncated(8)))?);
    if header_len > LARGEST_HEADER {
        return Err(refuse(format!(
            "not a safetensors file, or its header of {header_len} bytes is above the limit of 100 MB"
        )));
    }
    let data = 8 + header_len;
    if data > len {
        return Err(refuse(truncated(data)));
    }
    let mut json = vec![0; header_len as usize];
    file.read_bytes_at(&mut json, 8)?;
    let Entries { tensors, metadata } = entries::parse(&json)
        .map_err(|error| refuse(format!("bad safetensors header: {error}")))?;

    let end = data.saturating_add(tensors.last().map_or(0, |(_, last)| last.data_offsets.1) as u64);
    if end != len {
        let surplus =
            || format!("{} bytes follow the last tensor, which the format forbids", len - end);
        return Err(bad_checkpoint(
            file.path(),
            if end > len { truncated(end) } else { surplus() },
        ));
    }
    let tensors =
        tensors.into_iter().map(|(name, info)| StoredTensor::new(file, name, info, data)).collect();
    Ok(Header { tensors, metadata })
}

/// Says what the file is instead, where its first bytes show that, and otherwise gives `reason`.
pub(super) fn refusal(file: &File, start: &[u8], reason: String) -> Error {
    bad_checkpoint(
        file.path(),
        other_format(start).map_or(reason, |what| format!("this is {what}")),
    )
}

fn other_format(start: &[u8]) -> Option<&'static str> {
    match start {
        // Too little to tell, or a header, however damaged.
        _ if start.len() <= 8 => None,
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => None,
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => Some(PICKLE),
        [b'G', b'G', b'U', b'F', ..] => Some("a GGUF file, not safetensors"),
        [0xFF, 0xFE, b'{', 0, ..] | [0xFE, 0xFF, 0, b'{', ..] => Some("UTF-16: save it as UTF-8"),
        _ if start.starts_with(b"version https://git-lfs") => {
            Some("a Git LFS pointer, not the weights: run `git lfs pull`")
        }
        _ if start.trim_ascii_start().starts_with(b"<") && !start.contains(&0) => {
            Some("a web page, not the weights: check the download's address and login")
        }
        _ => None,
    }
}
