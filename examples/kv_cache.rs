//! A KV cache that offloads scattered blocks to slots of one slab file, and restores them to other
//! places. Each direction is one batch.
//!
//! `cargo run --release --example kv_cache`

use gpu_lease::{Batch, Device, File, Pool, Stream};

const BLOCK: usize = 256 << 10;
const BLOCKS: usize = 32;

/// Pairs blocks of the cache with slots of the slab.
fn pair(slab: &File, blocks: &[usize], slots: &[usize]) -> Batch {
    let mut batch = Batch::new();
    for (block, slot) in blocks.iter().zip(slots) {
        let offset = (slot * BLOCK) as u64;
        batch.push(slab, offset..offset + BLOCK as u64, 0, block * BLOCK);
    }
    batch
}

fn main() -> std::io::Result<()> {
    let device = Device::auto()?;
    let stream = Stream::new(&device)?;
    let mut cache = Pool::new(&device)?.lease(BLOCKS * BLOCK)?;
    let bytes_of = |block| block * BLOCK..(block + 1) * BLOCK;
    // These fills stand for the kernels that compute each block.
    for block in 0..BLOCKS {
        cache.slice_mut(bytes_of(block))?.fill_on(block as u8, &stream)?;
    }

    let folder = tempfile::tempdir()?;
    let slab = File::create(folder.path().join("slab.bin"))?;
    slab.allocate(16 * BLOCK as u64)?;

    // The write waits for the fills by itself, since the lease knows of them.
    let (evicted, slots) = ([17, 3, 30, 8, 9], [4, 0, 15, 7, 8]);
    let written = pair(&slab, &evicted, &slots).write(&[&cache]).into_result()?;

    // The read returns once its copies are queued, and later work on `stream` follows them.
    let restored = [1, 22, 5, 12, 27];
    let read = pair(&slab, &restored, &slots).read_on(&mut [&mut cache], &stream).into_result()?;

    for block in 0..BLOCKS {
        let origin = restored.iter().position(|&to| to == block).map_or(block, |at| evicted[at]);
        let bytes = cache.slice(bytes_of(block))?.to_vec()?;
        assert!(bytes == vec![origin as u8; BLOCK], "block {block} is wrong");
    }
    println!("offloaded {} bytes from {device}: {written}", written.bytes());
    println!("restored {} bytes, all correct: {read}", read.bytes());
    Ok(())
}
