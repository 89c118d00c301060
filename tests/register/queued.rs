//! What stream calls and batches promise alike.

use std::sync::Arc;
use std::{fs, mem, thread};

use gpu_lease::Error;
use gpu_lease::error::Cause;
use gpu_lease::register::{BatchIo, Buffer, Finished, RegisteredStream, Request, StreamIo, code};
use gpu_lease_sim::{Call, Fault, HipFile};

use crate::machine::{Machine, codes, transfer_error};
use crate::support::{GUARD, PAGE, eventually, pattern};

enum Handle {
    Stream(StreamIo),
    Batch(BatchIo),
}

type Submit = fn(&Machine, Vec<Buffer>, Vec<Request>) -> Handle;

const FORMS: [Submit; 2] = [
    |machine, buffers, requests| {
        Handle::Stream(RegisteredStream::unregistered(&machine.queue).submit(buffers, requests))
    },
    |machine, buffers, requests| Handle::Batch(BatchIo::submit(&machine.device, buffers, requests)),
];

impl Handle {
    fn is_done(&mut self) -> bool {
        match self {
            Self::Stream(io) => io.is_done(),
            Self::Batch(io) => io.is_done(),
        }
    }

    fn wait(self) -> Finished {
        match self {
            Self::Stream(io) => io.wait(),
            Self::Batch(io) => io.wait(),
        }
    }
}

fn each_form(test: impl Fn(&Machine, Submit)) {
    for submit in FORMS {
        Machine::recent().for_each(|machine| test(&machine, submit));
    }
}

/// A read that the vendor is in the middle of, and that alone keeps its file and buffer.
fn stalled_read(machine: &Machine, submit: Submit) -> Handle {
    let request = Request::read(&machine.file(PAGE).0, 0..PAGE, 0);
    machine.sim.inject(Fault::on(Call::Read).stall());
    let mut handle = submit(machine, vec![machine.buffer(PAGE)], vec![request]);
    machine.sim.wait_for_stalls(1);
    assert!(!handle.is_done());
    handle
}

fn assert_nothing_was_released(machine: &Machine) {
    for call in [Call::BufDeregister, Call::Free, Call::HandleDeregister, Call::BatchDestroy] {
        assert_eq!(machine.sim.count(call), 0, "{call:?}");
    }
}

#[test]
fn reads_and_writes_of_several_files_and_buffers_go_together() {
    each_form(|machine, submit| {
        let ((source, _), (target, on_disk)) = (machine.file(100), machine.file(4));
        let requests =
            vec![Request::read(&source, 2..12, 50).buffer(1), Request::write(&target, 0..3, 4)];
        let (buffers, results) =
            submit(machine, vec![machine.buffer(8), machine.buffer(16)], requests).wait();
        assert!(matches!(results[..], [Ok(10), Ok(3)]), "{results:?}");
        assert_eq!(
            machine.bytes(&buffers[1]),
            [vec![GUARD; 2], pattern(50, 10), vec![GUARD; 4]].concat()
        );
        assert_eq!(fs::read(on_disk).unwrap(), [pattern(0, 4), vec![GUARD; 3]].concat());
        assert_eq!(Arc::strong_count(&source), 1);
    });
}

#[test]
fn work_that_fails_or_falls_short_after_submission_is_an_error() {
    each_form(|machine, submit| {
        let (file, _) = machine.file(PAGE);
        let run = |fault: Fault, request: Request| {
            machine.sim.inject(fault);
            submit(machine, vec![machine.buffer(PAGE)], vec![request]).wait().1
        };
        let (read, write) = (Request::read(&file, 0..PAGE, 0), Request::write(&file, 0..PAGE, 0));
        let refused = run(Fault::on(Call::Read).code(code::IO_DISABLED), read.clone());
        assert_eq!(codes(&refused), [Some(code::IO_DISABLED)]);
        assert_eq!(codes(&run(Fault::on(Call::Write), write.clone())), [Some(libc::EIO)]);
        assert_eq!(transfer_error(&run(Fault::on(Call::Write).short(9), write)[0]).done, 9);
        let short = run(Fault::on(Call::Read).short(5), read);
        assert!(matches!(transfer_error(&short[0]).cause, Cause::EndOfFile));
    });
}

