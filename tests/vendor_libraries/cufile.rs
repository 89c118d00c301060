//! NVIDIA's real cuFile, through the `register` module, on host memory.
//!
//! The CUDA driver is the simulator's shared library, which cuFile itself never sees. Files are
//! on tmpfs, since cuFile refuses a disk that udev does not describe.

use std::fs;
use std::sync::Arc;

use gpu_lease::alloc::{Allocator, Region, SystemAllocator};
use gpu_lease::error::Cause;
use gpu_lease::register::{
    self, BatchIo, Buffer, Driver, RegisteredFile, RegisteredStream, Request, Version, code,
};
use gpu_lease::{Device, Error, Lease, Memory, Stream};
use tempfile::NamedTempFile;

const LEN: usize = 20 << 20;

fn device() -> Device {
    assert!(std::env::var_os("GPU_LEASE_CUFILE_LIBRARY").is_some(), "run scripts/vendor-check");
    Device::cuda(0).unwrap()
}

fn buffer(len: usize) -> Buffer {
    Buffer::register(SystemAllocator::new(&device(), Memory::Host).allocate(len).unwrap(), 0)
        .unwrap()
}

fn contents(buffer: Buffer) -> Vec<u8> {
    Lease::from(buffer).to_vec().unwrap()
}

/// A file, and its bytes, none of which is zero.
fn on_disk(len: usize) -> (NamedTempFile, Vec<u8>) {
    let (file, bytes) =
        (NamedTempFile::new_in("/dev/shm").unwrap(), (1..=251).cycle().take(len).collect());
    fs::write(&file, &bytes).unwrap();
    (file, bytes)
}

fn open(file: &NamedTempFile, writable: bool) -> Arc<RegisteredFile> {
    let file = fs::File::options().read(true).write(writable).open(file).unwrap();
    Arc::new(RegisteredFile::new(&device(), file).unwrap())
}

#[track_caller]
fn assert_code(error: impl ToString, expected: i32) {
    let (name, _) = register::describe(gpu_lease::device::Vendor::Nvidia, expected).unwrap();
    assert!(error.to_string().contains(name), "{}", error.to_string());
}

#[test]
#[ignore = "needs libcufile: run scripts/vendor-check"]
fn the_driver_opens_counts_and_describes_itself() {
    let driver = Driver::open(&device()).unwrap();
    assert!(
        (Version::new(1, 7, 0)..Version::new(2, 0, 0))
            .contains(&register::version(&device()).unwrap())
    );
    assert!(driver.use_count().unwrap() >= 2);
    assert_eq!(driver.properties().unwrap().max_batch_size as usize, BatchIo::CAPACITY);
    register::check_stream_calls(&device()).unwrap();
    register::check_batch_calls(&device()).unwrap();
    driver.close().unwrap();
    buffer(4096).deregister().unwrap();
}

#[test]
#[ignore = "needs libcufile: run scripts/vendor-check"]
fn blocking_calls_move_bytes_at_odd_offsets() {
    let ((source, bytes), (target, _)) = (on_disk(LEN), on_disk(0));
    let (file, mut buffer) = (open(&source, false), buffer(LEN + 100));
    assert_eq!(file.read_at(&mut buffer, 7..LEN + 50, 3).unwrap(), LEN - 3);
    assert_eq!(file.read_at(&mut buffer, 0..7, LEN as u64 + 1).unwrap(), 0);
    assert_eq!(open(&target, true).write_at(&buffer, 8..5009, 2).unwrap(), 5001);
    assert_eq!(fs::read(target).unwrap(), [&[0; 2], &bytes[4..5005]].concat());
    assert!(contents(buffer) == [&[0; 7], &bytes[3..], &[0; 96]].concat());
}

