//! Fails the first call of a workload, then the second, and so on until a run meets no fault.

mod workload;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use gpu_lease::Routing;
use gpu_lease::device::Vendor;
use gpu_lease::io::faults;
use gpu_lease_sim::{Call, Fault};
use workload::{EVERYTHING, LARGE_WRITE, Stage, Workload};

use crate::audit::{Census, NEEDED_TO_RELEASE, leaks};
use crate::series::Series;
use crate::support::{PATIENCE, Rig};

/// Which calls fail: the `nth`, and maybe all after it.
#[derive(Clone, Copy)]
struct Point {
    nth: u64,
    onwards: bool,
}

/// `run` says whether it met its fault.
fn sweep(name: &str, run: impl Fn(Point) -> bool) {
    for (mode, onwards) in [("once", false), ("onwards", true)] {
        let name = &format!("{name}-{mode}");
        Series { name, unit: "faults swept", cases: 1..u64::MAX, limit: 2 * PATIENCE }
            .run(|nth| run(Point { nth, onwards }).then_some(1));
    }
}

fn sweep_driver(vendor: Vendor, routing: Routing) {
    let run = |point: Point, spared: &[Call]| {
        let before = Census::take();
        let rig = Rig::simulated(vendor).with_routing(routing);
        let (sim, workload) = (rig.sim(), Workload::new(&rig, rig.options()));
        sim.delay(point.nth, Duration::from_micros(50));
        // The oldest plan decides, and this one changes nothing in such a call.
        spared.iter().for_each(|&call| sim.inject(Fault::on(call).onwards().short(0)));
        let fault = Fault::any().nth(point.nth as usize);
        sim.inject(if point.onwards { fault.onwards() } else { fault });
        let errors = workload.run(EVERYTHING);
        sim.clear_faults();
        let fired = sim.faults_fired() > 0;
        assert!(fired || errors.is_empty(), "{errors:?}");
        if !point.onwards {
            workload.assert_works(EVERYTHING);
        }
        let pools = workload.into_pools();
        (fired, leaks(rig, pools, before))
    };
    sweep(&format!("{vendor:?}-{routing:?}").to_lowercase(), |point| {
        let (fired, leaked) = run(point, &[]);
        // A leak is put down to these calls only if it goes away when they work.
        if leaked.is_some() {
            assert_eq!(run(point, &NEEDED_TO_RELEASE).1, None);
        }
        fired
    });
}

fn sweep_system(name: &str, stages: &[Stage], rig: impl Fn() -> Rig) {
    let effects = [
        ("eio", faults::Fault::Fail(libc::EIO)),
        ("einval", faults::Fault::Fail(libc::EINVAL)),
        ("short", faults::Fault::Short(5000)),
    ];
    for (effect_name, effect) in effects {
        sweep(&format!("{name}-{effect_name}"), |point| {
            let before = Census::take();
            let rig = rig();
            let (calls, armed) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(true)));
            let (counted, is_armed) = (calls.clone(), armed.clone());
            let options = rig.options().faults(move |call| {
                let number = counted.fetch_add(1, Relaxed) + 1;
                let is_due = number == point.nth || point.onwards && number > point.nth;
                // Files seem uncached, so that reads bypass the cache and use the ring.
                let usual = (call == faults::Call::Probe).then_some(faults::Fault::Short(0));
                if is_due && is_armed.load(Relaxed) { Some(effect) } else { usual }
            });
            let workload = Workload::new(&rig, options);
            let errors = workload.run(stages);
            armed.store(false, Relaxed);
            let fired = calls.load(Relaxed) >= point.nth;
            let may_fail = fired && matches!(effect, faults::Fault::Fail(_));
            assert!(may_fail || errors.is_empty(), "{errors:?}");
            if !point.onwards {
                workload.assert_works(stages);
            }
            let pools = workload.into_pools();
            assert!(pools.iter().all(|pool| pool.stats().withheld == 0));
            assert_eq!(leaks(rig, pools, before), None);
            fired
        });
    }
}

#[test]
fn any_hip_call_may_fail_on_the_direct_route() {
    sweep_driver(Vendor::Amd, Routing::Direct);
}

#[test]
fn any_hip_call_may_fail_on_the_staged_route() {
    sweep_driver(Vendor::Amd, Routing::Staged);
}

#[test]
fn any_cuda_call_may_fail_on_the_direct_route() {
    sweep_driver(Vendor::Nvidia, Routing::Direct);
}

#[test]
fn any_cuda_call_may_fail_on_the_staged_route() {
    sweep_driver(Vendor::Nvidia, Routing::Staged);
}

#[test]
fn any_system_call_may_fail_on_the_host_route() {
    sweep_system("host", EVERYTHING, Rig::host);
    sweep_system("host-large", LARGE_WRITE, Rig::host);
}

#[test]
fn any_system_call_may_fail_on_the_staged_route() {
    let rig = || Rig::simulated(Vendor::Nvidia).with_routing(Routing::Staged);
    sweep_system("staged", EVERYTHING, rig);
    sweep_system("staged-large", LARGE_WRITE, rig);
}
