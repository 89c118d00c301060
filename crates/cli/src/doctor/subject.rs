//! The file, checkpoint or folder that the doctor was asked about.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use gpu_lease::safetensors::{Checkpoint, StoredTensor};
use gpu_lease::{Error, File, Result, Routing};
use serde::Serialize;

use crate::output::{count, size};
use crate::table::Table;

#[derive(Serialize)]
pub struct Subject {
    path: String,
    /// `None` for a folder with no checkpoint, as are the next two.
    bytes: Option<u64>,
    /// Also `None` where the kernel will not say.
    cached_bytes: Option<u64>,
    pub o_direct: Option<bool>,
    pub checkpoint: Option<Contents>,
    #[serde(skip)]
    files: Vec<File>,
    /// Stands for its file system, where there are no files.
    #[serde(skip)]
    folder: Option<std::fs::File>,
    #[serde(skip)]
    problem: Option<String>,
}

#[derive(Serialize)]
pub struct Contents {
    files: usize,
    tensors: usize,
    bytes: u64,
    /// Those of the tensors that start on a page of their file, as leases do in memory.
    aligned_bytes: u64,
    pub suits_direct: bool,
}

impl Subject {
    /// Fails only if the path itself cannot be opened.
    pub fn examine(path: &Path) -> Result<Self> {
        // Set, so that a mistake in the environment cannot stop the examination.
        let options = File::options().routing(Routing::Staged);
        let folder = path.is_dir().then(|| std::fs::File::open(path)).transpose();
        let folder = folder.map_err(|cause| Error::File {
            action: "open",
            path: path.into(),
            cause: cause.into(),
        })?;
        let itself = folder.is_none().then(|| options.open(path)).transpose()?;
        let checkpoint = Checkpoint::open_with(path, &options);
        let files = checkpoint.as_ref().map_or(itself.as_slice(), Checkpoint::files).to_vec();

        let total = |bytes: fn(&File) -> Result<u64>| {
            files.first().and_then(|_| files.iter().map(bytes).sum::<Result<u64>>().ok())
        };
        Ok(Self {
            path: path.display().to_string(),
            bytes: total(File::len),
            cached_bytes: total(File::cached_bytes),
            o_direct: files.first().map(|_| files.iter().all(File::can_bypass_cache)),
            checkpoint: checkpoint.as_ref().ok().map(Contents::of),
            problem: checkpoint.err().filter(|_| claims_tensors(path)).map(|it| it.to_string()),
            files,
            folder,
        })
    }

    /// Why a path that is named like a checkpoint does not open as one.
    pub fn problem(&self) -> Option<&String> {
        self.problem.as_ref()
    }

    /// One on each file system that a read would touch.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let folder = self.folder.iter().filter(|_| self.files.is_empty());
        self.files.iter().map(File::as_fd).chain(folder.map(AsFd::as_fd))
    }

    /// The bytes that reading all of it would move, if that is known.
    pub fn bytes(&self) -> Option<u64> {
        self.bytes
    }

    pub fn table(&self) -> Table<2> {
        let mut table = Table::new(&self.path);
        match (&self.checkpoint, self.bytes) {
            (Some(Contents { files, tensors, bytes, aligned_bytes, suits_direct }), _) => {
                let (tensors, files) = (count(*tensors, "tensor"), count(*files, "file"));
                table.row(["checkpoint", &format!("{tensors} ({}) in {files}", size(*bytes))]);
                let (suits, aligned) =
                    (if *suits_direct { "suits" } else { "does not suit" }, size(*aligned_bytes));
                let detail = format!("tensors that start at a multiple of 4 KiB hold {aligned}");
                table.row(["alignment", &format!("{suits} the direct route: {detail}")]);
            }
            (None, Some(bytes)) => table.row(["file", &size(bytes)]),
            (None, None) => table.row(["folder", "with no checkpoint that opens"]),
        }
        if let Some(cached) = self.cached_bytes {
            table.row(["page cache", &format!("holds {}", size(cached))]);
        }
        if let Some(works) = self.o_direct {
            table.row(["O_DIRECT", if works { "available" } else { "not available" }]);
        }
        table
    }
}

/// Whether the path, or an entry of it, is named like a part of a checkpoint.
fn claims_tensors(path: &Path) -> bool {
    let named = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.ends_with(".safetensors") || name.ends_with(".index.json") || name == "snapshots"
    };
    named(path) || path.read_dir().into_iter().flatten().flatten().any(|entry| named(&entry.path()))
}

impl Contents {
    fn of(checkpoint: &Checkpoint) -> Self {
        let tensors = checkpoint.tensors();
        let len = |tensor: &StoredTensor| tensor.len() as u64;
        let aligned = tensors.iter().filter(|tensor| tensor.offset().is_multiple_of(4096));
        let (bytes, aligned_bytes) = (tensors.iter().map(len).sum(), aligned.map(len).sum());
        Self {
            files: checkpoint.files().len(),
            tensors: tensors.len(),
            bytes,
            aligned_bytes,
            suits_direct: aligned_bytes >= bytes - aligned_bytes,
        }
    }
}
