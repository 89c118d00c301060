//! A little of everything. Each stage gives up at its first error, and panics on a wrong byte.

use std::fs;
use std::path::PathBuf;

use gpu_lease::io::OpenOptions;
use gpu_lease::{Batch, Error, File, Lease, Memory, Pool, Result, Span, Stream, Strided};

use crate::audit::peek;
use crate::support::{
    GUARD, KIB, MIB, PAGE, Rig, assert_accounts, assert_bytes, block_on, gather, pattern, settled,
};

pub type Stage = fn(&Workload<'_>) -> Result<()>;

pub const EVERYTHING: &[Stage] =
    &[read, write::<LEN>, batch, use_streams, drop_under_work, fill, go_async, cancel, save, trim];
/// Whole chunks bypass the page cache, and two of them have their space allocated first.
pub const LARGE_WRITE: &[Stage] = &[write::<{ 4 * MIB }>];

/// Enough to be planned, and to bypass the page cache. From `SKEW` on, it has a head, a body and a tail.
const LEN: usize = 264 * KIB;
const SKEW: usize = 1000;

pub struct Workload<'a> {
    rig: &'a Rig,
    options: OpenOptions,
    source: PathBuf,
    device: Pool,
    pinned: Pool,
}

impl<'a> Workload<'a> {
    pub fn new(rig: &'a Rig, options: OpenOptions) -> Self {
        let pool = |memory| {
            rig.builder().memory(memory).budget(16 * MIB).segment_size(256 * KIB).build().unwrap()
        };
        let source = rig.scratch.patterned("source", 2 * MIB + LEN);
        Self { rig, options, source, device: pool(Memory::Device), pinned: pool(Memory::Pinned) }
    }

    /// Runs every stage, and gives the errors. No transfer is left running.
    pub fn run(&self, stages: &[Stage]) -> Vec<Error> {
        let run = |stage: &Stage| {
            let result = stage(self);
            assert_accounts(&self.device);
            assert_accounts(&self.pinned);
            result.err()
        };
        let errors = stages.iter().filter_map(run).collect();
        settled(&self.device);
        settled(&self.pinned);
        errors
    }

    #[track_caller]
    pub fn assert_works(&self, stages: &[Stage]) {
        let errors = self.run(stages);
        assert!(errors.is_empty(), "after the fault had passed: {errors:?}");
    }

    pub fn into_pools(self) -> Vec<Pool> {
        vec![self.device, self.pinned]
    }

    fn open(&self) -> Result<File> {
        self.options.open(&self.source)
    }

    fn lease_of(&self, bytes: &[u8]) -> Result<Lease> {
        let mut lease = self.device.lease(bytes.len())?;
        lease.copy_from_host(bytes).map(|()| lease)
    }

    #[track_caller]
    fn assert_shows(&self, memory: &Span, expected: &[u8]) {
        assert_bytes(&peek(self.rig, memory), expected);
    }
}

/// `actual` is all guard bytes, but for `len` from `SKEW` on. Those are the pattern, as far as the
/// result says that they have moved.
#[track_caller]
fn assert_moved<T>(actual: &[u8], len: usize, result: &Result<T>) {
    let done = match result {
        Ok(_) => len,
        Err(Error::Transfer(stop)) => stop.done,
        Err(_) => 0,
    };
    assert_bytes(&actual[SKEW..][..done], &pattern(SKEW as u64, done));
    assert_bytes(&[&actual[..SKEW], &actual[SKEW + len..]].concat(), &[GUARD; 2 * SKEW]);
}

fn read(work: &Workload<'_>) -> Result<()> {
    let mut lease = work.device.lease(LEN + 2 * SKEW)?;
    lease.fill(GUARD)?;
    let result = work.open()?.read_into_at(&mut lease.slice_mut(SKEW..SKEW + LEN)?, SKEW as u64);
    assert_moved(&peek(work.rig, &lease), LEN, &result);
    result.map(drop)
}

fn write<const BYTES: usize>(work: &Workload<'_>) -> Result<()> {
    let (path, lease) = (work.rig.scratch.path("out"), work.lease_of(&pattern(0, SKEW + BYTES))?);
    // Only a file that has to grow has space allocated, so the guards at its end come afterwards.
    fs::write(&path, [GUARD; SKEW]).unwrap();
    let file = work.options.clone().write(true).open(&path)?;
    let result = file.write_from_at(&lease.slice(SKEW..)?, SKEW as u64);
    let mut written = fs::read(&path).unwrap();
    assert!(written.len() <= SKEW + BYTES);
    written.resize(BYTES + 2 * SKEW, GUARD);
    assert_moved(&written, BYTES, &result);
    result.map(drop)
}