#[test]
fn an_unfit_request_fails_alone() {
    each_form(|machine, submit| {
        let (file, _) = machine.file(PAGE);
        let read = |range| Request::read(&file, range, 0);
        let requests =
            vec![read(0..8), read(8..65), read(0..8).buffer(2), read(0..8).buffer(1), read(64..64)];
        let (buffers, results) =
            submit(machine, vec![machine.buffer(64), machine.buffer_on_other_gpu()], requests)
                .wait();
        assert!(
            matches!(
                results[..],
                [
                    Ok(8),
                    Err(Error::OutOfRange { .. }),
                    Err(Error::Invalid(_)),
                    Err(Error::WrongDevice { .. }),
                    Ok(0)
                ]
            ),
            "{results:?}"
        );
        assert_eq!((buffers.len(), machine.sim.count(Call::Read)), (2, 1));
    });
}

#[test]
fn old_hipfile_is_never_tried() {
    let machine = Machine::hipfile(HipFile::V0_4);
    for submit in FORMS {
        let request = Request::read(&machine.file(PAGE).0, 0..PAGE, 0);
        let (buffers, results) = submit(&machine, vec![machine.buffer(PAGE)], vec![request]).wait();
        assert!(matches!((&buffers[..], &results[..]), ([_], [Err(Error::Unsupported(_))])));
    }
    assert_eq!(machine.sim.count(Call::ReadAsync) + machine.sim.count(Call::BatchSetUp), 0);
}

#[test]
fn a_drop_waits_for_the_work() {
    each_form(|machine, submit| {
        let handle = stalled_read(machine, submit);
        let waits =
            || machine.sim.count(Call::EventSynchronize) + machine.sim.count(Call::BatchGetStatus);
        let before = waits();
        let dropping = thread::spawn(move || drop(handle));
        eventually("the drop waits", || waits() > before);
        assert_nothing_was_released(machine);
        machine.sim.release_stalls();
        dropping.join().unwrap();
        assert_eq!(machine.sim.traffic().bytes_read, PAGE);
        assert_eq!((machine.sim.live().buffers, machine.sim.live().files), (0, 0));
    });
}

#[test]
fn forgetting_the_handle_frees_nothing() {
    each_form(|machine, submit| {
        machine.sim.allow_leaks();
        mem::forget(stalled_read(machine, submit));
        machine.sim.release_stalls();
        eventually("the read ends", || machine.sim.traffic().bytes_read == PAGE);
        assert_nothing_was_released(machine);
    });
}

#[test]
fn work_whose_end_cannot_be_seen_keeps_its_memory() {
    each_form(|machine, submit| {
        machine.sim.allow_leaks();
        let handle = stalled_read(machine, submit);
        machine.sim.inject(Fault::on(Call::EventSynchronize).onwards());
        machine.sim.inject(Fault::on(Call::BatchGetStatus).onwards());
        let (buffers, results) = handle.wait();
        assert!(matches!((&buffers[..], &results[..]), ([], [Err(Error::Driver { .. })])));
        assert_nothing_was_released(machine);
    });
}

#[test]
fn any_one_failed_call_gives_an_error_or_the_right_bytes() {
    each_form(|machine, submit| {
        machine.sim.allow_leaks();
        let (file, _) = machine.file(2 * PAGE);
        for nth in 1.. {
            let (buffers, requests) =
                (vec![machine.buffer(PAGE)], vec![Request::read(&file, 0..PAGE, 9)]);
            let fired = machine.sim.faults_fired();
            machine.sim.inject(Fault::any().nth(nth));
            let (buffers, results) = submit(machine, buffers, requests).wait();
            machine.sim.clear_faults();
            assert!(results[0].is_err() || machine.bytes(&buffers[0]) == pattern(9, PAGE));
            if machine.sim.faults_fired() == fired {
                assert!(results[0].is_ok() && nth > 3);
                break;
            }
        }
    });
}
