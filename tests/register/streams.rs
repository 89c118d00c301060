//! Registered streams, and what is particular to requests on them.

use gpu_lease::Error;
use gpu_lease::error::Cause;
use gpu_lease::register::{RegisteredStream, Request, StreamIo, code, stream_flags};
use gpu_lease_sim::{Call, Fault};

use crate::machine::{Machine, code_of, codes, transfer_error};
use crate::support::{GUARD, PAGE, pattern};

#[test]
fn a_stream_is_registered_once_and_deregistered_before_it_is_destroyed() {
    for machine in Machine::all() {
        let registered = machine.stream(stream_flags::FIXED_SIZE);
        let stream = registered.stream().clone();
        assert_eq!(
            code_of(&RegisteredStream::new(&stream, 0).unwrap_err()),
            Some(code::INVALID_VALUE)
        );
        registered.deregister().unwrap();
        assert_eq!(
            code_of(&RegisteredStream::new(&stream, 16).unwrap_err()),
            Some(code::INVALID_VALUE)
        );
        let again = RegisteredStream::new(&stream, 0).unwrap();
        drop(stream);
        assert_eq!(machine.sim.count(Call::StreamDestroy), 0);
        drop(again);
        assert_eq!(
            (machine.sim.live().registered_streams, machine.sim.count(Call::StreamDestroy)),
            (0, 1)
        );
    }
}

#[test]
fn a_stream_that_cannot_be_deregistered_is_never_destroyed() {
    for machine in Machine::all() {
        machine.sim.allow_leaks();
        machine.sim.inject(Fault::on(Call::StreamDeregister));
        assert_eq!(
            code_of(&machine.stream(0).deregister().unwrap_err()),
            Some(code::INTERNAL_ERROR)
        );
        assert_eq!(machine.sim.count(Call::StreamDestroy), 0);
    }
}

#[test]
fn queued_work_keeps_its_stream_registered() {
    for machine in Machine::recent() {
        let stream = machine.paused_stream(0);
        let io = stream
            .submit(vec![machine.buffer(8)], vec![Request::read(&machine.file(8).0, 0..8, 0)]);
        assert!(matches!(stream.deregister(), Err(Error::Invalid(_))));
        assert_eq!(machine.sim.live().registered_streams, 1);
        machine.sim.resume_all();
        assert!(matches!(io.wait().1[..], [Ok(8)]));
        assert_eq!(machine.sim.live().registered_streams, 0);
    }
}

#[test]
fn reads_queued_by_a_function_that_has_returned_use_their_own_arguments() {
    const PAST_THE_END: usize = 40;
    fn offset(index: usize) -> usize {
        if index == PAST_THE_END { 64 * PAGE - 100 } else { (63 - index) * PAGE }
    }
    fn queue(machine: &Machine, stream: &RegisteredStream) -> Vec<StreamIo> {
        let (file, _) = machine.file(64 * PAGE);
        let read = |index| Request::read(&file, index..1000 + 2 * index, offset(index) as u64);
        (0..64).map(|index| stream.submit(vec![machine.buffer(PAGE)], vec![read(index)])).collect()
    }

    for machine in Machine::recent() {
        let stream = machine.paused_stream(0);
        let mut queued = queue(&machine, &stream);
        assert!(queued.iter_mut().all(|io| !io.is_done()));
        machine.sim.resume_all();
        for (index, (buffers, results)) in queued.into_iter().map(StreamIo::wait).enumerate() {
            let done = if index == PAST_THE_END {
                let error = transfer_error(&results[0]);
                assert!(matches!((&error.cause, error.done), (Cause::EndOfFile, 100)));
                error.done
            } else {
                assert!(matches!(results[0], Ok(len) if len == 1000 + index));
                1000 + index
            };
            let expected = [
                vec![GUARD; index],
                pattern(offset(index) as u64, done),
                vec![GUARD; PAGE - index - done],
            ];
            assert_eq!(machine.bytes(&buffers[0]), expected.concat());
        }
    }
}

