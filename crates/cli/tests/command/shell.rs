//! A folder to run the command in, and the files to run it on.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use gpu_lease::Lease;
use gpu_lease::safetensors::Save;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::Value;
use tempfile::TempDir;

pub const MIB: usize = 1 << 20;

/// Each vendor's device, with the variables that name its two libraries.
pub const VENDORS: [(&str, [&str; 2]); 2] = [
    ("hip", ["GPU_LEASE_HIP_LIBRARY", "GPU_LEASE_HIPFILE_LIBRARY"]),
    ("cuda", ["GPU_LEASE_CUDA_LIBRARY", "GPU_LEASE_CUFILE_LIBRARY"]),
];

pub struct Shell {
    folder: TempDir,
    variables: Vec<(&'static str, PathBuf)>,
}

impl Shell {
    pub fn new() -> Self {
        Self::inside(env!("CARGO_TARGET_TMPDIR"))
    }

    pub fn inside(parent: &str) -> Self {
        Self { folder: TempDir::new_in(parent).unwrap(), variables: Vec::new() }
    }

    /// Cargo builds the shared object beside the test binaries.
    pub fn simulating(libraries: [&'static str; 2]) -> Self {
        let simulator = std::env::current_exe().unwrap().with_file_name("libgpu_lease_sim.so");
        libraries.into_iter().fold(Self::new(), |shell, name| shell.with(name, &simulator))
    }

    pub fn with(mut self, variable: &'static str, value: impl Into<PathBuf>) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(&name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    /// A checkpoint as the reference library writes it, with [`bytes`] in each tensor.
    pub fn checkpoint(&self, name: impl AsRef<Path>, tensors: &[(&str, usize)]) {
        let data: Vec<_> = tensors.iter().map(|&(name, len)| (name, bytes(len))).collect();
        let views = data.iter().map(|(name, bytes)| {
            (*name, TensorView::new(Dtype::U8, vec![bytes.len()], bytes).unwrap())
        });
        self.write(name, safetensors::serialize(views, None).unwrap());
    }

    /// One tensor of 1 MiB, which starts on a page.
    pub fn aligned_checkpoint(&self, name: &str) {
        let data = Lease::from(bytes(MIB));
        Save::new().tensor("weight", Dtype::U8, &[MIB], &data).to(self.path(name)).unwrap();
    }

    pub fn command(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpu-lease"));
        command.args(arguments).current_dir(&self.folder).env_clear().envs(self.variables.clone());
        command
    }

    /// What a run that succeeds prints.
    #[track_caller]
    pub fn text(&self, arguments: &[impl AsRef<OsStr>]) -> String {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        assert_eq!((status.code(), &*String::from_utf8_lossy(&stderr)), (Some(0), ""));
        String::from_utf8(stdout).unwrap()
    }

    /// The one object that a run with `--json` prints.
    #[track_caller]
    pub fn json(&self, arguments: &[impl AsRef<OsStr>]) -> Value {
        let all: Vec<_> = arguments.iter().map(AsRef::as_ref).chain(["--json".as_ref()]).collect();
        Value::Object(serde_json::from_str(&self.text(&all)).unwrap())
    }

    /// What a run that fails prints, all of it on standard error.
    #[track_caller]
    pub fn error(&self, arguments: &[&str]) -> String {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        assert_eq!((status.code(), &*stdout), (Some(1), &b""[..]), "{arguments:?}");
        String::from_utf8(stderr).unwrap()
    }
}

pub fn bytes(len: usize) -> Vec<u8> {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

#[track_caller]
pub fn assert_says(text: impl ToString, phrases: &[&str]) {
    let text = text.to_string();
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}
