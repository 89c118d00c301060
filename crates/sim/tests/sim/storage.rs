//! hipFile and cuFile.

use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::{ptr, thread};

use gpu_lease_sim::{Call, Fault, HipFile, Rule, Sim, Vendor};
use hipfile_sys::{
    BATCH_MODE, HipStatsLevel3, IoEvent, IoParams, OPCODE_READ, STATUS_COMPLETE, STATUS_FAILED,
    Version,
};

use crate::client::{Client, Io, NULL, VENDORS, pattern};

fn recent() -> impl Iterator<Item = Client> {
    VENDORS.into_iter().map(|vendor| Client::new(Sim::builder(vendor).hipfile(HipFile::V0_7)))
}

fn batch_read(io: &Io, cookie: usize) -> IoParams {
    let (offset, cookie) = (cookie as i64 * 4096, cookie as *mut _);
    let (base, handle) = (io.base, io.handle);
    IoParams {
        mode: BATCH_MODE,
        base,
        file_offset: offset,
        buffer_offset: offset,
        size: 4096,
        handle,
        opcode: OPCODE_READ,
        cookie,
    }
}

#[test]
fn the_table_hides_the_vendors_differences() {
    for sim in Client::each() {
        let (version, batch_size) =
            if sim.is_amd() { ((0, 4), Err(5030)) } else { ((1, 20), Ok(128)) };
        assert_eq!(sim.api().version(), Ok(Version::new(version.0, version.1, 0)));
        assert_eq!(
            sim.api().properties().map(|all| all.max_batch_size).map_err(|status| status.err),
            batch_size
        );
    }
}

#[test]
fn bytes_move_both_ways_and_stop_at_the_end_of_the_file() {
    for sim in Client::each() {
        let io = Io::new(&sim);
        assert_eq!([io.read(4096, 9000, 5), io.read(1, 20_000, 0)], [(1000, 0), (0, 0)]);
        // SAFETY: the simulator checks device ranges.
        assert_eq!(unsafe { (io.api.write)(io.handle, io.base, 1000, 0, 5) }, 1000);
        let mut bytes = [0; 1000];
        io.file.read_exact_at(&mut bytes, 0).unwrap();
        assert_eq!(bytes, pattern(10_000)[9000..]);
        assert_eq!(
            (sim.traffic().bytes_read, sim.traffic().bytes_written, sim.traffic().unaligned),
            (1000, 1000, 3)
        );
    }
}

#[test]
fn a_pointer_into_a_registered_buffer_counts_as_unregistered() {
    for sim in Client::each() {
        let io = Io::new(&sim);
        assert_eq!((io.read(1, 0, 8), sim.traffic().unregistered), ((1, 0), 0));
        // SAFETY: the simulator checks device ranges.
        let read = unsafe { (io.api.read)(io.handle, io.base.wrapping_byte_add(8), 1, 0, 0) };
        assert_eq!((read, sim.traffic().unregistered), (1, 1));
    }
}

#[test]
fn recent_hipfile_counts_its_fast_path_and_its_fallback_apart() {
    assert!(Client::new(Sim::builder(Vendor::Amd)).api().get_stats_l3.is_none());
    let sim = Client::new(Sim::builder(Vendor::Amd).hipfile(HipFile::V0_7));
    let (io, mut stats) = (Io::new(&sim), HipStatsLevel3::default());
    for file_offset in [0, 1, 4096] {
        io.read(4096, file_offset, 0);
    }
    // SAFETY: this is the struct that hipFile fills.
    unsafe { io.api.get_stats_l3.unwrap()((&raw mut stats).cast()) }.result().unwrap();
    assert_eq!((stats.per_gpu[0].n_nvfs_reads, stats.per_gpu[0].n_posix_reads), (2, 1));
}

#[test]
fn cufile_keeps_its_settings_and_takes_parameters_only_while_closed() {
    let sim = Client::new(Sim::builder(Vendor::Nvidia));
    let (api, mut value) = (sim.api(), 0);
    // SAFETY: the only pointer is to a live variable of the right type.
    let statuses = unsafe {
        [
            api.set_parameter_size_t.unwrap()(3, 77),
            (api.driver_open)(),
            api.set_parameter_size_t.unwrap()(3, 88),
            api.get_parameter_size_t.unwrap()(3, &mut value),
            api.driver_set_max_direct_io_size.unwrap()(128),
            api.driver_set_max_direct_io_size.unwrap()(1),
        ]
    };
    assert_eq!(statuses.map(|status| status.err), [0, 0, 5026, 0, 0, 5003]);
    assert_eq!((value, api.properties().unwrap().max_direct_io_kib), (77, 128));
}

#[test]
fn each_vendor_reports_errors_in_its_own_way() {
    let expected = [
        (Vendor::Amd, [(-5022, 0), (-1, libc::EINVAL), (-2, 0)]),
        (Vendor::Nvidia, [(-1, 5017), (-1, 5022), (-5011, 0)]),
    ];
    for (vendor, results) in expected {
        let sim = Client::new(Sim::builder(vendor));
        let io = Io::new(&sim);
        sim.inject(Fault::on(Call::Read).nth(3).code(2));
        assert_eq!([io.read(8193, 0, 0), io.read(1, -1, 0), io.read(1, 0, 0)], results);
    }
}

#[test]
fn hipfile_refuses_host_memory_before_0_7() {
    for (release, code) in [(HipFile::V0_4, 5013), (HipFile::V0_7, 0)] {
        let sim = Client::new(Sim::builder(Vendor::Amd).hipfile(release));
        let (io, host) = (Io::new(&sim), vec![0; 8]);
        sim.pin(&host);
        // SAFETY: the memory outlives its registration.
        assert_eq!(unsafe { (io.api.buf_register)(host.as_ptr().cast(), 8, 0) }.err, code);
        drop(io);
        sim.unpin(&host);
    }
}

