//! Memory, streams, events and captures.

use std::ffi::c_void;
use std::sync::atomic::{AtomicI32, Ordering};
use std::thread;
use std::time::Duration;

use gpu_lease_sim::{Rule, Sim, Vendor};

use crate::client::{Arguments, Client, NULL, VENDORS, call};

#[test]
fn a_copy_reads_pinned_memory_when_it_runs() {
    for sim in Client::each() {
        let (stream, memory, mut host) = (sim.create_stream(0), sim.allocate(0, 8), vec![1; 8]);
        assert_eq!(sim.pin(&host), 0);
        sim.pause(stream);
        assert_eq!(sim.upload(memory, &host, stream), 0);
        host.fill(2);
        sim.resume(stream);
        assert_eq!(sim.unpin(&host), 0, "and waits for the stream");
        assert_eq!(sim.read(memory, 8), [2; 8]);
    }
}

#[test]
fn a_pageable_source_may_change_once_the_call_returns() {
    for sim in Client::each() {
        let (stream, memory, mut host) = (sim.create_stream(0), sim.allocate(0, 8), vec![1; 8]);
        sim.delay(1, Duration::from_millis(20));
        assert_eq!(sim.upload(memory, &host, stream), 0);
        host.fill(2);
        assert!(!sim.is_amd() || sim.is_idle(stream));
        sim.synchronize(stream);
        assert_eq!(sim.read(memory, 8), [1; 8]);
    }
}

#[test]
fn a_copy_cannot_span_two_registrations() {
    for sim in Client::each() {
        let (memory, host) = (sim.allocate(0, 8192), vec![0; 8192]);
        let (first, second) = host.split_at(4096);
        assert_eq!([sim.pin(first), sim.pin(second), sim.pin(&host[1..])], [0, 0, 712]);
        assert_eq!(sim.upload(memory, &host[4000..5000], NULL), 1);
        assert_eq!([sim.unpin(first), sim.unpin(second)], [0, 0]);
    }
}

#[test]
fn device_memory_is_bounded_lazy_and_out_of_the_cpus_reach() {
    for vendor in VENDORS {
        let sim = Client::new(Sim::builder(vendor).misaligned());
        let memory = sim.malloc(16 << 30).unwrap();
        assert_eq!(memory as usize % 4096, 256);
        assert_eq!(sim.malloc(1), Err(2));
        assert_eq!(sim.last_error(), if sim.is_amd() { 2 } else { 0 });
        let (_reader, writer) = std::io::pipe().unwrap();
        // SAFETY: the kernel checks the address.
        assert_eq!(unsafe { libc::write(std::os::fd::AsRawFd::as_raw_fd(&writer), memory, 1) }, -1);
        assert_eq!(sim.release(memory), 0);
    }
}

#[test]
fn overruns_use_after_free_and_double_frees_are_violations() {
    for sim in Client::each() {
        let memory = sim.malloc(8).unwrap();
        assert_eq!(sim.upload(memory, &[0; 9], NULL), 1);
        sim.assert_broke(Rule::BadAddress);
        assert_eq!([sim.release(memory), sim.upload(memory, &[0], NULL)], [0, 1]);
        sim.assert_broke(Rule::BadAddress);
        assert_eq!(sim.release(memory), 1);
        sim.assert_broke(Rule::BadAddress);
    }
}

#[test]
fn work_needs_its_gpu_to_be_current() {
    for sim in Client::each() {
        assert_eq!(sim.touched_gpus(), []);
        assert_eq!(sim.upload(sim.allocate(1, 1), &[0], sim.create_stream(1)), 0);
        sim.assert_broke(Rule::WrongDevice);
        assert_eq!(sim.touched_gpus(), [0, 1]);
    }
}

#[test]
fn cuda_needs_init_and_a_context() {
    let sim = Client(Sim::new(Vendor::Nvidia));
    assert_eq!(sim.malloc(1), Err(3));
    assert_eq!(call!(sim, none | cuInit(0u32)), 0);
    assert_eq!(sim.malloc(1), Err(201));
    sim.assert_broke(Rule::WrongDevice);

    let mut context = NULL;
    assert_eq!(call!(sim, none | cuDevicePrimaryCtxRetain(&raw mut context, 1i32)), 0);
    assert_eq!(call!(sim, none | cuCtxPushCurrent_v2(context)), 0);
    assert_eq!((sim.current_device(), sim.touched_gpus()), (Some(1), vec![1]));
    let event = sim.event();
    assert_eq!(call!(sim, none | cuCtxPopCurrent_v2(NULL)), 0);
    assert_eq!(sim.current_device(), None);
    assert_eq!(call!(sim, none | cuDevicePrimaryCtxRelease_v2(1i32)), 0);
    sim.assert_broke(Rule::InUse);
    sim.destroy_event(event);
}

