//! Injected faults.

use gpu_lease_sim::{Call, Fault};

use crate::client::{Client, Io, call};

#[test]
fn a_fault_hits_the_nth_call_once_or_onwards() {
    for sim in Client::each() {
        let io = Io::new(&sim);
        sim.inject(Fault::on(Call::Read).short(3));
        sim.inject(Fault::on(Call::Read).nth(3).onwards().errno(libc::ENOTTY));
        let results = [(); 4].map(|()| io.read(10, 0, 0));
        assert_eq!(results, [(3, 0), (10, 0), (-1, libc::ENOTTY), (-1, libc::ENOTTY)]);
        sim.clear_faults();
        assert_eq!((io.read(10, 0, 0), sim.faults_fired(), sim.count(Call::Read)), ((10, 0), 3, 5));
    }
}

#[test]
fn a_sweep_spares_calls_that_restore_thread_state() {
    for sim in Client::each() {
        sim.inject(Fault::any().onwards());
        let mut mode = 2i32;
        assert_eq!(
            call!(
                sim,
                hipThreadExchangeStreamCaptureMode
                    | cuThreadExchangeStreamCaptureMode(&raw mut mode)
            ),
            0
        );
        assert_eq!((sim.malloc(1), sim.total_calls()), (Err(2), 2));
    }
}

#[test]
fn a_release_that_was_made_to_fail_is_no_leak() {
    for sim in Client::each() {
        let (api, event, kept, freed) =
            (sim.api(), sim.event(), sim.malloc(1).unwrap(), sim.malloc(1).unwrap());
        sim.inject(Fault::on(Call::EventDestroy));
        sim.inject(Fault::on(Call::BufDeregister).onwards());
        assert_eq!(sim.destroy_event(event), 999);
        for memory in [kept, freed] {
            // SAFETY: the memory is live.
            let codes =
                unsafe { [(api.buf_register)(memory, 1, 0).err, (api.buf_deregister)(memory).err] };
            assert_eq!(codes, [0, 5030]);
        }
        assert_eq!(sim.release(freed), 0);
        assert!(sim.live().is_empty());
    }
}
