//! Works out which files a path means.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::bad_checkpoint;
use super::header::PICKLE;
use crate::error::{Error, Result};

pub(super) enum Layout {
    Index(PathBuf),
    Files(Vec<PathBuf>),
}

pub(super) fn locate(path: &Path) -> Result<Layout> {
    if path.is_dir() {
        in_folder(&snapshot(path)?.unwrap_or_else(|| path.into()))
    } else if has_suffix(path, ".json") {
        Ok(Layout::Index(path.into()))
    } else {
        Ok(Layout::Files(vec![path.into()]))
    }
}

fn has_suffix(path: &Path, suffix: &str) -> bool {
    path.as_os_str().as_encoded_bytes().to_ascii_lowercase().ends_with(suffix.as_bytes())
}

/// The current snapshot, if this is a model's folder in a Hugging Face cache. A download pinned
/// to a commit leaves no `refs/main`.
fn snapshot(folder: &Path) -> Result<Option<PathBuf>> {
    let has = |name| folder.join(name).is_dir();
    if !(has("snapshots") && (has("blobs") || has("refs"))) {
        return Ok(None);
    }
    let all = list(&folder.join("snapshots"))?;
    let main = std::fs::read_to_string(folder.join("refs/main")).unwrap_or_default();
    let is_current = |it: &&PathBuf| all.len() == 1 || it.file_name() == Some(main.trim().as_ref());
    match (all.iter().find(is_current), all.first()) {
        (None, Some(first)) => Err(bad_checkpoint(
            folder,
            format!("it has several snapshots and none is `main`: name one, such as {first:?}"),
        )),
        (current, _) => Ok(current.cloned()),
    }
}

/// Hidden entries are left out: copies from macOS have a `._` twin of each file.
fn list(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let entries = entries.map_err(|error| Error::file("list", folder, error))?;
    Ok(entries
        .iter()
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .map(|entry| entry.path())
        .collect())
}

/// The usual names come first, in the order that `transformers` tries them, since a folder often
/// holds other variants of the same weights beside them.
fn in_folder(folder: &Path) -> Result<Layout> {
    let entries = list(folder)?;
    let ending = |suffix| {
        let matching = entries.iter().filter(|path| has_suffix(path, suffix) && !path.is_dir());
        matching.cloned().collect::<Vec<_>>()
    };
    for usual in
        ["model.safetensors", "model.safetensors.index.json", "diffusion_pytorch_model.safetensors"]
    {
        if let Some(path) = entries.get(&folder.join(usual)).filter(|path| !path.is_dir()) {
            return locate(path);
        }
    }
    match (&ending(".safetensors.index.json")[..], ending(".safetensors")) {
        ([index], _) => Ok(Layout::Index(index.clone())),
        ([first, second, ..], _) => Err(bad_checkpoint(
            folder,
            format!("it has several indexes, such as {first:?} and {second:?}: name one"),
        )),
        ([], files) if files.is_empty() => {
            Err(match [".bin", ".pt", ".pth", ".ckpt"].into_iter().flat_map(ending).next() {
                Some(pickle) => bad_checkpoint(
                    folder,
                    format!("it has no safetensors file; {pickle:?} looks like {PICKLE}"),
                ),
                None if folder.join("model_index.json").exists() => bad_checkpoint(
                    folder,
                    "this is a pipeline of several models: name the folder of one",
                ),
                None => bad_checkpoint(folder, "the folder has no safetensors file"),
            })
        }
        ([], files) => match files.iter().find_map(|file| missing_neighbour(file, &entries)) {
            Some(shard) => Err(bad_checkpoint(folder, format!("the shard {shard:?} is missing"))),
            None => Ok(Layout::Files(files)),
        },
    }
}

/// With no index, names such as `model-00002-of-00003.safetensors` alone show what is missing.
fn missing_neighbour(shard: &Path, present: &BTreeSet<PathBuf>) -> Option<PathBuf> {
    let (front, back) = shard.file_name()?.to_str()?.rsplit_once("-of-")?;
    let (stem, digits) = front.rsplit_once('-')?;
    let (number, total): (u32, u32) = (digits.parse().ok()?, back.split('.').next()?.parse().ok()?);
    let named = |number: u32| {
        shard.with_file_name(format!("{stem}-{number:0width$}-of-{back}", width = digits.len()))
    };
    // Some writers count from zero, and then the last is one short of the total.
    let last = total.saturating_sub(present.contains(&named(0)).into());
    let neighbours = [(number > 1).then(|| number - 1), (number < last).then(|| number + 1)];
    neighbours.into_iter().flatten().map(named).find(|path| !present.contains(path))
}
