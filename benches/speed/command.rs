//! `gpu-lease load` into host memory, from the start of its process to its end. These contests
//! need the command on the `PATH`.

use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use crate::checkpoints::{layers, made_up, models, save, tiny_tensors};
use crate::child;
use crate::samples::{Cache, Sample, ram_disk, scratch, wake_memory};
use crate::suite::{Run, Suite, Work, run, scaled, timed};

/// Both sides load `path`, which holds `bytes` in all. `prepare` comes before each run.
fn contestants(
    path: &Path,
    bytes: u64,
    options: &[&str],
    prepare: impl Fn() + Clone + 'static,
) -> Vec<Run> {
    let mut ours = Command::new("gpu-lease");
    ours.args(["load", "--device", "cpu"]).args(options).arg(path);
    let contestant = |mut command: Command| {
        let prepare = prepare.clone();
        run(move || {
            prepare();
            wake_memory(bytes as usize + (4 << 20));
            timed(|| child::output(&mut command)).0
        })
    };
    [ours, child::command("safetensors", path)].map(contestant).into()
}

fn one_file(sample: Rc<Sample>, cache: Cache, options: &[&str]) -> Vec<Run> {
    let (path, bytes) = (sample.path.clone(), sample.file.len().unwrap());
    contestants(&path, bytes, options, move || sample.prepare(cache))
}

fn many_files(count: usize, size: usize) -> Vec<Run> {
    let folder = Rc::new(scratch());
    let path = folder.path().to_owned();
    for index in 0..count {
        save(&path.join(format!("{index}.safetensors")), index, &[size]);
    }
    contestants(&path, (count * size) as u64, &[], move || _ = &folder)
}

pub fn contests(suite: &mut Suite) {
    if Command::new("gpu-lease").arg("--version").output().is_err() {
        return;
    }
    let mut contest = |name: &str, set_up: &dyn Fn() -> Vec<Run>| {
        let rivals = ["safetensors, mmap and copy"];
        suite.contest(&format!("command/{name}"), Work::Job, &rivals, |_| set_up());
    };
    let on_disk = |sizes: &[usize]| made_up(scratch(), sizes);
    for (name, path) in models() {
        for cache in [Cache::Cold, Cache::Warm] {
            let sample = || Sample::open(path.clone(), None);
            contest(&format!("{name}, {cache}"), &|| one_file(sample(), cache, &[]));
        }
    }
    contest("100 B, cached", &|| one_file(on_disk(&[100]), Cache::Warm, &[]));
    contest("20,000 tiny tensors, cached", &|| {
        one_file(on_disk(&tiny_tensors()), Cache::Warm, &[])
    });
    contest("10,000 files of 9 kB, cached", &|| many_files(scaled(10_000), 9000));
    contest("8 GB, uncached", &|| one_file(on_disk(&[scaled(40_000_003); 200]), Cache::Cold, &[]));
    contest("0.9 GB, half cached", &|| one_file(on_disk(&layers()), Cache::Half, &[]));
    contest("0.9 GB, tmpfs", &|| one_file(made_up(ram_disk(), &layers()), Cache::Warm, &[]));
    for threads in ["1", "2", "16"] {
        let set_up = || one_file(on_disk(&layers()), Cache::Warm, &["--threads", threads]);
        contest(&format!("0.9 GB, cached, --threads {threads}"), &set_up);
    }
}
