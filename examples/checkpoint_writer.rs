//! A checkpoint writer that lets training go on. It takes a snapshot in stream order, and saves it
//! from another thread. A crash at any moment leaves the last checkpoint whole.
//!
//! `cargo run --release --example checkpoint_writer`

use std::path::Path;

use gpu_lease::{AtomicFile, Device, Lease, Memory, Pool, Result, Stream};

const TENSORS: [usize; 3] = [6 << 20, 4097, 1_000_000];

fn save(path: &Path, step: u8, snapshot: &[Lease]) -> Result<()> {
    let mut file = AtomicFile::create(path)?;
    file.append_bytes(format!("step {step}\n").as_bytes())?;
    for tensor in snapshot {
        // Waits for the copy into this tensor, and for no later work of the stream.
        file.append(tensor)?;
    }
    file.commit()
}

fn main() -> std::io::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("checkpoint.bin");
    let device = Device::auto()?;
    let stream = Stream::new(&device)?;
    let mut weights = Pool::new(&device)?.lease_packed(&TENSORS)?;
    let pinned = Pool::builder(&device).memory(Memory::Pinned).build()?;
    // These fills stand for the kernels of a training step.
    let train = |weights: &mut [Lease], step| {
        weights.iter_mut().try_for_each(|tensor| tensor.fill_on(step, &stream))
    };

    train(&mut weights, 1)?;
    for step in 1..=3 {
        let mut snapshot = pinned.lease_packed(&TENSORS)?;
        for (copy, tensor) in snapshot.iter_mut().zip(&weights) {
            copy.copy_from_on(tensor, &stream)?;
        }
        std::thread::scope(|scope| {
            let saving = scope.spawn(|| save(&path, step, &snapshot));
            train(&mut weights, step + 1)?;
            saving.join().expect("the writer panicked")
        })?;

        let expected = [format!("step {step}\n").into_bytes(), vec![step; TENSORS.iter().sum()]];
        assert!(std::fs::read(&path)? == expected.concat(), "checkpoint {step} is wrong");
        println!("saved step {step} from {device}: all correct");
    }
    Ok(())
}