#[test]
fn requests_run_in_the_order_of_the_stream() {
    for machine in Machine::recent() {
        let (stream, buffer, (file, on_disk)) =
            (machine.paused_stream(0), machine.buffer(4), machine.file(4));
        machine.sim.fill(stream.stream().as_raw(), buffer.region().as_ptr(), 4, 0x11);
        let requests = vec![Request::write(&file, 0..4, 4), Request::read(&file, 0..4, 2)];
        let io = stream.submit(vec![buffer], requests);
        machine.sim.resume_all();
        assert_eq!(machine.bytes(&io.wait().0[0]), [pattern(2, 2), vec![0x11; 2]].concat());
        assert_eq!(std::fs::read(on_disk).unwrap()[4..], [0x11; 4]);
    }
}

#[test]
fn a_failed_submission_is_held_until_the_stream_has_passed_it() {
    for machine in Machine::recent() {
        let (stream, (file, _)) = (machine.paused_stream(0), machine.file(8));
        machine.sim.inject(Fault::on(Call::ReadAsync).code(code::ASYNC_NOT_SUPPORTED));
        let mut io = stream.submit(vec![machine.buffer(8)], vec![Request::read(&file, 0..8, 0)]);
        assert!(!io.is_done());
        machine.sim.resume_all();
        let (buffers, results) = io.wait();
        assert_eq!((buffers.len(), codes(&results)), (1, vec![Some(code::ASYNC_NOT_SUPPORTED)]));
    }
}

#[test]
fn size_and_offsets_can_be_set_after_submission() {
    for machine in Machine::recent() {
        let (stream, (file, _)) = (machine.paused_stream(0), machine.file(100));
        let mut io = stream.submit(vec![machine.buffer(32)], vec![Request::read(&file, 0..16, 0)]);
        // SAFETY: the stream is paused.
        let mut set = |index, range, offset| unsafe { io.set(index, range, offset) };
        assert!(matches!(set(0, 0..17, 0), Err(Error::Invalid(_))));
        assert!(matches!(set(0, 30..34, 0), Err(Error::OutOfRange { .. })));
        assert!(matches!(set(1, 0..1, 0), Err(Error::Invalid(_))));
        set(0, 20..30, 77).unwrap();
        machine.sim.resume_all();
        let (buffers, results) = io.wait();
        assert!(matches!(results[..], [Ok(10)]));
        assert_eq!(
            machine.bytes(&buffers[0]),
            [vec![GUARD; 20], pattern(77, 10), vec![GUARD; 2]].concat()
        );
    }
}

#[test]
fn what_the_flags_promise_is_enforced() {
    for machine in Machine::recent() {
        let (file, _) = machine.file(2 * PAGE);
        for (flag, range, offset) in [
            (stream_flags::FIXED_SIZE, 0..1, 0),
            (stream_flags::FIXED_FILE_OFFSET, 0..PAGE, 1),
            (stream_flags::FIXED_BUFFER_OFFSET, 1..PAGE + 1, 0),
            (stream_flags::PAGE_ALIGNED, 0..PAGE, 1),
        ] {
            let requests =
                vec![Request::read(&file, 0..PAGE, 0), Request::read(&file, PAGE..PAGE + 1, 0)];
            let mut io =
                machine.paused_stream(flag).submit(vec![machine.buffer(2 * PAGE)], requests);
            // SAFETY: the stream is paused.
            let changed = unsafe { io.set(0, range, offset) };
            machine.sim.resume_all();
            assert!(matches!(changed, Err(Error::Invalid(_))));
            let (_, results) = io.wait();
            assert!(matches!(results[0], Ok(PAGE)));
            assert_eq!(results[1].is_err(), flag == stream_flags::PAGE_ALIGNED);
        }
    }
}

#[test]
fn a_capturing_stream_takes_no_requests() {
    for machine in Machine::recent() {
        let (stream, buffer, (file, _)) = (machine.stream(0), machine.buffer(8), machine.file(8));
        machine.sim.begin_capture(stream.stream().as_raw());
        let (buffers, results) =
            stream.submit(vec![buffer], vec![Request::read(&file, 0..8, 0)]).wait();
        assert!(machine.sim.end_capture(stream.stream().as_raw()));
        assert!(matches!((&buffers[..], &results[..]), ([_], [Err(Error::Capturing)])));
    }
}