#[test]
#[ignore = "needs libcufile: run scripts/vendor-check"]
fn a_full_batch_reads_writes_and_stops_at_the_end_of_the_file() {
    const RUN: usize = 5000;
    let reads = BatchIo::CAPACITY - 1;
    let ((source, bytes), (target, _)) = (on_disk(reads * RUN - 10), on_disk(0));
    let (file, mut written) = (open(&source, false), buffer(RUN));
    file.read_at(&mut written, 0..RUN, 0).unwrap();
    let read =
        |index: usize| Request::read(&file, index * RUN..(index + 1) * RUN, (index * RUN) as u64);
    let write = Request::write(&open(&target, true), 1..RUN, 0).buffer(1);
    let requests = (0..reads).map(read).chain([write]).collect();

    let mut batch = BatchIo::submit(&device(), vec![buffer(reads * RUN), written], requests);
    batch.cancel().unwrap();
    batch.is_done();
    let (mut buffers, mut results) = batch.wait();
    let Err(Error::Transfer(short)) = results.remove(reads - 1) else {
        panic!("the last read succeeded")
    };
    assert!(matches!(short.cause, Cause::EndOfFile) && short.done == RUN - 10, "{short}");
    assert!(results.iter().all(Result::is_ok), "{results:?}");
    assert!(contents(buffers.remove(0)) == [&bytes[..], &[0; 10]].concat());
    assert_eq!(fs::read(target).unwrap(), bytes[1..RUN]);
}

#[test]
#[ignore = "needs libcufile: run scripts/vendor-check"]
fn a_refused_batch_hands_its_buffers_back() {
    let (source, _) = on_disk(100);
    let file = open(&source, false);
    let requests = vec![Request::read(&file, 0..8, 0), Request::write(&file, 8..16, 0)];
    let (mut buffers, mut results) =
        BatchIo::submit(&device(), vec![buffer(4096)], requests).wait();
    assert_code(results.remove(1).unwrap_err(), code::INVALID_FILE_OPEN_FLAG);
    buffers.remove(0).deregister().unwrap();
}

/// With no CUDA driver under it, cuFile refuses the call itself.
#[test]
#[ignore = "needs libcufile: run scripts/vendor-check"]
fn a_refused_stream_call_hands_its_buffers_back() {
    let (source, _) = on_disk(100);
    let stream = RegisteredStream::unregistered(&Stream::legacy(&device()).unwrap());
    let requests = vec![Request::read(&open(&source, false), 0..8, 0)];
    let (mut buffers, mut results) = stream.submit(vec![buffer(4096)], requests).wait();
    assert!(results.remove(0).unwrap_err().to_string().contains("cuFileReadAsync failed"));
    buffers.remove(0).deregister().unwrap();
}

#[test]
#[ignore = "needs libcufile: run scripts/vendor-check"]
fn codes_are_decoded_from_statuses_and_from_errno() {
    let ((source, _), buffer) = (on_disk(100), buffer(4096));
    assert_code(
        open(&source, false).write_at(&buffer, 0..8, 0).unwrap_err(),
        code::INVALID_FILE_OPEN_FLAG,
    );

    let shared = Arc::new(source.reopen().unwrap());
    let _first = RegisteredFile::new(&device(), shared.clone()).unwrap();
    assert_code(
        RegisteredFile::new(&device(), shared).unwrap_err(),
        code::HANDLE_ALREADY_REGISTERED,
    );

    // SAFETY: the buffer outlives this second description of its memory, which is never used.
    let again = unsafe {
        Region::from_raw_parts(&device(), Memory::Host, buffer.region().as_ptr(), 4096, ())
    };
    assert_code(Buffer::register(again.unwrap(), 0).unwrap_err(), code::MEMORY_ALREADY_REGISTERED);
}

#[test]
#[ignore = "needs libcufile: run scripts/vendor-check"]
fn nameless_files_and_tmpfs_have_no_direct_route() {
    let why = |file| register::check_file_system(&device(), file).unwrap_err().to_string();
    assert!(why(tempfile::tempfile().unwrap()).contains("by its name"));
    let (named, _) = on_disk(0);
    assert!(why(named.reopen().unwrap()).contains("ext4 or XFS"));
}

/// In a process of its own, where nothing has opened the driver.
#[test]
#[ignore = "needs libcufile and a kernel without /proc/modules: run scripts/vendor-check"]
fn without_proc_modules_opening_fails_instead_of_hanging() {
    assert!(register::version(&device()).unwrap() >= Version::new(1, 7, 0));
    assert!(
        matches!(Driver::open(&device()), Err(Error::Unsupported(why)) if why.contains("/proc/modules"))
    );
    assert_eq!(register::staged_before_opening(&device()), 16 << 30);
}
