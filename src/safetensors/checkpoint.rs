//! The tensors of one file, or of all the shards of a model.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::locate::{Layout, locate};
use super::{Load, Loaded, StoredTensor, bad_checkpoint, header, index};
use crate::error::{Error, Result};
use crate::io::{File, OpenOptions};
use crate::pool::Pool;

/// An open checkpoint. Only its headers have been read.
#[derive(Debug, Clone)]
pub struct Checkpoint {
    path: PathBuf,
    files: Vec<File>,
    tensors: Vec<StoredTensor>,
    by_name: HashMap<Arc<str>, usize>,
    metadata: Option<HashMap<String, String>>,
}

impl Checkpoint {
    /// Opens a safetensors file, a `*.index.json`, or a folder that holds either. A model's folder
    /// in a Hugging Face cache works too.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &File::options())
    }

    /// As [`open`](Self::open), with a route or an engine of your choice.
    pub fn open_with(path: impl AsRef<Path>, options: &OpenOptions) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let layout = locate(&path)?;
        let mut checkpoint = Self {
            path,
            files: Vec::new(),
            tensors: Vec::new(),
            by_name: HashMap::new(),
            metadata: None,
        };
        match layout {
            Layout::Files(paths) => paths
                .iter()
                .try_for_each(|path| checkpoint.add(options.open(path)?, &BTreeMap::new()))?,
            Layout::Index(index) => checkpoint.add_indexed(&index, options)?,
        }
        Ok(checkpoint)
    }

    fn add_indexed(&mut self, index: &Path, options: &OpenOptions) -> Result<()> {
        let homes = index::read(&options.open(index)?)?;
        for shard in homes.values().collect::<BTreeSet<_>>() {
            self.add(
                options.open(shard).map_err(|error| match error {
                    Error::File { path, cause, .. } => {
                        Error::File { action: "open the shard", path, cause }
                    }
                    other => other,
                })?,
                &homes,
            )?;
        }
        match homes.iter().find(|(name, _)| !self.by_name.contains_key(name.as_str())) {
            Some((name, shard)) => Err(bad_checkpoint(
                shard,
                format!("it has no tensor {name:?}, though {index:?} says so"),
            )),
            None => Ok(()),
        }
    }

    /// Where shards repeat a name, the index says which one counts.
    fn add(&mut self, file: File, homes: &BTreeMap<String, PathBuf>) -> Result<()> {
        let header = header::read(&file)?;
        self.by_name.reserve(header.tensors.len());
        self.tensors.reserve(header.tensors.len());
        for tensor in header.tensors {
            if homes.get(tensor.name()).is_some_and(|home| home != file.path()) {
                continue;
            }
            if let Some(other) = self.by_name.insert(tensor.name.clone(), self.tensors.len()) {
                let (name, other) = (tensor.name(), self.tensors[other].file().path());
                return Err(bad_checkpoint(
                    file.path(),
                    format!("tensor {name:?} is also in {other:?}: name one file, or an index"),
                ));
            }
            self.tensors.push(tensor);
        }
        if let Some(metadata) = header.metadata {
            self.metadata.get_or_insert_default().extend(metadata);
        }
        self.files.push(file);
        Ok(())
    }

    /// Every tensor, in the order of the files and of their bytes.
    pub fn tensors(&self) -> &[StoredTensor] {
        &self.tensors
    }

    /// The tensor with this name.
    pub fn tensor(&self, name: &str) -> Result<&StoredTensor> {
        let index = self
            .by_name
            .get(name)
            .ok_or_else(|| Error::NoTensor { path: self.path.clone(), name: name.into() })?;
        Ok(&self.tensors[*index])
    }

    /// The free-form `__metadata__` of all the files together.
    pub fn metadata(&self) -> Option<&HashMap<String, String>> {
        self.metadata.as_ref()
    }

    /// The safetensors files.
    pub fn files(&self) -> &[File] {
        &self.files
    }

    /// Loads every tensor into leases of `pool`. For anything else, see [`Load`].
    pub fn load(&self, pool: &Pool) -> Result<Loaded> {
        Load::new(self.tensors.iter().cloned()).into_pool(pool)
    }
}
