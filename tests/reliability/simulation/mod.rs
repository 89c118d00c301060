//! Random operations on several threads, streams and pools, against a model of every byte.
//!
//! A seed fixes the machine, each thread's random numbers and the streams' delays. It does not fix
//! the system's scheduling, so a failure that needs a race may take several replays.

mod actor;
mod files;
mod leases;
mod streams;
mod world;

use fastrand::Rng;
use gpu_lease::error::Cause;
use gpu_lease::{Error, Routing};
use gpu_lease_sim::Sim;
pub use world::World;

use crate::audit::{Census, leaks};
use crate::series::{Series, setting};
use crate::support::{MIB, PATIENCE, Rig, VENDORS};

pub fn is_cancelled(error: &Error) -> bool {
    matches!(error, Error::Transfer(stop) if matches!(stop.cause, Cause::Cancelled))
}

fn random_rig(rng: &mut Rng) -> Rig {
    let rig = if rng.u8(..6) == 0 {
        Rig::host()
    } else {
        let machine = Sim::builder(rng.choice(VENDORS).unwrap());
        Rig::on_sim(if rng.u8(..4) == 0 { machine.misaligned() } else { machine }.build(), 0)
    };
    rig.with_routing(rng.choice([Routing::Auto, Routing::Direct, Routing::Staged]).unwrap())
        .with_engine(|engine| {
            engine.threads(rng.usize(1..4)).io_uring(rng.bool()).staging(rng.usize(1..4) * 4 * MIB)
        })
}

#[test]
fn random_operations_agree_with_the_model() {
    const OPERATIONS: u64 = 1200;
    let cases = 0..setting("GPU_LEASE_SEEDS", 24);
    Series { name: "simulation", unit: "operations", cases, limit: 2 * PATIENCE }.run(|seed| {
        let (before, mut rng) = (Census::take(), Rng::with_seed(seed));
        let rig = random_rig(&mut rng);
        let world = World::new(&rig, &mut rng, seed % 2 == 1, seed % 3 > 0);
        let threads = rng.u64(1..=4);
        let operations = world.run(&mut rng, threads, |done| done < OPERATIONS / threads);
        let pools = world.end(&mut rng);
        assert_eq!(leaks(rig, pools, before), None);
        Some(operations)
    });
}
