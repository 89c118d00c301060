//! A training prefetcher. The pool's budget is the backpressure: the reader runs ahead until that
//! many bytes are in flight, waiting or in use, whatever the sizes of the samples.
//!
//! `cargo run --release --example prefetch`

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::Duration;

use gpu_lease::{Device, File, Pool, Stream};

const AHEAD: usize = 8 << 20;
const SAMPLES: u8 = 64;

fn sample(number: u8) -> Vec<u8> {
    vec![number; 100_000 + usize::from(number % 7) * 300_000]
}

fn main() -> io::Result<()> {
    let mut dataset = tempfile::NamedTempFile::new()?;
    let (mut index, mut end) = (Vec::new(), 0);
    for bytes in (0..SAMPLES).map(sample) {
        dataset.write_all(&bytes)?;
        index.push((end, bytes.len()));
        end += bytes.len() as u64;
    }

    let device = Device::auto()?;
    let pool = Pool::builder(&device).budget(AHEAD).build()?;
    let file = File::open(dataset.path())?;
    let (queue, prefetched) = mpsc::channel();
    let reader = std::thread::spawn(move || -> io::Result<()> {
        for (offset, len) in index {
            // Waits until the trainer, and the GPU behind it, have given enough back.
            let lease = pool.lease_timeout(len, Duration::from_secs(60))?;
            if queue.send(file.read_async(lease, offset)).is_err() {
                break;
            }
        }
        Ok(())
    });

    let stream = Stream::new(&device)?;
    for (number, transfer) in (0..).zip(prefetched) {
        let (lease, result) = transfer.wait();
        result?;
        assert!(lease.to_vec()? == sample(number), "sample {number} is wrong");
        // Launch kernels on `stream` with this address. The lease can be dropped straight away:
        // its memory is not reused until they have finished.
        let _address = lease.use_on(&stream)?;
    }
    reader.join().expect("the reader panicked")?;

    println!("{SAMPLES} samples, {end} bytes, through {AHEAD} bytes on {device}: all correct");
    Ok(())
}