#[test]
fn events_follow_their_stream() {
    for sim in Client::each() {
        let (event, first, second) = (sim.event(), sim.create_stream(0), sim.create_stream(0));
        assert_eq!([sim.query(event), sim.record(event, sim.create_stream(1))], [0, 400]);
        sim.pause(first);
        assert_eq!([sim.record(event, first), sim.query(event)], [0, 600]);
        assert_eq!(call!(sim, hipStreamWaitEvent | cuStreamWaitEvent(second, event, 0u32)), 0);
        thread::sleep(Duration::from_millis(5));
        assert!(!sim.is_idle(second));
        sim.resume(first);
        sim.synchronize(second);
        assert_eq!([sim.query(event), sim.destroy_event(event), sim.query(event)], [0, 0, 400]);
        sim.assert_broke(Rule::DeadHandle);
    }
}

#[test]
fn hip_events_need_their_stream_and_one_record_at_a_time() {
    for sim in Client::each() {
        let (event, stream) = (sim.event(), sim.create_stream(0));
        sim.pause(stream);
        assert_eq!([sim.record(event, stream), sim.record(event, stream)], [0, 0]);
        sim.destroy_stream(stream);
        assert_eq!(sim.query(event), 600);
        let rules: Vec<_> = sim.take_violations().iter().map(|violation| violation.rule).collect();
        assert_eq!(
            rules,
            if sim.is_amd() { &[Rule::Undefined, Rule::DeadHandle][..] } else { &[] }
        );
        assert_eq!(sim.record(event, stream), 400);
        sim.assert_broke(Rule::DeadHandle);
        sim.destroy_event(event);
    }
}

#[test]
fn the_legacy_stream_waits_for_the_per_thread_one() {
    for sim in Client::each() {
        let memory = sim.allocate(0, 1);
        let [legacy, per_thread] = [1, 2].map(std::ptr::without_provenance_mut);
        sim.pause(per_thread);
        sim.fill(per_thread, memory, 1, 1);
        sim.fill(legacy, memory, 1, 2);
        thread::sleep(Duration::from_millis(5));
        assert_eq!(sim.read(memory, 1), [0]);
        sim.resume(per_thread);
        sim.synchronize(NULL);
        assert_eq!(sim.read(memory, 1), [2]);
    }
}

#[test]
fn freeing_memory_that_another_gpu_will_use_is_a_violation() {
    for sim in Client::each() {
        let memory = sim.malloc(1).unwrap();
        sim.pause_all();
        sim.fill(sim.create_stream(1), memory, 1, 1);
        assert_eq!(sim.release(memory), 0);
        sim.assert_broke(Rule::InUse);
    }
}

#[test]
fn unmapping_before_unregistering_is_a_violation() {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

    let sim = Client::new(Sim::builder(Vendor::Amd));
    // Far from the addresses that the kernel picks, so that no other test's mapping fills the hole.
    let hint = (1usize << 36) as *mut c_void;
    // SAFETY: without `FIXED` nothing is replaced, and nothing uses the page.
    unsafe {
        let page = mmap_anonymous(hint, 4096, ProtFlags::READ, MapFlags::PRIVATE).unwrap();
        assert_eq!(call!(sim, hipHostRegister | none(page, 4096usize, 0u32)), 0);
        munmap(page, 4096).unwrap();
        assert_eq!(call!(sim, hipHostUnregister | none(page)), 0);
    }
    sim.assert_broke(Rule::StillRegistered);
}

#[test]
fn a_copy_onto_itself_is_an_overlap() {
    for sim in Client::each() {
        let memory = sim.allocate(0, 8);
        sim.copy(NULL, memory, memory.wrapping_byte_add(2), 4);
        sim.synchronize(NULL);
        sim.assert_broke(Rule::Overlap);
    }
}

#[test]
fn only_relaxed_threads_leave_a_capture_whole() {
    for sim in Client::each() {
        let stream = sim.create_stream(0);
        for (mut mode, expected) in [(2i32, 0), (0, 900)] {
            sim.begin_capture(stream);
            let elsewhere = || {
                sim.set_current_device(0);
                call!(
                    sim,
                    hipThreadExchangeStreamCaptureMode
                        | cuThreadExchangeStreamCaptureMode(&raw mut mode)
                );
                sim.malloc(1).map_or_else(|code| code, |memory| sim.release(memory))
            };
            assert_eq!(thread::scope(|scope| scope.spawn(elsewhere).join().unwrap()), expected);
            assert_eq!(sim.end_capture(stream), expected == 0);
        }
    }
}

#[test]
fn a_host_function_may_not_call_the_runtime() {
    static CODE: AtomicI32 = AtomicI32::new(0);
    extern "C" fn call_back(init: *mut c_void) {
        CODE.store((0u32,).pass_to(init), Ordering::Relaxed);
    }
    for sim in Client::each() {
        let (function, init): (extern "C" fn(*mut c_void), _) =
            (call_back, sim.function("hipInit", "cuInit"));
        assert_eq!(call!(sim, hipLaunchHostFunc | cuLaunchHostFunc(NULL, function, init)), 0);
        sim.synchronize(NULL);
        assert_eq!(CODE.swap(0, Ordering::Relaxed), 999);
        sim.assert_broke(Rule::Undefined);
    }
}