/// Small ranges that share a copy, a step for each kind of memory, and a range across two chunks.
fn batch(work: &Workload<'_>) -> Result<()> {
    const RUN: usize = 100;
    let column = Strided { offset: 7, len: RUN, stride: 3 * PAGE as u64, count: 4 };
    let ranges = [column, (0..LEN as u64).into(), (2 * MIB as u64 - 9..2 * MIB as u64 + 9).into()];
    let mut leases = work.device.lease_packed(&[4 * RUN, 18])?;
    leases.insert(1, work.pinned.lease(LEN)?);
    let (file, mut batch) = (work.open()?, Batch::new());
    for (buffer, &range) in ranges.iter().enumerate() {
        batch.push(&file, range, buffer, 0);
    }
    let outcome = batch.read(&mut leases);
    for ((result, lease), range) in outcome.results().zip(&leases).zip(ranges) {
        if result.is_ok() {
            work.assert_shows(lease, &gather(range));
        }
    }
    outcome.into_result().map(drop)
}

/// Leases are dropped under queued work, and their blocks are asked for again at once.
fn use_streams(work: &Workload<'_>) -> Result<()> {
    let stream = Stream::new(&work.rig.device)?;
    let (mut first, mut second) = (work.device.lease(PAGE)?, work.pinned.lease(PAGE)?);
    work.open()?.read_into_on(&mut first, 5, &stream)?;
    second.copy_from_on(&first, &stream)?;
    let address = first.use_on(&stream)?;
    if work.rig.is_simulated() {
        work.rig.sim().fill(stream.as_raw(), address, PAGE, GUARD);
    }
    drop(first);
    let next = work.lease_of(&pattern(9, PAGE))?;
    assert_bytes(second.as_slice()?, &pattern(5, PAGE));
    stream.synchronize()?;
    assert_bytes(&next.to_vec()?, &pattern(9, PAGE));
    Ok(())
}

/// Whatever becomes of its event, a block is not handed out while work on it is still queued.
fn drop_under_work(work: &Workload<'_>) -> Result<()> {
    let (stream, mut lease) = (Stream::new(&work.rig.device)?, work.device.lease(PAGE)?);
    let (address, _paused) = (lease.as_ptr(), work.rig.pause(&stream));
    lease.fill_on(GUARD, &stream)?;
    drop(lease);
    assert_accounts(&work.device);
    let next: Result<Vec<_>> = (0..4).map(|_| work.device.try_lease(PAGE)).collect();
    assert!(!work.rig.is_simulated() || next?.iter().all(|lease| lease.as_ptr() != address));
    Ok(())
}

/// A blocking call that queued its work, and could not wait for it, has to poison the memory.
fn fill(work: &Workload<'_>) -> Result<()> {
    let mut lease = work.lease_of(&[0])?;
    lease.fill(1).inspect_err(|_| {
        // A free waits for every stream.
        work.rig.sim().free(work.rig.sim().allocate(0, 1));
        let is_poisoned = matches!(lease.synchronize(), Err(Error::Poisoned));
        assert!(is_poisoned || peek(work.rig, &lease) == [0]);
    })
}

fn go_async(work: &Workload<'_>) -> Result<()> {
    let lease = block_on(work.device.lease_async(LEN))?;
    let (lease, result) = block_on(work.open()?.read_async(lease, 0));
    result?;
    work.assert_shows(&lease, &pattern(0, LEN));
    let path = work.rig.scratch.path("copy");
    work.options
        .clone()
        .truncate(true)
        .create(true)
        .open(&path)?
        .write_async(lease.freeze(), 0)
        .wait()
        .1?;
    assert_bytes(&fs::read(path).unwrap(), &pattern(0, LEN));
    Ok(())
}

fn cancel(work: &Workload<'_>) -> Result<()> {
    let file = work.open()?;
    drop(file.read_async(work.device.lease(PAGE)?, 0));
    let transfer = file.read_async(work.device.lease(PAGE)?, 0);
    transfer.cancel();
    match transfer.wait() {
        (lease, Ok(_)) => work.assert_shows(&lease, &pattern(0, PAGE)),
        (_, Err(error)) if crate::simulation::is_cancelled(&error) => {}
        (_, Err(error)) => return Err(error),
    }
    Ok(())
}

fn save(work: &Workload<'_>) -> Result<()> {
    let (path, new) = (work.rig.scratch.path("state"), pattern(0, 3 * PAGE));
    fs::write(&path, b"old").unwrap();
    let attempt = || {
        let mut file = work.options.create_atomic(&path)?;
        file.append(&work.lease_of(&new[..2 * PAGE])?)?;
        file.append_bytes(&new[2 * PAGE..])?;
        file.commit()
    };
    let result = attempt();
    let is_in_place =
        matches!(result, Ok(()) | Err(Error::File { action: "sync the folder of", .. }));
    assert_bytes(&fs::read(&path).unwrap(), if is_in_place { &new } else { b"old" });
    assert!(!work.rig.scratch.names().iter().any(|name| name.ends_with(".tmp")));
    result
}

fn trim(work: &Workload<'_>) -> Result<()> {
    work.device.trim();
    work.pinned.trim();
    work.device.reserve(PAGE, 2)
}