#[test]
fn releasing_before_deregistering_is_a_violation() {
    for sim in Client::each() {
        let io = Io::new(&sim);
        sim.release(io.base);
        sim.assert_broke(Rule::StillRegistered);

        let (stream, other) = (sim.create_stream(0), tempfile::tempfile().unwrap());
        // SAFETY: the stream is live.
        unsafe { io.api.stream_register.unwrap()(stream, 0) }.result().unwrap();
        sim.destroy_stream(stream);
        sim.assert_broke(Rule::StillRegistered);

        // SAFETY: this closes the registered file, and leaves its number open for its owner.
        unsafe { libc::dup2(other.as_raw_fd(), io.file.as_raw_fd()) };
        io.deregister_file();
        sim.assert_broke(Rule::StillRegistered);
        assert_eq!(io.read(1, 0, 0), (-5027, 0));
        sim.assert_broke(Rule::DeadHandle);
    }
}

#[test]
fn a_stalled_read_holds_its_memory_and_file() {
    for sim in Client::each() {
        let io = Io::new(&sim);
        sim.inject(Fault::on(Call::Read).stall());
        thread::scope(|scope| {
            scope.spawn(|| {
                sim.set_current_device(0);
                assert_eq!(io.read(100, 0, 0), (100, 0));
            });
            sim.wait_for_stalls(1);
            assert_eq!((io.read(1, 0, 100), sim.violations()), ((1, 0), vec![]));
            io.read(1, 0, 99);
            sim.assert_broke(Rule::Overlap);
            sim.fill(NULL, io.base, 1, 0);
            sim.synchronize(NULL);
            sim.assert_broke(Rule::Overlap);
            assert_eq!(io.deregister_buffer(), 5030);
            sim.assert_broke(Rule::InUse);
            io.deregister_file();
            sim.assert_broke(Rule::InUse);
            sim.release_stalls();
        });
    }
}

#[test]
fn file_io_must_wait_for_queued_work_and_select_its_gpu() {
    for sim in Client::each() {
        let io = Io::new(&sim);
        sim.pause_all();
        sim.fill(NULL, io.base, 1, 0);
        io.read(1, 0, 0);
        sim.assert_broke(Rule::Overlap);
        sim.set_current_device(1);
        io.read(1, 0, 1);
        sim.assert_broke(Rule::WrongDevice);
    }
}

#[test]
fn a_stream_read_takes_its_arguments_when_it_runs() {
    for sim in recent() {
        let (io, stream) = (Io::new(&sim), sim.create_stream(0));
        let (mut size, mut file_offset, mut buffer_offset, mut result) = (100, 0, 0, 0);
        let late = &raw mut file_offset;
        sim.pause(stream);
        // SAFETY: the slots outlive the synchronization, and change only while the stream is paused.
        unsafe {
            let read = io.api.read_async.unwrap();
            read(
                io.handle,
                io.base,
                &raw mut size,
                late,
                &raw mut buffer_offset,
                &raw mut result,
                stream,
            )
            .result()
            .unwrap();
            late.write(9950);
        }
        sim.resume(stream);
        sim.synchronize(stream);
        assert_eq!((result, sim.read(io.base, 50)), (50, pattern(10_000)[9950..].to_vec()));
    }
}

#[test]
fn a_batch_reports_each_operation_once() {
    for sim in recent() {
        let (io, mut batch) = (Io::new(&sim), NULL);
        let (mut params, mut events, mut count) =
            ([batch_read(&io, 0), batch_read(&io, 1)], [IoEvent::default(); 4], 4);
        sim.inject(Fault::on(Call::Read).errno(libc::EIO));
        // SAFETY: the arrays have the lengths given.
        unsafe {
            io.api.batch_io_set_up.unwrap()(&mut batch, 2).result().unwrap();
            io.api.batch_io_submit.unwrap()(batch, 2, params.as_mut_ptr(), 0).result().unwrap();
            assert_eq!(io.api.batch_io_submit.unwrap()(batch, 1, params.as_mut_ptr(), 0).err, 5037);
            io.api.batch_io_get_status.unwrap()(
                batch,
                2,
                &mut count,
                events.as_mut_ptr(),
                ptr::null_mut(),
            )
            .result()
            .unwrap();
            io.api.batch_io_destroy.unwrap()(batch);
        }
        let mut ended: Vec<_> =
            events[..count as usize].iter().map(|event| (event.status, event.ret)).collect();
        ended.sort_unstable();
        assert_eq!(ended, [(STATUS_COMPLETE, 4096), (STATUS_FAILED, -libc::EIO as isize)]);
    }
}

#[test]
fn hipfile_0_4_only_pretends_to_run_a_batch() {
    let sim = Client::new(Sim::builder(Vendor::Amd));
    let (io, mut batch) = (Io::new(&sim), NULL);
    // SAFETY: there is one operation.
    unsafe {
        io.api.batch_io_set_up.unwrap()(&mut batch, 1).result().unwrap();
        io.api.batch_io_submit.unwrap()(batch, 1, &mut batch_read(&io, 0), 0).result().unwrap();
        assert_eq!(io.api.batch_io_cancel.unwrap()(batch).err, 5030);
        io.api.batch_io_destroy.unwrap()(batch);
    }
    sim.assert_broke(Rule::Undefined);
}
