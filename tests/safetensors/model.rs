//! Makes checkpoints, and compares what is loaded with what the reference crate reads.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gpu_lease::safetensors::{Checkpoint, Dtype, Load, Tensor};
use safetensors::SafeTensors;
use serde_json::json;

use crate::support::{Rig, assert_holds, pattern};

#[rustfmt::skip]
pub const DTYPES: [Dtype; 22] = {
    use Dtype::*;
    [
        BOOL, F4, F6_E2M3, F6_E3M2, U8, I8, F8_E5M2, F8_E4M3, F8_E8M0, F8_E4M3FNUZ, F8_E5M2FNUZ,
        I16, U16, F16, BF16, I32, U32, F32, C64, F64, I64, U64,
    ]
};

/// Tensors that lie in a file in the order that they were added, with no regard for alignment.
#[derive(Default)]
pub struct Model {
    entries: serde_json::Map<String, serde_json::Value>,
    len: usize,
    data_at: usize,
}

impl Model {
    /// Byte tensors of these sizes, named by their index.
    pub fn of_sizes(sizes: impl IntoIterator<Item = usize>) -> Self {
        let add = |model: Self, (index, len)| model.tensor(&format!("{index}"), Dtype::U8, &[len]);
        sizes.into_iter().enumerate().fold(Self::default(), add)
    }

    pub fn tensor(mut self, name: &str, dtype: Dtype, shape: &[usize]) -> Self {
        let start = self.len;
        self.len += shape.iter().product::<usize>() * dtype.bitsize() / 8;
        let entry = json!({ "dtype": dtype, "shape": shape, "data_offsets": [start, self.len] });
        self.entries.insert(name.into(), entry);
        self
    }

    /// Pads the header, so that the data starts at this offset of the file.
    pub fn data_at(self, data_at: usize) -> Self {
        Self { data_at, ..self }
    }

    fn header(&self) -> Vec<u8> {
        let mut json = serde_json::to_vec(&self.entries).unwrap();
        json.resize(json.len().max(self.data_at.saturating_sub(8)), b' ');
        framed(&json, 0)
    }

    pub fn bytes(&self) -> Vec<u8> {
        [self.header(), pattern(0, self.len)].concat()
    }

    pub fn write(&self, rig: &Rig, name: &str) -> PathBuf {
        write(rig, name, self.bytes())
    }

    pub fn open(&self, rig: &Rig) -> Checkpoint {
        open(rig, &self.write(rig, "model.safetensors"))
    }

    /// As `open`, with a hole for data, which costs neither time nor disk.
    pub fn open_sparse(&self, rig: &Rig) -> Checkpoint {
        let header = self.header();
        let path = write(rig, "model.safetensors", &header);
        resize(&path, header.len() + self.len);
        open(rig, &path)
    }
}

/// A file with this header, and `len` bytes of data.
pub fn framed(json: &[u8], len: usize) -> Vec<u8> {
    [&(json.len() as u64).to_le_bytes(), json, &pattern(0, len)].concat()
}

/// Writes a file into the rig's folder, or into a new folder within it.
pub fn write(rig: &Rig, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = rig.scratch.path(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    // Emptying a file, unlike removing it, makes ext4 flush the next one to the disk.
    let _ = std::fs::remove_file(&path);
    std::fs::write(&path, bytes).unwrap();
    path
}

pub fn resize(path: &Path, len: usize) {
    std::fs::File::options().write(true).open(path).unwrap().set_len(len as u64).unwrap();
}

#[track_caller]
pub fn open(rig: &Rig, path: &Path) -> Checkpoint {
    Checkpoint::open_with(path, &rig.options()).unwrap()
}

pub fn everything<'a>(checkpoint: &Checkpoint) -> Load<'a> {
    Load::new(checkpoint.tensors().iter().cloned())
}

/// Each tensor is aligned, and is what the reference reads under its name. Gives how many tensors
/// the reference finds in all.
#[track_caller]
pub fn assert_as_reference(checkpoint: &Checkpoint, tensors: &[Tensor]) -> usize {
    let files = checkpoint.files().iter().map(|file| std::fs::read(file.path()).unwrap());
    let files: Vec<_> = files.collect();
    let reference: HashMap<_, _> =
        files.iter().flat_map(|file| SafeTensors::deserialize(file).unwrap().tensors()).collect();
    for Tensor { name, dtype, shape, data } in tensors {
        let expected = &reference[name];
        assert_eq!((*dtype, &shape[..]), (expected.dtype(), expected.shape()), "{name}");
        assert_eq!(data.as_ptr() as usize % 256, 0, "{name}");
        assert_holds(data, expected.data());
    }
    reference.len()
}

#[track_caller]
pub fn assert_loads(rig: &Rig, checkpoint: &Checkpoint) -> gpu_lease::Report {
    let loaded = checkpoint.load(&rig.pool()).unwrap();
    assert_eq!(assert_as_reference(checkpoint, &loaded.tensors), loaded.tensors.len());
    assert!(loaded.tensors.iter().all(|tensor| *tensor.data.device() == rig.device));
    assert_eq!(loaded.report.bytes(), everything(checkpoint).bytes());
    loaded.report
}

#[track_caller]
pub fn assert_says(error: gpu_lease::Error, phrases: &[&str]) {
    let message = error.to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in {message:?}");
    }
}
