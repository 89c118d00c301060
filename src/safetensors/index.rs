//! Reads the `*.index.json` of a sharded checkpoint.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::{LARGEST_HEADER, bad_checkpoint, header};
use crate::error::Result;
use crate::io::File;

/// Each tensor's name, with the path of its shard.
pub(super) fn read(file: &File) -> Result<BTreeMap<String, PathBuf>> {
    let (path, len) = (file.path(), file.len()?);
    if len > LARGEST_HEADER {
        return Err(bad_checkpoint(
            path,
            format!("an index of {len} bytes is above the limit of 100 MB"),
        ));
    }
    let mut bytes = vec![0; len as usize];
    file.read_bytes_at(&mut bytes, 0)?;
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let malformed = |error| header::refusal(file, json, format!("bad checkpoint index: {error}"));
    let mut index: serde_json::Map<_, _> = serde_json::from_slice(json).map_err(malformed)?;
    let map = index
        .remove("weight_map")
        .ok_or_else(|| bad_checkpoint(path, "not a checkpoint index: it has no \"weight_map\""))?;
    let shards: BTreeMap<String, PathBuf> = serde_json::from_value(map).map_err(malformed)?;
    if shards.is_empty() {
        return Err(bad_checkpoint(path, "the index names no tensors"));
    }

    // By name alone: in a Hugging Face cache, every shard is a link to somewhere else.
    let folder = path.parent().unwrap_or(Path::new(""));
    let locate = |(name, shard): (String, PathBuf)| {
        let inside: Option<PathBuf> = shard
            .components()
            .filter(|part| *part != Component::CurDir)
            .map(|part| matches!(part, Component::Normal(_)).then_some(part))
            .collect();
        match inside {
            Some(inside) if inside.file_name().is_some() => Ok((name, folder.join(inside))),
            Some(_) => Err(bad_checkpoint(path, format!("tensor {name:?} names no shard"))),
            None => Err(bad_checkpoint(
                path,
                format!(
                    "tensor {name:?} names the shard {shard:?}, which is outside the index's folder"
                ),
            )),
        }
    };
    shards.into_iter().map(locate).collect()
}
