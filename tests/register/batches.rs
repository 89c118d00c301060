//! What is particular to the vendors' batches.

use std::thread;

use gpu_lease::Error;
use gpu_lease::error::Cause;
use gpu_lease::register::{BatchIo, Request, code};
use gpu_lease_sim::{Call, Fault, HipFile};

use crate::machine::{Machine, codes, transfer_error};
use crate::support::{PAGE, eventually, pattern};

/// Reads a file's first `count` runs of 8 bytes, each to the same place in one buffer.
fn read_runs(machine: &Machine, file_len: usize, count: usize) -> BatchIo {
    let (file, _) = machine.file(file_len);
    let read = |index: usize| Request::read(&file, 8 * index..8 * index + 8, 8 * index as u64);
    BatchIo::submit(&machine.device, vec![machine.buffer(PAGE)], (0..count).map(read).collect())
}

#[test]
fn completions_in_any_order_find_their_requests() {
    for machine in Machine::recent() {
        let len = 8 * BatchIo::CAPACITY - 3;
        let mut io = read_runs(&machine, len, BatchIo::CAPACITY);
        eventually("the batch ends", || io.is_done());
        let (buffers, results) = io.wait();
        let (last, others) = results.split_last().unwrap();
        assert!(others.iter().all(|result| matches!(result, Ok(8))));
        assert_eq!(transfer_error(last).done, 5);
        assert_eq!(machine.bytes(&buffers[0])[..len], pattern(0, len));
        assert_eq!((machine.sim.count(Call::BatchSubmit), machine.sim.live().batches), (1, 0));
    }
}

#[test]
fn too_many_requests_or_none_never_reach_the_vendor() {
    for machine in Machine::recent() {
        for count in [0, BatchIo::CAPACITY + 1] {
            let (buffers, results) = read_runs(&machine, PAGE, count).wait();
            assert_eq!((buffers.len(), results.len()), (1, count));
            assert!(results.iter().all(|result| matches!(result, Err(Error::Invalid(_)))));
        }
        assert_eq!(machine.sim.count(Call::BatchSetUp), 0);
    }
}

#[test]
fn only_writes_may_share_memory() {
    for machine in Machine::recent() {
        let (file, _) = machine.file(100);
        let requests = vec![
            Request::write(&file, 0..8, 100),
            Request::write(&file, 4..12, 200),
            Request::read(&file, 11..16, 0),
            Request::read(&file, 16..24, 0),
            Request::write(&file, 23..24, 300),
        ];
        let (_, results) =
            BatchIo::submit(&machine.device, vec![machine.buffer(24)], requests).wait();
        assert!(matches!(
            results[..],
            [Ok(8), Ok(8), Err(Error::Invalid(_)), Ok(8), Err(Error::Invalid(_))]
        ));
    }
}

#[test]
fn a_failed_set_up_or_submission_hands_the_buffers_back() {
    for machine in Machine::recent() {
        for call in [Call::BatchSetUp, Call::BatchSubmit] {
            machine.sim.inject(Fault::on(call).code(code::BATCH_SUBMIT_FAILED));
            let (buffers, results) = read_runs(&machine, PAGE, 2).wait();
            assert_eq!(
                (buffers.len(), codes(&results)),
                (1, vec![Some(code::BATCH_SUBMIT_FAILED); 2])
            );
            assert_eq!(machine.sim.live().batches, 0);
        }
    }
}

#[test]
fn a_failed_poll_is_tried_again() {
    let machine = Machine::cufile();
    machine
        .sim
        .inject(Fault::on(Call::BatchGetStatus).code(code::cu::INTERNAL_BATCH_GET_STATUS_ERROR));
    assert!(matches!(read_runs(&machine, PAGE, 1).wait().1[..], [Ok(8)]));
}

#[test]
fn hipfile_cancels_what_has_not_started() {
    const VENDOR_THREADS: usize = 4;
    let machine = Machine::hipfile(HipFile::V0_7);
    machine.sim.inject(Fault::on(Call::Read).onwards().stall());
    let mut io = read_runs(&machine, PAGE, 10);
    machine.sim.wait_for_stalls(VENDOR_THREADS);
    let cancelling = thread::spawn(move || io.cancel().map(|()| io.wait().1));
    eventually("it cancels", || machine.sim.count(Call::BatchCancel) > 0);
    machine.sim.release_stalls();
    let results = cancelling.join().unwrap().unwrap();
    let (started, skipped) = results.split_at(VENDOR_THREADS);
    assert!(started.iter().all(Result::is_ok));
    assert!(skipped.iter().all(|result| matches!(transfer_error(result).cause, Cause::Cancelled)));
}

#[test]
fn cufile_is_never_asked_to_cancel() {
    let machine = Machine::cufile();
    let mut io = read_runs(&machine, PAGE, 10);
    io.cancel().unwrap();
    assert!(io.wait().1.iter().all(Result::is_ok));
    assert_eq!(machine.sim.count(Call::BatchCancel), 0);
}
